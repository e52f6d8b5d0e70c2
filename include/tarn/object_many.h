/* object_many.h - reading many objects of one bucket at once. The rules of object.h hold. */
#ifndef TARN_OBJECT_MANY_H
#define TARN_OBJECT_MANY_H

#include "tarn/object.h"

#define OBJECT_OPEN_MANY_MAX 256

struct object_opening {
    struct object_query query;
    struct object_view *view; /* zeroed */
    struct error error;       /* what object_open would have said; its code is 0 for a success */
};

/* Opens the first views, as many as take about `bytes_max` of memory and at least one, and returns their
 * number. It asks each store once for all their records. The views borrow from `rows`. An error is about
 * none of the keys in particular, and leaves nothing open. */
int object_open_many(struct objects *objects, struct session *session, struct object_opening *openings,
                     size_t count, size_t bytes_max, struct arena *rows, struct error *err) MUST_CHECK;
/* The memory that it holds itself. */
size_t object_view_bytes(const struct object_view *view);

/* Offsets count from the object's start, and the bytes must lie in the span of a view that is `with_bytes`.
 */
struct object_read {
    struct object_view *view;
    uint64_t offset;
    size_t size;
    uint8_t *into;
};

/* Fetches from many drives at once, from each in the order of its bytes, and neighbours in one call. The
 * views share a session. */
int object_read_many(const struct object_read *reads, size_t count, struct error *err) MUST_CHECK;
/* Makes object_view_next give these bytes of the span. A size of 0 just frees what was read ahead. */
void object_view_seek(struct object_view *view, uint64_t offset, uint64_t size);

#endif
