#include "tools/transfer/checkpoint/restored.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tools/transfer/copy/partial.h"
#include "tools/transfer/copy/verify.h"

#define DRAFT_PATH RESTORING_FOLDER "/draft"
#define EXECUTE_BITS (S_IXUSR | S_IXGRP | S_IXOTH)

void restored_release(struct restored *restored)
{
    arena_release(&restored->arena);
}

const char *restored_ready_path(struct arena *arena, const char *path)
{
    return arena_printf(arena, RESTORING_FOLDER "/ready-%s", partial_name_of(slice_from(path)).text);
}

bool restored_is_marker(const struct manifest *manifest, const char *path)
{
    return strcmp(path, DEFAULT_MARKER) == 0 || (manifest->marker && strcmp(path, manifest->marker) == 0);
}

int restored_has_bytes(const struct descriptor *folder, const char *path, const struct file_state *state,
                       const struct manifest_file *file, struct error *err)
{
    SCOPED(open_file) opened = {.path = path};
    struct client_source source = open_file_source(&opened, 0, file->size);
    struct checksum crc;

    if (state->kind != FILE_REGULAR || state->size != file->size)
        return 0;
    if (folder_open_file(folder, path, &opened.descriptor, err) < 0 ||
        source_checksum(&source, CHECKSUM_CRC64NVME, &crc, err) < 0)
        return err->code;
    return checksum_equal(&crc, &file->crc);
}

static int read_record(struct restored *restored, struct manifest *out, struct error *err)
{
    SCOPED(open_file) file = {.path = RESTORED_PATH};
    SCOPED(buffer) text = {0};
    struct file_state state;

    if (folder_open_file(restored->folder, RESTORED_PATH, &file.descriptor, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    if (file_state_at(file.descriptor.fd, "", false, &state, err) < 0)
        return err->code;
    struct client_source source = open_file_source(&file, 0, MIN(state.size, DOCUMENT_BYTES_MAX));
    if (source.read(source.context, 0, buffer_extend(&text, source.size), source.size, err) < 0)
        return err->code;
    json_auto_t *document = json_loadb(buffer_string(&text), text.size, 0, NULL);
    if (manifest_from_json(document, false, &restored->arena, out))
        return error_set(err, ERR_CONFLICT,
                         "'" RESTORED_PATH
                         "' is damaged, so the files of the last restore are unknown; remove "
                         "them and it, or use an empty folder");
    return 0;
}

int restored_read(struct restored *restored, struct error *err)
{
    struct manifest last = {0};

    if (read_record(restored, &last, err) < 0)
        return err->code;
    restored->stale_folders = last.empty_folders;
    for (size_t i = 0; i < last.files.count; i++) {
        const struct manifest_file *file = &last.files.items[i];
        struct file_state state;

        if (manifest_find(restored->manifest, file->path))
            continue;
        if (folder_examine(restored->folder, file->path, &state, err) < 0 && err->code != ERR_CONFLICT)
            return err->code;
        if (state.kind == FILE_REGULAR) {
            *ARENA_PUSH(&restored->arena, &restored->stale) = file;
            restored->stale_bytes += state.disk_bytes;
        }
    }
    return 0;
}

int restored_remove_stale(struct restored *restored, struct error *err)
{
    SCOPED(map) synced = {0};
    const struct descriptor *folder = restored->folder;
    int64_t now_ms = clock_wall_ms();

    for (size_t i = 0; i < restored->stale.count; i++) {
        const struct manifest_file *file = restored->stale.items[i];
        struct file_state state;

        if (folder_examine(folder, file->path, &state, err) < 0)
            return err->code;
        int is_unedited = restored_has_bytes(folder, file->path, &state, file, err);
        if (is_unedited < 0)
            return is_unedited;
        if (!is_unedited && state.kind != FILE_ABSENT) {
            const char *aside =
                arena_printf(&restored->arena, DISPLACED_FOLDER "/%" PRId64 "/%s", now_ms, file->path);

            if (folder_move(folder, file->path, folder, aside, false, err) < 0)
                return err->code;
            transfer_note(restored->transfer, "'%s' is of an earlier restore, but was edited; it is now '%s'",
                          file->path, aside);
        }
        if (folder_remove(folder, file->path, true, err) < 0)
            return err->code;
    }
    for (size_t i = 0; i < restored->stale.count; i++)
        if (folder_sync_names(folder, restored->stale.items[i]->path, &synced, err) < 0)
            return err->code;
    /* They go only if they are still empty, and come back if the new checkpoint has them too. */
    for (size_t i = 0; i < restored->stale_folders.count; i++)
        folder_tidy(folder, arena_printf(&restored->arena, "%s/", restored->stale_folders.items[i]));
    restored->stale.count = 0;
    return 0;
}

/* The time of the save keeps a restored checkpoint from passing for a new one. Some file systems refuse it,
 * and nothing that is restored depends on it. */
static void date_file(int fd, const struct manifest *manifest)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                               {manifest->saved_ms / 1000, manifest->saved_ms % 1000 * 1000000}};

    (void)futimens(fd, times);
}

