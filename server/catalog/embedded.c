#include "server/catalog/embedded.h"
#include "tarn/base/schema.h"

#define SECRET_NOTE SLICE("secret")
#define RESERVED_NOTE SLICE("reserved")

struct secret_note {
    struct slice secret;
};

static bool has_secret(const void *note)
{
    return ((const struct secret_note *)note)->secret.size > 0;
}

static const struct field secret_fields[] = {FIELD(1, secret_note, secret)};
static SCHEMA(secret_schema, secret_note, secret_fields, "a store's copy of the secret", .format = "TSEC",
              .is_sound = has_secret);

struct reserved_note {
    uint64_t revision;
};

static bool has_revision(const void *note)
{
    return ((const struct reserved_note *)note)->revision > 0;
}

static const struct field reserved_fields[] = {FIELD(1, reserved_note, revision)};
static SCHEMA(reserved_schema, reserved_note, reserved_fields, "a store's reserved revision",
              .format = "TRSV", .is_sound = has_revision);

static int write_note(struct store *store, struct slice key, const struct schema *schema, const void *note,
                      struct error *err)
{
    SCOPED(buffer) sealed = {0};

    schema_encode(schema, note, &sealed);
    return store_put_note(store, NOTES_CLUSTER, key, buffer_slice(&sealed), true, err);
}

static int read_note(struct store *store, struct slice key, const struct schema *schema, struct buffer *room,
                     void *note, struct error *err)
{
    if (store_get_note(store, NOTES_CLUSTER, key, room, err) < 0)
        return err->code;
    return schema_decode(schema, buffer_slice(room), NULL, note, err);
}

bool embedded_is_voter(const struct device_entry *store)
{
    return store && store->state != MEMBER_ABANDONED;
}

size_t embedded_voters(const struct catalog *catalog)
{
    size_t count = 0;

    for (size_t i = 0; i < catalog->stores.count; i++)
        count += embedded_is_voter(&catalog->stores.items[i]);
    return count;
}

uint64_t embedded_reserve_revision(const struct catalog *newest, struct store *const *voters, size_t count)
{
    SCOPED(arena) arena = {0};
    VECTOR(struct store *) read = {0};
    struct reserved_note next = {newest->revision + 2};
    size_t written = 0, majority = embedded_voters(newest) / 2 + 1;
    struct error err;

    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer) room = {0};
        struct reserved_note note = {0};
        int code = read_note(voters[i], RESERVED_NOTE, &reserved_schema, &room, &note, &err);

        if (code < 0 && code != ERR_NOT_FOUND)
            continue;
        next.revision = MAX(next.revision, note.revision + 2);
        *ARENA_PUSH(&arena, &read) = voters[i];
    }
    for (size_t i = 0; read.count >= majority && i < read.count; i++)
        written += write_note(read.items[i], RESERVED_NOTE, &reserved_schema, &next, &err) == 0;
    return written >= majority ? next.revision : 0;
}

int embedded_save_secret(struct store *store, struct slice secret, struct error *err)
{
    return write_note(store, SECRET_NOTE, &secret_schema, &(struct secret_note){secret}, err);
}

int embedded_load_secret(struct store *store, struct buffer *room, struct slice *secret, struct error *err)
{
    struct secret_note note = {0};
    int code = read_note(store, SECRET_NOTE, &secret_schema, room, &note, err);

    *secret = note.secret;
    return code;
}

int embedded_drop_secret(struct store *store, struct error *err)
{
    return store_delete_note(store, NOTES_CLUSTER, SECRET_NOTE, err);
}
