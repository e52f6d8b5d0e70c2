/* Writing, reading, deleting and listing shards, on a sound device and on one that fails or hangs. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "server/drive/calls.h"
#include "server/drive/reservation.h"
#include "tests/unit/drive/rig.h"

#define PIECE (300 * KIB + 4)

static struct sample reserve(struct rig *rig, uint8_t seed, uint64_t size)
{
    struct sample sample = sample_of(seed, size);

    assert_int_equal(rig_write(rig, &sample, 0, 0, false), 0);
    return sample;
}

static void shards_of_every_size_read_back(void **state)
{
    static const size_t sizes[] = {1, 4095, 4096, 4097, 512 * KIB - 1, 512 * KIB, PEER_BULK_BYTES_MAX};
    struct rig *rig = *state;
    struct sample samples[COUNT_OF(sizes)];

    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        samples[i] = rig_store(rig, (uint8_t)i, sizes[i]);
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 2];

        faults.no_cache = i % 2;
        assert_int_equal(samples[i / 2].ref.location.offset % SHARD_HEADER_BYTES, 0);
        assert_int_equal(rig_verify(rig, &samples[i / 2], 0, size, 0), 0);
        assert_int_equal(rig_verify(rig, &samples[i / 2], size / 2, size - size / 2, 0), 0);
    }
    assert_int_equal(samples[0].ref.location.segment, samples[4].ref.location.segment);
    assert_int_not_equal(samples[4].ref.location.segment, samples[5].ref.location.segment);
}

static void only_a_hint_reads_ahead(void **state)
{
    struct rig *rig = *state;
    struct sample sample = rig_store(rig, 1, 2 * MIB);

    faults.no_cache = true;
    assert_int_equal(rig_verify(rig, &sample, 0, 256 * KIB, 0), 0);
    assert_int_equal(faults.read.calls, 1);
    assert_int_equal(faults.read_ahead_bytes, 0);
    assert_int_equal(rig_verify(rig, &sample, 0, MIB, GIB), 0);
    assert_int_equal(faults.read_ahead_bytes, RUN_BYTES);
    /* The next read asks for nothing beyond the same run. */
    assert_int_equal(rig_verify(rig, &sample, MIB, MIB, GIB), 0);
    assert_int_equal(faults.read_ahead_bytes, 2 * RUN_BYTES - MIB);
    /* A read that overtakes others takes their bytes along, but none from before the shard. */
    sample.behind = GIB;
    assert_int_equal(rig_verify(rig, &sample, MIB, MIB, 0), 0);
    assert_int_equal(faults.read_ahead_bytes, 2 * RUN_BYTES + MIB);
}

static void neighbours_are_read_ahead_only_in_a_contiguous_shard(void **state)
{
    struct rig *rig = *state;
    struct sample sample = rig_store(rig, 1, MIB);

    for (int contiguous = 0; contiguous <= 1; contiguous++) {
        sample.contiguous = contiguous;
        for (uint64_t i = 0; i < TRAIL_REQUESTS_MIN; i++) {
            assert_int_equal(faults.read_ahead_bytes, 0);
            assert_int_equal(rig_verify(rig, &sample, i * 100 * KIB, 100 * KIB, 0), 0);
        }
    }
    assert_eventually(faults.read_ahead_bytes == MIB - TRAIL_REQUESTS_MIN * 100 * KIB);
}

static void waiting_for_other_reads_of_an_extent_does_not_make_a_drive_slow(void **state)
{
    struct rig *rig = *state;
    struct sample sample = rig_store(rig, 1, 2 * MIB);
    struct fanout *fanout = fanout_new(rig->peers);
    const int count = 5;

    faults.no_cache = faults.read.held = true;
    for (int i = 0; i < count; i++) {
        SCOPED(buffer) head = {0};

        shard_read_encode(&(struct shard_read){sample.ref.location, .size = KIB, .contiguous_bytes = 2 * MIB},
                          &head);
        fanout_start(fanout, &(struct peer_call){.node = RIG_NODE,
                                                 .method = SHARD_READ,
                                                 .deadline_ms = clock_monotonic_ms() + PATIENCE_MS,
                                                 .head = buffer_slice(&head)});
    }
    assert_eventually(faults.read.waiting == count);
    faults.clock_ahead_ms = 2 * SECOND_MS;
    faults.read.held = false;
    for (int i = 0; i < count; i++)
        assert_int_equal(await_result(fanout)->error.code, 0);
    fanout_free(fanout, STRAGGLERS_CANCEL);

    /* Undivided, each of them took the two seconds, and so would their mean. */
    drive_compare(rig->drive, NULL);
    assert_in_range(rig_health(rig).latencies.us[GAUGE_SMALL_READ], 1, rig_health(rig).latency_us * 3 / 4);
}

