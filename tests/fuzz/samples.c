/* samples.c - valid values that several targets start from. */
#include "metadata/store/row.h"
#include "tarn/blob.h"
#include "tarn/erasure.h"
#include "tests/fuzz/fuzz.h"

struct shard_header sample_shard_header(void)
{
    return (struct shard_header){
        .layout = {.id = {1},
                   .codec = CODEC_CAUCHY_RS,
                   .k = 2,
                   .m = 1,
                   .unit_bytes = MIB,
                   .checksum = CHECKSUM_CRC32C_32K,
                   .salt = 7,
                   .size = 100,
                   .stored_size = 100},
        .owner = {.bucket = 9, .key = SLICE("key"), .upload = SLICE("0123456789abcdef"), .part = 1},
        .index = 1,
        .data_bytes = 68,
        .expiry_us = 1ULL << 51,
    };
}

struct slice sample_blob(struct arena *arena)
{
    struct shard_location shards[] = {{2, 1, 0}, {0}, {3, 5, 8192}};
    SCOPED(buffer) encoded = {0};

    blob_encode(&(struct blob){.layout = sample_shard_header().layout, .wanted = {4, 1}, .shards = shards},
                &encoded);
    return arena_copy(arena, buffer_slice(&encoded));
}

struct slice sample_row(struct arena *arena)
{
    static const uint64_t page_ids[] = {5};
    struct record record = {.exists = true,
                            .value = SLICE("value"),
                            .page_ids = page_ids,
                            .page_count = 1,
                            .eager_page = 5,
                            .usage = {{1, 100}}};
    struct row row = row_after_write(&(struct row){0}, &record, (struct ballot){1ULL << 51, 2}, arena);

    row_encode(&row, arena);
    return row.encoded;
}
