/* tidy.c - what is left when an upload ends: the records of its parts, the blobs that the object did not
 * take, and at last its own record. Also what is left when a bucket is deleted. Every step may be repeated,
 * and be taken by several nodes at once. */
#include <stdlib.h>

#include "server/object/freeze.h"
#include "server/object/upload.h"
#include "tarn/base/clock.h"
#include "tarn/base/hash.h"
#include "tarn/base/log.h"
#include "tarn/base/worker.h"
#include "tarn/copy.h"
#include "tarn/housekeeping.h"

/* How long a Complete can be repeated, and how long one may take before the tidy job finishes it. */
#define COMPLETED_KEPT_US ((uint64_t)HOUR_MS * 1000)
#define FROZEN_PATIENCE_US ((uint64_t)MINUTE_MS * 1000)
#define GONE_BUCKETS_PER_PASS 256
#define SCAN_ROWS 256

struct tidying {
    struct objects *objects;
    struct session session;
    bool (*keep_going)(void *context);
    void *context;
};

static bool goes_on(const struct tidying *tidying)
{
    return !atomic_load(&tidying->objects->stopping) &&
           (!tidying->keep_going || tidying->keep_going(tidying->context));
}

/* ---- The parts of one upload ---- */

static int note_taken(void *context, uint32_t part, const struct blob *blob, struct error *err)
{
    struct map *taken = context;

    (void)part;
    (void)err;
    map_put(taken, slice_of(blob->layout.id, sizeof blob->layout.id), taken);
    return 0;
}

static int remove_part_record(struct round *round, void *argument, struct error *err)
{
    struct part_record *record = ARENA_NEW(round->arena, struct part_record);

    (void)argument;
    round->outcome = record;
    if (part_record_decode(&round->current, round->arena, record, err) < 0 ||
        part_record_check_understood(record, err) < 0)
        return err->code;
    round->next = (struct record){0};
    return round->current.exists ? ROUND_WRITE : ROUND_KEEP;
}

/* `taken` has the ids of the blobs that the object took, and `released` those of the extents dealt with. */
static int clear_part(struct tidying *tidying, struct blob_owner owner, struct slice name,
                      const struct map *taken, struct map *released, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key key = {owner.bucket, RECORD_PART, name};
    struct change change = {.apply = remove_part_record};
    void *outcome = NULL;

    if (register_change(&tidying->session.caller, &key, &change, &arena, &outcome, err) < 0)
        return err->code;

    struct part_record *record = outcome;
    owner.part = record->part.info.number;
    part_record_supersede(record, SIZE_MAX, &arena);
    /* Those that the object took too, since the upload's entries hold more than it names. */
    for (size_t i = 0; i < record->superseded_extents.count; i++)
        if (!map_put(released, record->superseded_extents.items[i], released))
            gc_queue_add_referrer(tidying->objects->gc_queue, record->superseded_extents.items[i].data,
                                  owner.bucket, owner.key);
    for (size_t i = 0; i < record->superseded.count; i++) {
        struct blob blob;

        if (blob_decode(record->superseded.items[i], &arena, &blob, err) < 0)
            return err->code;
        if (!map_get(taken, slice_of(blob.layout.id, sizeof blob.layout.id)))
            gc_queue_add(tidying->objects->gc_queue, &owner, &blob, 0);
    }
    return 0;
}

/* Does nothing unless the upload has ended. Once it is forgotten every blob is released, which is safe:
 * reclaim finds those that the object names. */
static int clear_parts(struct tidying *tidying, const struct record_key *key, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(map) taken = {0};
    SCOPED(map) released = {0};
    struct blob_owner owner;
    struct upload upload = {0};
    struct page_source pages = page_source_of_read(&tidying->session, key, &upload.row);

    if (upload_owner(key, &arena, &owner, err) < 0 ||
        upload_read(&tidying->session, key, &arena, &upload, err) < 0)
        return err->code;
    if (!upload_has_ended(&upload))
        return 0;
    if (upload.state == UPLOAD_ABSENT && register_partition(&tidying->session.caller, key)->reclaim_suspended)
        return 0; /* its record may be lost, and come back */
    if (body_visit_blobs(&pages, &upload.object, &arena, note_taken, &taken, err) < 0)
        return err->code;

    struct register_scan *scan = part_scan_new(&tidying->session, key, 0, SCAN_ROWS, &arena);
    struct slice name;
    struct record row;
    int result = 0;
    while (result >= 0 && goes_on(tidying) && (result = register_scan_next(scan, &name, &row, err)) > 0)
        result = clear_part(tidying, owner, name, &taken, &released, err);
    register_scan_free(scan);
    return MIN(result, 0);
}

