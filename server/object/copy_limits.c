#include "server/object/copy_limits.h"

#include "tarn/base/clock.h"
#include "tarn/multipart.h"

const struct copy_limits copy_limits = {
    .share_bytes_min = MIB,
    .extents_max = 64,
    .freeze_ms = MINUTE_MS,
    .plain_bytes_max = 16 * MIB, /* above this, S3's own console copies in parts too */
    .part_bytes_min = PART_BYTES_MIN,
};
