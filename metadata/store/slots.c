/* slots.c - promises. They live in memory, between two durable bounds: no vote is ever above the ceiling, and
 * no new vote is at or below the floor. */
#include "metadata/store/store_private.h"
#include "tarn/base/clock.h"
#include "tarn/base/hash.h"
#include "tarn/base/log.h"

#define BOUNDS_FORMAT "TBND"
#define CEILING_LEAD_US 3000000
/* A store that has not voted for this long lets its ceiling lapse, and its disk rest. */
#define IDLE_MS MINUTE_MS

struct bounds {
    uint64_t ceiling_us, floor_us;
};

static const struct field bounds_fields[] = {
    FIELD(1, bounds, ceiling_us, .always = true),
    FIELD(2, bounds, floor_us, .always = true),
};
static SCHEMA(bounds_schema, bounds, bounds_fields, "a store's range of ballots");

int slots_load(struct store *store, struct error *err)
{
    SCOPED(buffer) sealed = {0};
    struct slice message;
    struct bounds bounds;

    if (store_load_state(store->kv, BOUNDS_FORMAT, &sealed, &message, err) < 0 ||
        schema_decode(&bounds_schema, message, NULL, &bounds, err) < 0)
        return err->code;
    store->ceiling_us = bounds.ceiling_us;
    store->floor_us = bounds.floor_us;
    store->start_us = store->ceiling_us;
    for (uint32_t i = 0; i < PARTITION_COUNT; i++)
        slots_note_floor(store, i, bounds.floor_us);
    return 0;
}

/* With `bounds` held. Neither is ever lowered. */
static int save_bounds(struct store *store, uint64_t ceiling_us, uint64_t floor_us, struct error *err)
{
    SCOPED(buffer) message = {0};
    struct kv_batch *batch = kv_batch_new(store->kv);

    floor_us = MAX(floor_us, store->floor_us);
    ceiling_us = MAX(ceiling_us, store->ceiling_us);
    ceiling_us = MAX(ceiling_us, floor_us);
    schema_encode(&bounds_schema, &(struct bounds){ceiling_us, floor_us}, &message);
    store_put_state(batch, BOUNDS_FORMAT, buffer_slice(&message));
    if (store_commit(store, batch, true, err) < 0)
        return err->code;
    store->ceiling_us = ceiling_us;
    store->floor_us = floor_us;
    return 0;
}

/* Makes sure that the ceiling is at least `margin_us` above `time_us`. */
static int cover(struct store *store, uint64_t time_us, uint64_t margin_us, struct error *err)
{
    if (time_us + margin_us <= store->ceiling_us)
        return 0;
    LOCK_SCOPE(&store->bounds);
    if (time_us + margin_us <= store->ceiling_us)
        return 0;
    return save_bounds(store, time_us + CEILING_LEAD_US, 0, err);
}

void slots_keep_ceiling_ahead(struct store *store, uint64_t now_us)
{
    struct error err;

    if (store->voted_ms == 0 || clock_monotonic_ms() - store->voted_ms > IDLE_MS || store_is_stalled(store) ||
        store_use(store, &err) < 0)
        return;
    if (cover(store, now_us, CEILING_LEAD_US / 2, &err) < 0)
        log_debug("cannot raise the ballot ceiling: %s", err.message);
    store_unuse(store);
}

int slots_raise_floor(struct store *store, uint64_t floor_us, struct error *err)
{
    if (floor_us <= store->floor_us)
        return 0;
    LOCK_SCOPE(&store->bounds);
    return save_bounds(store, 0, floor_us, err);
}

void slots_note_floor(struct store *store, uint32_t partition, uint64_t floor_us)
{
    _Atomic uint64_t *noted = &store->partition_floors_us[partition % PARTITION_COUNT];

    for (uint64_t old_us = *noted;
         old_us < floor_us && !atomic_compare_exchange_weak(noted, &old_us, floor_us);)
        continue;
}

uint64_t slots_floor_of(struct store *store, uint32_t partition)
{
    return store->partition_floors_us[partition % PARTITION_COUNT];
}

uint64_t slots_latest_vote_us(struct store *store)
{
    uint64_t bottom_us = MAX(store->start_us, store->floor_us), latest_us = store->latest_vote_us;

    return MAX(bottom_us, latest_us);
}

/* The partition comes from the hash's low half. */
struct slot *slot_of(struct store *store, struct slice row_key)
{
    return &store->slots[hash_bytes(0, row_key) >> (64 - SLOT_BITS)];
}

int slot_promise(struct store *store, struct slot *slot, struct ballot ballot, struct ballot *to_beat,
                 struct error *err)
{
    struct ballot bottom = {MAX(store->start_us, store->floor_us), UINT64_MAX};

    if (ballot.time_us > INT64_MAX)
        return error_set(err, ERR_INVALID, "a ballot's time is out of range");
    if (ballot.time_us <= bottom.time_us || ballot_compare(ballot, slot->promise) < 0) {
        *to_beat = ballot_compare(bottom, slot->promise) > 0 ? bottom : slot->promise;
        return 0;
    }
    if (cover(store, ballot.time_us, 0, err) < 0)
        return err->code;
    store->voted_ms = clock_monotonic_ms();
    for (uint64_t latest_us = store->latest_vote_us; latest_us < ballot.time_us;)
        atomic_compare_exchange_weak(&store->latest_vote_us, &latest_us, ballot.time_us);
    slot->promise = ballot;
    return 1;
}
