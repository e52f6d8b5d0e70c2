/* rig.h - a real drive in a temporary folder, reached through real peer calls, with faults on demand. */
#ifndef TARN_TESTS_DRIVE_RIG_H
#define TARN_TESTS_DRIVE_RIG_H

#include <stdatomic.h>

#include "tests/unit/unit.h"

#include "tarn/drive.h"
#include "tarn/shard_calls.h"

#define RIG_NODE 1
#define RIG_DRIVE 7
#define PATIENCE_MS (60 * SECOND_MS)

/* Polls. */
#define assert_eventually(condition)                                 \
    for (int tries = 0; !(condition); tries++, clock_sleep_us(2000)) \
    assert_true(tries < 30000)

/* One kind of system call. While `held` is set, each call waits. */
struct fault {
    atomic_int calls;
    atomic_int fail_at; /* the value of `calls` that fails */
    atomic_int errnum;
    atomic_bool held;
    atomic_int waiting;
};

struct faults {
    struct fault write, write_back, sync, read;
    atomic_bool no_holes, no_cache, no_space;
    atomic_ullong free_bytes; /* of a TiB, with no_space; 0: a GiB */
    atomic_llong clock_ahead_ms;
    atomic_ullong read_ahead_bytes, write_back_starts;
};

extern struct faults faults;

void fault_fail_in(struct fault *fault, int calls, int errnum);

struct rig {
    struct arena arena;
    char *root, *path;
    struct pool *pool;
    struct peers *peers;
    struct drives *drives;
    struct drive *drive;
};

int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)
void rig_restart(struct rig *rig);
struct drive_health rig_health(struct rig *rig);
const char *rig_file(struct rig *rig, const char *name);
const char *rig_segment_file(struct rig *rig, uint64_t segment);
void remove_tree(const char *path);
size_t count_entries(const char *path);
/* The bytes of the segment that are not in holes. */
uint64_t rig_data_bytes(struct rig *rig, uint64_t segment);

/* A shard whose bytes follow from its seed. */
struct sample {
    struct shard_header header;
    struct shard_ref ref;
    /* For its calls. */
    uint64_t attempt, behind;
    bool contiguous, background, frees_space;
};

struct sample sample_of(uint8_t seed, uint64_t data_bytes);

/* Starts a write, which is the first if the sample has no location yet. */
void rig_start_write(struct rig *rig, struct fanout *fanout, const struct sample *sample, uint64_t offset,
                     size_t size, bool seal, size_t tag);
/* These return the call's code. */
int rig_call(struct rig *rig, uint8_t method, struct buffer *head, struct buffer *reply);
int rig_write(struct rig *rig, struct sample *sample, uint64_t offset, size_t size, bool seal);
int rig_abandon(struct rig *rig, const struct sample *sample);
/* ERR_CORRUPT also for bytes that are not the sample's. */
int rig_verify(struct rig *rig, const struct sample *sample, uint64_t offset, uint64_t size, uint64_t ahead);
/* Writes it in one call. */
struct sample rig_store(struct rig *rig, uint8_t seed, size_t size);
enum shard_fate rig_delete(struct rig *rig, const struct shard_ref *shard);
const struct peer_result *await_result(struct fanout *fanout);

#endif
