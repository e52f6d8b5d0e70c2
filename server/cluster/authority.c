/* authority.c - the catalog in etcd: reading it, swapping in a change, and polling.
 *
 * Every change rewrites the head, so comparing the head guards all the other entries. */
#include <inttypes.h>
#include <string.h>

#include "server/cluster/etcd.h"
#include "server/cluster/member.h"
#include "tarn/base/log.h"

#define POLL_INTERVAL_MS SECOND_MS
#define RETRY_PAUSE_MS 200

static int read_bundle(struct cluster *cluster, struct buffer *bundle, struct buffer *head, struct error *err)
{
    SCOPED(etcd_pairs) pairs = {0};
    SCOPED(pieces) pieces = {0};

    if (etcd_get(cluster->etcd, CATALOG_KEYS, &pairs, err) < 0)
        return err->code;
    if (pairs.list.count == 0)
        return error_set(err, ERR_NOT_FOUND, "%s holds no catalog", etcd_name(cluster->etcd));
    head->size = 0;
    for (size_t i = 0; i < pairs.list.count; i++) {
        struct catalog_piece *piece = ARENA_PUSH(&pieces.arena, &pieces.list);

        piece->name = slice_skip(pairs.list.items[i].key, strlen(CATALOG_KEYS));
        piece->sealed = pairs.list.items[i].value;
        if (slice_is(piece->name, HEAD_PIECE))
            buffer_add(head, piece->sealed);
    }
    pieces_bundle(&pieces, bundle);
    return 0;
}

static int read_edition(struct cluster *cluster, const struct catalog **out, struct buffer *head,
                        struct error *err)
{
    SCOPED(buffer) bundle = {0};
    int code = read_bundle(cluster, &bundle, head, err);

    if (code == 0 && (code = edition_decode(buffer_slice(&bundle), cluster_secret(cluster), out, err)) < 0)
        error_wrap(err, "%s", etcd_name(cluster->etcd));
    return code;
}

int authority_read(struct cluster *cluster, const struct catalog **out, struct error *err)
{
    SCOPED(buffer) head = {0};

    return read_edition(cluster, out, &head, err);
}

/* With no catalog there, `out` keeps revision 0. */
static int read_head(struct cluster *cluster, struct buffer *sealed, struct catalog *out, struct error *err)
{
    SCOPED(etcd_pairs) pairs = {0};

    if (etcd_get(cluster->etcd, CATALOG_KEYS HEAD_PIECE, &pairs, err) < 0)
        return err->code;
    if (pairs.list.count == 0)
        return 0;
    buffer_add(sealed, pairs.list.items[0].value);
    if (catalog_peek_head(arena_copy(&out->arena, buffer_slice(sealed)), out, err) < 0)
        return error_wrap(err, "%s", etcd_name(cluster->etcd));
    return 0;
}

/* `ours` must be from before `theirs` was read, or a change in between would make etcd look old. */
static int check_lineage(struct cluster *cluster, const struct catalog *theirs, const struct catalog *ours,
                         struct error *err)
{
    const char *name = etcd_name(cluster->etcd);

    if (theirs->revision == 0)
        return error_set(err, ERR_CONFLICT,
                         "%s holds no catalog, but the nodes have revision %" PRIu64
                         ": point --etcd at this cluster's etcd, or run 'tarn catalog reseed'",
                         name, ours->revision);
    if (memcmp(theirs->cluster_id, ours->cluster_id, sizeof ours->cluster_id) != 0)
        return error_set(
            err, ERR_CONFLICT,
            "%s holds another cluster's catalog: point --etcd and --etcd-prefix at this cluster's", name);
    if (theirs->revision < ours->revision)
        return error_set(err, ERR_CONFLICT,
                         "%s is older than the nodes (revision %" PRIu64 " against %" PRIu64
                         "): run 'tarn catalog reseed'",
                         name, theirs->revision, ours->revision);
    if (catalog_descends_from(theirs, ours) == DESCENT_NO)
        return error_set(err, ERR_CONFLICT,
                         "%s was rolled back and changed since, and lacks the nodes' revision %" PRIu64
                         ": run 'tarn catalog reseed'",
                         name, ours->revision);
    return 0;
}

static int sync_with_etcd(struct cluster *cluster, const struct catalog **base, struct buffer *head,
                          struct error *err)
{
    HELD_CATALOG ours = cluster_offered(cluster);
    HELD_CATALOG newer = NULL;
    SCOPED(catalog) theirs = {0};
    int code = read_head(cluster, head, &theirs, err);

