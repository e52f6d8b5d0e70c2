/* The planner: sets on distinct nodes, spread evenly, with few moves. */
#include "server/topology/plan.h"
#include "server/topology/redundancy.h"
#include "server/topology/topology.h"
#include "tarn/members.h"
#include "tests/unit/catalog/fixture.h"

static uint32_t add_node(struct catalog *catalog, uint32_t drives, uint32_t stores)
{
    uint32_t node = (uint32_t)catalog_new_id(catalog);

    *ARENA_PUSH(&catalog->arena, &catalog->nodes) = (struct node_entry){.id = node};
    for (uint32_t i = 0; i < drives + stores; i++) {
        struct device_entry device = {.id = (uint32_t)catalog_new_id(catalog), .node = node};

        if (i < drives)
            *ARENA_PUSH(&catalog->arena, &catalog->drives) = device;
        else
            *ARENA_PUSH(&catalog->arena, &catalog->stores) = device;
    }
    struct topology topology = topology_of(catalog);
    catalog->topology_profile = topology_default_profile(&topology);
    return node;
}

/* Carries the plan out, and returns how many replicas had to be copied. */
static uint32_t follow_plan(struct catalog *catalog, const struct member_set *online)
{
    struct replica_set *wanted = ARENA_ARRAY(&catalog->arena, struct replica_set, PARTITION_COUNT);
    uint32_t copies = 0;

    plan_partitions(catalog, online, wanted);
    for (uint32_t i = 0; i < PARTITION_COUNT; i++) {
        for (uint32_t j = 0; j < wanted[i].count; j++)
            copies += !replica_set_has(&catalog->map.partitions[i].current, wanted[i].members[j].store);
        catalog->map.partitions[i].current = wanted[i];
    }
    return copies;
}

/* A node that had two replicas of one partition would fall short of its share. */
static void expect_even(const struct catalog *catalog, uint32_t active_nodes)
{
    uint32_t share = PARTITION_COUNT * plan_replicas(catalog) / active_nodes, total = 0;

    for (size_t i = 0; i < catalog->nodes.count; i++) {
        uint32_t held = catalog_partitions_on(catalog, catalog->nodes.items[i].id);

        if (catalog->nodes.items[i].state == MEMBER_ACTIVE)
            assert_in_range(held, share, share + 1);
        else
            assert_int_equal(held, 0);
        total += held;
    }
    assert_int_equal(total, PARTITION_COUNT * plan_replicas(catalog));
}

static struct member_set all_but(const struct catalog *catalog, uint32_t node, uint32_t other)
{
    struct member_set online = {0};

    for (size_t i = 0; i < catalog->stores.count; i++)
        if (catalog->stores.items[i].node != node && catalog->stores.items[i].node != other)
            member_set_add(&online, catalog->stores.items[i].id);
    return online;
}

static void the_first_layout_needs_no_move(void **state)
{
    (void)state;
    for (uint32_t nodes = 1; nodes <= 9; nodes++)
        for (uint32_t stores = 1; stores <= 5; stores++) {
            SCOPED(catalog) catalog;

            fixture_catalog((struct shape){.nodes = nodes, .drives = {5}, .stores = stores, .meta = true},
                            &catalog);
            uint32_t replicas = catalog_replicas(&catalog);
            assert_int_equal(follow_plan(&catalog, NULL), 0);
            assert_int_equal(catalog_replicas(&catalog), replicas);
        }
}

static void a_new_node_takes_its_share_and_nothing_else_moves(void **state)
{
    SCOPED(catalog) catalog;

    (void)state;
    fixture_catalog((struct shape){.nodes = 4, .drives = {3}}, &catalog);
    uint32_t node = add_node(&catalog, 3, 2);
    uint32_t copies = follow_plan(&catalog, NULL);
    assert_int_equal(copies, catalog_partitions_on(&catalog, node));
    assert_int_equal(catalog_partitions_on(&catalog, catalog.stores.items[4].id), copies / 2);
    expect_even(&catalog, 5);
}

static void members_come_and_go_and_the_spread_stays_even(void **state)
{
    SCOPED(catalog) catalog;
    uint32_t active = 3;

    (void)state;
    fixture_seed();
    fixture_catalog((struct shape){.nodes = 3, .drives = {4}}, &catalog);
    for (int step = 0; step < 40; step++) {
        struct node_entry *node = &catalog.nodes.items[fixture_below((uint32_t)catalog.nodes.count)];

        if (active > 3 && node->state == MEMBER_ACTIVE && fixture_below(2) == 0) {
            node->state = MEMBER_DRAINING;
            active--;
        } else {
            add_node(&catalog, 4, 1 + fixture_below(2));
            active++;
        }
        follow_plan(&catalog, NULL);
        expect_even(&catalog, active);
        assert_int_equal(follow_plan(&catalog, NULL), 0);
    }
}

