/* copy_source.h - the x-amz-copy-source header: "[/]bucket/key[?versionId=id]", percent-encoded. */
#ifndef SERVER_S3_REQUEST_COPY_SOURCE_H
#define SERVER_S3_REQUEST_COPY_SOURCE_H

#include "tarn/object.h"

struct copy_source {
    struct slice bucket, key;
    struct slice version_id; /* absent for the current version */
};

/* The results borrow from the header and the arena. InvalidArgument or KeyTooLongError. */
int copy_source_parse(struct slice header, struct arena *arena, struct copy_source *out,
                      struct error *err) MUST_CHECK;

#endif
