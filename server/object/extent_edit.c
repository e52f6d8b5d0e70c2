/* extent_edit.c - makes an extent's next record. Referrers lie in the order of their hashes, so that a key
 * enters by rewriting one page, and the row need not hold keys to say which. */
#include <stdlib.h>
#include <string.h>

#include "server/object/extent_record.h"

/* A page ends with the entry that takes it past about this many bytes. */
#define PAGE_BYTES_ENOUGH (128 * KIB)
#define NUMBER_BYTES 8

int extent_edit_begin(struct extent_edit *edit, struct round *round, struct error *err)
{
    *edit = (struct extent_edit){.round = round, .pages = page_source_of_round(round)};
    if (extent_decode(&round->current, round->arena, &edit->extent, err) < 0)
        return err->code;
    if (edit->extent.referrer_pages.count == 0)
        *ARENA_PUSH(round->arena, &edit->extent.referrer_pages) = (struct extent_page){0};
    edit->loaded = ARENA_ARRAY(round->arena, struct referrers *, edit->extent.referrer_pages.count);
    return 0;
}

static uint64_t add_page(struct extent_edit *edit, const struct schema *schema, const void *content)
{
    struct round *round = edit->round;
    struct page *page = ARENA_PUSH(round->arena, &round->new_pages);
    SCOPED(buffer) sealed = {0};

    schema_encode(schema, content, &sealed);
    *page = (struct page){page_new_id(), arena_copy(round->arena, buffer_slice(&sealed))};
    return page->id;
}

/* ---- Blobs ---- */

static struct extent_page add_page_of_blobs(struct extent_edit *edit, struct extent_blob *blobs, size_t count)
{
    struct extent_page page = {
        .id = add_page(edit, &extent_blobs_schema, &(struct extent_blobs){blobs, count, count}),
        .start = UINT64_MAX,
        .count = count};

    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < blobs[i].spans.count; j++) {
            page.start = MIN(page.start, blobs[i].spans.items[j].offset);
            page.end = MAX(page.end, blobs[i].spans.items[j].offset + blobs[i].spans.items[j].size);
        }
    return page;
}

void extent_edit_replace_blobs(struct extent_edit *edit, size_t page, const struct extent_blobs *blobs)
{
    edit->extent.blob_pages.items[page] = add_page_of_blobs(edit, blobs->items, blobs->count);
}

/* Gives the blob spans of its own, in which neighbours are joined. False if they are not sound. */
static bool join_spans(struct extent_blob *blob, struct arena *arena)
{
    struct extent_blob given = *blob;
    uint64_t size = blob->blob.layout.stored_size;

    memset(&blob->spans, 0, sizeof blob->spans);
    for (size_t i = 0; i < given.spans.count; i++) {
        const struct extent_span *span = &given.spans.items[i];
        struct extent_span *last = i > 0 ? &blob->spans.items[blob->spans.count - 1] : NULL;

        if (span->size == 0 || span->position > size || span->size > size - span->position ||
            (last && span->offset < last->offset + last->size))
            return false;
        if (last && span->offset == last->offset + last->size &&
            span->position == last->position + last->size)
            last->size += span->size;
        else
            *ARENA_PUSH(arena, &blob->spans) = *span;
    }
    return given.spans.count > 0;
}

static int compare_blobs(const void *left, const void *right)
{
    uint64_t a = ((const struct extent_blob *)left)->spans.items[0].offset;
    uint64_t b = ((const struct extent_blob *)right)->spans.items[0].offset;

    return (a > b) - (a < b);
}

static void put_pages_of_blobs(struct extent_edit *edit, struct extent_blob *blobs, size_t count)
{
    qsort(blobs, count, sizeof blobs[0], compare_blobs);
    edit->extent.blob_pages = (struct extent_pages){0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t bytes = 0;
             end < count && end - first < extent_limits.blobs_per_page && bytes < PAGE_BYTES_ENOUGH; end++)
            bytes += blobs[end].spans.count * 3 * NUMBER_BYTES;

        struct extent_page page = add_page_of_blobs(edit, blobs + first, end - first);
        *ARENA_PUSH(edit->round->arena, &edit->extent.blob_pages) = page;
        edit->extent.end = MAX(edit->extent.end, page.end);
    }
}

