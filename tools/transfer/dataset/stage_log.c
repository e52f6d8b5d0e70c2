#include "tools/transfer/dataset/stage_log.h"

#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tools/transfer/copy/lock.h"

#define STAGE_LOG_PATH STATE_FOLDER "/staged.jsonl"
#define FRESH_LOG_PATH STAGE_LOG_PATH ".new"
#define RUN_LOCK_PATH STATE_FOLDER "/stage.lock"
#define BLOCK_BYTES (64 * KIB)
#define SPARE_LINES 100

static void take_line(struct stage_log *log, struct slice line)
{
    json_auto_t *json = json_loadb((const char *)line.data, line.size, 0, NULL);
    struct slice path = slice_from(json_text_of(json, "path")),
                 source = slice_from(json_text_of(json, "source"));
    struct stage_log_entry *entry = map_get(&log->by_path, path);

    log->line_count++;
    /* A crash can leave half a line. */
    if (path_flaw(path))
        return;
    if (!entry) {
        entry = ARENA_NEW(&log->arena, struct stage_log_entry);
        entry->path = arena_string(&log->arena, path);
        map_put(&log->by_path, path, entry);
        *ARENA_PUSH(&log->arena, &log->entries) = entry;
    }
    if (source.size == 0) {
        entry->latest = entry->earlier = NULL;
        return;
    }
    if (!log->last_source || !slice_is(source, log->last_source))
        log->last_source = arena_string(&log->arena, source);
    struct staged *staged = ARENA_NEW(&log->arena, struct staged);
    *staged = (struct staged){
        .source = log->last_source,
        .etag = arena_string(&log->arena, slice_from(json_text_of(json, "etag"))),
        .size = (uint64_t)json_integer_of(json, "size"),
        .inode = (uint64_t)json_integer_of(json, "inode"),
        .born_ns = json_integer_of(json, "born_ns"),
        .modified_ns = json_integer_of(json, "modified_ns"),
    };
    entry->earlier = entry->latest;
    entry->latest = staged;
}

/* Reads what has been appended since the last time. */
static int catch_up(struct stage_log *log, struct error *err)
{
    char block[BLOCK_BYTES];

    while (log->file.is_open) {
        ssize_t count = pread(log->file.fd, block, sizeof block, (off_t)log->read_bytes);
        struct slice rest = slice_of(block, (size_t)MAX(count, 0)), line;
        size_t used = 0;

        if (count < 0)
            return local_failure(err, "read", STAGE_LOG_PATH);
        for (; slice_cut(rest, '\n', &line, &rest); used += line.size + 1)
            take_line(log, line);
        /* What has no end of line is debris, and the next line goes over it or after it. */
        log->read_bytes += used == 0 && count == sizeof block ? sizeof block : used;
        if ((size_t)count < sizeof block)
            break;
    }
    return 0;
}

/* Without `staged`, the line says that the file is gone. */
static void add_line(struct buffer *out, const char *path, const struct staged *staged)
{
    json_auto_t *line = json_pack("{s:s}", "path", path);

    if (staged) {
        result_set_text(line, "source", staged->source);
        result_set_text(line, "etag", staged->etag);
        result_set_count(line, "size", staged->size);
        json_object_set_new(line, "inode", json_integer((json_int_t)staged->inode));
        json_object_set_new(line, "born_ns", json_integer(staged->born_ns));
        json_object_set_new(line, "modified_ns", json_integer(staged->modified_ns));
    }
    document_add_text(out, line, JSON_COMPACT);
}

/* Between this and its release, no other thread or run changes the stage log or a staged file. */
struct stage_log_turn {
    struct stage_log *log;
};

static void stage_log_turn_release(struct stage_log_turn *turn)
{
    if (turn->log->file.is_open)
        (void)flock(turn->log->file.fd, LOCK_UN);
    mutex_unlock(&turn->log->lock);
}

static int turn_begin(struct stage_log_turn *turn, struct error *err)
{
    struct stage_log *log = turn->log;

    mutex_lock(&log->lock);
    if (log->file.is_open && !log->transfer->options.dry_run && flock(log->file.fd, LOCK_EX) < 0)
        return local_failure(err, "lock", STAGE_LOG_PATH);
    return catch_up(log, err);
}

static int append(struct stage_log *log, struct buffer *lines, struct error *err)
{
    if (file_write_at(log->file.fd, log->read_bytes, buffer_slice(lines), STAGE_LOG_PATH, err) < 0)
        return err->code;
    return catch_up(log, err);
}

static bool is_same_file(const struct staged *staged, const struct file_state *state)
{
    return staged && state->kind == FILE_REGULAR && staged->inode == state->inode &&
           staged->born_ns == state->born_ns;
}

static bool is_unaltered(const struct staged *staged, const struct file_state *state)
{
    return is_same_file(staged, state) && staged->size == state->size &&
           staged->modified_ns == state->modified_ns;
}

