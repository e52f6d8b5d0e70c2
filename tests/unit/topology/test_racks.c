/* Racks, over uneven layouts of up to 32 nodes and 1,920 drives. What a layout allows is worked out here from
 * the shape alone. */
#include <string.h>

#include "server/repair/snapshot.h"
#include "server/topology/plan.h"
#include "server/topology/redundancy.h"
#include "server/topology/spread.h"
#include "server/topology/status.h"
#include "tarn/erasure.h"
#include "tests/unit/topology/world.h"

#define RACKS 8
#define NINE ((struct shape){.nodes = 9, .drives = {2}, .racks = {1, 1, 1, 2, 2, 2, 3, 3, 3}, .meta = true})

static const struct profile eight_four = {8, 4};
static struct error err;

static struct shape random_shape(void)
{
    struct shape shape = {.nodes = 3 + fixture_below(fixture_below(2) ? 8 : 30), .meta = true};
    uint32_t racks = 1 + fixture_below(RACKS), most = fixture_below(2) ? 4 : 60;
    bool full = fixture_below(12) == 0;

    shape.nodes = full ? 32 : shape.nodes;
    for (uint32_t i = 0; i < shape.nodes; i++) {
        shape.drives[i] = full ? 60 : 1 + fixture_below(most);
        shape.racks[i] = 1 + fixture_below(1 + fixture_below(racks));
    }
    return shape;
}

static struct profile random_profile(void)
{
    return (struct profile){1 + fixture_below(10), 1 + fixture_below(4)};
}

/* The sum over the racks of their drives, or nodes, up to `limit` for each. */
static uint32_t room_in_racks(const struct shape *shape, bool by_node, uint32_t limit)
{
    uint32_t held[RACKS + 1] = {0}, room = 0;

    for (uint32_t i = 0; i < shape->nodes; i++)
        held[shape->racks[i]] += by_node ? 1 : shape->drives[i];
    for (uint32_t rack = 1; rack <= RACKS; rack++)
        room += MIN(held[rack], limit);
    return room;
}

static bool allows(const struct shape *shape, struct profile profile)
{
    return room_in_racks(shape, false, profile.m) >= profile.k + profile.m;
}

static uint32_t node_of(const struct world *world, uint32_t drive)
{
    return health_drive(&world->health, drive)->node_index;
}

static uint32_t most_in_a_rack(const struct world *world, const struct shape *shape,
                               const struct placement *placement)
{
    uint32_t held[RACKS + 1] = {0}, most = 0;

    for (uint32_t i = 0; i < placement->profile.k + placement->profile.m; i++) {
        uint32_t rack = shape->racks[node_of(world, placement->drives[i])];

        held[rack] += rack != 0;
        most = MAX(most, held[rack]);
        for (uint32_t j = 0; j < i; j++)
            assert_int_not_equal(placement->drives[i], placement->drives[j]);
    }
    return most;
}

static bool place(const struct world *world, struct profile profile, struct placement *out)
{
    struct placement_request request = request_for(profile, MIB);

    return placement_choose(&world->health, &request, out, &err) == 0;
}

static void lose_rack(struct world *world, const struct shape *shape, uint32_t rack)
{
    for (uint32_t i = 0; i < shape->nodes; i++)
        if (shape->racks[i] == rack)
            health_lose_node(&world->health, world->health.nodes[i].id, 0);
}

static struct cluster_status judge(struct world *world)
{
    struct cluster_status status = {0};

    status_list_members(&world->health, &world->catalog, 0, &world->catalog.arena, &status);
    status_judge(&world->catalog, &status);
    return status;
}

