/* entries.c - the head, buckets and access keys, as fields. */
#include "server/catalog/entries.h"

#define FIRST_LEVEL_WITH_DIGEST 2

enum {
    STORAGE_PRESET = 1,
    STORAGE_INLINE_MAX = 2,
    STORAGE_COPIES_MAX = 3,
    STORAGE_K = 4,
    STORAGE_M = 5,
};

enum {
    HEAD_FEATURE_LEVEL = 1,
    HEAD_CLUSTER_ID = 2,
    HEAD_REVISION = 3,
    HEAD_NEXT_ID = 4,
    HEAD_SECRET_CHECK = 5,
    HEAD_EMBEDDED = 6,
    HEAD_DEFAULTS = 7,
    HEAD_TOPOLOGY_K = 8,
    HEAD_TOPOLOGY_M = 9,
    HEAD_HISTORY = 10,
    HEAD_DRAINS_CANCELLED = 11,
    HEAD_DIGEST = 12,
    HEAD_CHANGED = 13,
};

enum {
    BUCKET_FIELD_ID = 1,
    BUCKET_FIELD_NAME = 2,
    BUCKET_FIELD_OWNER = 3,
    BUCKET_FIELD_CREATED = 4,
    BUCKET_FIELD_STATE = 5,
    BUCKET_FIELD_DELETE_TOKEN = 6,
    BUCKET_FIELD_DELETE_MARKED = 7,
    BUCKET_FIELD_STORAGE = 8,
    BUCKET_FIELD_VERSIONING = 9,
    BUCKET_FIELD_QUOTA_BYTES = 10,
    BUCKET_FIELD_QUOTA_OBJECTS = 11,
    BUCKET_FIELD_LIFECYCLE_DAY = 12,
    BUCKET_FIELD_FIRST_DOCUMENT = 64,
};

enum {
    KEY_NAME = 1,
    KEY_ACCESS_KEY = 2,
    KEY_SECRET = 3,
    KEY_ADMIN = 4,
    KEY_CREATE_BUCKETS = 5,
    KEY_CREATED = 6,
    KEY_GRANT = 7,
};

enum {
    GRANT_BUCKET = 1,
    GRANT_PREFIX = 2,
    GRANT_READ = 3,
    GRANT_WRITE = 4,
};

static bool put_storage(struct buffer *out, uint32_t number, const struct storage_settings *settings)
{
    size_t mark = field_begin_nested(out, number);

    field_put_nonzero(out, STORAGE_PRESET, settings->preset);
    if (settings->has_inline_max)
        field_put_uint(out, STORAGE_INLINE_MAX, settings->inline_max);
    if (settings->has_copies_max)
        field_put_uint(out, STORAGE_COPIES_MAX, settings->copies_max);
    field_put_nonzero(out, STORAGE_K, settings->profile.k);
    field_put_nonzero(out, STORAGE_M, settings->profile.m);
    bool frozen = put_unknown(out, &settings->unknown);
    field_end_nested(out, mark);
    return frozen;
}

static uint32_t take_shard_count(struct field_reader *in)
{
    return (uint32_t)field_at_most(in, PROFILE_SHARDS_MAX);
}

static void take_storage(struct field_reader *outer, struct arena *arena, struct storage_settings *settings)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in)) {
        switch (in.number) {
        case STORAGE_PRESET:
            settings->preset = (enum preset)field_at_most(&in, PRESET_LATENCY);
            break;
        case STORAGE_INLINE_MAX:
            settings->has_inline_max = true;
            settings->inline_max = field_u64(&in);
            break;
        case STORAGE_COPIES_MAX:
            settings->has_copies_max = true;
            settings->copies_max = field_u64(&in);
            break;
        case STORAGE_K:
            settings->profile.k = take_shard_count(&in);
            break;
        case STORAGE_M:
            settings->profile.m = take_shard_count(&in);
            break;
        default:
            field_keep(&in, arena, &settings->unknown);
        }
    }
    outer->damaged |= in.damaged || settings->profile.k + settings->profile.m > PROFILE_SHARDS_MAX;
}

