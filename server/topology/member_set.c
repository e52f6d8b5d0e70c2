#include "server/topology/member_set.h"

#include <stdlib.h>
#include <string.h>

void member_set_release(struct member_set *members)
{
    free(members->ids.items);
    *members = (struct member_set){0};
}

static size_t position_of(const struct member_set *members, uint32_t id)
{
    size_t low = 0, high = members->ids.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (members->ids.items[middle] < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void member_set_add(struct member_set *members, uint32_t id)
{
    size_t at = position_of(members, id), later = members->ids.count - at;

    (void)VECTOR_PUSH(&members->ids);
    memmove(&members->ids.items[at + 1], &members->ids.items[at], later * sizeof id);
    members->ids.items[at] = id;
}

bool member_set_has(const struct member_set *members, uint32_t id)
{
    if (!members)
        return true;
    size_t at = position_of(members, id);
    return at < members->ids.count && members->ids.items[at] == id;
}

bool member_set_has_majority(const struct member_set *members, const struct replica_set *set)
{
    uint32_t present = 0;

    for (uint32_t i = 0; i < set->count; i++)
        present += member_set_has(members, set->members[i].store);
    return present > set->count / 2;
}

uint32_t member_set_majorities_lacking(const struct member_set *members, const struct partition_map *map)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < map->count; i++)
        count += !member_set_has_majority(members, &map->partitions[i].current);
    return count;
}

bool member_set_has_every_quorum(const struct member_set *members, const struct partition_map *map)
{
    for (const struct partition *at = map->partitions; at < map->partitions + map->count; at++)
        if (!member_set_has_majority(members, &at->current) ||
            (at->next.count > 0 && !member_set_has_majority(members, &at->next)))
            return false;
    return true;
}
