/* pass.c - a pass surveys this node's share of the records once, and then works off what that queued, the
 * most urgent first. Passes follow each other until one finds nothing that it can do. The queues are not
 * stored: all progress lies in the records, and a restart needs a survey anyway, since members may have
 * failed meanwhile. */
#include <stdlib.h>
#include <string.h>

#include "server/repair/earlier_writes.h"
#include "server/repair/repair.h"
#include "server/repair/survey.h"
#include "server/repair/task.h"
#include "server/topology/racks.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"

#define POLL_MS 200
#define TASK_BYTES_MAX (64 * MIB)
/* A pass that failed is repeated this often at once, and only then counts as stuck. */
#define QUICK_RETRIES 3
#define RETRY_MS_MIN (SECOND_MS / 2)
#define RETRY_MS_MAX (10 * MINUTE_MS)
/* Routine surveys take at most this part of the time. */
#define ROUTINE_DUTY 20

struct repairer {
    struct repair_state *repair;

    /* As of the last pass. */
    uint64_t fingerprint, ticket;
    uint32_t newest_drive; /* once the drives were evened out */
    uint64_t racks;        /* their fingerprint, once a survey has seen all that was written under others */
    int64_t survey_took_ms;
    int64_t due_ms, rested_ms;
    unsigned failed_passes;

    struct earlier_writes earlier_writes;
};

/* ---- Repairing ---- */

struct pass {
    struct repairer *repairer;
    struct topology_snapshot *snapshot;
    struct balance balance;
    struct task_group tasks;
    enum urgency urgency;
    struct pass_task *gathered; /* that is being filled */
    int64_t review_ms;
    bool outdated;

    struct mutex lock;
    size_t changed;
    bool missed;
    uint64_t written_bytes;
    struct error failure;
};

struct pass_task {
    struct pass *pass;
    struct arena arena;
    struct repair_task task;
    VECTOR(struct repair_item) items;
    uint64_t bytes;
};

static void pass_task_free(struct pass_task *gathered)
{
    if (gathered)
        arena_release(&gathered->arena);
    free(gathered);
}

static void run_task(void *argument)
{
    struct pass_task *gathered = argument;
    struct pass *pass = gathered->pass;

    gathered->task.items = gathered->items.items;
    gathered->task.count = gathered->items.count;
    repair_task_run(pass->repairer->repair, &gathered->task);

    mutex_lock(&pass->lock);
    pass->changed += gathered->task.changed;
    pass->missed |= gathered->task.missed;
    pass->written_bytes += gathered->task.written_bytes;
    if (gathered->task.failure.code < 0)
        pass->failure = gathered->task.failure;
    mutex_unlock(&pass->lock);
    pass_task_free(gathered);
}

static void start_gathered(struct pass *pass)
{
    struct repair_state *repair = pass->repairer->repair;
    struct pass_task *gathered = pass->gathered;
    enum task_manner manner = pass->urgency == URGENCY_LAST_COPY ? TASK_STEADY : TASK_YIELDING;

    pass->gathered = NULL;
    if (gathered && !(scheduler_pace(repair->scheduler, &repair->pace, gathered->bytes) &&
                      task_group_start(&pass->tasks, manner, run_task, gathered)))
        pass_task_free(gathered);
}

static bool is_same_key(const struct record_key *a, const struct record_key *b)
{
    return a->bucket == b->bucket && a->kind == b->kind && slice_equal(a->name, b->name);
}

static void add_item(struct pass *pass, const struct record_key *key, const struct repair_item *item,
                     uint64_t bytes)
{
    if (key->kind == RECORD_UPLOAD) {
        LOCK_SCOPE(&pass->lock);
        error_set(&pass->failure, ERR_CONFLICT,
                  "some parts cannot be repaired until their upload has been completed");
        return;
    }
    if (pass->gathered && !is_same_key(&pass->gathered->task.key, key))
        start_gathered(pass);
    if (!pass->gathered) {
        pass->gathered = NEW(struct pass_task);
        pass->gathered->pass = pass;
        pass->gathered->task = (struct repair_task){.key = *key, .counted = true};
        pass->gathered->task.key.name = arena_copy(&pass->gathered->arena, key->name);
    }

    struct pass_task *gathered = pass->gathered;
    *ARENA_PUSH(&gathered->arena, &gathered->items) = *item;
    gathered->bytes += bytes;
    if (gathered->items.count == TASK_BLOBS_MAX || gathered->bytes >= TASK_BYTES_MAX)
        start_gathered(pass);
}

