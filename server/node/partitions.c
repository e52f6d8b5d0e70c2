/* partitions.c - how the partitions stand, and what follows from the loss of their stores. */
#include "server/node/change.h"
#include "server/node/state.h"
#include "server/node/view.h"
#include "server/topology/plan.h"
#include "server/topology/redundancy.h"
#include "tarn/base/log.h"
#include "tarn/members.h"

struct partition_status cluster_partition_status(struct cluster *cluster, const struct catalog *catalog)
{
    SCOPED(member_set) online = cluster_online_members(cluster);

    return plan_status(catalog, &online);
}

/* ---- Lost stores ---- */

struct loss {
    const uint32_t *stores;
    size_t count;
    const struct member_set *online;
};

static struct device_entry *find_unmarked(const struct catalog *catalog, const struct loss *loss)
{
    for (size_t i = 0; i < loss->count; i++) {
        struct device_entry *store = catalog_store(catalog, loss->stores[i]);

        if (store && store->state == MEMBER_ACTIVE && !member_set_has(loss->online, store->id))
            return store;
    }
    return NULL;
}

static int mark_lost(struct catalog *draft, void *argument, struct error *err)
{
    int changed = 0;

    (void)err;
    for (struct device_entry *store; (store = find_unmarked(draft, argument)); changed = 1)
        store->state = MEMBER_LOST;
    return changed;
}

/* Only the node that moves partitions marks them, or two that disagree would keep undoing each other's word.
 */
int cluster_replace_stores(struct cluster *cluster, const uint32_t *lost, size_t count, struct error *err)
{
    HELD_CATALOG catalog = cluster_catalog(cluster);
    SCOPED(member_set) online = cluster_online_members(cluster);
    struct loss loss = {lost, count, &online};
    const struct device_entry *unmarked = find_unmarked(catalog, &loss);

    if (unmarked && cluster_leads(cluster, catalog, &online)) {
        if (change_unconfirmed(cluster, mark_lost, &loss, err) < 0)
            return redundancy_check_replaceable(catalog, &online, err) < 0
                       ? err->code
                       : error_wrap(err, "a store is lost");
        log_warning("store '%.*s' counts as lost, and its partitions move elsewhere",
                    SLICE_ARGS(unmarked->path));
    }
    return redundancy_check_replaceable(catalog, &online, err);
}
