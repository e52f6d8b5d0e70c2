/* tombstones.c - drops old tombstones from all their replicas.
 *
 * First every replica raises its floor to the tombstone's ballot, and then shows that it holds that tombstone
 * or no row at all. From there on no older row can appear anywhere, so nothing is left for it to hide.
 * Once they have journalled that, the same holds for the stores that a recovery rebuilds. */
#include "metadata/paxos/housekeeping.h"
#include "metadata/paxos/journalled.h"
#include "metadata/store/store_private.h"
#include "tarn/base/bytes.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/housekeeping.h"

#define ENTRY_HEAD_BYTES 17 /* the space and the ballot */
#define JOURNAL_TIMEOUT_MS (2 * SECOND_MS)

struct tombstone {
    struct item item;
    struct voters voters;
    bool must_stay;
    uint32_t lagging_store;
};

struct replica {
    struct store_address address;
    uint64_t count; /* when it was inspected */
};

struct sweep {
    struct housekeeping *housekeeping;
    const struct local_store *own;
    struct arena arena;
    VECTOR(struct tombstone) tombstones; /* oldest first */
    VECTOR(struct replica) stores;       /* their replicas */
    VECTOR(struct journal_position) positions;
    struct slice last_entry;
};

static void sweep_release(struct sweep *sweep)
{
    arena_release(&sweep->arena);
}

static void enlist(struct sweep *sweep, struct store_address address)
{
    for (size_t i = 0; i < sweep->stores.count; i++)
        if (sweep->stores.items[i].address.store == address.store)
            return;
    *ARENA_PUSH(&sweep->arena, &sweep->stores) = (struct replica){.address = address};
}

static bool has_replica(const struct tombstone *tombstone, uint32_t store)
{
    return voters_find(&tombstone->voters, store) >= 0;
}

static bool collect_entry(struct slice entry, struct slice value, void *context)
{
    struct sweep *sweep = context;
    const struct partition_map *map = &sweep->housekeeping->map;

    (void)value;
    if (!row_key_is_valid(slice_skip(entry, ENTRY_HEAD_BYTES)))
        return true;
    sweep->last_entry = arena_copy(&sweep->arena, entry);
    struct tombstone *tombstone = ARENA_PUSH(&sweep->arena, &sweep->tombstones);
    tombstone->item.key = slice_skip(sweep->last_entry, ENTRY_HEAD_BYTES);
    tombstone->item.ballot = (struct ballot){load_be64(entry.data + 1), load_be64(entry.data + 9)};
    tombstone->voters = housekeeping_voters(sweep->housekeeping, tombstone->item.key);
    tombstone->must_stay =
        tombstone->voters.next != 0 || !has_replica(tombstone, sweep->own->id) ||
        map->partitions[row_key_partition(tombstone->item.key, map->count)].reclaim_suspended;
    for (size_t i = 0; i < tombstone->voters.count; i++)
        enlist(sweep, tombstone->voters.addresses[i]);
    return sweep->tombstones.count < HOUSEKEEPING_BATCH_KEYS;
}

static int collect(struct sweep *sweep, struct store *store, struct slice position, uint64_t cutoff_us,
                   struct error *err)
{
    uint8_t end[1 + 8] = {SPACE_TOMBSTONES};

    store_be64(end + 1, cutoff_us + 1);
    if (store_use(store, err) < 0)
        return err->code;
    int status = kv_scan(store->kv, KV_NOTES, position.size > 0 ? position : slice_of(end, 1),
                         slice_of(end, sizeof end), collect_entry, sweep, err);
    store_unuse(store);
    return status;
}

static bool concerns(const struct tombstone *tombstone, uint32_t store)
{
    return !tombstone->must_stay && has_replica(tombstone, store);
}

static struct message request_for(struct sweep *sweep, uint32_t store)
{
    struct message request = {0};

    for (size_t i = 0; i < sweep->tombstones.count; i++)
        if (concerns(&sweep->tombstones.items[i], store))
            message_add(&request, &sweep->arena, sweep->tombstones.items[i].item);
    return request;
}

