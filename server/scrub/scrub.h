/* scrub.h - finds what the records cannot show. Each node reads its own drives, segment by segment, for rot
 * and orphans; and looks from its share of the records for shards that are not on their drives, since a lost
 * segment looks like a deleted one. It reports suspects to repair, and orphans to reclaim, and both check
 * again. It mends only where an orphan is a copy of a shard that is missing. */
#ifndef SERVER_SCRUB_SCRUB_H
#define SERVER_SCRUB_SCRUB_H

#include "server/repair/state.h"

/* What a seek costs, against the scrub's rate. */
#define SCRUB_SEEK_BYTES (128 * KIB)

struct scrubber;

int scrubber_start(struct repair_state *repair, struct scrubber **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void scrubber_stop(struct scrubber *scrubber);

/* Scrubs one page of shards from *at on, and moves that past them. 1 if the drive has more, or 0. A segment
 * that cannot be listed is left to the look from the records. */
int scrub_drive_step(struct repair_state *repair, struct pace *pace, struct shard_location *at,
                     struct error *err) MUST_CHECK;
/* Fails unless no record could use any of the shards that still lie on this drive, which is this node's. It
 * reads only their headers. */
int scrub_check_leftovers(struct repair_state *repair, uint32_t drive, struct error *err) MUST_CHECK;

#endif
