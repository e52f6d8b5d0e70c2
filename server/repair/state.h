/* state.h - what a node's healing jobs tell each other, and the other nodes. One lock guards all that
 * changes.
 *
 *   watch.c     decides which members are lost
 *   repair.c    surveys this node's share of the records, and mends, drains and rebalances
 *   suspects.c  mends the blobs that reads, writes and scrubs reported
 *   scrub.c     reads this node's drives
 *   report.c    answers for this node, and adds up the answers of all */
#ifndef SERVER_REPAIR_STATE_H
#define SERVER_REPAIR_STATE_H

#include "server/repair/snapshot.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"
#include "tarn/jobs.h"

/* The first LOST_OBJECTS_LISTED_MAX. Zero-initialise it. */
struct lost_list {
    struct arena arena;
    VECTOR(struct lost_object) objects;
};

void lost_list_add(struct lost_list *list, const struct blob_owner *owner, bool is_upload);
void lost_list_release(struct lost_list *list);

struct tally {
    uint32_t id; /* of a drive or a node */
    struct member_use use;
};

/* What one survey found in this node's share. */
struct findings {
    uint64_t ticket;      /* the latest when it began */
    uint64_t fingerprint; /* of the terrain then */
    struct partition_set share;
    bool complete; /* it saw every record of the share */
    bool sound;    /* and all of them, and their blobs, have their full redundancy */
    struct repair_counts counts;
    int drives_spare, nodes_spare;
    struct tally *tallies; /* the catalog's drives, then its nodes; on the heap */
    size_t tally_count;
    struct lost_list lost;
    struct error problem;
};

void findings_release(struct findings *findings);

/* A member that is offline. */
struct absence {
    uint32_t id;
    int64_t since_ms;
    bool lost;
    bool may_be_restarting; /* its whole node is offline, and has not been for --rebuild-node-after */
};

struct repair_state {
    struct cluster *cluster;
    struct gc_queue *gc_queue;
    struct objects *objects;
    struct jobs_options options; /* with the defaults filled in, but for the repair rate */

    struct mutex lock;
    struct condition stopped;
    bool stopping;

    VECTOR(struct absence) absences; /* by id */
    bool absences_unsaved;

    uint64_t tickets[REQUEST_KINDS]; /* the latest of each kind */
    int64_t rebuild_asked_ms;
    bool rebuild_pending; /* until all that was offline when it was asked for counts as lost */
    int64_t clients_seen_ms, peers_clients_seen_ms;

    struct repair_counts counts; /* all but what the findings hold */
    struct findings findings;
    bool repairing;
    struct error repair_failure, store_failure;

    uint64_t queue_ticket; /* the latest that all suspects were tried after */
    struct lost_list queue_lost;
    struct error queue_failure;

    bool scrubbing;
    uint64_t scrub_ticket; /* the latest that a scrub has taken on */
    int64_t scrubbed_ms;
    struct error scrub_failure;
};

void repair_state_release(struct repair_state *repair);

/* All of these take the lock. */
/* Zeroes for a member that is online. */
struct absence repair_absence(struct repair_state *repair, uint32_t id);
void repair_add_count(struct repair_state *repair, enum repair_count count, uint64_t more);
/* Lowers a count of the last findings, so that progress shows before the next survey. */
void repair_discount(struct repair_state *repair, enum repair_count count, uint64_t less);
/* The ticket that a survey which begins now answers. */
uint64_t repair_survey_ticket(struct repair_state *repair);
/* Sleeps (0 only asks), and returns false if the upkeep is stopping. */
bool repair_pause(struct repair_state *repair, int64_t duration_ms);
void repair_stop(struct repair_state *repair);

/* This node's state in NOTES_UPKEEP, kept in each of its stores. `take` gets each intact copy. */
void repair_save(struct repair_state *repair, const char *format, struct slice message);
void repair_load(struct repair_state *repair, const char *format,
                 void (*take)(void *context, struct slice message), void *context);

/* Spaces work out to a rate. Zero-initialise it; the board's lock guards it. */
struct pace {
    int64_t next_us;
};

/* Waits for the turn of these bytes; a rate of 0 never waits. Returns as board_pause does. */
bool repair_pace(struct repair_state *repair, struct pace *pace, uint64_t bytes, uint64_t bytes_per_second);

/* ---- watch.c ---- */

struct watcher;

int watcher_start(struct repair_state *repair, struct watcher **out, struct error *err) MUST_CHECK;
/* NULL is allowed, as for the other jobs. */
void watcher_stop(struct watcher *watcher);

/* ---- report.c ---- */

void reports_serve(struct repair_state *repair);
struct repair_request reports_request(struct repair_state *repair, enum request_kind kind);
/* Without `with_names`, it lists no lost objects. */
void reports_gather(struct repair_state *repair, const struct catalog *catalog, struct repair_request request,
                    bool with_names, struct arena *arena, struct repair_report *out);
struct repair_counts reports_own_counts(struct repair_state *repair);

#endif
