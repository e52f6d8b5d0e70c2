/* repair.c - a pass surveys this node's share of the records, and then walks it again for each degree of
 * urgency that it found, mending as it goes. Passes follow each other until one finds nothing that it can do.
 * All progress lies in the records, so a restart costs one survey. */
#include <stdlib.h>
#include <string.h>

#include "server/upkeep/fence.h"
#include "server/upkeep/mend.h"
#include "server/upkeep/survey.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"

#define POLL_MS 200
#define CHORE_BYTES_MAX (64 * MIB)
/* A pass that failed is repeated this often at once, and only then counts as stuck. */
#define QUICK_RETRIES 3
#define RETRY_MS_MIN (SECOND_MS / 2)
#define RETRY_MS_MAX (10 * MINUTE_MS)
/* Routine surveys take at most this part of the time. */
#define ROUTINE_DUTY 20

struct repairer {
    struct board *board;
    struct crew *crew;
    struct ticker *ticker;

    /* As of the last pass. */
    uint64_t fingerprint, ticket;
    uint32_t newest_drive; /* once the drives were evened out */
    int64_t survey_took_ms;
    int64_t due_ms, rested_ms;
    unsigned failed_passes;

    struct fence fence;
};

/* ---- Mending ---- */

struct pass {
    struct repairer *repairer;
    struct terrain *terrain;
    struct balance balance;
    struct shift shift;
    enum urgency urgency;
    struct errand *errand; /* that is being filled */
    int64_t review_ms;
    bool outdated;

    struct mutex lock;
    size_t changed;
    uint64_t written_bytes;
    struct error failure;
};

struct errand {
    struct pass *pass;
    struct arena arena;
    struct chore chore;
    VECTOR(struct patient) patients;
    uint64_t bytes;
};

static void errand_free(struct errand *errand)
{
    if (errand)
        arena_release(&errand->arena);
    free(errand);
}

static void run_errand(void *argument)
{
    struct errand *errand = argument;
    struct pass *pass = errand->pass;

    errand->chore.patients = errand->patients.items;
    errand->chore.count = errand->patients.count;
    chore_run(pass->repairer->board, &errand->chore);

    mutex_lock(&pass->lock);
    pass->changed += errand->chore.changed;
    pass->written_bytes += errand->chore.written_bytes;
    if (errand->chore.failure.code < 0)
        pass->failure = errand->chore.failure;
    mutex_unlock(&pass->lock);
    errand_free(errand);
}

static void send_errand(struct pass *pass)
{
    struct errand *errand = pass->errand;

    pass->errand = NULL;
    if (errand &&
        !shift_start(&pass->shift, errand->bytes, pass->urgency == URGENCY_LAST_COPY, run_errand, errand))
        errand_free(errand);
}

static bool is_same_key(const struct record_key *a, const struct record_key *b)
{
    return a->bucket == b->bucket && a->kind == b->kind && slice_equal(a->name, b->name);
}

static void add_patient(struct pass *pass, const struct record_key *key, const struct patient *patient,
                        uint64_t bytes)
{
    if (pass->errand && !is_same_key(&pass->errand->chore.key, key))
        send_errand(pass);
    if (!pass->errand) {
        pass->errand = NEW(struct errand);
        pass->errand->pass = pass;
        pass->errand->chore = (struct chore){.key = *key, .counted = true};
        pass->errand->chore.key.name = arena_copy(&pass->errand->arena, key->name);
    }

    struct errand *errand = pass->errand;
    *ARENA_PUSH(&errand->arena, &errand->patients) = *patient;
    errand->bytes += bytes;
    if (errand->patients.count == CHORE_BLOBS_MAX || errand->bytes >= CHORE_BYTES_MAX)
        send_errand(pass);
}

/* After another failure other blobs are the most exposed, and a request wants a fresh survey. */
static bool is_outdated(struct pass *pass)
{
    struct repairer *repairer = pass->repairer;
    SCOPED(terrain) now = {0};

    if (pass->outdated || clock_monotonic_ms() < pass->review_ms)
        return pass->outdated;
    terrain_init(&now, repairer->board);
    pass->review_ms = clock_monotonic_ms() + POLL_MS;
    pass->outdated =
        now.fingerprint != repairer->fingerprint || board_survey_ticket(repairer->board) > repairer->ticket;
    return pass->outdated;
}

