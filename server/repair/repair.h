/* repair.h - keeps every blob whole and well spread. It is four loops over one state (state.h):
 *
 *   absences.c  decides which members are lost
 *   pass.c      surveys this node's share of the records, and rebuilds, drains and rebalances
 *   queue.c     rebuilds the blobs that reads, writes and scrubs reported
 *   news.c      acts on what the whole cluster reports (report.h), and replaces lost stores */
#ifndef SERVER_REPAIR_REPAIR_H
#define SERVER_REPAIR_REPAIR_H

#include "server/repair/state.h"

/* Registers a peer method too. Options that are 0 take their defaults. */
struct repair_state *repair_register(const struct job_context *context, struct repair_options options);
/* Once the scheduler and the peers have stopped. */
void repair_free(struct repair_state *repair);

/* Its parts. */
void repair_add_absences(struct repair_state *repair);
void repair_add_passes(struct repair_state *repair);
void repair_add_queue(struct repair_state *repair);
void repair_add_news(struct repair_state *repair);

/* ---- absences.c: a member that was lost stays so over a restart ---- */

struct lost_members {
    VECTOR(uint32_t) ids;
};

extern const struct schema lost_members_schema;

/* Does nothing if they have not changed. */
void repair_save_lost_members(struct repair_state *repair);

#endif
