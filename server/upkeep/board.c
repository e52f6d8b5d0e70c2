#include "server/upkeep/board.h"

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

void board_release(struct board *board)
{
    free(board->absences.items);
    findings_release(&board->findings);
    lost_list_release(&board->queue_lost);
}

struct absence board_absence(struct board *board, uint32_t id)
{
    LOCK_SCOPE(&board->lock);

    for (size_t i = 0; i < board->absences.count; i++)
        if (board->absences.items[i].id == id)
            return board->absences.items[i];
    return (struct absence){0};
}

void board_count(struct board *board, enum repair_count count, uint64_t more)
{
    LOCK_SCOPE(&board->lock);

    board->counts.of[count] += more;
}

void board_discount(struct board *board, enum repair_count count, uint64_t less)
{
    LOCK_SCOPE(&board->lock);
    uint64_t *found = &board->findings.counts.of[count];

    *found -= MIN(*found, less);
}

uint64_t board_survey_ticket(struct board *board)
{
    LOCK_SCOPE(&board->lock);
    uint64_t rebuild = board->tickets[REQUEST_REBUILD];

    if (board->rebuild_pending)
        return board->findings.ticket;
    return MAX(board->tickets[REQUEST_SURVEY], rebuild);
}

bool board_pause(struct board *board, int64_t duration_ms)
{
    int64_t until_ms = clock_monotonic_ms() + duration_ms;
    LOCK_SCOPE(&board->lock);

    while (!board->stopping && duration_ms > 0 &&
           condition_wait_until(&board->stopped, &board->lock, until_ms))
        ;
    return !board->stopping;
}

void board_stop(struct board *board)
{
    LOCK_SCOPE(&board->lock);

    board->stopping = true;
    condition_broadcast(&board->stopped);
}

bool board_pace(struct board *board, struct pace *pace, uint64_t bytes, uint64_t bytes_per_second)
{
    int64_t now_us = clock_monotonic_us();
    int64_t turn_us = now_us;

    if (bytes_per_second > 0) {
        LOCK_SCOPE(&board->lock);

        turn_us = MAX(pace->next_us, now_us - PACE_CREDIT_US);
        pace->next_us = turn_us + (int64_t)((double)bytes * 1e6 / (double)bytes_per_second);
    }
    return board_pause(board, (turn_us - now_us) / 1000);
}

void board_save(struct board *board, const char *format, struct slice message)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(board->cluster, stores);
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

void board_load(struct board *board, const char *format, void (*take)(void *context, struct slice message),
                void *context)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(board->cluster, stores);

    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer) sealed = {0};
        struct slice message;
        struct error none;

        if (store_get_note(stores[i], NOTES_UPKEEP, slice_from(format), &sealed, &none) == 0 &&
            field_unseal(buffer_slice(&sealed), format, STATE_VERSION, &message, &none) == 0)
            take(context, message);
    }
}
