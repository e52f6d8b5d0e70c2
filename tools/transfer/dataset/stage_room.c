/* stage_room.c - everything that `stage` deletes. Only unaltered files that the stage log vouches for go. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/text.h"
#include "tools/transfer/dataset/stage.h"

#define PARTIAL_AGE_MS_MAX (7 * DAY_MS)

static void map_chosen(const struct stage *stage, struct map *chosen)
{
    for (size_t i = 0; i < stage->chosen.count; i++)
        map_put(chosen, stage->chosen.items[i]->path, chosen);
}

/* Returns 1 if the file went, or would. */
static int remove_staged(struct stage *stage, const char *action, const char *path,
                         const struct staged *staged, struct error *err)
{
    if (!stage->transfer->options.dry_run)
        return stage_log_remove(stage->log, path, staged, err);
    result_add_step(stage->transfer, stage->result, action, path);
    return 1;
}

/* Returns 1 if the path holds an unaltered staged file. */
static int find_staged(struct stage *stage, const struct stage_log_entry *entry,
                       struct stage_finding *finding, struct error *err)
{
    if (!entry->latest)
        return 0;
    if (stage_log_examine(stage->log, entry->path, finding, err) < 0)
        return err->code == ERR_CONFLICT ? 0 : err->code;
    return finding->standing == STANDING_STAGED;
}

static bool is_stale(const struct stage *stage, const char *path, const struct staged *staged)
{
    const struct remote_object *object = remote_find(&stage->listing, path);

    /* What another run staged after we listed is newer than our listing. */
    return staged && !stage->lists_one && strcmp(staged->source, stage->source) == 0 &&
           staged->modified_ns < stage->listed_ns && (!object || !stage_is_current(stage, staged, object));
}

int stage_remove_stale(struct stage *stage, struct error *err)
{
    SCOPED(map) chosen = {0};

    map_chosen(stage, &chosen);
    for (size_t i = 0; i < stage->listed_entries; i++) {
        const struct stage_log_entry *entry = stage->log->entries.items[i];
        struct stage_finding finding;

        if (map_get(&chosen, slice_from(entry->path)) || stage_is_in_pack(stage, slice_from(entry->path)) ||
            (!is_stale(stage, entry->path, entry->latest) && !is_stale(stage, entry->path, entry->earlier)))
            continue;
        int code = find_staged(stage, entry, &finding, err);
        if (code > 0)
            code = is_stale(stage, entry->path, finding.staged)
                       ? remove_staged(stage, "remove", entry->path, finding.staged, err)
                       : 0;
        if (code < 0)
            return code;
        stage->counts->removed += (uint64_t)code;
    }
    return 0;
}

int stage_remove_other_packs(struct stage *stage, struct error *err)
{
    int count = 0;

    if (stage->packs.count == 0)
        return 0;
    if (stage_log_catch_up(stage->log, err) < 0)
        return err->code;
    for (size_t i = 0; i < stage->log->entries.count; i++) {
        const struct stage_log_entry *entry = stage->log->entries.items[i];
        struct stage_finding finding;
        int code =
            stage_is_in_pack(stage, slice_from(entry->path)) ? find_staged(stage, entry, &finding, err) : 0;

        if (code < 0)
            return code;
        if (code == 0 || !stage_is_of_other_pack(stage, entry->path, finding.staged))
            continue;
        if (finding.staged->modified_ns >= stage->listed_ns && !stage->is_last_pass)
            return error_set(err, ERR_PRECONDITION, "another run may know of a newer pack");
        if ((code = remove_staged(stage, "remove", entry->path, finding.staged, err)) < 0)
            return code;
        count += code;
    }
    stage->counts->removed += (uint64_t)count;
    return stage_log_sync_removals(stage->log, err) < 0 ? err->code : count;
}

void stage_remove_outdated(struct stage *stage)
{
    for (size_t i = 0; i < stage->plan.files.count && !stage->transfer->options.dry_run; i++) {
        const struct remote_object *object = stage->plan.files.items[i].object;
        const char *path = remote_path(object);
        struct stage_finding finding;
        struct error err;

        if (stage_log_examine(stage->log, path, &finding, &err) == 0 && finding.standing == STANDING_STAGED &&
            finding.staged->modified_ns < stage->listed_ns &&
            !stage_is_current(stage, finding.staged, object) &&
            stage_log_remove(stage->log, path, finding.staged, &err) < 0)
            transfer_note(stage->transfer, "'%s' is out of date, and stays: %s", path, err.message);
    }
}

struct victim {
    const char *path;
    const struct staged *staged;
    int64_t used_ns;
};

static int compare_victims(const void *a, const void *b)
{
    const struct victim *first = a, *second = b;

    if (first->used_ns != second->used_ns)
        return first->used_ns < second->used_ns ? -1 : 1;
    return strcmp(first->path, second->path);
}