static void blobs_survive_a_rack_whenever_the_layout_allows_it(void **state)
{
    int allowed = 0;

    (void)state;
    for (int round = 0; round < 70; round++) {
        SCOPED(world) world = {0};
        struct shape shape = random_shape();

        world_init(&world, shape);
        struct topology topology = topology_of(&world.catalog);
        for (size_t i = 0; i < world.health.drive_count; i++)
            world.health.drives[i].free_bytes = (1 + fixture_below(100)) * GIB;
        for (int blob = 0; blob < 10; blob++) {
            struct profile profile = random_profile();
            uint32_t lost[NODES_MAX] = {0}, missing = 0;
            struct placement placement;

            if (topology_check_profile(&topology, profile, &err) < 0)
                continue;
            assert_true(place(&world, profile, &placement));
            assert_true(placement.profile.k == profile.k && placement.profile.m == profile.m);
            assert_int_equal(most_in_a_rack(&world, &shape, &placement) <= profile.m,
                             allows(&shape, profile));
            assert_int_equal(topology_racks_survived(&topology, profile, lost) > 0, allows(&shape, profile));
            allowed += allows(&shape, profile);

            for (uint32_t i = 0; i < shape.nodes; i++)
                lost[i] = fixture_below(3) == 0 ? shape.drives[i] : 0;
            for (uint32_t i = 0; i < profile.k + profile.m; i++)
                missing += lost[node_of(&world, placement.drives[i])] > 0;
            assert_true(missing <= topology_shards_lost(&topology, profile, lost));
        }
    }
    assert_true(allowed > 100);
}

static void three_racks_serve_and_stay_safe_with_any_one_off(void **state)
{
    int tried = 0;

    (void)state;
    for (int round = 0; round < 70; round++) {
        SCOPED(world) world = {0};
        struct shape shape = random_shape();
        struct placement placement;

        world_init(&world, shape);
        assert_int_equal(judge(&world).tolerance.racks > 0, room_in_racks(&shape, true, 1) >= 3);
        if (room_in_racks(&shape, true, 1) < 3)
            continue;
        tried++;
        lose_rack(&world, &shape, shape.racks[fixture_below(shape.nodes)]);
        struct cluster_status status = judge(&world);
        assert_true(status.readable && status_has_quorums(&world.catalog, &status));
        assert_true(place(&world, world.catalog.topology_profile, &placement));
        assert_int_equal(placement.profile.m, world.catalog.topology_profile.m);
        assert_true(most_in_a_rack(&world, &shape, &placement) <= placement.profile.m);
    }
    assert_true(tried > 15);
}

static uint32_t follow_plan(struct catalog *catalog)
{
    struct replica_set *wanted = ARENA_ARRAY(&catalog->arena, struct replica_set, PARTITION_COUNT);
    uint32_t changes = plan_partitions(catalog, NULL, wanted);

    for (uint32_t i = 0; i < PARTITION_COUNT; i++)
        catalog->map.partitions[i].current = wanted[i];
    return changes;
}

static void expect_records_apart(const struct catalog *catalog, const struct shape *shape)
{
    uint32_t racks = room_in_racks(shape, true, 1), load[NODES_MAX] = {0};

    for (uint32_t i = 0; i < catalog->map.count; i++) {
        const struct replica_set *set = &catalog->map.partitions[i].current;
        uint32_t held[RACKS + 1] = {0};
        uint64_t nodes = 0;

        assert_int_equal(set->count, plan_replicas(catalog));
        for (uint32_t j = 0; j < set->count; j++) {
            ptrdiff_t node = catalog_node(catalog, set->members[j].node) - catalog->nodes.items;

            assert_false(nodes >> node & 1);
            nodes |= 1ULL << node;
            load[node]++;
            held[shape->racks[node]]++;
            assert_true(held[shape->racks[node]] <= (racks >= 3 ? set->count / 2 : set->count - (racks - 1)));
        }
    }
    for (uint32_t i = 0; i < shape->nodes; i++)
        for (uint32_t j = 0; j < i; j++)
            assert_true(shape->racks[i] != shape->racks[j] ||
                        MAX(load[i], load[j]) - MIN(load[i], load[j]) <= 1);
}

