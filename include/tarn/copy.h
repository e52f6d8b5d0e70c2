/* copy.h - CopyObject and UploadPartCopy. The rules at the top of object.h apply.
 *
 * The source is a view that was opened with its bytes, in any bucket, and has not been read. It outlives the
 * writer. What is copied is the version that the view shows, whatever happens to its key afterwards. The copy
 * shares the source's stored bytes where it can, and otherwise gets bytes of its own. Either way it is
 * independent of its source, and counts in full towards its bucket's usage and quota.
 *
 * The `_new` calls refuse what can be refused early. Free the writer with object_writer_free. */
#ifndef TARN_COPY_H
#define TARN_COPY_H

#include "tarn/multipart.h"

struct copy_options {
    struct object_attributes attributes;
    enum checksum_algorithm algorithm; /* of the copy's checksum */
    /* A composite checksum of that algorithm will not do. */
    bool wants_full_checksum;
};

int object_copy_new(struct objects *objects, struct session *session, struct slice key,
                    const struct object_view *source, const struct write_conditions *conditions,
                    struct object_writer **out, struct error *err) MUST_CHECK;
/* The copy is a plain object, whose ETag is an MD5. But a large multipart source that needs no new checksum
 * is not read for that: its copy has the same parts, ETag and checksum. */
int object_copy(struct object_writer *writer, struct object_view *source, const struct copy_options *options,
                struct arena *arena, struct object_info *out, struct error *err) MUST_CHECK;

int part_copy_new(struct objects *objects, struct session *session, struct slice key, struct slice upload_id,
                  uint32_t number, const struct object_view *source, struct arena *arena,
                  struct upload_info *upload, struct object_writer **out, struct error *err) MUST_CHECK;
/* The source is read for its MD5 and checksum, unless the span is a whole object or part that has both. */
int part_copy(struct object_writer *writer, struct object_view *source, enum checksum_algorithm algorithm,
              struct arena *arena, struct part_info *out, struct error *err) MUST_CHECK;

/* For jobs. A source's blobs are frozen for a moment while they move into an extent, or for good if the
 * copier dies. This finishes every such move under an object's key. It needs no selected bucket. */
int freeze_finish(struct objects *objects, struct session *session, const struct record_key *key,
                  struct error *err) MUST_CHECK;

#endif
