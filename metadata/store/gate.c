/* gate.c - lets calls into a store only under its catalog's revision, and drains them before that changes. */
#include <inttypes.h>
#include <stdlib.h>

#include "metadata/store/store_private.h"
#include "tarn/base/clock.h"

#define GATE_WAIT_MS 500
#define DRAIN_WAIT_MS (10 * SECOND_MS)

static bool is_behind(const struct store *store, uint64_t revision)
{
    return store->gate_closed || store->installed.map.count == 0 || store->installed.map.revision < revision;
}

int store_enter(struct store *store, uint64_t revision, int64_t deadline_ms, struct error *err)
{
    LOCK_SCOPE(&store->lock);

    if (store->id < store->void_below)
        return store_refuse_forgotten(store, err);
    if (store->online && is_behind(store, revision) && !store_is_stalled(store)) {
        int64_t until_ms = clock_monotonic_ms() + GATE_WAIT_MS;

        while (store->online && is_behind(store, revision) &&
               condition_wait_until(&store->changed, &store->lock, MIN(until_ms, deadline_ms)))
            continue;
    }
    /* Also when it is offline: after a move, it may be the only store that an old caller knows. */
    if (store->installed.map.revision > revision)
        return error_set(err, ERR_STALE, "the catalog has moved on to revision %" PRIu64,
                         store->installed.map.revision);
    if (!store->online)
        return error_set(err, ERR_UNAVAILABLE, "the store in '%s' is offline", store->path);
    if (is_behind(store, revision))
        return error_set(err, ERR_BUSY, "the store in '%s' does not have catalog revision %" PRIu64 " yet",
                         store->path, revision);
    store->users++;
    store->calls++;
    return 0;
}

void store_leave(struct store *store)
{
    LOCK_SCOPE(&store->lock);

    store->users--;
    if (--store->calls == 0 && store->gate_closed)
        condition_broadcast(&store->changed);
}

bool store_votes_on(const struct store *store, struct slice row_key)
{
    return store->roles[row_key_partition(row_key, store->installed.map.count)] != ROLE_NONE;
}

int store_close_gate(struct store *store, struct error *err)
{
    LOCK_SCOPE(&store->lock);
    int64_t until_ms = clock_monotonic_ms() + DRAIN_WAIT_MS;

    store->gate_closed = true;
    while (store->calls > 0)
        if (!condition_wait_until(&store->changed, &store->lock, until_ms))
            return error_set(err, ERR_TIMEOUT, "its requests in progress do not end; its disk may hang");
    return 0;
}

void store_open_gate(struct store *store, struct installation *next, uint8_t *roles)
{
    LOCK_SCOPE(&store->lock);

    if (roles) {
        installation_release(&store->installed);
        store->id = next->store_id;
        store->installed = *next;
        *next = (struct installation){0};
        free(store->roles);
        store->roles = roles;
    }
    store->gate_closed = false;
    condition_broadcast(&store->changed);
}
