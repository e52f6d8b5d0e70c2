#include "server/topology/member_set.h"

#include <stdlib.h>
#include <string.h>

void presence_release(struct presence *presence)
{
    free(presence->ids.items);
    *presence = (struct presence){0};
}

static size_t position_of(const struct presence *presence, uint32_t id)
{
    size_t low = 0, high = presence->ids.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (presence->ids.items[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void presence_add(struct presence *presence, uint32_t id)
{
    size_t at = position_of(presence, id), later = presence->ids.count - at;

    (void)VECTOR_PUSH(&presence->ids);
    memmove(&presence->ids.items[at + 1], &presence->ids.items[at], later * sizeof id);
    presence->ids.items[at] = id;
}

bool is_present(const struct presence *presence, uint32_t id)
{
    if (!presence)
        return true;
    size_t at = position_of(presence, id);
    return at < presence->ids.count && presence->ids.items[at] == id;
}

bool presence_has_majority(const struct presence *presence, const struct replica_set *set)
{
    uint32_t present = 0;

    for (uint32_t i = 0; i < set->count; i++)
        present += is_present(presence, set->members[i].store);
    return present > set->count / 2;
}

bool presence_has_every_quorum(const struct presence *presence, const struct partition_map *map)
{
    for (const struct partition *at = map->partitions; at < map->partitions + map->count; at++)
        if (!presence_has_majority(presence, &at->current) ||
            (at->next.count > 0 && !presence_has_majority(presence, &at->next)))
            return false;
    return true;
}