int extent_edit_set_blobs(struct extent_edit *edit, const struct extent_blobs *blobs, struct error *err)
{
    struct arena *arena = edit->round->arena;
    struct extent_blob *own = ARENA_ARRAY(arena, struct extent_blob, blobs->count);
    struct extent *extent = &edit->extent;
    uint64_t spanned = 0;

    extent->held = (struct intervals){0};
    extent->raw_bytes = 0;
    for (size_t i = 0; i < blobs->count; i++) {
        own[i] = blobs->items[i];
        if (!join_spans(&own[i], arena))
            return error_set(err, ERR_INVALID, "an extent's spans do not fit their blob");
        for (size_t j = 0; j < own[i].spans.count; j++) {
            intervals_add(&extent->held, own[i].spans.items[j].offset, own[i].spans.items[j].size, arena);
            spanned += own[i].spans.items[j].size;
        }
        extent->raw_bytes += blob_raw_bytes(&own[i].blob);
    }
    intervals_normalize(&extent->held);
    if (intervals_size(&extent->held) != spanned)
        return error_set(err, ERR_INVALID, "two of an extent's spans overlap");
    put_pages_of_blobs(edit, own, blobs->count);
    return 0;
}

/* ---- Referrers ---- */

static int load_page(struct extent_edit *edit, size_t index, struct error *err)
{
    const struct extent_page *page = &edit->extent.referrer_pages.items[index];

    if (edit->loaded[index])
        return 0;
    edit->loaded[index] = ARENA_NEW(edit->round->arena, struct referrers);
    return page->count == 0
               ? 0
               : extent_page_read_referrers(&edit->pages, page, edit->round->arena, edit->loaded[index], err);
}

int extent_edit_referrer(struct extent_edit *edit, uint64_t bucket, struct slice key, struct referrer **out,
                         struct error *err)
{
    uint64_t hash = referrer_hash(bucket, key);
    size_t index = referrer_page_of(&edit->extent, hash);

    if (load_page(edit, index, err) < 0)
        return err->code;

    /* From the end, where keys that come in order are found at once. */
    struct referrers *page = edit->loaded[index];
    size_t at = page->count;
    for (; at > 0 && page->items[at - 1].hash >= hash; at--)
        if (page->items[at - 1].bucket == bucket && slice_equal(page->items[at - 1].key, key)) {
            *out = &page->items[at - 1];
            return 0;
        }
    *ARENA_PUSH(edit->round->arena, page) = (struct referrer){0};
    *out = &page->items[at];
    memmove(*out + 1, *out, (page->count - 1 - at) * sizeof **out);
    **out = (struct referrer){.bucket = bucket, .key = key, .hash = hash};
    return 0;
}

static bool lists_upload(const struct referrer *referrer, struct slice upload)
{
    for (size_t i = 0; i < referrer->uploads.count; i++)
        if (slice_equal(referrer->uploads.items[i], upload))
            return true;
    return false;
}

struct hashed_referral {
    uint64_t hash;
    const struct referral *referral;
};

static int compare_referrals(const void *left, const void *right)
{
    const struct hashed_referral *a = left, *b = right;

    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a->referral->offset > b->referral->offset) - (a->referral->offset < b->referral->offset);
}

static int enter_one(struct extent_edit *edit, const struct referral *referral, uint64_t expiry_us,
                     struct error *err)
{
    struct arena *arena = edit->round->arena;
    struct referrer *entry = NULL;

    if (extent_edit_referrer(edit, referral->bucket, referral->key, &entry, err) < 0)
        return err->code;

    bool listed = lists_upload(entry, referral->upload);
    if (listed && intervals_cover(&entry->ranges, referral->offset, referral->size))
        return 0;
    if (!listed && referral->upload.size > 0)
        *ARENA_PUSH(arena, &entry->uploads) = referral->upload;
    intervals_add(&entry->ranges, referral->offset, referral->size, arena);
    intervals_normalize(&entry->ranges);
    entry->expiry_us = MAX(entry->expiry_us + 1, expiry_us);
    return 1;
}

int extent_edit_enter(struct extent_edit *edit, const struct referrals *referrals, struct error *err)
{
    struct hashed_referral *sorted =
        ARENA_ARRAY(edit->round->arena, struct hashed_referral, referrals->count);
    uint64_t expiry_us = referrals_expiry_us(referrals, edit->round);
    int changed = 0;

    for (size_t i = 0; i < referrals->count; i++)
        sorted[i] = (struct hashed_referral){
            referrer_hash(referrals->items[i].bucket, referrals->items[i].key), &referrals->items[i]};
    qsort(sorted, referrals->count, sizeof sorted[0], compare_referrals);
    for (size_t i = 0; i < referrals->count && changed >= 0; i++) {
        int result = enter_one(edit, sorted[i].referral, expiry_us, err);

        changed = result < 0 ? result : changed | result;
    }
    return changed;
}