/* ---- One bucket ---- */

static int forget(struct upload *upload, const struct round *round, const void *argument, struct error *err)
{
    (void)round;
    (void)argument;
    (void)err;
    if (upload->state == UPLOAD_ABSENT)
        return ROUND_KEEP;
    upload->state = UPLOAD_ABSENT;
    return ROUND_WRITE;
}

static int finish_frozen(struct tidying *tidying, const struct record_key *key, const struct upload *upload,
                         struct error *err)
{
    SCOPED(session) session = {0};

    session_init(&session, tidying->objects->cluster);
    session.bucket = catalog_bucket_by_id(session.catalog, key->bucket);
    return session.bucket ? upload_finish_abandoned(tidying->objects, &session, key, upload, err) : 0;
}

static int tidy_upload(struct tidying *tidying, const struct record_key *key, const struct record *row,
                       struct error *err)
{
    SCOPED(arena) arena = {0};
    uint64_t now_us = registers_now_us(cluster_registers(tidying->objects->cluster));
    struct upload upload;

    if (upload_decode(row, &arena, &upload, err) < 0)
        return err->code;
    if (bucket_is_gone(tidying->session.catalog, key->bucket) ||
        (upload.state == UPLOAD_COMPLETED && now_us > upload.changed_us + COMPLETED_KEPT_US))
        return upload_change(&tidying->session, key, forget, NULL, &arena, NULL, err);
    if (upload_is_settling(&upload) && now_us > upload.changed_us + FROZEN_PATIENCE_US)
        return finish_frozen(tidying, key, &upload, err);
    return 0;
}

static int tidy_parts_of(struct tidying *tidying, struct register_scan *scan, const struct record_key *part,
                         struct error *err)
{
    SCOPED(arena) arena = {0};
    struct record_key upload = {part->bucket, RECORD_UPLOAD,
                                arena_copy(&arena, upload_name_of_part(part->name))};

    register_scan_skip_prefix(scan, upload.name);
    return clear_parts(tidying, &upload, err);
}

static int remove_record(struct round *round, void *argument, struct error *err)
{
    int frozen = freeze_is_pending(round, err);

    (void)argument;
    if (frozen != 0) /* F2 */
        return frozen < 0 ? frozen : ROUND_KEEP;
    round->next = (struct record){0};
    return register_partition(round->caller, round->key)->reclaim_suspended ? ROUND_KEEP : ROUND_WRITE;
}

/* Left by a write that raced the bucket's deletion, and was never acknowledged. The scrub finds its shards,
 * and its entries in extents. */
static int tidy_object(struct tidying *tidying, const struct record_key *key, struct error *err)
{
    SCOPED(arena) arena = {0};

    if (freeze_finish(tidying->objects, &tidying->session, key, err) < 0)
        return err->code;
    return register_change(&tidying->session.caller, key, &(struct change){.apply = remove_record}, &arena,
                           NULL, err);
}

static int tidy_record(struct tidying *tidying, struct register_scan *scan, const struct record_key *key,
                       const struct record *row, struct error *err)
{
    if (key->kind == RECORD_UPLOAD)
        return tidy_upload(tidying, key, row, err);
    return key->kind == RECORD_PART ? tidy_parts_of(tidying, scan, key, err) : tidy_object(tidying, key, err);
}

/* One record's failure does not hold up the others. */
static int tidy_records(struct tidying *tidying, uint64_t bucket, enum record_kind kind, struct error *err)
{
    struct scan_range range = {.bucket = bucket, .kind = kind, .expected = SCAN_ROWS};
    struct register_scan *scan = register_scan_new(&tidying->session.caller, &range);
    struct record_key key = {.bucket = bucket, .kind = kind};
    struct error failure = {0};
    struct record row;
    int more = 0;

    while (goes_on(tidying) && (more = register_scan_next(scan, &key.name, &row, err)) > 0)
        if (tidy_record(tidying, scan, &key, &row, err) < 0)
            failure = *err;
    register_scan_free(scan);
    if (more < 0)
        return more;
    *err = failure;
    return failure.code;
}

