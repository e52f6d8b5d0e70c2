#include "metadata/store/membership.h"

#define MEMBERSHIP_FORMAT "TMEM"

static const struct field membership_fields[] = {
    FIELD(1, membership, store_id, .always = true),
    FIELD(2, membership, revision, .always = true),
    FIELD(3, membership, roles, .always = true),
    FIELD(4, membership, catalog, .always = true),
    FIELD(5, membership, move_id),
};
static SCHEMA(membership_schema, membership, membership_fields, "a store's membership");

int membership_read(struct kv *kv, struct membership *out, struct error *err)
{
    struct slice message;

    if (store_load_state(kv, MEMBERSHIP_FORMAT, &out->sealed, &message, err) < 0)
        return err->code;
    return schema_decode_more(&membership_schema, message, NULL, out, err);
}

int membership_load(struct store *store, struct membership *out, struct error *err)
{
    return membership_read(store->kv, out, err);
}

int membership_save(struct store *store, const struct membership *next, const struct entry_changes *changes,
                    struct error *err)
{
    SCOPED(buffer) message = {0};
    struct kv_batch *batch = kv_batch_new(store->kv);

    schema_encode(&membership_schema, next, &message);
    batch_switch_entries(batch, changes);
    store_put_state(batch, MEMBERSHIP_FORMAT, buffer_slice(&message));
    return store_commit(store, batch, true, err);
}

int store_load_id(struct store *store, uint32_t *out, struct error *err)
{
    SCOPED(membership) membership = {0};

    if (membership_load(store, &membership, err) < 0)
        return err->code;
    *out = membership.store_id;
    return 0;
}

int store_read_catalog(struct store *store, struct buffer *out, struct error *err)
{
    SCOPED(membership) membership = {0};

    if (store_use(store, err) < 0)
        return err->code;
    int status = membership_load(store, &membership, err);
    store_unuse(store);
    if (status < 0)
        return status;
    if (membership.catalog.size == 0)
        return error_set(err, ERR_NOT_FOUND, "the store in '%s' has no catalog yet", store->path);
    buffer_add(out, membership.catalog);
    return 0;
}
