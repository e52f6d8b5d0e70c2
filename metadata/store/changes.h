/* changes.h - a batch's puts and deletes, as the journal keeps them. Pure. */
#ifndef METADATA_STORE_CHANGES_H
#define METADATA_STORE_CHANGES_H

#include "metadata/store/kv.h"

struct kv_change {
    enum kv_family family;
    bool deletes;
    struct slice key, value;
};

/* Leaves out the counters, which follow from the rows, and the notes of other folders. */
void changes_add(struct buffer *changes, struct kv_change change);
/* Advances *rest. False at the end, and at bytes that are no change. */
bool changes_take(struct slice *rest, struct kv_change *out);

#endif