/* After another failure other blobs are the most exposed, and a request wants a fresh survey. */
static bool is_outdated(struct pass *pass)
{
    struct repairer *repairer = pass->repairer;
    SCOPED(topology_snapshot) now = {0};

    if (pass->outdated || clock_monotonic_ms() < pass->review_ms)
        return pass->outdated;
    topology_snapshot_init(&now, repairer->repair);
    pass->review_ms = clock_monotonic_ms() + POLL_MS;
    pass->outdated =
        now.fingerprint != repairer->fingerprint || repair_survey_ticket(repairer->repair) > repairer->ticket;
    return pass->outdated;
}

static int check_current(struct pass *pass, struct error *err)
{
    if (!scheduler_pause(pass->repairer->repair->scheduler, 0))
        return job_error_stopping(err);
    return is_outdated(pass) ? error_set(err, ERR_CANCELLED, "the members have changed") : 0;
}

static int consider_blob(void *context, struct session *session, const struct record_key *key,
                         const struct blob_owner *owner, const struct blob *blob, struct error *err)
{
    struct pass *pass = context;
    struct diagnosis diagnosis = diagnose(pass->snapshot, blob, 0);
    struct repair_item item = {0};
    uint64_t bytes = diagnosis.urgency == pass->urgency ? diagnosis.work_bytes : 0;

    (void)session;
    (void)owner;
    if (check_current(pass, err) < 0)
        return err->code;
    if (bytes == 0 && pass->urgency == URGENCY_TIDY)
        bytes = balance_blob(&pass->balance, blob, &diagnosis, item.moves);
    if (bytes == 0)
        return 0;
    memcpy(item.blob_id, blob->layout.id, sizeof item.blob_id);
    add_item(pass, key, &item, bytes);
    return 0;
}

static int work_off(struct pass *pass, const struct found_queue *queue, struct error *err)
{
    if (queue->needs_walk) {
        SCOPED(walk)
        walk = {.repair = pass->repairer->repair,
                .visit = consider_blob,
                .context = pass,
                .sweep.partitions = pass->snapshot->share};

        return walk_to_end(&walk, err);
    }
    for (size_t i = 0; i < queue->blobs.count; i++) {
        const struct found_blob *found = &queue->blobs.items[i];
        struct repair_item item = {0};

        if (check_current(pass, err) < 0)
            return err->code;
        memcpy(item.blob_id, found->id, sizeof item.blob_id);
        add_item(pass, &found->key, &item, found->work_bytes);
    }
    return 0;
}

static void repair_share(struct pass *pass, const struct survey *survey)
{
    struct error err;
    int result = 0;

    /* It works for at least as long as it surveyed, so members that come and go cannot starve it. */
    pass->review_ms = clock_monotonic_ms() + pass->repairer->survey_took_ms;
    for (pass->urgency = 0; pass->urgency < URGENCY_NONE && result == 0; pass->urgency++) {
        result = work_off(pass, &survey->queues[pass->urgency], &err);
        start_gathered(pass);
        task_group_wait(&pass->tasks);
    }
    if (result < 0 && !pass->outdated)
        pass->failure = err;
}

/* ---- Passes ---- */

static void publish_findings(struct repair_state *repair, struct findings *findings)
{
    LOCK_SCOPE(&repair->lock);

    findings_release(&repair->findings);
    repair->findings = *findings;
    repair->counts.of[DONE_SURVEYS]++;
    *findings = (struct findings){0};
}

static uint32_t newest_drive(const struct catalog *catalog)
{
    return catalog->drives.count > 0 ? catalog->drives.items[catalog->drives.count - 1].id : 0;
}

/* Returns 1 if it changed something or was cut short, and 0 if nothing is left that it could do. */
static int run_pass(struct repairer *repairer, struct topology_snapshot *snapshot, struct error *err)
{
    struct pass pass = {.repairer = repairer, .snapshot = snapshot, .tasks.slots = repairer->repair->slots};
    SCOPED(survey) survey = {0};
    int64_t started_ms = clock_monotonic_ms();

    if (survey_run(repairer->repair, snapshot, repairer->earlier_writes.ended, &survey, err) < 0)
        return error_wrap(err, "cannot survey the records");
    repairer->survey_took_ms = clock_monotonic_ms() - started_ms;

    /* Rebalancing waits until the survey's figures are no longer about to change. */
    if (survey.findings.counts.of[LEFT_BYTES] == 0 && survey.findings.complete) {
        pass.balance =
            balance_plan(snapshot, &survey, newest_drive(snapshot->catalog) > repairer->newest_drive);
        survey.findings.counts.of[LEFT_BYTES] = pass.balance.bytes;
        survey.queues[URGENCY_TIDY].needs_walk = pass.balance.bytes > 0;
    }
    *err = survey.findings.problem.code == ERR_UNAVAILABLE ? survey.findings.problem : (struct error){0};
    survey.findings.ticket = repairer->ticket;
    publish_findings(repairer->repair, &survey.findings);

    repair_share(&pass, &survey);
    if (pass.changed > 0) {
        log_info("repair wrote %s for %zu blobs in %s", text_size(pass.written_bytes).text, pass.changed,
                 text_duration(clock_monotonic_ms() - started_ms).text);
        repairer->earlier_writes = (struct earlier_writes){0};
    }
    if (pass.changed > 0 || pass.missed || pass.outdated)
        return 1;
    repair_discount(repairer->repair, LEFT_BYTES, pass.balance.bytes);
    if (pass.balance.snapshot && snapshot->open_drives == snapshot->staying_drives)
        repairer->newest_drive = newest_drive(snapshot->catalog);
    if (pass.failure.code < 0)
        *err = pass.failure;
    return err->code;
}

