/* pack.h - one run of `pack`, as pack.c and pack_source.c share it. */
#ifndef TARN_TRANSFER_PACK_H
#define TARN_TRANSFER_PACK_H

#include "server/transfer/lake.h"
#include "server/transfer/shards.h"
#include "server/transfer/tree.h"
#include "server/transfer/upload.h"

#define PACK_PART_BYTES (8 * MIB)

struct pack {
    struct transfer *transfer;
    const struct pack_request *request;
    struct arena arena;
    /* The source is a folder if that is open. */
    struct descriptor folder;
    struct tree tree;
    struct location source;
    struct lake_listing objects;
    struct shards layout;
    struct lake_listing target;
    const char **etags; /* for each shard, once the lake has it */
    struct upload_plan plan;
};

/* Lists the source, and makes each of its files a member of the layout. */
int pack_find_members(struct pack *pack, struct error *err) MUST_CHECK;
/* Fills `out` with that span of the shard, from the source. Thread-safe. */
int pack_render(struct pack *pack, const struct shard *shard, uint64_t offset, uint8_t *out, size_t size,
                struct error *err) MUST_CHECK;

#endif
