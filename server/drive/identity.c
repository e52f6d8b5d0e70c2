/* identity.c - formatting. The identity appears last, and atomically: a folder is a whole drive or none. */
#include "server/drive/identity.h"

#include <string.h>

#include "server/drive/disk.h"
#include "tarn/base/random.h"
#include "tarn/base/text.h"

#define IDENTITY_DRAFT IDENTITY_FILE ".new"
#define IDENTITY_FORMAT "TDRV"
#define COUNTER_FILE "counter"
#define COUNTER_DRAFT COUNTER_FILE ".new"
#define COUNTER_FORMAT "TSEQ"
#define FORMAT_VERSION 1
#define SMALL_FILE_BYTES_MAX (64 * KIB)

enum {
    IDENTITY_UUID = 1,
    IDENTITY_KEY,
    IDENTITY_LABEL,
};

enum {
    COUNTER_VALUE = 1
};

static int load_sealed(int folder, const char *name, const char *format, struct arena *arena,
                       struct slice *message, struct error *err)
{
    SCOPED(buffer) bytes = {0};

    if (disk_load(folder, name, SMALL_FILE_BYTES_MAX, &bytes, err) < 0)
        return err->code;
    if (field_unseal(arena_copy(arena, buffer_slice(&bytes)), format, FORMAT_VERSION, message, err) < 0)
        return error_wrap(err, "cannot use '%s'", name);
    return 0;
}

int identity_load(int folder, struct arena *arena, struct identity *out, struct error *err)
{
    struct identity identity = {0};
    struct slice message = {0};

    if (load_sealed(folder, IDENTITY_FILE, IDENTITY_FORMAT, arena, &message, err) < 0)
        return err->code;

    struct field_reader in = field_read(message);
    while (field_next(&in))
        switch (in.number) {
        case IDENTITY_UUID:
            field_fixed(&in, identity.drive.uuid, sizeof identity.drive.uuid);
            break;
        case IDENTITY_KEY:
            field_fixed(&in, identity.key, sizeof identity.key);
            break;
        case IDENTITY_LABEL:
            identity.label = field_bytes(&in);
            break;
        default:
            field_keep(&in, arena, &identity.unknown);
        }
    if (field_finish(&in, "the drive's identity", err) < 0)
        return err->code;
    if (identity.unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn has written to it; upgrade this node");
    *out = identity;
    return 0;
}

static int save_draft(int folder, const struct identity *identity, struct error *err)
{
    SCOPED(buffer) bytes = {0};

    if (identity->label.size > DRIVE_LABEL_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a label has at most %d bytes", DRIVE_LABEL_BYTES_MAX);

    size_t mark = field_begin_sealed(&bytes, IDENTITY_FORMAT, FORMAT_VERSION);
    field_put_bytes(&bytes, IDENTITY_UUID, slice_of(identity->drive.uuid, sizeof identity->drive.uuid));
    field_put_bytes(&bytes, IDENTITY_KEY, slice_of(identity->key, sizeof identity->key));
    field_put_nonempty(&bytes, IDENTITY_LABEL, identity->label);
    buffer_add(&bytes, identity->unknown.raw);
    field_end_sealed(&bytes, mark);
    return disk_save(folder, IDENTITY_DRAFT, buffer_slice(&bytes), err);
}

int identity_save(int folder, const struct identity *identity, struct error *err)
{
    if (save_draft(folder, identity, err) < 0)
        return err->code;
    return disk_rename(folder, IDENTITY_DRAFT, IDENTITY_FILE, err);
}

int counter_load(int segments, uint64_t *out, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct slice message = {0};
    uint64_t counter = 0;

    if (load_sealed(segments, COUNTER_FILE, COUNTER_FORMAT, &arena, &message, err) < 0)
        return err->code;

    struct field_reader in = field_read(message);
    while (field_next(&in))
        if (in.number == COUNTER_VALUE)
            counter = field_u64(&in);
    if (field_finish(&in, "the segment counter", err) < 0)
        return err->code;
    *out = counter;
    return 0;
}

int counter_save(int segments, uint64_t counter, struct error *err)
{
    SCOPED(buffer) bytes = {0};
    size_t mark = field_begin_sealed(&bytes, COUNTER_FORMAT, FORMAT_VERSION);

    field_put_uint(&bytes, COUNTER_VALUE, counter);
    field_end_sealed(&bytes, mark);
    if (disk_save(segments, COUNTER_DRAFT, buffer_slice(&bytes), err) < 0)
        return err->code;
    return disk_rename(segments, COUNTER_DRAFT, COUNTER_FILE, err);
}

/* ---- Formatting ---- */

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
    if (save_draft(folder, &identity, err) < 0 || disk_check_holes(folder, IDENTITY_DRAFT, err) < 0 ||
        make_segments(folder, err) < 0) {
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

    if (disk_make_path(path, err) < 0 || disk_open_path(path, &folder, err) < 0 ||
        format_folder(folder, label, err) < 0)
        result = error_wrap(err, "cannot format the drive %s", path);
    disk_close(folder);
    return result;
}
