#include "tests/unit/drive/rig.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/drive/disk.h"
#include "tests/unit/folders.h"

struct faults faults;

/* ---- Faults: the linker sends the drive's calls here ---- */

#define WRAP(function) __typeof__(function) __real_##function, __wrap_##function
WRAP(disk_write);
WRAP(disk_write_back);
WRAP(disk_start_write_back);
WRAP(disk_sync);
WRAP(disk_read);
WRAP(disk_read_cached);
WRAP(disk_read_ahead);
WRAP(disk_space);
WRAP(fallocate);
WRAP(clock_monotonic_us);

void fault_fail_in(struct fault *fault, int calls, int errnum)
{
    fault->errnum = errnum;
    fault->fail_at = fault->calls + calls;
}

static int strike(struct fault *fault, struct error *err)
{
    int call = ++fault->calls;

    fault->waiting++;
    while (fault->held)
        clock_sleep_us(1000);
    fault->waiting--;
    return call == fault->fail_at ? error_set_errno(err, fault->errnum, "injected") : 0;
}

int __wrap_disk_write(int file, uint64_t offset, struct slice first, struct slice second, struct error *err)
{
    return strike(&faults.write, err) < 0 ? err->code : __real_disk_write(file, offset, first, second, err);
}

int __wrap_disk_write_back(int file, uint64_t offset, uint64_t size, struct error *err)
{
    return strike(&faults.write_back, err) < 0 ? err->code : __real_disk_write_back(file, offset, size, err);
}

void __wrap_disk_start_write_back(int file, uint64_t offset, uint64_t size)
{
    faults.write_back_starts++;
    __real_disk_start_write_back(file, offset, size);
}

int __wrap_disk_sync(int file, struct error *err)
{
    return strike(&faults.sync, err) < 0 ? err->code : __real_disk_sync(file, err);
}

int __wrap_disk_read(int file, uint64_t offset, uint8_t *out, size_t size, size_t *got, struct error *err)
{
    return strike(&faults.read, err) < 0 ? err->code : __real_disk_read(file, offset, out, size, got, err);
}

bool __wrap_disk_read_cached(int file, uint64_t offset, uint8_t *out, size_t size)
{
    return !faults.no_cache && __real_disk_read_cached(file, offset, out, size);
}

void __wrap_disk_read_ahead(int file, uint64_t offset, uint64_t size)
{
    faults.read_ahead_bytes += size;
    __real_disk_read_ahead(file, offset, size);
}

int __wrap_disk_space(int folder, struct disk_space *out, struct error *err)
{
    if (!faults.no_space)
        return __real_disk_space(folder, out, err);
    *out = (struct disk_space){.total_bytes = TIB, .free_bytes = faults.free_bytes ? faults.free_bytes : GIB};
    return 0;
}

int __wrap_fallocate(int file, int mode, off_t offset, off_t size)
{
    if (!faults.no_holes)
        return __real_fallocate(file, mode, offset, size);
    errno = EOPNOTSUPP;
    return -1;
}

int64_t __wrap_clock_monotonic_us(void)
{
    return __real_clock_monotonic_us() + faults.clock_ahead_ms * 1000;
}

/* ---- The folder ---- */

static uint64_t fixed_revision(void *context)
{
    (void)context;
    return 1;
}

static void start(struct rig *rig)
{
    struct peer_options options = {
        .self = RIG_NODE, .secret = SLICE("a test's"), .memory_bytes = 256 * MIB, .revision = fixed_revision};
    struct error err;

    assert_int_equal(peers_new(&options, &rig->peers, &err), 0);
    assert_int_equal(drive_open(rig->path, &rig->drive, &err), 0);
    rig->drives = drives_new(rig->peers);
    drives_attach(rig->drives, RIG_DRIVE, rig->drive);
}

static void stop(struct rig *rig)
{
    peers_stop(rig->peers);
    drives_free(rig->drives);
    drive_close(rig->drive);
    peers_free(rig->peers);
}

void rig_restart(struct rig *rig)
{
    stop(rig);
    start(rig);
}

