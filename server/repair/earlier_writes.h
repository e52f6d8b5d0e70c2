/* earlier_writes.h - waits for the writes that may still name a drive that leaves. It asks the nodes that are
 * online; the others' writes are refused once the drive is closed (members.h). */
#ifndef SERVER_REPAIR_EARLIER_WRITES_H
#define SERVER_REPAIR_EARLIER_WRITES_H

#include "server/repair/state.h"

/* Zero it to begin anew. */
struct earlier_writes {
    int64_t before_ms; /* writes that began before this may name a leaving drive; 0: not known yet */
    bool ended;        /* they have ended */
};

/* Call it again and again. It takes a few seconds at most. */
void earlier_writes_check(struct earlier_writes *earlier_writes, struct repair_state *repair,
                          const struct topology_snapshot *snapshot);

#endif
