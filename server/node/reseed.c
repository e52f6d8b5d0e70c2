/* reseed.c - gives an etcd its catalog: when a single node grows into a cluster, or etcd has lost it. */
#include <inttypes.h>

#include "server/catalog/etcd_catalog.h"
#include "server/node/current.h"
#include "server/node/fetch.h"
#include "server/node/reseed.h"
#include "server/node/single_node.h"
#include "server/node/state.h"
#include "server/node/view.h"
#include "tarn/base/log.h"
#include "tarn/members.h"

#define GATHER_TIMEOUT_MS (5 * SECOND_MS)

/* ---- Growing ---- */

int grow_from_single_node(struct cluster *cluster, struct slice copy, const struct catalog **out,
                          struct error *err)
{
    HELD_CATALOG resealed = NULL;
    HELD_CATALOG grown = NULL;
    SCOPED(catalog) old = {0};
    SCOPED(catalog) draft = {0};
    SCOPED(etcd_head) found = {0};
    int code = catalog_peek(copy, &old, err);

    if (code < 0 || (code = etcd_read_own_head(cluster->etcd, &old, &found, err)) < 0)
        return code;
    if (etcd_head_is_as_new(&found, &old))
        return etcd_read_catalog(cluster->etcd, &found, NULL, cluster_secret(cluster), out,
                                 err); /* an earlier start got that far */
    if ((code = single_node_open(cluster, copy, &resealed, err)) < 0)
        return code;
    if (!cluster->revision_reserved || found.fields.revision >= resealed->revision)
        return error_set(err, ERR_CONFLICT, "cannot grow without this node's stores: bring them back");
    if ((code = catalog_draft(resealed, cluster_secret(cluster), &draft, err)) < 0)
        return code;
    draft.embedded = false;
    draft.nodes.items[0].name = slice_from(cluster->options->node_name);
    if ((code = catalog_from_draft(&draft, cluster_secret(cluster), &grown, err)) < 0 ||
        (code = etcd_rewrite(cluster->etcd, &found, grown, err)) < 0)
        return code;
    log_info("this node has become a cluster, with its catalog in %s", etcd_name(cluster->etcd));
    *out = catalog_hold(grown);
    return 0;
}

/* ---- Reseeding ---- */

/* Takes the newest catalog that any node has. True if no change that took effect can be later. */
static bool gather_newest(struct cluster *cluster)
{
    HELD_CATALOG known = cluster_offered(cluster);
    SCOPED(member_set) online = cluster_online_members(cluster);
    SCOPED(member_set) answered = {0};
    struct fanout *fanout = fanout_new(cluster->peers);
    int64_t deadline_ms = clock_monotonic_ms() + GATHER_TIMEOUT_MS;
    struct error ignored;

    for (size_t i = 0; i < known->nodes.count; i++)
        fanout_start(fanout, &(struct peer_call){.node = known->nodes.items[i].id,
                                                 .method = CLUSTER_FETCH,
                                                 .revision = cluster->revision,
                                                 .deadline_ms = deadline_ms});
    for (const struct peer_result *result; (result = fanout_wait(fanout, deadline_ms));)
        if (result->error.code == 0 && (fetch_revision_of(result->head) <= known->revision ||
                                        fetch_from(cluster, result->node, &ignored) == 0))
            member_set_add(&answered, result->node);
    fanout_free(fanout, STRAGGLERS_CANCEL);

    HELD_CATALOG newest = cluster_offered(cluster);
    SCOPED(member_set) heard = {0};
    for (size_t i = 0; i < newest->stores.count; i++)
        if (member_set_has(&online, newest->stores.items[i].id) &&
            member_set_has(&answered, newest->stores.items[i].node))
            member_set_add(&heard, newest->stores.items[i].id);
    return member_set_has_every_quorum(&heard, &newest->map);
}

int cluster_reseed(struct cluster *cluster, bool forced, struct error *err)
{
    HELD_CATALOG next = NULL;
    SCOPED(catalog) draft = {0};
    SCOPED(etcd_head) found = {0};

    if (!cluster->etcd)
        return error_set(err, ERR_CONFLICT, "a single node has no etcd");
    bool certain = gather_newest(cluster);
    HELD_CATALOG ours = cluster_offered(cluster);
    if (etcd_read_own_head(cluster->etcd, ours, &found, err) < 0)
        return err->code;
    if (etcd_head_is_as_new(&found, ours))
        return 0;
    if (!certain && !forced)
        return error_set(err, ERR_CONFLICT,
                         "stores that are out of reach may hold a later catalog than revision %" PRIu64
                         ": bring them back, or give --force to lose what only they know",
                         ours->revision);
    if (catalog_draft(ours, cluster_secret(cluster), &draft, err) < 0)
        return err->code;
    /* With no history, it also replaces a change that reached only nodes which are away. */
    draft.history.count = 0;
    catalog_leap(&draft, MAX(ours->revision, found.fields.revision));
    int code = catalog_from_draft(&draft, cluster_secret(cluster), &next, err);
    if (code < 0 || (code = etcd_rewrite(cluster->etcd, &found, next, err)) < 0 ||
        (code = cluster_offer(cluster, next, err)) < 0)
        return code;
    log_info("reseeded %s with catalog revision %" PRIu64, etcd_name(cluster->etcd), next->revision);
    return 1;
}
