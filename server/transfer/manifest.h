/* manifest.h - the documents in a checkpoint's STATE_FOLDER; docs/formats/transfer.md describes them. */
#ifndef TARN_TRANSFER_MANIFEST_H
#define TARN_TRANSFER_MANIFEST_H

#include "server/transfer/folder.h"
#include "server/transfer/lake.h"

#define MANIFEST_PATH STATE_FOLDER "/manifest.json"
#define PRUNING_PATH STATE_FOLDER "/pruning.json"
#define RANK_PATH_START STATE_FOLDER "/rank-"
#define ACTIVE_PATH_START STATE_FOLDER "/active-"

struct manifest_file {
    const char *path;
    uint64_t size;
    /* A rank that has not finished knows neither. */
    struct checksum crc;
    const char *etag;
};

/* The manifest of a whole checkpoint, or that of one rank. All of it lives in an arena. */
struct manifest {
    bool exists;
    uint64_t world;
    int64_t saved_ms;
    VECTOR(struct manifest_file) files; /* in order of path */
    /* Of a whole checkpoint. */
    int64_t committed_ms, order;
    /* Of a rank. */
    uint64_t rank, generation;
    const char *attempt, *fingerprint;
    bool finished;
    VECTOR(const char *) obsolete; /* paths that were written for earlier content under this name */
};

/* Whether the path is that of one of these documents, which are not part of the data. */
bool manifest_is_path(struct slice path);
bool manifest_is_rank_path(struct slice path);
const char *manifest_rank_path(struct arena *arena, uint64_t rank);
/* The path tells which kind it is. One that is missing does not exist, and is no error. ERR_CORRUPT also for
 * a file whose path would leave its folder. */
int manifest_read(struct client *client, struct location at, const char *path, struct arena *arena,
                  struct manifest *out, struct error *err) MUST_CHECK;
int manifest_write(struct client *client, struct location at, const char *path,
                   const struct manifest *manifest, struct error *err) MUST_CHECK;
void manifest_sort(struct manifest *manifest);
const struct manifest_file *manifest_find(const struct manifest *manifest, const char *path);
uint64_t manifest_bytes(const struct manifest *manifest);

#endif
