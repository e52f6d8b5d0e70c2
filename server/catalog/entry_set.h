/* entry_set.h - the entries of one catalog. Sets share the entries that they have in common, so a revision
 * takes memory for what it changed, and for a table of pointers. One thread builds a set; then any may read
 * it. */
#ifndef SERVER_CATALOG_ENTRY_SET_H
#define SERVER_CATALOG_ENTRY_SET_H

#include <stdatomic.h>

#include "server/catalog/codec.h"

struct shared_entry {
    atomic_size_t references;
    struct slice name, sealed;
    /* A bucket or a key is decoded for the first catalog that has it, before any other thread can see it. */
    bool decoded;
    size_t excess; /* see CATALOG_EXCESS_BYTES_MAX */
    struct entry_hash hash;
    struct arena arena;
    union {
        struct bucket_entry bucket;
        struct key_entry key;
    };
};

/* Zero-initialise it. */
struct entry_set {
    VECTOR(struct shared_entry *) list; /* by name */
    struct entry_hash digest;           /* of all but the head */
    size_t bytes;
};

void entry_set_release(struct entry_set *set);
/* Into an empty set. */
void entry_set_copy(struct entry_set *to, const struct entry_set *from);
/* NULL if there is none. */
struct shared_entry *entry_set_find(const struct entry_set *set, struct slice name);
/* Replaces any entry of that name. */
void entry_set_share(struct entry_set *set, struct shared_entry *entry);
/* Likewise, with a copy of the bytes. If there are none, the entry goes. */
void entry_set_put(struct entry_set *set, struct slice name, struct slice sealed);
/* The same, but shares the entry of `known` if that has these bytes. */
void entry_set_put_like(struct entry_set *set, const struct entry_set *known, struct slice name,
                        struct slice sealed);
/* Appends what turns `before` into `after`, borrowing from both. An entry that goes has no bytes. */
void entry_set_difference(const struct entry_set *before, const struct entry_set *after,
                          struct entry_list *out);

#endif
