/* placement.h - chooses the drives of a blob. Pure: the request brings its seed. */
#ifndef SERVER_TOPOLOGY_PLACEMENT_H
#define SERVER_TOPOLOGY_PLACEMENT_H

#include "server/topology/health.h"

struct placement_request {
    struct profile profile;
    uint64_t bytes;    /* of the blob; for placement_choose_one, of the shard. With 0, full drives will do. */
    uint64_t id_limit; /* drives from this id on are newer than the caller's catalog */
    const uint32_t *avoid;
    size_t avoid_count;
    uint64_t seed;
};

int placement_choose(const struct health *health, const struct placement_request *request,
                     struct placement *out, struct error *err) MUST_CHECK;
int placement_choose_one(const struct health *health, const struct placement_request *request,
                         struct shard_limits limits, const uint32_t *others, size_t other_count,
                         uint32_t *drive, struct error *err) MUST_CHECK;

#endif
