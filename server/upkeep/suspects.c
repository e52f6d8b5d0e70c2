/* suspects.c - works off the blobs that reads, writes and scrubs reported. One that cannot be mended is kept,
 * and tried again when the members change, on request, and now and then. */
#include <stdlib.h>
#include <string.h>

#include "server/upkeep/mend.h"
#include "tarn/base/log.h"
#include "tarn/repair_queue.h"

#define POLL_MS 250
#define BATCH_ENTRIES 64
#define RETRY_MS_MIN SECOND_MS
#define RETRY_MS_MAX (6 * HOUR_MS)

struct examiner {
    struct board *board;
    struct shift shift;
    struct ticker *ticker;
    uint64_t fingerprint, ticket;
    int64_t retry_ms, retry_pause_ms;
};

struct examination {
    struct board *board;
    struct repair_entry *entry;
    uint64_t written_bytes;
    struct error failure;
};

/* What is known of the suspects that are stuck. */
struct ward {
    uint64_t damaged, unrecoverable;
    struct lost_list lost;
    struct error failure;
};

static void examine(void *argument)
{
    struct examination *examination = argument;
    struct repair_entry *entry = examination->entry;
    struct patient patient = {.verify = entry->damaged};
    struct chore chore;

    memcpy(patient.blob_id, entry->blob_id, sizeof patient.blob_id);
    chore_run_for_owner(examination->board, &entry->owner, &patient, &chore);
    examination->written_bytes = chore.written_bytes;
    examination->failure = chore.failure;
    entry->unrecoverable = chore.unrecoverable;
}

static void admit(struct ward *ward, const struct examination *examination)
{
    const struct repair_entry *entry = examination->entry;

    ward->damaged++;
    ward->failure = examination->failure;
    if (entry->unrecoverable && entry->damaged) {
        ward->unrecoverable++;
        lost_list_add(&ward->lost, &entry->owner, false);
    }
}

static int file_result(struct store *store, enum repair_queue queue, const struct examination *examination,
                       struct ward *ward, struct error *err)
{
    const struct repair_entry *entry = examination->entry;

    if (examination->failure.code == ERR_CANCELLED) {
        *err = examination->failure;
        return err->code;
    }
    if (examination->failure.code == 0)
        return repair_queue_remove(store, queue, entry, err);
    if (queue == REPAIR_QUEUE_NEW && entry->unrecoverable)
        log_error("object '%.*s' cannot be recovered: %s", SLICE_ARGS(entry->owner.key),
                  examination->failure.message);
    admit(ward, examination);
    if (repair_queue_put(store, REPAIR_QUEUE_STUCK, entry, err) < 0)
        return err->code;
    return queue == REPAIR_QUEUE_NEW ? repair_queue_remove(store, queue, entry, err) : 0;
}

static int work_off_batch(struct examiner *examiner, struct store *store, enum repair_queue queue,
                          struct repair_batch *batch, struct ward *ward, struct error *err)
{
    struct examination *examinations = ARENA_ARRAY(&batch->arena, struct examination, batch->entries.count);
    uint64_t written_bytes = 0;

    for (size_t i = 0; i < batch->entries.count; i++) {
        struct repair_entry *entry = &batch->entries.items[i];

        examinations[i] = (struct examination){.board = examiner->board, .entry = entry};
        /* A damaged object that is read again and again is not examined each time. */
        if (queue == REPAIR_QUEUE_NEW && repair_queue_has(store, REPAIR_QUEUE_STUCK, entry))
            continue;
        if (!shift_start(&examiner->shift, 0, false, examine, &examinations[i]))
            error_set(&examinations[i].failure, ERR_CANCELLED, "the node is stopping");
    }
    shift_wait(&examiner->shift);
    for (size_t i = 0; i < batch->entries.count; i++) {
        written_bytes += examinations[i].written_bytes;
        if (file_result(store, queue, &examinations[i], ward, err) < 0)
            return err->code;
    }
    shift_charge(&examiner->shift, written_bytes);
    return 0;
}

static void set_waiting(struct board *board, uint64_t count)
{
    LOCK_SCOPE(&board->lock);

    board->counts.of[LEFT_QUEUED] = count;
}