static int consider_blob(void *context, struct session *session, const struct record_key *key,
                         const struct blob_owner *owner, const struct blob *blob, struct error *err)
{
    struct pass *pass = context;
    struct diagnosis diagnosis = diagnose(pass->terrain, blob, 0);
    struct patient patient = {0};
    uint64_t bytes = diagnosis.urgency == pass->urgency ? diagnosis.work_bytes : 0;

    (void)session;
    (void)owner;
    if (is_outdated(pass))
        return error_set(err, ERR_CANCELLED, "the members have changed");
    if (bytes == 0 && pass->urgency == URGENCY_TIDY)
        bytes = balance_blob(&pass->balance, blob, &diagnosis, patient.moves);
    if (bytes == 0)
        return 0;
    if (key->kind == RECORD_UPLOAD) {
        LOCK_SCOPE(&pass->lock);
        error_set(&pass->failure, ERR_CONFLICT, "an upload is being completed");
        return 0;
    }
    memcpy(patient.blob_id, blob->layout.id, sizeof patient.blob_id);
    add_patient(pass, key, &patient, bytes);
    return 0;
}

static void mend_share(struct pass *pass, const uint64_t *work_bytes)
{
    struct board *board = pass->repairer->board;
    struct error err;
    int result = 0;

    /* It mends for at least as long as it surveyed, so members that come and go cannot starve it. */
    pass->review_ms = clock_monotonic_ms() + pass->repairer->survey_took_ms;
    for (pass->urgency = 0; pass->urgency < URGENCY_NONE && result == 0; pass->urgency++) {
        SCOPED(walk)
        walk = {.board = board,
                .visit = consider_blob,
                .context = pass,
                .sweep.partitions = pass->terrain->share};

        if (work_bytes[pass->urgency] == 0)
            continue;
        result = walk_to_end(&walk, &err);
        send_errand(pass);
        shift_wait(&pass->shift);
    }
    if (result < 0 && !pass->outdated)
        pass->failure = err;
}

/* ---- Passes ---- */

static void publish_findings(struct board *board, struct findings *findings)
{
    LOCK_SCOPE(&board->lock);

    findings_release(&board->findings);
    board->findings = *findings;
    board->counts.of[DONE_SURVEYS]++;
    *findings = (struct findings){0};
}

static uint32_t newest_drive(const struct catalog *catalog)
{
    return catalog->drives.count > 0 ? catalog->drives.items[catalog->drives.count - 1].id : 0;
}

/* Returns 1 if it changed something or was cut short, and 0 if nothing is left that it could do. */
static int run_pass(struct repairer *repairer, struct terrain *terrain, struct error *err)
{
    struct pass pass = {.repairer = repairer, .terrain = terrain, .shift.crew = repairer->crew};
    SCOPED(survey) survey = {0};
    int64_t started_ms = clock_monotonic_ms();

    if (survey_run(repairer->board, terrain, repairer->fence.passed, &survey, err) < 0)
        return error_wrap(err, "cannot survey the records");
    repairer->survey_took_ms = clock_monotonic_ms() - started_ms;

    /* Rebalancing waits until the survey's figures are no longer about to change. */
    if (survey.findings.counts.of[LEFT_BYTES] == 0 && survey.findings.complete) {
        pass.balance =
            balance_plan(terrain, &survey, newest_drive(terrain->catalog) > repairer->newest_drive);
        survey.work_bytes[URGENCY_TIDY] = survey.findings.counts.of[LEFT_BYTES] = pass.balance.bytes;
    }
    *err = survey.findings.problem.code == ERR_UNAVAILABLE ? survey.findings.problem : (struct error){0};
    survey.findings.ticket = repairer->ticket;
    publish_findings(repairer->board, &survey.findings);

    mend_share(&pass, survey.work_bytes);
    if (pass.changed > 0) {
        log_info("repair wrote %s for %zu blobs in %s", text_size(pass.written_bytes).text, pass.changed,
                 text_duration(clock_monotonic_ms() - started_ms).text);
        repairer->fence = (struct fence){0};
    }
    if (pass.changed > 0 || pass.outdated)
        return 1;
    board_discount(repairer->board, LEFT_BYTES, pass.balance.bytes);
    if (pass.balance.terrain && terrain->open_drives == terrain->staying_drives)
        repairer->newest_drive = newest_drive(terrain->catalog);
    if (pass.failure.code < 0)
        *err = pass.failure;
    return err->code;
}

