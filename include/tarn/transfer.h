/* transfer.h - moves data sets and checkpoints between local folders and any S3 store.
 *
 * Each command may be killed at any moment and run again. It writes progress and notes to standard error, and
 * its outcome into `result`, a JSON object. Errors are the client's (client_s3.h), or else: ERR_IO, and
 * ERR_NO_SPACE with no reason, for the local disk; ERR_CONFLICT for files that are in the way or changed. */
#ifndef TARN_TRANSFER_H
#define TARN_TRANSFER_H

#include "tarn/base/memory.h"
#include "tarn/client_s3.h"

#define TRANSFER_JOBS_MAX 256
#define TRANSFER_WORLD_MAX 100000
#define DEFAULT_MARKER ".metadata"

struct transfer_options {
    size_t jobs;        /* requests in flight */
    uint64_t files_max; /* in one listing or local folder; each is held in memory */
    bool dry_run, require_mount;
};

struct transfer;

struct transfer *transfer_new(struct client *client, const struct transfer_options *options);
/* NULL is allowed. */
void transfer_free(struct transfer *transfer);

/* A folder in the lake. */
struct location {
    const char *bucket;
    const char *prefix; /* empty, or ends with '/' */
};

bool location_is_url(const char *text);
/* "s3://BUCKET/PREFIX". */
int location_parse(const char *url, struct arena *arena, struct location *out, struct error *err) MUST_CHECK;

struct patterns {
    const char **items;
    size_t count;
};

struct stage_request {
    struct location source;
    const char *folder;
    struct patterns includes, excludes;
    uint64_t rank, world;
    uint64_t bytes_max; /* 0 for no bound */
};

/* Keys that cannot be staged do not fail the call: they are listed in the result's "problems". */
int transfer_stage(struct transfer *transfer, const struct stage_request *request, json_t *result,
                   struct error *err) MUST_CHECK;

struct archive_request {
    const char *folder; /* or a single file */
    struct location target;
    uint64_t rank, world;
    const char *attempt; /* the same on all ranks; may be empty */
    uint64_t keep;       /* 0 keeps all */
    const char *pin;     /* the name to pin before anything is pruned, or NULL */
    const char *marker;  /* the file that is written last; NULL leaves that to the trainers' layouts */
    /* Each start of the job has its own attempt, so ranks are combined however far apart they were saved. */
    bool is_attempt_unique;
    bool replaces; /* also with what looks older than the checkpoint in the lake, or like its remains */
};

int transfer_archive(struct transfer *transfer, const struct archive_request *request, json_t *result,
                     struct error *err) MUST_CHECK;

struct watch_request {
    struct archive_request archive; /* its folder holds the checkpoints */
    int64_t interval_ms;
    bool once;
    void (*report)(void *context, const json_t *result);
    void *context;
};

/* Unless `once`, it runs until the client is cancelled, which is a success. */
int transfer_watch(struct transfer *transfer, const struct watch_request *request,
                   struct error *err) MUST_CHECK;
/* `folder` and `marker` may be NULL. */
int transfer_list(struct transfer *transfer, const char *folder, struct location remote, const char *marker,
                  json_t *result, struct error *err) MUST_CHECK;

/* --keep spares a pinned checkpoint. Unless it `may_come_later`, it must be in the lake. */
int transfer_pin(struct transfer *transfer, struct location remote, const char *name, bool may_come_later,
                 struct error *err) MUST_CHECK;
int transfer_unpin(struct transfer *transfer, struct location remote, const char *name,
                   struct error *err) MUST_CHECK;

struct restore_request {
    struct location source;
    const char *folder;
    const char *name; /* NULL for the latest */
    bool allow_none;
    bool in_subfolder; /* of the checkpoint's name, as the trainer saved it */
};

int transfer_restore(struct transfer *transfer, const struct restore_request *request, json_t *result,
                     struct error *err) MUST_CHECK;

struct pack_request {
    const char *source; /* a folder or a URL */
    struct location target;
    uint64_t shard_bytes;
    bool shuffle;
    uint64_t seed;
};

int transfer_pack(struct transfer *transfer, const struct pack_request *request, json_t *result,
                  struct error *err) MUST_CHECK;

#endif