int rig_setup(void **state)
{
    struct rig *rig = NEW(struct rig);
    const char *parent = getenv("TMPDIR");
    struct error err;

    memset(&faults, 0, sizeof faults);
    rig->root = arena_printf(&rig->arena, "%s/tarn-drive-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(rig->root));
    rig->path = arena_printf(&rig->arena, "%s/drive", rig->root);
    rig->pool = pool_new(256 * MIB);
    assert_int_equal(drive_format(rig->path, SLICE("first label"), &err), 0);
    start(rig);
    *state = rig;
    return 0;
}

void remove_tree(const char *path)
{
    assert_int_equal(remove_all(path), 0);
}

int rig_teardown(void **state)
{
    struct rig *rig = *state;

    faults.write.held = faults.sync.held = faults.read.held = false;
    faults.clock_ahead_ms = 0;
    stop(rig);
    assert_int_equal(pool_bytes_used(rig->pool), 0);
    pool_free(rig->pool);
    remove_tree(rig->root);
    arena_release(&rig->arena);
    free(rig);
    return 0;
}

struct drive_health rig_health(struct rig *rig)
{
    struct drive_health health;

    drive_check(rig->drive, &health);
    return health;
}

const char *rig_file(struct rig *rig, const char *name)
{
    return arena_printf(&rig->arena, "%s/%s", rig->path, name);
}

const char *rig_segment_file(struct rig *rig, uint64_t segment)
{
    return arena_printf(&rig->arena, "%s/segments/%010" PRIu64, rig->path, segment);
}

size_t count_entries(const char *path)
{
    DIR *listing = opendir(path);
    size_t count = 0;

    assert_non_null(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count - 2;
}

uint64_t rig_data_bytes(struct rig *rig, uint64_t segment)
{
    int file = open(rig_segment_file(rig, segment), O_RDONLY);
    uint64_t total = 0;

    if (file < 0)
        return 0;
    for (off_t at = lseek(file, 0, SEEK_DATA); at >= 0; at = lseek(file, at, SEEK_DATA)) {
        off_t hole = lseek(file, at, SEEK_HOLE);

        total += (uint64_t)(hole - at);
        at = hole;
    }
    close(file);
    return total;
}

/* ---- Calls ---- */

struct sample sample_of(uint8_t seed, uint64_t data_bytes)
{
    return (struct sample){
        .header = {.layout = {.id = {seed},
                              .codec = CODEC_CAUCHY_RS,
                              .k = 4,
                              .m = 2,
                              .unit_bytes = MIB,
                              .checksum = CHECKSUM_CRC32C_32K},
                   .owner = {.bucket = 3, .key = SLICE("some/key")},
                   .index = 5,
                   .data_bytes = data_bytes},
        .ref = {.location.drive = RIG_DRIVE, .blob_id = {seed}},
    };
}

/* Never 0, so that no hole passes for data. */
static uint8_t byte_at(const struct sample *sample, uint64_t offset)
{
    return (uint8_t)((offset * 31 + offset / 4093 + sample->header.layout.id[0]) % 251 + 1);
}

static struct peer_call call_of(uint8_t method, const struct buffer *head)
{
    return (struct peer_call){.node = RIG_NODE,
                              .method = method,
                              .revision = 1,
                              .deadline_ms = clock_monotonic_ms() + PATIENCE_MS,
                              .head = buffer_slice(head)};
}

const struct peer_result *await_result(struct fanout *fanout)
{
    const struct peer_result *result = fanout_wait(fanout, clock_monotonic_ms() + 2 * PATIENCE_MS);

    assert_non_null(result);
    return result;
}

void rig_start_write(struct rig *rig, struct fanout *fanout, const struct sample *sample, uint64_t offset,
                     size_t size, bool seal, size_t tag)
{
    const struct shard_location *location = &sample->ref.location;
    SCOPED(buffer) head = {0};
    struct error err;

    shard_write_encode(&(struct shard_write){*location, location->segment ? NULL : &sample->header, offset,
                                             seal, sample->attempt, sample->background, sample->frees_space},
                       &head);

    struct peer_call call = call_of(SHARD_WRITE, &head);
    call.tag = tag;
    if (size > 0) {
        assert_int_equal(pool_take(rig->pool, size, 0, &call.bulk_owner, &err), 0);
        for (size_t i = 0; i < size; i++)
            call.bulk_owner->data[i] = byte_at(sample, offset + i);
        call.bulk = slice_of(call.bulk_owner->data, size);
    }
    fanout_start(fanout, &call);
    chunk_unref(call.bulk_owner);
}

int rig_write(struct rig *rig, struct sample *sample, uint64_t offset, size_t size, bool seal)
{
    struct fanout *fanout = fanout_new(rig->peers);
    struct error err;

    rig_start_write(rig, fanout, sample, offset, size, seal, 0);

    const struct peer_result *result = await_result(fanout);
    int code = result->error.code;
    if (code == 0)
        assert_int_equal(shard_write_parse_reply(result->head, &sample->ref.location, &err), 0);
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return code;
}

struct sample rig_store(struct rig *rig, uint8_t seed, size_t size)
{
    struct sample sample = sample_of(seed, size);

    assert_int_equal(rig_write(rig, &sample, 0, size, true), 0);
    return sample;
}

int rig_call(struct rig *rig, uint8_t method, struct buffer *head, struct buffer *reply)
{
    struct peer_call call = call_of(method, head);
    struct error err;

    return peers_call(rig->peers, &call, reply, &err);
}

int rig_abandon(struct rig *rig, const struct sample *sample)
{
    SCOPED(buffer) head = {0};

    shard_abandon_encode(&sample->ref, sample->ref.location.segment ? 0 : sample->attempt, &head);
    return rig_call(rig, SHARD_ABANDON, &head, NULL);
}

enum shard_fate rig_delete(struct rig *rig, const struct shard_ref *shard)
{
    SCOPED(buffer) head = {0};
    SCOPED(buffer) reply = {0};
    enum shard_fate fate = SHARD_REMAINS;
    struct error err;

    shard_delete_encode(shard, 1, &head);
    assert_int_equal(rig_call(rig, SHARD_DELETE, &head, &reply), 0);
    assert_int_equal(shard_delete_parse_reply(buffer_slice(&reply), &fate, 1, &err), 0);
    return fate;
}

int rig_verify(struct rig *rig, const struct sample *sample, uint64_t offset, uint64_t size, uint64_t ahead)
{
    struct fanout *fanout = fanout_new(rig->peers);
    SCOPED(buffer) head = {0};

    shard_read_encode(&(struct shard_read){sample->ref.location, offset, size, ahead, sample->behind,
                                           sample->contiguous ? sample->header.data_bytes : 0,
                                           sample->background},
                      &head);

    struct peer_call call = call_of(SHARD_READ, &head);
    fanout_start(fanout, &call);

    const struct peer_result *result = await_result(fanout);
    int code = result->error.code;
    if (code == 0)
        assert_int_equal(result->bulk.size, size);
    for (size_t i = 0; code == 0 && i < size; i++)
        if (result->bulk.data[i] != byte_at(sample, offset + i))
            code = ERR_CORRUPT;
    fanout_free(fanout, STRAGGLERS_CANCEL);
    return code;
}