bool head_encode(const struct catalog *catalog, const struct sealing_keys *keys,
                 const struct entry_hash *digest, struct buffer *out)
{
    field_put_uint(out, HEAD_FEATURE_LEVEL, catalog->feature_level);
    field_put_bytes(out, HEAD_CLUSTER_ID, slice_of(catalog->cluster_id, sizeof catalog->cluster_id));
    field_put_uint(out, HEAD_REVISION, catalog->revision);
    field_put_uint(out, HEAD_NEXT_ID, catalog->next_id);
    field_put_bytes(out, HEAD_SECRET_CHECK, slice_of(keys->check, sizeof keys->check));
    field_put_nonzero(out, HEAD_EMBEDDED, catalog->embedded);
    bool frozen = put_storage(out, HEAD_DEFAULTS, &catalog->defaults);
    field_put_nonzero(out, HEAD_TOPOLOGY_K, catalog->topology_profile.k);
    field_put_nonzero(out, HEAD_TOPOLOGY_M, catalog->topology_profile.m);
    field_put_nonzero(out, HEAD_DRAINS_CANCELLED, catalog->drains_cancelled);
    size_t mark = field_begin_nested(out, HEAD_HISTORY);
    for (size_t i = 0; i < catalog->history.count; i++) {
        varint_put(out, catalog->history.items[i].revision);
        varint_put(out, catalog->history.items[i].change_id);
    }
    field_end_nested(out, mark);
    if (catalog->feature_level >= FIRST_LEVEL_WITH_DIGEST) {
        field_put_bytes(out, HEAD_DIGEST, slice_of(digest->bytes, sizeof digest->bytes));
        for (size_t i = 0; i < catalog->history.count; i++)
            field_put_bytes(out, HEAD_CHANGED, catalog->history.items[i].changed);
    }
    return put_unknown(out, &catalog->unknown) || frozen;
}

static void take_history(struct field_reader *in, struct catalog *catalog)
{
    struct slice rest = field_bytes(in);

    while (rest.size > 0 && !in->damaged) {
        struct catalog_stamp *stamp = ARENA_PUSH(&catalog->arena, &catalog->history);

        in->damaged = !varint_take(&rest, &stamp->revision) || !varint_take(&rest, &stamp->change_id);
    }
}

int head_decode(struct slice message, struct catalog *catalog, uint8_t secret_check[SECRET_CHECK_BYTES],
                struct error *err)
{
    struct field_reader in = field_read(message);
    size_t listed = 0;

    while (field_next(&in)) {
        switch (in.number) {
        case HEAD_FEATURE_LEVEL:
            catalog->feature_level = field_u32(&in);
            break;
        case HEAD_CLUSTER_ID:
            field_fixed(&in, catalog->cluster_id, sizeof catalog->cluster_id);
            break;
        case HEAD_REVISION:
            catalog->revision = field_u64(&in);
            break;
        case HEAD_NEXT_ID:
            catalog->next_id = field_u64(&in);
            break;
        case HEAD_SECRET_CHECK:
            field_fixed(&in, secret_check, SECRET_CHECK_BYTES);
            break;
        case HEAD_EMBEDDED:
            catalog->embedded = field_at_most(&in, 1);
            break;
        case HEAD_DEFAULTS:
            take_storage(&in, &catalog->arena, &catalog->defaults);
            break;
        case HEAD_TOPOLOGY_K:
            catalog->topology_profile.k = take_shard_count(&in);
            break;
        case HEAD_TOPOLOGY_M:
            catalog->topology_profile.m = take_shard_count(&in);
            break;
        case HEAD_DRAINS_CANCELLED:
            catalog->drains_cancelled = field_u32(&in);
            break;
        case HEAD_DIGEST:
            catalog->has_digest = true;
            field_fixed(&in, catalog->digest.bytes, sizeof catalog->digest.bytes);
            break;
        case HEAD_CHANGED:
            if (listed < catalog->history.count)
                catalog->history.items[listed++].changed = field_bytes(&in);
            break;
        case HEAD_HISTORY:
            take_history(&in, catalog);
            break;
        default:
            field_keep(&in, &catalog->arena, &catalog->unknown);
        }
    }
    /* The level comes first in the message, so it explains any field that a later version widened. */
    if (catalog->feature_level > FEATURE_LEVEL)
        return error_set(
            err, ERR_UNSUPPORTED,
            "the catalog has feature level %u, but this tarn knows only level %d: upgrade this node",
            catalog->feature_level, FEATURE_LEVEL);
    return field_finish(&in, "the catalog's head", err);
}