/* Gives the count that the store must journal. */
static uint64_t inspect_at(struct sweep *sweep, struct store_address address)
{
    struct message request = request_for(sweep, address.store), reply;

    if (request.items.count == 0)
        return 0;
    request.floor_us = request.items.items[request.items.count - 1].ballot.time_us;
    int status =
        housekeeping_call(sweep->housekeeping, address, METHOD_INSPECT, &request, &sweep->arena, &reply);
    for (size_t i = 0, answer = 0; i < sweep->tombstones.count; i++) {
        struct tombstone *tombstone = &sweep->tombstones.items[i];

        if (!concerns(tombstone, address.store))
            continue;
        if (status < 0) {
            tombstone->must_stay = true;
            continue;
        }
        struct ballot held = reply.items.items[answer++].ballot;
        int order = ballot_compare(held, tombstone->item.ballot);
        tombstone->must_stay = held.time_us != 0 && order != 0;
        if (tombstone->must_stay)
            tombstone->lagging_store = order < 0 ? address.store : sweep->own->id;
    }
    return status < 0 ? 0 : reply.count;
}

/* J5 */
static void await_journal_of(struct sweep *sweep, struct replica replica)
{
    struct store_address address = replica.address;
    struct store_call call = {.address = address,
                              .revision = sweep->housekeeping->map.revision,
                              .deadline_ms = clock_monotonic_ms() + JOURNAL_TIMEOUT_MS};
    struct journal_position position = {address.store, replica.count};
    struct error err;

    if (request_for(sweep, address.store).items.count == 0)
        return;
    if (journal_await_store(sweep->housekeeping->registers, call, &position.count, &err) == 0) {
        *ARENA_PUSH(&sweep->arena, &sweep->positions) = position;
        return;
    }
    log_debug("the tombstones of store %u must wait: %s", address.store, err.message);
    for (size_t i = 0; i < sweep->tombstones.count; i++)
        sweep->tombstones.items[i].must_stay |= has_replica(&sweep->tombstones.items[i], address.store);
}

/* A store that misses this keeps its tombstones, and sweeps them itself. */
static void drop_at(struct sweep *sweep, struct store_address address)
{
    struct message request = request_for(sweep, address.store), reply;

    request.positions.items = sweep->positions.items;
    request.positions.count = sweep->positions.count;
    if (request.items.count > 0 &&
        housekeeping_call(sweep->housekeeping, address, METHOD_DROP, &request, &sweep->arena, &reply) < 0)
        log_debug("store %u keeps %zu tombstones for now", address.store, request.items.count);
}

static void catch_up(struct sweep *sweep, const struct tombstone *tombstone)
{
    struct record_key key = row_key_parse(tombstone->item.key);
    struct error err;

    if (register_catch_up(&sweep->housekeeping->caller, &key, tombstone->lagging_store, &err) < 0)
        log_debug("cannot bring store %u up to date on a key: %s", tombstone->lagging_store, err.message);
}

static void check_entry(struct sweep *sweep, const struct tombstone *tombstone)
{
    struct error err;

    if (store_unindex_lost_tombstone(sweep->own->store, tombstone->item.key, tombstone->item.ballot, &err) <
        0)
        log_debug("cannot check a tombstone's index entry: %s", err.message);
}

static void sweep_batch(struct sweep *sweep, struct pass *pass, int64_t until_ms)
{
    for (size_t i = 0; i < sweep->stores.count; i++)
        sweep->stores.items[i].count = inspect_at(sweep, sweep->stores.items[i].address);
    for (size_t i = 0; i < sweep->stores.count; i++)
        await_journal_of(sweep, sweep->stores.items[i]);
    for (size_t i = 0; i < sweep->stores.count; i++)
        drop_at(sweep, sweep->stores.items[i].address);
    for (size_t i = 0; i < sweep->tombstones.count; i++) {
        const struct tombstone *tombstone = &sweep->tombstones.items[i];

        if (tombstone->lagging_store != 0 && clock_monotonic_ms() < until_ms)
            catch_up(sweep, tombstone);
        if (tombstone->lagging_store != 0 || !has_replica(tombstone, sweep->own->id))
            check_entry(sweep, tombstone);
        pass->left += tombstone->must_stay;
        pass->done += !tombstone->must_stay;
    }
    pass->position.size = 0;
    buffer_add(&pass->position, sweep->last_entry);
    buffer_add_byte(&pass->position, 0);
}

bool tombstones_sweep(struct housekeeping *housekeeping, const struct local_store *local, uint64_t cutoff_us,
                      struct pass *pass, int64_t until_ms)
{
    do {
        SCOPED(sweep) sweep = {.housekeeping = housekeeping, .own = local};
        struct error err;

        if (collect(&sweep, local->store, buffer_slice(&pass->position), cutoff_us, &err) < 0) {
            log_debug("cannot look for tombstones: %s", err.message);
            return true;
        }
        sweep_batch(&sweep, pass, until_ms);
        if (sweep.tombstones.count < HOUSEKEEPING_BATCH_KEYS)
            return true;
    } while (clock_monotonic_ms() < until_ms);
    return false;
}
