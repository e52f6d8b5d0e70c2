/* queue.c - works off the blobs that reads, writes and scrubs reported. One that cannot be rebuilt is kept,
 * and tried again when the members change, on request, and now and then. */
#include <string.h>

#include "server/repair/repair.h"
#include "server/repair/task.h"
#include "tarn/base/log.h"
#include "tarn/blob_refs.h"
#include "tarn/referrers.h"
#include "tarn/repair_queue.h"

#define POLL_MS 250
#define BATCH_ENTRIES 64
#define RETRY_MS_MIN SECOND_MS
#define RETRY_MS_MAX (6 * HOUR_MS)

struct queue_worker {
    struct repair_state *repair;
    uint64_t fingerprint, ticket;
    int64_t retry_ms, retry_pause_ms;
};

struct attempt {
    struct repair_state *repair;
    struct repair_entry *entry;
    uint64_t written_bytes;
    struct error failure;
};

/* What is known of the entries that are stuck. */
struct stuck_entries {
    uint64_t damaged, unrecoverable;
    struct lost_list lost;
    struct error failure;
};

static void repair_entry_blob(void *argument)
{
    struct attempt *attempt = argument;
    struct repair_entry *entry = attempt->entry;
    struct repair_item item = {.verify = entry->damaged};
    struct repair_task task;

    memcpy(item.blob_id, entry->blob_id, sizeof item.blob_id);
    repair_task_run_for_owner(attempt->repair, &entry->owner, &item, &task);
    attempt->written_bytes = task.written_bytes;
    attempt->failure = task.failure;
    entry->unrecoverable = task.unrecoverable;
    if (task.in_extent) {
        memmove(entry->owner.extent, blob_refs_extent(&entry->owner, entry->blob_id),
                sizeof entry->owner.extent);
        entry->owner.has_extent = true;
    }
}

static void note_stuck(struct stuck_entries *stuck, const struct attempt *attempt)
{
    const struct repair_entry *entry = attempt->entry;

    stuck->damaged++;
    stuck->failure = attempt->failure;
    if (entry->unrecoverable && entry->damaged) {
        SCOPED(session) session = {0};
        struct error err;

        stuck->unrecoverable++;
        session_init(&session, attempt->repair->cluster);
        if (lost_list_add_blob(&stuck->lost, &session, &entry->owner, entry->blob_id, LOST_SHARDS_UNKNOWN,
                               false, &err) < 0)
            log_debug("cannot name the keys of a damaged extent: %s", err.message);
    }
}

static int file_result(struct store *store, enum repair_queue queue, const struct attempt *attempt,
                       struct stuck_entries *stuck, struct error *err)
{
    const struct repair_entry *entry = attempt->entry;

    if (attempt->failure.code == ERR_CANCELLED) {
        *err = attempt->failure;
        return err->code;
    }
    if (attempt->failure.code == 0)
        return repair_queue_remove(store, queue, entry, err);
    if (queue == REPAIR_QUEUE_NEW && entry->unrecoverable && entry->owner.has_extent)
        log_error("some objects cannot be recovered: %s; 'tarn repair' names them", attempt->failure.message);
    else if (queue == REPAIR_QUEUE_NEW && entry->unrecoverable)
        log_error(
            "object '%.*s' cannot be recovered: %s; bring back any drive that was lost, or upload it again",
            SLICE_ARGS(entry->owner.key), attempt->failure.message);
    note_stuck(stuck, attempt);
    if (repair_queue_put(store, REPAIR_QUEUE_STUCK, entry, err) < 0)
        return err->code;
    return queue == REPAIR_QUEUE_NEW ? repair_queue_remove(store, queue, entry, err) : 0;
}

static int work_off_batch(struct queue_worker *worker, struct store *store, enum repair_queue queue,
                          struct repair_batch *batch, struct stuck_entries *stuck, struct error *err)
{
    struct attempt *attempts = ARENA_ARRAY(&batch->arena, struct attempt, batch->entries.count);
    struct task_group tasks = {.slots = worker->repair->slots};
    uint64_t written_bytes = 0;

