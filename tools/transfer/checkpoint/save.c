#include "tools/transfer/checkpoint/save.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>

#include "tarn/base/clock.h"
#include "tools/transfer/checkpoint/checkpoint.h"
#include "tools/transfer/checkpoint/revision.h"

#define NS_PER_MS 1000000
#define LATE_SIZE_RATIO 100
/* A file that is overwritten in place keeps the time of its birth, from an earlier save. */
#define SAVE_MS_MAX (60 * MINUTE_MS)

void save_release(struct save *save)
{
    descriptor_release(&save->folder);
    descriptor_release(&save->parent);
    tree_release(&save->tree);
}

int save_open(const struct transfer *transfer, const char *path, struct save *save, struct error *err)
{
    struct arena *arena = &save->tree.arena;
    char resolved[PATH_MAX];
    struct file_state state;

    if (folder_check_mount(transfer, path, err) < 0)
        return err->code;
    if (!realpath(path, resolved))
        return local_failure(err, "open", path);
    save->leaf = arena_string(arena, slice_from(path_leaf(resolved)));
    save->name = path_leaf(path);
    for (struct slice rest = slice_from(path); slice_ends_with(rest, SLICE("/"));) {
        rest.size--;
        save->name = path_leaf(arena_string(arena, rest));
    }
    if (strcmp(save->name, ".") == 0 || strcmp(save->name, "..") == 0)
        save->name = save->leaf;
    if (checkpoint_check_name(save->name, err) < 0 ||
        file_state_at(AT_FDCWD, resolved, true, &state, err) < 0)
        return err->code;
    save->is_file = state.kind == FILE_REGULAR;
    if (!descriptor_take(&save->parent, open(dirname(resolved), O_PATH | O_DIRECTORY | O_CLOEXEC)) ||
        !descriptor_take(&save->folder,
                         open(save->is_file ? dirname(arena_string(arena, slice_from(path))) : path,
                              O_RDONLY | O_DIRECTORY | O_CLOEXEC)))
        return local_failure(err, "open", path);
    return 0;
}

static int read_file(struct save *save, struct error *err)
{
    struct tree_file *file = VECTOR_PUSH(&save->tree.files);

    file->path = save->name;
    if (file_state_at(save->folder.fd, file->path, true, &file->state, err) < 0)
        return err->code;
    save->tree.bytes = file->state.size;
    return file->state.kind == FILE_REGULAR ? 0 : file_changed(err, file->path);
}

static int read_folder(const struct transfer *transfer, struct save *save, struct error *err)
{
    struct file_state restoring;

    if (file_state_at(save->folder.fd, RESTORING_FOLDER, false, &restoring, err) == 0 &&
        restoring.kind != FILE_ABSENT)
        return error_set(err, ERR_CONFLICT, "'%s' is only partly restored; run 'tarn restore' again",
                         save->name);
    return tree_read(transfer, &save->folder, &save->tree, err);
}

int save_read(const struct transfer *transfer, struct save *save, struct error *err)
{
    if ((save->is_file ? read_file(save, err) : read_folder(transfer, save, err)) < 0)
        return err->code;
    for (size_t i = 0; i < save->tree.files.count; i++) {
        const struct tree_file *file = &save->tree.files.items[i];
        const struct file_state *state = &file->state;
        uint64_t facts[] = {state->size, state->inode, (uint64_t)state->modified_ns,
                            (uint64_t)state->changed_ns};

        save->stamp =
            hash_bytes(hash_bytes(save->stamp, slice_from(file->path)), slice_of(facts, sizeof facts));
        save->touched_ms = MAX(save->touched_ms, state->modified_ns / NS_PER_MS);
    }
    return 0;
}

static int inspect_marker(struct save *save, const char *marker, struct error *err)
{
    struct layout *layout = &save->layout;
    struct file_state state = {0};

    if (!save->is_file && file_state_at(save->folder.fd, marker, true, &state, err) < 0)
        return err->code;
    layout->marker = marker;
    layout->saved_ns = state.modified_ns;
    layout->state = save->is_file               ? LAYOUT_NONE
                    : state.kind == FILE_ABSENT ? LAYOUT_UNFINISHED
                                                : LAYOUT_FINISHED;
    (void)snprintf(layout->reason, sizeof layout->reason, "it has no '%s'", marker);
    return 0;
}

