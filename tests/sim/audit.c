#include "tests/sim/audit.h"

#include <inttypes.h>

#include "metadata/store/row.h"
#include "server/drive/volume.h"
#include "server/object/history.h"
#include "tarn/base/bytes.h"
#include "tarn/base/hash.h"
#include "tests/sim/ledger.h"
#include "tests/sim/recovery_audit.h"
#include "tests/sim/storage.h"
#include "tests/sim/table.h"

#define DRIVE_IDS_MAX 1024

struct named_shard {
    uint32_t drive;
    const char *file;
    uint64_t offset;
    uint32_t value;
};

struct latest_row {
    struct slice key;
    struct ballot ballot;
    bool exists;
    VECTOR(struct named_shard) shards;
    uint32_t value; /* of the version that is being walked */
};

static struct arena forever;
static const char *drive_paths[DRIVE_IDS_MAX];
static bool excused[DRIVE_IDS_MAX];
static struct table pages;          /* by id */
static struct table rows_by_ballot; /* a hash of each */
static VECTOR(struct latest_row) latest_rows;

void audit_catalog(const struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->drives.count; i++) {
        const struct device_entry *drive = &catalog->drives.items[i];

        if (!drive_paths[drive->id])
            drive_paths[drive->id] = arena_string(&forever, drive->path);
    }
}

void audit_excuse_drive(uint32_t drive)
{
    excused[drive] = true;
}

void audit_page(struct slice key, struct slice bytes)
{
    struct slice id = slice_skip(key, key.size - sizeof(uint64_t));

    if (!table_get(&pages, id).data)
        table_set(&pages, id, bytes);
}

static int read_page(const struct page_source *source, uint64_t id, struct arena *arena, struct slice *out,
                     struct error *err)
{
    uint8_t key[sizeof id];

    (void)source;
    (void)arena;
    store_be64(key, id);
    *out = table_get(&pages, slice_of(key, sizeof key));
    return out->data ? 0 : error_set(err, ERR_CORRUPT, "no store ever had its page");
}

static int note_blob(void *context, uint32_t part, const struct blob *blob, struct error *err)
{
    struct latest_row *latest = context;

    (void)part;
    (void)err;
    for (const struct shard_location *at = blob->shards; at < blob->shards + blob_width(blob); at++)
        if (at->drive != 0 && drive_paths[at->drive])
            *VECTOR_PUSH(&latest->shards) =
                (struct named_shard){at->drive,
                                     arena_printf(&forever, "%s/" SEGMENTS_FOLDER "/%010" PRIu64,
                                                  drive_paths[at->drive], at->segment),
                                     at->offset, latest->value};
    return 0;
}

static int note_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    SCOPED(arena) arena = {0};

    (void)is_latest;
    ((struct latest_row *)context)->value = version->delete_marker ? 0 : value_of(&version->attributes);
    return body_visit_blobs(&(struct page_source){.read = read_page}, version, &arena, note_blob, context,
                            err) < 0
               ? err->code
               : 1;
}

static struct key *key_of(struct slice row_key)
{
    return ledger_find(row_key_parse(row_key).bucket, row_key_parse(row_key).name);
}

static void check_shards(const struct latest_row *latest, const char *cause)
{
    if (latest->shards.count == 0 || recovery_excuses_key(key_of(latest->key)))
        return;
    for (size_t i = 0; i < latest->shards.count; i++) {
        const struct named_shard *shard = &latest->shards.items[i];

        if (!excused[shard->drive] && (!disks_hold_block(shard->file, shard->offset) ||
                                       !disks_hold_block(shard->file, shard->offset + SHARD_HEADER_BYTES)))
            world_fail("a named shard is gone: '%.*s' names %s at %" PRIu64 ", and %s",
                       SLICE_ARGS(row_key_parse(latest->key).name), shard->file, shard->offset, cause);
    }
}

void audit_shards(const char *cause)
{
    for (size_t i = 0; i < latest_rows.count; i++)
        check_shards(&latest_rows.items[i], cause);
    recovery_audit_shards(cause);
}

static struct latest_row *latest_row_of(struct slice key)
{
    for (size_t i = 0; i < latest_rows.count; i++)
        if (slice_equal(latest_rows.items[i].key, key))
            return &latest_rows.items[i];
    struct latest_row *latest = VECTOR_PUSH(&latest_rows);
    latest->key = arena_copy(&forever, key);
    return latest;
}

static void note_object_row(struct latest_row *latest, const struct row *row, struct arena *arena)
{
    struct object_record record;
    struct error err;

    latest->shards.count = 0;
    if (object_record_decode(&row->record, arena, &record, &err) < 0 ||
        object_record_walk(&record, &(struct page_source){.read = read_page}, UINT64_MAX, note_version,
                           latest, &err) < 0)
        world_fail("a record is unreadable: %s", err.message);
    recovery_note_row(key_of(latest->key));
    for (size_t i = 0; i < latest->shards.count; i++) {
        const struct named_shard *shard = &latest->shards.items[i];

        recovery_note_shard(key_of(latest->key), shard->value, shard->file, shard->offset);
    }
    check_shards(latest, "it was not there when a store took the row");
}

static void check_one_row_per_ballot(struct slice key, const struct row *row)
{
    const uint64_t identity[] = {row->ballot.time_us, row->ballot.proposer, hash_bytes(0, key)};
    uint64_t hash = hash_bytes(0, row->encoded);
    struct slice earlier = table_get(&rows_by_ballot, slice_of(identity, sizeof identity));

    if (!earlier.data)
        table_set(&rows_by_ballot, slice_of(identity, sizeof identity), slice_of(&hash, sizeof hash));
    else if (!slice_equal(earlier, slice_of(&hash, sizeof hash)))
        world_fail("one ballot has two rows: %" PRIu64, row->ballot.time_us);
}

void audit_row(const char *store, struct slice key, struct slice old, struct slice row)
{
    SCOPED(arena) arena = {0};
    struct record_key parsed = row_key_parse(key);
    struct row before, after;
    struct error err;

    if (row_decode(old, &arena, &before, &err) < 0 || row_decode(row, &arena, &after, &err) < 0)
        world_fail("a row is unreadable: %s", err.message);
    world_note("%s: kind %d '%.*s' has ballot %" PRIu64 ".%04" PRIx64 "%s", store, parsed.kind,
               SLICE_ARGS(parsed.name), after.ballot.time_us, after.ballot.proposer >> 48,
               after.record.exists ? "" : ", no record");
    if (row_is_absent(&after))
        return;
    if (ballot_compare(after.ballot, before.ballot) < 0)
        world_fail("a store goes back to an earlier ballot: %s", store);
    check_one_row_per_ballot(key, &after);
    struct latest_row *latest = latest_row_of(key);
    if (ballot_compare(after.ballot, latest->ballot) <= 0)
        return;
    latest->ballot = after.ballot;
    latest->exists = after.record.exists;
    if (parsed.kind == RECORD_OBJECT)
        note_object_row(latest, &after, &arena);
}
