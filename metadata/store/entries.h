/* entries.h - what an installation does to the entries of a store's copy of the catalog. Callers hold
 * `maintenance`, and have used the store. */
#ifndef METADATA_STORE_ENTRIES_H
#define METADATA_STORE_ENTRIES_H

#include "metadata/store/store_private.h"

struct entry_change {
    struct copy_entry entry;
    struct slice old_hash; /* empty: the name is new */
};

/* Zero-initialise it. It borrows from the copy. */
struct entry_changes {
    struct arena arena;
    VECTOR(struct entry_change) list;
    size_t staged; /* the bytes of this many are written */
    size_t unwritten_bytes;
};

void entry_changes_release(struct entry_changes *changes);
/* Finds what differs, and writes all but a small batch of it where no reader looks yet. Not synced. */
int store_stage_entries(struct store *store, const struct catalog_copy *copy, struct entry_changes *out,
                        struct error *err) MUST_CHECK;
void batch_switch_entries(struct kv_batch *batch, const struct entry_changes *changes);

#endif