/* Adds what it frees to *freed. *kept is what the folder will hold when the run ends. */
static int evict(struct stage *stage, uint64_t *freed, uint64_t *kept, struct error *err)
{
    SCOPED(map) chosen = {0};
    VECTOR(struct victim) victims = {0};
    uint64_t total = stage->chosen_bytes;

    map_chosen(stage, &chosen);
    for (size_t i = 0; i < stage->log->entries.count; i++) {
        const struct stage_log_entry *entry = stage->log->entries.items[i];
        struct stage_finding finding;
        int code = map_get(&chosen, slice_from(entry->path)) ? 0 : find_staged(stage, entry, &finding, err);

        if (code < 0)
            return code;
        if (code == 0 || is_stale(stage, entry->path, finding.staged))
            continue;
        *ARENA_PUSH(&stage->arena, &victims) = (struct victim){
            entry->path, finding.staged, MAX(finding.state.read_ns, finding.state.modified_ns)};
        total += finding.staged->size;
    }
    if (victims.count > 1)
        qsort(victims.items, victims.count, sizeof *victims.items, compare_victims);
    for (size_t i = 0; i < victims.count && total > stage->request->bytes_max; i++) {
        const struct victim *victim = &victims.items[i];
        int removed = remove_staged(stage, "evict", victim->path, victim->staged, err);

        if (removed < 0)
            return removed;
        total -= victim->staged->size;
        stage->counts->evicted += (uint64_t)removed;
        *freed += removed ? victim->staged->size : 0;
    }
    *kept = total;
    return 0;
}

struct partials {
    const struct stage *stage;
    struct map planned;
    uint64_t useful_bytes;
};

static void partials_release(struct partials *partials)
{
    map_release(&partials->planned);
}

/* Another rank may come back for a partial file, so it stays for a while unless space is bounded. */
static int weigh_partial(void *context, int fd, const char *name, struct error *err)
{
    struct partials *partials = context;
    const struct stage *stage = partials->stage;
    SCOPED(descriptor) file = {0};
    struct file_state state;

    if (file_state_at(fd, name, false, &state, err) < 0)
        return err->code;
    if (map_get(&partials->planned, slice_from(name))) {
        partials->useful_bytes += state.disk_bytes;
        return 0;
    }
    bool is_abandoned =
        stage->request->bytes_max > 0 || clock_wall_ms() - state.modified_ns / 1000000 > PARTIAL_AGE_MS_MAX;
    if (is_abandoned && state.kind == FILE_REGULAR && !stage->transfer->options.dry_run &&
        descriptor_take(&file, openat(fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC)) &&
        flock(file.fd, LOCK_EX | LOCK_NB) == 0)
        (void)unlinkat(fd, name, 0);
    return 0;
}

static int weigh_partials(struct partials *partials, struct error *err)
{
    const struct download_plan *plan = &partials->stage->plan;
    SCOPED(descriptor) folder = {0};

    if (folder_open_parent(plan->folder, PARTIAL_FOLDER "/", false, &folder, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    for (size_t i = 0; i < plan->files.count; i++) {
        struct partial_name name = partial_name_of(plan->files.items[i].object->path);

        map_put(&partials->planned, slice_from(name.text), partials);
    }
    return folder_each(&folder, ".", weigh_partial, partials, err);
}

int stage_make_room(struct stage *stage, struct error *err)
{
    SCOPED(partials) partials = {.stage = stage};
    uint64_t bytes_max = stage->request->bytes_max, needed = 0, freed = 0, kept = 0, replaced = 0;

    if (bytes_max > 0 && stage->chosen_bytes > bytes_max)
        return error_set(err, ERR_NO_SPACE, "the files to stage take %s, which is more than --max-size %s",
                         text_size(stage->chosen_bytes).text, text_size(bytes_max).text);
    if (weigh_partials(&partials, err) < 0 || (bytes_max > 0 && evict(stage, &freed, &kept, err) < 0))
        return err->code;
    stage->counts->evicted_bytes += freed;
    for (size_t i = 0; i < stage->chosen.count; i++) {
        needed += stage->needs[i].is_needed ? stage->chosen.items[i]->size : 0;
        replaced += stage->needs[i].replaced_bytes;
    }
    /* Not every file system shows freed space at once, so what was freed gets the benefit of the doubt. */
    int is_tight =
        folder_check_room(stage->plan.folder, needed, partials.useful_bytes + freed, replaced, err);
    if (is_tight < 0)
        return is_tight;
    if (is_tight || (bytes_max > 0 && kept + replaced > bytes_max))
        stage_remove_outdated(stage);
    return 0;
}
