#include "tools/transfer/dataset/stage_log.h"

#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tools/transfer/copy/lock.h"

#define LEDGER_PATH STATE_FOLDER "/staged.jsonl"
#define FRESH_LEDGER_PATH LEDGER_PATH ".new"
#define RUN_LOCK_PATH STATE_FOLDER "/stage.lock"
#define BLOCK_BYTES (64 * KIB)
#define SPARE_LINES 100

static void take_line(struct ledger *ledger, struct slice line)
{
    SCOPED(document) document = {json_loadb((const char *)line.data, line.size, 0, NULL)};
    const json_t *json = document.json;
    struct slice path = slice_from(json_text_of(json, "path")),
                 source = slice_from(json_text_of(json, "source"));
    struct ledger_entry *entry = map_get(&ledger->by_path, path);

    ledger->line_count++;
    /* A crash can leave half a line. */
    if (path_flaw(path))
        return;
    if (!entry) {
        entry = ARENA_NEW(&ledger->arena, struct ledger_entry);
        entry->path = arena_string(&ledger->arena, path);
        map_put(&ledger->by_path, path, entry);
        *ARENA_PUSH(&ledger->arena, &ledger->entries) = entry;
    }
    if (source.size == 0) {
        entry->latest = entry->earlier = NULL;
        return;
    }
    if (!ledger->last_source || !slice_is(source, ledger->last_source))
        ledger->last_source = arena_string(&ledger->arena, source);
    struct staged *staged = ARENA_NEW(&ledger->arena, struct staged);
    *staged = (struct staged){
        .source = ledger->last_source,
        .etag = arena_string(&ledger->arena, slice_from(json_text_of(json, "etag"))),
        .size = (uint64_t)json_integer_of(json, "size"),
        .inode = (uint64_t)json_integer_of(json, "inode"),
        .born_ns = json_integer_of(json, "born_ns"),
        .modified_ns = json_integer_of(json, "modified_ns"),
    };
    entry->earlier = entry->latest;
    entry->latest = staged;
}

/* Reads what has been appended since the last time. */
static int catch_up(struct ledger *ledger, struct error *err)
{
    char block[BLOCK_BYTES];

    while (ledger->file.is_open) {
        ssize_t count = pread(ledger->file.fd, block, sizeof block, (off_t)ledger->read_bytes);
        struct slice rest = slice_of(block, (size_t)MAX(count, 0)), line;
        size_t used = 0;

        if (count < 0)
            return local_failure(err, "read", LEDGER_PATH);
        for (; slice_cut(rest, '\n', &line, &rest); used += line.size + 1)
            take_line(ledger, line);
        /* What has no end of line is debris, and the next line goes over it or after it. */
        ledger->read_bytes += used == 0 && count == sizeof block ? sizeof block : used;
        if ((size_t)count < sizeof block)
            break;
    }
    return 0;
}

/* Without `staged`, the line says that the file is gone. */
static void add_line(struct buffer *out, const char *path, const struct staged *staged)
{
    SCOPED(document) line = {json_pack("{s:s}", "path", path)};

    if (staged) {
        result_set_text(line.json, "source", staged->source);
        result_set_text(line.json, "etag", staged->etag);
        result_set_count(line.json, "size", staged->size);
        json_object_set_new(line.json, "inode", json_integer((json_int_t)staged->inode));
        json_object_set_new(line.json, "born_ns", json_integer(staged->born_ns));
        json_object_set_new(line.json, "modified_ns", json_integer(staged->modified_ns));
    }
    document_add_text(out, line.json, JSON_COMPACT);
}

/* Between this and its release, no other thread or run changes the ledger or a staged file. */
struct ledger_turn {
    struct ledger *ledger;
};

static void ledger_turn_release(struct ledger_turn *turn)
{
    if (turn->ledger->file.is_open)
        (void)flock(turn->ledger->file.fd, LOCK_UN);
    mutex_unlock(&turn->ledger->lock);
}

static int turn_begin(struct ledger_turn *turn, struct error *err)
{
    struct ledger *ledger = turn->ledger;

    mutex_lock(&ledger->lock);
    if (ledger->file.is_open && !ledger->transfer->options.dry_run && flock(ledger->file.fd, LOCK_EX) < 0)
        return local_failure(err, "lock", LEDGER_PATH);
    return catch_up(ledger, err);
}

