/* inventory.h - a summary of each checkpoint under a prefix. */
#ifndef TARN_TRANSFER_INVENTORY_H
#define TARN_TRANSFER_INVENTORY_H

#include "server/transfer/run.h"

struct summary {
    const char *name;
    bool is_ours; /* it has something in STATE_FOLDER */
    bool confirmed, active, pruning;
    char flaw[ERROR_MESSAGE_BYTES];
    uint64_t files, bytes;
    int64_t order, saved_ms, committed_ms;
};

struct inventory {
    struct arena arena;
    VECTOR(struct summary) checkpoints; /* the most recently committed first, those without a manifest last */
};

void inventory_release(struct inventory *inventory);
int inventory_take(struct transfer *transfer, struct location lake, struct inventory *out,
                   struct error *err) MUST_CHECK;
struct summary *inventory_find(const struct inventory *inventory, const char *name);

#endif
