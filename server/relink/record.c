/* record.c - follows the blobs and ranges of one key's or part's record to their bytes. */
#include <string.h>

#include "server/object/edit.h"
#include "server/object/upload.h"
#include "server/relink/linker.h"
#include "tarn/base/log.h"

/* A linker makes its links once it holds this much. */
#define LINKER_BYTES_MAX (2 * MIB)
/* In one round. */
#define CHANGES_MAX 4096

/* A part, or a body, whose bytes lie elsewhere. */
struct part_change {
    struct version_name version;
    struct slice before; /* see describe */
    struct extent_ranges after;
};

struct walk {
    struct linker *linker;
    const struct record_key *key;
    bool mends;
    struct arena arena;
    struct referral referral; /* without a range */

    struct page_source pages;
    struct version_name version;
    bool is_damaged, is_lost;
    VECTOR(struct part_change) changes; /* by version */
};

static void walk_release(struct walk *walk)
{
    arena_release(&walk->arena);
}

static bool is_suspended(const struct walk *walk, const struct record_key *key)
{
    return register_partition(&walk->linker->session.caller, key)->reclaim_suspended;
}

/* What stands for the part's bytes, wherever their shards lie. */
static int describe(const struct part *part, struct buffer *out, struct error *err)
{
    SCOPED(arena) scratch = {0};
    struct blob blob;

    if (part->blob.size > 0 && blob_decode(part->blob, &scratch, &blob, err) < 0)
        return err->code;
    if (part->blob.size > 0)
        buffer_add(out, blob_lineage(blob.layout.id));
    for (size_t i = 0; i < part->ranges.count; i++)
        schema_encode(&extent_range_schema, &part->ranges.items[i], out);
    return 0;
}

/* ---- Following ---- */

/* The bytes are not where the record says. 1 if they were found, and `out` has their ranges. */
static int search_for(struct walk *walk, const struct extent_range *range, struct extent_ranges *out,
                      struct error *err)
{
    struct findings *findings = &walk->linker->pass->findings;

    walk->is_damaged = true;
    if (!walk->mends)
        return findings_want(findings, range->origin, err);
    int wanted = findings_is_wanted(findings, range->origin, err);
    if (wanted == 0)
        return error_set(err, ERR_UNAVAILABLE, "drives went away while the keys were checked: repeat this");
    int found =
        wanted < 0 ? wanted : locate_range(walk->linker, range, walk->referral, &walk->arena, out, err);
    walk->is_lost |= found == 0;
    return found;
}

/* Adds what is to stand for the range to `out`. 1 if that differs. */
static int follow_range(struct walk *walk, const struct extent_range *range, struct extent_ranges *out,
                        struct error *err)
{
    struct record_key extent_name = extent_key(range->extent);
    struct link link = {.referral = walk->referral};
    struct known_extent *extent = NULL;
    size_t first = out->count;
    int found = 0;

    if (is_suspended(walk, walk->key) || is_suspended(walk, &extent_name)) { /* L2 */
        if (linker_extent(walk->linker, range->extent, &extent, err) < 0)
            return err->code;
        int holds = linker_holds(walk->linker, extent, range->offset, range->size, err);
        link.referral.offset = range->offset;
        link.referral.size = range->size;
        /* Also if the blob cannot be read now: its drives may return. */
        if (intervals_cover(&extent->extent.held, range->offset, range->size))
            linker_add(walk->linker, extent, link);
        found = holds == 0 ? search_for(walk, range, out, err) : MIN(holds, 0);
    }
    for (size_t i = first; found > 0 && i < out->count; i++) {
        const struct extent_range *piece = &out->items[i];

        if (memcmp(piece->extent, range->extent, sizeof piece->extent) != 0 ||
            piece->offset - piece->origin_offset != range->offset - range->origin_offset)
            return 1;
    }
    out->count = first;
    *ARENA_PUSH(&walk->arena, out) = *range;
    return MIN(found, 0);
}

/* 1 if the ranges in `out` are to stand for the blob. */
static int follow_blob(struct walk *walk, struct slice encoded, struct extent_ranges *out, struct error *err)
{
    struct linker *linker = walk->linker;
    SCOPED(arena) scratch = {0};
    struct blob blob;

    if (blob_decode(encoded, &scratch, &blob, err) < 0)
        return err->code;
    int is_there = pass_blob_is_there(linker->pass, &linker->session, &blob, err); /* L2 */
    if (is_there != 0)
        return MIN(is_there, 0);

    struct extent_range whole = {.size = blob.layout.stored_size};
    memcpy(whole.origin, blob.layout.id, sizeof whole.origin);
    return search_for(walk, &whole, out, err);
}

