#include "server/repair/state.h"

#include <stdlib.h>

void lost_list_add(struct lost_list *list, const struct blob_owner *owner, bool is_upload)
{
    if (list->objects.count == LOST_OBJECTS_LISTED_MAX)
        return;
    for (size_t i = list->objects.count; i > 0; i--) {
        const struct lost_object *known = &list->objects.items[i - 1];

        if (known->bucket == owner->bucket && known->is_upload == is_upload &&
            slice_equal(known->key, owner->key))
            return;
    }
    *ARENA_PUSH(&list->arena, &list->objects) =
        (struct lost_object){owner->bucket, arena_copy(&list->arena, owner->key), is_upload};
}

void lost_list_add_all(struct lost_list *list, const struct lost_object *objects, size_t count)
{
    for (size_t i = 0; i < count; i++)
        lost_list_add(list, &(struct blob_owner){.bucket = objects[i].bucket, .key = objects[i].key},
                      objects[i].is_upload);
}

void lost_list_release(struct lost_list *list)
{
    arena_release(&list->arena);
    *list = (struct lost_list){0};
}

void findings_release(struct findings *findings)
{
    free(findings->tallies);
    lost_list_release(&findings->lost);
    *findings = (struct findings){0};
}

struct absence repair_absence(struct repair_state *repair, uint32_t id)
{
    LOCK_SCOPE(&repair->lock);

    for (size_t i = 0; i < repair->absences.count; i++)
        if (repair->absences.items[i].id == id)
            return repair->absences.items[i];
    return (struct absence){0};
}

void repair_add_count(struct repair_state *repair, enum repair_count count, uint64_t more)
{
    LOCK_SCOPE(&repair->lock);

    repair->counts.of[count] += more;
}

void repair_discount(struct repair_state *repair, enum repair_count count, uint64_t less)
{
    LOCK_SCOPE(&repair->lock);
    uint64_t *found = &repair->findings.counts.of[count];

    *found -= MIN(*found, less);
}

uint64_t repair_survey_ticket(struct repair_state *repair)
{
    LOCK_SCOPE(&repair->lock);
    uint64_t rebuild = repair->tickets[REQUEST_REBUILD];

    if (repair->rebuild_pending)
        return repair->findings.ticket;
    return MAX(repair->tickets[REQUEST_SURVEY], rebuild);
}
