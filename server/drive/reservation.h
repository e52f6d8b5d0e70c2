/* reservation.h - a shard from the moment its range is handed out until it is acknowledged or erased.
 *
 *   writing --(every byte written, and sealed)--> awaiting sync --> acknowledged: forgotten
 *      \______________________ abandoned, idle or failed _____/--> dropped --(no writer left)--> erased
 *
 * All of it is under the volume's lock. A pointer to one lasts only while that is held, or while its holder
 * is counted among the writers. */
#ifndef TARN_DRIVE_RESERVATION_H
#define TARN_DRIVE_RESERVATION_H

#include "server/drive/volume.h"

struct extent {
    uint64_t start, end;
};

/* Calls that overtake each other leave gaps, but never many. */
#define EXTENTS_MAX 32

struct reservation {
    struct segment *segment;
    uint64_t offset, data_bytes;
    uint8_t blob_id[16];
    int64_t touched_ms;
    uint32_t writers;
    bool dropped;
    struct extent written[EXTENTS_MAX]; /* disjoint, and not adjacent */
    size_t extent_count;
    struct job *early_seal; /* parked until the rest is written */
};

/* ---- On a worker, without the lock ---- */

/* Hands out a range, with the caller as its one writer. Space is set aside for data that will come in pieces.
 */
int reservation_make(struct volume *volume, const uint8_t blob_id[16], uint64_t data_bytes, bool in_pieces,
                     bool frees_space, struct reservation **out, struct error *err) MUST_CHECK;
/* Drops the idle ones, and erases the dropped. */
void reservations_reap(struct volume *volume, struct job *job);

/* ---- With the lock held ---- */

/* Dropped ones too. */
struct reservation *reservation_find(struct volume *volume, const struct shard_location *location);
/* The same, for a shard that can still be sealed. */
int reservation_find_live(struct volume *volume, const struct shard_location *location,
                          struct reservation **out, struct error *err) MUST_CHECK;
int reservation_note_written(struct reservation *reservation, struct extent extent,
                             struct error *err) MUST_CHECK;
bool reservation_is_complete(const struct reservation *reservation);
/* Follow it with volume_request_cleanup. */
void reservation_drop(struct reservation *reservation);
/* Frees it, and leaves its range as it is. */
void reservation_forget(struct volume *volume, struct reservation *reservation);
/* V3: closes the segment, and drops all its reservations. Follow it with volume_request_cleanup. */
void reservations_fail(struct volume *volume, struct segment *segment, const struct error *cause);

/* For a volume that nobody uses any more. */
void reservations_release(struct volume *volume);

#endif
