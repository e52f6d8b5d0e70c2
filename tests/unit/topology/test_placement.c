/* test_placement.c - default profiles, the partition map, placement and tolerance. */
#include "server/topology/spread.h"
#include "server/topology/status.h"
#include "tests/unit/topology/world.h"

#define FOUR_BY_THREE ((struct shape){.nodes = 4, .drives = {3}})

static struct error err;

static int place(const struct world *world, struct profile profile, uint64_t bytes, struct placement *out)
{
    struct placement_request request = request_for(profile, bytes);

    return placement_choose(&world->health, &request, out, &err);
}

static void expect_placed_as(const struct world *world, struct profile wanted, uint32_t k, uint32_t m)
{
    struct placement placement;

    assert_int_equal(place(world, wanted, MIB, &placement), 0);
    assert_int_equal(placement.profile.k, k);
    assert_int_equal(placement.profile.m, m);
}

static void expect_tolerance(const struct world *world, int nodes, int drives, int stores)
{
    SCOPED(arena) arena = {0};
    struct cluster_status status = {0};

    status_list_members(&world->health, &world->catalog, 0, &arena, &status);
    status_judge(&world->catalog, &status);
    assert_int_equal(status.tolerance.nodes, nodes);
    assert_int_equal(status.tolerance.drives, drives);
    assert_int_equal(status.tolerance.stores, stores);
}

static struct shape random_shape(void)
{
    struct shape shape = {
        .nodes = 1 + fixture_below(fixture_below(4) ? 6 : 32), .meta = true, .stores = 1 + fixture_below(2)};

    for (uint32_t i = 0; i < shape.nodes; i++)
        shape.drives[i] = 1 + fixture_below(8);
    return shape;
}

static void the_default_profile_follows_from_the_topology(void **state)
{
    static const struct {
        uint32_t nodes, drives, k, m, replicas;
    } cases[] = {{1, 1, 1, 0, 1}, {1, 2, 1, 1, 1}, {1, 6, 4, 2, 1}, {1, 60, 8, 4, 1}, {2, 3, 3, 3, 2},
                 {3, 1, 2, 1, 3}, {3, 3, 6, 3, 3}, {4, 3, 8, 4, 3}, {6, 2, 8, 4, 5},  {32, 60, 8, 4, 5}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(catalog) catalog = {0};

        fixture_catalog((struct shape){.nodes = cases[i].nodes, .drives = {cases[i].drives}}, &catalog);
        struct storage_rules rules = catalog_storage_rules(&catalog, NULL);
        assert_int_equal(rules.profile.k, cases[i].k);
        assert_int_equal(rules.profile.m, cases[i].m);
        assert_int_equal(catalog_replicas(&catalog), cases[i].replicas);
    }
}

static void expect_even_map(const struct catalog *catalog)
{
    uint32_t replicas[NODES_MAX] = {0};
    uint32_t share = PARTITION_COUNT * catalog_replicas(catalog) / (uint32_t)catalog->nodes.count;

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        const struct replica_set *set = &catalog->map.partitions[i].current;

        for (uint32_t j = 0; j < set->count; j++) {
            replicas[catalog_node(catalog, set->members[j].node) - catalog->nodes.items]++;
            for (uint32_t other = 0; other < j; other++)
                assert_int_not_equal(set->members[j].node, set->members[other].node);
        }
    }
    for (size_t i = 0; i < catalog->nodes.count; i++)
        assert_in_range(replicas[i], share, share + 1);
}

static void three_nodes_or_more_survive_one_in_every_class(void **state)
{
    (void)state;
    for (int round = 0; round < 100; round++) {
        SCOPED(catalog) catalog = {0};
        struct class_tolerance classes[SIZE_CLASSES];

        fixture_catalog(random_shape(), &catalog);
        if (catalog.nodes.count < 3)
            continue;
        expect_even_map(&catalog);
        struct storage_rules rules = catalog_storage_rules(&catalog, NULL);
        catalog_class_tolerances(&catalog, &rules, classes);
        for (int i = 0; i < SIZE_CLASSES; i++)
            assert_true(classes[i].survives.nodes >= 1);
    }
}

static void a_bucket_overrides_the_defaults_and_must_fit(void **state)
{
    SCOPED(catalog) catalog = {0};

    (void)state;
    fixture_catalog(FOUR_BY_THREE, &catalog);
    catalog.defaults = (struct storage_settings){.has_inline_max = true, .inline_max = 100};
    struct storage_rules rules =
        catalog_storage_rules(&catalog, &(struct storage_settings){.has_copies_max = true});
    assert_true(rules.inline_max == 100 && rules.copies_max == 0 && rules.copies == 3);
    rules = catalog_storage_rules(&catalog,
                                  &(struct storage_settings){.preset = PRESET_LATENCY, .profile = {3, 1}});
    assert_true(rules.inline_max == 128 * KIB && rules.copies_max == 2 * MIB && rules.copies == 2);
    assert_int_equal(catalog_check_storage(&catalog, &(struct storage_settings){.profile = {6, 2}}, &err), 0);
    assert_int_equal(catalog_check_storage(&catalog, &(struct storage_settings){.profile = {7, 2}}, &err),
                     ERR_INVALID);
    assert_int_equal(catalog_check_storage(&catalog, &(struct storage_settings){.profile = {9, 4}}, &err),
                     ERR_INVALID);
}

