/* change.c - this node's changes of the catalog: one at a time, through its back end, then to the others. */
#include "server/catalog/change.h"
#include "server/catalog/etcd_catalog.h"
#include "server/node/announce.h"
#include "server/node/change.h"
#include "server/node/current.h"
#include "server/node/etcd_poll.h"
#include "server/node/single_node.h"
#include "server/node/state.h"
#include "tarn/s3_reason.h"

#define TURN_TIMEOUT_MS (10 * SECOND_MS)
#define COMMIT_TIMEOUT_MS (10 * SECOND_MS)
#define SPREAD_TIMEOUT_MS (10 * SECOND_MS)
#define BRIEF_SPREAD_MS (2 * SECOND_MS)

static int take_turn(struct cluster *cluster, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + TURN_TIMEOUT_MS;

    LOCK_SCOPE(&cluster->mutex);
    while (cluster->changing && !cluster->stopping)
        if (!condition_wait_until(&cluster->moved, &cluster->mutex, deadline_ms))
            return error_set(err, ERR_BUSY, "too many changes to the catalog are waiting: try again");
    if (cluster->stopping)
        return error_set(err, ERR_CANCELLED, "the node is stopping");
    cluster->changing = true;
    return 0;
}

static void end_turn(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    cluster->changing = false;
    condition_broadcast(&cluster->moved);
}

/* ---- On a single node ---- */

static int find_base_in_stores(struct catalog_change *change, const struct catalog **base, struct error *err)
{
    *base = cluster_offered(change->context);
    return change->leaps ? 0 : cluster_await(change->context, (*base)->revision, change->deadline_ms, err);
}

static int commit_to_stores(struct catalog_change *change, const struct catalog *base,
                            const struct catalog *next, struct error *err)
{
    (void)base;
    return single_node_commit(change->context, next, change->leaps, change->deadline_ms, err) < 0 ? err->code
                                                                                                  : 1;
}

static int run_in_stores(struct cluster *cluster, struct catalog_change *change, struct error *err)
{
    static const struct catalog_backend backend = {find_base_in_stores, commit_to_stores};

    change->backend = &backend;
    change->context = cluster;
    return catalog_change_run(change, err);
}

/* ---- With etcd ---- */

struct in_etcd {
    struct cluster *cluster;
    struct etcd_change change;
};

/* To the caller, an etcd that is refused is one that is away. */
static int find_base_in_etcd(struct catalog_change *change, const struct catalog **base, struct error *err)
{
    const struct in_etcd *in_etcd = change->context;

    if (etcd_poll_now(in_etcd->cluster, base, err) < 0) {
        err->code = ERR_UNAVAILABLE;
        error_wrap(err, "cannot change the catalog");
        return ERR_UNAVAILABLE;
    }
    return cluster_await(in_etcd->cluster, (*base)->revision, change->deadline_ms, err);
}

static int commit_to_etcd(struct catalog_change *change, const struct catalog *base,
                          const struct catalog *next, struct error *err)
{
    struct in_etcd *in_etcd = change->context;
    int code = etcd_commit_within_quota(&in_etcd->change, base, next, err);

    change->deadline_ms = in_etcd->change.deadline_ms;
    if (code == ERR_NO_SPACE)
        err->reason = S3_CATALOG_FULL;
    return code;
}

static int run_in_etcd(struct cluster *cluster, struct catalog_change *change, struct error *err)
{
    static const struct catalog_backend backend = {find_base_in_etcd, commit_to_etcd};
    struct in_etcd in_etcd = {
        cluster,
        {.etcd = cluster->etcd, .stopping = cluster->options->stopping, .deadline_ms = change->deadline_ms}};
    struct error reported_later;

    change->backend = &backend;
    change->context = &in_etcd;
    int code = catalog_change_run(change, err);
    change->context = NULL;
    if (in_etcd.change.token == 0)
        return code;
    /* Giving up the lock may take a while, in which the other nodes can already fetch the change from this
     * one. */
    if (change->committed)
        (void)!cluster_offer(cluster, change->outcome, &reported_later);
    etcd_end_change(&in_etcd.change);
    return code;
}

/* ---- Either way ---- */

static int decide(struct cluster *cluster, struct catalog_change *change, struct error *err)
{
    if (take_turn(cluster, err) < 0)
        return err->code;
    change->secret = cluster_secret(cluster);
    change->deadline_ms = clock_monotonic_ms() + COMMIT_TIMEOUT_MS;
    int code = (cluster->etcd ? run_in_etcd : run_in_stores)(cluster, change, err);
    end_turn(cluster);
    return code;
}

static int spread(struct cluster *cluster, const struct catalog *outcome, int64_t timeout_ms,
                  struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;

    if (cluster_offer(cluster, outcome, err) < 0 ||
        cluster_await(cluster, outcome->revision, deadline_ms, err) < 0)
        return err->code;
    return announce_change(cluster, outcome, deadline_ms, err);
}

/* Learns of any revision that the stores have and etcd has lost, and fails early if no quorum could take one.
 */
static int confirm(struct cluster *cluster, struct error *err)
{
    SCOPED(session) session;

    session_init(&session, cluster);
    return session_confirm(&session, err) < 0 ? error_wrap(err, "cannot change the catalog") : 0;
}

/* A refusal such as "it exists already" is spread too: it may rest on a change whose author died. */
int cluster_change(struct cluster *cluster, catalog_edit *edit, void *argument, struct error *err)
{
    struct catalog_change change = {.edit = edit, .argument = argument};
    struct error failure;

    if (cluster->etcd && confirm(cluster, err) < 0)
        return err->code;
    int code = decide(cluster, &change, err);
    HELD_CATALOG outcome = change.outcome;
    if (!outcome || spread(cluster, outcome, SPREAD_TIMEOUT_MS, &failure) == 0)
        return code;
    if (change.committed)
        return error_set(err, ERR_UNKNOWN_OUTCOME,
                         "the change is saved, but may not hold on every node yet: %s", failure.message);
    return error_set(err, ERR_UNAVAILABLE, "%s", failure.message);
}

static int change_briefly(struct cluster *cluster, struct catalog_change change, struct error *err)
{
    struct error ignored; /* heartbeats and etcd carry it to the rest */
    int code = decide(cluster, &change, err);
    HELD_CATALOG outcome = change.outcome;

    if (change.committed)
        (void)spread(cluster, outcome, BRIEF_SPREAD_MS, &ignored);
    return code;
}

int change_unconfirmed(struct cluster *cluster, catalog_edit *edit, void *argument, struct error *err)
{
    return change_briefly(cluster, (struct catalog_change){.edit = edit, .argument = argument}, err);
}

int change_overruling(struct cluster *cluster, catalog_edit *edit, void *argument, struct error *err)
{
    return change_briefly(
        cluster, (struct catalog_change){.edit = edit, .argument = argument, .leaps = !cluster->etcd}, err);
}
