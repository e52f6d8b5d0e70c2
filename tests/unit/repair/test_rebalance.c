/* Rebalancing made-up drives of mixed sizes, pass by pass as repair does it. */
#include "server/repair/survey.h"
#include "tests/unit/catalog/fixture.h"

#define BLOBS 3000
#define BLOB_BYTES (12 * MIB)
#define PASSES_MAX 10

static struct {
    struct catalog catalog;
    struct topology_snapshot snapshot;
    struct blob *blobs;
    uint64_t moved_bytes;
} site;

static int release_site(void **state)
{
    (void)state;
    catalog_release(&site.catalog);
    arena_release(&site.snapshot.arena);
    return 0;
}

static size_t drive_count(void)
{
    return site.catalog.drives.count;
}

static void describe_drives(const uint64_t *sizes)
{
    struct topology_snapshot *snapshot = &site.snapshot;

    snapshot->drives = ARENA_ARRAY(&snapshot->arena, struct snapshot_drive, drive_count());
    snapshot->eligible = snapshot->layout = topology_of(&site.catalog);
    snapshot->open_drives = snapshot->staying_drives = (uint32_t)drive_count();
    snapshot->staying_nodes = (uint32_t)site.catalog.nodes.count;
    for (size_t i = 0; i < drive_count(); i++) {
        const struct device_entry *entry = &site.catalog.drives.items[i];
        uint32_t node = (uint32_t)(catalog_node(&site.catalog, entry->node) - site.catalog.nodes.items);

        snapshot->drives[i] = (struct snapshot_drive){.id = entry->id,
                                                      .node = node,
                                                      .online = true,
                                                      .eligible = true,
                                                      .total_bytes = sizes[i] * 100 * GIB};
    }
}

/* Evenly over the nodes, at random within each, and with no regard to size. The last drive is new. */
static void place(struct blob *blob)
{
    uint32_t nodes = site.snapshot.drives[drive_count() - 2].node + 1, node = fixture_below(nodes);

    for (uint32_t shard = 0; shard < blob_width(blob);) {
        const struct snapshot_drive *drive =
            &site.snapshot.drives[fixture_below((uint32_t)drive_count() - 1)];
        bool fits = drive->node == node;

        for (uint32_t i = 0; i < shard; i++)
            fits &= blob->shards[i].drive != drive->id;
        if (!fits)
            continue;
        blob->shards[shard++].drive = drive->id;
        node = (node + 1) % nodes;
    }
}

static void build(struct shape shape, const uint64_t *sizes)
{
    fixture_seed();
    fixture_catalog(shape, &site.catalog);
    site.snapshot = (struct topology_snapshot){.catalog = &site.catalog};
    site.moved_bytes = 0;
    describe_drives(sizes);
    site.blobs = ARENA_ARRAY(&site.snapshot.arena, struct blob, BLOBS);
    for (struct blob *blob = site.blobs; blob < site.blobs + BLOBS; blob++) {
        blob->layout =
            (struct blob_layout){.k = shape.profile.k, .m = shape.profile.m, .stored_size = BLOB_BYTES};
        blob->shards = ARENA_ARRAY(&site.snapshot.arena, struct shard_location, blob_width(blob));
        place(blob);
    }
}

static void take_survey(struct survey *survey)
{
    survey_init(survey, &site.snapshot);
    for (const struct blob *blob = site.blobs; blob < site.blobs + BLOBS; blob++)
        survey_count_blob(survey, &site.snapshot, blob);
    assert_int_equal(survey->findings.counts.of[LEFT_BYTES], 0);
    assert_int_equal(survey->findings.counts.of[FOUND_DEGRADED], 0);
    assert_int_equal(survey->findings.counts.of[FOUND_CROWDED], 0);
}

