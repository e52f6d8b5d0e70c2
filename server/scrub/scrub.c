/* scrub.c - when a node scrubs, and how far it has got. All its drives are read at once, each at the rate. */
#include "server/scrub/scrub.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/repair/report.h"
#include "server/repair/survey.h"
#include "server/scrub/progress.h"
#include "tarn/base/log.h"
#include "tarn/erasure.h"
#include "tarn/referrers.h"
#include "tarn/repair_queue.h"

#define INTERVAL_DEFAULT_MS (30 * DAY_MS)
#define RATE_DEFAULT (32 * MIB)
#define POLL_MS 250
#define SAVE_EVERY_MS SECOND_MS
#define READERS_MAX 128
#define ATTEMPTS_MAX 5

struct drive_scrub {
    struct scrubber *scrubber;
    struct drive_progress progress;
};

struct scrubber {
    struct repair_state *repair;
    int64_t interval_ms;
    uint64_t rate;
    struct task_group readers;

    /* Under the repair state's lock. They mean what they do in struct scrub_progress. */
    uint64_t sequence;
    int64_t began_ms;
    VECTOR(struct drive_scrub) drives;
    struct buffer records_position;
    bool records_done;
};

/* ---- The saved progress ---- */

static struct scrub_progress copy_progress(struct scrubber *scrubber, struct arena *arena)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);
    struct scrub_progress progress = {
        .sequence = ++scrubber->sequence,
        .began_ms = scrubber->began_ms,
        .ended_ms = repair->scrubbed_ms,
        .running = repair->scrubbing,
        .ticket = repair->scrub_ticket,
        .records_position = arena_copy(arena, buffer_slice(&scrubber->records_position)),
        .records_done = scrubber->records_done,
    };

    for (size_t i = 0; i < scrubber->drives.count; i++)
        *ARENA_PUSH(arena, &progress.drives) = scrubber->drives.items[i].progress;
    memcpy(progress.counts, repair->counts.of + SCRUB_SHARDS, sizeof progress.counts);
    return progress;
}

static void save_progress(struct scrubber *scrubber)
{
    SCOPED(arena) arena = {0};
    struct scrub_progress progress = copy_progress(scrubber, &arena);

    job_state_save(scrubber->repair->cluster, &scrub_progress_schema, &progress);
}

static void restore_progress(void *context, const void *value)
{
    struct scrubber *scrubber = context;
    struct repair_state *repair = scrubber->repair;
    const struct scrub_progress *progress = value;
    LOCK_SCOPE(&repair->lock);

    if (progress->sequence <= scrubber->sequence)
        return;
    scrubber->sequence = progress->sequence;
    scrubber->began_ms = progress->began_ms;
    scrubber->records_done = progress->records_done;
    scrubber->drives.count = scrubber->records_position.size = 0;
    buffer_add(&scrubber->records_position, progress->records_position);
    for (size_t i = 0; i < progress->drives.count; i++)
        *VECTOR_PUSH(&scrubber->drives) = (struct drive_scrub){scrubber, progress->drives.items[i]};
    repair->scrubbed_ms = progress->ended_ms;
    repair->scrubbing = progress->running;
    repair->scrub_ticket = progress->ticket;
    repair->tickets[REQUEST_SCRUB] = MAX(repair->tickets[REQUEST_SCRUB], progress->ticket);
    memcpy(repair->counts.of + SCRUB_SHARDS, progress->counts, sizeof progress->counts);
}

/* ---- The readers ---- */

/* Whether to take another step after one that gave `result`. */
static bool goes_on(struct repair_state *repair, int result, unsigned *failures)
{
    *failures = result < 0 ? *failures + 1 : 0;
    return result != 0 && *failures < ATTEMPTS_MAX &&
           scheduler_pause(repair->scheduler, (int64_t)*failures * SECOND_MS / 2);
}

static void end_reader(struct repair_state *repair, bool *done, int result, const struct error *err)
{
    LOCK_SCOPE(&repair->lock);

    *done = scheduler_pause(repair->scheduler, 0);
    if (result < 0 && *done)
        repair->scrub_failure = *err;
}

static void scrub_drive(void *argument)
{
    struct drive_scrub *drive = argument;
    struct repair_state *repair = drive->scrubber->repair;
    struct shard_location at = drive->progress.at;
    struct pace pace = {.bytes_per_second = drive->scrubber->rate};
    unsigned failures = 0;
    struct error err;
    int result = 0;

    do {
        result = scrub_drive_step(repair, &pace, &at, &err);

        LOCK_SCOPE(&repair->lock);
        drive->progress.at = at;
    } while (goes_on(repair, result, &failures));
    if (result < 0)
        error_wrap(&err, "drive %u", at.drive);
    end_reader(repair, &drive->progress.done, result, &err);
}

