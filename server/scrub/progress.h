/* progress.h - how far a node's scrub has got, as its stores keep it. */
#ifndef SERVER_SCRUB_PROGRESS_H
#define SERVER_SCRUB_PROGRESS_H

#include "tarn/repair.h"
#include "tarn/scheduler.h"

struct drive_progress {
    struct shard_location at; /* where it goes on */
    bool done;
};

struct scrub_progress {
    uint64_t sequence; /* of two copies, the higher wins */
    int64_t began_ms;  /* wall time: of the last scrub, or of the node's first start */
    int64_t ended_ms;
    bool running;
    uint64_t ticket;
    VECTOR(struct drive_progress) drives;
    struct slice records_position;
    bool records_done;
    uint64_t counts[SCRUB_ORPHANS - SCRUB_SHARDS + 1]; /* from SCRUB_SHARDS on */
};

extern const struct schema scrub_progress_schema;

#endif
