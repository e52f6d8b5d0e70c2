#include "tests/unit/object/lake.h"

#include <stdio.h>
#include <string.h>

#include "tarn/base/clock.h"
#include "tarn/base/text.h"
#include "tarn/base/thread.h"
#include "tarn/blob_refs.h"
#include "tests/unit/single_node.h"

#define DRIVES 3
#define PATIENCE_MS MINUTE_MS

struct lake lake;

static struct single_node node;
static struct gc_queue *node_gc_queue;
static unsigned tests;

struct release {
    struct blob_owner owner;
    struct blob blob;
};

static struct {
    struct mutex mutex;
    struct arena arena;
    uint64_t bucket;
    VECTOR(struct release) list;
} released;

static int (*change_hook)(size_t number, struct error *err);
static size_t changes;

/* ---- The linker's --wrap sends these two calls here ---- */

__typeof__(gc_queue_add) __wrap_gc_queue_add, __real_gc_queue_add;
__typeof__(register_change) __wrap_register_change, __real_register_change;

void __wrap_gc_queue_add(struct gc_queue *gc_queue, const struct blob_owner *owner, const struct blob *blob,
                         uint64_t barrier_us)
{
    SCOPED(buffer) encoded = {0};
    LOCK_SCOPE(&released.mutex);

    __real_gc_queue_add(gc_queue, owner, blob, barrier_us);
    if (owner->bucket != released.bucket)
        return;

    struct release *release = ARENA_PUSH(&released.arena, &released.list);
    release->owner = *owner;
    release->owner.key = arena_copy(&released.arena, owner->key);
    release->owner.upload = arena_copy(&released.arena, owner->upload);
    blob_encode(blob, &encoded);
    assert_ok(blob_decode(arena_copy(&released.arena, buffer_slice(&encoded)), &released.arena,
                          &release->blob, &err));
}

int __wrap_register_change(struct register_caller *caller, const struct record_key *key,
                           const struct change *change, struct arena *arena, void **outcome,
                           struct error *err)
{
    if (caller == &lake.session.caller && change_hook) {
        int (*hook)(size_t, struct error *) = change_hook;

        change_hook = NULL;
        int result = hook(++changes, err);
        change_hook = hook;
        if (result < 0)
            return result;
    }
    return __real_register_change(caller, key, change, arena, outcome, err);
}

void lake_on_change(int (*hook)(size_t number, struct error *err))
{
    change_hook = hook;
    changes = 0;
}

/* ---- The node ---- */

static int open_on(size_t drives)
{
    single_node_init(&node, drives);
    assert_ok(cluster_open(&node.options, &lake.cluster, &err));
    node_gc_queue = gc_queue_new(lake.cluster);
    lake.objects = objects_new(lake.cluster, node_gc_queue);
    assert_ok(cluster_start(lake.cluster, &err));
    return 0;
}

int lake_open(void **state)
{
    (void)state;
    return open_on(DRIVES);
}

int lake_close(void **state)
{
    (void)state;
    objects_free(lake.objects);
    cluster_stop(lake.cluster);
    gc_queue_free(node_gc_queue);
    cluster_free(lake.cluster);
    arena_release(&released.arena);
    memset(&released.list, 0, sizeof released.list);
    return single_node_remove(&node);
}

int lake_begin_test(void **state)
{
    (void)state;
    lake.bucket = slice_from(arena_printf(&node.arena, "bucket-%u", ++tests));
    session_init(&lake.session, lake.cluster);
    assert_ok(bucket_create(&lake.session, lake.bucket, SLICE("owner"), NULL, &err));
    assert_ok(session_select_bucket(&lake.session, lake.bucket, &err));

    LOCK_SCOPE(&released.mutex);
    released.bucket = lake.session.bucket->id;
    released.list.count = 0;
    return 0;
}

int lake_end_test(void **state)
{
    (void)state;
    lake_on_change(NULL);
    session_release(&lake.session);
    arena_release(&lake.arena);
    return 0;
}

int lake_begin_alone(void **state)
{
    return lake_open(state) || lake_begin_test(state);
}

int lake_begin_with_one_store(void **state)
{
    return open_on(1) || lake_begin_test(state);
}

int lake_end_alone(void **state)
{
    return lake_end_test(state) || lake_close(state);
}

/* The session is left behind on purpose: it must learn of the change inside its next round. */
void lake_set_versioning(enum versioning versioning)
{
    assert_ok(bucket_set_versioning(&lake.session, versioning, &err));
}

static int suspend_reclaim(struct catalog *draft, void *argument, struct error *err)
{
    (void)argument;
    (void)err;
    for (uint32_t i = 0; i < draft->map.count; i++)
        draft->map.partitions[i].reclaim_suspended = draft->map.partitions[i].emptied = true;
    return 1;
}

void lake_suspend_reclaim(void)
{
    assert_ok(cluster_change(lake.cluster, suspend_reclaim, NULL, &err));
    assert_ok(session_confirm(&lake.session, &err));
}

