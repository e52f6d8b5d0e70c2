#include "server/node/etcd_poll.h"

#include <inttypes.h>
#include <string.h>

#include "server/catalog/etcd_catalog.h"
#include "server/node/change.h"
#include "server/node/current.h"
#include "server/node/founding.h"
#include "server/node/state.h"
#include "tarn/base/log.h"

#define POLL_INTERVAL_MS SECOND_MS
/* Before it reads all of a catalog larger than this, a node gives its peers time to send what differs. */
#define SMALL_CATALOG_BYTES MIB
#define PEERS_WAIT_MS (2 * SECOND_MS)

static bool is_far_behind(const struct catalog *theirs, const struct catalog *ours)
{
    SCOPED(entry_list) changed = {0};

    return catalog_entries(ours)->bytes > SMALL_CATALOG_BYTES &&
           !catalog_changes_since(theirs, catalog_last_stamp(ours), &changed);
}

/* Leaves *base NULL if it waited for the peers instead. */
static int sync_with_etcd(struct cluster *cluster, bool may_wait, const struct catalog **base,
                          struct error *err)
{
    HELD_CATALOG ours = cluster_offered(cluster);
    HELD_CATALOG newer = NULL;
    SCOPED(etcd_head) head = {0};
    int code = etcd_read_head(cluster->etcd, &head, err);

    if (code < 0 || (code = etcd_check_lineage(cluster->etcd, &head.fields, ours, err)) < 0)
        return code;
    if (may_wait && is_far_behind(&head.fields, ours)) {
        struct error ignored;

        (void)!cluster_await(cluster, head.fields.revision, clock_monotonic_ms() + PEERS_WAIT_MS, &ignored);
        return 0;
    }
    if (head.fields.revision > ours->revision &&
        ((code = etcd_read_catalog(cluster->etcd, &head, ours, cluster_secret(cluster), &newer, err)) < 0 ||
         (code = etcd_check_lineage(cluster->etcd, newer, ours, err)) < 0 ||
         (code = cluster_offer(cluster, newer, err)) < 0))
        return code;
    *base = catalog_hold(newer ? newer : ours);
    return 0;
}

int etcd_poll_now(struct cluster *cluster, const struct catalog **base, struct error *err)
{
    *base = NULL;
    int code = sync_with_etcd(cluster, true, base, err);

    if (code == 0 && !*base)
        code = sync_with_etcd(cluster, false, base, err);
    if (code == ERR_CANCELLED)
        return code;
    LOCK_SCOPE(&cluster->mutex);
    if (code != cluster->etcd_trouble && code == 0)
        log_info("%s is back: the catalog can be changed again", etcd_name(cluster->etcd));
    else if (code != cluster->etcd_trouble)
        log_write(code == ERR_UNAVAILABLE ? LOG_LEVEL_WARNING : LOG_LEVEL_ERROR,
                  "%s; meanwhile objects are served but the catalog cannot change", err->message);
    cluster->etcd_trouble = code;
    cluster->etcd_online = code == 0;
    return code;
}

static int look(struct cluster *cluster, struct error *err)
{
    HELD_CATALOG base = NULL;
    int code = etcd_poll_now(cluster, &base, err);

    if (code < 0 || cluster->settings_published)
        return code;
    code = change_unconfirmed(cluster, settings_apply, cluster, err);
    if (code < 0)
        log_warning("cannot enter this node's settings in the catalog: %s", err->message);
    cluster->settings_published =
        code != ERR_UNAVAILABLE && code != ERR_UNKNOWN_OUTCOME && code != ERR_BUSY && code != ERR_NO_SPACE;
    return code;
}

static int64_t poll_etcd(struct ticker *ticker, void *argument)
{
    struct error logged;

    (void)ticker;
    (void)look(argument, &logged);
    return POLL_INTERVAL_MS;
}

int etcd_poll_start(struct cluster *cluster, struct error *err)
{
    int code = look(cluster, err);

    if (code == ERR_UNSUPPORTED || code == ERR_INVALID)
        return code;
    LOCK_SCOPE(&cluster->mutex);
    return ticker_start("etcd-poll", poll_etcd, cluster, &cluster->etcd_ticker, err);
}

void etcd_poll_wake(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    if (cluster->etcd_ticker && cluster->etcd_online)
        ticker_wake(cluster->etcd_ticker);
}

void etcd_poll_stop(struct cluster *cluster)
{
    mutex_lock(&cluster->mutex);
    struct ticker *etcd_ticker = cluster->etcd_ticker;
    cluster->etcd_ticker = NULL;
    mutex_unlock(&cluster->mutex);
    ticker_stop(etcd_ticker);
}