static void classify(const struct stage_log *log, const char *path, struct stage_finding *out)
{
    const struct stage_log_entry *entry = map_get(&log->by_path, slice_from(path));

    out->staged = NULL;
    out->standing = out->state.kind == FILE_ABSENT ? STANDING_ABSENT : STANDING_FOREIGN;
    if (entry && is_same_file(entry->latest, &out->state))
        out->staged = entry->latest;
    else if (entry && is_same_file(entry->earlier, &out->state))
        out->staged = entry->earlier;
    if (out->staged)
        out->standing = is_unaltered(out->staged, &out->state) ? STANDING_STAGED : STANDING_ALTERED;
}

static int find(const struct stage_log *log, const char *path, struct stage_finding *out, struct error *err)
{
    if (folder_examine(log->folder, path, &out->state, err) < 0)
        return err->code;
    classify(log, path, out);
    return 0;
}

/* Rewrites a stage log that is mostly history. No other run may have it open. */
static int compact(struct stage_log *log, struct error *err)
{
    SCOPED(descriptor) fresh = {0};
    SCOPED(buffer) lines = {0};
    uint64_t live = 0;

    for (size_t i = 0; i < log->entries.count; i++)
        live += log->entries.items[i]->latest != NULL;
    if (log->line_count <= 2 * live + SPARE_LINES)
        return 0;
    for (size_t i = 0; i < log->entries.count; i++) {
        const struct stage_log_entry *entry = log->entries.items[i];
        struct stage_finding finding = {0};

        if (entry->latest && find(log, entry->path, &finding, err) < 0 && err->code != ERR_CONFLICT)
            return err->code;
        if (finding.staged)
            add_line(&lines, entry->path, finding.staged);
    }
    if (folder_remove(log->folder, FRESH_LOG_PATH, false, err) < 0 ||
        folder_create_file(log->folder, FRESH_LOG_PATH, &fresh, err) < 0 ||
        file_write_at(fresh.fd, 0, buffer_slice(&lines), FRESH_LOG_PATH, err) < 0)
        return err->code;
    if (fsync(fresh.fd) < 0)
        return local_failure(err, "sync", FRESH_LOG_PATH);
    return folder_move(log->folder, FRESH_LOG_PATH, log->folder, STAGE_LOG_PATH, true, err);
}

static int load(struct stage_log *log, struct error *err)
{
    struct file_state held = {0}, named;

    if (folder_examine(log->folder, STAGE_LOG_PATH, &named, err) < 0 ||
        (log->file.is_open && file_state_at(log->file.fd, "", false, &held, err) < 0))
        return err->code;
    if (!log->file.is_open || held.inode != named.inode) {
        map_release(&log->by_path);
        log->by_path = (struct map){0};
        log->entries.count = log->read_bytes = log->line_count = 0;
        if (folder_create_file(log->folder, STAGE_LOG_PATH, &log->file, err) < 0)
            return err->code;
    }
    return stage_log_catch_up(log, err);
}

int stage_log_open(struct stage_log *log, struct transfer *transfer, const struct descriptor *folder,
                   bool alone, struct error *err)
{
    SCOPED(map) synced = {0};

    log->transfer = transfer;
    log->folder = folder;
    if (transfer->options.dry_run) {
        if (folder_open_file(folder, STAGE_LOG_PATH, &log->file, err) < 0 && err->code != ERR_NOT_FOUND)
            return err->code;
        return catch_up(log, err);
    }
    if (folder_create_file(folder, RUN_LOCK_PATH, &log->run_lock, err) < 0)
        return err->code;
    /* On a full disk the long stage log has to do. */
    if (flock(log->run_lock.fd, LOCK_EX | LOCK_NB) == 0 &&
        (load(log, err) < 0 || (compact(log, err) < 0 && err->code != ERR_NO_SPACE)))
        return err->code;
    if (lock_wait(transfer, log->run_lock.fd, alone ? LOCK_EX : LOCK_SH, RUN_LOCK_PATH, err) < 0)
        return err->code;
    return load(log, err) < 0 ? err->code : folder_sync_names(folder, STAGE_LOG_PATH, &synced, err);
}

void stage_log_release(struct stage_log *log)
{
    descriptor_release(&log->file);
    descriptor_release(&log->run_lock);
    map_release(&log->by_path);
    arena_release(&log->arena);
}

int stage_log_catch_up(struct stage_log *log, struct error *err)
{
    SCOPED(stage_log_turn) turn = {log};

    return turn_begin(&turn, err);
}

