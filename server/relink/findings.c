#include "server/relink/findings.h"

#include <string.h>

#include "tarn/base/bytes.h"
#include "tarn/store.h"

/* Each note's key starts with one of these. Only this process reads them, so plain structs are kept as they
 * lie in memory. */
#define ALL_NOTES "relink/"
#define DAMAGED SLICE(ALL_NOTES "d") /* a damaged_head, and the record's name */
#define WANTED SLICE(ALL_NOTES "w")  /* an origin */
#define SHARDS SLICE(ALL_NOTES "s")  /* a shard_name -> the header */
#define TABLES SLICE(ALL_NOTES "t")  /* a blob's id */
#define MEMBERS SLICE(ALL_NOTES "m") /* an origin, and a found_member */

struct damaged_head {
    uint8_t is_object, bucket[8];
};

struct shard_name {
    uint8_t blob_id[16], index, expiry_us[8], drive[4], segment[8], offset[8];
};

static int put(struct findings *findings, struct slice list, struct slice head, struct slice tail,
               struct slice value, struct error *err)
{
    SCOPED(buffer) key = {0};

    buffer_add(&key, list);
    buffer_add(&key, head);
    buffer_add(&key, tail);
    return store_put_note(findings->store, NOTES_JOBS, buffer_slice(&key), value, false, err);
}

/* ---- Scanning ---- */

/* `name` is the key without its list's start. */
typedef int note_visitor(void *context, struct slice name, struct slice value, struct error *err);

struct note_scan {
    struct slice start;
    size_t list_bytes;
    note_visitor *visit;
    void *context;
    struct error failure;
};

static bool pass_note_on(struct slice key, struct slice value, void *context)
{
    struct note_scan *scan = context;
    struct error err;

    if (!slice_starts_with(key, scan->start))
        return false;
    if (scan->visit(scan->context, slice_skip(key, scan->list_bytes), value, &err) < 0)
        scan->failure = err;
    return scan->failure.code == 0;
}

static int each(struct findings *findings, struct slice list, struct slice prefix, note_visitor *visit,
                void *context, struct error *err)
{
    SCOPED(buffer) start = {0};

    buffer_add(&start, list);
    buffer_add(&start, prefix);

    struct note_scan scan = {buffer_slice(&start), list.size, visit, context, {0}};
    if (store_scan_notes(findings->store, NOTES_JOBS, scan.start, pass_note_on, &scan, err) < 0)
        return err->code;
    *err = scan.failure;
    return err->code;
}

static int delete_note(void *store, struct slice key, struct slice value, struct error *err)
{
    (void)value;
    return store_delete_note(store, NOTES_JOBS, key, err);
}

int findings_clear(struct findings *findings, struct error *err)
{
    findings->has_damage = false;
    return each(findings, (struct slice){0}, SLICE(ALL_NOTES), delete_note, findings->store, err);
}

int findings_open(struct findings *findings, struct cluster *cluster, struct error *err)
{
    struct store *stores[NODE_STORES_MAX];

    if (cluster_local_stores(cluster, stores) == 0)
        return error_set(err, ERR_CONFLICT, "this node has no store online: send this to one that has");
    findings->store = stores[0];
    return findings_clear(findings, err);
}

/* ---- Damage ---- */

int findings_add_damaged(struct findings *findings, const struct record_key *key, struct error *err)
{
    struct damaged_head head = {.is_object = key->kind == RECORD_OBJECT};

    store_be64(head.bucket, key->bucket);
    findings->has_damage = true;
    return put(findings, DAMAGED, slice_of(&head, sizeof head), key->name, (struct slice){0}, err);
}

struct key_visit {
    int (*visit)(void *context, const struct record_key *key, struct error *err);
    void *context;
};

static int pass_key_on(void *context, struct slice name, struct slice value, struct error *err)
{
    const struct key_visit *visit = context;
    const struct damaged_head *head = (const void *)name.data;
    struct record_key key = {load_be64(head->bucket), head->is_object ? RECORD_OBJECT : RECORD_PART,
                             slice_skip(name, sizeof *head)};

    (void)value;
    return visit->visit(visit->context, &key, err);
}

int findings_each_damaged(struct findings *findings,
                          int (*visit)(void *context, const struct record_key *key, struct error *err),
                          void *context, struct error *err)
{
    return each(findings, DAMAGED, (struct slice){0}, pass_key_on, &(struct key_visit){visit, context}, err);
}