void lake_advance_ballots(struct slice key, int64_t duration_ms)
{
    uint64_t barrier_us = registers_now_us(cluster_registers(lake.cluster)) + (uint64_t)duration_ms * 1000;
    struct blob_owner owner = {.bucket = lake.session.bucket->id, .key = key};
    SCOPED(session) session = {0};

    session_init(&session, lake.cluster);
    assert_ok(blob_refs_check(&session, &owner, barrier_us, NULL, 0, &err));
}

/* ---- Objects ---- */

struct slice lake_bytes(size_t size, uint64_t variant)
{
    uint8_t *bytes = arena_zeroed(&lake.arena, size + 1, 1);

    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)seed_below(&variant, 256);
    return slice_of(bytes, size);
}

struct slice lake_etag(struct slice bytes, struct arena *arena)
{
    struct checksum md5 = digest_of(CHECKSUM_MD5, bytes);
    SCOPED(buffer) hex = {0};

    text_add_hex(&hex, checksum_slice(&md5));
    return arena_copy(arena, buffer_slice(&hex));
}

int lake_try_put(struct session *session, struct slice key, struct slice bytes,
                 const struct write_conditions *conditions, struct arena *arena, struct object_info *out,
                 struct error *err)
{
    struct object_attributes attributes = {.owner = SLICE("owner")};
    struct object_writer *writer = NULL;
    int result = object_writer_new(lake.objects, session, key, bytes.size, conditions, &writer, err);

    if (result == 0)
        result = object_writer_write(writer, bytes, err);
    if (result == 0)
        result = object_writer_commit(writer, &attributes, lake_etag(bytes, arena), NULL, arena, out, err);
    object_writer_free(writer);
    return result;
}

struct object_info lake_put(struct slice key, struct slice bytes)
{
    struct object_info info = {0};

    assert_ok(lake_try_put(&lake.session, key, bytes, NULL, &lake.arena, &info, &err));
    return info;
}

struct delete_result lake_delete(struct slice key, const char *version_id)
{
    struct delete_result result = {0};

    assert_ok(object_delete(lake.objects, &lake.session, key, slice_from(version_id), NULL, &result, &err));
    return result;
}

int lake_read(struct object_query query, struct slice *out)
{
    SCOPED(object_view) view = {0};
    SCOPED(buffer) bytes = {0};
    struct error failure;
    struct slice piece;

    query.with_bytes = true;
    if (object_open(lake.objects, &lake.session, &query, &view, &failure) < 0) {
        assert_int_not_equal(failure.reason, S3_NO_REASON);
        return failure.reason;
    }
    if (view.unsatisfiable)
        return S3_INVALID_RANGE;
    do {
        assert_ok(object_view_next(&view, &piece, &err));
        buffer_add(&bytes, piece);
    } while (piece.size > 0);
    assert_int_equal(bytes.size, view.size);
    *out = arena_copy(&lake.arena, buffer_slice(&bytes));
    return 0;
}

void lake_expect(struct slice key, const char *version_id, struct slice bytes)
{
    struct slice found = {0};

    assert_int_equal(
        lake_read((struct object_query){.key = key, .version_id = slice_from(version_id)}, &found), 0);
    assert_true(slice_equal(found, bytes));
}

/* ---- Space ---- */

size_t lake_release_count(void)
{
    LOCK_SCOPE(&released.mutex);
    return released.list.count;
}

void lake_await_releases(size_t count)
{
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;

    while (lake_release_count() < count && clock_monotonic_ms() < deadline_ms)
        clock_sleep_us(5000);
    assert_int_equal(lake_release_count(), count);
}

bool lake_is_named(const struct blob_owner *owner, const struct blob *blob)
{
    struct shard_query queries[PROFILE_SHARDS_MAX] = {0};
    size_t count = blob->layout.k + blob->layout.m;
    SCOPED(session) session = {0};

    for (size_t i = 0; i < count; i++) {
        queries[i].location = blob->shards[i];
        memcpy(queries[i].blob_id, blob->layout.id, sizeof queries[i].blob_id);
    }
    session_init(&session, lake.cluster);
    assert_ok(blob_refs_check(&session, owner, 0, queries, count, &err));
    for (size_t i = 1; i < count; i++)
        assert_int_equal(queries[i].named, queries[0].named);
    return queries[0].named;
}

bool lake_release_is_named(size_t index)
{
    assert_true(index < lake_release_count());
    mutex_lock(&released.mutex);
    struct release release = released.list.items[index];
    mutex_unlock(&released.mutex);
    return lake_is_named(&release.owner, &release.blob);
}

static bool has_records(uint64_t bucket, enum record_kind kind)
{
    struct scan_range range = {.bucket = bucket, .kind = kind, .expected = 1};
    SCOPED(session) session = {0};
    struct error failure;
    struct slice name;
    struct record row;

    session_init(&session, lake.cluster);
    struct register_scan *scan = register_scan_new(&session.caller, &range);
    int found = register_scan_next(scan, &name, &row, &failure);
    register_scan_free(scan);
    return found != 0;
}

void lake_await_no_records(uint64_t bucket, enum record_kind kind)
{
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;

    while (has_records(bucket, kind) && clock_monotonic_ms() < deadline_ms)
        clock_sleep_us(5000);
    assert_false(has_records(bucket, kind));
}
