/* locate.c - finds bytes by their origin: in the blob that they were first written in, or in one whose table
 * lists them. Any of those has the same bytes, so the choice only decides how much else must change. */
#include <string.h>

#include "server/relink/linker.h"
#include "server/relink/search.h"

/* Where a part's blob goes in its upload's extent if no range tells its place. No object reaches this far. */
#define SPARE_OFFSET (UINT64_C(1) << 44)
#define SPARE_PART_BYTES (UINT64_C(1) << 33)

/* Some of an origin's bytes, in a home. */
struct offer {
    const struct home *home;
    struct known_extent *extent;
    struct extent_member member;
};

struct offers {
    struct offer *items;
    size_t count, capacity;
};

/* ---- Homes ---- */

/* X4: the extent that an orphan's proof would ask. */
static void find_extent_id(const struct found_blob *found, uint8_t out[EXTENT_ID_BYTES])
{
    const struct blob_owner *owner = &found->owner;

    if (owner->has_extent)
        memcpy(out, owner->extent, EXTENT_ID_BYTES);
    else
        memcpy(out, owner->upload.size == EXTENT_ID_BYTES ? owner->upload.data : found->blob.layout.id,
               EXTENT_ID_BYTES);
}

/* What the extent says of the blob is better than what the headers say, while it can be read. */
static int prefer_listed(struct linker *linker, struct home *home, struct error *err)
{
    struct known_extent *known = NULL;

    if (linker_extent(linker, home->extent, &known, err) < 0)
        return err->code;
    for (size_t i = 0; i < known->blobs.count; i++) {
        const struct blob *listed = &known->blobs.items[i].blob;

        if (memcmp(listed->layout.id, home->blob.layout.id, sizeof listed->layout.id) != 0)
            continue;
        int is_there = linker_blob_is_there(linker, known, i, err);
        home->is_listed = is_there > 0;
        if (home->is_listed)
            home->blob = *listed;
        return MIN(is_there, 0);
    }
    return 0;
}

/* A home whose blob has no shards cannot be read. */
static int find_home(struct linker *linker, const uint8_t blob_id[16], const struct home **out,
                     struct error *err)
{
    struct found_blob found;
    struct slice id = slice_of(blob_id, sizeof found.blob.layout.id);
    struct home *home = map_get(&linker->homes, id);

    *out = home;
    if (home)
        return 0;
    *out = home = ARENA_NEW(&linker->arena, struct home);
    int is_there = search_assemble(linker->pass, &linker->session, blob_id, &linker->arena, &found, err);
    if (is_there > 0) {
        *home = (struct home){.blob = found.blob, .owner = found.owner, .expiry_us = found.expiry_us};
        find_extent_id(&found, home->extent);
    }
    if (is_there < 0 || (is_there && prefer_listed(linker, home, err) < 0))
        return err->code;
    map_put(&linker->homes, id, home);
    return 0;
}

/* ---- Offers ---- */

static int add_offer(struct linker *linker, const struct home *home, struct extent_member member,
                     struct arena *arena, struct offers *offers, struct error *err)
{
    struct offer *offer = ARENA_PUSH(arena, offers);

    *offer = (struct offer){.home = home, .member = member};
    return linker_extent(linker, home->extent, &offer->extent, err);
}

/* An adopted blob lies at its offset in the object that it came from. */
static uint64_t offset_of_adopted(const struct home *home, const struct extent_range *lost)
{
    if (memcmp(home->extent, lost->extent, sizeof home->extent) == 0 && lost->offset >= lost->origin_offset)
        return lost->offset - lost->origin_offset;
    return home->owner.upload.size == 0 ? 0 : SPARE_OFFSET + home->owner.part * SPARE_PART_BYTES;
}

static int offer_first_blobs(struct linker *linker, const struct extent_range *lost, struct arena *arena,
                             struct offers *offers, struct error *err)
{
    const struct home *home = NULL, *previous = NULL;
    struct found_shards shards;

    if (findings_read_shards(&linker->pass->findings, slice_of(lost->origin, sizeof lost->origin), arena,
                             &shards, err) < 0)
        return err->code;
    for (size_t i = 0; i < shards.count; i++, previous = home) {
        if (find_home(linker, shards.items[i].header.layout.id, &home, err) < 0)
            return err->code;
        struct extent_member whole = {.size = home->blob.layout.stored_size,
                                      .offset = offset_of_adopted(home, lost)};
        if (home != previous && home->blob.shards && add_offer(linker, home, whole, arena, offers, err) < 0)
            return err->code;
    }
    return 0;
}

