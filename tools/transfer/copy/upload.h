/* upload.h - turns sources into objects, large ones by parallel parts. It keeps no state of its own: to
 * resume, it asks the store for the parts of an unfinished upload, and keeps those whose checksums match. */
#ifndef TOOLS_TRANSFER_COPY_UPLOAD_H
#define TOOLS_TRANSFER_COPY_UPLOAD_H

#include "tools/transfer/copy/folder.h"
#include "tools/transfer/copy/remote.h"

struct upload_item {
    const char *path;
    uint64_t size;
    const char *label; /* may be NULL. An unfinished upload does not show its label, so none is resumed */
    const void *owner;
    const struct remote_object *original; /* if set, the store copies this object of the target folder */
    struct client_stored stored;          /* the result */
};

struct upload_plan {
    struct location target;
    const char *verb, *content_type;
    uint64_t part_bytes;
    VECTOR(struct upload_item) uploads; /* in an arena */
    void *context;
    /* All are called from many threads. Gives some bytes of a item, for which it may fill the file or the
     * buffer. */
    int (*open)(void *context, const struct upload_item *item, uint64_t offset, uint64_t size,
                struct open_file *file, struct buffer *buffer, struct client_source *out, struct error *err);
    /* Fails if the item's source has changed. May be NULL. */
    int (*check)(void *context, const struct upload_item *item, struct error *err);
};

/* `usual_bytes`, unless that would make too many parts. */
uint64_t upload_part_bytes(uint64_t size, uint64_t usual_bytes);
/* An upload that fails is aborted, unless the network or a signal was the cause. */
int upload_all(struct transfer *transfer, struct upload_plan *plan, struct error *err) MUST_CHECK;
/* Aborts the unfinished uploads under a folder whose paths `accepts` takes; NULL takes all. */
int upload_sweep(struct client *client, struct location at, bool (*accepts)(struct slice path),
                 struct error *err) MUST_CHECK;

#endif
