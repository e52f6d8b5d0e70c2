#include "server/node/renewal.h"

#include "server/catalog/embedded.h"
#include "server/node/change.h"
#include "server/node/current.h"
#include "server/node/state.h"
#include "server/node/view.h"
#include "server/topology/reform.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"

/* By then, other stores that the same accident struck no longer count as online. */
#define SETTLE_MS (2 * SECOND_MS)
#define COMPLAINT_INTERVAL_MS (10 * MINUTE_MS)

struct renewal {
    uint32_t id, new_id;
    const struct member_set *online;
};

uint32_t catalog_renew_store(struct catalog *draft, uint32_t id)
{
    struct device_entry *old = catalog_store(draft, id);
    struct device_entry renewed = *old;

    renewed.id = (uint32_t)catalog_new_id(draft);
    renewed.state = MEMBER_ACTIVE;
    old->state = MEMBER_ABANDONED;
    random_fill(old->uuid, sizeof old->uuid);
    *ARENA_PUSH(&draft->arena, &draft->stores) = renewed;
    return renewed.id;
}

/* Of two replicas, each has every change. */
static bool is_pair_with_other_online(const struct replica_set *set, const struct renewal *renewal)
{
    return set->count == 2 &&
           member_set_has(renewal->online, set->members[set->members[0].store == renewal->id].store);
}

static int renew(struct catalog *draft, void *argument, struct error *err)
{
    struct renewal *renewal = argument;
    const struct device_entry *store = catalog_store(draft, renewal->id);
    bool has_pairs = false;

    renewal->new_id = 0;
    if (!store || store->state == MEMBER_ABANDONED || member_set_has(renewal->online, store->id))
        return 0;
    for (uint32_t i = 0; i < draft->map.count; i++) {
        const struct replica_set *set = &draft->map.partitions[i].current;

        if (!replica_set_has(set, store->id) || member_set_has_majority(renewal->online, set))
            continue;
        if (!is_pair_with_other_online(set, renewal))
            return error_set(err, ERR_UNAVAILABLE, "too few other stores are online to refill it");
        has_pairs = true;
    }
    /* One that drains needs no refilling, but a pair cannot move without it. */
    if (store->state != MEMBER_DRAINING)
        renewal->new_id = catalog_renew_store(draft, renewal->id);
    return has_pairs ? catalog_reform(draft, &renewal->id, 1, renewal->online, err) : renewal->new_id != 0;
}

static int renew_store(struct cluster *cluster, uint32_t id, struct error *err)
{
    HELD_CATALOG catalog = cluster_offered(cluster);
    SCOPED(member_set) online = cluster_online_members(cluster);
    struct renewal renewal = {.id = id, .online = &online};
    size_t others = 0;

    for (size_t i = 0; i < catalog->stores.count; i++)
        others += embedded_is_voter(&catalog->stores.items[i]) &&
                  member_set_has(&online, catalog->stores.items[i].id);
    /* The same holds for two copies of a single node's catalog. */
    bool overruling = !cluster->etcd && embedded_voters(catalog) == 2 && others == 1;
    if ((overruling ? change_overruling : change_unconfirmed)(cluster, renew, &renewal, err) < 0)
        return err->code;
    if (renewal.new_id != 0)
        log_warning("store %u is now store %u, and the other stores refill it", id, renewal.new_id);
    return 0;
}

/* 0 unless it is due. */
static uint32_t forgotten_id(struct cluster *cluster, size_t index, bool *exists)
{
    LOCK_SCOPE(&cluster->mutex);
    const struct local_store *local = &cluster->local_stores[index];

    *exists = index < cluster->local_store_count;
    return *exists && local->health.forgotten && clock_monotonic_ms() >= local->remembered_ms + SETTLE_MS
               ? local->id
               : 0;
}

void renewal_check(struct cluster *cluster)
{
    bool exists = true;
    struct error err;

    for (size_t i = 0; exists && i < NODE_STORES_MAX; i++) {
        uint32_t id = forgotten_id(cluster, i, &exists);

        if (id == 0 || renew_store(cluster, id, &err) == 0 ||
            clock_monotonic_ms() < cluster->renewal_complaint_ms)
            continue;
        log_warning(
            "store %u has forgotten writes, and waits with its records kept: %s. Bring the other stores "
            "back, put its newest folder back, or see 'tarn partitions reform'",
            id, err.message);
        cluster->renewal_complaint_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
    }
}
