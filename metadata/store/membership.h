/* membership.h - a store's id, its role in each partition and the root of its catalog, which change together.
 */
#ifndef METADATA_STORE_MEMBERSHIP_H
#define METADATA_STORE_MEMBERSHIP_H

#include "metadata/store/entries.h"

/* As it is on disk; zero before the first installation. */
struct membership {
    struct buffer sealed;
    uint32_t store_id;
    uint64_t revision, move_id;
    struct slice roles, catalog;
};

static inline void membership_release(struct membership *membership)
{
    buffer_release(&membership->sealed);
}

int membership_read(struct kv *kv, struct membership *out, struct error *err) MUST_CHECK;
/* Both for a store that the caller has used. Saving is synced, and switches the catalog's entries with it. */
int membership_load(struct store *store, struct membership *out, struct error *err) MUST_CHECK;
int membership_save(struct store *store, const struct membership *next, const struct entry_changes *changes,
                    struct error *err) MUST_CHECK;

#endif
