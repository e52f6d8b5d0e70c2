/* copy_limits.h - the sizes and times that govern copies and parts. They are data, in a file of their own, so
 * that the simulation can link smaller ones. */
#ifndef TARN_OBJECT_COPY_LIMITS_H
#define TARN_OBJECT_COPY_LIMITS_H

#include <stdint.h>

struct copy_limits {
    /* A copy shares bytes only if its ranges are this long on average. Less is cheaper to write than to keep
     * track of, and copies of copies cannot cut an object ever finer. */
    uint64_t share_bytes_min;
    /* Each extent that a copy names costs a round. */
    uint64_t extents_max;
    /* How long an extent may be created after its source was frozen, unless the freeze is renewed. */
    int64_t freeze_ms;
    /* A multipart source up to this size is read, so that its copy has an MD5 for an ETag. */
    uint64_t plain_bytes_max;
    /* Of every part but the last. */
    uint64_t part_bytes_min;
};

extern const struct copy_limits copy_limits;

#endif
