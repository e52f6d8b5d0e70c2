/* test_blob_cluster.c - blobs on a real single node, with six drives in a temporary folder. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tarn/shard_calls.h"
#include "tests/unit/blob/sample.h"
#include "tests/unit/single_node.h"

#define DRIVES 6
#define STRIPED ((struct profile){4, 2})
#define COPIES ((struct profile){1, 2})

static struct single_node node;
static struct cluster *cluster;
static struct session session;
static struct error err;

static void start_node(void)
{
    assert_ok(cluster_open(&node.options, &cluster, &err));
    assert_ok(cluster_start(cluster, &err));
    session_init(&session, cluster);
}

static void stop_node(void)
{
    session_release(&session);
    cluster_stop(cluster);
    cluster_free(cluster);
}

static int setup(void **state)
{
    (void)state;
    single_node_init(&node, DRIVES);
    start_node();
    return 0;
}

static int teardown(void **state)
{
    (void)state;
    stop_node();
    return single_node_remove(&node);
}

static const char *drive_path(const struct blob *blob, uint32_t shard)
{
    return arena_string(&node.arena, catalog_drive(session.catalog, blob->shards[shard].drive)->path);
}

static void flip_byte(const struct blob *blob, uint32_t shard, uint64_t at)
{
    const char *path = arena_printf(&node.arena, "%s/segments/%010llu", drive_path(blob, shard),
                                    (unsigned long long)blob->shards[shard].segment);
    off_t offset = (off_t)(blob->shards[shard].offset + SHARD_HEADER_BYTES + at);
    int file = open(path, O_RDWR);
    uint8_t byte = 0;

    assert_true(file >= 0);
    assert_int_equal(pread(file, &byte, 1, offset), 1);
    byte ^= 0x20;
    assert_int_equal(pwrite(file, &byte, 1, offset), 1);
    close(file);
}

/* Through its encoding, as a record would hold it. */
static struct blob write_blob(struct profile profile, uint64_t size)
{
    struct blob blob = sample_write(&session, &node.arena, profile, size);
    SCOPED(buffer) encoded = {0};

    assert_false(blob_is_degraded(&blob));
    blob_encode(&blob, &encoded);
    blob = (struct blob){0};
    assert_ok(blob_decode(arena_copy(&node.arena, buffer_slice(&encoded)), &node.arena, &blob, &err));
    return blob;
}

static int read_all(const struct blob *blob)
{
    return sample_read(&session, blob, 0, blob->layout.size, &err);
}

static void blobs_survive_a_restart_with_two_drives_lost(void **state)
{
    const uint64_t sizes[] = {1, BLOCK_BYTES + 1, MIB, 4 * MIB - 1, 4 * MIB + 1, 13 * MIB};
    struct blob blobs[2 * COUNT_OF(sizes)];

    (void)state;
    for (size_t i = 0; i < COUNT_OF(blobs); i++) {
        blobs[i] = write_blob(i % 2 ? COPIES : STRIPED, sizes[i / 2]);
        assert_int_equal(read_all(&blobs[i]), 0);
    }
    stop_node();
    assert_int_equal(empty_folder(node.drive_paths[1]), 0);
    assert_int_equal(empty_folder(node.drive_paths[4]), 0);
    start_node();
    for (size_t i = 0; i < COUNT_OF(blobs); i++)
        assert_ok(read_all(&blobs[i]));
}

static void flipped_bytes_are_read_around_and_rebuilt(void **state)
{
    struct blob blob = write_blob(STRIPED, 9 * MIB);
    struct blob_rebuild rebuild = {0};

    (void)state;
    for (uint32_t shard = 0; shard < DRIVES; shard++) {
        flip_byte(&blob, shard, (30 + shard / 2) * FRAME_BYTES + sample_below(FRAME_BYTES));
        assert_int_equal(blob_verify_shard(&session, &blob, shard, &err), ERR_CORRUPT);
        rebuild.drives[shard] = blob.shards[shard].drive;
    }
    assert_int_equal(read_all(&blob), 1);

    struct blob rebuilt = {.layout = blob.layout, .shards = rebuild.shards};

    assert_ok(blob_rebuild(&session, &sample_owner, &blob, &rebuild, &err));
    flip_byte(&blob, 5, 30 * FRAME_BYTES);
    assert_int_equal(read_all(&blob), ERR_CORRUPT);

    assert_int_equal(blob_delete(&session, &blob), 0);
    assert_int_equal(read_all(&blob), ERR_CORRUPT);
    for (uint32_t shard = 0; shard < DRIVES; shard++)
        assert_ok(blob_verify_shard(&session, &rebuilt, shard, &err));
    assert_int_equal(read_all(&rebuilt), 0);
}

static void an_encoding_keeps_unknown_fields_and_refuses_damage(void **state)
{
    struct blob blob = write_blob(STRIPED, 1000);
    SCOPED(buffer) first = {0};
    SCOPED(buffer) second = {0};

    (void)state;
    blob_encode(&blob, &first);
    for (size_t size = 0; size < first.size; size++)
        assert_true(blob_decode(slice_of(first.data, size), &node.arena, &blob, &err) < 0);

    field_put_uint(&first, 99 | FIELD_CRITICAL, 1);
    assert_ok(blob_decode(buffer_slice(&first), &node.arena, &blob, &err));
    blob_encode(&blob, &second);
    assert_true(slice_equal(buffer_slice(&first), buffer_slice(&second)));
    assert_int_equal(blob_delete(&session, &blob), mask_range(0, DRIVES));
    assert_int_equal(read_all(&blob), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(blobs_survive_a_restart_with_two_drives_lost, setup, teardown),
        cmocka_unit_test_setup_teardown(flipped_bytes_are_read_around_and_rebuilt, setup, teardown),
        cmocka_unit_test_setup_teardown(an_encoding_keeps_unknown_fields_and_refuses_damage, setup, teardown),
    };

    sample_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