/* The drive then has clients for as long as the test takes. */
static struct sample store_as_a_client(struct rig *rig, size_t size)
{
    faults.clock_ahead_ms = 5 * MINUTE_MS;

    struct sample sample = rig_store(rig, 1, size);
    faults.clock_ahead_ms = 0;
    return sample;
}

static void beside_clients_a_background_read_goes_in_turns(void **state)
{
    struct rig *rig = *state;
    struct sample sample = store_as_a_client(rig, 4 * MIB);

    faults.no_cache = sample.background = true;
    assert_int_equal(rig_verify(rig, &sample, 0, 3 * MIB, 0), 0);
    assert_int_equal(faults.read_ahead_bytes, 3 * MIB);
    assert_in_range(faults.read.calls, 3 * MIB / OWED_TURN_BYTES + 1, 3 * MIB / TURN_BYTES + 1);
}

static void a_failed_write_back_fails_its_background_shard(void **state)
{
    struct rig *rig = *state;

    store_as_a_client(rig, KIB);
    for (int fails = 0; fails <= 1; fails++) {
        struct sample sample = sample_of(2, LONG_BYTES);

        sample.background = true;
        assert_int_equal(rig_write(rig, &sample, 0, LONG_BYTES - MIB, false), 0);
        if (fails)
            fault_fail_in(&faults.write_back, 1, EIO);
        assert_int_equal(rig_write(rig, &sample, LONG_BYTES - MIB, MIB, true), fails ? ERR_IO : 0);
        if (!fails)
            assert_int_equal(rig_verify(rig, &sample, 0, LONG_BYTES, 0), 0);
    }
}

static void only_a_shard_that_has_the_drive_to_itself_goes_to_the_device_piece_by_piece(void **state)
{
    struct rig *rig = *state;
    struct sample first = sample_of(1, 3 * MIB), second = sample_of(2, 3 * MIB);

    for (struct drive_health health = {.queued = 1}; health.queued > 0; clock_sleep_us(1000))
        drive_read_health(rig->drive, &health);
    faults.write_back_starts = 0;
    assert_int_equal(rig_write(rig, &first, 0, MIB, false), 0);
    assert_int_equal(faults.write_back_starts, 1);
    assert_int_equal(rig_write(rig, &second, 0, MIB, false), 0);
    assert_int_equal(rig_write(rig, &first, MIB, MIB, false), 0);
    assert_int_equal(faults.write_back_starts, 1);
}

static void only_a_shard_that_frees_space_gets_half_of_the_reserve(void **state)
{
    struct rig *rig = *state;
    struct sample sample = sample_of(1, KIB);

    faults.no_space = true;
    faults.free_bytes = TIB / 200 + MIB;
    assert_int_equal(rig_write(rig, &sample, 0, KIB, true), ERR_NO_SPACE);
    sample.frees_space = true;
    faults.free_bytes = TIB / 200;
    assert_int_equal(rig_write(rig, &sample, 0, KIB, true), ERR_NO_SPACE);
    faults.free_bytes = TIB / 200 + MIB;
    assert_int_equal(rig_write(rig, &sample, 0, KIB, true), 0);
}

