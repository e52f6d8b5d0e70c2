/* jobs.h - a node's background work: reclaim, repair, moving shards, and scrubbing. Thread-safe. */
#ifndef TARN_JOBS_H
#define TARN_JOBS_H

#include "tarn/base/clock.h"
#include "tarn/gc_queue.h"

struct objects;
struct jobs;

#define RECLAIM_GRACE_DEFAULT_MS (10 * SECOND_MS)

/* 0 stands for the default. */
struct jobs_options {
    int64_t reclaim_grace_ms; /* how long the shards of a deleted or replaced object stay at least */
    int64_t rebuild_after_ms;
    int64_t rebuild_node_after_ms; /* default: rebuild_after_ms if that is set */
    int64_t repair_interval_ms;
    uint64_t repair_rate; /* bytes of new shards a second, from this node; default: no limit */
    int64_t scrub_interval_ms;
    uint64_t scrub_rate; /* bytes a second, from each drive */
};

/* Registers a peer method: call it between cluster_open and cluster_start. The options are copied; the rest
 * must outlive the upkeep. */
struct jobs *jobs_new(struct cluster *cluster, struct gc_queue *gc_queue, struct objects *objects,
                      const struct jobs_options *options);
/* After cluster_start. */
int jobs_start(struct jobs *jobs, struct error *err) MUST_CHECK;
/* Before cluster_stop. Waits for the steps that are running. NULL is allowed. */
void jobs_stop(struct jobs *jobs);
/* After cluster_stop. NULL is allowed. */
void jobs_free(struct jobs *jobs);

/* ---- The whole cluster's repair ----
 *
 * Each node surveys a share of the records and mends what it finds: by itself whenever a member comes, goes
 * or starts to drain, and on request. A ticket names a request. A report for a ticket holds only what was
 * found after the ticket was drawn; ticket 0 takes the latest findings. */

enum request_kind {
    REQUEST_SURVEY,  /* survey now, and mend, drain and rebalance as ever */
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
    FOUND_CROWDED,       /* blobs that would not survive the loss of a node, though the cluster promises it */
    FOUND_MISPLACED,     /* whole blobs that are to move or to be widened */
    FOUND_LAGGING,       /* records that a store lacks and could not be given */
    /* What is to be done now. */
    LEFT_BYTES,
    LEFT_QUEUED,  /* blobs that a read, a write or a scrub reported, and that were not looked at yet */
    LEFT_DAMAGED, /* reported blobs that could not be mended */
    RECENT_BYTES_PER_SECOND,
    /* Since the node started. */
    DONE_SURVEYS,
    DONE_SHARDS_REBUILT,
    DONE_SHARDS_MOVED,
    DONE_BYTES,
    DONE_RECORDS_MENDED,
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
    bool working;        /* some node is still surveying, mending or moving */
    bool redundant;      /* surveyed, and every blob and record has its full redundancy */
    size_t silent_nodes; /* that seem online, but did not answer */
    const char *problem; /* what keeps work from being done, and what to add; or NULL */
    struct repair_counts counts;
    int drives_spare, nodes_spare;     /* of the weakest blob; INT_MAX if there is none */
    struct member_use *drives, *nodes; /* index for index with the catalog's */
    VECTOR(struct lost_object) lost;

    bool scrubbing;
    int64_t scrubbed_ms;       /* when the node that scrubbed longest ago ended, since 1970; 0: never */
    const char *scrub_problem; /* what the last scrub had to leave out; or NULL */
};

/* Draws a ticket and tells the nodes. It takes a second at most. */
struct repair_request jobs_request_repair(struct jobs *jobs, enum request_kind kind);
/* Asks the nodes, for a second at most. Poll it: that also passes the request on to nodes that missed it. */
void jobs_repair_report(struct jobs *jobs, const struct catalog *catalog, struct repair_request request,
                        struct arena *arena, struct repair_report *out);

/* This node's own share, for metrics. Cheap. */
struct repair_counts jobs_repair_counts(struct jobs *jobs);

#endif
