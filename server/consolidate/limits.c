#include "server/consolidate/limits.h"

#include "tarn/base/scope.h"

const struct consolidation_limits consolidation_limits = {
    .extent_bytes = 256 * MIB,
    .members_max = 4096,
    .versions_per_round = 64,
    .extents_per_batch = 8,
    .batches_ahead = 4096,
    .poll_ms = 200,
};