static size_t referrer_bytes(const struct referrer *referrer)
{
    return referrer->key.size + referrer->ranges.count * 2 * NUMBER_BYTES +
           referrer->uploads.count * UPLOAD_ID_BYTES;
}

/* In pages of equal length, so that the next key to enter does not split one again. */
static void put_pages_of_referrers(struct extent_edit *edit, struct referrers *list, struct extent_pages *out)
{
    struct referrer *items = list->items;
    size_t count = 0;

    for (size_t i = 0; i < list->count; i++)
        if (items[i].ranges.count > 0)
            items[count++] = items[i];

    size_t pages = (count + extent_limits.referrers_per_page - 1) / extent_limits.referrers_per_page;
    for (size_t first = 0, end = 0; first < count; first = end) {
        size_t bytes = referrer_bytes(&items[end++]);

        while (end < count && (items[end].hash == items[end - 1].hash ||
                               ((end - first) * pages < count && bytes < PAGE_BYTES_ENOUGH)))
            bytes += referrer_bytes(&items[end++]);

        uint64_t id = add_page(edit, &referrers_schema, &(struct referrers){items + first, end - first, 0});
        *ARENA_PUSH(edit->round->arena, out) =
            (struct extent_page){.id = id, .start = items[first].hash, .count = end - first};
    }
}

static uint64_t count_referrers(const struct extent_pages *pages)
{
    uint64_t count = 0;

    for (size_t i = 0; i < pages->count; i++)
        count += pages->items[i].count;
    return count;
}

/* Returns how many referrers there are. */
static uint64_t put_referrers(struct extent_edit *edit)
{
    struct extent_pages before = edit->extent.referrer_pages, *after = &edit->extent.referrer_pages;

    *after = (struct extent_pages){0};
    for (size_t i = 0; i < before.count; i++)
        if (edit->loaded[i])
            put_pages_of_referrers(edit, edit->loaded[i], after);
        else if (before.items[i].count > 0)
            *ARENA_PUSH(edit->round->arena, after) = before.items[i];
    return count_referrers(after);
}

/* ---- The next record ---- */

int extent_edit_finish(struct extent_edit *edit, struct error *err)
{
    struct round *round = edit->round;
    struct extent *extent = &edit->extent;
    uint64_t count_before = count_referrers(&extent->referrer_pages), referrer_count = put_referrers(edit);
    uint64_t *ids =
        ARENA_ARRAY(round->arena, uint64_t, extent->blob_pages.count + extent->referrer_pages.count);
    SCOPED(buffer) value = {0};

    if (referrer_count > MAX(extent_limits.referrers_max, count_before) && !edit->is_recovery)
        return error_set(err, ERR_TOO_LARGE, "an extent can have at most %zu referrers",
                         extent_limits.referrers_max);
    extent->exists = true;
    extent->closed = referrer_count == 0; /* X3 */
    if (extent->closed) {
        extent->expiry_us =
            MAX(extent->expiry_us, round->ballot.time_us + (uint64_t)extent_limits.closed_kept_ms * 1000);
        round->done = DUE_CONSOLIDATE;
    }
    schema_encode(&extent_schema, extent, &value);
    round->next = (struct record){
        .exists = true, .value = arena_copy(round->arena, buffer_slice(&value)), .page_ids = ids};
    for (size_t i = 0; i < extent->blob_pages.count; i++)
        ids[round->next.page_count++] = extent->blob_pages.items[i].id;
    for (size_t i = 0; i < extent->referrer_pages.count; i++)
        ids[round->next.page_count++] = extent->referrer_pages.items[i].id;
    round->next.eager_page = extent->blob_pages.count == 1 ? ids[0] : 0;
    if (!extent->closed)
        round->next.usage = (struct usage){{[USAGE_LIVE_OBJECTS] = 1,
                                            [USAGE_LIVE_BYTES] = intervals_size(&extent->held),
                                            [USAGE_RAW_BYTES] = extent->raw_bytes}};
    return ROUND_WRITE;
}
