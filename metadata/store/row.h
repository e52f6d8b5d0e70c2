/* row.h - a record as stores keep it, with the ballot that it was accepted under. Pure. */
#ifndef METADATA_STORE_ROW_H
#define METADATA_STORE_ROW_H

#include "tarn/record.h"

#define ROW_KEY_HEAD_BYTES 9 /* bucket and kind */
#define ROW_KEY_BYTES_MAX (ROW_KEY_HEAD_BYTES + RECORD_NAME_BYTES_MAX)
#define ROW_KEYS_END SLICE("\xff\xff\xff\xff\xff\xff\xff\xff\xff")

/* For this long, rows remember their writes and tombstones stay. A retry that takes longer may have to
 * answer "unknown outcome"; nothing worse depends on it. */
#define RETRY_WINDOW_MS 15000

/* The zero row stands for a key that has none. A tombstone has a ballot, and a record that does not exist. */
struct row {
    struct ballot ballot;
    struct record record; /* page ids ascend */
    /* The ids of the last writes that led here, packed, newest first. An id is its attempt's ballot. */
    struct slice writes;
    uint64_t forgotten_us; /* no write that has left that list is later than this */
    struct unknown_fields unknown;
    struct slice encoded;
    bool has_due_field;
    bool shelved; /* in a store only: it is known to be chosen, and is out of the listings' way */
    bool damaged; /* likewise: it stands for bytes that cannot be decoded, and is older than any real row */
};

int ballot_compare(struct ballot a, struct ballot b);

static inline bool ballot_equal(struct ballot a, struct ballot b)
{
    return a.time_us == b.time_us && a.proposer == b.proposer;
}

static inline bool row_is_absent(const struct row *row)
{
    return row->ballot.time_us == 0;
}

/* While a deleted record has a due mark, stores treat its row like any other: it is neither shelved nor
 * dropped. */
static inline bool row_is_tombstone(const struct row *row)
{
    return !row_is_absent(row) && !row->record.exists && row->record.due == 0;
}

/* A tombstone, or the record of an object that counts no live one: its newest version is a delete marker. */
bool row_is_shelvable(struct slice row_key, const struct row *row);

void row_key_add(struct buffer *out, const struct record_key *key);
bool row_key_is_valid(struct slice row_key);
/* Borrows the name. */
struct record_key row_key_parse(struct slice row_key);
uint32_t row_key_partition(struct slice row_key, uint32_t partition_count);
/* Turns a prefix into the first key after all that start with it. It must have a byte below 0xff. */
void key_skip_prefix(struct buffer *prefix);

/* Borrows from `encoded`. Empty input gives the zero row. */
int row_decode(struct slice encoded, struct arena *arena, struct row *out, struct error *err) MUST_CHECK;
/* Sets row->encoded from the other fields. */
void row_encode(struct row *row, struct arena *arena);

/* The row that a write of `record` under `ballot` makes of `base`, not yet encoded. Its due marks are those
 * of `record` alone. */
struct row row_after_write(const struct row *base, const struct record *record, struct ballot ballot,
                           struct arena *arena);
bool row_remembers_write(const struct row *row, struct ballot write);
bool row_names_page(const struct row *row, uint64_t page_id);

#endif