int stage_log_examine(struct stage_log *log, const char *path, struct stage_finding *out, struct error *err)
{
    *out = (struct stage_finding){0};
    if (folder_examine(log->folder, path, &out->state, err) < 0)
        return err->code;
    if (out->state.kind == FILE_ABSENT)
        return 0;
    mutex_lock(&log->lock);
    classify(log, path, out);
    mutex_unlock(&log->lock);
    if (out->standing == STANDING_STAGED)
        return 0;
    /* It may be the work of another run, which we have not read of yet. */
    SCOPED(stage_log_turn) turn = {log};
    return turn_begin(&turn, err) < 0 ? err->code : find(log, path, out, err);
}

static int displace(struct stage_log *log, const char *path, struct error *err)
{
    SCOPED(arena) arena = {0};
    const char *refuge = arena_printf(&arena, DISPLACED_FOLDER "/%" PRId64 "/%s", clock_wall_ms(), path);

    if (folder_move(log->folder, path, log->folder, refuge, false, err) < 0)
        return err->code;
    transfer_note(log->transfer, "'%s' was altered after it was staged; that copy is now '%s'", path, refuge);
    return 0;
}

static int find_ours(const struct stage_log *log, const char *path, struct stage_finding *out,
                     struct error *err)
{
    if (find(log, path, out, err) < 0)
        return err->code;
    if (out->standing == STANDING_FOREIGN)
        return error_set(err, ERR_CONFLICT, "something that was not staged has its name");
    return 0;
}

/* Returns whether a staged file has its name now. */
static bool describe_arrival(const struct stage_log *log, const char *source, struct downloaded *file,
                             struct buffer *lines)
{
    const char *path = file->partial.file.path;
    const struct file_state *state = &file->state;
    const struct stage_log_entry *entry = map_get(&log->by_path, slice_from(path));
    struct stage_finding finding;

    if ((file->outcome.code = find_ours(log, path, &finding, &file->outcome)) < 0)
        return false;
    if (finding.staged && finding.staged != entry->latest)
        add_line(lines, path, finding.staged);
    add_line(lines, path,
             &(struct staged){source, file->object->etag, state->size, state->inode, state->born_ns,
                              state->modified_ns});
    return finding.staged;
}

static int enter(struct stage_log *log, const char *source, struct downloaded *batch, size_t count,
                 bool *is_taken, struct error *err)
{
    SCOPED(buffer) lines = {0};

    for (size_t i = 0; i < count; i++)
        is_taken[i] = batch[i].outcome.code == 0 && describe_arrival(log, source, &batch[i], &lines);
    if (append(log, &lines, err) < 0)
        return err->code;
    return fdatasync(log->file.fd) < 0 ? local_failure(err, "sync", STAGE_LOG_PATH) : 0;
}

/* It looks again, since the user may have written to the old file while the stage log was synced. */
static void succeed(struct stage_log *log, struct downloaded *file)
{
    const char *path = file->partial.file.path;
    struct stage_finding finding;

    if (find_ours(log, path, &finding, &file->outcome) == 0 &&
        (finding.standing != STANDING_ALTERED || displace(log, path, &file->outcome) == 0))
        downloaded_rename(file, log->folder, finding.standing == STANDING_STAGED);
}

void stage_log_publish(struct stage_log *log, const char *source, struct downloaded *batch, size_t count)
{
    SCOPED(arena) arena = {0};
    SCOPED(stage_log_turn) turn = {log};
    bool *is_taken = ARENA_ARRAY(&arena, bool, count);
    struct error err;
    bool is_entered = turn_begin(&turn, &err) == 0 && enter(log, source, batch, count, is_taken, &err) == 0;

    for (size_t i = 0; i < count; i++) {
        if (batch[i].outcome.code < 0)
            continue;
        if (!is_entered)
            batch[i].outcome = err;
        else if (is_taken[i])
            succeed(log, &batch[i]);
        else
            downloaded_rename(&batch[i], log->folder, false);
    }
}

int stage_log_remove(struct stage_log *log, const char *path, const struct staged *staged, struct error *err)
{
    SCOPED(stage_log_turn) turn = {log};
    SCOPED(buffer) line = {0};
    struct stage_finding finding;

    if (turn_begin(&turn, err) < 0 || find(log, path, &finding, err) < 0)
        return err->code;
    if (!is_unaltered(staged, &finding.state))
        return 0;
    const char *copy = arena_string(&log->arena, slice_from(path));
    *ARENA_PUSH(&log->arena, &log->removed) = copy;
    add_line(&line, path, NULL);
    if (folder_remove(log->folder, path, true, err) < 0 ||
        (append(log, &line, err) < 0 && err->code != ERR_NO_SPACE))
        return err->code;
    return 1;
}

int stage_log_sync_removals(const struct stage_log *log, struct error *err)
{
    SCOPED(map) synced = {0};

    for (size_t i = 0; i < log->removed.count; i++)
        if (folder_sync_names(log->folder, log->removed.items[i], &synced, err) < 0)
            return err->code;
    return 0;
}
