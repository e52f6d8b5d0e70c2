/* parallel.h - works through many items, each made of pieces, on a fixed number of threads. The pieces of
 * items that are open come first, so no more items are open than there are threads. */
#ifndef TOOLS_TRANSFER_COPY_PARALLEL_H
#define TOOLS_TRANSFER_COPY_PARALLEL_H

#include "tools/transfer/copy/run.h"

struct parallel_work {
    size_t count;
    void *context;
    size_t item_size; /* each open item gets this much zeroed state */
    /* Returns how many pieces the item has, which may be none. */
    int (*open)(void *context, size_t index, void *item, struct error *err);
    int (*piece)(void *context, void *item, size_t piece, struct error *err);
    /* Follows every open. `outcome` holds the item's first error, or the one that stopped the job, or 0. An
     * error that it returns stops the job. */
    int (*close)(void *context, void *item, struct error *outcome);
};

/* An empty item has one. */
size_t pieces_in(uint64_t size, uint64_t piece_bytes);
int parallel_run(struct transfer *transfer, const struct parallel_work *work, struct error *err) MUST_CHECK;

typedef int parallel_visitor(void *context, size_t index, struct error *err);

/* For items without pieces. The first error stops it. */
int parallel_each(struct transfer *transfer, size_t count, parallel_visitor *visit, void *context,
                  struct error *err) MUST_CHECK;

#endif