static int offer_members(struct linker *linker, const struct extent_range *lost, struct arena *arena,
                         struct offers *offers, struct error *err)
{
    struct found_members members;

    if (findings_read_members(&linker->pass->findings, lost->origin, arena, &members, err) < 0)
        return err->code;
    for (size_t i = 0; i < members.count; i++) {
        const struct home *home = NULL;

        if (find_home(linker, members.items[i].blob_id, &home, err) < 0 ||
            (home->blob.shards && add_offer(linker, home, members.items[i].member, arena, offers, err) < 0))
            return err->code;
    }
    return 0;
}

/* ---- Choosing ---- */

static bool has_byte(const struct offer *offer, uint64_t origin_offset)
{
    return offer->home && origin_offset >= offer->member.origin_offset &&
           origin_offset - offer->member.origin_offset < offer->member.size;
}

static int rank(const struct offer *offer, const struct extent_range *lost)
{
    return 2 * (offer->home->is_listed && extent_is_open(&offer->extent->extent)) +
           (memcmp(offer->home->extent, lost->extent, sizeof lost->extent) == 0);
}

/* Of equals the oldest wins, since a writer may still discard a new one. Counts those that have the byte. */
static struct offer *best_offer(const struct offers *offers, const struct extent_range *lost,
                                uint64_t origin_offset, size_t *count)
{
    struct offer *best = NULL;

    *count = 0;
    for (struct offer *offer = offers->items; offer < offers->items + offers->count; offer++) {
        if (!has_byte(offer, origin_offset))
            continue;
        int order = best ? rank(offer, lost) - rank(best, lost) : 1;
        if (order > 0 || (order == 0 && offer->home->expiry_us < best->home->expiry_us))
            best = offer;
        ++*count;
    }
    return best;
}

static int give_range(void *range, struct blob_range *out, struct error *err)
{
    (void)err;
    *out = *(const struct blob_range *)range;
    return 1;
}

/* 1 or 0. */
static int can_be_read(struct session *session, struct blob_range range, struct error *err)
{
    struct blob_reader *reader = NULL;
    struct slice bytes = {0};
    int status = blob_reader_new(session, give_range, &range, range.size, &reader, err);

    for (uint64_t read = 0; status == 0 && read < range.size; read += bytes.size)
        status = blob_reader_next(reader, &bytes, err);
    blob_reader_free(reader);
    return status == ERR_CORRUPT ? 0 : status < 0 ? status : 1;
}

/* Links as much of `rest` as one offer has, and takes that off it. 0 if none has its first byte. */
static int take_piece(struct linker *linker, const struct offers *offers, struct extent_range *rest,
                      struct referral referral, struct extent_range *piece, struct error *err)
{
    size_t count = 0;

    for (struct offer *offer; (offer = best_offer(offers, rest, rest->origin_offset, &count));
         offer->home = NULL) {
        uint64_t skipped = rest->origin_offset - offer->member.origin_offset;
        struct blob_range bytes = {&offer->home->blob, offer->member.position + skipped,
                                   MIN(rest->size, offer->member.size - skipped)};
        /* A blob that no record lists may never have been synced. */
        int is_whole = count == 1 || offer->home->is_listed ? 1 : can_be_read(&linker->session, bytes, err);

        if (is_whole < 0)
            return is_whole;
        if (!is_whole)
            continue;
        *piece = *rest;
        memcpy(piece->extent, offer->home->extent, sizeof piece->extent);
        piece->offset = referral.offset = offer->member.offset + skipped;
        piece->size = referral.size = bytes.size;
        linker_add(linker, offer->extent, (struct link){referral, offer->home, bytes.offset});
        rest->offset += bytes.size;
        rest->origin_offset += bytes.size;
        rest->size -= bytes.size;
        return 1;
    }
    return 0;
}

int locate_range(struct linker *linker, const struct extent_range *lost, struct referral referral,
                 struct arena *arena, struct extent_ranges *out, struct error *err)
{
    SCOPED(arena) scratch = {0};
    struct extent_range rest = *lost, piece;
    struct offers offers = {0};

    if (offer_first_blobs(linker, lost, &scratch, &offers, err) < 0 ||
        offer_members(linker, lost, &scratch, &offers, err) < 0)
        return err->code;
    while (rest.size > 0) {
        int found = take_piece(linker, &offers, &rest, referral, &piece, err);

        if (found <= 0)
            return found;
        *ARENA_PUSH(arena, out) = piece;
    }
    return 1;
}
