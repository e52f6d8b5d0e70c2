/* A drive's folder: formatting, locking, going away and filling up. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/drive/rig.h"

static const char *make_folder(struct rig *rig, const char *name)
{
    const char *path = arena_printf(&rig->arena, "%s/%s", rig->root, name);

    assert_int_equal(mkdir(path, 0700), 0);
    return path;
}

static void put_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");

    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static void a_folder_without_identity_is_left_untouched(void **state)
{
    const char *path = make_folder(*state, "unmounted");
    struct drive *drive = NULL;
    struct error err;

    assert_int_equal(drive_open(path, &drive, &err), ERR_NOT_FOUND);
    assert_int_equal(count_entries(path), 0);
    assert_int_equal(drive_open(rig_file(*state, "missing"), &drive, &err), ERR_NOT_FOUND);
}

static void only_an_empty_folder_is_formatted(void **state)
{
    struct rig *rig = *state;
    const char *path = make_folder(rig, "new");
    const char *stranger = make_folder(rig, "new/photos");
    struct error err;

    make_folder(rig, "new/lost+found");
    make_folder(rig, "new/store");
    assert_int_equal(drive_format(path, SLICE(""), &err), ERR_CONFLICT);
    assert_non_null(strstr(err.message, "'photos'"));
    assert_int_equal(count_entries(path), 3);
    remove_tree(stranger);
    assert_int_equal(drive_format(path, SLICE(""), &err), 0);
    assert_int_equal(drive_format(path, SLICE(""), &err), ERR_EXISTS);
}

static void an_interrupted_format_is_repeated_but_segments_are_never_formatted_over(void **state)
{
    struct rig *rig = *state;
    const char *path = make_folder(rig, "new");
    const char *segment = arena_printf(&rig->arena, "%s/0000000001", make_folder(rig, "new/segments"));
    struct error err;

    put_file(arena_printf(&rig->arena, "%s/tarn-drive.new", path), "half");
    put_file(segment, "data");
    assert_int_equal(drive_format(path, SLICE(""), &err), ERR_CONFLICT);
    remove_tree(segment);
    assert_int_equal(drive_format(path, SLICE(""), &err), 0);
}

static void a_file_system_without_holes_is_refused(void **state)
{
    const char *path = make_folder(*state, "fat");
    struct drive *drive = NULL;
    struct error err;

    faults.no_holes = true;
    assert_int_equal(drive_format(path, SLICE(""), &err), ERR_UNSUPPORTED);
    assert_non_null(strstr(err.message, "cannot punch holes"));
    assert_int_equal(count_entries(path), 0);
    faults.no_holes = false;
    assert_int_equal(drive_format(path, SLICE(""), &err), 0);
    faults.no_holes = true;
    assert_int_equal(drive_open(path, &drive, &err), ERR_UNSUPPORTED);
}

static void a_second_opening_is_refused(void **state)
{
    struct rig *rig = *state;
    struct drive *drive = NULL;
    struct error err;

    assert_int_equal(drive_set_label(rig->drive, SLICE("replaces the identity file"), &err), 0);
    assert_int_equal(drive_open(rig->path, &drive, &err), ERR_CONFLICT);
    assert_non_null(strstr(err.message, "in use"));
}

static void a_damaged_identity_is_not_taken_for_none(void **state)
{
    struct rig *rig = *state;
    const char *path = make_folder(rig, "rotten");
    struct drive *drive = NULL;
    struct error err;

    put_file(arena_printf(&rig->arena, "%s/tarn-drive", path), "TDRV\1 rotten");
    assert_int_equal(drive_open(path, &drive, &err), ERR_CORRUPT);
}

static void identity_label_and_shards_survive_a_restart(void **state)
{
    struct rig *rig = *state;
    struct drive_identity before = *drive_identity(rig->drive);
    struct sample sample = rig_store(rig, 1, 5000);
    SCOPED(buffer) label = {0};
    struct error err;

    assert_int_equal(drive_set_label(rig->drive, SLICE("second label"), &err), 0);
    rig_restart(rig);
    drive_label(rig->drive, &label);
    assert_string_equal(buffer_string(&label), "second label");
    assert_memory_equal(drive_identity(rig->drive), &before, sizeof before);
    assert_int_equal(rig_verify(rig, &sample, 0, 5000, 0), 0);
    assert_int_equal(rig_delete(rig, &sample.ref), SHARD_GONE);
}

static void segment_numbers_are_never_reused(void **state)
{
    struct rig *rig = *state;
    uint64_t newest = 0;

    for (uint8_t round = 0; round < 3; round++) {
        struct sample sample = rig_store(rig, round, 100);

        assert_true(sample.ref.location.segment > newest);
        newest = sample.ref.location.segment;
        assert_int_equal(rig_delete(rig, &sample.ref), SHARD_GONE);
        if (round == 1)
            remove_tree(rig_file(rig, "segments/counter"));
        rig_restart(rig);
        assert_int_equal(access(rig_segment_file(rig, newest), F_OK), -1);
    }
}

static void an_emptied_drive_acknowledges_nothing_and_stays_empty(void **state)
{
    struct rig *rig = *state;
    struct sample small = sample_of(2, 100);
    struct sample large = sample_of(3, MIB);

    rig_store(rig, 1, 100);
    remove_tree(rig_file(rig, "segments"));
    remove_tree(rig_file(rig, "tarn-drive"));
    assert_int_equal(rig_write(rig, &small, 0, 100, true), ERR_IO);
    assert_int_equal(rig_write(rig, &large, 0, MIB, true), ERR_UNAVAILABLE);
    assert_eventually(!rig_health(rig).online);
    assert_int_equal(rig_write(rig, &small, 0, 100, true), ERR_UNAVAILABLE);
    assert_int_equal(count_entries(rig->path), 0);
}

static void an_unmounted_drive_comes_back_but_a_stranger_does_not(void **state)
{
    struct rig *rig = *state;
    const char *away = arena_printf(&rig->arena, "%s/away", rig->root);
    struct sample sample = rig_store(rig, 1, 100);
    struct error err;

    assert_int_equal(rename(rig->path, away), 0);
    assert_int_equal(drive_format(rig->path, SLICE("another drive"), &err), 0);
    assert_eventually(!rig_health(rig).online);
    for (int look = 0; look < 20; look++, clock_sleep_us(2000))
        assert_false(rig_health(rig).online);
    assert_int_equal(rig_verify(rig, &sample, 0, 100, 0), ERR_UNAVAILABLE);
    assert_int_equal(rig_delete(rig, &sample.ref), SHARD_REMAINS);

    remove_tree(rig->path);
    assert_int_equal(rename(away, rig->path), 0);
    assert_eventually(rig_health(rig).online);
    assert_int_equal(rig_verify(rig, &sample, 0, 100, 0), 0);
    assert_true(rig_store(rig, 2, 100).ref.location.segment > sample.ref.location.segment);
}

static void a_drive_down_to_its_reserve_still_reads_and_deletes(void **state)
{
    struct rig *rig = *state;
    struct sample kept = rig_store(rig, 1, 100);
    struct sample refused = sample_of(2, 100);

    faults.no_space = true;
    assert_int_equal(rig_write(rig, &refused, 0, 100, true), ERR_NO_SPACE);
    assert_eventually(rig_health(rig).full);
    assert_true(rig_health(rig).online);
    assert_int_equal(rig_verify(rig, &kept, 0, 100, 0), 0);
    assert_int_equal(rig_delete(rig, &kept.ref), SHARD_GONE);
    faults.no_space = false;
    assert_eventually(!rig_health(rig).full);
    rig_store(rig, 3, 100);
}

static void repeated_write_errors_flag_the_drive_until_one_succeeds(void **state)
{
    struct rig *rig = *state;

    for (uint8_t i = 0; i < 3; i++) {
        struct sample sample = sample_of(i, 100);

        assert_false(rig_health(rig).failing);
        fault_fail_in(&faults.write, 1, EROFS);
        assert_int_equal(rig_write(rig, &sample, 0, 100, true), ERR_IO);
    }
    assert_true(rig_health(rig).failing);
    assert_int_equal(rig_health(rig).counters.write_errors, 3);
    rig_store(rig, 9, 100);
    assert_false(rig_health(rig).failing);
}

static void descriptors_stay_bounded(void **state)
{
    struct rig *rig = *state;
    size_t before = count_entries("/proc/self/fd");

    for (uint64_t segment = 1000; segment < 1200; segment++) {
        struct sample sample = sample_of(1, 100);

        put_file(rig_segment_file(rig, segment), "too short");
        sample.ref.location.segment = segment;
        assert_int_equal(rig_verify(rig, &sample, 0, 100, 0), ERR_CORRUPT);
    }
    assert_in_range(count_entries("/proc/self/fd"), before, before + 70);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_folder_without_identity_is_left_untouched),
        RIG_TEST(only_an_empty_folder_is_formatted),
        RIG_TEST(an_interrupted_format_is_repeated_but_segments_are_never_formatted_over),
        RIG_TEST(a_file_system_without_holes_is_refused),
        RIG_TEST(a_second_opening_is_refused),
        RIG_TEST(a_damaged_identity_is_not_taken_for_none),
        RIG_TEST(identity_label_and_shards_survive_a_restart),
        RIG_TEST(segment_numbers_are_never_reused),
        RIG_TEST(an_emptied_drive_acknowledges_nothing_and_stays_empty),
        RIG_TEST(an_unmounted_drive_comes_back_but_a_stranger_does_not),
        RIG_TEST(a_drive_down_to_its_reserve_still_reads_and_deletes),
        RIG_TEST(repeated_write_errors_flag_the_drive_until_one_succeeds),
        RIG_TEST(descriptors_stay_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