static void announce(struct repair_state *repair, bool repairing, const struct error *failure)
{
    LOCK_SCOPE(&repair->lock);

    repair->repairing = repairing;
    if (failure)
        repair->repair_failure = *failure;
}

static void schedule_next(struct repairer *repairer, int result, bool awaits_writes, const struct error *err)
{
    struct repair_state *repair = repairer->repair;
    int64_t now_ms = clock_monotonic_ms();

    repairer->failed_passes = result < 0 ? repairer->failed_passes + 1 : 0;
    repairer->rested_ms = now_ms + repairer->survey_took_ms;
    if (result > 0) {
        repairer->due_ms = now_ms;
    } else if (result == 0) {
        repairer->due_ms = now_ms + MAX(repair->options.interval_ms, repairer->survey_took_ms * ROUTINE_DUTY);
    } else {
        int64_t pause_ms = RETRY_MS_MIN << MIN(repairer->failed_passes - 1, 16);

        repairer->due_ms = MAX(now_ms + MIN(pause_ms, RETRY_MS_MAX), repairer->rested_ms);
        if (repairer->failed_passes == QUICK_RETRIES + 1)
            log_warning("repair cannot finish, and keeps trying: %s", err->message);
    }

    bool stuck = repairer->failed_passes > QUICK_RETRIES;
    announce(repair, !stuck && (result != 0 || awaits_writes), stuck ? err : &(struct error){0});
}

static int64_t pass_step(void *argument)
{
    struct repairer *repairer = argument;
    uint64_t ticket = repair_survey_ticket(repairer->repair);
    bool had_ended = repairer->earlier_writes.ended;
    SCOPED(topology_snapshot) snapshot;
    struct error err;

    topology_snapshot_init(&snapshot, repairer->repair);
    snapshot.relabelled = racks_fingerprint(snapshot.catalog) != repairer->racks;
    if (ticket > repairer->ticket)
        repairer->earlier_writes = (struct earlier_writes){0};
    if (ticket > repairer->ticket ||
        (snapshot.fingerprint != repairer->fingerprint && clock_monotonic_ms() >= repairer->rested_ms)) {
        repairer->due_ms = 0;
        repairer->failed_passes = 0;
        repairer->ticket = MAX(ticket, repairer->ticket);
    }

    bool due = clock_monotonic_ms() >= repairer->due_ms;
    if (due && snapshot.fingerprint != repairer->fingerprint) {
        repairer->fingerprint = snapshot.fingerprint;
        repairer->earlier_writes = (struct earlier_writes){0};
    }
    earlier_writes_check(&repairer->earlier_writes, repairer->repair, &snapshot);
    if (!due &&
        (had_ended || !repairer->earlier_writes.ended || snapshot.fingerprint != repairer->fingerprint))
        return POLL_MS;

    if (repairer->failed_passes <= QUICK_RETRIES)
        announce(repairer->repair, true, NULL);

    int result = run_pass(repairer, &snapshot, &err);
    if (result == 0 && repairer->earlier_writes.ended)
        repairer->racks = racks_fingerprint(snapshot.catalog);
    schedule_next(repairer, result,
                  (snapshot.has_leaving || snapshot.relabelled) && !repairer->earlier_writes.ended, &err);
    return result > 0 ? 0 : POLL_MS;
}

static void note_drives(void *job)
{
    struct repairer *repairer = job;
    const struct catalog *catalog = cluster_catalog(repairer->repair->cluster);

    repairer->newest_drive = newest_drive(catalog);
    repairer->racks = racks_fingerprint(catalog);
    catalog_drop(catalog);
}

void repair_add_passes(struct repair_state *repair)
{
    static const struct job_type type = {.name = "repair", .prepare = note_drives, .step = pass_step};
    struct repairer *repairer = NEW(struct repairer);

    repairer->repair = repair;
    scheduler_add(repair->scheduler, &type, repairer);
}
