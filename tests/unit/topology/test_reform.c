/* What re-forming makes of a partition. */
#include "server/topology/reform.h"
#include "tests/unit/catalog/fixture.h"

static struct replica_set stores_from(const struct catalog *catalog, size_t first)
{
    struct replica_set set = {.count = 3};

    for (size_t i = 0; i < set.count; i++)
        set.members[i] =
            (struct store_address){catalog->stores.items[first + i].id, catalog->nodes.items[0].id};
    return set;
}

/* It moves from stores 0 to 2 to stores 2 to 4, which are all lost. */
static bool is_suspended_after_losing_the_new_set(bool embedded)
{
    SCOPED(catalog) catalog;
    struct error err;

    fixture_catalog((struct shape){.nodes = 1, .drives = {5}, .stores = 5, .meta = true}, &catalog);
    struct partition *partition = catalog.map.partitions;
    const struct device_entry *stores = catalog.stores.items;
    SCOPED(member_set) online = {0};

    catalog.embedded = embedded;
    *partition = (struct partition){.current = stores_from(&catalog, 0), .next = stores_from(&catalog, 2)};
    member_set_add(&online, stores[0].id);
    member_set_add(&online, stores[1].id);
    assert_true(catalog_reform(&catalog, (uint32_t[]){stores[2].id, stores[3].id, stores[4].id}, 3, &online,
                               &err) > 0);
    assert_int_equal(partition->next.count, 0);
    return partition->reclaim_suspended;
}

static void only_a_single_node_may_have_missed_the_end_of_a_move(void **state)
{
    (void)state;
    assert_true(is_suspended_after_losing_the_new_set(true));
    assert_false(is_suspended_after_losing_the_new_set(false));
}

static void a_survivor_that_drains_is_enough(void **state)
{
    SCOPED(catalog) catalog;
    SCOPED(member_set) online = {0};
    struct error err;

    (void)state;
    fixture_catalog((struct shape){.nodes = 1, .drives = {3}, .stores = 3, .meta = true}, &catalog);
    struct device_entry *stores = catalog.stores.items;
    stores[0].state = MEMBER_DRAINING;
    member_set_add(&online, stores[0].id);
    assert_true(catalog_reform(&catalog, (uint32_t[]){stores[1].id, stores[2].id}, 2, &online, &err) > 0);
    assert_true(replica_set_has(&catalog.map.partitions[0].current, stores[0].id));
}

static void repeating_it_begins_no_second_era(void **state)
{
    SCOPED(catalog) catalog;
    SCOPED(member_set) online = {0};
    struct error err;

    (void)state;
    fixture_catalog((struct shape){.nodes = 1, .drives = {3}, .stores = 3, .meta = true}, &catalog);
    const uint32_t lost[] = {catalog.stores.items[1].id, catalog.stores.items[2].id};
    member_set_add(&online, catalog.stores.items[0].id);
    assert_true(catalog_reform(&catalog, lost, 2, &online, &err) > 0);
    uint64_t era = catalog.map.era;
    assert_true(era > 0);
    assert_true(catalog_reform(&catalog, lost, 2, &online, &err) > 0);
    assert_int_equal(catalog.map.era, era);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_single_node_may_have_missed_the_end_of_a_move),
        cmocka_unit_test(a_survivor_that_drains_is_enough),
        cmocka_unit_test(repeating_it_begins_no_second_era),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
