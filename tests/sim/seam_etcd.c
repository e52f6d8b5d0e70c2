/* seam_etcd.c - etcd.h on one table, which never forgets but can be out of reach. It keeps no history, as if
 * it were compacted at once. In half of the runs it takes so few operations that most changes need stages. */
#include "server/catalog/etcd_catalog.h"
#include "tests/sim/storage.h"
#include "tests/sim/table.h"
#include "tests/sim/world.h"

#define OUTAGE_NOTICED_US (100 * MILLISECOND_US)
#define FEW_WRITES 2

struct etcd {
    struct table keys;
    int64_t revision;
    size_t writes_max;
};

static struct etcd the_etcd;

int etcd_new(const struct etcd_options *options, const atomic_bool *stopping, struct etcd **out,
             struct error *err)
{
    (void)options;
    (void)stopping;
    (void)err;
    if (the_etcd.writes_max == 0)
        the_etcd = (struct etcd){.revision = 1, .writes_max = dice_one_in(2) ? FEW_WRITES : SIZE_MAX};
    *out = &the_etcd;
    return 0;
}

void etcd_wipe(void)
{
    the_etcd.keys = (struct table){0};
    the_etcd.revision++;
}

void etcd_free(struct etcd *etcd)
{
    (void)etcd;
}

const char *etcd_name(const struct etcd *etcd)
{
    (void)etcd;
    return "the simulated etcd";
}

/* One way of a call. A loss fails with `code`. */
static int travel(int code, struct error *err)
{
    fiber_sleep(dice_duration(world.weather.latency_us, 4 * world.weather.latency_us));
    if (!world.weather.etcd_down && !dice_rate(world.weather.drop_rate))
        return 0;
    fiber_sleep(OUTAGE_NOTICED_US);
    return error_set(err, code, "cannot reach the simulated etcd");
}

static bool is_under(struct slice key, struct slice wanted)
{
    return slice_ends_with(wanted, SLICE("/")) ? slice_starts_with(key, wanted) : slice_equal(key, wanted);
}

int etcd_scan(struct etcd *etcd, struct slice key, int64_t *moment, etcd_visitor *visit, void *context,
              struct error *err)
{
    if (travel(ERR_UNAVAILABLE, err) < 0)
        return err->code;
    if (*moment != 0 && *moment != etcd->revision)
        return error_set(err, ERR_STALE, "the simulated etcd was compacted");
    *moment = etcd->revision;
    SCOPED(etcd_pairs) found = {0};
    for (size_t i = table_seek(&etcd->keys, key);
         i < etcd->keys.entries.count && is_under(etcd->keys.entries.items[i].key, key); i++)
        etcd_pairs_add(&found, "", etcd->keys.entries.items[i].key, etcd->keys.entries.items[i].value);
    for (size_t i = 0; i < found.list.count; i++)
        visit(found.list.items[i], context);
    return travel(ERR_UNAVAILABLE, err);
}

static void put(struct etcd *etcd, struct etcd_pair pair)
{
    size_t at = table_seek(&etcd->keys, pair.key);

    etcd->revision++;
    if (pair.value.size > 0)
        table_set(&etcd->keys, pair.key, pair.value);
    else
        while (at < etcd->keys.entries.count && is_under(etcd->keys.entries.items[at].key, pair.key))
            table_set(&etcd->keys, etcd->keys.entries.items[at].key, (struct slice){0});
}

/* Founding and seeding begin with a swap that cannot be split. */
static bool is_too_large(const struct etcd *etcd, const struct etcd_pairs *writes)
{
    return writes->list.count > etcd->writes_max && writes->list.items[0].value.size > 0 &&
           table_get(&etcd->keys, SLICE(CATALOG_KEYS HEAD_ENTRY)).size > 0;
}

int etcd_swap(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
              struct error *err)
{
    bool holds = true;

    if (travel(dice_one_in(2) ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME, err) < 0)
        return err->code;
    if (is_too_large(etcd, writes))
        return error_set(err, ERR_TOO_LARGE, "the simulated etcd takes %zu operations", etcd->writes_max);
    for (size_t i = 0; i < expected->list.count; i++)
        holds &=
            slice_equal(table_get(&etcd->keys, expected->list.items[i].key), expected->list.items[i].value);
    for (size_t i = 0; holds && i < writes->list.count; i++)
        put(etcd, writes->list.items[i]);
    return travel(ERR_UNKNOWN_OUTCOME, err) < 0 ? err->code : holds;
}

/* Leases outlast the run: they only clear away the registrations of nodes that gave up. */
int etcd_put_briefly(struct etcd *etcd, struct etcd_pair pair, int lifetime_s, struct error *err)
{
    (void)lifetime_s;
    if (travel(ERR_UNAVAILABLE, err) < 0)
        return err->code;
    put(etcd, pair);
    return 0;
}

/* It has no quota. */
int etcd_make_room(struct etcd *etcd, size_t live_bytes, size_t coming_bytes, struct error *err)
{
    (void)etcd;
    (void)live_bytes;
    (void)coming_bytes;
    (void)err;
    return 0;
}

bool etcd_clear_alarm(struct etcd *etcd)
{
    (void)etcd;
    return false;
}
