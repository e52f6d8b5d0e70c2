/* reform.h - gives stores up for good, and re-forms the partitions that have no majority without them. Pure.
 */
#ifndef SERVER_TOPOLOGY_REFORM_H
#define SERVER_TOPOLOGY_REFORM_H

#include "server/topology/member_set.h"
#include "tarn/topology.h"

struct reform {
    const uint32_t *abandoned;
    size_t count;
    const struct member_set *online;
    /* Index for index, if not NULL: the new id of a store that has forgotten, or 0. */
    const uint32_t *renewed;
    /* By partition, if not NULL: the lowest floor of its survivors, or 0 if none is known. */
    const uint64_t *floors_us;
    struct reform_outcome outcome;
};

/* Returns as a catalog_edit does, and fills in the outcome. */
int reform_partitions(struct catalog *draft, struct reform *reform, struct error *err) MUST_CHECK;
/* The same, with no store renewed. */
int catalog_reform(struct catalog *draft, const uint32_t *abandoned, size_t count,
                   const struct member_set *online, struct error *err) MUST_CHECK;
bool reform_may_lose_records(struct reform_outcome outcome);

#endif
