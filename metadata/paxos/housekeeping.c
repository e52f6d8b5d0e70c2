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
#define MEND_TIMEOUT_MS (10 * SECOND_MS)
#define HINT_RETRY_MS (2 * SECOND_MS)
#define TOMBSTONE_PASS_MS (5 * SECOND_MS)
#define STRAY_PAGE_AGE_MS (10 * MINUTE_MS)

int record_upkeep_call(struct record_upkeep *upkeep, struct store_address address, enum record_method method,
                       struct message *request, struct arena *arena, struct message *reply)
{
    struct store_call call = {.address = address,
                              .method = method,
                              .revision = upkeep->map.revision,
                              .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS};
    struct error err;

    if (registers_reach(upkeep->registers, address) == REACH_SUSPECT)
        return ERR_UNAVAILABLE;
    if (registers_call(upkeep->registers, &call, request, arena, reply, &err) < 0) {
        log_debug("upkeep of store %u must wait: %s", address.store, err.message);
        return err.code;
    }
    return method == METHOD_INSPECT && reply->items.count != request->items.count ? ERR_CORRUPT : 0;
}

struct voters record_upkeep_voters(const struct record_upkeep *upkeep, struct slice key)
{
    struct voters voters;

    voters_init(&voters, &upkeep->map.partitions[row_key_partition(key, upkeep->map.count)]);
    return voters;
}

/* Takes the newest map among the node's stores. False if they have none yet. */
static bool update_map(struct record_upkeep *upkeep)
{
    for (size_t i = 0; i < upkeep->registers->store_count; i++)
        store_update_map(upkeep->registers->stores[i].store, &upkeep->map);
    return upkeep->map.count > 0;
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

/* True if there is more to do at once. */
static bool tend_store(struct record_upkeep *upkeep, size_t index)
{
    const struct local_store *local = &upkeep->registers->stores[index];
    struct pass *hints = &upkeep->hint_passes[index], *tombstones = &upkeep->tombstone_passes[index];
    int64_t now_ms = clock_monotonic_ms();

    if (!store_is_prompt(local->store))
        return false;
    store_shed_shelved(local->store);
    /* With none left, the next hint brings the next pass forward. */
    if (now_ms >= hints->due_ms && hints_replay(upkeep, local->store, hints, now_ms + SLICE_MS))
        schedule(hints, clock_monotonic_ms() + (hints->left > 0 ? HINT_RETRY_MS : MINUTE_MS));
    now_ms = clock_monotonic_ms();
    if (now_ms >= tombstones->due_ms &&
        tombstones_sweep(upkeep, local, cutoff_us(upkeep->registers, RETRY_WINDOW_MS), tombstones,
                         now_ms + SLICE_MS)) {
        store_shed_dropped(local->store);
        schedule(tombstones, clock_monotonic_ms() + (tombstones->left > 0 ? MINUTE_MS : TOMBSTONE_PASS_MS));
    }
    return now_ms >= hints->due_ms || now_ms >= tombstones->due_ms;
}

static int64_t tick(struct ticker *ticker, void *argument)
{
    struct record_upkeep *upkeep = argument;
    LOCK_SCOPE(&upkeep->working);
    bool busy = false;
    bool has_map = update_map(upkeep);

    shelving_send(upkeep);
    hints_resolve_doubts(upkeep);
    if (!has_map)
        return TICK_MS;
    for (size_t i = 0; i < upkeep->registers->store_count && ticker_pause(ticker, 0); i++)
        busy |= tend_store(upkeep, i);
    if (clock_monotonic_ms() >= upkeep->stray_pages_due_ms) {
        registers_drop_stray_pages(upkeep->registers, STRAY_PAGE_AGE_MS);
        upkeep->stray_pages_due_ms = clock_monotonic_ms() + STRAY_PAGE_AGE_MS;
    }
    return busy ? BUSY_TICK_MS : TICK_MS;
}

int record_upkeep_start(struct registers *registers, struct record_upkeep **out, struct error *err)
{
    struct record_upkeep *upkeep = NEW(struct record_upkeep);

    upkeep->registers = registers;
    /* It has no way to refresh: work that meets a newer catalog waits for a later pass. */
    upkeep->caller =
        (struct register_caller){.registers = registers, .map = &upkeep->map, .timeout_ms = MEND_TIMEOUT_MS};
    *out = upkeep;
    return ticker_start("record-upkeep", tick, upkeep, &upkeep->ticker, err);
}

static void resolve_all_doubts(struct record_upkeep *upkeep)
{
    hints_resolve_doubts(upkeep);
    hints_resolve_doubts(upkeep);
}

void record_upkeep_stop(struct record_upkeep *upkeep)
{
    if (!upkeep)
        return;
    ticker_stop(upkeep->ticker);
    resolve_all_doubts(upkeep); /* the peers have stopped, so each becomes a hint */
    for (size_t i = 0; i < LOCAL_STORES_MAX; i++) {
        pass_release(&upkeep->hint_passes[i]);
        pass_release(&upkeep->tombstone_passes[i]);
    }
    notices_release(&upkeep->notices);
    free(upkeep->map.partitions);
    free(upkeep);
}

/* ---- On demand ---- */

size_t registers_replay_hints(struct registers *registers)
{
    struct record_upkeep *upkeep = registers->upkeep;
    LOCK_SCOPE(&upkeep->working);
    size_t left = 0;

    if (!update_map(upkeep))
        return 0;
    resolve_all_doubts(upkeep);
    for (size_t i = 0; i < registers->store_count; i++) {
        SCOPED(pass) pass = {0};

        hints_replay(upkeep, registers->stores[i].store, &pass, INT64_MAX);
        left += pass.left;
    }
    return left;
}

size_t registers_drop_tombstones(struct registers *registers, int64_t age_ms)
{
    struct record_upkeep *upkeep = registers->upkeep;
    LOCK_SCOPE(&upkeep->working);
    size_t dropped = 0;

    if (!update_map(upkeep))
        return 0;
    for (size_t i = 0; i < registers->store_count; i++) {
        SCOPED(pass) pass = {0};

        tombstones_sweep(upkeep, &registers->stores[i], cutoff_us(registers, age_ms), &pass, INT64_MAX);
        dropped += pass.done;
    }
    for (size_t i = 0; i < registers->store_count; i++)
        store_shed_dropped(registers->stores[i].store);
    return dropped;
}

size_t registers_drop_stray_pages(struct registers *registers, int64_t age_ms)
{
    size_t total = 0;

    for (size_t i = 0; i < registers->store_count; i++) {
        struct error err;
        int dropped = store_drop_stray_pages(registers->stores[i].store, age_ms, &err);

        if (dropped < 0)
            log_debug("cannot drop stray pages: %s", err.message);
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
