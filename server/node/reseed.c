/* reseed.c - writes a whole catalog into etcd: when a single node grows into a cluster, or etcd has lost it.
 *
 * That may take many transactions. The first removes the head and takes a token, which each later one checks,
 * and the last writes the head. Without a head etcd is refused, so an interrupted seeding is simply repeated,
 * and then writes only what is still missing. */
#include <inttypes.h>
#include <string.h>

#include "server/catalog/etcd_catalog.h"
#include "server/node/state.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"
#include "tarn/members.h"

#define TOKEN_KEY "seeding"
#define GATHER_TIMEOUT_MS (5 * SECOND_MS)

static int look(struct cluster *cluster, const struct catalog *ours, struct etcd_head *out, struct error *err)
{
    if (etcd_read_head(cluster->etcd, out, err) < 0)
        return err->code;
    if (out->sealed.size > 0 &&
        memcmp(out->fields.cluster_id, ours->cluster_id, sizeof ours->cluster_id) != 0)
        return error_set(err, ERR_CONFLICT, "%s holds another cluster's catalog: give another --etcd-prefix",
                         etcd_name(cluster->etcd));
    return 0;
}

static bool is_as_new(const struct etcd_head *found, const struct catalog *ours)
{
    return found->fields.revision >= ours->revision &&
           catalog_descends_from(&found->fields, ours) != DESCENT_NO;
}

/* For what etcd_swap and etcd_write_all return. */
static int check_written(struct cluster *cluster, int code, struct error *err)
{
    if (code == 0)
        return error_set(err, ERR_CONFLICT, "%s was changed meanwhile: try again", etcd_name(cluster->etcd));
    return MIN(code, 0);
}

/* Collects what etcd has right already, and the removal of what the catalog lacks. */
struct comparison {
    const struct entry_set *wanted;
    struct entry_set right;
    struct etcd_pairs writes;
};

static void comparison_release(struct comparison *comparison)
{
    entry_set_release(&comparison->right);
    etcd_pairs_release(&comparison->writes);
}

static void compare_entry(struct etcd_pair pair, void *context)
{
    struct comparison *comparison = context;
    struct shared_entry *entry =
        entry_set_find(comparison->wanted, slice_skip(pair.key, strlen(CATALOG_KEYS)));

    if (!entry)
        etcd_pairs_add(&comparison->writes, "", pair.key, SLICE(""));
    else if (slice_equal(entry->sealed, pair.value))
        entry_set_share(&comparison->right, entry);
}

static int write_entries(struct cluster *cluster, const struct etcd_pairs *expected,
                         const struct catalog *catalog, struct error *err)
{
    SCOPED(comparison) comparison = {.wanted = catalog_entries(catalog)};
    SCOPED(entry_list) lacking = {0};
    int64_t moment = 0;

    if (etcd_scan(cluster->etcd, SLICE(CATALOG_KEYS), &moment, compare_entry, &comparison, err) < 0)
        return err->code == ERR_STALE ? check_written(cluster, 0, err) : err->code;
    entry_set_difference(&comparison.right, comparison.wanted, &lacking);
    for (size_t i = 0; i < lacking.list.count; i++)
        if (!slice_is(lacking.list.items[i].name, HEAD_ENTRY))
            etcd_pairs_add(&comparison.writes, CATALOG_KEYS, lacking.list.items[i].name,
                           lacking.list.items[i].sealed);
    return check_written(cluster, etcd_write_all(cluster->etcd, expected, &comparison.writes, NULL, err),
                         err);
}

static int seed(struct cluster *cluster, const struct etcd_head *found, const struct catalog *catalog,
                struct error *err)
{
    SCOPED(etcd_pairs) expected = {0};
    SCOPED(etcd_pairs) first = {0};
    SCOPED(etcd_pairs) last = {0};
    uint64_t token = random_u64();

    etcd_pairs_add(&expected, CATALOG_KEYS, SLICE(HEAD_ENTRY), found->sealed);
    etcd_pairs_add(&first, CATALOG_KEYS, SLICE(HEAD_ENTRY), SLICE(""));
    etcd_pairs_add(&first, CHANGE_KEYS, SLICE(""), SLICE(""));
    etcd_pairs_add(&first, "", SLICE(TOKEN_KEY), slice_of(&token, sizeof token));
    if (check_written(cluster, etcd_swap(cluster->etcd, &expected, &first, err), err) < 0)
        return err->code;
    expected.list.items[0].value = SLICE("");
    etcd_pairs_add(&expected, "", SLICE(TOKEN_KEY), slice_of(&token, sizeof token));
    etcd_pairs_add(&last, CATALOG_KEYS, SLICE(HEAD_ENTRY), catalog_head(catalog));
    etcd_pairs_add(&last, "", SLICE(TOKEN_KEY), SLICE(""));
    if (write_entries(cluster, &expected, catalog, err) < 0)
        return err->code;
    return check_written(cluster, etcd_swap(cluster->etcd, &expected, &last, err), err);
}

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

    if (code < 0 || (code = look(cluster, &old, &found, err)) < 0)
        return code;
    if (is_as_new(&found, &old))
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
        (code = seed(cluster, &found, grown, err)) < 0)
        return code;
    log_info("this node has become a cluster, with its catalog in %s", etcd_name(cluster->etcd));
    *out = catalog_hold(grown);
    return 0;
}

/* ---- Reseeding ---- */

static bool have_quorums(const struct catalog *catalog, const struct member_set *answered)
{
    SCOPED(member_set) stores = {0};

    for (size_t i = 0; i < catalog->stores.count; i++)
        if (member_set_has(answered, catalog->stores.items[i].id) &&
            member_set_has(answered, catalog->stores.items[i].node))
            member_set_add(&stores, catalog->stores.items[i].id);
    return member_set_has_every_quorum(&stores, &catalog->map);
}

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
    for (size_t i = 0; i < newest->stores.count; i++)
        if (member_set_has(&online, newest->stores.items[i].id))
            member_set_add(&answered, newest->stores.items[i].id);
    return have_quorums(newest, &answered);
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
    if (look(cluster, ours, &found, err) < 0)
        return err->code;
    if (is_as_new(&found, ours))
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
    if (code < 0 || (code = seed(cluster, &found, next, err)) < 0 ||
        (code = cluster_offer(cluster, next, err)) < 0)
        return code;
    log_info("reseeded %s with catalog revision %" PRIu64, etcd_name(cluster->etcd), next->revision);
    return 1;
}