/* Without a layout to go by, the save ended with its newest file, and reports count only if that is all. */
static int64_t find_end_ms(const struct save *save)
{
    int64_t newest_ms = 0;

    if (save->layout.state >= LAYOUT_UNMARKED)
        return save->layout.saved_ns / NS_PER_MS;
    for (size_t i = 0; i < save->tree.files.count; i++)
        if (!path_is_report(save->tree.files.items[i].path))
            newest_ms = MAX(newest_ms, save->tree.files.items[i].state.modified_ns / NS_PER_MS);
    return newest_ms > 0 ? newest_ms : save->touched_ms;
}

/* In a copy of a folder the weights may be newer than the marker too, and they are never late. */
bool save_is_late(const struct save *save, const struct tree_file *file)
{
    return file->state.modified_ns / NS_PER_MS > save->written_ms &&
           (path_is_report(file->path) || file->state.size < save->largest_bytes / LATE_SIZE_RATIO);
}

static void date_files(struct save *save)
{
    save->begun_ms = save->written_ms = find_end_ms(save);
    for (size_t i = 0; i < save->tree.files.count; i++)
        if (save->tree.files.items[i].state.modified_ns / NS_PER_MS <= save->written_ms)
            save->largest_bytes = MAX(save->largest_bytes, save->tree.files.items[i].state.size);
    for (size_t i = 0; i < save->tree.files.count; i++) {
        const struct tree_file *file = &save->tree.files.items[i];
        const struct file_state *state = &file->state;
        int64_t begun_ns = state->born_ns > 0 ? MIN(state->born_ns, state->modified_ns) : state->modified_ns;

        if (save_is_late(save, file))
            continue;
        save->fingerprint = hash_bytes(save->fingerprint + state->size, slice_from(file->path));
        save->fingerprint =
            hash_bytes(save->fingerprint + (uint64_t)state->modified_ns, slice_from(file->path));
        if (begun_ns / NS_PER_MS >= save->written_ms - SAVE_MS_MAX)
            save->begun_ms = MIN(save->begun_ms, begun_ns / NS_PER_MS);
    }
}

int save_inspect(struct save *save, const char *marker, bool is_share, struct error *err)
{
    struct file_state named, opened;

    if (layout_inspect(&save->parent, save->leaf, is_share, &save->layout, err) < 0 ||
        (marker && inspect_marker(save, marker, err) < 0) ||
        file_state_at(save->parent.fd, save->leaf, false, &named, err) < 0 ||
        file_state_at(save->folder.fd, "", false, &opened, err) < 0)
        return err->code;
    if (!save->is_file && named.inode != opened.inode)
        return file_changed(err, save->name);
    date_files(save);
    return 0;
}

/* Linux refuses a read lease on a file that is open for writing. NFS and SMB refuse it for other reasons too.
 * If a writer comes while we hold it, we get a signal that is ignored by default. */
const char *save_find_open_file(const struct save *save)
{
    struct statfs system;

    if (fstatfs(save->folder.fd, &system) < 0 ||
        (folder_medium(&save->folder) == MEDIUM_OTHER && system.f_type != OVERLAYFS_SUPER_MAGIC &&
         system.f_type != BTRFS_SUPER_MAGIC))
        return NULL;
    for (size_t i = 0; i < save->tree.files.count; i++) {
        const char *path = save->tree.files.items[i].path;
        SCOPED(descriptor) file = {0};

        if (!path_is_report(path) &&
            descriptor_take(&file, openat(save->folder.fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) &&
            fcntl(file.fd, F_SETSIG, SIGURG) == 0 && fcntl(file.fd, F_SETLEASE, F_RDLCK) < 0 &&
            errno == EAGAIN)
            return path;
    }
    return NULL;
}

int save_check(const struct transfer *transfer, const struct save *save, struct error *err)
{
    return save->is_file ? tree_check_file(&save->folder, save->tree.files.items, err)
                         : tree_check(transfer, &save->folder, &save->tree, err);
}