static int follow_part(void *context, const struct part *part, struct error *err)
{
    struct walk *walk = context;
    struct extent_ranges after = {0};
    SCOPED(buffer) before = {0};
    int changed = 0;

    if (walk->changes.count == CHANGES_MAX)
        return 0;
    if (arena_bytes(&walk->linker->arena) > LINKER_BYTES_MAX && linker_flush(walk->linker, err) < 0)
        return err->code;
    if (part->blob.size > 0 && is_suspended(walk, walk->key))
        changed = follow_blob(walk, part->blob, &after, err);
    for (size_t i = 0; i < part->ranges.count && changed >= 0; i++) {
        int differs = follow_range(walk, &part->ranges.items[i], &after, err);

        changed = differs < 0 ? differs : changed | differs;
    }
    if (changed <= 0)
        return changed;
    if (after.count > RANGES_MAX)
        return error_set(err, ERR_TOO_LARGE, "its bytes lie in too many pieces: delete it, and repeat this");
    if (describe(part, &before, err) < 0)
        return err->code;
    *ARENA_PUSH(&walk->arena, &walk->changes) =
        (struct part_change){walk->version, arena_copy(&walk->arena, buffer_slice(&before)), after};
    return 0;
}

static int follow_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct walk *walk = context;
    SCOPED(arena) scratch = {0};

    (void)is_latest;
    walk->version = version->name;
    if (body_visit_parts(&walk->pages, version, &scratch, follow_part, walk, err) < 0)
        return err->code;
    if (walk->changes.count == 0)
        arena_release(&walk->arena);
    return 1;
}

static int follow_object(struct walk *walk, const struct record *row, struct error *err)
{
    SCOPED(arena) scratch = {0};
    struct object_record record;

    if (object_record_decode(row, &scratch, &record, err) < 0 ||
        object_record_check_understood(&record, err) < 0)
        return err->code;
    return object_record_walk(&record, &walk->pages, UINT64_MAX, follow_version, walk, err);
}

/* An upload that was frozen before the re-forming is thawed, so only its parts count. */
static int follow_part_record(struct walk *walk, const struct record *row, struct error *err)
{
    struct record_key name = {walk->key->bucket, RECORD_UPLOAD, upload_name_of_part(walk->key->name)};
    SCOPED(arena) scratch = {0};
    struct part_record record;
    struct upload upload;

    if (part_record_decode(row, &scratch, &record, err) < 0 ||
        part_record_check_understood(&record, err) < 0 ||
        upload_read(&walk->linker->session, &name, &scratch, &upload, err) < 0)
        return err->code;
    return upload_has_ended(&upload) ? 0 : follow_part(walk, &record.part, err);
}

/* `row` is NULL to read it. */
static int follow_record(struct walk *walk, const struct record *row, struct error *err)
{
    struct session *session = &walk->linker->session;

    for (int i = 0; i < REREADS_MAX; i++, row = NULL) {
        SCOPED(arena) arena = {0};
        struct record fresh;

        if (!row && register_read(&session->caller, walk->key, 0, &arena, &fresh, err) < 0)
            return err->code;
        row = row ? row : &fresh;
        walk->pages = page_source_of_read(session, walk->key, row);
        memset(&walk->changes, 0, sizeof walk->changes);
        if ((walk->key->kind == RECORD_PART ? follow_part_record : follow_object)(walk, row, err) >= 0)
            return 0;
        if (err->code == ERR_CORRUPT) {
            walk->is_damaged = walk->is_lost = true;
            return 0;
        }
        if (!page_has_gone(err))
            return error_wrap(err, "cannot follow '%.*s' to its bytes", SLICE_ARGS(walk->referral.key));
    }
    return page_error_unsettled(err);
}

/* ---- Changing the record ---- */

struct rewriting {
    struct map changes; /* by what they were made for */
    struct profile profile;
    bool has_blobs;
};

static void rewriting_release(struct rewriting *rewriting)
{
    map_release(&rewriting->changes);
}

