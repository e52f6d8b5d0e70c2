/* restore.c - puts a backup's records back. Each is an ordinary change, so nothing from the past ever votes.
 * It writes only where reclaim is suspended: elsewhere no change was lost. */
#include "server/admin/backup_file.h"
#include "server/admin/backup_step.h"
#include "server/admin/call.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/thread.h"
#include "tarn/base/worker.h"
#include "tarn/lost_versions.h"
#include "tarn/members.h"

#define RESTORE_THREADS 16
#define RESTORE_BATCH_RECORDS 256
#define RESTORE_BATCH_BYTES (16 * MIB)

struct store_restore {
    struct cluster *cluster;
    struct mutex lock;
    uint64_t restored, kept;
    struct error failure;
};

struct restore_task {
    struct store_restore *restore;
    struct saved_record saved;
};

/* What a surviving store has may be older than the backup. With the same content, the later write knows
 * better where the shards are. */
static bool is_newer(const struct record *saved, const struct record *current)
{
    if (current->written_us == 0)
        return !current->exists;
    if (saved->era != current->era)
        return saved->era > current->era;
    return saved->changed_us != current->changed_us ? saved->changed_us > current->changed_us
                                                    : saved->written_us > current->written_us;
}

static bool may_have_lost(const struct partition_map *map, const struct record_key *key)
{
    return map->partitions[register_partition_of(map, key)].reclaim_suspended;
}

static int put_back(struct round *round, void *argument, struct error *err)
{
    struct saved_record *saved = argument;

    if (!may_have_lost(round->caller->map, round->key))
        return error_set(err, ERR_CONFLICT, "reclaim was resumed before the restore had ended");
    if (saved->key.kind == RECORD_OBJECT && round->current.exists && saved->record.era < round->current.era) {
        int verdict = lost_versions_put_back(round, &saved->record, saved->pages, err);

        round->outcome = verdict == ROUND_WRITE ? saved : NULL;
        return verdict;
    }
    if (!is_newer(&saved->record, &round->current))
        return ROUND_KEEP;
    round->next = saved->record;
    round->new_pages.items = saved->pages;
    round->new_pages.count = round->new_pages.capacity = saved->record.page_count;
    round->outcome = saved;
    return ROUND_WRITE;
}

static void restore_one(void *argument)
{
    struct restore_task *task = argument;
    struct store_restore *restore = task->restore;
    struct change change = {.apply = put_back, .argument = &task->saved};
    SCOPED(arena) arena = {0};
    SCOPED(session) session;
    struct error err;
    void *written = NULL;

    session_init(&session, restore->cluster);
    int code = register_change(&session.caller, &task->saved.key, &change, &arena, &written, &err);
    LOCK_SCOPE(&restore->lock);
    if (code < 0)
        restore->failure = err;
    else if (written)
        restore->restored++;
    else
        restore->kept++;
}

static bool is_wanted(const struct catalog *catalog, const struct record_key *key)
{
    return may_have_lost(&catalog->map, key) && catalog_bucket_by_id(catalog, key->bucket);
}

static int restore_batch(struct store_restore *restore, const struct catalog *catalog,
                         struct backup_file *file, const struct backup_ending *ending, struct error *err)
{
    struct workers *workers = workers_new("restore", RESTORE_THREADS, RESTORE_BATCH_RECORDS);
    SCOPED(arena) arena = {0};
    uint64_t limit = MIN(ending->offset, file->offset + RESTORE_BATCH_BYTES);
    int code = 0;

    for (size_t i = 0; code == 0 && i < RESTORE_BATCH_RECORDS && file->offset < limit; i++) {
        struct restore_task *task = ARENA_NEW(&arena, struct restore_task);

        task->restore = restore;
        code = backup_file_read(file, ending, &arena, &task->saved, err);
        if (code == 0 && is_wanted(catalog, &task->saved.key))
            code = workers_submit(workers, restore_one, task, err);
    }
    workers_free(workers);
    if (code == 0 && (code = restore->failure.code) < 0)
        *err = restore->failure;
    return code;
}

static int check_era(const struct admin_call *call, uint64_t era, struct error *err)
{
    if (call->session->catalog->map.era != era)
        return error_set(err, ERR_CONFLICT, "partitions were re-formed during the restore: repeat it");
    return 0;
}

