/* drive_page.h - lists the shards that lie on a drive, in the order in which they lie. */
#ifndef SERVER_GC_DRIVE_PAGE_H
#define SERVER_GC_DRIVE_PAGE_H

#include "tarn/blob.h"
#include "tarn/shard_calls.h"

/* Zero-initialise it, and read it once. Each has its own session, so a long listing holds no old catalogs. */
struct drive_page {
    struct session session;
    struct arena arena;
    struct buffer reply;
    struct shard_page listed;
};

/* Reads the page at *at or, if that begins a segment, in the first one that exists from there. 1, or 0 if
 * there is none. A segment that cannot be listed gives an empty last page. */
int drive_page_read(struct drive_page *page, struct cluster *cluster, struct shard_location *at,
                    struct error *err) MUST_CHECK;
/* Moves *at to the page after it. */
void drive_page_pass(const struct drive_page *page, struct shard_location *at);
void drive_page_release(struct drive_page *page);

#endif