static void a_seal_waits_for_the_calls_it_overtook(void **state)
{
    struct rig *rig = *state;
    struct sample sample = reserve(rig, 1, 3 * PIECE);
    struct fanout *fanout = fanout_new(rig->peers);

    rig_start_write(rig, fanout, &sample, 2 * PIECE, PIECE, true, 0);
    assert_int_equal(rig_write(rig, &sample, 0, PIECE, false), 0);
    assert_int_equal(rig_write(rig, &sample, 0, PIECE, false), 0);
    assert_null(fanout_wait(fanout, clock_monotonic_ms() + 100));
    assert_int_equal(faults.sync.calls, 0);
    assert_int_equal(rig_write(rig, &sample, PIECE, PIECE, false), 0);
    assert_int_equal(await_result(fanout)->error.code, 0);
    assert_int_equal(faults.sync.calls, 1);
    assert_int_equal(rig_verify(rig, &sample, 0, 3 * PIECE, 0), 0);
    assert_int_equal(rig_write(rig, &sample, 0, PIECE, false), ERR_NOT_FOUND);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

static void a_seal_with_a_gap_never_succeeds(void **state)
{
    struct rig *rig = *state;
    struct sample sample = reserve(rig, 1, 2 * PIECE);
    SCOPED(buffer) head = {0};
    struct error err;

    assert_int_equal(rig_write(rig, &sample, 0, PIECE, false), 0);
    assert_int_equal(rig_write(rig, &sample, PIECE + 1, PIECE - 1, false), 0);
    shard_write_encode(&(struct shard_write){.location = sample.ref.location, .seal = true}, &head);

    struct peer_call call = {.node = RIG_NODE,
                             .method = SHARD_WRITE,
                             .revision = 1,
                             .deadline_ms = clock_monotonic_ms() + 200,
                             .head = buffer_slice(&head)};
    assert_int_equal(peers_call(rig->peers, &call, NULL, &err), ERR_TIMEOUT);
    assert_int_equal(faults.sync.calls, 0);
}

static void writes_outside_the_shard_are_refused(void **state)
{
    struct rig *rig = *state;
    struct sample first = sample_of(1, 100);
    struct sample later = reserve(rig, 2, 4096);
    struct sample neighbour = rig_store(rig, 3, 100);

    assert_int_equal(rig_write(rig, &first, 1, 100, false), ERR_INVALID);
    assert_int_equal(rig_write(rig, &first, 0, 99, true), ERR_INVALID);
    assert_int_equal(rig_write(rig, &later, 0, 3 * 4096, false), ERR_INVALID);
    assert_int_equal(rig_verify(rig, &neighbour, 0, 100, 0), 0);
    first.ref.location.drive++;
    assert_int_equal(rig_write(rig, &first, 0, 100, true), ERR_UNAVAILABLE);
}

static void writers_share_a_sync_that_began_after_their_writes(void **state)
{
    struct rig *rig = *state;
    struct fanout *fanout = fanout_new(rig->peers);
    struct sample sample = sample_of(1, 1000);

    faults.sync.held = true;
    rig_start_write(rig, fanout, &sample, 0, 1000, true, 0);
    assert_eventually(faults.sync.waiting == 1);
    for (size_t i = 1; i <= 20; i++)
        rig_start_write(rig, fanout, &sample, 0, 1000, true, i);
    assert_eventually(rig_health(rig).counters.writes == 21);
    assert_null(fanout_wait(fanout, clock_monotonic_ms() + 100));
    faults.sync.held = false;
    for (size_t i = 0; i <= 20; i++)
        assert_int_equal(await_result(fanout)->error.code, 0);
    /* Two workers may have counted their writes and not yet joined the second sync. */
    assert_in_range(faults.sync.calls, 2, 4);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

static void an_error_fails_every_unacknowledged_shard_of_the_segment(void **state)
{
    struct rig *rig = *state;
    struct fault *kinds[] = {&faults.write, &faults.sync};

    for (size_t i = 0; i < 4; i++) {
        struct sample acknowledged = rig_store(rig, 1, 4096);
        struct sample bystander = reserve(rig, 2, 2000);
        struct sample victim = sample_of(3, 1000);
        uint64_t segment = acknowledged.ref.location.segment;

        assert_int_equal(rig_write(rig, &bystander, 0, 1000, false), 0);
        fault_fail_in(kinds[i % 2], 1, i < 2 ? EIO : ENOSPC);
        assert_int_equal(rig_write(rig, &victim, 0, 1000, true), i < 2 ? ERR_IO : ERR_NO_SPACE);
        assert_true(rig_write(rig, &bystander, 1000, 1000, true) < 0);
        assert_eventually(rig_data_bytes(rig, segment) == 2 * 4096);
        assert_int_equal(rig_verify(rig, &acknowledged, 0, 4096, 0), 0);
        assert_int_equal(rig_delete(rig, &acknowledged.ref), SHARD_GONE);
        assert_eventually(access(rig_segment_file(rig, segment), F_OK) < 0);
    }
}

static void a_failed_sync_also_fails_those_waiting_for_the_next(void **state)
{
    struct rig *rig = *state;
    struct fanout *fanout = fanout_new(rig->peers);
    struct sample sample = sample_of(1, 1000);

    faults.sync.held = true;
    fault_fail_in(&faults.sync, 1, EIO);
    rig_start_write(rig, fanout, &sample, 0, 1000, true, 0);
    assert_eventually(faults.sync.waiting == 1);
    rig_start_write(rig, fanout, &sample, 0, 1000, true, 1);
    assert_eventually(rig_health(rig).counters.writes == 2);
    faults.sync.held = false;
    assert_true(await_result(fanout)->error.code < 0);
    assert_true(await_result(fanout)->error.code < 0);
    assert_int_equal(faults.sync.calls, 1);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

static int write_nothing(struct job *job)
{
    return disk_write(DISK_CLOSED, 0, SLICE(""), SLICE(""), &job->error);
}

/* Calls from this node alone are too few for that. */
static void fill_write_lane(struct rig *rig)
{
    struct volume *volume = NULL;
    struct error err;

    assert_int_equal(drive_volume(rig->drive, &volume, &err), 0);
    faults.write.held = true;
    for (size_t i = 0; i < 2 + LANE_JOBS_MAX; i++)
        job_detach(volume_job_new(volume, sizeof(struct volume_job), write_nothing, volume_job_release),
                   LANE_WRITE);
    volume_unref(volume);
}

static void a_call_that_meets_a_full_queue_can_be_repeated(void **state)
{
    struct rig *rig = *state;
    struct sample sample = reserve(rig, 1, 2 * PIECE);

    assert_int_equal(rig_write(rig, &sample, 0, PIECE, false), 0);
    fill_write_lane(rig);
    assert_int_equal(rig_write(rig, &sample, PIECE, PIECE, true), ERR_BUSY);
    faults.write.held = false;
    assert_eventually(faults.write.calls > LANE_JOBS_MAX);
    assert_int_equal(rig_write(rig, &sample, PIECE, PIECE, true), 0);
    assert_int_equal(rig_verify(rig, &sample, 0, 2 * PIECE, 0), 0);
}

static void a_restart_ends_reservations(void **state)
{
    struct rig *rig = *state;
    struct sample sample = reserve(rig, 1, 100);

    rig_restart(rig);
    assert_int_equal(rig_write(rig, &sample, 0, 100, true), ERR_NOT_FOUND);
    assert_int_equal(rig_abandon(rig, &sample), 0);
    assert_int_equal(access(rig_segment_file(rig, sample.ref.location.segment), F_OK), -1);
}

static void a_write_that_outlasts_the_abandon_leaves_nothing(void **state)
{
    struct rig *rig = *state;
    struct fanout *fanout = fanout_new(rig->peers);
    struct sample sample = reserve(rig, 1, 2 * PIECE);

    faults.write.held = true;
    rig_start_write(rig, fanout, &sample, 0, PIECE, false, 0);
    assert_eventually(faults.write.waiting == 1);
    assert_int_equal(rig_abandon(rig, &sample), 0);
    faults.write.held = false;
    assert_int_equal(await_result(fanout)->error.code, ERR_NOT_FOUND);
    assert_eventually(rig_data_bytes(rig, sample.ref.location.segment) == 0);
    assert_int_equal(rig_write(rig, &sample, PIECE, PIECE, true), ERR_NOT_FOUND);
    assert_int_equal(rig_data_bytes(rig, sample.ref.location.segment), 0);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

static void a_first_call_can_be_abandoned_before_or_after_it_runs(void **state)
{
    struct rig *rig = *state;
    struct sample kept = sample_of(1, 4096);
    struct sample overtaken = kept;

    kept.attempt = 100;
    assert_int_equal(rig_write(rig, &kept, 0, 4096, true), 0);
    for (uint64_t attempt = 1; attempt <= 2; attempt++) {
        struct sample unanswered = sample_of(1, 4096);

        unanswered.attempt = attempt;
        assert_int_equal(rig_write(rig, (struct sample[]){unanswered}, 0, 4096, attempt == 1), 0);
        assert_int_equal(rig_abandon(rig, &unanswered), 0);
    }
    overtaken.attempt = 3;
    assert_int_equal(rig_abandon(rig, &overtaken), 0);
    assert_int_equal(rig_write(rig, &overtaken, 0, 4096, true), ERR_NOT_FOUND);
    assert_eventually(rig_data_bytes(rig, kept.ref.location.segment) == 2 * 4096);
    assert_int_equal(rig_verify(rig, &kept, 0, 4096, 0), 0);
}

static void an_idle_reservation_gives_its_space_back(void **state)
{
    struct rig *rig = *state;
    struct sample idle = reserve(rig, 1, 2 * PIECE);
    struct sample kept = reserve(rig, 2, 100);

    assert_int_equal(rig_write(rig, &idle, 0, PIECE, false), 0);
    faults.clock_ahead_ms = SHARD_IDLE_MS / 2;
    assert_int_equal(rig_write(rig, &kept, 0, 0, false), 0);
    faults.clock_ahead_ms = SHARD_IDLE_MS;
    assert_eventually(rig_health(rig).online && rig_data_bytes(rig, idle.ref.location.segment) == 0);
    assert_int_equal(rig_write(rig, &idle, PIECE, PIECE, true), ERR_NOT_FOUND);
    assert_int_equal(rig_write(rig, &kept, 0, 100, true), 0);
}

static void a_long_shard_has_its_segment_to_itself_while_there_are_enough(void **state)
{
    struct rig *rig = *state;
    uint64_t shared = reserve(rig, 1, LONG_BYTES - 1).ref.location.segment;
    struct sample first = reserve(rig, 2, LONG_BYTES);

    faults.no_holes = true; /* so that nothing is set aside */
    for (uint64_t i = 1; i < PRIVATE_TAILS_MAX; i++)
        assert_int_equal(reserve(rig, 3, LONG_BYTES).ref.location.segment, first.ref.location.segment + i);
    assert_int_equal(reserve(rig, 4, LONG_BYTES).ref.location.segment, shared);
    assert_int_equal(rig_write(rig, &first, 0, LONG_BYTES, true), 0);
    assert_int_equal(reserve(rig, 5, LONG_BYTES).ref.location.segment, first.ref.location.segment);
    assert_int_equal(rig_verify(rig, &first, 0, LONG_BYTES, 0), 0);
}

/* In pieces, as the huge one is. */
static struct sample store_long(struct rig *rig, uint8_t seed)
{
    struct sample sample = reserve(rig, seed, LONG_BYTES);

    assert_int_equal(rig_write(rig, &sample, 0, LONG_BYTES, true), 0);
    return sample;
}

static bool is_reserved(struct rig *rig, const struct sample *sample)
{
    struct volume *volume = NULL;
    struct error err;

    assert_int_equal(drive_volume(rig->drive, &volume, &err), 0);
    mutex_lock(&volume->lock);
    bool reserved = reservation_find(volume, &sample->ref.location) != NULL;
    mutex_unlock(&volume->lock);
    volume_unref(volume);
    return reserved;
}

static void a_full_segment_is_closed_and_a_huge_shard_gets_its_own(void **state)
{
    struct rig *rig = *state;
    struct sample before = store_long(rig, 1);

    faults.no_holes = true; /* so that no gigabyte is set aside */
    struct sample huge = reserve(rig, 2, GIB + 1);
    faults.no_holes = false;

    assert_int_equal(rig_abandon(rig, &huge), 0);
    assert_eventually(!is_reserved(rig, &huge));

    struct sample after = store_long(rig, 3);
    assert_true(before.ref.location.segment < huge.ref.location.segment);
    assert_true(huge.ref.location.segment < after.ref.location.segment);
    assert_int_equal(rig_delete(rig, &before.ref), SHARD_GONE);
    assert_eventually(count_entries(rig_file(rig, "segments")) == 2); /* with the counter */
    assert_int_equal(rig_verify(rig, &before, 0, 1, 0), ERR_NOT_FOUND);
}

static void copy_header_block(struct rig *rig, const struct shard_location *from, uint64_t to)
{
    int file = open(rig_segment_file(rig, from->segment), O_RDWR);
    uint8_t block[SHARD_HEADER_BYTES];

    assert_int_equal(pread(file, block, sizeof block, (off_t)from->offset), sizeof block);
    assert_int_equal(pwrite(file, block, sizeof block, (off_t)to), sizeof block);
    close(file);
}

static void a_delete_touches_only_the_shard_it_names(void **state)
{
    struct rig *rig = *state;
    struct sample left = rig_store(rig, 1, 4096);
    struct sample doomed = rig_store(rig, 2, 9000);
    struct sample right = rig_store(rig, 3, 4096);
    struct shard_ref wrong = {.location = doomed.ref.location, .blob_id = {9}};

    assert_int_equal(rig_delete(rig, &wrong), SHARD_FOREIGN);
    assert_int_equal(rig_verify(rig, &doomed, 0, 9000, 0), 0);

    /* Users' bytes that look like a header. */
    wrong = doomed.ref;
    wrong.location.offset += 2 * SHARD_HEADER_BYTES;
    copy_header_block(rig, &doomed.ref.location, wrong.location.offset);
    assert_int_equal(rig_delete(rig, &wrong), SHARD_FOREIGN);

    fault_fail_in(&faults.read, 1, EIO);
    assert_int_equal(rig_delete(rig, &doomed.ref), SHARD_REMAINS);
    assert_int_equal(rig_delete(rig, &doomed.ref), SHARD_GONE);
    assert_int_equal(rig_delete(rig, &doomed.ref), SHARD_GONE);
    assert_int_equal(rig_data_bytes(rig, doomed.ref.location.segment), 4 * 4096);
    assert_int_equal(rig_verify(rig, &left, 0, 4096, 0), 0);
    assert_int_equal(rig_verify(rig, &right, 0, 4096, 0), 0);
}

/* Stores a real shard of three blocks, and spoils its header and the first of them. */
static struct sample store_rotten(struct rig *rig, uint64_t salt, uint8_t rot)
{
    static uint8_t bytes[SHARD_HEADER_BYTES + 3 * FRAME_BYTES];
    struct sample sample = rig_store(rig, 1, 3 * FRAME_BYTES);
    struct blob_layout *layout = &sample.header.layout;
    SCOPED(buffer) encoded = {0};
    struct geometry geometry;
    struct error err;

    layout->size = layout->stored_size = 3 * BLOCK_BYTES * layout->k;
    layout->salt = salt;
    schema_encode(&blob_layout_schema, layout, &encoded);
    sample.ref.layout = arena_copy(&rig->arena, buffer_slice(&encoded));
    assert_int_equal(layout_geometry(layout, &geometry, &err), 0);

    struct stripe stripe = geometry_stripe(&geometry, 0);
    int file = open(rig_segment_file(rig, sample.ref.location.segment), O_RDWR);

    memset(bytes, rot, sizeof bytes);
    for (uint32_t block = 1; block < 3; block++)
        frame_seal(&geometry, &stripe, 5, block, bytes + SHARD_HEADER_BYTES + block * FRAME_BYTES);
    assert_int_equal(pwrite(file, bytes, sizeof bytes, (off_t)sample.ref.location.offset), sizeof bytes);
    close(file);
    return sample;
}

static void a_shard_whose_header_is_lost_is_deleted_only_if_its_data_tells_it(void **state)
{
    struct rig *rig = *state;
    struct sample garbled = store_rotten(rig, 1, 0xff);
    struct sample zeroed = store_rotten(rig, 2, 0);
    struct sample unreadable = store_rotten(rig, 3, 0xff);
    struct sample neighbour = rig_store(rig, 2, 4096);
    uint64_t segment = neighbour.ref.location.segment;
    uint64_t before = rig_data_bytes(rig, segment);
    struct shard_ref wrong = garbled.ref;

    wrong.layout = zeroed.ref.layout;
    assert_int_equal(rig_delete(rig, &wrong), SHARD_FOREIGN);
    wrong = garbled.ref;
    wrong.location.offset += SHARD_HEADER_BYTES;
    assert_int_equal(rig_delete(rig, &wrong), SHARD_FOREIGN);
    assert_int_equal(rig_data_bytes(rig, segment), before);

    assert_int_equal(rig_delete(rig, &garbled.ref), SHARD_GONE);
    assert_int_equal(rig_delete(rig, &zeroed.ref), SHARD_GONE);
    fault_fail_in(&faults.read, 1, EIO);
    assert_int_equal(rig_delete(rig, &unreadable.ref), SHARD_GONE);
    assert_int_equal(rig_data_bytes(rig, segment), 2 * 4096);
    assert_int_equal(rig_verify(rig, &neighbour, 0, 4096, 0), 0);
}

static void an_unknown_critical_field_forbids_deleting(void **state)
{
    struct rig *rig = *state;
    struct sample sample = sample_of(1, 100);
    SCOPED(buffer) field = {0};

    field_put_uint(&field, 99 | FIELD_CRITICAL, 1);
    sample.header.unknown.raw = buffer_slice(&field);
    assert_int_equal(rig_write(rig, &sample, 0, 100, true), 0);
    assert_int_equal(rig_delete(rig, &sample.ref), SHARD_REMAINS);
    assert_int_equal(rig_verify(rig, &sample, 0, 100, 0), 0);
}

static void a_batch_of_deletes_answers_for_each_shard_in_order(void **state)
{
    struct rig *rig = *state;
    struct shard_ref shards[4];
    enum shard_fate fates[4];
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    struct error err;

    for (uint8_t i = 0; i < 4; i++)
        shards[3 - i] = rig_store(rig, i, 100).ref;
    shards[0].blob_id[5] = 1;
    shards[1].location.drive++;
    shard_delete_encode(shards, 4, &head);
    assert_int_equal(rig_call(rig, SHARD_DELETE, &head, &reply), 0);
    assert_int_equal(shard_delete_parse_reply(buffer_slice(&reply), fates, 4, &err), 0);
    assert_memory_equal(fates, ((enum shard_fate[]){SHARD_FOREIGN, SHARD_REMAINS, SHARD_GONE, SHARD_GONE}),
                        sizeof fates);
}

static struct shard_page list_page(struct rig *rig, const struct shard_location *from)
{
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    struct shard_page page;
    struct error err;

    shard_list_encode(from, &head);
    assert_int_equal(rig_call(rig, SHARD_LIST, &head, &reply), 0);
    assert_int_equal(shard_list_parse_reply(buffer_slice(&reply), &rig->arena, &page, &err), 0);
    return page;
}

static void a_listing_passes_holes_and_damage_and_pages(void **state)
{
    struct rig *rig = *state;
    struct sample deleted = rig_store(rig, 1, 9000);
    struct sample damaged = rig_store(rig, 2, 9000);
    struct shard_location from = deleted.ref.location;
    size_t listed = 0;

    copy_header_block(rig, &deleted.ref.location, damaged.ref.location.offset);
    assert_int_equal(rig_delete(rig, &deleted.ref), SHARD_GONE);
    struct sample sealed = rig_store(rig, 3, 9000);
    for (size_t i = 0; i < 300; i++)
        reserve(rig, 4, 5000);

    for (bool more = true; more;) {
        struct shard_page page = list_page(rig, &from);

        for (size_t i = 0; i < page.shards.count; i++, listed++) {
            const struct listed_shard *shard = &page.shards.items[i];

            assert_int_equal(shard->writing, listed > 0);
            assert_int_equal(shard->offset == sealed.ref.location.offset, listed == 0);
            assert_true(slice_is(shard->header.owner.key, "some/key"));
        }
        more = page.more;
        from.offset = page.next_offset;
    }
    assert_int_equal(listed, 301);
}

static void segments_are_listed_in_order(void **state)
{
    struct rig *rig = *state;
    uint64_t small = rig_store(rig, 1, 100).ref.location.segment;
    uint64_t large = rig_store(rig, 2, MIB).ref.location.segment;
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    struct segment_page page;
    struct error err;

    shard_segments_encode(RIG_DRIVE, 0, &head);
    assert_int_equal(rig_call(rig, SHARD_SEGMENTS, &head, &reply), 0);
    assert_int_equal(shard_segments_parse_reply(buffer_slice(&reply), &rig->arena, &page, &err), 0);
    assert_int_equal(page.segments.count, 2);
    assert_memory_equal(page.segments.items, ((uint64_t[]){small, large}), 2 * sizeof small);
    assert_false(page.more);
}

static void small_reads_pass_stuck_writes_and_a_stall_fails_at_once(void **state)
{
    struct rig *rig = *state;
    struct fanout *fanout = fanout_new(rig->peers);
    struct sample stored = rig_store(rig, 1, 100);
    struct sample large = sample_of(2, MIB);

    faults.no_cache = true;
    faults.write.held = true;
    for (size_t i = 0; i < 8; i++)
        rig_start_write(rig, fanout, &large, 0, MIB, true, i);
    assert_eventually(faults.write.waiting == 2);
    assert_int_equal(rig_verify(rig, &stored, 0, 100, 0), 0);

    faults.clock_ahead_ms = 11 * SECOND_MS;
    assert_true(rig_health(rig).stalled);
    assert_false(rig_health(rig).online);
    assert_int_equal(rig_verify(rig, &stored, 0, 100, 0), ERR_UNAVAILABLE);
    for (size_t i = 0; i < 8; i++)
        assert_int_equal(await_result(fanout)->error.code, ERR_UNAVAILABLE);

    /* What the two stuck workers go on to write was given up. */
    faults.write.held = false;
    assert_eventually(rig_health(rig).counters.writes == 3);
    assert_eventually(rig_data_bytes(rig, stored.ref.location.segment + 1) == 0);
    assert_eventually(rig_health(rig).online);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

static int probe(struct rig *rig)
{
    SCOPED(buffer) head = {0};

    shard_probe_encode(RIG_DRIVE, &head);
    return rig_call(rig, SHARD_PROBE, &head, NULL);
}

static void a_probe_tells_of_a_call_that_hangs(void **state)
{
    struct rig *rig = *state;
    struct fanout *fanout = fanout_new(rig->peers);
    struct sample sample = sample_of(1, 1000);

    drive_compare(rig->drive, &(struct drive_latencies){0});
    assert_int_equal(probe(rig), 0);
    faults.sync.held = true;
    rig_start_write(rig, fanout, &sample, 0, 1000, true, 0);
    assert_eventually(faults.sync.waiting == 1);
    faults.clock_ahead_ms = 1300;
    assert_int_equal(probe(rig), ERR_UNAVAILABLE);
    faults.sync.held = false;
    assert_eventually(probe(rig) == 0);
    fanout_free(fanout, STRAGGLERS_CANCEL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(shards_of_every_size_read_back),
        RIG_TEST(only_a_hint_reads_ahead),
        RIG_TEST(waiting_for_other_reads_of_an_extent_does_not_make_a_drive_slow),
        RIG_TEST(only_a_shard_that_frees_space_gets_half_of_the_reserve),
        RIG_TEST(neighbours_are_read_ahead_only_in_a_contiguous_shard),
        RIG_TEST(beside_clients_a_background_read_goes_in_turns),
        RIG_TEST(only_a_shard_that_has_the_drive_to_itself_goes_to_the_device_piece_by_piece),
        RIG_TEST(a_failed_write_back_fails_its_background_shard),
        RIG_TEST(a_seal_waits_for_the_calls_it_overtook),
        RIG_TEST(a_seal_with_a_gap_never_succeeds),
        RIG_TEST(writes_outside_the_shard_are_refused),
        RIG_TEST(writers_share_a_sync_that_began_after_their_writes),
        RIG_TEST(an_error_fails_every_unacknowledged_shard_of_the_segment),
        RIG_TEST(a_failed_sync_also_fails_those_waiting_for_the_next),
        RIG_TEST(a_call_that_meets_a_full_queue_can_be_repeated),
        RIG_TEST(a_restart_ends_reservations),
        RIG_TEST(a_write_that_outlasts_the_abandon_leaves_nothing),
        RIG_TEST(a_first_call_can_be_abandoned_before_or_after_it_runs),
        RIG_TEST(an_idle_reservation_gives_its_space_back),
        RIG_TEST(a_long_shard_has_its_segment_to_itself_while_there_are_enough),
        RIG_TEST(a_full_segment_is_closed_and_a_huge_shard_gets_its_own),
        RIG_TEST(a_delete_touches_only_the_shard_it_names),
        RIG_TEST(a_shard_whose_header_is_lost_is_deleted_only_if_its_data_tells_it),
        RIG_TEST(an_unknown_critical_field_forbids_deleting),
        RIG_TEST(a_batch_of_deletes_answers_for_each_shard_in_order),
        RIG_TEST(a_listing_passes_holes_and_damage_and_pages),
        RIG_TEST(segments_are_listed_in_order),
        RIG_TEST(small_reads_pass_stuck_writes_and_a_stall_fails_at_once),
        RIG_TEST(a_probe_tells_of_a_call_that_hangs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
