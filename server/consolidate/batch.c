#include "server/consolidate/batch.h"

#include "server/consolidate/pack.h"
#include "server/consolidate/rewrite.h"
#include "tarn/base/text.h"

#define SCAN_ROWS 256
/* Leaves room for the cause in a message. */
#define KEY_BYTES_SHOWN 256

struct register_scan *due_scan_new(struct session *session, const struct record_key *from)
{
    struct scan_range range = {.bucket = from->bucket,
                               .kind = from->kind,
                               .from = from->name,
                               .expected = SCAN_ROWS,
                               .due = DUE_CONSOLIDATE,
                               .onward = true};

    return register_scan_new(&session->caller, &range);
}

bool batch_is_wanted(struct batch_task *task)
{
    return !task->cancelled && scheduler_pause(task->context->scheduler, 0);
}

void batch_note_failure(struct batch_task *task, const struct session *session, const struct record_key *key,
                        const struct error *err)
{
    const struct bucket_entry *bucket = catalog_bucket_by_id(session->catalog, key->bucket);
    SCOPED(buffer) id = {0};

    task->done.of[CONSOLIDATION_FAILURES]++;
    task->failure = *err;
    if (bucket) {
        error_wrap(&task->failure, "s3://%.*s/%.*s", SLICE_ARGS(bucket->name),
                   SLICE_ARGS(slice_take(key->name, KEY_BYTES_SHOWN)));
    } else if (key->bucket == EXTENTS_BUCKET) {
        text_add_hex(&id, key->name);
        error_wrap(&task->failure, "extent %s", buffer_string(&id));
    }
}

static bool flush(struct batch_task *task, struct session *session, struct sources *sources)
{
    bool last_key_moved = pack_sources(task, session, sources);

    task->bytes_so_far = task->done.of[CONSOLIDATED_BYTES];
    sources_release(sources);
    return last_key_moved;
}

/* A key that has more than an extent takes is read again, for as long as that gets on. */
static int take_key(struct batch_task *task, struct session *session, struct sources *sources,
                    const struct record_key *key, const struct record *row, struct error *err)
{
    if (sources->bucket != key->bucket || sources_are_enough(sources))
        flush(task, session, sources);
    for (; batch_is_wanted(task); row = NULL) {
        if (sources_add_key(sources, task->context, session, key, row, err) < 0)
            return err->code;
        if (sources->keys.items[sources->keys.count - 1].complete || !flush(task, session, sources))
            break;
    }
    return 0;
}

static bool is_after(const struct record_key *a, const struct record_key *b)
{
    return a->bucket != b->bucket ? a->bucket > b->bucket : slice_compare(a->name, b->name) > 0;
}

static int take_record(struct batch_task *task, struct session *session, struct sources *sources,
                       const struct record_key *key, const struct record *row, struct error *err)
{
    if (row->changed_us >= task->batch.before_us)
        return 0;
    if (key->kind == RECORD_OBJECT)
        return take_key(task, session, sources, key, row, err);
    if (key->kind == RECORD_EXTENT)
        return rewrite_due_extent(task, session, key, row, err);
    return register_clear_due(&session->caller, key, DUE_CONSOLIDATE, row, err);
}

void batch_run(struct batch_task *task)
{
    SCOPED(session) session;
    SCOPED(sources) sources = {0};
    struct record row;
    struct slice name;
    struct error err;
    int more = 0;

    session_init(&session, task->context->cluster);
    session.background = true;
    struct register_scan *scan = due_scan_new(&session, &task->batch.first);
    while (batch_is_wanted(task) && (more = register_scan_next(scan, &name, &row, &err)) > 0) {
        struct record_key key = register_scan_key(scan);

        if (is_after(&key, &task->batch.last))
            break;
        if (take_record(task, &session, &sources, &key, &row, &err) < 0)
            batch_note_failure(task, &session, &key, &err);
    }
    register_scan_free(scan);
    if (more < 0)
        batch_note_failure(task, &session, &task->batch.first, &err);
    if (batch_is_wanted(task))
        flush(task, &session, &sources);
    if (!batch_is_wanted(task))
        error_set(&task->failure, ERR_CANCELLED, "a batch was called off");
}
