/* repoint.h - gives a key the ranges of an extent in place of the bytes that they were copied from.
 *
 * C1. A part is repointed only if it still holds exactly the bytes that were read, and is not frozen.
 * C2. Nothing else in a version changes, nor does the record's time of change.
 * C3. A key stays due unless its content is what was seen, all that was found there has moved, and no body
 *     is frozen.
 * C4. No key is repointed during a recovery, or after one that may have lost its entry. */
#ifndef SERVER_CONSOLIDATE_REPOINT_H
#define SERVER_CONSOLIDATE_REPOINT_H

#include "server/consolidate/sources.h"

/* The extent that has the sources, at their members' offsets. */
struct destination {
    uint8_t extent[EXTENT_ID_BYTES];
    struct profile profile;
    uint64_t era;       /* the partition map's, before the keys entered */
    uint64_t expiry_us; /* of the keys' entries */
};

/* The key must enter the extent again, and the call be repeated. */
#define REPOINT_EXPIRED 1

/* It adds to `done`, and tells the GC of all that the key has let go, or has not taken up. */
int repoint_key(const struct job_context *context, struct session *session, uint64_t bucket,
                struct source_key *key, const struct destination *destination,
                struct consolidation_counts *done, struct error *err) MUST_CHECK;

#endif
