/* seeding.c - writes a whole catalog into etcd: when a single node grows into a cluster, or etcd has lost it.
 *
 * That may take many transactions. The first removes the head and takes a token, which each later one checks,
 * and the last writes the head. Without a head etcd is refused, so an interrupted seeding is simply repeated.
 */
#include <inttypes.h>
#include <string.h>

#include "server/cluster/etcd.h"
#include "server/cluster/member.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"
#include "tarn/members.h"

#define TOKEN_KEY "seeding"
/* Below etcd's default limits of 128 operations and 1.5 MiB. */
#define BATCH_WRITES_MAX 100
#define BATCH_BYTES_MAX (512 * KIB)
#define GATHER_TIMEOUT_MS (5 * SECOND_MS)

/* What etcd holds. */
struct found {
    struct etcd_pairs entries;
    struct slice sealed_head;
    struct catalog head; /* revision 0 if there is none */
};

static void found_release(struct found *found)
{
    catalog_release(&found->head);
    etcd_pairs_release(&found->entries);
}

static int look(struct cluster *cluster, const struct catalog *ours, struct found *out, struct error *err)
{
    if (etcd_get(cluster->etcd, CATALOG_KEYS, &out->entries, err) < 0)
        return err->code;
    for (size_t i = 0; i < out->entries.list.count; i++)
        if (slice_is(out->entries.list.items[i].key, CATALOG_KEYS HEAD_PIECE))
            out->sealed_head = out->entries.list.items[i].value;
    if (out->sealed_head.size == 0)
        return 0;
    if (catalog_peek_head(out->sealed_head, &out->head, err) < 0)
        return error_wrap(err, "%s", etcd_name(cluster->etcd));
    if (memcmp(out->head.cluster_id, ours->cluster_id, sizeof ours->cluster_id) != 0)
        return error_set(err, ERR_CONFLICT, "%s holds another cluster's catalog: give another --etcd-prefix",
                         etcd_name(cluster->etcd));
    return 0;
}

static bool is_as_new(const struct found *found, const struct catalog *ours)
{
    return found->head.revision >= ours->revision && catalog_descends_from(&found->head, ours) != DESCENT_NO;
}

static int swap(struct cluster *cluster, const struct etcd_pairs *expected, struct etcd_pairs *writes,
                struct error *err)
{
    int code = etcd_swap(cluster->etcd, expected, writes, err);

    writes->list.count = 0;
    if (code == 0)
        return error_set(err, ERR_CONFLICT, "%s was changed meanwhile: try again", etcd_name(cluster->etcd));
    return MIN(code, 0);
}

static int write_all(struct cluster *cluster, const struct etcd_pairs *expected, const struct etcd_pairs *all,
                     struct error *err)
{
    SCOPED(etcd_pairs) writes = {0};
    size_t bytes = 0;

    for (size_t i = 0; i < all->list.count; i++) {
        *ARENA_PUSH(&writes.arena, &writes.list) = all->list.items[i];
        bytes += all->list.items[i].value.size;
        if (i + 1 < all->list.count && writes.list.count < BATCH_WRITES_MAX && bytes < BATCH_BYTES_MAX)
            continue;
        if (swap(cluster, expected, &writes, err) < 0)
            return err->code;
        bytes = 0;
    }
    return 0;
}

static int seed(struct cluster *cluster, const struct found *found, const struct catalog *catalog,
                struct error *err)
{
    SCOPED(pieces) pieces = {0};
    SCOPED(etcd_pairs) expected = {0};
    SCOPED(etcd_pairs) ends = {0};
    SCOPED(etcd_pairs) removals = {0};
    SCOPED(etcd_pairs) entries = {0};
    uint64_t token = random_u64();

    etcd_pairs_add(&expected, CATALOG_KEYS, SLICE(HEAD_PIECE), found->sealed_head);
    etcd_pairs_add(&ends, CATALOG_KEYS, SLICE(HEAD_PIECE), SLICE(""));
    etcd_pairs_add(&ends, "", SLICE(TOKEN_KEY), slice_of(&token, sizeof token));
    if (swap(cluster, &expected, &ends, err) < 0)
        return err->code;
    expected.list.items[0].value = SLICE("");
    etcd_pairs_add(&expected, "", SLICE(TOKEN_KEY), slice_of(&token, sizeof token));
    etcd_pairs_add(&ends, "", SLICE(TOKEN_KEY), SLICE(""));

