/* rebuild.c - makes a store from a copy of its journal, and keeps what a recovery asks of any store. */
#include <stdlib.h>

#include "metadata/store/changes.h"
#include "metadata/store/membership.h"

#define ROWS_PER_BATCH 4096
#define KEYS_END SLICE("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff")
#define RECOVERY_FORMAT "TREC"

struct store_rebuild {
    char *path;
    struct store_identity identity;
    struct kv *kv;
};

/* Of a scan that writes. */
struct rewriting {
    struct kv *kv;
    struct kv_batch *batch;
    enum kv_family family;
    uint32_t partition_count;
    uint64_t visits;
    int status;
    struct error *err;
};

static bool go_on(struct rewriting *rewriting)
{
    if (++rewriting->visits % ROWS_PER_BATCH == 0) {
        rewriting->status = kv_batch_commit(rewriting->batch, false, rewriting->err);
        rewriting->batch = kv_batch_new(rewriting->kv);
    }
    return rewriting->status == 0;
}

static int rewrite(struct rewriting *rewriting, kv_visitor *visit, struct error *err)
{
    rewriting->batch = kv_batch_new(rewriting->kv);
    rewriting->err = err;
    int scanned = kv_scan(rewriting->kv, rewriting->family, SLICE(""), KEYS_END, visit, rewriting, err);

    if (kv_batch_commit(rewriting->batch, false, err) < 0 || scanned < 0 || rewriting->status < 0)
        return err->code;
    return 0;
}

/* ---- Rebuilding ---- */

static bool delete_entry(struct slice key, struct slice value, void *context)
{
    struct rewriting *rewriting = context;

    (void)value;
    kv_batch_delete(rewriting->batch, rewriting->family, key);
    return go_on(rewriting);
}

int store_rebuild_begin(const char *path, const struct store_identity *identity, size_t cache_bytes,
                        struct store_rebuild **out, struct error *err)
{
    struct kv *kv;

    if (store_begin_format(path, identity, cache_bytes, &kv, err) < 0)
        return err->code;
    /* An attempt that was cut short may have been for another store. */
    for (enum kv_family family = 0; family < KV_FAMILIES; family++)
        if (rewrite(&(struct rewriting){.kv = kv, .family = family}, delete_entry, err) < 0) {
            kv_close(kv);
            return err->code;
        }
    *out = NEW(struct store_rebuild);
    **out = (struct store_rebuild){memory_string(slice_from(path)), *identity, kv};
    return 0;
}

int store_rebuild_apply(struct store_rebuild *rebuild, struct slice changes, struct error *err)
{
    struct kv_batch *batch = kv_batch_new(rebuild->kv);

    for (struct kv_change change; changes_take(&changes, &change);)
        if (change.deletes)
            kv_batch_delete(batch, change.family, change.key);
        else
            kv_batch_put(batch, change.family, change.key, change.value);
    if (kv_batch_commit(batch, false, err) < 0)
        return err->code;
    return changes.size == 0 ? 0
                             : error_set(err, ERR_UNSUPPORTED, "the journal holds an unknown kind of change");
}

static bool count_row(struct slice key, struct slice value, void *context)
{
    struct rewriting *rewriting = context;
    SCOPED(arena) arena = {0};
    struct row row;

    rewriting->status = store_decode_row(value, &arena, &row, rewriting->err);
    if (rewriting->status < 0)
        return false;
    batch_count_usage(rewriting->batch, key, row_key_partition(key, rewriting->partition_count),
                      &(struct usage){0}, &row.record.usage);
    return go_on(rewriting);
}

static int mark_as_forgotten(const struct store_rebuild *rebuild, uint32_t id, struct error *err)
{
    SCOPED(buffer) ignored = {0};
    SCOPED(buffer) slot = {0};
    struct kv_marks *marks = NULL;

    mark_put(
        &slot,
        &(struct mark){.folder = load_le64(rebuild->identity.uuid), .store = id, .count = UNREACHABLE_COUNT});
    bool failed = kv_marks_open(rebuild->path, &marks, &ignored, err) < 0 ||
                  kv_marks_write(marks, 0, buffer_slice(&slot), err) < 0 || kv_marks_sync(marks, err) < 0;
    kv_marks_close(marks);
    return failed ? err->code : 0;
}

int store_rebuild_finish(struct store_rebuild *rebuild, struct journal_position position, uint64_t *rows,
                         struct error *err)
{
    SCOPED(membership) membership = {0};
    struct rewriting counting = {.kv = rebuild->kv, .family = KV_ROWS_AND_SHELF};