int findings_want(struct findings *findings, const uint8_t origin[BLOB_LINEAGE_BYTES], struct error *err)
{
    return put(findings, WANTED, slice_of(origin, BLOB_LINEAGE_BYTES), (struct slice){0}, (struct slice){0},
               err);
}

int findings_is_wanted(struct findings *findings, const uint8_t origin[BLOB_LINEAGE_BYTES], struct error *err)
{
    SCOPED(buffer) key = {0};
    SCOPED(buffer) value = {0};

    buffer_add(&key, WANTED);
    buffer_add(&key, slice_of(origin, BLOB_LINEAGE_BYTES));
    if (store_get_note(findings->store, NOTES_JOBS, buffer_slice(&key), &value, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : err->code;
    return 1;
}

/* ---- Shards ---- */

int findings_add_shard(struct findings *findings, const struct found_shard *shard, struct error *err)
{
    struct shard_name name = {.index = (uint8_t)shard->header.index};
    struct slice id = slice_of(name.blob_id, sizeof name.blob_id);
    SCOPED(buffer) header = {0};

    memcpy(name.blob_id, shard->header.layout.id, sizeof name.blob_id);
    store_be64(name.expiry_us, shard->header.expiry_us);
    store_be32(name.drive, shard->place.drive);
    store_be64(name.segment, shard->place.segment);
    store_be64(name.offset, shard->place.offset);
    schema_encode(&shard_header_schema, &shard->header, &header);
    if (shard->header.layout.contiguous &&
        put(findings, TABLES, id, (struct slice){0}, (struct slice){0}, err) < 0)
        return err->code;
    return put(findings, SHARDS, slice_of(&name, sizeof name), (struct slice){0}, buffer_slice(&header), err);
}

struct collecting {
    struct arena *arena;
    void *list;
};

static int collect_shard(void *context, struct slice key, struct slice value, struct error *err)
{
    const struct collecting *collecting = context;
    const struct shard_name *name = (const void *)key.data;
    struct found_shards *shards = collecting->list;
    struct found_shard *shard = ARENA_PUSH(collecting->arena, shards);

    shard->place =
        (struct shard_location){load_be32(name->drive), load_be64(name->segment), load_be64(name->offset)};
    return schema_decode(&shard_header_schema, arena_copy(collecting->arena, value), collecting->arena,
                         &shard->header, err);
}

int findings_read_shards(struct findings *findings, struct slice id_prefix, struct arena *arena,
                         struct found_shards *out, struct error *err)
{
    *out = (struct found_shards){0};
    return each(findings, SHARDS, id_prefix, collect_shard, &(struct collecting){arena, out}, err);
}

/* ---- Tables ---- */

struct table_visit {
    int (*visit)(void *context, const uint8_t blob_id[16], struct error *err);
    void *context;
};

static int pass_table_on(void *context, struct slice name, struct slice value, struct error *err)
{
    const struct table_visit *visit = context;

    (void)value;
    return visit->visit(visit->context, name.data, err);
}

int findings_each_table(struct findings *findings,
                        int (*visit)(void *context, const uint8_t blob_id[16], struct error *err),
                        void *context, struct error *err)
{
    return each(findings, TABLES, (struct slice){0}, pass_table_on, &(struct table_visit){visit, context},
                err);
}

int findings_add_member(struct findings *findings, const struct found_member *member, struct error *err)
{
    return put(findings, MEMBERS, slice_of(member->member.origin, BLOB_LINEAGE_BYTES),
               slice_of(member, sizeof *member), (struct slice){0}, err);
}

static int collect_member(void *context, struct slice name, struct slice value, struct error *err)
{
    const struct collecting *collecting = context;
    struct found_members *members = collecting->list;

    (void)value;
    (void)err;
    memcpy(ARENA_PUSH(collecting->arena, members), name.data + BLOB_LINEAGE_BYTES, sizeof members->items[0]);
    return 0;
}

int findings_read_members(struct findings *findings, const uint8_t origin[BLOB_LINEAGE_BYTES],
                          struct arena *arena, struct found_members *out, struct error *err)
{
    *out = (struct found_members){0};
    return each(findings, MEMBERS, slice_of(origin, BLOB_LINEAGE_BYTES), collect_member,
                &(struct collecting){arena, out}, err);
}