static void failures_narrow_k_and_keep_m(void **state)
{
    SCOPED(world) world = {0};
    struct placement placement;

    (void)state;
    world_init(&world, FOUR_BY_THREE);
    expect_placed_as(&world, (struct profile){8, 4}, 8, 4);
    world.health.nodes[3].responsive = false;
    expect_placed_as(&world, (struct profile){8, 4}, 5, 4);
    health_lose_node(&world.health, world.health.nodes[3].id, 0);
    world.health.drives[0].online = false;
    expect_placed_as(&world, (struct profile){8, 4}, 4, 4);
    world.health.drives[1].slow = true;
    world.health.drives[3].full = true;
    world.health.drives[4].draining = true;
    expect_placed_as(&world, (struct profile){8, 4}, 1, 4);
    world.health.drives[6].free_bytes = 0;
    expect_placed_as(&world, (struct profile){8, 4}, 1, 4); /* with the slow one */
    expect_placed_as(&world, (struct profile){1, 4}, 1, 3);
    world.health.drives[1].online = false;
    assert_int_equal(place(&world, (struct profile){8, 4}, MIB, &placement), ERR_NO_SPACE);
    world.health.drives[3].online = world.health.drives[6].online = false;
    assert_int_equal(place(&world, (struct profile){8, 4}, MIB, &placement), ERR_UNAVAILABLE);
}

static void a_narrower_blob_needs_more_room_on_each_drive(void **state)
{
    SCOPED(world) world = {0};
    struct placement placement;

    (void)state;
    world_init(&world, (struct shape){.nodes = 1, .drives = {6}});
    for (size_t i = 0; i < 6; i++)
        world.health.drives[i].free_bytes = 110 * MIB;
    assert_int_equal(place(&world, (struct profile){4, 2}, 400 * MIB, &placement), 0);
    world.health.drives[0].online = false;
    assert_int_equal(place(&world, (struct profile){4, 2}, 400 * MIB, &placement), ERR_NO_SPACE);
    world.health.drives[1].full = true;
    assert_int_equal(place(&world, (struct profile){3, 2}, 0, &placement), 0);
    assert_int_equal(placement.profile.k, 3);
}

static void expect_sound(const struct world *world, struct profile wanted, const struct placement *placement)
{
    const struct health *health = &world->health;
    uint32_t held[NODES_MAX] = {0}, usable[NODES_MAX] = {0}, most = 0, up = 0, width = 0;

    for (uint32_t i = 0; i < placement->profile.k + placement->profile.m; i++) {
        const struct device_health *drive = health_drive(health, placement->drives[i]);

        assert_true(drive->online && !drive->full);
        held[drive->node_index]++;
        most = MAX(most, held[drive->node_index]);
        for (uint32_t j = 0; j < i; j++)
            assert_int_not_equal(placement->drives[i], placement->drives[j]);
    }
    for (size_t i = 0; i < health->drive_count; i++)
        usable[health->drives[i].node_index] += health->drives[i].online && !health->drives[i].full;
    for (size_t i = 0; i < health->node_count; i++) {
        up += health->nodes[i].online;
        assert_true(held[i] + 1 >= most || held[i] == usable[i]);
    }
    for (size_t i = 0; i < health->node_count; i++)
        width += up >= 3 ? MIN(usable[i], wanted.m) : usable[i];
    assert_true(up < 3 || most <= wanted.m);
    assert_int_equal(placement->profile.m, wanted.m);
    assert_int_equal(placement->profile.k, MIN(wanted.k, width - wanted.m));
}

static void placements_are_distinct_even_and_as_wide_as_allowed(void **state)
{
    int placed = 0;

    (void)state;
    for (int round = 0; round < 500; round++) {
        SCOPED(world) world = {0};
        struct profile wanted = {2 + fixture_below(12), 1 + fixture_below(4)};
        struct placement placement;

        world_init(&world, random_shape());
        for (size_t i = 0; i < world.health.drive_count; i++) {
            world.health.drives[i].online = fixture_below(10) > 0;
            world.health.drives[i].full = fixture_below(10) == 0;
            world.health.drives[i].free_bytes = (1 + fixture_below(100)) * GIB;
        }
        for (size_t i = 0; i < world.health.node_count; i++)
            if (fixture_below(6) == 0)
                health_lose_node(&world.health, world.health.nodes[i].id, 0);
        if (place(&world, wanted, MIB, &placement) == 0) {
            expect_sound(&world, wanted, &placement);
            placed++;
        }
    }
    assert_true(placed > 300);
}

