#include "server/drive/identity.h"

#include "server/drive/disk.h"
#include "tarn/base/level.h"
#include "tarn/base/schema.h"

#define SMALL_FILE_BYTES_MAX (64 * KIB)

static int check_identity(const void *value, struct error *err)
{
    const struct identity *identity = value;

    if (identity->unknown.critical || identity->feature_level > FEATURE_LEVEL)
        return error_set(err, ERR_UNSUPPORTED, "a newer tarn has written to it; upgrade this node");
    return 0;
}

static const struct field identity_fields[] = {
    FIELD(1, identity, drive.uuid),
    FIELD(2, identity, key),
    FIELD(3, identity, label),
    FIELD(4 | FIELD_CRITICAL, identity, feature_level),
};
static SCHEMA(identity_schema, identity, identity_fields, "the drive's identity", .format = "TDRV",
              .unknown = KEPT_IN(identity, unknown), .check = check_identity);

struct counter {
    uint64_t value;
};

static const struct field counter_fields[] = {FIELD(1, counter, value, .always = true)};
static SCHEMA(counter_schema, counter, counter_fields, "the segment counter", .format = "TSEQ");

static int load(int folder, const char *name, const struct schema *schema, struct arena *arena, void *out,
                struct error *err)
{
    SCOPED(buffer) bytes = {0};

    if (disk_load(folder, name, SMALL_FILE_BYTES_MAX, &bytes, err) < 0)
        return err->code;
    if (schema_decode(schema, arena_copy(arena, buffer_slice(&bytes)), arena, out, err) < 0)
        return error_wrap(err, "cannot use '%s'", name);
    return 0;
}

static int save(int folder, const char *name, const struct schema *schema, const void *value,
                struct error *err)
{
    SCOPED(buffer) bytes = {0};

    schema_encode(schema, value, &bytes);
    return disk_save(folder, name, buffer_slice(&bytes), err);
}

int identity_load(int folder, struct arena *arena, struct identity *out, struct error *err)
{
    struct identity identity;

    if (load(folder, IDENTITY_FILE, &identity_schema, arena, &identity, err) < 0)
        return err->code;
    *out = identity;
    return 0;
}

int identity_save_draft(int folder, const struct identity *identity, struct error *err)
{
    if (identity->label.size > DRIVE_LABEL_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "a label has at most %d bytes", DRIVE_LABEL_BYTES_MAX);
    return save(folder, IDENTITY_DRAFT, &identity_schema, identity, err);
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
    struct counter counter;

    if (load(segments, COUNTER_FILE, &counter_schema, &arena, &counter, err) < 0)
        return err->code;
    *out = counter.value;
    return 0;
}

int counter_save(int segments, uint64_t counter, struct error *err)
{
    if (save(segments, COUNTER_DRAFT, &counter_schema, &(struct counter){counter}, err) < 0)
        return err->code;
    return disk_rename(segments, COUNTER_DRAFT, COUNTER_FILE, err);
}
