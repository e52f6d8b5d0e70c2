/* extent_record.h - an extent's record: a small row, pages of blobs, and pages of referrers. tarn/extent.h
 * has the rules. Whatever has an unknown critical field is ERR_UNSUPPORTED. */
#ifndef TARN_OBJECT_EXTENT_RECORD_H
#define TARN_OBJECT_EXTENT_RECORD_H

#include "server/object/body.h"
#include "server/object/intervals.h"
#include "tarn/extent.h"

/* A key's entry. */
struct referrer {
    uint64_t bucket;
    struct slice key;
    uint64_t hash; /* of those two; not stored */
    struct intervals ranges;
    VECTOR(struct slice) uploads; /* of that key: while one lasts, the entry stays as it is */
    uint64_t expiry_us;           /* rises whenever the key enters, so it also tells a renewal */
    struct unknown_fields unknown;
};

struct extent_blobs {
    struct extent_blob *items;
    size_t count, capacity;
};

struct referrers {
    struct referrer *items;
    size_t count, capacity;
};

struct extent_page {
    uint64_t id;
    /* Of blobs: their spans lie between these offsets. Of referrers: it has those whose hashes are from
     * `start` up to the next page's; the first has all lower ones too. */
    uint64_t start, end;
    uint64_t count;
    struct unknown_fields unknown;
};

struct extent_pages {
    struct extent_page *items;
    size_t count, capacity;
};

struct extent {
    bool exists;
    bool closed; /* it still lists its blobs, but does not name them */
    struct profile profile;
    struct blob_owner source; /* of the adopted blobs */
    uint64_t expiry_us;       /* the record stays until then */
    uint64_t end;             /* no offset from here on was ever used */
    struct intervals held;    /* by the blobs' spans */
    uint64_t raw_bytes;
    struct extent_pages blob_pages, referrer_pages;
    struct unknown_fields unknown;
};

static inline bool extent_is_open(const struct extent *extent)
{
    return extent->exists && !extent->closed;
}

/* The pages' contents are a struct extent_blobs and a struct referrers. */
extern const struct schema extent_schema, extent_blobs_schema, referrers_schema;

uint64_t referrer_hash(uint64_t bucket, struct slice key);
/* The index of the only page that can have this hash; 0 if there is none. */
size_t referrer_page_of(const struct extent *extent, uint64_t hash);

/* ---- Reading. Results live in `arena`, and in the row and its pages ---- */

/* For a key that comes from a scan: its name is then the id. */
int extent_check_key(const struct record_key *key, struct error *err) MUST_CHECK;
int extent_decode(const struct record *row, struct arena *arena, struct extent *out,
                  struct error *err) MUST_CHECK;
/* All four append to `out`. */
int extent_page_read_blobs(const struct page_source *source, const struct extent_page *page,
                           struct arena *arena, struct extent_blobs *out, struct error *err) MUST_CHECK;
int extent_page_read_referrers(const struct page_source *source, const struct extent_page *page,
                               struct arena *arena, struct referrers *out, struct error *err) MUST_CHECK;
int extent_read_blobs(const struct page_source *source, const struct extent *extent, struct arena *arena,
                      struct extent_blobs *out, struct error *err) MUST_CHECK;
int extent_read_referrers(const struct page_source *source, const struct extent *extent, struct arena *arena,
                          struct referrers *out, struct error *err) MUST_CHECK;
/* 1 or 0. It reads one page. */
int extent_find_referrer(const struct page_source *source, const struct extent *extent, uint64_t bucket,
                         struct slice key, struct arena *arena, struct referrer *out,
                         struct error *err) MUST_CHECK;

/* The record as it was at one moment. `blobs` and `referrers` may be NULL. */
int extent_read(struct session *session, const uint8_t id[EXTENT_ID_BYTES], struct arena *arena,
                struct extent *out, struct extent_blobs *blobs, struct referrers *referrers,
                struct error *err) MUST_CHECK;

/* What any of them needs. */
struct intervals extent_needed(const struct referrers *referrers, struct arena *arena);
/* For its new shards, and for the GC. */
struct blob_owner extent_blob_owner(const uint8_t id[EXTENT_ID_BYTES], const struct extent *extent,
                                    const struct extent_blob *blob);

/* How many more of its shards may go out of reach. */
int blob_spare_shards(const struct session *session, const struct blob *blob);

/* The shards on the other drives can still be read. */
static inline bool blob_is_beyond_repair(const struct session *session, const struct blob *blob)
{
    return blob_spare_shards(session, blob) < 0;
}

/* ---- Changing, inside a round on the record. It enforces no rule ---- */

struct extent_edit {
    struct round *round;
    struct extent extent;
    struct page_source pages;
    struct referrers **loaded; /* by page of referrers: NULL, or what is to take its place */
    bool is_recovery; /* it may pass the limit on referrers, since the outdated ones cannot leave yet */
};

static inline uint64_t referrals_expiry_us(const struct referrals *referrals, const struct round *round)
{
    return round->ballot.time_us + (uint64_t)referrals->lifetime_ms * 1000;
}

int extent_edit_begin(struct extent_edit *edit, struct round *round, struct error *err) MUST_CHECK;
/* The key's entry, to be changed in place before the next call. It is added, with no ranges, if there is
 * none. An entry that is left with no ranges goes. */
int extent_edit_referrer(struct extent_edit *edit, uint64_t bucket, struct slice key, struct referrer **out,
                         struct error *err) MUST_CHECK;
/* Widens and renews the keys' entries, and returns 1 if that changed any. */
int extent_edit_enter(struct extent_edit *edit, const struct referrals *referrals,
                      struct error *err) MUST_CHECK;
/* In place of all that it has. ERR_INVALID if spans overlap, or lie outside their blobs. */
int extent_edit_set_blobs(struct extent_edit *edit, const struct extent_blobs *blobs,
                          struct error *err) MUST_CHECK;
/* In place of one page's, with the same spans. extent.raw_bytes is the caller's to correct. */
void extent_edit_replace_blobs(struct extent_edit *edit, size_t page, const struct extent_blobs *blobs);
/* Sets round->next, and returns ROUND_WRITE. An extent that is left with no referrer closes. */
int extent_edit_finish(struct extent_edit *edit, struct error *err) MUST_CHECK;

/* ---- For the rounds (extent.c) ---- */

int extent_change(struct session *session, const uint8_t id[EXTENT_ID_BYTES], const struct change *change,
                  struct arena *arena, void **outcome, struct error *err) MUST_CHECK;
/* X5. */
int extents_check_may_shrink(const struct partition_map *map, struct error *err) MUST_CHECK;
/* Queues blobs that the extent has let go for the GC. */
void extent_release_blobs(struct gc_queue *gc_queue, const uint8_t id[EXTENT_ID_BYTES],
                          const struct extent *extent, const struct extent_blobs *blobs);

#endif
