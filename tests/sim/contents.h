/* contents.h - what one row names, read from every page that any store has ever had. */
#ifndef TESTS_SIM_CONTENTS_H
#define TESTS_SIM_CONTENTS_H

#include "server/object/extent_record.h"

/* What a version or a part has: a blob, or else one range. */
struct piece {
    uint32_t value; /* 0 in a part's record */
    const struct blob *blob;
    struct extent_range range;
    uint64_t frozen_until_us;
    bool is_small; /* its version's blobs are, on average */
};

struct contents {
    bool exists;
    VECTOR(struct piece) pieces;
    /* Of an extent. */
    struct extent extent;
    struct extent_blobs blobs;
    struct referrers referrers;
};

void contents_note_page(struct slice key, struct slice bytes);
/* The result lives for ever. */
struct contents contents_of(enum record_kind kind, const struct record *record);
/* NULL if the extent has no entry for the key. */
const struct referrer *contents_referrer(const struct contents *extent, uint64_t bucket, struct slice key);

#endif
