/* entry_set.h - the pieces of one catalog. Sets share the pieces that they have in common, so a revision
 * takes memory for what it changed, and for a table of pointers. One thread builds a set; then any may read
 * it. */
#ifndef SERVER_CATALOG_ENTRY_SET_H
#define SERVER_CATALOG_ENTRY_SET_H

#include <stdatomic.h>

#include "server/catalog/codec.h"

struct shared_piece {
    atomic_size_t references;
    struct slice name, sealed;
    /* A bucket or a key is decoded for the first edition that has it, before any other thread can see it. */
    bool decoded;
    size_t excess; /* see CATALOG_EXCESS_BYTES_MAX */
    struct piece_hash hash;
    struct arena arena;
    union {
        struct bucket_entry bucket;
        struct key_entry key;
    };
};

/* Zero-initialise it. */
struct piece_set {
    VECTOR(struct shared_piece *) list; /* by name */
    struct piece_hash digest;           /* of all but the head */
    size_t bytes;
};

void piece_set_release(struct piece_set *set);
/* Into an empty set. */
void piece_set_copy(struct piece_set *to, const struct piece_set *from);
/* NULL if there is none. */
struct shared_piece *piece_set_find(const struct piece_set *set, struct slice name);
/* Replaces any piece of that name. */
void piece_set_share(struct piece_set *set, struct shared_piece *piece);
/* Likewise, with a copy of the bytes. If there are none, the piece goes. */
void piece_set_put(struct piece_set *set, struct slice name, struct slice sealed);
/* The same, but shares the piece of `known` if that has these bytes. */
void piece_set_put_like(struct piece_set *set, const struct piece_set *known, struct slice name,
                        struct slice sealed);
/* Appends what turns `before` into `after`, borrowing from both. A piece that goes has no bytes. */
void piece_set_difference(const struct piece_set *before, const struct piece_set *after, struct pieces *out);

#endif
