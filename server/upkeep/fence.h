/* fence.h - waits for the writes that may still name a drive that leaves. It asks the nodes that are online;
 * the others' writes are refused once the drive is closed (members.h). */
#ifndef TARN_UPKEEP_FENCE_H
#define TARN_UPKEEP_FENCE_H

#include "server/upkeep/board.h"

/* Zero it to begin anew. */
struct fence {
    int64_t raised_ms; /* writes that began before this may name a leaving drive; 0: not known yet */
    bool passed;       /* they have ended */
};

/* Call it again and again. It takes a few seconds at most. */
void fence_check(struct fence *fence, struct board *board, const struct terrain *terrain);

#endif
