/* rebuild.h - writes the shards that one blob needs. Its record is not touched. */
#ifndef SERVER_REPAIR_REBUILD_H
#define SERVER_REPAIR_REBUILD_H

#include "server/repair/task.h"
#include "tarn/blob_refs.h"

struct rebuild {
    const struct repair_item *item;
    struct blob_swap swap; /* the caller sets the owner and `before` */

    struct diagnosis diagnosis; /* of `before` */
    uint32_t replaced;          /* its shards that `after` does not have; 0 if there is nothing to swap */
    uint64_t written_bytes;
};

/* It fails if the blob will still be degraded, or on a draining drive, but may have replaced some shards all
 * the same. ERR_CORRUPT: too few of them are left. */
int rebuild_blob(struct session *session, const struct topology_snapshot *snapshot, struct rebuild *rebuild,
                 struct arena *arena, struct error *err) MUST_CHECK;

#endif
