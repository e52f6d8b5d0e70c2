/* The engine under a store. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "metadata/store/kv.h"
#include "tarn/base/thread.h"
#include "tests/unit/folders.h"
#include "tests/unit/unit.h"

#define ENGINES 4
#define ROUNDS 24

struct engine {
    char path[256];
    struct kv *kv;
    struct thread *writer, *flusher;
    atomic_bool is_written;
    atomic_int status;
};

static int put(struct kv *kv, enum kv_family family, size_t size, struct error *err)
{
    static const uint8_t value[2 * MIB]; /* more than a memtable holds */
    struct kv_batch *batch = kv_batch_new(kv);

    kv_batch_put(batch, family, SLICE("key"), slice_of(value, MIN(size, sizeof value)));
    return kv_batch_commit(batch, false, err);
}

/* The write after a large one queues a flush of all families. */
static void write_pages(void *argument)
{
    struct engine *engine = argument;
    struct error err = {0};

    for (size_t i = 0; i < ROUNDS && engine->status == 0; i++)
        if (put(engine->kv, KV_ROWS, 1, &err) < 0 || put(engine->kv, KV_PAGES, SIZE_MAX, &err) < 0 ||
            (i % 2 && put(engine->kv, KV_ROWS, 1, &err) < 0))
            engine->status = err.code;
    engine->is_written = true;
}

static void flush_notes(void *argument)
{
    struct engine *engine = argument;
    struct error err = {0};

    while (!engine->is_written && engine->status == 0)
        if (put(engine->kv, KV_NOTES, 1, &err) < 0 || kv_flush(engine->kv, KV_NOTES, &err) < 0)
            engine->status = err.code;
}

/* The engines share RocksDB's thread for flushes, so their own flushes wait in its queue. */
static void test_a_flush_may_meet_one_that_the_engine_has_queued(void **state)
{
    struct engine engines[ENGINES] = {0};
    const char *temporary = getenv("TMPDIR");
    struct error err;

    (void)state;
    for (struct engine *engine = engines; engine < engines + ENGINES; engine++) {
        (void)snprintf(engine->path, sizeof engine->path, "%s/tarn-kv-XXXXXX",
                       temporary ? temporary : "/tmp");
        assert_int_equal(kv_open(mkdtemp(engine->path), KV_CREATE, 0, &engine->kv, &err), 0);
    }
    for (struct engine *engine = engines; engine < engines + ENGINES; engine++) {
        assert_int_equal(thread_start("writer", write_pages, engine, &engine->writer, &err), 0);
        assert_int_equal(thread_start("flusher", flush_notes, engine, &engine->flusher, &err), 0);
    }
    for (struct engine *engine = engines; engine < engines + ENGINES; engine++) {
        thread_join(engine->writer);
        thread_join(engine->flusher);
        assert_int_equal(engine->status, 0);
        kv_close(engine->kv);
        assert_int_equal(remove_all(engine->path), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_flush_may_meet_one_that_the_engine_has_queued),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