struct looking {
    struct repair_state *repair;
    struct topology_snapshot snapshot;
    struct pace pace;
};

static int look_for_shards(void *context, struct session *session, const struct record_key *key,
                           const struct blob_owner *owner, const struct blob *blob, struct error *err)
{
    struct looking *looking = context;
    uint32_t online = diagnose(&looking->snapshot, blob, 0).online;

    (void)key;
    if (!scheduler_pace(looking->repair->scheduler, &looking->pace, mask_count(online) * SCRUB_SEEK_BYTES))
        return job_error_stopping(err);

    uint32_t missing = blob_check_headers(session, blob, online);
    if (missing != 0) {
        repair_queue_add(looking->repair->gc_queue, owner, blob, true);
        repair_add_count(looking->repair, SCRUB_MISSING, mask_count(missing));
    }
    return 0;
}

static int pace_audit(void *context, struct error *err)
{
    struct looking *looking = context;

    return scheduler_pace(looking->repair->scheduler, &looking->pace, SCRUB_SEEK_BYTES)
               ? 0
               : job_error_stopping(err);
}

static int audit_extent(void *context, struct session *session, const struct record_key *key,
                        struct error *err)
{
    struct looking *looking = context;

    return referrers_audit(session, looking->repair->gc_queue, key, pace_audit, looking, err);
}

static int look_one_step(struct scrubber *scrubber, struct looking *looking, struct walk *walk,
                         struct error *err)
{
    topology_snapshot_init(&looking->snapshot, scrubber->repair);
    walk->sweep.partitions = looking->snapshot.share;

    int result = walk_step(walk, err);
    topology_snapshot_release(&looking->snapshot);

    LOCK_SCOPE(&scrubber->repair->lock);
    scrubber->records_position.size = 0;
    buffer_add(&scrubber->records_position, buffer_slice(&walk->sweep.position));
    return result;
}

static void scrub_records(void *argument)
{
    struct scrubber *scrubber = argument;
    struct repair_state *repair = scrubber->repair;
    struct looking looking = {.repair = repair,
                              .pace.bytes_per_second = scrubber->rate * MAX(scrubber->drives.count, 1)};
    SCOPED(walk)
    walk = {.repair = repair, .visit = look_for_shards, .visit_extent = audit_extent, .context = &looking};
    unsigned failures = 0;
    struct error err;
    int result = 0;

    buffer_add(&walk.sweep.position, buffer_slice(&scrubber->records_position));
    do
        result = look_one_step(scrubber, &looking, &walk, &err);
    while (goes_on(repair, result, &failures));
    if (result == 0 && (walk.sweep.missed_quorum || walk.sweep.unreadable > 0))
        result = error_set(&err, ERR_UNAVAILABLE, "some records could not be read");
    end_reader(repair, &scrubber->records_done, result, &err);
}

/* ---- A scrub ---- */

/* Returns what the records have on this node's drives, if that is known. */
static uint64_t bytes_expected(struct repair_state *repair, const struct topology_snapshot *snapshot)
{
    SCOPED(arena) arena = {0};
    const struct node_entry *self =
        catalog_node(snapshot->catalog, peers_self(cluster_peers(repair->cluster)));
    struct repair_report report;

    reports_gather(repair, snapshot->catalog, (struct repair_request){0}, false, &arena, &report);
    return self ? report.nodes[self - snapshot->catalog->nodes.items].bytes : 0;
}

static void begin(struct scrubber *scrubber)
{
    struct repair_state *repair = scrubber->repair;
    uint32_t self = peers_self(cluster_peers(repair->cluster));
    SCOPED(topology_snapshot) snapshot;

    topology_snapshot_init(&snapshot, repair);

    uint64_t expected = bytes_expected(repair, &snapshot);
    LOCK_SCOPE(&repair->lock);
    for (size_t i = SCRUB_SHARDS; i <= SCRUB_ORPHANS; i++)
        repair->counts.of[i] = i == SCRUB_BYTES_EXPECTED ? expected : 0;
    repair->scrubbing = true;
    repair->scrub_failure = (struct error){0};
    scrubber->began_ms = clock_wall_ms();
    scrubber->drives.count = scrubber->records_position.size = 0;
    scrubber->records_done = false;
    for (size_t i = 0; i < snapshot.catalog->drives.count; i++)
        if (snapshot.status.drives[i].node == self && snapshot.drives[i].online)
            *VECTOR_PUSH(&scrubber->drives) =
                (struct drive_scrub){scrubber, .progress.at.drive = snapshot.drives[i].id};
}

