/* inventory.h - a summary of each checkpoint under a prefix. */
#ifndef TOOLS_TRANSFER_CHECKPOINT_INVENTORY_H
#define TOOLS_TRANSFER_CHECKPOINT_INVENTORY_H

#include "tools/transfer/checkpoint/manifest.h"
#include "tools/transfer/checkpoint/order.h"

struct summary {
    struct order_key key;
    bool is_ours; /* it has something in STATE_FOLDER */
    bool confirmed, is_unverified, active, pruning, pinned;
    bool has_incoming, has_heartbeat;
    bool looks_unfinished;
    bool has_layout;                /* it was recognised as a trainer's, and finished */
    char flaw[ERROR_MESSAGE_BYTES]; /* empty unless it was whole once, and is damaged */
    uint64_t files, bytes, content_hash;
};

/* Fills in what a listing of the checkpoint's STATE_FOLDER tells. */
int summary_read_state(const struct transfer *transfer, struct location at, struct summary *summary,
                       struct error *err) MUST_CHECK;

struct inventory {
    struct arena arena;
    VECTOR(struct summary) checkpoints; /* the latest first, those without a manifest last */
};

void inventory_release(struct inventory *inventory);
int inventory_take(struct transfer *transfer, struct location remote, struct inventory *out,
                   struct error *err) MUST_CHECK;
struct summary *inventory_find(const struct inventory *inventory, const char *name);
/* Whether a save with this manifest is what a crash left. */
bool inventory_is_unfinished(const struct inventory *inventory, const struct manifest *manifest);
/* Makes it as it would be after this commit. The name is borrowed. */
void inventory_suppose(struct inventory *inventory, const char *name, bool is_file, int64_t saved_ms);
/* The confirmed checkpoint that sorts first among those before `summary` and in conflict with it, or NULL. */
const struct summary *inventory_find_conflict(const struct inventory *inventory,
                                              const struct summary *summary);
/* Says where times and numbers disagree, on the screen and in the result's "conflicts". */
void inventory_report_conflicts(struct transfer *transfer, const struct inventory *inventory, json_t *result);

#endif
