/* scan.c - hands records to tasks, in runs of neighbours. */
#include <stdlib.h>
#include <string.h>

#include "server/relink/linker.h"

#define RUN_RECORDS 128
#define RUN_BYTES MIB
/* A pass may take hours, so it outlasts the restart of a node. */
#define ATTEMPTS_MAX 4
#define RETRY_PAUSE_MS SECOND_MS

struct run {
    struct relink_pass *pass;
    records_step *step;
    struct arena arena;
    VECTOR(struct scanned) records;
};

/* Makes runs. */
struct dealer {
    struct relink_pass *pass;
    records_step *step;
    struct run *run;
};

static void run_free(struct run *run)
{
    arena_release(&run->arena);
    free(run);
}

static int attempt(const struct run *run, struct error *err)
{
    SCOPED(linker) linker = {.pass = run->pass};

    session_init(&linker.session, run->pass->context->cluster);
    return run->step(&linker, run->records.items, run->records.count, err);
}

static void do_run(void *argument)
{
    struct run *run = argument;
    struct error err;

    for (int attempts = 1; pass_check(run->pass, &err) == 0 && attempt(run, &err) < 0; attempts++)
        if (attempts == ATTEMPTS_MAX || !scheduler_pause(run->pass->context->scheduler, RETRY_PAUSE_MS))
            pass_fail(run->pass, &err);
    run_free(run);
}

static void start_run(struct dealer *dealer)
{
    if (dealer->run && !task_group_start(&dealer->pass->tasks, TASK_STEADY, do_run, dealer->run))
        run_free(dealer->run);
    dealer->run = NULL;
}

static int deal(struct dealer *dealer, const struct record_key *key, const struct record *row,
                struct error *err)
{
    if (!dealer->run) {
        dealer->run = NEW(struct run);
        *dealer->run = (struct run){.pass = dealer->pass, .step = dealer->step};
    }
    struct run *run = dealer->run;
    *ARENA_PUSH(&run->arena, &run->records) =
        (struct scanned){{key->bucket, key->kind, arena_copy(&run->arena, key->name)},
                         {.exists = row->exists,
                          .value = arena_copy(&run->arena, row->value),
                          .has_unknown_critical = row->has_unknown_critical}};
    if (run->records.count == RUN_RECORDS || arena_bytes(&run->arena) > RUN_BYTES)
        start_run(dealer);
    return pass_check(dealer->pass, err);
}

/* `status` is how the dealing ended. */
static int finish(struct dealer *dealer, int status, struct error *err)
{
    if (status < 0)
        pass_fail(dealer->pass, err);
    start_run(dealer);
    return pass_await_tasks(dealer->pass, err);
}

static int deal_range(struct dealer *dealer, uint64_t bucket, enum record_kind kind, struct error *err)
{
    struct record_key key = {.bucket = bucket, .kind = kind};
    SCOPED(session) session;
    struct record row;
    int status;

    session_init(&session, dealer->pass->context->cluster);
    struct register_scan *scan = register_scan_new(
        &session.caller, &(struct scan_range){.bucket = bucket, .kind = kind, .expected = SIZE_MAX});
    while ((status = register_scan_next(scan, &key.name, &row, err)) == 1 &&
           (status = deal(dealer, &key, &row, err)) == 0)
        continue;
    register_scan_free(scan);
    return status;
}

/* ---- Checking ---- */

static int check_kind(struct relink_pass *pass, const struct catalog *catalog, enum record_kind kind,
                      struct error *err)
{
    struct dealer dealer = {.pass = pass, .step = records_check};
    int status = 0;

    for (size_t i = 0; i < catalog->buckets.count && status == 0; i++)
        status = deal_range(&dealer, catalog->buckets.items[i]->id, kind, err);
    return finish(&dealer, status, err);
}

/* Parts first, since Complete moves their ranges to the object. A bucket that is made meanwhile has none. */
int keys_check_all(struct relink_pass *pass, struct error *err)
{
    SCOPED(session) session;

    session_init(&session, pass->context->cluster);
    if (check_kind(pass, session.catalog, RECORD_PART, err) < 0) /* L2 */
        return err->code;
    return check_kind(pass, session.catalog, RECORD_OBJECT, err);
}

/* ---- Mending ---- */

struct mending {
    struct dealer dealer;
    enum record_kind kind;
};

static int deal_damaged(void *context, const struct record_key *key, struct error *err)
{
    struct mending *mending = context;

    if (key->kind != mending->kind && finish(&mending->dealer, 0, err) < 0)
        return err->code;
    mending->kind = key->kind;
    return deal(&mending->dealer, key, &(struct record){0}, err);
}

int keys_mend_damaged(struct relink_pass *pass, struct error *err)
{
    struct mending mending = {{.pass = pass, .step = records_mend}, RECORD_PART};

    return finish(&mending.dealer, findings_each_damaged(&pass->findings, deal_damaged, &mending, err), err);
}

/* ---- Pruning ---- */

static int prune(struct linker *linker, const struct scanned *records, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (pass_check(linker->pass, err) < 0 || extent_check_key(&records[i].key, err) < 0 ||
            linker_prune(linker, records[i].key.name.data, err) < 0)
            return err->code;
    return 0;
}

int extents_prune_all(struct relink_pass *pass, struct error *err)
{
    struct dealer dealer = {.pass = pass, .step = prune};

    return finish(&dealer, deal_range(&dealer, EXTENTS_BUCKET, RECORD_EXTENT, err), err);
}
