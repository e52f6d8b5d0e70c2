/* blob_refs_swap.c - puts rebuilt blobs into a record in place of the ones that they were made from.
 *
 * A Complete that read a part just before its swap gives the object the old blob. That loses nothing: no
 * shard of an upload is reclaimed while it lasts, and the next survey repairs the object. */
#include <string.h>

#include "server/object/edit.h"
#include "server/object/extent_record.h"
#include "server/object/upload.h"
#include "tarn/blob_refs.h"

struct swapping {
    struct session *session;
    const struct blob_swap *swaps;
    size_t count;

    /* One run's. */
    struct arena *arena;
    bool *applied;
    bool changed;
    VECTOR(struct version_name) versions; /* that may hold one of the blobs */
};

static bool is_same_blob(const struct blob *a, const struct blob *b)
{
    if (memcmp(a->layout.id, b->layout.id, sizeof a->layout.id) != 0 || a->layout.k != b->layout.k ||
        a->layout.m != b->layout.m)
        return false;
    for (uint32_t i = 0; i < blob_width(a); i++)
        if (!shard_same_place(&a->shards[i], &b->shards[i]))
            return false;
    return true;
}

/* What is to take the blob's place, or NULL. */
static const struct blob *take_swap(struct swapping *swapping, const struct blob *blob)
{
    for (size_t i = 0; i < swapping->count; i++)
        if (is_same_blob(blob, &swapping->swaps[i].before)) {
            swapping->applied[i] = swapping->changed = true;
            return &swapping->swaps[i].after;
        }
    return NULL;
}

/* 1 if it replaced the part's blob, and corrected the count of its bytes; else 0. */
static int swap_blob(void *context, struct part *part, struct error *err)
{
    struct swapping *swapping = context;
    SCOPED(arena) scratch = {0};
    SCOPED(buffer) encoded = {0};
    struct blob blob;

    if (part->blob.size == 0)
        return 0;
    if (blob_decode(part->blob, &scratch, &blob, err) < 0)
        return err->code;

    const struct blob *after = take_swap(swapping, &blob);
    if (!after)
        return 0;
    blob_encode(after, &encoded);
    part->blob = arena_copy(swapping->arena, buffer_slice(&encoded));
    part->raw_bytes = blob_raw_bytes(after);
    return 1;
}

/* ---- A key's record ---- */

static int swap_in_version(struct swapping *swapping, struct object_edit *edit,
                           const struct version_name *name, struct error *err)
{
    struct version version;
    int found = object_record_find(&edit->record, &edit->pages, name, edit->arena, &version, err);

    if (found <= 0)
        return found;
    if (version.frozen_until_us != 0)
        return error_set(err, ERR_CONFLICT, "the object's blobs are moving into an extent");
    return edit_rewrite_body(edit, &version, swap_blob, swapping, err);
}

static int note_version(void *context, const struct version *version, bool is_latest, struct error *err)
{
    struct swapping *swapping = context;
    SCOPED(arena) scratch = {0};
    struct blob blob = {0};
    bool concerned = false;

    (void)is_latest;
    if (version->body == BODY_BLOB && blob_decode(version->blob, &scratch, &blob, err) < 0)
        return err->code;
    for (size_t i = 0; i < swapping->count && !concerned; i++)
        concerned =
            version->body == BODY_BLOB
                ? is_same_blob(&blob, &swapping->swaps[i].before)
                : version->upload.size > 0 && slice_equal(version->upload, swapping->swaps[i].owner.upload);
    if (concerned)
        *ARENA_PUSH(swapping->arena, &swapping->versions) = version->name;
    return 1;
}

static int swap_in_object(struct swapping *swapping, struct round *round, struct error *err)
{
    struct object_edit edit;

    if (edit_begin(&edit, &round->current, page_source_of_round(round), round->ballot.time_us, round->arena,
                   err) < 0 ||
        object_record_walk(&edit.record, &edit.pages, UINT64_MAX, note_version, swapping, err) < 0)
        return err->code;
    for (size_t i = 0; i < swapping->versions.count; i++)
        if (swap_in_version(swapping, &edit, &swapping->versions.items[i], err) < 0)
            return err->code;
    if (!swapping->changed)
        return ROUND_KEEP;
    if (edit_finish(&edit, &round->next, err) < 0)
        return err->code;
    for (size_t i = 0; i < edit.added.count; i++)
        *ARENA_PUSH(round->arena, &round->new_pages) = edit.added.items[i];
    return ROUND_WRITE;
}

