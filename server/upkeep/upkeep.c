/* upkeep.c - starts and stops a node's background jobs. */
#include "tarn/upkeep.h"

#include <stdlib.h>

#include "server/upkeep/lifecycle.h"
#include "server/upkeep/reclaim.h"
#include "tarn/base/log.h"
#include "tarn/multipart.h"

#define TIDY_FIRST_AFTER_MS MINUTE_MS
#define TIDY_EVERY_MS (10 * MINUTE_MS)

struct upkeep {
    struct cluster *cluster;
    struct objects *objects;
    int64_t grace_ms;
    struct reclaimer *reclaimer;
    struct ticker *tidier;
    struct expirer *expirer;
};

/* Nodes that disagree about this only do some work twice. */
static bool is_first_node_online(struct cluster *cluster)
{
    SCOPED(arena) arena = {0};
    const struct catalog *catalog = cluster_catalog(cluster);
    uint32_t self = peers_self(cluster_peers(cluster));
    struct cluster_status status;
    bool first = true;

    cluster_status(cluster, catalog, &arena, &status);
    for (size_t i = 0; i < catalog->nodes.count; i++)
        if (status.nodes[i].online && status.nodes[i].id < self)
            first = false;
    catalog_drop(catalog);
    return first;
}

static bool is_running(void *ticker)
{
    return ticker_pause(ticker, 0);
}

static int64_t tidy_tick(struct ticker *ticker, void *argument)
{
    struct upkeep *upkeep = argument;
    struct error err;

    if (ticker_pause(ticker, TIDY_FIRST_AFTER_MS) && is_first_node_online(upkeep->cluster) &&
        objects_tidy(upkeep->objects, is_running, ticker, &err) < 0 && is_running(ticker))
        log_warning("some leftovers of uploads are cleared later: %s", err.message);
    return TIDY_EVERY_MS - TIDY_FIRST_AFTER_MS;
}

struct upkeep *upkeep_new(struct cluster *cluster, struct releases *releases, struct objects *objects,
                          const struct upkeep_options *options)
{
    struct upkeep *upkeep = NEW(struct upkeep);

    (void)releases;
    upkeep->cluster = cluster;
    upkeep->objects = objects;
    upkeep->grace_ms = options->reclaim_grace_ms ? options->reclaim_grace_ms : RECLAIM_GRACE_DEFAULT_MS;
    return upkeep;
}

int upkeep_start(struct upkeep *upkeep, struct error *err)
{
    if (reclaimer_start(upkeep->cluster, upkeep->grace_ms, &upkeep->reclaimer, err) < 0 ||
        expirer_start(upkeep->cluster, upkeep->objects, &upkeep->expirer, err) < 0 ||
        ticker_start("tidy", tidy_tick, upkeep, &upkeep->tidier, err) < 0)
        return error_wrap(err, "cannot start the upkeep");
    return 0;
}

void upkeep_stop(struct upkeep *upkeep)
{
    if (!upkeep)
        return;
    ticker_stop(upkeep->tidier);
    expirer_stop(upkeep->expirer);
    reclaimer_stop(upkeep->reclaimer);
}

void upkeep_free(struct upkeep *upkeep)
{
    free(upkeep);
}
