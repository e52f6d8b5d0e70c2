/* sync_queue.h - makes verified files durable, and then has them named, in batches on a thread of its own.
 *
 * A sync for each small file would cost more than its download. So on a local disk one sync of the file
 * system serves a batch. Any other file is synced by the thread that brings it. Files keep their locks while
 * they wait, and never wait for more than a moment for company, so runs cannot block each other. Thread-safe.
 */
#ifndef TOOLS_TRANSFER_COPY_SYNC_QUEUE_H
#define TOOLS_TRANSFER_COPY_SYNC_QUEUE_H

#include "tools/transfer/copy/partial.h"
#include "tools/transfer/copy/remote.h"

struct downloaded {
    const struct remote_object *object;
    struct partial partial;
    bool is_synced;
    struct file_state state; /* once it is synced */
    struct error outcome;
};

/* Gets each batch. The files whose outcome is 0 are synced. It releases every partial file. An error that it
 * returns is that of all later calls. */
typedef int sync_queue_handler(void *context, struct downloaded *batch, size_t count, struct error *err);

struct sync_queue;

int sync_queue_start(sync_queue_handler *handle, void *context, struct sync_queue **out,
                     struct error *err) MUST_CHECK;
/* Always takes the partial file over, and zeroes it. Waits while a full batch waits. */
int sync_queue_add(struct sync_queue *queue, const struct remote_object *object, struct partial *partial,
                   struct error *err) MUST_CHECK;
/* Handles what is left, and frees them. */
int sync_queue_finish(struct sync_queue *queue, struct error *err) MUST_CHECK;

/* Renames it to its object's path in the folder, as folder_move does, and notes a failure in its outcome. */
void downloaded_rename(struct downloaded *file, const struct descriptor *folder, bool replaces);

#endif