bool bucket_encode(const struct bucket_entry *bucket, struct buffer *out)
{
    field_put_uint(out, BUCKET_FIELD_ID, bucket->id);
    field_put_bytes(out, BUCKET_FIELD_NAME, bucket->name);
    field_put_nonempty(out, BUCKET_FIELD_OWNER, bucket->owner);
    field_put_nonzero(out, BUCKET_FIELD_CREATED, (uint64_t)bucket->created_ms);
    field_put_nonzero(out, BUCKET_FIELD_STATE, bucket->state);
    field_put_nonzero(out, BUCKET_FIELD_DELETE_TOKEN, bucket->delete_token);
    field_put_nonzero(out, BUCKET_FIELD_DELETE_MARKED, (uint64_t)bucket->delete_marked_ms);
    bool frozen = put_storage(out, BUCKET_FIELD_STORAGE, &bucket->storage);
    field_put_nonzero(out, BUCKET_FIELD_VERSIONING, bucket->versioning);
    field_put_nonzero(out, BUCKET_FIELD_QUOTA_BYTES, bucket->quota_bytes);
    field_put_nonzero(out, BUCKET_FIELD_QUOTA_OBJECTS, bucket->quota_objects);
    field_put_nonzero(out, BUCKET_FIELD_LIFECYCLE_DAY, (uint64_t)bucket->lifecycle_day_ms);
    for (uint32_t i = 0; i < BUCKET_DOCUMENTS; i++)
        field_put_nonempty(out, BUCKET_FIELD_FIRST_DOCUMENT + i, bucket->documents[i]);
    return put_unknown(out, &bucket->unknown) || frozen;
}

static void take_document(struct field_reader *in, struct arena *arena, struct bucket_entry *bucket)
{
    if (in->number >= BUCKET_FIELD_FIRST_DOCUMENT &&
        in->number - BUCKET_FIELD_FIRST_DOCUMENT < BUCKET_DOCUMENTS)
        bucket->documents[in->number - BUCKET_FIELD_FIRST_DOCUMENT] = field_bytes(in);
    else
        field_keep(in, arena, &bucket->unknown);
}

int bucket_decode(struct slice message, struct arena *arena, struct bucket_entry *bucket, struct error *err)
{
    struct field_reader in = field_read(message);

    while (field_next(&in)) {
        switch (in.number) {
        case BUCKET_FIELD_ID:
            bucket->id = field_u64(&in);
            break;
        case BUCKET_FIELD_NAME:
            bucket->name = field_bytes(&in);
            break;
        case BUCKET_FIELD_OWNER:
            bucket->owner = field_bytes(&in);
            break;
        case BUCKET_FIELD_CREATED:
            bucket->created_ms = (int64_t)field_u64(&in);
            break;
        case BUCKET_FIELD_STATE:
            bucket->state = (enum bucket_state)field_at_most(&in, BUCKET_DELETING);
            break;
        case BUCKET_FIELD_DELETE_TOKEN:
            bucket->delete_token = field_u64(&in);
            break;
        case BUCKET_FIELD_DELETE_MARKED:
            bucket->delete_marked_ms = (int64_t)field_u64(&in);
            break;
        case BUCKET_FIELD_STORAGE:
            take_storage(&in, arena, &bucket->storage);
            break;
        case BUCKET_FIELD_VERSIONING:
            bucket->versioning = (enum versioning)field_at_most(&in, VERSIONING_SUSPENDED);
            break;
        case BUCKET_FIELD_QUOTA_BYTES:
            bucket->quota_bytes = field_u64(&in);
            break;
        case BUCKET_FIELD_QUOTA_OBJECTS:
            bucket->quota_objects = field_u64(&in);
            break;
        case BUCKET_FIELD_LIFECYCLE_DAY:
            bucket->lifecycle_day_ms = (int64_t)field_at_most(&in, INT32_MAX);
            break;
        default:
            take_document(&in, arena, bucket);
        }
    }
    return field_finish(&in, "a bucket", err);
}

