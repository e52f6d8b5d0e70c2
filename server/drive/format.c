/* format.c - makes a drive. The identity appears last, and atomically: a folder is a whole drive or none. */
#include <string.h>

#include "server/drive/disk.h"
#include "server/drive/identity.h"
#include "tarn/base/random.h"
#include "tarn/base/text.h"

struct contents {
    bool identity, segments;
    struct buffer stranger; /* the name of something that is not ours */
};

static void contents_release(struct contents *contents)
{
    buffer_release(&contents->stranger);
}

static void note_stranger(struct contents *contents, const char *name)
{
    if (contents->stranger.size == 0)
        text_add_printable(&contents->stranger, slice_from(name));
}

static void note_top_entry(const char *name, void *context)
{
    struct contents *contents = context;

    if (strcmp(name, IDENTITY_FILE) == 0)
        contents->identity = true;
    else if (strcmp(name, SEGMENTS_FOLDER) == 0)
        contents->segments = true;
    else if (strcmp(name, IDENTITY_DRAFT) != 0 && strcmp(name, "lost+found") != 0 &&
             strcmp(name, DRIVE_STORE_FOLDER) != 0)
        note_stranger(contents, name);
}

static void note_segment_entry(const char *name, void *context)
{
    if (strcmp(name, COUNTER_FILE) != 0 && strcmp(name, COUNTER_DRAFT) != 0)
        note_stranger(context, SEGMENTS_FOLDER);
}

static int inspect_segments(int folder, struct contents *contents, struct error *err)
{
    int segments = DISK_CLOSED;

    if (disk_open_subfolder(folder, SEGMENTS_FOLDER, &segments, err) < 0)
        return err->code;

    int result = disk_list(segments, note_segment_entry, contents, err);
    disk_close(segments);
    return result;
}

static int check_empty(int folder, struct error *err)
{
    SCOPED(contents) contents = {0};

    if (disk_list(folder, note_top_entry, &contents, err) < 0)
        return err->code;
    if (contents.identity)
        return error_set(err, ERR_EXISTS, "it is a drive already");
    if (contents.segments && inspect_segments(folder, &contents, err) < 0)
        return err->code;
    if (contents.stranger.size > 0)
        return error_set(err, ERR_CONFLICT, "it is not empty (it holds '%s'); give tarn an empty folder",
                         buffer_string(&contents.stranger));
    return 0;
}

static int make_segments(int folder, struct error *err)
{
    int segments = DISK_CLOSED;

    if (disk_open_subfolder(folder, SEGMENTS_FOLDER, &segments, err) < 0)
        return err->code;

    int result = counter_save(segments, 1, err);
    disk_close(segments);
    return result;
}

static int format_folder(int folder, struct slice label, struct error *err)
{
    struct identity identity = {.label = label};
    struct error ignored;

    random_fill(identity.drive.uuid, sizeof identity.drive.uuid);
    random_fill(identity.key, sizeof identity.key);
    if (disk_lock(folder, err) < 0 || check_empty(folder, err) < 0)
        return err->code;
    if (identity_save_draft(folder, &identity, err) < 0 ||
        disk_check_holes(folder, IDENTITY_DRAFT, err) < 0 || make_segments(folder, err) < 0) {
        if (disk_unlink(folder, IDENTITY_DRAFT, &ignored) < 0)
            return error_wrap(err, "'%s' is left behind", IDENTITY_DRAFT);
        return err->code;
    }
    return disk_rename(folder, IDENTITY_DRAFT, IDENTITY_FILE, err);
}

int drive_format(const char *path, struct slice label, struct error *err)
{
    int folder = DISK_CLOSED;
    int result = 0;

    if (disk_make_folder(path, err) < 0 || disk_open_path(path, &folder, err) < 0 ||
        format_folder(folder, label, err) < 0)
        result = error_wrap(err, "cannot format the drive %s", path);
    disk_close(folder);
    return result;
}
