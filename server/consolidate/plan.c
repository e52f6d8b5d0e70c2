#include "server/consolidate/plan.h"

#include <stdlib.h>

#include "server/consolidate/limits.h"
#include "server/consolidate/sources.h"

static void set_key(struct record_key *to, struct buffer *name, const struct record_key *from)
{
    name->size = 0;
    buffer_add(name, from->name);
    *to = (struct record_key){from->bucket, from->kind, buffer_slice(name)};
}

void plan_init(struct plan *plan, struct cluster *cluster, const struct batch *scope)
{
    *plan = (struct plan){.cluster = cluster, .scope = *scope, .position = {.bucket = EXTENTS_BUCKET}};
    STAILQ_INIT(&plan->batches);
}

void planned_batch_free(struct planned_batch *planned)
{
    if (!planned)
        return;
    buffer_release(&planned->first_name);
    buffer_release(&planned->last_name);
    free(planned);
}

struct planned_batch *plan_take(struct plan *plan)
{
    struct planned_batch *planned = STAILQ_FIRST(&plan->batches);

    if (planned) {
        STAILQ_REMOVE_HEAD(&plan->batches, link);
        plan->count--;
    }
    return planned;
}

void plan_release(struct plan *plan)
{
    while (plan->count > 0)
        planned_batch_free(plan_take(plan));
    planned_batch_free(plan->open);
    buffer_release(&plan->position_name);
}

static void close_batch(struct plan *plan)
{
    if (!plan->open)
        return;
    STAILQ_INSERT_TAIL(&plan->batches, plan->open, link);
    plan->count++;
    plan->open = NULL;
}

static void add_record(struct plan *plan, const struct record_key *key, const struct record *row)
{
    const struct consolidation_limits *limits = &consolidation_limits;
    struct backlog size = plan->at_keys ? (struct backlog){.objects = 1, .bytes = sources_estimate(row)}
                                        : (struct backlog){.extents = 1};

    backlog_add(&plan->due, size);
    if (row->changed_us >= plan->scope.before_us)
        return;
    if (!plan->open) {
        plan->open = NEW(struct planned_batch);
        plan->open->batch = plan->scope;
        set_key(&plan->open->batch.first, &plan->open->first_name, key);
    }
    struct planned_batch *open = plan->open;
    set_key(&open->batch.last, &open->last_name, key);
    backlog_add(&open->size, size);
    if (open->size.bytes >= limits->extent_bytes || open->size.objects >= limits->members_max ||
        open->size.extents >= limits->extents_per_batch)
        close_batch(plan);
}

static bool is_past_the_keys(const struct plan *plan, const struct record_key *key)
{
    if (plan->scope.bucket == 0)
        return key->bucket == EXTENTS_BUCKET;
    return key->bucket != plan->scope.bucket || !slice_starts_with(key->name, plan->scope.prefix);
}

/* 1 if it stopped before the end of the extents, or of the keys. */
static int scan_on(struct plan *plan, struct register_scan *scan, int64_t until_ms, struct error *err)
{
    struct record row;
    struct slice name;

    do {
        int more = register_scan_next(scan, &name, &row, err);
        if (more <= 0)
            return more;
        struct record_key key = register_scan_key(scan);
        if (plan->at_keys && is_past_the_keys(plan, &key))
            return 0;
        add_record(plan, &key, &row);
        set_key(&plan->position, &plan->position_name, &key);
        buffer_add_byte(&plan->position_name, 0);
        plan->position.name = buffer_slice(&plan->position_name);
    } while (plan->count < consolidation_limits.batches_ahead && clock_monotonic_ms() < until_ms);
    return 1;
}

int plan_extend(struct plan *plan, int64_t until_ms, struct error *err)
{
    while (!plan->ended && plan->count <= consolidation_limits.batches_ahead / 2) {
        SCOPED(session) session;

        session_init(&session, plan->cluster);
        struct register_scan *scan = due_scan_new(&session, &plan->position);
        int more = scan_on(plan, scan, until_ms, err);
        register_scan_free(scan);
        if (more != 0)
            return MIN(more, 0);
        close_batch(plan);
        plan->ended = plan->at_keys;
        plan->at_keys = true;
        plan->position = (struct record_key){plan->scope.bucket, RECORD_OBJECT, plan->scope.prefix};
    }
    return 0;
}
