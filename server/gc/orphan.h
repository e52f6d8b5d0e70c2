/* orphan.h - whether a shard that no record names is still of use.
 *
 * A record that came from a backup, or from a minority of its stores, names the places from before a repair.
 * What scrub then takes for an orphan may be the only copy. */
#ifndef SERVER_GC_ORPHAN_H
#define SERVER_GC_ORPHAN_H

#include "tarn/scheduler.h"

#define ORPHAN_ANY_SHARD UINT32_MAX

/* 1, with the reason in `err`, if the owner's records name this blob and one of `shards` (bit i is shard i)
 * is not in place, or name a narrower one that it may have replaced and that is not all in place. Else 0. */
int orphan_is_wanted(struct session *session, const struct blob_owner *owner, const uint8_t blob_id[16],
                     uint32_t shards, struct error *err) MUST_CHECK;

/* Fails unless no record could use any of the shards that still lie on this drive, which is this node's. It
 * reads only their headers. */
int orphans_check_drive(struct cluster *cluster, struct scheduler *scheduler, uint32_t drive,
                        struct error *err) MUST_CHECK;

#endif
