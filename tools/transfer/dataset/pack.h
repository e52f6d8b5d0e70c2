/* pack.h - one run of `pack`, as pack.c and pack_source.c share it. */
#ifndef TOOLS_TRANSFER_DATASET_PACK_H
#define TOOLS_TRANSFER_DATASET_PACK_H

#include "tools/transfer/copy/remote.h"
#include "tools/transfer/copy/tree.h"
#include "tools/transfer/copy/upload.h"
#include "tools/transfer/dataset/shards.h"

struct pack {
    struct transfer *transfer;
    const struct pack_request *request;
    struct arena arena;
    /* The source is a folder if that is open. */
    struct descriptor folder;
    struct tree tree;
    struct location source;
    struct remote_listing objects;
    struct shards layout;
    struct remote_listing target;
    struct client_stored *stored; /* for each shard; it has an ETag once the lake has the shard */
    struct client_stored stored_members;
    struct upload_plan plan;
    struct mutex lock; /* for the arena and the pieces, during the upload */
    struct map pieces; /* by path: what was read of each object that is too large to be read whole */
    atomic_bool has_unverified;
};

/* Lists the source, and makes each of its files a member of the layout. */
int pack_find_members(struct pack *pack, struct error *err) MUST_CHECK;
/* Fills `out` with that span of the shard, from the source. Thread-safe. */
int pack_render(struct pack *pack, const struct shard *shard, uint64_t offset, uint8_t *out, size_t size,
                struct error *err) MUST_CHECK;
/* Verifies the large objects in a shard, once all of it has been rendered. Thread-safe. */
int pack_verify(struct pack *pack, const struct shard *shard, struct error *err) MUST_CHECK;

#endif