static void announce(struct board *board, bool repairing, const struct error *failure)
{
    LOCK_SCOPE(&board->lock);

    board->repairing = repairing;
    if (failure)
        board->repair_failure = *failure;
}

static void schedule_next(struct repairer *repairer, int result, bool awaits_fence, const struct error *err)
{
    struct board *board = repairer->board;
    int64_t now_ms = clock_monotonic_ms();

    repairer->failed_passes = result < 0 ? repairer->failed_passes + 1 : 0;
    repairer->rested_ms = now_ms + repairer->survey_took_ms;
    if (result > 0) {
        repairer->due_ms = now_ms;
    } else if (result == 0) {
        repairer->due_ms =
            now_ms + MAX(board->options.repair_interval_ms, repairer->survey_took_ms * ROUTINE_DUTY);
    } else {
        int64_t pause_ms = RETRY_MS_MIN << MIN(repairer->failed_passes - 1, 16);

        repairer->due_ms = MAX(now_ms + MIN(pause_ms, RETRY_MS_MAX), repairer->rested_ms);
        if (repairer->failed_passes == QUICK_RETRIES + 1)
            log_warning("repair is held up: %s", err->message);
    }

    bool stuck = repairer->failed_passes > QUICK_RETRIES;
    announce(board, !stuck && (result != 0 || awaits_fence), stuck ? err : &(struct error){0});
}

static int64_t repair_tick(struct ticker *ticker, void *argument)
{
    struct repairer *repairer = argument;
    uint64_t ticket = board_survey_ticket(repairer->board);
    bool was_fenced = repairer->fence.passed;
    SCOPED(terrain) terrain;
    struct error err;

    (void)ticker;
    terrain_init(&terrain, repairer->board);
    if (ticket > repairer->ticket)
        repairer->fence = (struct fence){0};
    if (ticket > repairer->ticket ||
        (terrain.fingerprint != repairer->fingerprint && clock_monotonic_ms() >= repairer->rested_ms)) {
        repairer->due_ms = 0;
        repairer->failed_passes = 0;
        repairer->ticket = MAX(ticket, repairer->ticket);
    }

    bool due = clock_monotonic_ms() >= repairer->due_ms;
    if (due && terrain.fingerprint != repairer->fingerprint) {
        repairer->fingerprint = terrain.fingerprint;
        repairer->fence = (struct fence){0};
    }
    fence_check(&repairer->fence, repairer->board, &terrain);
    if (!due && (was_fenced || !repairer->fence.passed || terrain.fingerprint != repairer->fingerprint))
        return POLL_MS;

    if (repairer->failed_passes <= QUICK_RETRIES)
        announce(repairer->board, true, NULL);

    int result = run_pass(repairer, &terrain, &err);
    schedule_next(repairer, result, terrain.has_leaving && !repairer->fence.passed, &err);
    return result > 0 ? 0 : POLL_MS;
}

int repairer_start(struct board *board, struct crew *crew, struct repairer **out, struct error *err)
{
    struct repairer *repairer = NEW(struct repairer);
    const struct catalog *catalog = cluster_catalog(board->cluster);

    *repairer = (struct repairer){.board = board, .crew = crew, .newest_drive = newest_drive(catalog)};
    catalog_drop(catalog);
    *out = repairer;
    return ticker_start("repair", repair_tick, repairer, &repairer->ticker, err);
}

void repairer_stop(struct repairer *repairer)
{
    if (repairer)
        ticker_stop(repairer->ticker);
    free(repairer);
}