/* Returns the bytes that it moved. */
static uint64_t run_pass(void)
{
    SCOPED(survey) survey = {0};
    uint64_t moved = 0;

    take_survey(&survey);

    struct balance balance = balance_plan(&site.snapshot, &survey, true);
    for (struct blob *blob = site.blobs; blob < site.blobs + BLOBS; blob++) {
        struct diagnosis diagnosis = diagnose(&site.snapshot, blob, 0);
        uint32_t moves[PROFILE_SHARDS_MAX] = {0};

        moved += balance_blob(&balance, blob, &diagnosis, moves);
        for (uint32_t i = 0; i < blob_width(blob); i++)
            blob->shards[i].drive = moves[i] ? moves[i] : blob->shards[i].drive;
    }
    return moved;
}

/* `shares` are how many shards each drive should have, for each blob. */
static void check_rebalancing(const double *shares)
{
    SCOPED(survey) before = {0};
    SCOPED(survey) after = {0};
    double lacking = 0;
    int passes = 0;

    take_survey(&before);
    for (uint64_t moved; (moved = run_pass()) > 0; site.moved_bytes += moved)
        assert_true(++passes < PASSES_MAX);
    take_survey(&after);
    for (size_t i = 0; i < drive_count(); i++) {
        double fair = shares[i] * BLOBS;

        assert_in_range(after.findings.tallies[i].use.shards, (uint64_t)(fair * 0.88),
                        (uint64_t)(fair * 1.12));
        lacking += MAX(fair - (double)before.findings.tallies[i].use.shards, 0);
    }
    assert_true((double)site.moved_bytes <= 1.05 * lacking * BLOB_BYTES / site.blobs[0].layout.k);
}

static void drives_of_mixed_sizes_end_equally_full(void **state)
{
    (void)state;
    build((struct shape){.nodes = 1, .drives = {6}, .profile = {2, 1}}, (uint64_t[]){2, 2, 4, 4, 8, 10});
    check_rebalancing((double[]){0.2, 0.2, 0.4, 0.4, 0.8, 1});
}

static void a_drive_too_large_to_be_filled_leaves_the_others_even(void **state)
{
    (void)state;
    build((struct shape){.nodes = 1, .drives = {5}, .profile = {2, 1}}, (uint64_t[]){20, 1, 1, 1, 1});
    check_rebalancing((double[]){1, 0.5, 0.5, 0.5, 0.5});
}

static void a_node_that_can_take_no_more_shards_evens_out_its_own_drives(void **state)
{
    (void)state;
    build((struct shape){.nodes = 4, .drives = {3, 3, 3, 4}, .profile = {8, 4}},
          (uint64_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
    check_rebalancing((double[]){1, 1, 1, 1, 1, 1, 1, 1, 1, 0.75, 0.75, 0.75, 0.75});
}

static void a_larger_node_takes_more_as_far_as_the_spread_stays_even(void **state)
{
    (void)state;
    build((struct shape){.nodes = 4, .drives = {2, 2, 2, 3}, .profile = {4, 2}},
          (uint64_t[]){1, 1, 1, 1, 1, 1, 2, 2, 4});
    check_rebalancing((double[]){2. / 3, 2. / 3, 2. / 3, 2. / 3, 2. / 3, 2. / 3, 0.5, 0.5, 1});
}

/* By size alone the last rack would take more than a third. Its new node is filled from within it. */
static void a_rack_that_can_take_no_more_shards_evens_out_its_own_drives(void **state)
{
    (void)state;
    build((struct shape){.nodes = 4, .drives = {2, 2, 4, 1}, .racks = {1, 2, 3, 3}, .profile = {2, 1}},
          (uint64_t[]){1, 1, 1, 1, 1, 1, 1, 1, 1});
    check_rebalancing((double[]){0.5, 0.5, 0.5, 0.5, 0.2, 0.2, 0.2, 0.2, 0.2});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(drives_of_mixed_sizes_end_equally_full, release_site),
        cmocka_unit_test_teardown(a_drive_too_large_to_be_filled_leaves_the_others_even, release_site),
        cmocka_unit_test_teardown(a_node_that_can_take_no_more_shards_evens_out_its_own_drives, release_site),
        cmocka_unit_test_teardown(a_larger_node_takes_more_as_far_as_the_spread_stays_even, release_site),
        cmocka_unit_test_teardown(a_rack_that_can_take_no_more_shards_evens_out_its_own_drives, release_site),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
