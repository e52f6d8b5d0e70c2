/* repair.h - requests to the whole cluster's repair, and its reports.
 *
 * Each node surveys a share of the records and repairs what it finds: by itself whenever a member comes, goes
 * or starts to drain, and on request. A ticket names a request. A report for a ticket holds only what was
 * found after the ticket was drawn; ticket 0 takes the latest findings. */
#ifndef TARN_REPAIR_H
#define TARN_REPAIR_H

#include "tarn/base/memory.h"
#include "tarn/base/slice.h"

enum request_kind {
    REQUEST_SURVEY,  /* survey now, and rebuild, drain and rebalance as ever */
    REQUEST_REBUILD, /* the same, and count whatever is offline now as lost */
    REQUEST_SCRUB,
    REQUEST_KINDS,
};

struct repair_request {
    enum request_kind kind;
    uint64_t ticket;
};

/* What the records have on one drive or node. */
struct member_use {
    uint64_t shards, bytes;
    /* The fewest further shards that one of those blobs could lose, were this member gone as well as all that
     * is offline. Negative: removing it now loses data. INT_MAX if it holds nothing. */
    int spare_without;
    /* It drains or is lost, no record names it, and no write that could still name it is under way. */
    bool vacated;
};

enum repair_count {
    /* What the last survey found. */
    FOUND_RECORDS,
    FOUND_BLOBS,
    FOUND_DEGRADED,      /* blobs that lack a shard, or have one that is out of reach or damaged */
    FOUND_UNRECOVERABLE, /* of those, the ones with fewer than k shards left */
    FOUND_CROWDED,   /* blobs that would not survive the loss of a node or rack, though that is promised */
    FOUND_MISPLACED, /* whole blobs that are to move or to be widened */
    FOUND_LAGGING,   /* records that a store lacks and could not be given */
    /* What is to be done now. */
    LEFT_BYTES,
    LEFT_QUEUED,  /* blobs that a read, a write or a scrub reported, and that were not looked at yet */
    LEFT_DAMAGED, /* reported blobs that could not be repaired */
    RECENT_BYTES_PER_SECOND,
    /* Since the node started. */
    DONE_SURVEYS,
    DONE_SHARDS_REBUILT,
    DONE_SHARDS_MOVED,
    DONE_BYTES,
    DONE_RECORDS_CAUGHT_UP,
    DONE_FAILURES,
    /* Of the scrub that is running, or else of the last. */
    SCRUB_SHARDS,
    SCRUB_BYTES,
    SCRUB_BYTES_EXPECTED,
    SCRUB_DAMAGED,
    SCRUB_MISSING,
    SCRUB_ORPHANS,
    REPAIR_COUNTS, /* the values travel: add new ones here */
};

struct repair_counts {
    uint64_t of[REPAIR_COUNTS];
};

#define LOST_OBJECTS_LISTED_MAX 1000

struct lost_object {
    uint64_t bucket;
    struct slice key;
    bool is_upload; /* a part of an upload that is not completed */
};

struct repair_report {
    /* Every record was surveyed. Until then, what was found is incomplete and nothing is vacated. */
    bool surveyed;
    bool working;        /* some node is still surveying, rebuilding or moving */
    bool redundant;      /* surveyed, and every blob and record has its full redundancy */
    size_t silent_nodes; /* that seem online, but did not answer */
    const char *problem; /* what keeps work from being done, and what to add; or NULL */
    struct repair_counts counts;
    int drives_spare, nodes_spare, racks_spare; /* of the weakest blob; INT_MAX if there is none */
    struct member_use *drives, *nodes;          /* index for index with the catalog's */
    VECTOR(struct lost_object) lost;

    bool scrubbing;
    int64_t scrubbed_ms;       /* when the node that scrubbed longest ago ended, since 1970; 0: never */
    const char *scrub_problem; /* what the last scrub had to leave out; or NULL */
};

#endif