static void labels_and_new_labels_move_the_records_apart_and_then_nothing_moves(void **state)
{
    (void)state;
    for (int round = 0; round < 15; round++) {
        SCOPED(catalog) catalog;
        struct shape shape = random_shape();

        fixture_catalog(shape, &catalog);
        expect_records_apart(&catalog, &shape);
        assert_int_equal(follow_plan(&catalog), 0);
        for (uint32_t i = 0; i < shape.nodes; i++) {
            shape.racks[i] = 1 + fixture_below(4);
            fixture_label(&catalog, i, shape.racks[i]);
        }
        follow_plan(&catalog);
        expect_records_apart(&catalog, &shape);
        assert_int_equal(follow_plan(&catalog), 0);
    }
}

static void describe(struct topology_snapshot *snapshot, const struct world *world)
{
    const struct catalog *catalog = &world->catalog;

    snapshot->catalog = catalog;
    snapshot->eligible = snapshot->layout = topology_of(catalog);
    snapshot->open_drives = snapshot->staying_drives = (uint32_t)catalog->drives.count;
    snapshot->staying_nodes = (uint32_t)catalog->nodes.count;
    snapshot->drives = ARENA_ARRAY(&snapshot->arena, struct snapshot_drive, catalog->drives.count);
    for (size_t i = 0; i < catalog->drives.count; i++)
        snapshot->drives[i] = (struct snapshot_drive){.id = catalog->drives.items[i].id,
                                                      .node = world->health.drives[i].node_index,
                                                      .online = true,
                                                      .eligible = true};
}

static struct diagnosis diagnose_placed(struct topology_snapshot *snapshot, const struct placement *placement)
{
    struct shard_location shards[PROFILE_SHARDS_MAX] = {0};
    struct blob blob = {.layout = {.k = placement->profile.k, .m = placement->profile.m, .stored_size = MIB},
                        .shards = shards};

    for (uint32_t i = 0; i < blob_width(&blob); i++)
        shards[i].drive = placement->drives[i];
    return diagnose(snapshot, &blob, 0);
}

static void repair_finds_what_was_placed_without_labels_and_leaves_the_rest(void **state)
{
    int crowded = 0;

    (void)state;
    for (int round = 0; round < 70; round++) {
        SCOPED(world) world = {0};
        SCOPED(world) unlabelled = {0};
        struct shape shape = random_shape(), bare = shape;
        struct topology_snapshot snapshot = {0};
        struct placement placement;

        memset(bare.racks, 0, sizeof bare.racks);
        world_init(&world, shape);
        world_init(&unlabelled, bare);
        describe(&snapshot, &world);
        struct profile profile = world.catalog.topology_profile;
        assert_true(place(&world, profile, &placement));
        assert_int_equal(diagnose_placed(&snapshot, &placement).work_bytes, 0);

        assert_true(place(&unlabelled, profile, &placement));
        struct diagnosis found = diagnose_placed(&snapshot, &placement);
        uint32_t most = most_in_a_rack(&world, &shape, &placement);
        assert_int_equal(diagnosis_domains_spare(&snapshot, &found, found.in_rack) > 0, most <= profile.m);
        assert_int_equal(found.crowds_rack, most > profile.m && allows(&shape, profile));
        assert_true(!found.crowds_rack ||
                    (found.urgency == URGENCY_EXPOSED && mask_count(found.surplus) >= most - profile.m));
        crowded += found.crowds_rack;
        arena_release(&snapshot.arena);
    }
    assert_true(crowded > 5);
}

static void nine_nodes_write_narrower_with_a_rack_off_and_crowd_one_only_as_a_last_resort(void **state)
{
    SCOPED(world) world = {0};
    struct placement placement;

    (void)state;
    world_init(&world, NINE);
    assert_int_equal(judge(&world).tolerance.racks, 1);
    lose_rack(&world, &NINE, 1);
    assert_int_equal(judge(&world).tolerance.racks, 0);
    assert_true(place(&world, eight_four, &placement));
    assert_true(placement.profile.k == 4 && most_in_a_rack(&world, &NINE, &placement) == 4);
    for (size_t i = 6; i < 12; i++)
        world.health.drives[i].full = true;
    assert_true(place(&world, eight_four, &placement));
    assert_true(placement.profile.k == 2 && placement.profile.m == 4);
}