    if (code < 0 || (code = check_lineage(cluster, &theirs, ours, err)) < 0)
        return code;
    if (theirs.revision > ours->revision && ((code = read_edition(cluster, &newer, head, err)) < 0 ||
                                             (code = check_lineage(cluster, newer, ours, err)) < 0 ||
                                             (code = cluster_offer(cluster, newer, err)) < 0))
        return code;
    *base = edition_hold(newer ? newer : ours);
    return 0;
}

int authority_sync(struct cluster *cluster, const struct catalog **base, struct buffer *head,
                   struct error *err)
{
    int code = sync_with_etcd(cluster, base, head, err);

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

/* After a swap that may have been applied failed when it was repeated: was it our own change that came first?
 */
static int find_in_history(struct cluster *cluster, const struct catalog *next, struct error *err)
{
    SCOPED(buffer) sealed = {0};
    SCOPED(catalog) head = {0};

    if (read_head(cluster, &sealed, &head, err) < 0)
        return err->code;
    enum descent descent = catalog_descends_from(&head, next);
    if (descent == DESCENT_UNKNOWN)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "too many other changes have followed");
    return descent == DESCENT_YES;
}

/* Repeating the swap is safe, and settles it: once the head has moved, no copy still on its way can apply. */
static int settle(struct cluster *cluster, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
                  const struct catalog *next, int64_t deadline_ms, struct error *err)
{
    const atomic_bool *stopping = cluster->options->stopping;

    while (clock_monotonic_ms() < deadline_ms && !(stopping && *stopping)) {
        int code = etcd_swap(cluster->etcd, expected, writes, err);

        if (code == 0)
            code = find_in_history(cluster, next, err);
        if (code >= 0)
            return code;
        clock_sleep_us(RETRY_PAUSE_MS * 1000LL);
    }
    err->code = ERR_UNKNOWN_OUTCOME;
    return error_wrap(err, "the change may or may not be saved");
}

int authority_commit(struct cluster *cluster, struct slice base_head, const struct pieces *changes,
                     const struct catalog *next, int64_t deadline_ms, struct error *err)
{
    SCOPED(etcd_pairs) expected = {0};
    SCOPED(etcd_pairs) writes = {0};

    etcd_pairs_add(&expected, CATALOG_KEYS, SLICE(HEAD_PIECE), base_head);
    for (size_t i = 0; i < changes->list.count; i++)
        etcd_pairs_add(&writes, CATALOG_KEYS, changes->list.items[i].name, changes->list.items[i].sealed);
    int code = etcd_swap(cluster->etcd, &expected, &writes, err);
    return code == ERR_UNKNOWN_OUTCOME ? settle(cluster, &expected, &writes, next, deadline_ms, err) : code;
}

/* ---- Polling ---- */

static int look(struct cluster *cluster, struct error *err)
{
    HELD_CATALOG base = NULL;
    SCOPED(buffer) head = {0};
    int code = authority_sync(cluster, &base, &head, err);

    if (code < 0 || cluster->settings_published)
        return code;
    code = change_unconfirmed(cluster, settings_apply, cluster, err);
    if (code < 0)
        log_warning("cannot enter this node's settings in the catalog: %s", err->message);
    cluster->settings_published = code != ERR_UNAVAILABLE && code != ERR_UNKNOWN_OUTCOME && code != ERR_BUSY;
    return code;
}

static int64_t poll_etcd(struct ticker *ticker, void *argument)
{
    struct error logged;

    (void)ticker;
    (void)look(argument, &logged);
    return POLL_INTERVAL_MS;
}

int authority_start(struct cluster *cluster, struct error *err)
{
    int code = look(cluster, err);

    if (code == ERR_UNSUPPORTED || code == ERR_INVALID)
        return code;
    LOCK_SCOPE(&cluster->mutex);
    return ticker_start("etcd-poll", poll_etcd, cluster, &cluster->watcher, err);
}

void authority_wake(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    if (cluster->watcher && cluster->etcd_online)
        ticker_wake(cluster->watcher);
}

void authority_stop(struct cluster *cluster)
{
    mutex_lock(&cluster->mutex);
    struct ticker *watcher = cluster->watcher;
    cluster->watcher = NULL;
    mutex_unlock(&cluster->mutex);
    ticker_stop(watcher);
}