static void a_lost_store_stays_until_there_is_a_substitute(void **state)
{
    SCOPED(catalog) catalog;

    (void)state;
    fixture_catalog((struct shape){.nodes = 3, .drives = {3}, .meta = true}, &catalog);
    SCOPED(member_set) online = all_but(&catalog, 1, 0);
    catalog.stores.items[0].state = MEMBER_LOST;
    assert_int_equal(follow_plan(&catalog, &online), 0);
    assert_int_equal(catalog_replicas(&catalog), 3);

    uint32_t node = add_node(&catalog, 3, 1);
    assert_int_equal(follow_plan(&catalog, &online), 0);
    member_set_add(&online, catalog.stores.items[3].id);
    assert_int_equal(follow_plan(&catalog, &online), PARTITION_COUNT);
    assert_int_equal(catalog_partitions_on(&catalog, node), PARTITION_COUNT);
    assert_int_equal(catalog_partitions_on(&catalog, 1), 0);
}

static void a_partition_without_its_majority_does_not_move(void **state)
{
    SCOPED(catalog) catalog;
    uint32_t stuck = 0;

    (void)state;
    fixture_catalog((struct shape){.nodes = 5, .drives = {3}, .meta = true}, &catalog);
    SCOPED(member_set) online = all_but(&catalog, 1, catalog.nodes.items[1].id);
    catalog.stores.items[0].state = catalog.stores.items[1].state = MEMBER_LOST;
    for (uint32_t i = 0; i < PARTITION_COUNT; i++)
        stuck += !member_set_has_majority(&online, &catalog.map.partitions[i].current);
    follow_plan(&catalog, &online);
    assert_in_range(stuck, 1, PARTITION_COUNT - 1);
    assert_int_equal(catalog_partitions_on(&catalog, 1), stuck);
    assert_int_equal(catalog_partitions_on(&catalog, catalog.nodes.items[1].id), stuck);
}

static void a_single_node_keeps_its_replicas_until_there_are_three_nodes(void **state)
{
    SCOPED(catalog) catalog;

    (void)state;
    fixture_catalog((struct shape){.nodes = 1, .drives = {6}, .stores = 5}, &catalog);
    add_node(&catalog, 6, 1);
    follow_plan(&catalog, NULL);
    assert_int_equal(catalog_replicas(&catalog), 5);
    add_node(&catalog, 6, 1);
    follow_plan(&catalog, NULL);
    assert_int_equal(catalog_replicas(&catalog), 3);
    expect_even(&catalog, 3);
}

static void stores_on_drives_make_up_for_one_meta_store_which_is_asked_first(void **state)
{
    SCOPED(catalog) catalog;

    (void)state;
    fixture_catalog((struct shape){.nodes = 1, .drives = {6}, .stores = 1, .meta = true}, &catalog);
    uint32_t node = catalog.nodes.items[0].id, meta = catalog.stores.items[0].id;
    for (size_t i = 0; i < catalog.drives.count && plan_wants_store(&catalog, node); i++) {
        struct device_entry store = {
            .id = (uint32_t)catalog_new_id(&catalog), .node = node, .on_drive = catalog.drives.items[i].id};

        *ARENA_PUSH(&catalog.arena, &catalog.stores) = store;
    }
    assert_int_equal(catalog.stores.count, 5);
    follow_plan(&catalog, NULL);
    assert_int_equal(catalog_replicas(&catalog), 5);
    for (uint32_t i = 0; i < PARTITION_COUNT; i++)
        assert_int_equal(catalog.map.partitions[i].current.members[0].store, meta);
}

static void a_node_beyond_the_limit_is_refused(void **state)
{
    SCOPED(catalog) catalog = {0};
    struct error err;

    (void)state;
    fixture_catalog((struct shape){.nodes = NODES_MAX, .drives = {1}}, &catalog);
    struct redundancy before = redundancy_of(&catalog);
    *ARENA_PUSH(&catalog.arena, &catalog.nodes) =
        (struct node_entry){.id = (uint32_t)catalog_new_id(&catalog)};
    assert_int_equal(redundancy_check(&catalog, &before, false, &err), ERR_TOO_LARGE);
}

static void every_quorum_takes_both_sets_of_a_move(void **state)
{
    struct partition partitions[] = {{.current = {3, {{1, 1}, {2, 2}, {3, 3}}}},
                                     {.current = {3, {{1, 1}, {2, 2}, {4, 4}}}}};
    struct partition_map map = {.count = COUNT_OF(partitions), .partitions = partitions};
    SCOPED(member_set) online = {0};

    (void)state;
    member_set_add(&online, 1);
    member_set_add(&online, 3);
    assert_false(member_set_has_every_quorum(&online, &map));
    member_set_add(&online, 2);
    assert_true(member_set_has_every_quorum(&online, &map));
    partitions[1].next = (struct replica_set){3, {{1, 1}, {4, 4}, {5, 5}}};
    assert_false(member_set_has_every_quorum(&online, &map));
    member_set_add(&online, 5);
    assert_true(member_set_has_every_quorum(&online, &map));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_layout_needs_no_move),
        cmocka_unit_test(a_new_node_takes_its_share_and_nothing_else_moves),
        cmocka_unit_test(members_come_and_go_and_the_spread_stays_even),
        cmocka_unit_test(a_lost_store_stays_until_there_is_a_substitute),
        cmocka_unit_test(a_partition_without_its_majority_does_not_move),
        cmocka_unit_test(a_single_node_keeps_its_replicas_until_there_are_three_nodes),
        cmocka_unit_test(stores_on_drives_make_up_for_one_meta_store_which_is_asked_first),
        cmocka_unit_test(a_node_beyond_the_limit_is_refused),
        cmocka_unit_test(every_quorum_takes_both_sets_of_a_move),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