    if (membership_read(rebuild->kv, &membership, err) < 0)
        return err->code;
    counting.partition_count = (uint32_t)membership.roles.size;
    if (counting.partition_count == 0)
        return error_set(err, ERR_CORRUPT, "the journal does not say which partitions its store had");
    if (rewrite(&counting, count_row, err) < 0)
        return err->code;
    struct kv_batch *batch = kv_batch_new(rebuild->kv);
    count_in_batch(batch, position.count);
    if (kv_batch_commit(batch, true, err) < 0 ||
        mark_as_forgotten(rebuild, membership.store_id, err) < 0) /* J7 */
        return err->code;
    kv_close(rebuild->kv);
    rebuild->kv = NULL;
    *rows = counting.visits;
    return kv_folder_finish_format(rebuild->path, err);
}

void store_rebuild_free(struct store_rebuild *rebuild)
{
    if (!rebuild)
        return;
    kv_close(rebuild->kv);
    free(rebuild->path);
    free(rebuild);
}

/* ---- The positions of other stores ---- */

int store_note_position(struct store *store, struct journal_position position, struct error *err)
{
    LOCK_SCOPE(&store->bounds);
    SCOPED(buffer) old = {0};
    uint8_t key[4], count[8];
    struct slice value = slice_of(count, sizeof count);

    store_be32(key, position.store);
    store_le64(count, position.count);
    if (note_load(store->kv, SPACE_POSITIONS, slice_of(key, sizeof key), &old, err) < 0)
        return err->code;
    if (old.size == sizeof count && load_le64(old.data) >= position.count)
        return 0;
    struct kv_batch *batch = kv_batch_new(store->kv);
    batch_write_note(batch, SPACE_POSITIONS, slice_of(key, sizeof key), &value);
    return store_commit(store, batch, false, err);
}

/* ---- Taking part in a recovery ---- */

struct listing {
    struct arena *arena;
    struct store_remains *remains;
};

static bool list_position(struct slice key, struct slice value, void *context)
{
    struct listing *listing = context;

    if (key.size == 1 + 4 && value.size == 8)
        *ARENA_PUSH(listing->arena, &listing->remains->noted) =
            (struct journal_position){load_be32(key.data + 1), load_le64(value.data)};
    return true;
}

void store_describe(struct store *store, struct store_remains *out)
{
    *out = (struct store_remains){.position = {store->id, store->count},
                                  .forgotten = store_has_forgotten(store),
                                  .ceiling_us = store->ceiling_us};
    memcpy(out->uuid, store->identity.uuid, sizeof out->uuid);
}

static int enter_recovery(struct store *store, struct arena *arena, struct store_remains *out,
                          struct error *err)
{
    SCOPED(membership) membership = {0};
    SCOPED(buffer) message = {0};
    struct partition_set held = {0};
    const uint8_t from = SPACE_POSITIONS, end = SPACE_POSITIONS + 1;

    if (membership_load(store, &membership, err) < 0)
        return err->code;
    store_describe(store, out);
    for (uint32_t i = 0; i < membership.roles.size; i++)
        if (membership.roles.data[i] == ROLE_MEMBER || membership.roles.data[i] == ROLE_JOINING)
            partition_set_add(&held, i);
    memcpy(out->held, held.bits, sizeof out->held);
    if (kv_scan(store->kv, KV_NOTES, slice_of(&from, 1), slice_of(&end, 1), list_position,
                &(struct listing){arena, out}, err) < 0)
        return err->code;
    struct kv_batch *batch = kv_batch_new(store->kv);
    field_put_uint(&message, 1, membership.revision);
    store_put_state(batch, RECOVERY_FORMAT, buffer_slice(&message));
    return store_commit(store, batch, true, err);
}

int store_enter_recovery(struct store *store, struct arena *arena, struct store_remains *out,
                         struct error *err)
{
    if (store_use(store, err) < 0)
        return err->code;
    int status = enter_recovery(store, arena, out, err);
    store_unuse(store);
    return status;
}

int store_is_in_recovery(struct store *store, uint64_t revision, struct error *err)
{
    SCOPED(buffer) sealed = {0};
    struct slice message;

    if (store_load_state(store->kv, RECOVERY_FORMAT, &sealed, &message, err) < 0)
        return err->code;
    struct field_reader in = field_read(message);
    return field_next(&in) && field_u64(&in) == revision;
}