static int write_whole(const struct restored *restored, struct slice bytes, const struct descriptor *folder,
                       const char *path, struct error *err)
{
    SCOPED(descriptor) file = {0};
    SCOPED(map) synced = {0};

    if (folder_remove(restored->folder, DRAFT_PATH, false, err) < 0 ||
        folder_create_file(restored->folder, DRAFT_PATH, &file, err) < 0 ||
        file_write_at(file.fd, 0, bytes, path, err) < 0)
        return err->code;
    date_file(file.fd, restored->manifest);
    if (fsync(file.fd) < 0)
        return local_failure(err, "sync", path);
    if (folder_move(restored->folder, DRAFT_PATH, folder, path, true, err) < 0)
        return err->code;
    return folder_sync_names(folder, path, &synced, err);
}

static int write_record(const struct restored *restored, struct error *err)
{
    json_auto_t *document = manifest_to_json(restored->manifest, false);
    SCOPED(buffer) text = {0};

    document_add_text(&text, document, JSON_COMPACT);
    return write_whole(restored, buffer_slice(&text), restored->folder, RESTORED_PATH, err);
}

int restored_write_pointer(const struct restored *restored, const struct descriptor *above, struct error *err)
{
    return write_whole(restored, slice_from(restored->manifest->pointer_text), above,
                       restored->manifest->pointer, err);
}

/* Whoever may read an executable file may run it. */
static int place_file(const struct restored *restored, const struct manifest_file *file, bool is_ready,
                      struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(descriptor) opened = {0};
    const char *path = is_ready ? restored_ready_path(&arena, file->path) : file->path;
    struct file_state state;

    if (folder_open_file(restored->folder, path, &opened, err) < 0 ||
        file_state_at(opened.fd, "", false, &state, err) < 0)
        return err->code;
    unsigned mode = file->is_executable ? state.mode | (state.mode >> 2 & EXECUTE_BITS)
                                        : state.mode & ~(unsigned)EXECUTE_BITS;
    /* A file system without modes shows every file as executable. */
    if (file->is_executable != ((state.mode & S_IXUSR) != 0) && fchmod(opened.fd, mode) < 0 &&
        file->is_executable)
        return local_failure(err, "set the mode of", file->path);
    if (!is_ready)
        return 0;
    date_file(opened.fd, restored->manifest);
    return folder_move(restored->folder, path, restored->folder, file->path, true, err);
}

static int place_files(const struct restored *restored, const bool *is_ready, bool markers, struct error *err)
{
    SCOPED(map) synced = {0};
    const struct manifest *manifest = restored->manifest;

    for (size_t i = 0; i < manifest->files.count; i++)
        if (restored_is_marker(manifest, manifest->files.items[i].path) == markers &&
            place_file(restored, &manifest->files.items[i], is_ready[i], err) < 0)
            return err->code;
    for (size_t i = 0; i < manifest->files.count; i++)
        if (is_ready[i] && restored_is_marker(manifest, manifest->files.items[i].path) == markers &&
            folder_sync_names(restored->folder, manifest->files.items[i].path, &synced, err) < 0)
            return err->code;
    return 0;
}

int restored_switch(struct restored *restored, const bool *is_ready, struct error *err)
{
    const struct manifest *manifest = restored->manifest;

    if (restored_remove_stale(restored, err) < 0)
        return err->code;
    /* All old files go before a new one comes, so that no moment shows a mixture. */
    for (size_t i = 0; i < manifest->files.count && manifest->files.count > 1; i++)
        if (is_ready[i] && folder_remove(restored->folder, manifest->files.items[i].path, false, err) < 0)
            return err->code;
    if (write_record(restored, err) < 0)
        return err->code;
    for (size_t i = 0; i < manifest->empty_folders.count; i++) {
        SCOPED(descriptor) made = {0};
        const char *inside = arena_printf(&restored->arena, "%s/", manifest->empty_folders.items[i]);

        if (folder_open_parent(restored->folder, inside, true, &made, err) < 0)
            return err->code;
    }
    return place_files(restored, is_ready, false, err) < 0 ? err->code
                                                           : place_files(restored, is_ready, true, err);
}
