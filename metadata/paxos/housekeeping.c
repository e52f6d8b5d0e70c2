/* housekeeping.c - schedules the replay of hints and the sweeps, in slices short enough to share one thread.
 */
#include "metadata/paxos/housekeeping.h"

#include <stdlib.h>

#include "metadata/store/store_private.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/worker.h"
#include "tarn/housekeeping.h"

#define TICK_MS 500
#define BUSY_TICK_MS 50
#define SLICE_MS 200
#define CALL_TIMEOUT_MS (2 * SECOND_MS)
#define CATCH_UP_TIMEOUT_MS (10 * SECOND_MS)
#define HINT_RETRY_MS (2 * SECOND_MS)
#define TOMBSTONE_PASS_MS (5 * SECOND_MS)
#define ORPHAN_PAGE_AGE_MS (10 * MINUTE_MS)

int housekeeping_call(struct housekeeping *housekeeping, struct store_address address,
                      enum record_method method, struct message *request, struct arena *arena,
                      struct message *reply)
{
    struct store_call call = {.address = address,
                              .method = method,
                              .revision = housekeeping->map.revision,
                              .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS};
    struct error err;

    if (registers_reach(housekeeping->registers, address) == REACH_SUSPECT)
        return ERR_UNAVAILABLE;
    if (registers_call(housekeeping->registers, &call, request, arena, reply, &err) < 0) {
        log_debug("housekeeping of store %u must wait: %s", address.store, err.message);
        return err.code;
    }
    return method == METHOD_INSPECT && reply->items.count != request->items.count ? ERR_CORRUPT : 0;
}

struct voters housekeeping_voters(const struct housekeeping *housekeeping, struct slice key)
{
    struct voters voters;

    voters_init(&voters, &housekeeping->map.partitions[row_key_partition(key, housekeeping->map.count)]);
    return voters;
}

/* Takes the newest map among the node's stores. False if they have none yet. */
static bool update_map(struct housekeeping *housekeeping)
{
    for (size_t i = 0; i < housekeeping->registers->store_count; i++)
        store_update_map(housekeeping->registers->stores[i].store, &housekeeping->map);
    return housekeeping->map.count > 0;
}

static void pass_release(struct pass *pass)
{
    buffer_release(&pass->position);
}

static void schedule(struct pass *pass, int64_t due_ms)
{
    pass_release(pass);
    *pass = (struct pass){.due_ms = due_ms};
}

static uint64_t cutoff_us(struct registers *registers, int64_t age_ms)
{
    uint64_t now_us = registers_now_us(registers), age_us = (uint64_t)age_ms * 1000;

    return now_us - MIN(now_us, age_us);
}

static bool index_due(struct store *store)
{
    struct error err;
    int more = store_index_due(store, clock_monotonic_ms() + SLICE_MS, &err);

    if (more < 0)
        log_debug("cannot index the work that is due: %s", err.message);
    return more > 0;
}

/* True if there is more to do at once. */
static bool tend_store(struct housekeeping *housekeeping, size_t index)
{
    const struct local_store *local = &housekeeping->registers->stores[index];
    struct pass *hints = &housekeeping->hint_passes[index],
                *tombstones = &housekeeping->tombstone_passes[index];
    int64_t now_ms = clock_monotonic_ms();

    if (!store_is_prompt(local->store))
        return false;
    store_shed_shelved(local->store);
    /* With none left, the next hint brings the next pass forward. */
    if (now_ms >= hints->due_ms && hints_replay(housekeeping, local->store, hints, now_ms + SLICE_MS))
        schedule(hints, clock_monotonic_ms() + (hints->left > 0 ? HINT_RETRY_MS : MINUTE_MS));
    now_ms = clock_monotonic_ms();
    if (now_ms >= tombstones->due_ms &&
        tombstones_sweep(housekeeping, local, cutoff_us(housekeeping->registers, RETRY_WINDOW_MS), tombstones,
                         now_ms + SLICE_MS)) {
        store_shed_dropped(local->store);
        schedule(tombstones, clock_monotonic_ms() + (tombstones->left > 0 ? MINUTE_MS : TOMBSTONE_PASS_MS));
    }
    return index_due(local->store) || now_ms >= hints->due_ms || now_ms >= tombstones->due_ms;
}

