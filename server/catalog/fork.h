/* fork.h - where a catalog parted from changes that only lost stores had, and how a backup brings those back.
 *
 * When the revision leaps, the catalog notes the revisions that it skipped, and a hash of each bucket, key
 * and drive. A backup from a skipped revision is then merged three ways: what only the backup's side has
 * changed is taken from it, and what was changed here since the leap stays. Pure. */
#ifndef SERVER_CATALOG_FORK_H
#define SERVER_CATALOG_FORK_H

#include "tarn/catalog.h"

/* The draft's revision is about to leap to this one. */
void fork_note(struct catalog *draft, uint64_t revision);
/* Whether the backup has changes that the catalog leapt over. */
bool fork_lacks(const struct catalog *catalog, const struct catalog *backup);
/* True if the draft has changed; it then borrows from the backup. Each thing that cannot come back is named
 * in `left_out`, on a line of its own. Merging again changes nothing, and names the same. */
bool fork_merge(struct catalog *draft, const struct catalog *backup, struct buffer *left_out);

#endif