static int tidy_bucket(struct tidying *tidying, uint64_t bucket, struct error *err)
{
    struct error failure;
    int result = tidy_records(tidying, bucket, RECORD_UPLOAD, &failure);

    if (tidy_records(tidying, bucket, RECORD_PART, err) < 0)
        return err->code;
    if (bucket_is_gone(tidying->session.catalog, bucket) &&
        tidy_records(tidying, bucket, RECORD_OBJECT, err) < 0)
        return err->code;
    if (result < 0)
        *err = failure;
    return result;
}

/* ---- The tidy job's pass ---- */

/* Nothing lists the buckets that were deleted, so the pass tries every id in turn, the newest first. */
static uint64_t next_id_to_try(struct objects *objects, const struct catalog *catalog)
{
    uint64_t cursor = atomic_load(&objects->tidy_cursor);

    cursor = (cursor == 0 ? MAX(catalog->next_id, 1) : cursor) - 1;
    atomic_store(&objects->tidy_cursor, cursor);
    return cursor;
}

int objects_tidy(struct objects *objects, bool (*keep_going)(void *context), void *context, struct error *err)
{
    struct tidying tidying = {.objects = objects, .keep_going = keep_going, .context = context};
    struct error failure = {0};

    session_init(&tidying.session, objects->cluster);
    const struct catalog *catalog = tidying.session.catalog;
    for (size_t i = 0; i < catalog->buckets.count && goes_on(&tidying); i++)
        if (tidy_bucket(&tidying, catalog->buckets.items[i]->id, err) < 0)
            failure = *err;
    for (uint64_t i = 0; i < MIN(GONE_BUCKETS_PER_PASS, catalog->next_id) && goes_on(&tidying); i++) {
        uint64_t id = next_id_to_try(objects, catalog);

        if (id != 0 && bucket_is_gone(catalog, id) && tidy_bucket(&tidying, id, err) < 0)
            failure = *err;
    }
    session_release(&tidying.session);
    *err = failure;
    return failure.code < 0 ? error_wrap(err, "cannot tidy uploads") : 0;
}

static bool is_gone_from(const void *catalog, uint64_t bucket)
{
    return bucket_is_gone(catalog, bucket);
}

void objects_tidy_own_stores(struct objects *objects)
{
    const struct catalog *catalog = cluster_catalog(objects->cluster);

    registers_drop_counters(cluster_registers(objects->cluster), is_gone_from, catalog);
    catalog_drop(catalog);
}

/* ---- Right after a request ---- */

struct tidy_task {
    struct objects *objects;
    struct arena arena;
    struct record_key upload; /* an empty name stands for the whole bucket */
};

static void task_free(struct tidy_task *task)
{
    arena_release(&task->arena);
    free(task);
}

static void run_task(void *argument)
{
    struct tidy_task *task = argument;
    struct tidying tidying = {.objects = task->objects};
    struct error err;

    if (goes_on(&tidying)) {
        session_init(&tidying.session, task->objects->cluster);
        if ((task->upload.name.size > 0 ? clear_parts(&tidying, &task->upload, &err)
                                        : tidy_bucket(&tidying, task->upload.bucket, &err)) < 0)
            log_debug("tidying an upload is left to the tidy job: %s", err.message);
        session_release(&tidying.session);
    }
    task_free(task);
}

static void submit(struct objects *objects, uint64_t bucket, struct slice upload_name)
{
    struct tidy_task *task = NEW(struct tidy_task);
    struct error err;

    task->objects = objects;
    task->upload = (struct record_key){bucket, RECORD_UPLOAD, arena_copy(&task->arena, upload_name)};
    if (workers_submit(objects->tidiers, run_task, task, &err) < 0)
        task_free(task);
}

void tidy_ended_upload_soon(struct objects *objects, const struct record_key *upload)
{
    submit(objects, upload->bucket, upload->name);
}

void tidy_gone_bucket_soon(struct objects *objects, uint64_t bucket)
{
    submit(objects, bucket, SLICE(""));
}