static int append(struct ledger *ledger, struct buffer *lines, struct error *err)
{
    if (file_write_at(ledger->file.fd, ledger->read_bytes, buffer_slice(lines), LEDGER_PATH, err) < 0)
        return err->code;
    return catch_up(ledger, err);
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

static void judge(const struct ledger *ledger, const char *path, struct ledger_finding *out)
{
    const struct ledger_entry *entry = map_get(&ledger->by_path, slice_from(path));

    out->staged = NULL;
    out->standing = out->state.kind == FILE_ABSENT ? STANDING_ABSENT : STANDING_FOREIGN;
    if (entry && is_same_file(entry->latest, &out->state))
        out->staged = entry->latest;
    else if (entry && is_same_file(entry->earlier, &out->state))
        out->staged = entry->earlier;
    if (out->staged)
        out->standing = is_unaltered(out->staged, &out->state) ? STANDING_STAGED : STANDING_ALTERED;
}

static int find(const struct ledger *ledger, const char *path, struct ledger_finding *out, struct error *err)
{
    if (folder_examine(ledger->folder, path, &out->state, err) < 0)
        return err->code;
    judge(ledger, path, out);
    return 0;
}

/* Rewrites a ledger that is mostly history. No other run may have it open. */
static int compact(struct ledger *ledger, struct error *err)
{
    SCOPED(descriptor) fresh = {0};
    SCOPED(buffer) lines = {0};
    uint64_t live = 0;

    for (size_t i = 0; i < ledger->entries.count; i++)
        live += ledger->entries.items[i]->latest != NULL;
    if (ledger->line_count <= 2 * live + SPARE_LINES)
        return 0;
    for (size_t i = 0; i < ledger->entries.count; i++) {
        const struct ledger_entry *entry = ledger->entries.items[i];
        struct ledger_finding finding = {0};

        if (entry->latest && find(ledger, entry->path, &finding, err) < 0 && err->code != ERR_CONFLICT)
            return err->code;
        if (finding.staged)
            add_line(&lines, entry->path, finding.staged);
    }
    if (folder_remove(ledger->folder, FRESH_LEDGER_PATH, false, err) < 0 ||
        folder_create_file(ledger->folder, FRESH_LEDGER_PATH, &fresh, err) < 0 ||
        file_write_at(fresh.fd, 0, buffer_slice(&lines), FRESH_LEDGER_PATH, err) < 0)
        return err->code;
    if (fsync(fresh.fd) < 0)
        return local_failure(err, "sync", FRESH_LEDGER_PATH);
    return folder_move(ledger->folder, FRESH_LEDGER_PATH, ledger->folder, LEDGER_PATH, true, err);
}

static int load(struct ledger *ledger, struct error *err)
{
    struct file_state held = {0}, named;

    if (folder_examine(ledger->folder, LEDGER_PATH, &named, err) < 0 ||
        (ledger->file.is_open && file_state_at(ledger->file.fd, "", false, &held, err) < 0))
        return err->code;
    if (!ledger->file.is_open || held.inode != named.inode) {
        map_release(&ledger->by_path);
        ledger->by_path = (struct map){0};
        ledger->entries.count = ledger->read_bytes = ledger->line_count = 0;
        if (folder_create_file(ledger->folder, LEDGER_PATH, &ledger->file, err) < 0)
            return err->code;
    }
    return ledger_catch_up(ledger, err);
}

int ledger_open(struct ledger *ledger, struct transfer *transfer, const struct descriptor *folder, bool alone,
                struct error *err)
{
    SCOPED(map) synced = {0};

    ledger->transfer = transfer;
    ledger->folder = folder;
    if (transfer->options.dry_run) {
        if (folder_open_file(folder, LEDGER_PATH, &ledger->file, err) < 0 && err->code != ERR_NOT_FOUND)
            return err->code;
        return catch_up(ledger, err);
    }
    if (folder_create_file(folder, RUN_LOCK_PATH, &ledger->run_lock, err) < 0)
        return err->code;
    /* On a full disk the long ledger has to do. */
    if (flock(ledger->run_lock.fd, LOCK_EX | LOCK_NB) == 0 &&
        (load(ledger, err) < 0 || (compact(ledger, err) < 0 && err->code != ERR_NO_SPACE)))
        return err->code;
    if (lock_wait(transfer, ledger->run_lock.fd, alone ? LOCK_EX : LOCK_SH, RUN_LOCK_PATH, err) < 0)
        return err->code;
    return load(ledger, err) < 0 ? err->code : folder_sync_names(folder, LEDGER_PATH, &synced, err);
}

void ledger_release(struct ledger *ledger)
{
    descriptor_release(&ledger->file);
    descriptor_release(&ledger->run_lock);
    map_release(&ledger->by_path);
    arena_release(&ledger->arena);
}

int ledger_catch_up(struct ledger *ledger, struct error *err)
{
    SCOPED(ledger_turn) turn = {ledger};

    return turn_begin(&turn, err);
}

int ledger_examine(struct ledger *ledger, const char *path, struct ledger_finding *out, struct error *err)
{
    *out = (struct ledger_finding){0};
    if (folder_examine(ledger->folder, path, &out->state, err) < 0)
        return err->code;
    if (out->state.kind == FILE_ABSENT)
        return 0;
    mutex_lock(&ledger->lock);
    judge(ledger, path, out);
    mutex_unlock(&ledger->lock);
    if (out->standing == STANDING_STAGED)
        return 0;
    /* It may be the work of another run, which we have not read of yet. */
    SCOPED(ledger_turn) turn = {ledger};
    return turn_begin(&turn, err) < 0 ? err->code : find(ledger, path, out, err);
}

static int displace(struct ledger *ledger, const char *path, struct error *err)
{
    SCOPED(arena) arena = {0};
    const char *refuge = arena_printf(&arena, DISPLACED_FOLDER "/%" PRId64 "/%s", clock_wall_ms(), path);

    if (folder_move(ledger->folder, path, ledger->folder, refuge, false, err) < 0)
        return err->code;
    transfer_note(ledger->transfer, "'%s' was altered after it was staged; that copy is now '%s'", path,
                  refuge);
    return 0;
}

static int find_ours(const struct ledger *ledger, const char *path, struct ledger_finding *out,
                     struct error *err)
{
    if (find(ledger, path, out, err) < 0)
        return err->code;
    if (out->standing == STANDING_FOREIGN)
        return error_set(err, ERR_CONFLICT, "something that was not staged has its name");
    return 0;
}

/* Returns whether a staged file has its name now. */
static bool describe_arrival(const struct ledger *ledger, const char *source, struct arrival *arrival,
                             struct buffer *lines)
{
    const char *path = arrival->partial.file.path;
    const struct file_state *state = &arrival->state;
    const struct ledger_entry *entry = map_get(&ledger->by_path, slice_from(path));
    struct ledger_finding finding;

    if ((arrival->outcome.code = find_ours(ledger, path, &finding, &arrival->outcome)) < 0)
        return false;
    if (finding.staged && finding.staged != entry->latest)
        add_line(lines, path, finding.staged);
    add_line(lines, path,
             &(struct staged){source, arrival->object->etag, state->size, state->inode, state->born_ns,
                              state->modified_ns});
    return finding.staged;
}

static int enter(struct ledger *ledger, const char *source, struct arrival *batch, size_t count,
                 bool *is_taken, struct error *err)
{
    SCOPED(buffer) lines = {0};

    for (size_t i = 0; i < count; i++)
        is_taken[i] = batch[i].outcome.code == 0 && describe_arrival(ledger, source, &batch[i], &lines);
    if (append(ledger, &lines, err) < 0)
        return err->code;
    return fdatasync(ledger->file.fd) < 0 ? local_failure(err, "sync", LEDGER_PATH) : 0;
}

/* It looks again, since the user may have written to the old file while the ledger was synced. */
static void succeed(struct ledger *ledger, struct arrival *arrival)
{
    const char *path = arrival->partial.file.path;
    struct ledger_finding finding;

    if (find_ours(ledger, path, &finding, &arrival->outcome) == 0 &&
        (finding.standing != STANDING_ALTERED || displace(ledger, path, &arrival->outcome) == 0))
        arrival_name(arrival, ledger->folder, finding.standing == STANDING_STAGED);
}

void ledger_publish(struct ledger *ledger, const char *source, struct arrival *batch, size_t count)
{
    SCOPED(arena) arena = {0};
    SCOPED(ledger_turn) turn = {ledger};
    bool *is_taken = ARENA_ARRAY(&arena, bool, count);
    struct error err;
    bool is_entered =
        turn_begin(&turn, &err) == 0 && enter(ledger, source, batch, count, is_taken, &err) == 0;

    for (size_t i = 0; i < count; i++) {
        if (batch[i].outcome.code < 0)
            continue;
        if (!is_entered)
            batch[i].outcome = err;
        else if (is_taken[i])
            succeed(ledger, &batch[i]);
        else
            arrival_name(&batch[i], ledger->folder, false);
    }
}

int ledger_remove(struct ledger *ledger, const char *path, const struct staged *staged, struct error *err)
{
    SCOPED(ledger_turn) turn = {ledger};
    SCOPED(buffer) line = {0};
    struct ledger_finding finding;

    if (turn_begin(&turn, err) < 0 || find(ledger, path, &finding, err) < 0)
        return err->code;
    if (!is_unaltered(staged, &finding.state))
        return 0;
    const char *copy = arena_string(&ledger->arena, slice_from(path));
    *ARENA_PUSH(&ledger->arena, &ledger->removed) = copy;
    add_line(&line, path, NULL);
    if (folder_remove(ledger->folder, path, true, err) < 0 ||
        (append(ledger, &line, err) < 0 && err->code != ERR_NO_SPACE))
        return err->code;
    return 1;
}

int ledger_sync_removals(const struct ledger *ledger, struct error *err)
{
    SCOPED(map) synced = {0};

    for (size_t i = 0; i < ledger->removed.count; i++)
        if (folder_sync_names(ledger->folder, ledger->removed.items[i], &synced, err) < 0)
            return err->code;
    return 0;
}
