/* scrub.h - finds what the records cannot show. Each node reads its own drives, segment by segment, for rot
 * and orphans; and looks from its share of the records for shards that are not on their drives, since a lost
 * segment looks like a deleted one. It queues damaged blobs for repair and orphans for the GC, and both
 * check again. It rebuilds only where an orphan is a copy of a shard that is missing. */
#ifndef SERVER_SCRUB_SCRUB_H
#define SERVER_SCRUB_SCRUB_H

#include "server/repair/state.h"

/* What a seek costs, against the scrub's rate. */
#define SCRUB_SEEK_BYTES (128 * KIB)

/* Its requests and progress travel in repair's reports. `rate` is for each drive. 0 takes a default. */
void scrub_register(struct repair_state *repair, int64_t interval_ms, uint64_t rate);

/* Scrubs one page of shards from *at on, and moves that past them. 1 if the drive has more, or 0. A segment
 * that cannot be listed is left to the look from the records. */
int scrub_drive_step(struct repair_state *repair, struct pace *pace, struct shard_location *at,
                     struct error *err) MUST_CHECK;

#endif
