/* series.c - names the numbered objects, and deletes them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tarn/base/text.h"
#include "tools/bench/run.h"

void series_name(const struct series *series, uint64_t number, char key[static KEY_BYTES])
{
    (void)snprintf(key, KEY_BYTES, "%s%010" PRIu64, series->prefix, number);
}

static bool series_has(const struct series *series, struct slice key)
{
    char name[KEY_BYTES];
    uint64_t number;

    if (!text_parse_u64(slice_skip(key, strlen(series->prefix)), &number) || number >= series->count)
        return false;
    series_name(series, number, name);
    return slice_is(key, name);
}

static int delete_batch(struct worker *worker, const struct series *series, uint64_t turn, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct slice keys[CLIENT_DELETE_KEYS_MAX];
    uint64_t first = turn * CLIENT_DELETE_KEYS_MAX;
    size_t count = MIN(series->count - first, CLIENT_DELETE_KEYS_MAX);

    for (size_t i = 0; i < count; i++) {
        char key[KEY_BYTES];

        series_name(series, first + i, key);
        keys[i] = arena_copy(&arena, slice_from(key));
    }
    if (client_delete_many(worker->run->client, worker->run->bucket, keys, NULL, count, err) < 0)
        return err->code;
    worker->tally->requests++;
    return 0;
}

static int delete_corpus_batch(struct worker *worker, uint64_t turn, struct error *err)
{
    return delete_batch(worker, &worker->run->corpus, turn, err);
}

static int delete_fresh_batch(struct worker *worker, uint64_t turn, struct error *err)
{
    return delete_batch(worker, &worker->run->fresh, turn, err);
}

struct version_batch {
    const struct run *run;
    const struct series *series;
    struct arena arena;
    struct slice keys[CLIENT_DELETE_KEYS_MAX], versions[CLIENT_DELETE_KEYS_MAX];
    size_t count;
};

static void version_batch_release(struct version_batch *batch)
{
    arena_release(&batch->arena);
    batch->count = 0;
}

static int delete_versions(struct version_batch *batch, struct error *err)
{
    const struct run *run = batch->run;
    int code = client_delete_many(run->client, run->bucket, batch->keys, batch->versions, batch->count, err);

    version_batch_release(batch);
    return code;
}

static int take_version(void *context, struct slice key, struct slice version, struct error *err)
{
    struct version_batch *batch = context;

    if (!series_has(batch->series, key))
        return 0;
    if (batch->count == CLIENT_DELETE_KEYS_MAX && delete_versions(batch, err) < 0)
        return err->code;
    batch->keys[batch->count] = arena_copy(&batch->arena, key);
    batch->versions[batch->count++] = arena_copy(&batch->arena, version);
    return 0;
}

static int delete_all_versions(const struct run *run, const struct series *series, struct error *err)
{
    SCOPED(version_batch) batch = {.run = run, .series = series};
    struct client_object prefix = {run->bucket, slice_from(series->prefix)};

    if (client_list_versions(run->client, prefix, take_version, &batch, err) < 0 ||
        delete_versions(&batch, err) < 0)
        return error_wrap(err, "its versions stay");
    return 0;
}

int series_delete(struct run *run, const struct series *series, bool has_versions, struct error *err)
{
    struct limits limits = {.turns = (series->count + CLIENT_DELETE_KEYS_MAX - 1) / CLIENT_DELETE_KEYS_MAX,
                            .ignores_interrupt = true};
    struct error later;
    int code = has_versions && series->count > 0 ? delete_all_versions(run, series, err) : 0;

    if (has_versions && code == 0)
        return 0;
    /* A key that may not delete versions can still hide them. */
    int plain =
        load_run_untimed(run, "clean up", series == &run->corpus ? delete_corpus_batch : delete_fresh_batch,
                         limits, code < 0 ? &later : err);
    return code < 0 ? code : plain;
}