static int work_off_queue(struct examiner *examiner, enum repair_queue queue, struct ward *ward,
                          struct error *err)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(examiner->board->cluster, stores);

    for (size_t i = 0; i < count; i++) {
        SCOPED(repair_batch) batch = {0};

        do {
            if (repair_queue_read(stores[i], queue, BATCH_ENTRIES, &batch, err) < 0)
                return err->code;
            if (queue == REPAIR_QUEUE_NEW && batch.entries.count > 0)
                set_waiting(examiner->board, batch.entries.count);
            if (work_off_batch(examiner, stores[i], queue, &batch, ward, err) < 0)
                return err->code;
        } while (batch.entries.count == BATCH_ENTRIES);
    }
    return 0;
}

/* `whole`: the ward holds every suspect that is stuck, not only the new ones. */
static void publish(struct examiner *examiner, const struct ward *ward, bool whole)
{
    struct board *board = examiner->board;
    LOCK_SCOPE(&board->lock);

    if (whole) {
        board->counts.of[LEFT_DAMAGED] = board->counts.of[FOUND_UNRECOVERABLE] = 0;
        board->queue_failure = (struct error){0};
        lost_list_release(&board->queue_lost);
    }
    board->counts.of[LEFT_QUEUED] = 0;
    board->counts.of[LEFT_DAMAGED] += ward->damaged;
    board->counts.of[FOUND_UNRECOVERABLE] += ward->unrecoverable;
    board->queue_ticket = examiner->ticket;
    if (ward->failure.code < 0)
        board->queue_failure = ward->failure;
    for (size_t i = 0; i < ward->lost.objects.count; i++) {
        const struct lost_object *lost = &ward->lost.objects.items[i];

        lost_list_add(&board->queue_lost, &(struct blob_owner){.bucket = lost->bucket, .key = lost->key},
                      false);
    }
}

static bool is_time_to_retry(struct examiner *examiner)
{
    uint64_t ticket = board_survey_ticket(examiner->board);
    SCOPED(terrain) terrain;

    terrain_init(&terrain, examiner->board);
    if (ticket > examiner->ticket || terrain.fingerprint != examiner->fingerprint)
        examiner->retry_ms = examiner->retry_pause_ms = 0;
    examiner->ticket = MAX(ticket, examiner->ticket);
    examiner->fingerprint = terrain.fingerprint;
    return clock_monotonic_ms() >= examiner->retry_ms;
}

static int64_t examine_tick(struct ticker *ticker, void *argument)
{
    struct examiner *examiner = argument;
    bool retries = is_time_to_retry(examiner);
    struct ward ward = {0};
    struct error err;
    int result = retries ? work_off_queue(examiner, REPAIR_QUEUE_STUCK, &ward, &err) : 0;
    uint64_t stuck_before = ward.damaged;

    (void)ticker;
    if (result == 0)
        result = work_off_queue(examiner, REPAIR_QUEUE_NEW, &ward, &err);
    if (result == 0)
        publish(examiner, &ward, retries);
    else
        log_debug("damaged blobs are mended later: %s", err.message);
    lost_list_release(&ward.lost);

    if (result < 0 || (ward.damaged > stuck_before && ward.failure.code != ERR_CORRUPT))
        examiner->retry_pause_ms = 0;
    if (retries || examiner->retry_pause_ms == 0) {
        examiner->retry_pause_ms = MIN(MAX(2 * examiner->retry_pause_ms, RETRY_MS_MIN), RETRY_MS_MAX);
        examiner->retry_ms = clock_monotonic_ms() + examiner->retry_pause_ms;
    }
    return POLL_MS;
}

int examiner_start(struct board *board, struct crew *crew, struct examiner **out, struct error *err)
{
    struct examiner *examiner = NEW(struct examiner);

    *examiner = (struct examiner){.board = board, .shift.crew = crew};
    *out = examiner;
    return ticker_start("suspects", examine_tick, examiner, &examiner->ticker, err);
}

void examiner_stop(struct examiner *examiner)
{
    if (examiner)
        ticker_stop(examiner->ticker);
    free(examiner);
}