static int rewrite_part(void *context, struct part *part, struct error *err)
{
    struct rewriting *rewriting = context;
    SCOPED(buffer) before = {0};

    if (describe(part, &before, err) < 0)
        return err->code;
    const struct part_change *change = map_get(&rewriting->changes, buffer_slice(&before));
    if (!change) {
        rewriting->has_blobs |= part->blob.size > 0;
        return 0;
    }
    if (part->blob.size > 0)
        part->raw_bytes = ranges_raw_bytes(rewriting->profile, part->info.size);
    part->blob = (struct slice){0};
    part->ranges = change->after;
    return 1;
}

static int rewrite_version(struct object_edit *edit, const struct version_name *name,
                           struct rewriting *rewriting, struct error *err)
{
    struct version version;
    int found = object_record_find(&edit->record, &edit->pages, name, edit->arena, &version, err);

    rewriting->has_blobs = false;
    int changed = found <= 0 ? found : edit_rewrite_body(edit, &version, rewrite_part, rewriting, err);
    if (changed <= 0 || version.frozen_until_us == 0 || rewriting->has_blobs)
        return changed;
    version.frozen_until_us = 0;
    return edit_replace(edit, &version, err);
}

static int rewrite_object(const struct walk *walk, struct rewriting *rewriting, struct round *round,
                          struct error *err)
{
    const struct part_change *changes = walk->changes.items;
    struct object_edit edit;

    if (edit_begin(&edit, &round->current, page_source_of_round(round), round->ballot.time_us, round->arena,
                   err) < 0)
        return err->code;
    for (size_t i = 0; i < walk->changes.count; i++)
        if ((i == 0 || changes[i].version.order != changes[i - 1].version.order) &&
            rewrite_version(&edit, &changes[i].version, rewriting, err) < 0)
            return err->code;
    if (!edit.changed)
        return ROUND_KEEP;
    if (edit_finish(&edit, &round->next, err) < 0)
        return err->code;
    for (size_t i = 0; i < edit.added.count; i++)
        *ARENA_PUSH(round->arena, &round->new_pages) = edit.added.items[i];
    return ROUND_WRITE;
}

static int rewrite_part_record(struct rewriting *rewriting, struct round *round, struct error *err)
{
    struct part_record record;

    if (part_record_decode(&round->current, round->arena, &record, err) < 0 ||
        part_record_check_understood(&record, err) < 0)
        return err->code;
    int changed = rewrite_part(rewriting, &record.part, err);
    if (changed <= 0)
        return changed;
    return part_record_rewrite(&record, round);
}

/* The entries have no expiry to keep to, since none leaves while pass_check_round holds. The content keeps
 * its time, so that a later backup can still be restored over it. */
static int rewrite_record(struct round *round, void *argument, struct error *err)
{
    const struct walk *walk = argument;
    const struct catalog *catalog = walk->linker->session.catalog;
    const struct bucket_entry *bucket = catalog_bucket_by_id(catalog, round->key->bucket);
    SCOPED(rewriting) rewriting = {0};

    if (!bucket)
        return ROUND_KEEP;
    rewriting.profile = catalog_storage_rules(catalog, &bucket->storage).profile;
    for (size_t i = 0; i < walk->changes.count; i++)
        map_put(&rewriting.changes, walk->changes.items[i].before, &walk->changes.items[i]);

    int verdict = round->key->kind == RECORD_PART ? rewrite_part_record(&rewriting, round, err)
                                                  : rewrite_object(walk, &rewriting, round, err);
    round->next.changed_us = round->current.changed_us;
    round->next.era = round->current.era;
    round->outcome = verdict == ROUND_WRITE ? argument : NULL;
    return verdict == ROUND_WRITE && pass_check_round(walk->linker->pass, round, err) < 0 ? err->code
                                                                                          : verdict;
}

/* ---- The two visits ---- */

static int find_referral(const struct record_key *key, struct arena *arena, struct referral *out,
                         struct error *err)
{
    struct blob_owner owner = {.key = key->name};

    if (key->kind == RECORD_PART &&
        upload_owner(&(struct record_key){key->bucket, RECORD_UPLOAD, upload_name_of_part(key->name)}, arena,
                     &owner, err) < 0)
        return err->code;
    *out = (struct referral){.bucket = key->bucket, .key = owner.key, .upload = owner.upload};
    return 0;
}

static int check_record(struct linker *linker, const struct record_key *key, const struct record *row,
                        struct error *err)
{
    struct findings *findings = &linker->pass->findings;
    SCOPED(walk) walk = {.linker = linker, .key = key};
    SCOPED(arena) arena = {0};

