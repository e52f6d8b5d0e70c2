/* partial.h - a file while it grows under a name of our own, locked against other runs.
 *
 * A file of several pieces is followed by a stamp for each piece that is finished. A later run takes a piece
 * over only if its bytes still match the stamp, so stamps need no sync.
 *
 * On a local disk a large file goes around the page cache, which saves a copy and the filling of fresh pages.
 * Such a file is never also written through the cache, but for its stamps, which have blocks of their own.
 *
 * Threads may write different pieces at once. */
#ifndef TOOLS_TRANSFER_COPY_PARTIAL_H
#define TOOLS_TRANSFER_COPY_PARTIAL_H

#include "tools/transfer/copy/folder.h"

struct partial_name {
    char text[33];
};

/* What the partial files of one run share. Zero-initialise it. */
struct partial_folder {
    struct descriptor folder;
    enum medium medium;
    struct mutex lock;
    uint8_t *buffers, *first_buffer; /* for direct writes: one for each job, made on first use */
    size_t buffer_count;
    bool is_taken[TRANSFER_JOBS_MAX];
};

/* Zero-initialise it. */
struct partial {
    struct partial_folder *partials;
    struct partial_name name;
    struct open_file file; /* its path is the one that it is to have */
    struct descriptor direct;
    struct mutex turn; /* for writes through the cache */
    uint64_t size, piece_bytes;
    size_t piece_count;
    uint64_t *stamps; /* as an earlier run left them; 0 for none */
    bool is_too_long; /* until it is trimmed */
};

/* Writes one piece, from its start. */
struct piece_writer {
    struct partial *partial;
    uint64_t offset; /* of the first byte that is not written yet */
    uint8_t *pending;
    size_t pending_bytes, capacity;
};

struct partial_name partial_name_of(struct slice path);

/* Creates `path` inside the folder, if need be. */
int partial_folder_open(struct partial_folder *partials, const struct descriptor *folder, const char *path,
                        size_t jobs, struct error *err) MUST_CHECK;
void partial_folder_release(struct partial_folder *partials);

/* Opens or creates the partial file for `path`, and waits for its lock. */
int partial_lock(struct partial *partial, struct transfer *transfer, struct partial_folder *partials,
                 const char *path, struct error *err) MUST_CHECK;
/* Loads the stamps, or else starts afresh. A file that `is_read_back` stays in the page cache. */
int partial_prepare(struct partial *partial, uint64_t size, uint64_t piece_bytes, bool is_read_back,
                    struct error *err) MUST_CHECK;
int partial_write_stamp(struct partial *partial, size_t piece, uint64_t stamp, struct error *err) MUST_CHECK;
/* Cuts the file to its content. The caller still has to sync it. */
int partial_trim(struct partial *partial, struct error *err) MUST_CHECK;
/* Unlocks it, and leaves it where it is. */
void partial_release(struct partial *partial);

struct piece_writer piece_writer_at(struct partial *partial, size_t piece);
int piece_writer_add(struct piece_writer *writer, struct slice bytes, struct error *err) MUST_CHECK;
/* At the piece's end. */
int piece_writer_flush(struct piece_writer *writer, struct error *err) MUST_CHECK;
void piece_writer_release(struct piece_writer *writer);

#endif
