/* etcd_rewrite.c - writes a whole catalog into etcd, in place of whatever that holds.
 *
 * That may take many transactions. The first removes the head and takes a token, which each later one checks,
 * and the last writes the head. Without a head etcd is refused, so an interrupted rewrite is simply repeated,
 * and then writes only what is still missing. */
#include "server/catalog/etcd_catalog.h"
#include "tarn/base/random.h"
#include <string.h>

#define TOKEN_KEY "seeding"

int etcd_read_own_head(struct etcd *etcd, const struct catalog *ours, struct etcd_head *out,
                       struct error *err)
{
    if (etcd_read_head(etcd, out, err) < 0)
        return err->code;
    if (out->sealed.size > 0 &&
        memcmp(out->fields.cluster_id, ours->cluster_id, sizeof ours->cluster_id) != 0)
        return error_set(err, ERR_CONFLICT, "%s holds another cluster's catalog: give another --etcd-prefix",
                         etcd_name(etcd));
    return 0;
}

bool etcd_head_is_as_new(const struct etcd_head *found, const struct catalog *ours)
{
    return found->fields.revision >= ours->revision &&
           catalog_descends_from(&found->fields, ours) != DESCENT_NO;
}

/* For what etcd_swap and etcd_write_all return. */
static int check_written(struct etcd *etcd, int code, struct error *err)
{
    if (code == 0)
        return error_set(err, ERR_CONFLICT, "%s was changed meanwhile: try again", etcd_name(etcd));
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

static int write_entries(struct etcd *etcd, const struct etcd_pairs *expected, const struct catalog *catalog,
                         struct error *err)
{
    SCOPED(comparison) comparison = {.wanted = catalog_entries(catalog)};
    SCOPED(entry_list) lacking = {0};
    int64_t moment = 0;

    if (etcd_scan(etcd, SLICE(CATALOG_KEYS), &moment, compare_entry, &comparison, err) < 0)
        return err->code == ERR_STALE ? check_written(etcd, 0, err) : err->code;
    entry_set_difference(&comparison.right, comparison.wanted, &lacking);
    for (size_t i = 0; i < lacking.list.count; i++)
        if (!slice_is(lacking.list.items[i].name, HEAD_ENTRY))
            etcd_pairs_add(&comparison.writes, CATALOG_KEYS, lacking.list.items[i].name,
                           lacking.list.items[i].sealed);
    return check_written(etcd, etcd_write_all(etcd, expected, &comparison.writes, NULL, err), err);
}

int etcd_rewrite(struct etcd *etcd, const struct etcd_head *found, const struct catalog *catalog,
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
    if (check_written(etcd, etcd_swap(etcd, &expected, &first, err), err) < 0)
        return err->code;
    expected.list.items[0].value = SLICE("");
    etcd_pairs_add(&expected, "", SLICE(TOKEN_KEY), slice_of(&token, sizeof token));
    etcd_pairs_add(&last, CATALOG_KEYS, SLICE(HEAD_ENTRY), catalog_head(catalog));
    etcd_pairs_add(&last, "", SLICE(TOKEN_KEY), SLICE(""));
    if (write_entries(etcd, &expected, catalog, err) < 0)
        return err->code;
    return check_written(etcd, etcd_swap(etcd, &expected, &last, err), err);
}
