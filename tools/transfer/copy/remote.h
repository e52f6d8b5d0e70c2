/* remote.h - folders of objects, and the small JSON documents that describe them. */
#ifndef TOOLS_TRANSFER_COPY_REMOTE_H
#define TOOLS_TRANSFER_COPY_REMOTE_H

#include "tools/transfer/copy/run.h"

#define DOCUMENT_BYTES_MAX (256 * MIB)

struct remote_object {
    struct slice path; /* the key without the prefix; a NUL follows it */
    const char *etag;
    uint64_t size;
};

static inline const char *remote_path(const struct remote_object *object)
{
    return (const char *)object->path.data;
}

struct remote_listing {
    /* If it is set beforehand, only the objects that it takes are kept. */
    bool (*takes)(const void *context, struct slice path);
    const void *context;
    uint64_t spare; /* it may hold this many objects beyond the run's files_max */
    uint64_t seen;  /* with those that it did not take */
    struct arena arena;
    VECTOR(struct remote_object) objects; /* on the heap, in order of path */
};

void remote_listing_release(struct remote_listing *listing);
void remote_listing_add(struct remote_listing *listing, struct slice path, const char *etag, uint64_t size);
/* Leaves out the empty objects that stand for folders. ERR_TOO_LARGE beyond the run's files_max. */
int remote_list(const struct transfer *transfer, struct location at, struct remote_listing *listing,
                struct error *err) MUST_CHECK;
/* NULL if there is none. */
const struct remote_object *remote_find(const struct remote_listing *listing, const char *path);

struct client_object remote_name(struct arena *arena, struct location at, const char *path);
struct location remote_folder(struct arena *arena, struct location at, const char *name);

/* Starts with "format" and "version". */
json_t *document_new(const char *format);
/* Appends it, and an end of line. `flags` are jansson's. */
void document_add_text(struct buffer *out, const json_t *json, size_t flags);
/* The caller owns *out, also after an error. ERR_CORRUPT if it is not that format; ERR_UNSUPPORTED if its
 * version is newer. */
int document_read(struct client *client, struct location at, const char *path, const char *format,
                  json_t **out, struct error *err) MUST_CHECK;
int document_write(struct client *client, struct location at, const char *path, const json_t *json,
                   struct error *err) MUST_CHECK;
/* The same, with ERR_PRECONDITION unless the object has that ETag. */
int document_replace(struct client *client, struct location at, const char *path, const char *etag,
                     const json_t *json, struct error *err) MUST_CHECK;
int remote_delete(struct client *client, struct location at, const char *path, struct error *err) MUST_CHECK;

/* Paths to delete together. */
struct delete_batch {
    struct arena arena;
    struct location at;
    VECTOR(struct slice) keys;
};

void delete_batch_add(struct delete_batch *batch, const char *path);
int delete_batch_send(struct client *client, struct delete_batch *batch, struct error *err) MUST_CHECK;
void delete_batch_release(struct delete_batch *batch);

#endif
