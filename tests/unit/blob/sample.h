/* sample.h - seeded blobs, written and read back through any session. */
#ifndef TARN_TESTS_BLOB_SAMPLE_H
#define TARN_TESTS_BLOB_SAMPLE_H

#include "tarn/blob.h"
#include "tarn/erasure.h"
#include "tests/unit/unit.h"

#define SAMPLE_BYTES_MAX (26 * MIB)

/* Needs a `struct error err` in scope. */
#define assert_ok(call)                  \
    do {                                 \
        if ((call) < 0)                  \
            fail_msg("%s", err.message); \
    } while (0)

extern const struct blob_owner sample_owner;

/* Takes the seed from TARN_TEST_SEED, or draws one, and prints it. */
void sample_seed(void);
uint64_t sample_below(uint64_t bound);
/* Every blob is a prefix of these bytes. */
const uint8_t *sample_bytes(void);

/* Writes bytes `from` to `to` in pieces of random sizes. */
int sample_feed(struct blob_writer *writer, uint64_t from, uint64_t to, struct error *err);
struct blob sample_write(struct session *session, struct arena *arena, struct profile profile, uint64_t size);

struct sample_reading {
    const struct blob_range *ranges;
    size_t count, asked;
    size_t at;        /* the range that the next byte belongs to */
    uint64_t checked; /* of that range */
    struct blob_reader *reader;
};

void sample_open(struct sample_reading *reading, struct session *session, const struct blob_range *ranges,
                 size_t count);
/* Takes about `size` bytes, or all that are left. Any wrong byte fails the test. */
int sample_check(struct sample_reading *reading, uint64_t size, struct error *err);
/* The same for one whole range. Returns an error, or whether the reader met damage. */
int sample_read(struct session *session, const struct blob *blob, uint64_t offset, uint64_t size,
                struct error *err);

#endif