/* Starts the drives from *next on, as far as there are readers free. */
static void start_drives(struct scrubber *scrubber, size_t *next)
{
    for (; *next < scrubber->drives.count && task_group_running(&scrubber->readers) < READERS_MAX; ++*next)
        if (!scrubber->drives.items[*next].progress.done)
            task_group_start(&scrubber->readers, TASK_STEADY, scrub_drive, &scrubber->drives.items[*next]);
}

/* A request that arrives meanwhile joins the scrub that is running. */
static bool is_reading(struct scrubber *scrubber, size_t next_drive)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);
    bool reading = next_drive < scrubber->drives.count || task_group_running(&scrubber->readers) > 0;

    if (reading)
        repair->scrub_ticket = repair->tickets[REQUEST_SCRUB];
    return reading;
}

static void finish(struct repair_state *repair)
{
    LOCK_SCOPE(&repair->lock);
    const uint64_t *counts = repair->counts.of;

    if (!scheduler_pause(repair->scheduler, 0))
        return;
    repair->scrubbing = false;
    repair->scrubbed_ms = clock_wall_ms();
    log_info("scrubbed %" PRIu64 " shards: %" PRIu64 " damaged, %" PRIu64 " missing, %" PRIu64 " orphaned",
             counts[SCRUB_SHARDS], counts[SCRUB_DAMAGED], counts[SCRUB_MISSING], counts[SCRUB_ORPHANS]);
    if (repair->scrub_failure.code < 0)
        log_warning("the scrub could not check everything: %s; once that is put right, run 'tarn scrub'",
                    repair->scrub_failure.message);
}

static void run_scrub(struct scrubber *scrubber)
{
    size_t next_drive = 0;
    int64_t save_ms = 0;

    if (!scrubber->records_done)
        task_group_start(&scrubber->readers, TASK_STEADY, scrub_records, scrubber);
    start_drives(scrubber, &next_drive);
    while (is_reading(scrubber, next_drive) && scheduler_pause(scrubber->repair->scheduler, POLL_MS)) {
        start_drives(scrubber, &next_drive);
        if (clock_monotonic_ms() >= save_ms) {
            save_progress(scrubber);
            save_ms = clock_monotonic_ms() + SAVE_EVERY_MS;
        }
    }
    task_group_wait(&scrubber->readers);
    finish(scrubber->repair);
    save_progress(scrubber);
}

enum duty {
    DUTY_NONE,
    DUTY_RESUME,
    DUTY_BEGIN,
};

static enum duty take_duty(struct scrubber *scrubber)
{
    struct repair_state *repair = scrubber->repair;
    LOCK_SCOPE(&repair->lock);
    bool asked = repair->tickets[REQUEST_SCRUB] > repair->scrub_ticket;

    repair->scrub_ticket = repair->tickets[REQUEST_SCRUB];
    if (repair->scrubbing)
        return DUTY_RESUME;
    repair->scrubbing = asked || clock_wall_ms() - scrubber->began_ms >= scrubber->interval_ms;
    return repair->scrubbing ? DUTY_BEGIN : DUTY_NONE;
}

static int64_t scrub_step(void *argument)
{
    struct scrubber *scrubber = argument;
    enum duty duty = take_duty(scrubber);

    if (duty == DUTY_BEGIN)
        begin(scrubber);
    if (duty != DUTY_NONE)
        run_scrub(scrubber);
    return POLL_MS;
}

static void load_progress(void *job)
{
    struct scrubber *scrubber = job;

    job_state_load(scrubber->repair->cluster, &scrub_progress_schema, restore_progress, scrubber);
    if (scrubber->sequence == 0) {
        scrubber->began_ms = clock_wall_ms();
        save_progress(scrubber);
    }
}

static void release(void *job)
{
    struct scrubber *scrubber = job;

    free(scrubber->drives.items);
    buffer_release(&scrubber->records_position);
}

void scrub_register(struct repair_state *repair, int64_t interval_ms, uint64_t rate)
{
    static const struct job_type type = {"scrub", load_progress, scrub_step, release};
    struct scrubber *scrubber = NEW(struct scrubber);

    scrubber->repair = repair;
    scrubber->interval_ms = interval_ms ? interval_ms : INTERVAL_DEFAULT_MS;
    scrubber->rate = rate ? rate : RATE_DEFAULT;
    scrubber->readers.slots = scheduler_reserve(repair->scheduler, READERS_MAX);
    scheduler_add(repair->scheduler, &type, scrubber);
}
