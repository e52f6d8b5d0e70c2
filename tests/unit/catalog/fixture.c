#include "tests/unit/catalog/fixture.h"

#include <stdlib.h>

#include "server/topology/topology.h"

static unsigned seed = 1;

void fixture_seed(void)
{
    const char *given = getenv("TARN_TEST_SEED");

    if (given)
        seed = (unsigned)strtoul(given, NULL, 10);
    print_message("seed %u\n", seed);
}

uint32_t fixture_below(uint32_t bound)
{
    return (uint32_t)rand_r(&seed) % bound;
}

static struct device_entry new_device(struct catalog *catalog, uint32_t node)
{
    struct device_entry device = {.id = (uint32_t)catalog_new_id(catalog), .node = node};

    device.path = slice_from(arena_printf(&catalog->arena, "/srv/tarn/disks/by-slot/%u", device.id));
    device.uuid[0] = (uint8_t)device.id;
    return device;
}

void fixture_label(struct catalog *catalog, size_t node, uint32_t rack)
{
    catalog->nodes.items[node].rack = slice_from(rack ? arena_printf(&catalog->arena, "rack%u", rack) : "");
}

void fixture_catalog(struct shape shape, struct catalog *out)
{
    struct error err;

    *out = (struct catalog){
        .feature_level = FEATURE_LEVEL, .cluster_id = {7}, .defaults.profile = shape.profile};
    for (uint32_t i = 0; i < shape.nodes; i++) {
        uint32_t id = (uint32_t)catalog_new_id(out);

        *ARENA_PUSH(&out->arena, &out->nodes) =
            (struct node_entry){.id = id,
                                .name = slice_from(arena_printf(&out->arena, "node%u", i)),
                                .peer_address = SLICE("host:1")};
        fixture_label(out, i, shape.racks[i]);
        for (uint32_t j = 0; j < (shape.drives[i] ? shape.drives[i] : shape.drives[0]); j++)
            *ARENA_PUSH(&out->arena, &out->drives) = new_device(out, id);
        for (uint32_t j = 0; j < MAX(shape.stores, 1); j++) {
            struct device_entry store = new_device(out, id);

            store.on_drive = shape.meta ? 0 : id + 1 + j;
            *ARENA_PUSH(&out->arena, &out->stores) = store;
        }
    }
    assert_int_equal(catalog_lay_out(out, &err), 0);
    catalog_stamp(out, 1);
}

struct bucket_entry *fixture_add_bucket(struct catalog *draft, const char *name)
{
    struct bucket_entry *bucket = catalog_add_bucket(draft);

    bucket->id = catalog_new_id(draft);
    bucket->name = arena_copy(&draft->arena, slice_from(name));
    return bucket;
}
