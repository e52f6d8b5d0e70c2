#include "server/drive/identity.h"

#include "server/drive/disk.h"
#include "tarn/base/level.h"

#define IDENTITY_FORMAT "TDRV"
#define COUNTER_FORMAT "TSEQ"
#define FORMAT_VERSION 1
#define SMALL_FILE_BYTES_MAX (64 * KIB)

enum {
    IDENTITY_UUID = 1,
    IDENTITY_KEY,
    IDENTITY_LABEL,
    IDENTITY_LEVEL,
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
        case IDENTITY_LEVEL:
            identity.feature_level = field_u32(&in);
            break;
        default:
            field_keep(&in, arena, &identity.unknown);
        }
    if (field_finish(&in, "the drive's identity", err) < 0)
        return err->code;
    if (identity.unknown.critical || identity.feature_level > FEATURE_LEVEL)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn has written to it; upgrade this node");
    *out = identity;
    return 0;
}

int identity_save_draft(int folder, const struct identity *identity, struct error *err)
{
    SCOPED(buffer) bytes = {0};

    if (identity->label.size > DRIVE_LABEL_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a label has at most %d bytes", DRIVE_LABEL_BYTES_MAX);

    size_t mark = field_begin_sealed(&bytes, IDENTITY_FORMAT, FORMAT_VERSION);
    field_put_bytes(&bytes, IDENTITY_UUID, slice_of(identity->drive.uuid, sizeof identity->drive.uuid));
    field_put_bytes(&bytes, IDENTITY_KEY, slice_of(identity->key, sizeof identity->key));
    field_put_nonempty(&bytes, IDENTITY_LABEL, identity->label);
    field_put_nonzero(&bytes, IDENTITY_LEVEL | FIELD_CRITICAL, identity->feature_level);
    buffer_add(&bytes, identity->unknown.raw);
    field_end_sealed(&bytes, mark);
    return disk_save(folder, IDENTITY_DRAFT, buffer_slice(&bytes), err);
}

int identity_save(int folder, const struct identity *identity, struct error *err)
{
    if (identity_save_draft(folder, identity, err) < 0)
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
