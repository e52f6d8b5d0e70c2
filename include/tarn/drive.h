/* drive.h - this node's drives: folders of segment files, which hold shards. Thread-safe.
 * Shards are reached through the calls of shard_calls.h, from this node too. */
#ifndef TARN_DRIVE_H
#define TARN_DRIVE_H

#include "tarn/peer.h"

/* The subfolder in which a store may lie on a drive. */
#define DRIVE_STORE_FOLDER "store"

#define DRIVE_LABEL_BYTES_MAX 1024

struct drive;

struct drive_identity {
    uint8_t uuid[16]; /* random, from formatting; the catalog ties it to a drive id */
};

/* Formats `path`, which is made if it is missing. ERR_EXISTS if it is a drive already, and ERR_CONFLICT if it
 * holds anything but lost+found and DRIVE_STORE_FOLDER. ERR_UNSUPPORTED, naming the file system, if that
 * cannot punch holes. What an interrupted format left does not count. `label` is the caller's: it is kept
 * with the identity. */
int drive_format(const char *path, struct slice label, struct error *err) MUST_CHECK;
/* ERR_NOT_FOUND if `path` is missing or has no identity; not one byte is written there then. ERR_CONFLICT if
 * it is open already, in this process or another. ERR_UNSUPPORTED as above. */
int drive_open(const char *path, struct drive **out, struct error *err) MUST_CHECK;
/* After drives_free, if it was attached. It waits a few seconds for I/O that hangs, and then leaves the
 * drive's memory to it. NULL is allowed. */
void drive_close(struct drive *drive);
/* Takes it offline for good, and lets go of its folder once the I/O in flight has ended. */
void drive_retire(struct drive *drive);
const struct drive_identity *drive_identity(const struct drive *drive);
const char *drive_path(const struct drive *drive);
/* Appends the label to `out`. */
void drive_label(struct drive *drive, struct buffer *out);
/* Replaces it, atomically and durably. It waits for the device. */
int drive_set_label(struct drive *drive, struct slice label, struct error *err) MUST_CHECK;
/* Durably raises the folder to FEATURE_LEVEL, so that releases of earlier levels refuse it. */
int drive_raise_level(struct drive *drive, struct error *err) MUST_CHECK;
/* The stores' marks, as witness.h exports them. Each waits for the device, for two seconds at most. */
int drive_load_marks(struct drive *drive, struct buffer *out, struct error *err) MUST_CHECK;
int drive_save_marks(struct drive *drive, struct slice marks, struct error *err) MUST_CHECK;

/* Since the drive was opened. */
struct drive_counters {
    uint64_t reads, read_bytes, read_errors;
    uint64_t writes, written_bytes, write_errors; /* a failed sync counts as a write error */
    uint64_t syncs, deletes;
    uint64_t refusals; /* calls that met a full or stalled queue */
};

/* The kinds of call whose times compare between drives. The values travel. */
enum drive_gauge {
    GAUGE_SMALL_READ,
    GAUGE_LARGE_READ,
    GAUGE_WRITE,
    GAUGE_SYNC,
    DRIVE_GAUGES,
};

struct drive_latencies {
    int64_t us[DRIVE_GAUGES]; /* 0: not known */
};

struct drive_health {
    bool online;                      /* its identity is in place, and it is not stalled */
    bool stalled;                     /* I/O is waiting, and none has ended for seconds */
    bool full;                        /* it takes no new shards; reads and deletes go on */
    bool failing;                     /* its last few writes failed: give it no new shards for now */
    bool slow;                        /* as drive_compare found, or a call seems to hang: likewise */
    struct drive_latencies latencies; /* recent and typical */
    /* free_bytes is what new shards may take: it leaves out the reserve. */
    uint64_t total_bytes, free_bytes;
    int64_t latency_us; /* recent typical read; 0 if there was none */
    uint32_t queued;    /* operations waiting or running */
    struct drive_counters counters;
};

/* Call it every second. It never waits for the device: it reports what the last look found, and starts the
 * next. A look notices a folder that was emptied or unmounted, and its return, and drops idle reservations.
 */
void drive_check(struct drive *drive, struct drive_health *out);
/* The same without the look, so it may be called as often as anyone likes. */
void drive_read_health(struct drive *drive, struct drive_health *out);

/* Judges the calls since the last time against the other drives' typical ones. Call it twice a second;
 * `peers` is NULL if there are no others. */
void drive_compare(struct drive *drive, const struct drive_latencies *peers);

/* ---- The node's set ---- */

struct drives;

/* Registers the PEER_METHODS_SHARD calls: before peers_listen. */
struct drives *drives_new(struct peers *peers);
/* Routes calls for `drive_id` to the drive, also while serving. It stays the caller's, and must outlive the
 * set. Calls for an id that is not attached get ERR_UNAVAILABLE. */
void drives_attach(struct drives *drives, uint32_t drive_id, struct drive *drive);
/* NULL if it is not attached. */
struct drive *drives_find(struct drives *drives, uint32_t drive_id);
/* After peers_stop. NULL is allowed. */
void drives_free(struct drives *drives);

#endif