/* ---- A part's record ---- */

static int refuse_frozen(struct error *err)
{
    return error_set(err, ERR_CONFLICT, "the upload is being completed");
}

static int swap_in_part(struct swapping *swapping, struct round *round, struct error *err)
{
    struct record_key upload_name = {round->key->bucket, RECORD_UPLOAD,
                                     upload_name_of_part(round->key->name)};
    struct part_record record;
    struct upload upload;

    if (upload_read(swapping->session, &upload_name, round->arena, &upload, err) < 0)
        return err->code;
    if (upload.state != UPLOAD_OPEN)
        return upload_is_settling(&upload) ? refuse_frozen(err) : ROUND_KEEP;
    if (part_record_decode(&round->current, round->arena, &record, err) < 0 ||
        part_record_check_understood(&record, err) < 0 || swap_blob(swapping, &record.part, err) < 0)
        return err->code;
    if (!swapping->changed)
        return ROUND_KEEP;
    return part_record_rewrite(&record, round);
}

/* ---- An extent's record ---- */

static int swap_in_extent(struct swapping *swapping, struct round *round, struct error *err)
{
    struct extent_edit edit;

    if (extent_edit_begin(&edit, round, err) < 0)
        return err->code;
    for (size_t page = 0; page < edit.extent.blob_pages.count && extent_is_open(&edit.extent); page++) {
        SCOPED(arena) scratch = {0};
        struct extent_blobs blobs = {0};
        bool changed = false;

        if (extent_page_read_blobs(&edit.pages, &edit.extent.blob_pages.items[page], &scratch, &blobs, err) <
            0)
            return err->code;
        for (size_t i = 0; i < blobs.count; i++) {
            const struct blob *after = take_swap(swapping, &blobs.items[i].blob);

            if (!after)
                continue;
            edit.extent.raw_bytes += blob_raw_bytes(after) - blob_raw_bytes(&blobs.items[i].blob);
            blobs.items[i].blob = *after;
            changed = true;
        }
        if (changed)
            extent_edit_replace_blobs(&edit, page, &blobs);
    }
    return swapping->changed ? extent_edit_finish(&edit, err) : ROUND_KEEP;
}

/* ---- The change ---- */

static int apply(struct round *round, void *argument, struct error *err)
{
    struct swapping swapping = *(const struct swapping *)argument;

    for (size_t i = 0; i < swapping.count; i++)
        if (round->ballot.time_us >= swapping.swaps[i].expiry_us)
            return error_set(err, ERR_TIMEOUT, "the rebuild took too long, and its shards have expired");
    swapping.arena = round->arena;
    swapping.applied = ARENA_ARRAY(round->arena, bool, swapping.count);
    round->outcome = swapping.applied;

    int verdict = round->key->kind == RECORD_PART     ? swap_in_part(&swapping, round, err)
                  : round->key->kind == RECORD_EXTENT ? swap_in_extent(&swapping, round, err)
                                                      : swap_in_object(&swapping, round, err);
    round->next.changed_us = round->current.changed_us;
    round->next.era = round->current.era;
    for (size_t i = 0; i < swapping.count && verdict == ROUND_WRITE; i++)
        if (blob_refs_check_open(swapping.session, &swapping.swaps[i].after, &swapping.swaps[i].before, err) <
            0)
            return err->code;
    return verdict;
}

int blob_refs_swap(struct session *session, const struct record_key *key, struct blob_swap *swaps,
                   size_t count, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct swapping swapping = {.session = session, .swaps = swaps, .count = count};
    struct change change = {.apply = apply, .argument = &swapping};
    void *applied = NULL;

    for (size_t i = 0; i < count; i++)
        swaps[i].applied = false;
    if (key->kind == RECORD_UPLOAD)
        return refuse_frozen(err);
    if (register_change(&session->caller, key, &change, &arena, &applied, err) < 0)
        return page_has_gone(err) ? page_error_unsettled(err) : err->code;
    for (size_t i = 0; i < count; i++)
        swaps[i].applied = ((const bool *)applied)[i];
    return 0;
}