    for (size_t i = 0; i < found->entries.list.count; i++)
        etcd_pairs_add(&removals, "", found->entries.list.items[i].key, SLICE(""));
    piece_set_difference(&(struct piece_set){0}, edition_pieces(catalog), &pieces);
    for (const struct catalog_piece *at = pieces.list.items; at < pieces.list.items + pieces.list.count; at++)
        etcd_pairs_add(slice_is(at->name, HEAD_PIECE) ? &ends : &entries, CATALOG_KEYS, at->name, at->sealed);
    if (write_all(cluster, &expected, &removals, err) < 0 || write_all(cluster, &expected, &entries, err) < 0)
        return err->code;
    return swap(cluster, &expected, &ends, err);
}

/* ---- Growing ---- */

int seeding_grow(struct cluster *cluster, struct slice copy, const struct catalog **out, struct error *err)
{
    HELD_CATALOG resealed = NULL;
    HELD_CATALOG grown = NULL;
    SCOPED(catalog) old = {0};
    SCOPED(catalog) draft = {0};
    SCOPED(found) found = {0};
    int code = catalog_peek(copy, &old, err);

    if (code < 0 || (code = look(cluster, &old, &found, err)) < 0)
        return code;
    if (is_as_new(&found, &old))
        return authority_read(cluster, out, err); /* an earlier start got that far */
    if ((code = embedded_open(cluster, copy, &resealed, err)) < 0)
        return code;
    if (!cluster->revision_reserved || found.head.revision >= resealed->revision)
        return error_set(err, ERR_CONFLICT, "cannot grow without this node's stores: bring them back");
    if ((code = edition_draft(resealed, cluster_secret(cluster), &draft, err)) < 0)
        return code;
    draft.embedded = false;
    draft.nodes.items[0].name = slice_from(cluster->options->node_name);
    if ((code = edition_from_draft(&draft, cluster_secret(cluster), &grown, err)) < 0 ||
        (code = seed(cluster, &found, grown, err)) < 0)
        return code;
    log_info("this node has become a cluster, with its catalog in %s", etcd_name(cluster->etcd));
    *out = edition_hold(grown);
    return 0;
}

/* ---- Reseeding ---- */

static bool have_quorums(const struct catalog *catalog, const struct presence *answered)
{
    SCOPED(presence) stores = {0};

    for (size_t i = 0; i < catalog->stores.count; i++)
        if (is_present(answered, catalog->stores.items[i].id) &&
            is_present(answered, catalog->stores.items[i].node))
            presence_add(&stores, catalog->stores.items[i].id);
    for (const struct partition *at = catalog->map.partitions;
         at < catalog->map.partitions + catalog->map.count; at++)
        if (!presence_has_majority(&stores, &at->current) ||
            (at->next.count > 0 && !presence_has_majority(&stores, &at->next)))
            return false;
    return true;
}

/* Takes the newest catalog that any node has. True if no change that took effect can be later. */
static bool gather_newest(struct cluster *cluster)
{
    HELD_CATALOG known = cluster_offered(cluster);
    SCOPED(presence) online = cluster_presence(cluster);
    SCOPED(presence) answered = {0};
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
            presence_add(&answered, result->node);
    fanout_free(fanout, STRAGGLERS_CANCEL);

    HELD_CATALOG newest = cluster_offered(cluster);
    for (size_t i = 0; i < newest->stores.count; i++)
        if (is_present(&online, newest->stores.items[i].id))
            presence_add(&answered, newest->stores.items[i].id);
    return have_quorums(newest, &answered);
}

int cluster_reseed(struct cluster *cluster, bool forced, struct error *err)
{
    HELD_CATALOG next = NULL;
    SCOPED(catalog) draft = {0};
    SCOPED(found) found = {0};

    if (!cluster->etcd)
        return error_set(err, ERR_CONFLICT, "a single node has no etcd");
    bool certain = gather_newest(cluster);
    HELD_CATALOG ours = cluster_offered(cluster);
    if (look(cluster, ours, &found, err) < 0)
        return err->code;
    if (is_as_new(&found, ours))
        return 0;
    if (!certain && !forced)
        return error_set(err, ERR_CONFLICT,
                         "stores that are out of reach may hold a later catalog than revision %" PRIu64
                         ": bring them back, or give --force to lose what only they know",
                         ours->revision);
    if (edition_draft(ours, cluster_secret(cluster), &draft, err) < 0)
        return err->code;
    /* With no history, it also replaces a change that reached only nodes which are away. */
    draft.history.count = 0;
    catalog_leap(&draft, MAX(ours->revision, found.head.revision));
    int code = edition_from_draft(&draft, cluster_secret(cluster), &next, err);
    if (code < 0 || (code = seed(cluster, &found, next, err)) < 0 ||
        (code = cluster_offer(cluster, next, err)) < 0)
        return code;
    log_info("reseeded %s with catalog revision %" PRIu64, etcd_name(cluster->etcd), next->revision);
    return 1;
}
