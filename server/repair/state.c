#include "server/repair/state.h"

#include <stdlib.h>

#include "tarn/base/log.h"
#include "tarn/store.h"

#define STATE_VERSION 1
#define PACE_CREDIT_US 50000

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

void repair_state_release(struct repair_state *repair)
{
    free(repair->absences.items);
    findings_release(&repair->findings);
    lost_list_release(&repair->queue_lost);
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

bool repair_pause(struct repair_state *repair, int64_t duration_ms)
{
    int64_t until_ms = clock_monotonic_ms() + duration_ms;
    LOCK_SCOPE(&repair->lock);

    while (!repair->stopping && duration_ms > 0 &&
           condition_wait_until(&repair->stopped, &repair->lock, until_ms))
        ;
    return !repair->stopping;
}

void repair_stop(struct repair_state *repair)
{
    LOCK_SCOPE(&repair->lock);

    repair->stopping = true;
    condition_broadcast(&repair->stopped);
}

bool repair_pace(struct repair_state *repair, struct pace *pace, uint64_t bytes, uint64_t bytes_per_second)
{
    int64_t now_us = clock_monotonic_us();
    int64_t turn_us = now_us;

    if (bytes_per_second > 0) {
        LOCK_SCOPE(&repair->lock);

        turn_us = MAX(pace->next_us, now_us - PACE_CREDIT_US);
        pace->next_us = turn_us + (int64_t)((double)bytes * 1e6 / (double)bytes_per_second);
    }
    return repair_pause(repair, (turn_us - now_us) / 1000);
}

void repair_save(struct repair_state *repair, const char *format, struct slice message)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(repair->cluster, stores);
    SCOPED(buffer) sealed = {0};
    size_t mark = field_begin_sealed(&sealed, format, STATE_VERSION);
    struct error err;

    buffer_add(&sealed, message);
    field_end_sealed(&sealed, mark);
    for (size_t i = 0; i < count; i++)
        if (store_put_note(stores[i], NOTES_UPKEEP, slice_from(format), buffer_slice(&sealed), false, &err) <
            0)
            log_debug("cannot keep the upkeep's state in a store: %s", err.message);
}

void repair_load(struct repair_state *repair, const char *format,
                 void (*take)(void *context, struct slice message), void *context)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(repair->cluster, stores);

    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer) sealed = {0};
        struct slice message;
        struct error none;

        if (store_get_note(stores[i], NOTES_UPKEEP, slice_from(format), &sealed, &none) == 0 &&
            field_unseal(buffer_slice(&sealed), format, STATE_VERSION, &message, &none) == 0)
            take(context, message);
    }
}
