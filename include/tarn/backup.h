/* backup.h - backups of the records and the catalog, in a file on this node.
 *
 * Making and restoring one go in short steps. A cursor holds all that the next step needs, so the node keeps
 * no state between them. */
#ifndef TARN_BACKUP_H
#define TARN_BACKUP_H

#include "tarn/base/clock.h"
#include "tarn/cluster.h"

#define BACKUP_STEP_MS (2 * SECOND_MS)

/* Set the path, which is absolute, and zero the rest. The caller releases `name`. */
struct backup_cursor {
    const char *path;
    uint64_t offset, records; /* written so far */
    /* The first key that is not saved yet. */
    uint64_t bucket, kind;
    struct buffer name;
};

/* Likewise. */
struct restore_cursor {
    const char *path;
    uint64_t offset;
    uint64_t restored, kept; /* records that were put back, and that were newer in the cluster */
    uint64_t era;            /* the partition map's, when the restore began */
    uint64_t records;        /* in the whole backup; set by each step */
};

/* Each moves the cursor on, and returns 1 if there is more to do, or 0 at the end. */
int backup_step(struct session *session, struct slice root_secret, struct backup_cursor *at,
                struct error *err) MUST_CHECK;
int restore_step(struct session *session, struct slice root_secret, struct restore_cursor *at,
                 struct error *err) MUST_CHECK;

/* The environment variable whose secret opens this node's backups. */
const char *backup_secret_name(struct cluster *cluster);

/* For a node that starts from a backup. Opens it with the root secret key, or with the secret or the drives
 * that the options name, and sets their restored catalog and secret, in `arena`. */
int backup_read_catalog(const char *path, struct slice root_secret, struct cluster_options *options,
                        struct arena *arena, struct error *err) MUST_CHECK;

#endif
