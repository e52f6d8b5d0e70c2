/* consolidation.h - asking for consolidation, and what it reports. Plain data. */
#ifndef TARN_CONSOLIDATION_H
#define TARN_CONSOLIDATION_H

#include "tarn/base/slice.h"

/* For `consolidate-after`: only a request starts it. */
#define CONSOLIDATE_NEVER INT64_MAX

/* Messages carry these in order. */
enum consolidation_count {
    CONSOLIDATED_OBJECTS, /* each version counts */
    CONSOLIDATED_BYTES,
    EXTENTS_MADE,
    EXTENTS_REWRITTEN,
    EXTENT_BYTES_DROPPED, /* dead bytes that rewrites left behind */
    CONSOLIDATION_FAILURES,
    CONSOLIDATION_COUNTS,
};

struct consolidation_counts {
    uint64_t of[CONSOLIDATION_COUNTS];
};

/* To do now all that is due, whatever its age. */
struct consolidation_request {
    uint64_t ticket; /* names it; 0 asks for nothing, and follows the latest pass */
    uint64_t bucket; /* 0: all */
    struct slice prefix;
};

/* What is due, as far as the pass has looked. */
struct backlog {
    uint64_t objects, bytes, extents;
};

struct consolidation_report {
    bool answered; /* by the node that leads the work; without this, the rest is zero */
    bool automatic;
    bool working; /* false for a request means that it has ended */
    struct backlog due;
    struct consolidation_counts done;
    struct slice problem; /* why some work was left; empty if none was */
};

#endif
