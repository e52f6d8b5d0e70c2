#include "server/relink/relink.h"

#include <inttypes.h>

#include "server/relink/pass.h"
#include "tarn/base/log.h"
#include "tarn/extent.h"
#include "tarn/members.h"

#define POLL_MS 250
#define MOVE_WAIT_MS MINUTE_MS
#define RETRY_MS (2 * SECOND_MS)
#define PASSES_MAX 3
/* Each mostly waits for a seek. */
#define TASKS_MAX 64

struct relinker {
    struct relink_pass pass; /* the latest; its lock guards the rest too */
    struct condition ended;
    uint64_t asked_ticket, pass_ticket;
    int64_t retry_ms; /* of the pass that a recovery owes */
};

static struct relink_basis basis_of(const struct catalog *catalog)
{
    const struct partition_map *map = &catalog->map;
    struct relink_basis basis = {.era = map->era, .scrub_ticket = catalog->scrub_ticket};

    for (uint32_t i = 0; i < map->count; i++)
        if (partition_is_salvaging(&map->partitions[i]))
            basis.move_id = map->move_id;
    return basis;
}

int relink_check_basis(const struct relink_basis *basis, const struct catalog *catalog, struct error *err)
{
    struct relink_basis now = basis_of(catalog);

    if (now.era != basis->era || now.scrub_ticket != basis->scrub_ticket || now.move_id != basis->move_id)
        return error_set(
            err, ERR_CONFLICT,
            "partitions were re-formed, moved or restored while the keys were checked: repeat this");
    return 0;
}

/* 1 if there is anything to do. A store that is about to join may bring keys, so it waits for those. */
static int begin(struct relink_pass *pass, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + MOVE_WAIT_MS;

    do {
        SCOPED(session) session;

        session_init(&session, pass->context->cluster);
        if (session_confirm(&session, err) < 0)
            return err->code;

        struct partition_status partitions = cluster_partition_status(session.cluster, session.catalog);
        if (partitions.salvaging > 0 && partitions.moving + partitions.to_move > 0)
            continue;
        LOCK_SCOPE(&pass->lock);
        pass->report = (struct relink_report){.basis = basis_of(session.catalog)};
        arena_release(&pass->arena);
        return !extents_may_shrink(&session.catalog->map);
    } while (clock_monotonic_ms() < deadline_ms && scheduler_pause(pass->context->scheduler, POLL_MS));
    return error_set(
        err, ERR_CONFLICT,
        "partitions are still moving: wait until 'tarn partitions show' says that none moves, and "
        "repeat this");
}

static int run_steps(struct relink_pass *pass, struct error *err)
{
    if (keys_check_all(pass, err) < 0)
        return err->code;
    if (findings_has_damage(&pass->findings) &&
        (drives_search(pass, err) < 0 || keys_mend_damaged(pass, err) < 0))
        return err->code;
    return extents_prune_all(pass, err);
}

static int run_pass(struct relink_pass *pass, struct error *err)
{
    int status = begin(pass, err);
    struct error ignored;

    if (status <= 0)
        return status;
    if (findings_open(&pass->findings, pass->context->cluster, err) < 0)
        return err->code;
    status = run_steps(pass, err);
    if (findings_clear(&pass->findings, &ignored) < 0)
        log_debug("a store keeps the notes of a relinking until the next: %s", ignored.message);
    if (status == 0)
        log_info("relinked %" PRIu64 " records: %" PRIu64 " found their bytes elsewhere, and %" PRIu64
                 " are lost",
                 pass->report.counts[RELINK_RECORDS], pass->report.counts[RELINK_FOUND],
                 pass->report.counts[RELINK_LOST]);
    return status;
}

static bool is_outdated(const struct relink_pass *pass)
{
    SCOPED(session) session;
    struct error ignored;

    session_init(&session, pass->context->cluster);
    return relink_check_basis(&pass->report.basis, session.catalog, &ignored) < 0;
}

static bool take_request(struct relinker *relinker)
{
    struct relink_pass *pass = &relinker->pass;
    uint64_t now_us = registers_now_us(cluster_registers(pass->context->cluster));
    LOCK_SCOPE(&pass->lock);

    if (relinker->asked_ticket <= relinker->pass_ticket &&
        !(cluster_owes_relink(pass->context->cluster) && clock_monotonic_ms() >= relinker->retry_ms))
        return false;
    relinker->pass_ticket = MAX(relinker->asked_ticket, now_us);
    pass->report = (struct relink_report){0};
    return true;
}

static int64_t step(void *job)
{
    struct relinker *relinker = job;
    struct error err;

    if (!take_request(relinker))
        return POLL_MS;
    int status = run_pass(&relinker->pass, &err);
    for (int passes = 1; status == 0 && passes < PASSES_MAX && is_outdated(&relinker->pass); passes++)
        status = run_pass(&relinker->pass, &err);
    if (status < 0)
        pass_fail(&relinker->pass, &err);
    relinker->retry_ms = clock_monotonic_ms() + RETRY_MS;
    if (status == 0 && cluster_owes_relink(relinker->pass.context->cluster) && !is_outdated(&relinker->pass))
        cluster_note_relinked(relinker->pass.context->cluster);
    LOCK_SCOPE(&relinker->pass.lock);
    relinker->pass.report.ended = true;
    condition_broadcast(&relinker->ended);
    return 0;
}

void relinker_ask(struct relinker *relinker, uint64_t ticket, int64_t wait_ms, struct arena *arena,
                  struct relink_report *out)
{
    const struct relink_report *report = &relinker->pass.report;
    int64_t deadline_ms = clock_monotonic_ms() + wait_ms;
    LOCK_SCOPE(&relinker->pass.lock);

    relinker->asked_ticket = MAX(relinker->asked_ticket, ticket);
    while (!(relinker->pass_ticket >= ticket && report->ended) &&
           condition_wait_until(&relinker->ended, &relinker->pass.lock, deadline_ms))
        continue;
    *out = (struct relink_report){0};
    if (relinker->pass_ticket < ticket)
        return;
    *out = *report;
    out->lost.items = ARENA_ARRAY(arena, struct unresolved_key, report->lost.count);
    for (size_t i = 0; i < report->lost.count; i++) {
        out->lost.items[i] = report->lost.items[i];
        out->lost.items[i].key = arena_copy(arena, report->lost.items[i].key);
    }
}

static void release(void *job)
{
    arena_release(&((struct relinker *)job)->pass.arena);
}

struct relinker *relink_register(const struct job_context *context)
{
    static const struct job_type type = {"relink", NULL, step, release};
    struct relinker *relinker = NEW(struct relinker);

    relinker->pass.context = context;
    relinker->pass.tasks.slots = scheduler_reserve(context->scheduler, TASKS_MAX);
    scheduler_add(context->scheduler, &type, relinker);
    return relinker;
}
