/* calls.h - what serves each shard call. They run on the caller's thread, and wait for the drive's workers.
 */
#ifndef TARN_DRIVE_CALLS_H
#define TARN_DRIVE_CALLS_H

#include "server/drive/messages.h"
#include "server/drive/volume.h"

/* A reference to the drive's volume. ERR_UNAVAILABLE while it has none. */
int drive_volume(struct drive *drive, struct volume **out, struct error *err) MUST_CHECK;
struct meters *drive_meters(struct drive *drive);
/* ERR_UNAVAILABLE if it is offline, or seems to hang. It does not wait. */
int drive_check_moving(struct drive *drive, struct error *err) MUST_CHECK;

typedef int volume_handler(struct volume *volume, const struct shard_call *call,
                           const struct peer_request *request, struct peer_reply *reply, struct error *err);

volume_handler serve_write, serve_abandon, serve_read, serve_list, serve_segments;

/* One drive's share of a delete call, so that the drives work at the same time. */
struct shard_deletion;

/* Takes the shards that lie on `drive_id`. NULL if the queue refuses. */
struct shard_deletion *deletion_start(struct volume *volume, uint32_t drive_id,
                                      const struct shard_ref *shards, size_t count, int64_t deadline_ms);
/* Sets the fates of its own shards, where it knows them, and frees the deletion. */
void deletion_finish(struct shard_deletion *deletion, enum shard_fate *fates);

#endif
