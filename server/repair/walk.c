#include "server/repair/survey.h"
#include "tarn/blob_refs.h"

static int pass_on(void *context, const struct blob_owner *owner, const struct blob *blob, struct error *err)
{
    struct walk *walk = context;

    return walk->visit(walk->context, walk->session, walk->key, owner, blob, err);
}

static int visit_record(void *context, const struct record_key *key, const struct record *record,
                        struct error *err)
{
    struct walk *walk = context;

    if (!scheduler_pause(walk->repair->scheduler, 0))
        return job_error_stopping(err);
    walk->key = key;
    walk->records++;
    if (blob_refs_visit(walk->session, key, record, pass_on, walk, err) == 0 &&
        (key->kind != RECORD_EXTENT || !walk->visit_extent ||
         walk->visit_extent(walk->context, walk->session, key, err) == 0))
        return 0;
    if (err->code == ERR_CANCELLED)
        return err->code;
    walk->sweep.unreadable++;
    walk->sweep.failure = *err;
    return 0;
}

/* A session for each step, so that a long walk holds no old catalogs. */
int walk_step(struct walk *walk, struct error *err)
{
    SCOPED(session) session = {0};
    uint64_t before = walk->sweep.caught_up;

    if (!scheduler_pause(walk->repair->scheduler, 0))
        return job_error_stopping(err);
    session_init(&session, walk->repair->cluster);
    walk->session = &session;
    walk->sweep.visit = visit_record;
    walk->sweep.context = walk;

    int more = register_sweep(&session.caller, &walk->sweep, err);
    walk->session = NULL;
    repair_add_count(walk->repair, DONE_RECORDS_CAUGHT_UP, walk->sweep.caught_up - before);
    return more;
}

int walk_to_end(struct walk *walk, struct error *err)
{
    int more = 1;

    while (more > 0)
        more = walk_step(walk, err);
    return more;
}

void walk_release(struct walk *walk)
{
    record_sweep_release(&walk->sweep);
}
