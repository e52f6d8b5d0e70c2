/* The encodings of shard headers and shard calls. */

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/drive/disk.h"
#include "server/drive/header.h"
#include "server/drive/messages.h"
#include "tests/unit/folders.h"
#include "tests/unit/stored_bytes.h"

static const uint8_t key[HEADER_KEY_BYTES] = {1, 2, 3};

static const struct shard_header example = {
    .layout = {{0xaa},
               CODEC_CAUCHY_RS,
               8,
               4,
               MIB,
               CHECKSUM_CRC32C_32K,
               5,
               TRANSFORM_NONE,
               300,
               300,
               false,
               {{0}, 0, 0}},
    .owner = {.bucket = 2,
              .key = {(const uint8_t *)"k\0y", 3},
              .upload = {(const uint8_t *)"u", 1},
              .part = 7},
    .index = 11,
    .data_bytes = 42,
    .expiry_us = 9,
};

static int decode(const struct shard_header *header)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) bytes = {0};
    struct shard_header decoded;
    struct error err;

    schema_encode(&shard_header_schema, header, &bytes);
    return schema_decode(&shard_header_schema, buffer_slice(&bytes), &arena, &decoded, &err);
}

static void the_stored_bytes_never_change(void **state)
{
    SCOPED(buffer) bytes = {0};

    (void)state;
    schema_encode(&shard_header_schema, &example, &bytes);
    assert_stored(buffer_slice(&bytes),
                  "05260510aa00000000000000000000000000000008010c0810041480804018011c0524ac0228ac02"
                  "090c040209036b00790d017510070c0b102a1409");
    bytes.size = 0;
    schema_encode(&shard_header_schema, &(struct shard_header){0}, &bytes);
    assert_stored(buffer_slice(&bytes), "05120510000000000000000000000000000000000900");
}

static void assert_file(int folder, const char *name, const char *hex)
{
    SCOPED(buffer) bytes = {0};
    struct error err;

    assert_int_equal(disk_load(folder, name, KIB, &bytes, &err), 0);
    assert_stored(buffer_slice(&bytes), hex);
}

static void nor_do_those_of_the_identity_and_the_counter(void **state)
{
    char path[] = "/tmp/tarn-codecs-XXXXXX";
    int folder = open(mkdtemp(path), O_RDONLY | O_DIRECTORY);
    struct identity identity = {.drive.uuid = {1}, .key = {2}, SLICE("l"), 2, LATER_FIELD};
    struct error err;

    (void)state;
    assert_int_equal(identity_save(folder, &identity, &err), 0);
    assert_file(folder, IDENTITY_FILE,
                "54445256010510010000000000000000000000000000000920020000000000000000000000000000"
                "00000000000000000000000000000000000d016c1202b40209244742fb");
    assert_int_equal(identity_save(folder, &(struct identity){0}, &err), 0);
    assert_file(folder, IDENTITY_FILE,
                "54445256010510000000000000000000000000000000000920000000000000000000000000000000"
                "0000000000000000000000000000000000c43f51ae");
    assert_int_equal(counter_save(folder, 0, &err), 0);
    assert_file(folder, COUNTER_FILE, "545345510104001dfecf99");
    close(folder);
    assert_int_equal(remove_all(path), 0);
}

static void unknown_fields_survive_at_every_level(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) field = {0};
    SCOPED(buffer) first = {0};
    SCOPED(buffer) second = {0};
    struct shard_header header = example;
    struct shard_header decoded;
    struct error err;

    (void)state;
    field_put_bytes(&field, 77, SLICE("later"));
    header.unknown.raw = header.layout.unknown.raw = header.owner.unknown.raw = buffer_slice(&field);
    schema_encode(&shard_header_schema, &header, &first);
    assert_int_equal(schema_decode(&shard_header_schema, buffer_slice(&first), &arena, &decoded, &err), 0);
    schema_encode(&shard_header_schema, &decoded, &second);
    assert_true(slice_equal(buffer_slice(&first), buffer_slice(&second)));
}

static void unsound_geometry_is_refused(void **state)
{
    struct shard_header headers[] = {example, example, example, example, example, example};

    (void)state;
    headers[0].layout.k = 0;
    headers[1].layout.m = 25;
    headers[2].layout.unit_bytes = 0;
    headers[3].index = 12;
    headers[4].data_bytes = SHARD_DATA_BYTES_MAX + 1;
    headers[5].layout.stored_size++;
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        assert_int_equal(decode(&headers[i]), ERR_CORRUPT);
    headers[0] = example;
    headers[0].layout.codec++;
    assert_int_equal(decode(&headers[0]), ERR_UNSUPPORTED);
}

static void a_header_block_holds_only_in_its_place_and_unchanged(void **state)
{
    static const uint8_t other_key[HEADER_KEY_BYTES] = {4};
    SCOPED(arena) arena = {0};
    SCOPED(buffer) bytes = {0};
    struct header_block block;
    struct shard_header header;
    struct error err;

    (void)state;
    schema_encode(&shard_header_schema, &example, &bytes);
    assert_int_equal(header_block_fill(&block, buffer_slice(&bytes), &err), 0);
    assert_int_equal(header_block_sign(&block, key, 5, 4096, &err), 0);
    assert_int_equal(header_block_open(&block, key, 5, 4096, &arena, &header, &err), 0);
    assert_int_equal(header_block_open(&block, key, 6, 4096, &arena, &header, &err), ERR_CORRUPT);
    assert_int_equal(header_block_open(&block, key, 5, 8192, &arena, &header, &err), ERR_CORRUPT);
    assert_int_equal(header_block_open(&block, other_key, 5, 4096, &arena, &header, &err), ERR_CORRUPT);
    for (size_t i = 0; i < 36 + bytes.size + 9; i++) {
        block.bytes[i] ^= 0x10;
        assert_int_equal(header_block_open(&block, key, 5, 4096, &arena, &header, &err), ERR_CORRUPT);
        block.bytes[i] ^= 0x10;
    }
}

static void calls_beyond_the_bounds_are_refused(void **state)
{
    static const struct shard_ref shards[SHARD_DELETE_BATCH_MAX + 1];
    SCOPED(arena) arena = {0};
    SCOPED(buffer) head = {0};
    struct shard_call call;
    struct error err;

    (void)state;
    shard_delete_encode(shards, COUNT_OF(shards), &head);
    assert_int_equal(schema_decode(&shard_call_schema, buffer_slice(&head), &arena, &call, &err),
                     ERR_CORRUPT);
    head.size = 0;
    shard_read_encode(&(struct shard_read){.offset = UINT64_MAX, .size = 1}, &head);
    assert_int_equal(schema_decode(&shard_call_schema, buffer_slice(&head), &arena, &call, &err),
                     ERR_CORRUPT);
    head.size = 0;
    shard_read_encode(&(struct shard_read){.size = PEER_BULK_BYTES_MAX + 1}, &head);
    assert_int_equal(schema_decode(&shard_call_schema, buffer_slice(&head), &arena, &call, &err),
                     ERR_CORRUPT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stored_bytes_never_change),
        cmocka_unit_test(nor_do_those_of_the_identity_and_the_counter),
        cmocka_unit_test(unknown_fields_survive_at_every_level),
        cmocka_unit_test(unsound_geometry_is_refused),
        cmocka_unit_test(a_header_block_holds_only_in_its_place_and_unchanged),
        cmocka_unit_test(calls_beyond_the_bounds_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
