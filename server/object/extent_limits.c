#include "tarn/base/clock.h"
#include "tarn/extent.h"

const struct extent_limits extent_limits = {
    .entry_ms = 10 * SECOND_MS,
    .closed_kept_ms = HOUR_MS,
    .cached_ms = 10 * SECOND_MS,
    .cache_bytes = 16 * MIB,
    .referrers_max = 65536,
    .referrers_per_page = 256,
    .blobs_per_page = 128,
    .small_blob_bytes = 32 * MIB,
};