static int check_restorable(const struct admin_call *call, uint64_t era, struct error *err)
{
    const struct catalog *catalog = call->session->catalog;
    struct partition_status partitions = cluster_partition_status(call->admin->cluster, catalog);

    if (check_era(call, era, err) < 0)
        return err->code;
    if (partitions.reclaim_suspended == 0)
        return error_set(err, ERR_CONFLICT,
                         "no partition has lost records: a backup is restored only after 'tarn partitions "
                         "reform' or --restore-catalog");
    /* A joiner may bring a later row, which a restored one would outrank. */
    if (partitions.emptied > 0 && partitions.moving + partitions.to_move > 0)
        return error_set(
            err, ERR_CONFLICT,
            "partitions are still moving: restore once 'tarn partitions show' says that none is");
    return 0;
}

/* It runs before the first record, whose bucket may be among what it brings back, and after the last. */
static int restore_catalog(const struct admin_call *call, struct backup_file *file,
                           const struct backup_ending *ending, struct buffer *left_out, struct error *err)
{
    SCOPED(buffer) bundle = {0};

    if (backup_file_read_catalog(file, ending, &bundle, err) < 0 ||
        cluster_restore_catalog(call->admin->cluster, buffer_slice(&bundle), ending->own_secret, left_out,
                                err) < 0 ||
        cluster_owe_scrub(call->admin->cluster, err) < 0 || session_confirm(call->session, err) < 0)
        return err->code;
    return 0;
}

static int report_left_out(struct slice lines, struct error *err)
{
    struct slice first = {0}, line;
    size_t count = 0;

    while (lines.size > 0) {
        slice_cut(lines, '\n', &line, &lines);
        log_warning("a restore leaves something out: %.*s", SLICE_ARGS(line));
        first = count++ == 0 ? line : first;
    }
    if (count == 0)
        return 0;
    return error_set(
        err, ERR_CONFLICT,
        "the records are restored, but not all of the catalog: %.*s. The node's log lists what is "
        "left out (%zu in all)",
        SLICE_ARGS(first), count);
}

static int restore_step(struct admin_call *call, struct store_restore *restore, struct backup_file *file,
                        const struct backup_ending *ending, struct error *err)
{
    uint64_t era =
        step_count(call, "offset") == 0 ? call->session->catalog->map.era : step_count(call, "era");
    SCOPED(buffer) left_out = {0};

    if (check_restorable(call, era, err) < 0 ||
        (step_count(call, "offset") == 0 &&
         (restore_catalog(call, file, ending, &left_out, err) < 0 || check_restorable(call, era, err) < 0)))
        return err->code;
    int64_t until_ms = clock_monotonic_ms() + STEP_MS;
    do {
        if (restore_batch(restore, call->session->catalog, file, ending, err) < 0)
            return err->code;
    } while (file->offset < ending->offset && clock_monotonic_ms() < until_ms);
    if (file->offset < ending->offset)
        return 0;
    if (restore_catalog(call, file, ending, &left_out, err) < 0 || check_era(call, era, err) < 0)
        return err->code;
    return report_left_out(buffer_slice(&left_out), err);
}

int admin_restore(struct admin_call *call, struct error *err)
{
    struct store_restore restore = {.cluster = call->admin->cluster,
                                    .restored = step_count(call, "restored"),
                                    .kept = step_count(call, "kept")};
    SCOPED(backup_file) file = {.secrets = step_secrets(call)};
    struct backup_ending ending = {0};
    const char *path;

    if (step_read_path(call, &path, err) < 0 ||
        backup_file_read_at(&file, path, step_count(call, "offset"), &ending, err) < 0 ||
        restore_step(call, &restore, &file, &ending, err) < 0)
        return admin_explain(err->code, err);
    json_object_set_new(call->reply, "records", json_count(ending.records));
    json_object_set_new(call->reply, "restored", json_count(restore.restored));
    json_object_set_new(call->reply, "kept", json_count(restore.kept));
    json_object_set_new(call->reply, "bytes", json_count(file.offset));
    if (file.offset < ending.offset)
        json_object_set_new(call->reply, "next",
                            json_pack("{ss so so so so}", "file", path, "offset", json_count(file.offset),
                                      "restored", json_count(restore.restored), "kept",
                                      json_count(restore.kept), "era",
                                      json_count(call->session->catalog->map.era)));
    return 0;
}
