#include "tests/unit/blob/sample.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/bytes.h"
#include "tarn/base/random.h"

const struct blob_owner sample_owner = {.bucket = 7, .key = {(const uint8_t *)"key", 3}};

static uint64_t state;
static uint8_t bytes[SAMPLE_BYTES_MAX];

static uint64_t next_random(void)
{
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return state ^ (state >> 32);
}

void sample_seed(void)
{
    const char *given = getenv("TARN_TEST_SEED");

    state = given ? strtoull(given, NULL, 10) : random_u64();
    printf("TARN_TEST_SEED=%llu\n", (unsigned long long)state);
    for (size_t at = 0; at < sizeof bytes; at += 8)
        store_le64(bytes + at, next_random());
}

uint64_t sample_below(uint64_t bound)
{
    return next_random() % bound;
}

const uint8_t *sample_bytes(void)
{
    return bytes;
}

int sample_feed(struct blob_writer *writer, uint64_t from, uint64_t to, struct error *err)
{
    while (from < to) {
        uint64_t size = 1 + sample_below(100 * KIB);

        size = MIN(size, to - from);
        if (blob_writer_write(writer, slice_of(bytes + from, size), err) < 0)
            return err->code;
        from += size;
    }
    return 0;
}

struct blob sample_write(struct session *session, struct arena *arena, struct profile profile, uint64_t size)
{
    struct blob_writer *writer = NULL;
    struct blob blob = {0};
    uint64_t expiry_us = 0;
    struct error err;

    assert_ok(blob_writer_new(session, &sample_owner, profile, size, &writer, &err));
    assert_ok(sample_feed(writer, 0, size, &err));
    assert_ok(blob_writer_seal(writer, arena, &blob, &expiry_us, &err));
    blob_writer_free(writer);
    return blob;
}

static int next_range(void *context, struct blob_range *out, struct error *err)
{
    struct sample_reading *reading = context;

    (void)err;
    if (reading->asked == reading->count)
        return 0;
    *out = reading->ranges[reading->asked++];
    return 1;
}

void sample_open(struct sample_reading *reading, struct session *session, const struct blob_range *ranges,
                 size_t count)
{
    uint64_t total = 0;
    struct error err;

    for (size_t i = 0; i < count; i++)
        total += ranges[i].size;
    *reading = (struct sample_reading){.ranges = ranges, .count = count};
    assert_ok(blob_reader_new(session, next_range, reading, total, &reading->reader, &err));
}

int sample_check(struct sample_reading *reading, uint64_t size, struct error *err)
{
    struct slice got;

    for (uint64_t taken = 0; taken < size; taken += got.size) {
        if (blob_reader_next(reading->reader, &got, err) < 0)
            return err->code;
        assert_int_equal(got.size == 0, reading->at == reading->count);
        if (got.size == 0)
            break;

        const struct blob_range *range = &reading->ranges[reading->at];

        assert_true(got.size <= range->size - reading->checked);
        assert_true(memcmp(got.data, bytes + range->offset + reading->checked, got.size) == 0);
        reading->checked += got.size;
        if (reading->checked == range->size) {
            reading->at++;
            reading->checked = 0;
        }
    }
    return 0;
}

int sample_read(struct session *session, const struct blob *blob, uint64_t offset, uint64_t size,
                struct error *err)
{
    struct blob_range range = {blob, offset, size};
    struct sample_reading reading;

    sample_open(&reading, session, &range, 1);

    int status = sample_check(&reading, UINT64_MAX, err);

    if (status == 0)
        status = blob_reader_damaged_blob(reading.reader) != NULL;
    blob_reader_free(reading.reader);
    return status;
}
