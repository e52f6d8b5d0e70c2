/* writer.h - the kinds of writer that only this folder makes. */
#ifndef TARN_BLOB_WRITER_H
#define TARN_BLOB_WRITER_H

#include "server/blob/common.h"

struct blob_writer_plan {
    const struct blob_owner *owner;
    struct profile profile;
    uint64_t size;
    /* The writer then takes each stripe's data units in turn, padding included, and not the bytes in order.
     */
    bool contiguous;
    bool frees_space;            /* see struct blob_concat */
    const struct blob *ancestor; /* optional: a blob of the same bytes, whose lineage the new one keeps */
};

/* As blob_writer_new. */
int blob_writer_start(struct session *session, const struct blob_writer_plan *plan, struct blob_writer **out,
                      struct error *err) MUST_CHECK;
/* Its k may be lower than the plan's. */
const struct geometry *blob_writer_geometry(const struct blob_writer *writer);

#endif