    for (size_t i = 0; i < batch->entries.count; i++) {
        struct repair_entry *entry = &batch->entries.items[i];

        attempts[i] = (struct attempt){.repair = worker->repair, .entry = entry};
        /* A damaged object that is read again and again is not checked each time. */
        if (queue == REPAIR_QUEUE_NEW && repair_queue_has(store, REPAIR_QUEUE_STUCK, entry))
            continue;
        if (!scheduler_pace(worker->repair->scheduler, &worker->repair->pace, 0) ||
            !task_group_start(&tasks, TASK_YIELDING, repair_entry_blob, &attempts[i]))
            job_error_stopping(&attempts[i].failure);
    }
    task_group_wait(&tasks);
    for (size_t i = 0; i < batch->entries.count; i++) {
        written_bytes += attempts[i].written_bytes;
        if (file_result(store, queue, &attempts[i], stuck, err) < 0)
            return err->code;
    }
    /* The bytes were not known in advance, so they count against the rate now. */
    if (written_bytes > 0)
        scheduler_pace(worker->repair->scheduler, &worker->repair->pace, written_bytes);
    return 0;
}

static void set_waiting(struct repair_state *repair, uint64_t count)
{
    LOCK_SCOPE(&repair->lock);

    repair->counts.of[LEFT_QUEUED] = count;
}

static int work_off_queue(struct queue_worker *worker, enum repair_queue queue, struct stuck_entries *stuck,
                          struct error *err)
{
    struct store *stores[NODE_STORES_MAX];
    size_t count = cluster_local_stores(worker->repair->cluster, stores);

    for (size_t i = 0; i < count; i++) {
        SCOPED(repair_batch) batch = {0};

        do {
            if (repair_queue_read(stores[i], queue, BATCH_ENTRIES, &batch, err) < 0)
                return err->code;
            if (queue == REPAIR_QUEUE_NEW && batch.entries.count > 0)
                set_waiting(worker->repair, batch.entries.count);
            if (work_off_batch(worker, stores[i], queue, &batch, stuck, err) < 0)
                return err->code;
        } while (batch.entries.count == BATCH_ENTRIES);
    }
    return 0;
}

/* `whole`: it holds every entry that is stuck, not only the new ones. */
static void publish(struct queue_worker *worker, const struct stuck_entries *stuck, bool whole)
{
    struct repair_state *repair = worker->repair;
    LOCK_SCOPE(&repair->lock);

    if (whole) {
        repair->counts.of[LEFT_DAMAGED] = repair->counts.of[FOUND_UNRECOVERABLE] = 0;
        repair->queue_failure = (struct error){0};
        lost_list_release(&repair->queue_lost);
    }
    repair->counts.of[LEFT_QUEUED] = 0;
    repair->counts.of[LEFT_DAMAGED] += stuck->damaged;
    repair->counts.of[FOUND_UNRECOVERABLE] += stuck->unrecoverable;
    repair->queue_ticket = worker->ticket;
    if (stuck->failure.code < 0)
        repair->queue_failure = stuck->failure;
    lost_list_add_all(&repair->queue_lost, stuck->lost.objects.items, stuck->lost.objects.count);
}

static bool is_time_to_retry(struct queue_worker *worker)
{
    uint64_t ticket = repair_survey_ticket(worker->repair);
    SCOPED(topology_snapshot) snapshot;

    topology_snapshot_init(&snapshot, worker->repair);
    if (ticket > worker->ticket || snapshot.fingerprint != worker->fingerprint)
        worker->retry_ms = worker->retry_pause_ms = 0;
    worker->ticket = MAX(ticket, worker->ticket);
    worker->fingerprint = snapshot.fingerprint;
    return clock_monotonic_ms() >= worker->retry_ms;
}

static int64_t queue_step(void *argument)
{
    struct queue_worker *worker = argument;
    bool retries = is_time_to_retry(worker);
    struct stuck_entries stuck = {0};
    struct error err;
    int result = retries ? work_off_queue(worker, REPAIR_QUEUE_STUCK, &stuck, &err) : 0;
    uint64_t stuck_before = stuck.damaged;

    if (result == 0)
        result = work_off_queue(worker, REPAIR_QUEUE_NEW, &stuck, &err);
    if (result == 0)
        publish(worker, &stuck, retries);
    else
        log_debug("cannot work off the repair queue, and will try again: %s", err.message);
    lost_list_release(&stuck.lost);

    if (result < 0 || (stuck.damaged > stuck_before && stuck.failure.code != ERR_CORRUPT))
        worker->retry_pause_ms = 0;
    if (retries || worker->retry_pause_ms == 0) {
        worker->retry_pause_ms = MIN(MAX(2 * worker->retry_pause_ms, RETRY_MS_MIN), RETRY_MS_MAX);
        worker->retry_ms = clock_monotonic_ms() + worker->retry_pause_ms;
    }
    return POLL_MS;
}

void repair_add_queue(struct repair_state *repair)
{
    static const struct job_type type = {.name = "repair-queue", .step = queue_step};
    struct queue_worker *worker = NEW(struct queue_worker);

    worker->repair = repair;
    scheduler_add(repair->scheduler, &type, worker);
}
