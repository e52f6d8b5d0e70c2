/* mark.h - how far one store's synced writes have come. */
#ifndef METADATA_STORE_MARK_H
#define METADATA_STORE_MARK_H

#include "tarn/base/buffer.h"

/* A list of marks is a row of slots. None straddles a sector, so a torn write spoils no other. */
#define MARK_SLOT_BYTES 64

struct mark {
    uint64_t folder; /* from the store's uuid, which outlasts its ids */
    uint32_t store;  /* 0 until it has a catalog */
    uint32_t node;
    uint64_t run;
    uint64_t count; /* it goes on rising from run to run */
};

void mark_put(struct buffer *out, const struct mark *mark);
/* Advances *rest, past slots that are empty or damaged. False at the end. */
bool mark_take(struct slice *rest, struct mark *out);

/* Of two marks of one folder. */
static inline bool mark_is_later(const struct mark *a, const struct mark *b)
{
    return a->store != b->store ? a->store > b->store : a->count > b->count;
}

#endif
