/* seam_etcd.c - etcd.h on one table, which never forgets but can be out of reach. */
#include "server/cluster/etcd.h"
#include "tests/sim/table.h"
#include "tests/sim/world.h"

#define OUTAGE_NOTICED_US (100 * MILLISECOND_US)

struct etcd {
    struct table keys;
};

static struct etcd the_etcd;

int etcd_new(const struct cluster_options *options, struct etcd **out, struct error *err)
{
    (void)options;
    (void)err;
    *out = &the_etcd;
    return 0;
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

int etcd_get(struct etcd *etcd, const char *key, struct etcd_pairs *out, struct error *err)
{
    struct slice wanted = slice_from(key);
    bool is_folder = slice_ends_with(wanted, SLICE("/"));

    if (travel(ERR_UNAVAILABLE, err) < 0)
        return err->code;
    for (size_t i = table_seek(&etcd->keys, wanted); i < etcd->keys.entries.count; i++) {
        struct entry entry = etcd->keys.entries.items[i];

        if (is_folder ? !slice_starts_with(entry.key, wanted) : !slice_equal(entry.key, wanted))
            break;
        *ARENA_PUSH(&out->arena, &out->list) = (struct etcd_pair){entry.key, entry.value};
    }
    return travel(ERR_UNAVAILABLE, err);
}

static void put(struct etcd *etcd, struct etcd_pair pair)
{
    table_set(&etcd->keys, pair.key, pair.value.size > 0 ? pair.value : (struct slice){0});
}

int etcd_swap(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
              struct error *err)
{
    bool holds = true;

    if (travel(dice_one_in(2) ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME, err) < 0)
        return err->code;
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