    if (find_referral(key, &arena, &walk.referral, err) < 0 || follow_record(&walk, row, err) < 0)
        return err->code;
    if (!walk.is_damaged)
        return 0;
    /* A part may become the object's before it is mended. */
    struct record_key object = object_key(key->bucket, walk.referral.key);
    return findings_add_damaged(findings, key, err) < 0 ? err->code
                                                        : findings_add_damaged(findings, &object, err);
}

int records_check(struct linker *linker, const struct scanned *records, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (pass_check(linker->pass, err) < 0 ||
            check_record(linker, &records[i].key, &records[i].row, err) < 0)
            return err->code;
    if (linker_flush(linker, err) < 0)
        return err->code;
    pass_count(linker->pass, RELINK_RECORDS, count);
    return 0;
}

static void report_lost(const struct walk *walk)
{
    struct relink_pass *pass = walk->linker->pass;
    const struct bucket_entry *bucket =
        catalog_bucket_by_id(walk->linker->session.catalog, walk->key->bucket);
    bool is_upload = walk->key->kind == RECORD_PART;

    if (!bucket)
        return;
    log_warning("no drive that answers has the bytes of %s's3://%.*s/%.*s'", is_upload ? "a part for " : "",
                SLICE_ARGS(bucket->name), SLICE_ARGS(walk->referral.key));
    LOCK_SCOPE(&pass->lock);
    if (pass->report.counts[RELINK_LOST]++ < RELINK_LISTED_MAX)
        *ARENA_PUSH(&pass->arena, &pass->report.lost) =
            (struct unresolved_key){bucket->id, arena_copy(&pass->arena, walk->referral.key), is_upload};
}

/* 1 if the record had what the walk saw. The links come first, as in X1. */
static int make_changes(struct walk *walk, struct error *err)
{
    struct change change = {.apply = rewrite_record, .argument = walk};
    SCOPED(arena) arena = {0};
    void *written = NULL;

    if (walk->changes.count == 0)
        return 1;
    if (linker_flush(walk->linker, err) < 0 ||
        register_change(&walk->linker->session.caller, walk->key, &change, &arena, &written, err) < 0)
        return page_has_gone(err) ? page_error_unsettled(err) : err->code;
    memset(&walk->changes, 0, sizeof walk->changes);
    arena_release(&walk->arena);
    return written != NULL;
}

/* Until nothing is left to change: a round misses a part that was changed meanwhile. */
static int finish_record(struct walk *walk, struct error *err)
{
    for (int misses = 0; misses < REREADS_MAX;) {
        if (bucket_is_gone(walk->linker->session.catalog, walk->key->bucket))
            return 0;
        if (pass_check(walk->linker->pass, err) < 0 || follow_record(walk, NULL, err) < 0)
            return err->code;
        if (walk->changes.count == 0)
            return 0;
        int made = make_changes(walk, err);
        if (made < 0)
            return made;
        misses += !made;
    }
    return page_error_unsettled(err);
}

/* As many as it can at a time, so that they share the rounds on their extents. */
static int mend_together(struct walk *walks, size_t count, struct error *err)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t bytes = 0; end < count && bytes < LINKER_BYTES_MAX;
             bytes += arena_bytes(&walks[end++].arena))
            if (pass_check(walks->linker->pass, err) < 0 || follow_record(&walks[end], NULL, err) < 0)
                return err->code;
        if (linker_flush(walks->linker, err) < 0)
            return err->code;
        for (size_t i = first; i < end; i++)
            if (make_changes(&walks[i], err) < 0)
                return err->code;
    }
    for (size_t i = 0; i < count; i++)
        if (finish_record(&walks[i], err) < 0)
            return err->code;
    return linker_flush(walks->linker, err);
}

int records_mend(struct linker *linker, const struct scanned *records, size_t count, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct walk *walks = ARENA_ARRAY(&arena, struct walk, count);

    for (size_t i = 0; i < count; i++) {
        walks[i] = (struct walk){.linker = linker, .key = &records[i].key, .mends = true};
        if (find_referral(walks[i].key, &arena, &walks[i].referral, err) < 0)
            return err->code;
    }
    int status = mend_together(walks, count, err);
    for (size_t i = 0; i < count; i++) {
        if (status == 0 && walks[i].is_lost)
            report_lost(&walks[i]);
        else if (status == 0)
            pass_count(linker->pass, RELINK_FOUND, walks[i].is_damaged);
        walk_release(&walks[i]);
    }
    return status;
}
