/* filer.h - puts notes into any of this node's stores, for requests that must not hang with one. Thread-safe.
 */
#ifndef TARN_BLOB_FILER_H
#define TARN_BLOB_FILER_H

#include "tarn/gc_queue.h"
#include "tarn/store.h"

struct filer;

struct note {
    enum note_space space;
    struct slice key, value;
    size_t choice;    /* notes with the same one go to the same store, while that works */
    const char *loss; /* a literal for the log: what it means if no store takes the note */
};

struct filer *filer_new(struct cluster *cluster);
/* Copies the note, and waits for it only briefly. It does not sync. */
void filer_put(struct filer *filer, const struct note *note);
/* Files what is queued first. */
void filer_free(struct filer *filer);

struct filer *gc_queue_filer(struct gc_queue *gc_queue);

#endif