static int64_t tick(struct ticker *ticker, void *argument)
{
    struct housekeeping *housekeeping = argument;
    LOCK_SCOPE(&housekeeping->working);
    bool busy = false;
    bool has_map = update_map(housekeeping);

    shelving_send(housekeeping);
    hints_resolve_doubts(housekeeping);
    if (!has_map)
        return TICK_MS;
    for (size_t i = 0; i < housekeeping->registers->store_count && ticker_pause(ticker, 0); i++)
        busy |= tend_store(housekeeping, i);
    if (clock_monotonic_ms() >= housekeeping->orphan_pages_due_ms) {
        registers_drop_orphan_pages(housekeeping->registers, ORPHAN_PAGE_AGE_MS);
        housekeeping->orphan_pages_due_ms = clock_monotonic_ms() + ORPHAN_PAGE_AGE_MS;
    }
    return busy ? BUSY_TICK_MS : TICK_MS;
}

int housekeeping_start(struct registers *registers, struct housekeeping **out, struct error *err)
{
    struct housekeeping *housekeeping = NEW(struct housekeeping);

    housekeeping->registers = registers;
    /* It has no way to refresh: work that meets a newer catalog waits for a later pass. */
    housekeeping->caller = (struct register_caller){
        .registers = registers, .map = &housekeeping->map, .timeout_ms = CATCH_UP_TIMEOUT_MS};
    *out = housekeeping;
    peers_hear_stragglers(registers->peers, METHOD_ACCEPT, hints_hear_accept, housekeeping);
    return ticker_start("housekeeping", tick, housekeeping, &housekeeping->ticker, err);
}

static void resolve_all_doubts(struct housekeeping *housekeeping)
{
    hints_resolve_doubts(housekeeping);
    hints_resolve_doubts(housekeeping);
}

void housekeeping_stop(struct housekeeping *housekeeping)
{
    if (!housekeeping)
        return;
    ticker_stop(housekeeping->ticker);
    resolve_all_doubts(housekeeping); /* the peers have stopped, so each becomes a hint */
    for (size_t i = 0; i < LOCAL_STORES_MAX; i++) {
        pass_release(&housekeeping->hint_passes[i]);
        pass_release(&housekeeping->tombstone_passes[i]);
    }
    notices_release(&housekeeping->notices);
    free(housekeeping->map.partitions);
    free(housekeeping);
}

/* ---- On demand ---- */

size_t registers_replay_hints(struct registers *registers)
{
    struct housekeeping *housekeeping = registers->housekeeping;
    LOCK_SCOPE(&housekeeping->working);
    size_t left = 0;

    if (!update_map(housekeeping))
        return 0;
    resolve_all_doubts(housekeeping);
    for (size_t i = 0; i < registers->store_count; i++) {
        SCOPED(pass) pass = {0};

        hints_replay(housekeeping, registers->stores[i].store, &pass, INT64_MAX);
        left += pass.left;
    }
    return left;
}

size_t registers_drop_tombstones(struct registers *registers, int64_t age_ms)
{
    struct housekeeping *housekeeping = registers->housekeeping;
    LOCK_SCOPE(&housekeeping->working);
    size_t dropped = 0;

    if (!update_map(housekeeping))
        return 0;
    for (size_t i = 0; i < registers->store_count; i++) {
        SCOPED(pass) pass = {0};

        tombstones_sweep(housekeeping, &registers->stores[i], cutoff_us(registers, age_ms), &pass, INT64_MAX);
        dropped += pass.done;
    }
    for (size_t i = 0; i < registers->store_count; i++)
        store_shed_dropped(registers->stores[i].store);
    return dropped;
}

size_t registers_drop_orphan_pages(struct registers *registers, int64_t age_ms)
{
    size_t total = 0;

    for (size_t i = 0; i < registers->store_count; i++) {
        struct error err;
        int dropped = store_drop_orphan_pages(registers->stores[i].store, age_ms, &err);

        if (dropped < 0)
            log_debug("cannot drop orphan pages: %s", err.message);
        else
            total += (size_t)dropped;
    }
    return total;
}

void registers_drop_counters(struct registers *registers,
                             bool (*is_gone)(const void *context, uint64_t bucket), const void *context)
{
    for (size_t i = 0; i < registers->store_count; i++) {
        struct store *store = registers->stores[i].store;
        struct error err;

        if (!store_is_stalled(store) && store_drop_counters(store, is_gone, context, &err) < 0)
            log_debug("the counters of deleted buckets stay for now: %s", err.message);
    }
}
