/* state.h - one batch, from its plan to its last byte.
 *
 * The plan looks up and authorises every item, and so fixes the reply's status and size. It keeps the views
 * open as far as the batch's room allows. The others are opened again when their turn comes, and the reply
 * is cut if that version is gone by then. */
#ifndef SERVER_S3_BATCH_STATE_H
#define SERVER_S3_BATCH_STATE_H

#include "server/s3/batch/batch.h"
#include "server/s3/batch/members.h"
#include "server/s3/batch/tar.h"

/* The window of a batch that finds no memory to spare. */
#define WINDOW_BYTES_MIN (128 * KIB)

struct batches {
    struct pool *pool;
    /* Counts what they take of the pool. It is smaller, since they wait for more to read a blob. */
    struct pool *share;
    struct member_cache *members;
};

/* Why an item cannot be read. */
struct refusal {
    int code, reason;
    const char *message;
};

/* One version of one key, for all the items that name it. */
struct source {
    struct object_query query; /* its span covers theirs */
    const struct refusal *refusal;
    struct object_view *view; /* NULL unless it is open */
    /* What the plan found. */
    struct version_id version_id;
    struct slice etag;
    uint64_t size;
    int64_t modified_ms;
};

struct entry {
    const struct batch_item *item;
    struct source *source;
    const struct refusal *refusal;
    struct byte_range member, bytes; /* in the object */
    uint64_t tar_bytes;              /* with its header and its padding */
};

/* Views that were opened together. */
struct view_group {
    struct arena arena;
    VECTOR(struct source *) sources;
    size_t bytes;
};

struct batch {
    struct s3_request *request;
    size_t room_bytes;  /* reserved */
    size_t group_bytes; /* for the records of one group */
    bool catalog_confirmed;

    struct batch_items asked;
    struct entry *entries; /* one for each item */
    VECTOR(struct source *) sources;
    VECTOR(struct view_group) kept;
    size_t kept_bytes;
    bool must_reopen;
    uint64_t tar_bytes;

    struct tar_stream *stream;
};

/* room.c. The first makes the room enough for what the batch holds, for opening one more group if it will,
 * and for `more_bytes`. It does not wait. The second gives back what is beyond that. */
bool batch_room_grow(struct batch *batch, size_t more_bytes) MUST_CHECK;
void batch_room_shrink(struct batch *batch);
/* NULL if the node cannot spare it just now. */
struct chunk *batch_take_window(struct batch *batch, size_t size);
void batch_room_release(struct batch *batch);

/* sources.c */
/* Gives each entry its source. */
void sources_collect(struct batch *batch);
/* Looks up and authorises them, in order. Where a refusal fails the batch, it stops soon after the first. */
int sources_look_up(struct batch *batch, struct error *err) MUST_CHECK;
/* Opens the first of these sources again, at least one, for the versions that the plan found. */
int sources_reopen(struct batch *batch, struct source *const *sources, size_t count, struct view_group *group,
                   struct error *err) MUST_CHECK;
void view_group_release(struct view_group *group);
/* Opens all of one key, if the caller may GET it. Release the view after a failure too. */
int batch_open_key(struct batch *batch, struct slice key, struct object_view *view,
                   struct error *err) MUST_CHECK;
/* Keeps a failure that concerns one item. NULL if it concerns the whole batch. */
const struct refusal *refusal_new(struct batch *batch, const struct error *failure);
struct error refusal_error(const struct refusal *refusal);

/* plan.c */
int batch_plan(struct batch *batch, struct error *err) MUST_CHECK;
/* Appends all of the entry that the object's bytes and their padding do not make up. */
void entry_add_head(const struct entry *entry, struct buffer *out);
/* Names the entry in the Error document. */
void entry_blame(struct batch *batch, const struct entry *entry);
int fail_outdated_index(struct error *err);

/* stream.c. Reads the first bytes, while a failure can still be told, and replies. */
int tar_stream_start(struct batch *batch, struct error *err) MUST_CHECK;
void tar_stream_free(struct tar_stream *stream);

#endif
