/* search.h - puts blobs together from the shards that the search of the drives has found. */
#ifndef SERVER_RELINK_SEARCH_H
#define SERVER_RELINK_SEARCH_H

#include "server/relink/pass.h"

struct found_blob {
    struct blob blob; /* with the shards that are not gone */
    /* It has an extent only if some shard was written for one. */
    struct blob_owner owner;
    uint64_t expiry_us; /* of its oldest shard */
};

/* 1 if enough of it was found to read it, or 0. The result lives in `arena`. */
int search_assemble(struct relink_pass *pass, struct session *session, const uint8_t blob_id[16],
                    struct arena *arena, struct found_blob *out, struct error *err) MUST_CHECK;

#endif