static void the_default_profile_is_the_widest_that_reads_and_writes_without_a_rack(void **state)
{
    static const struct {
        uint32_t drives[3], k, m;
    } cases[] = {{{4, 4, 4}, 8, 4}, {{6, 3, 3}, 6, 3}, {{8, 2, 2}, 4, 2}, {{2, 1, 1}, 2, 1}};

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(catalog) catalog;
        struct shape shape = {.nodes = 3, .racks = {1, 2, 3}};

        memcpy(shape.drives, cases[i].drives, sizeof cases[i].drives);
        fixture_catalog(shape, &catalog);
        assert_int_equal(catalog.topology_profile.k, cases[i].k);
        assert_int_equal(catalog.topology_profile.m, cases[i].m);
    }
}

static void four_equal_racks_take_equal_shares(void **state)
{
    SCOPED(world) world = {0};
    struct shape shape = {.nodes = 32, .drives = {60}};
    struct placement placement;

    (void)state;
    for (uint32_t i = 0; i < shape.nodes; i++)
        shape.racks[i] = 1 + i % 4;
    world_init(&world, shape);
    for (int i = 0; i < 100; i++) {
        assert_true(place(&world, eight_four, &placement));
        assert_int_equal(most_in_a_rack(&world, &shape, &placement), 3);
    }
}

static void a_node_without_a_label_is_its_own_rack_but_takes_no_more_for_that(void **state)
{
    SCOPED(world) partly = {0};
    SCOPED(catalog) nearly;
    struct shape shape = {.nodes = 9, .drives = {2}, .racks = {1, 1, 1, 2, 2, 2}, .meta = true};
    struct placement placement;

    (void)state;
    world_init(&partly, shape);
    assert_int_equal(judge(&partly).tolerance.racks, 1);
    for (int i = 0; i < 100; i++) {
        assert_true(place(&partly, eight_four, &placement));
        assert_true(placement.profile.k == 8 && most_in_a_rack(&partly, &shape, &placement) <= 4);
    }

    shape = (struct shape){.nodes = 32, .drives = {60}};
    fixture_catalog(shape, &nearly);
    for (uint32_t i = 0; i < 31; i++)
        fixture_label(&nearly, i, 1 + i % 2);
    assert_int_equal(catalog_rack_limit(&nearly, eight_four), PROFILE_SHARDS_MAX);
    assert_int_equal(follow_plan(&nearly), 0);
}

static void a_drain_that_would_cost_the_rack_margin_is_refused(void **state)
{
    SCOPED(catalog) catalog;

    (void)state;
    fixture_catalog(NINE, &catalog);
    struct redundancy before = redundancy_of(&catalog);
    catalog.nodes.items[0].state = MEMBER_DRAINING;
    assert_int_equal(redundancy_check(&catalog, &before, true, &err), 1);
    catalog.nodes.items[1].state = MEMBER_DRAINING;
    assert_int_equal(redundancy_check(&catalog, &before, true, &err), ERR_CONFLICT);
    assert_non_null(strstr(err.message, "loss of a rack"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blobs_survive_a_rack_whenever_the_layout_allows_it),
        cmocka_unit_test(three_racks_serve_and_stay_safe_with_any_one_off),
        cmocka_unit_test(labels_and_new_labels_move_the_records_apart_and_then_nothing_moves),
        cmocka_unit_test(repair_finds_what_was_placed_without_labels_and_leaves_the_rest),
        cmocka_unit_test(nine_nodes_write_narrower_with_a_rack_off_and_crowd_one_only_as_a_last_resort),
        cmocka_unit_test(the_default_profile_is_the_widest_that_reads_and_writes_without_a_rack),
        cmocka_unit_test(four_equal_racks_take_equal_shares),
        cmocka_unit_test(a_node_without_a_label_is_its_own_rack_but_takes_no_more_for_that),
        cmocka_unit_test(a_drain_that_would_cost_the_rack_margin_is_refused),
    };

    fixture_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