static bool put_grant(struct buffer *out, const struct key_grant *grant)
{
    size_t mark = field_begin_nested(out, KEY_GRANT);

    field_put_nonempty(out, GRANT_BUCKET, grant->bucket);
    field_put_nonempty(out, GRANT_PREFIX, grant->prefix);
    field_put_nonzero(out, GRANT_READ, grant->read);
    field_put_nonzero(out, GRANT_WRITE, grant->write);
    bool frozen = put_unknown(out, &grant->unknown);
    field_end_nested(out, mark);
    return frozen;
}

static void take_grant(struct field_reader *outer, struct arena *arena, struct key_grant *grant)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in)) {
        switch (in.number) {
        case GRANT_BUCKET:
            grant->bucket = field_bytes(&in);
            break;
        case GRANT_PREFIX:
            grant->prefix = field_bytes(&in);
            break;
        case GRANT_READ:
            grant->read = field_at_most(&in, 1);
            break;
        case GRANT_WRITE:
            grant->write = field_at_most(&in, 1);
            break;
        default:
            field_keep(&in, arena, &grant->unknown);
        }
    }
    outer->damaged |= in.damaged;
}

bool key_encode(const struct key_entry *key, const struct sealing_keys *keys, struct buffer *out)
{
    bool frozen = false;

    field_put_nonempty(out, KEY_NAME, key->name);
    field_put_bytes(out, KEY_ACCESS_KEY, key->access_key);
    size_t mark = field_begin_nested(out, KEY_SECRET);
    sealing_close(keys, key->access_key, key->secret, out);
    field_end_nested(out, mark);
    field_put_nonzero(out, KEY_ADMIN, key->admin);
    field_put_nonzero(out, KEY_CREATE_BUCKETS, key->create_buckets);
    field_put_nonzero(out, KEY_CREATED, (uint64_t)key->created_ms);
    for (size_t i = 0; i < key->grants.count; i++)
        frozen |= put_grant(out, &key->grants.items[i]);
    return put_unknown(out, &key->unknown) || frozen;
}

/* A key may have an arena to itself, which should be no larger than it needs. */
static void make_room_for_key(struct slice message, struct arena *arena, struct key_entry *key)
{
    struct field_reader in = field_read(message);
    size_t secret_bytes = 0;

    while (field_next(&in)) {
        key->grants.capacity += in.number == KEY_GRANT;
        if (in.number == KEY_SECRET)
            secret_bytes = field_bytes(&in).size;
    }
    arena_expect(arena, 2, key->grants.capacity * sizeof(struct key_grant) + secret_bytes);
    key->grants.items = ARENA_ARRAY(arena, struct key_grant, key->grants.capacity);
}

int key_decode(struct slice message, const struct sealing_keys *keys, struct arena *arena,
               struct key_entry *key, struct error *err)
{
    struct field_reader in = field_read(message);
    struct slice sealed_secret = {0};

    make_room_for_key(message, arena, key);
    while (field_next(&in)) {
        switch (in.number) {
        case KEY_NAME:
            key->name = field_bytes(&in);
            break;
        case KEY_ACCESS_KEY:
            key->access_key = field_bytes(&in);
            break;
        case KEY_SECRET:
            sealed_secret = field_bytes(&in);
            break;
        case KEY_ADMIN:
            key->admin = field_at_most(&in, 1);
            break;
        case KEY_CREATE_BUCKETS:
            key->create_buckets = field_at_most(&in, 1);
            break;
        case KEY_CREATED:
            key->created_ms = (int64_t)field_u64(&in);
            break;
        case KEY_GRANT:
            take_grant(&in, arena, ARENA_PUSH(arena, &key->grants));
            break;
        default:
            field_keep(&in, arena, &key->unknown);
        }
    }
    if (field_finish(&in, "an access key", err) < 0)
        return err->code;
    if (!sealing_open(keys, key->access_key, sealed_secret, arena, &key->secret))
        return error_set(err, ERR_CORRUPT, "the sealed secret of access key '%.*s' does not verify",
                         SLICE_ARGS(key->access_key));
    return 0;
}
