/* range_reader.h - streams ranges of a key's own blobs and of extents, back to back. Whoever reads holds a
 * pin on the key, so the extents keep those ranges (X2); where they keep them is found out as the read goes.
 * A reader belongs to one thread at a time, and its session and its blobs outlive it. */
#ifndef TARN_OBJECT_RANGE_READER_H
#define TARN_OBJECT_RANGE_READER_H

#include "server/object/objects.h"
#include "tarn/extent.h"

struct range_reader;

/* `owner` is that of the key's own blobs, and outlives the reader. */
struct range_reader *range_reader_new(struct objects *objects, struct session *session,
                                      const struct blob_owner *owner);
/* Both come before the first read. */
void range_reader_add_blob(struct range_reader *reader, const struct blob *blob, uint64_t offset,
                           uint64_t size);
void range_reader_add_extent(struct range_reader *reader, const uint8_t id[EXTENT_ID_BYTES], uint64_t offset,
                             uint64_t size);
/* As blob_reader_next. */
int range_reader_next(struct range_reader *reader, struct slice *out, struct error *err) MUST_CHECK;
/* Makes it give just these bytes, counted through its ranges. It lets go of what it has read ahead. */
void range_reader_seek(struct range_reader *reader, uint64_t offset, uint64_t size);
size_t range_reader_bytes(const struct range_reader *reader);

/* In place of adding and streaming: a reader collects bytes of others, which outlive it, and then reads them
 * all as blob_read_many does. */
void range_reader_add_read(struct range_reader *reader, const struct range_reader *from, uint64_t offset,
                           size_t size, uint8_t *into);
int range_reader_read_all(struct range_reader *reader, struct error *err) MUST_CHECK;

/* Tells repair of any damage that it met. NULL is allowed. */
void range_reader_free(struct range_reader *reader);

#endif