static void drives_fill_in_proportion_to_their_free_space(void **state)
{
    SCOPED(world) world = {0};
    struct placement placement;
    uint32_t chosen = 0;

    (void)state;
    world_init(&world, FOUR_BY_THREE);
    world.health.drives[4].free_bytes = 11 * TIB;
    for (int i = 0; i < 10000; i++) {
        assert_int_equal(place(&world, (struct profile){1, 0}, MIB, &placement), 0);
        chosen += placement.drives[0] == world.health.drives[4].id;
    }
    assert_in_range(chosen, 4700, 5300);
}

static void one_more_drive_keeps_the_limit_of_each_node(void **state)
{
    SCOPED(world) world = {0};
    uint32_t drive;

    (void)state;
    world_init(&world, (struct shape){.nodes = 3, .drives = {3}});
    const struct device_health *drives = world.health.drives;
    uint32_t others[] = {drives[0].id, drives[1].id, drives[3].id, drives[4].id, drives[6].id};
    uint32_t avoid[] = {drives[7].id, drives[8].id};
    struct placement_request request = request_for((struct profile){4, 2}, MIB);
    struct shard_limits limits = {2, PROFILE_SHARDS_MAX};
    request.avoid = avoid;
    request.avoid_count = 1;
    assert_int_equal(placement_choose_one(&world.health, &request, limits, others, 5, &drive, &err), 0);
    assert_int_equal(drive, drives[8].id);
    request.avoid_count = 2;
    assert_int_equal(placement_choose_one(&world.health, &request, limits, others, 5, &drive, &err),
                     ERR_UNAVAILABLE);
}

static void stores_on_drives_lower_the_tolerance(void **state)
{
    SCOPED(world) on_drives = {0};
    SCOPED(world) apart = {0};
    SCOPED(world) single = {0};

    (void)state;
    world_init(&on_drives, FOUR_BY_THREE);
    expect_tolerance(&on_drives, 1, 1, 1);
    health_lose_node(&on_drives.health, on_drives.health.nodes[0].id, 0);
    expect_tolerance(&on_drives, 0, 0, 0);
    on_drives.health.stores[1].online = false;
    expect_tolerance(&on_drives, -1, -1, -1);

    world_init(&apart, (struct shape){.nodes = 4, .drives = {3}, .meta = true});
    expect_tolerance(&apart, 1, 2, 1); /* three copies are the weakest class */
    apart.catalog.defaults.has_copies_max = true;
    expect_tolerance(&apart, 1, 4, 1);
    health_lose_node(&apart.health, apart.health.nodes[0].id, 0);
    expect_tolerance(&apart, 0, 1, 0);

    world_init(&single, (struct shape){.nodes = 1, .drives = {6}, .stores = 5});
    expect_tolerance(&single, 0, 2, 2);
    single.health.drives[5].online = false;
    expect_tolerance(&single, 0, 1, 2);
}

static void no_placement_loses_more_shards_than_the_status_says(void **state)
{
    (void)state;
    for (int round = 0; round < 200; round++) {
        SCOPED(world) world = {0};
        uint32_t lost[NODES_MAX] = {0}, missing = 0;
        struct placement placement;

        world_init(&world, random_shape());
        struct topology topology = topology_of(&world.catalog);
        struct profile profile = world.catalog.topology_profile;
        assert_int_equal(place(&world, profile, MIB, &placement), 0);
        assert_int_equal(placement.profile.k, profile.k);
        for (size_t i = 0; i < world.health.drive_count; i++) {
            world.health.drives[i].online = fixture_below(3) > 0;
            lost[world.health.drives[i].node_index] += !world.health.drives[i].online;
        }
        for (uint32_t i = 0; i < profile.k + profile.m; i++)
            missing += !health_drive(&world.health, placement.drives[i])->online;
        assert_true(missing <= topology_shards_lost(&topology, profile, lost));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_profile_follows_from_the_topology),
        cmocka_unit_test(three_nodes_or_more_survive_one_in_every_class),
        cmocka_unit_test(a_bucket_overrides_the_defaults_and_must_fit),
        cmocka_unit_test(failures_narrow_k_and_keep_m),
        cmocka_unit_test(a_narrower_blob_needs_more_room_on_each_drive),
        cmocka_unit_test(placements_are_distinct_even_and_as_wide_as_allowed),
        cmocka_unit_test(drives_fill_in_proportion_to_their_free_space),
        cmocka_unit_test(one_more_drive_keeps_the_limit_of_each_node),
        cmocka_unit_test(stores_on_drives_lower_the_tolerance),
        cmocka_unit_test(no_placement_loses_more_shards_than_the_status_says),
    };

    fixture_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
