#include "server/catalog/published.h"

#include <stdlib.h>
#include <string.h>

/* A change of more pieces than this is not listed in the history, to keep the head small. */
#define LISTED_PIECES_MAX 5

struct edition {
    struct catalog catalog; /* first */
    struct piece_set pieces;
    size_t excess, memory_bytes;
    atomic_size_t references;
};

static const struct edition *edition_of(const struct catalog *catalog)
{
    return (const struct edition *)catalog;
}

const struct catalog *edition_hold(const struct catalog *edition)
{
    atomic_fetch_add(&((struct edition *)edition)->references, 1);
    return edition;
}

void catalog_drop(const struct catalog *catalog)
{
    struct edition *edition = (struct edition *)catalog;

    if (edition && atomic_fetch_sub(&edition->references, 1) == 1) {
        catalog_release(&edition->catalog);
        piece_set_release(&edition->pieces);
        free(edition);
    }
}

size_t catalog_memory_bytes(const struct catalog *catalog)
{
    return edition_of(catalog)->memory_bytes;
}

const struct piece_set *edition_pieces(const struct catalog *edition)
{
    return &edition_of(edition)->pieces;
}

struct slice edition_head(const struct catalog *edition)
{
    return piece_set_find(edition_pieces(edition), SLICE(HEAD_PIECE))->sealed;
}

size_t edition_excess(const struct catalog *edition)
{
    return edition_of(edition)->excess;
}

void edition_bundle(const struct catalog *edition, struct buffer *out)
{
    SCOPED(pieces) all = {0};

    piece_set_difference(&(struct piece_set){0}, edition_pieces(edition), &all);
    pieces_bundle(&all, out);
}

/* ---- From pieces ---- */

static bool is_bucket_or_key(const struct shared_piece *piece)
{
    if (piece->decoded)
        return true;
    enum piece_kind kind = piece_kind_of(piece->name);
    return kind == PIECE_BUCKET || kind == PIECE_KEY;
}

static int decode_members(const struct piece_set *set, struct slice secret, struct catalog *out,
                          struct error *err)
{
    SCOPED(pieces) members = {0};

    for (size_t i = 0; i < set->list.count; i++)
        if (!is_bucket_or_key(set->list.items[i]))
            pieces_add(&members, set->list.items[i]->name, set->list.items[i]->sealed);
    return catalog_decode_pieces(&members, secret, out, err);
}

static size_t beyond(size_t size, size_t allowance)
{
    return size - MIN(size, allowance);
}

static int decode_shared(struct shared_piece *piece, const struct sealing_keys *keys, struct error *err)
{
    struct catalog_piece encoded = {.name = piece->name, .sealed = piece->sealed};

    if (piece_kind_of(piece->name) == PIECE_BUCKET) {
        if (piece_decode_bucket(&encoded, &piece->arena, &piece->bucket, err) < 0)
            return err->code;
        piece->excess = beyond(bucket_documents_bytes(&piece->bucket), BUCKET_ALLOWANCE_BYTES);
    } else {
        if (piece_decode_key(&encoded, keys, &piece->arena, &piece->key, err) < 0)
            return err->code;
        piece->excess = beyond(key_grants_bytes(&piece->key), KEY_ALLOWANCE_BYTES);
    }
    piece->decoded = true;
    return 0;
}

/* In the order of names the buckets come first, then the head, then the keys. */
static int list_buckets_and_keys(struct edition *edition, struct slice secret, struct error *err)
{
    struct catalog *catalog = &edition->catalog;
    const struct piece_set *set = &edition->pieces;
    const struct shared_piece *head = piece_set_find(set, SLICE(HEAD_PIECE));
    struct sealing_keys keys = catalog_sealing_keys(catalog, secret);
    size_t head_at = 0;

    while (set->list.items[head_at] != head)
        head_at++;
    catalog->buckets.items = ARENA_ARRAY(&catalog->arena, const struct bucket_entry *, head_at);
    catalog->keys.items = ARENA_ARRAY(&catalog->arena, const struct key_entry *, set->list.count - head_at);
    for (size_t i = 0; i < set->list.count; i++) {
        struct shared_piece *piece = set->list.items[i];

        if (!is_bucket_or_key(piece))
            continue;
        if (!piece->decoded && decode_shared(piece, &keys, err) < 0)
            return err->code;
        edition->excess += piece->excess;
        edition->memory_bytes += sizeof *piece + piece->sealed.size;
        if (i < head_at)
            catalog->buckets.items[catalog->buckets.count++] = &piece->bucket;
        else
            catalog->keys.items[catalog->keys.count++] = &piece->key;
        if (i > head_at)
            edition->memory_bytes += piece->key.grants.count * sizeof(struct key_grant);
    }
    return 0;
}

int edition_from_pieces(struct piece_set *pieces, struct slice secret, const struct catalog **out,
                        struct error *err)
{
    struct edition *edition = NEW(struct edition);
    HELD_CATALOG made = &edition->catalog;

    atomic_init(&edition->references, 1);
    edition->pieces = *pieces;
    *pieces = (struct piece_set){0};
    int code = decode_members(&edition->pieces, secret, &edition->catalog, err);
    if (code < 0 || (code = list_buckets_and_keys(edition, secret, err)) < 0 ||
        (code = catalog_check_whole(made, &edition->pieces.digest, err)) < 0)
        return code;
    *out = edition_hold(made);
    return 0;
}

int edition_decode(struct slice bundle, struct slice secret, const struct catalog **out, struct error *err)
{
    SCOPED(pieces) pieces = {0};
    SCOPED(piece_set) set = {0};
    int code = pieces_split(bundle, &pieces, err);

    if (code < 0)
        return code;
    for (size_t i = 0; i < pieces.list.count; i++)
        piece_set_put(&set, pieces.list.items[i].name, pieces.list.items[i].sealed);
    return edition_from_pieces(&set, secret, out, err);
}

/* ---- Drafts ---- */

int edition_draft(const struct catalog *edition, struct slice secret, struct catalog *out, struct error *err)
{
    int code = decode_members(edition_pieces(edition), secret, out, err);

    if (code < 0)
        return code;
    out->base = edition;
    out->buckets.count = edition->buckets.count;
    out->buckets.capacity = edition->buckets.count + 1;
    out->buckets.items = ARENA_ARRAY(&out->arena, const struct bucket_entry *, out->buckets.capacity);
    for (size_t i = 0; i < edition->buckets.count; i++)
        out->buckets.items[i] = edition->buckets.items[i];
    out->keys.count = edition->keys.count;
    out->keys.capacity = edition->keys.count + 1;
    out->keys.items = ARENA_ARRAY(&out->arena, const struct key_entry *, out->keys.capacity);
    for (size_t i = 0; i < edition->keys.count; i++)
        out->keys.items[i] = edition->keys.items[i];
    return 0;
}

/* A draft keeps the order of the entries that it shares with its base, so one pass finds the others: what the
 * base alone has goes into `before`, and what the draft alone has into `after`. */
#define SPLIT_OFF_SHARED(entries, is_shared, draft, arena, before, after)                      \
    do {                                                                                       \
        const struct catalog *base_ = (draft)->base;                                           \
        size_t at_ = 0;                                                                        \
                                                                                               \
        memset(&(before)->entries, 0, sizeof(before)->entries);                                \
        memset(&(after)->entries, 0, sizeof(after)->entries);                                  \
        for (size_t i_ = 0; i_ < (draft)->entries.count; i_++) {                               \
            __auto_type entry_ = (draft)->entries.items[i_];                                   \
            bool is_next_ = at_ < base_->entries.count && base_->entries.items[at_] == entry_; \
                                                                                               \
            if (!is_next_ && !is_shared((draft), entry_))                                      \
                *ARENA_PUSH((arena), &(after)->entries) = entry_;                              \
            else                                                                               \
                while (base_->entries.items[at_++] != entry_)                                  \
                    *ARENA_PUSH((arena), &(before)->entries) = base_->entries.items[at_ - 1];  \
        }                                                                                      \
        for (; at_ < base_->entries.count; at_++)                                              \
            *ARENA_PUSH((arena), &(before)->entries) = base_->entries.items[at_];              \
    } while (0)

/* Both sides are encoded afresh, so that a piece whose fields a later version ordered otherwise is no change.
 */
static void encode_edited(const struct catalog *draft, struct slice secret, struct pieces *before,
                          struct pieces *after)
{
    SCOPED(arena) arena = {0};
    struct catalog old = *draft->base, new = *draft;

    SPLIT_OFF_SHARED(buckets, catalog_shares_bucket, draft, &arena, &old, &new);
    SPLIT_OFF_SHARED(keys, catalog_shares_key, draft, &arena, &old, &new);
    pieces_encode(&old, secret, before);
    pieces_encode(&new, secret, after);
}

static int repeated(struct slice name, struct error *err)
{
    return error_set(err, ERR_CORRUPT, "the catalog's entry '%.*s' is repeated", SLICE_ARGS(name));
}

/* Appends the names that changed to `listed`, if they are few. */
static int apply_edits(const struct catalog *draft, struct slice secret, struct piece_set *set,
                       struct buffer *listed, struct error *err)
{
    SCOPED(pieces) before = {0};
    SCOPED(pieces) after = {0};
    SCOPED(pieces) changes = {0};

    encode_edited(draft, secret, &before, &after);
    if (pieces_difference(&before, &after, &changes, err) < 0)
        return err->code;
    piece_set_copy(set, edition_pieces(draft->base));
    size_t expected = set->list.count - before.list.count + after.list.count;
    for (size_t i = 0; i < changes.list.count; i++) {
        piece_set_put(set, changes.list.items[i].name, changes.list.items[i].sealed);
        if (changes.list.count <= LISTED_PIECES_MAX)
            stamp_list_name(listed, changes.list.items[i].name);
    }
    return set->list.count == expected ? 0 : error_set(err, ERR_CORRUPT, "two entries have one name");
}

struct collector {
    struct piece_set *set;
    struct error *err;
    int code;
};

static void collect(const struct catalog_piece *piece, void *context)
{
    struct collector *collector = context;

    if (piece_set_find(collector->set, piece->name))
        collector->code = repeated(piece->name, collector->err);
    piece_set_put(collector->set, piece->name, piece->sealed);
}

/* The list goes with the last stamp, if that is the one step from the draft's base. */
static void put_head(const struct catalog *draft, struct slice secret, struct slice listed,
                     struct piece_set *set)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) sealed = {0};
    struct catalog head = *draft;
    size_t count = draft->history.count;

    head.history.items = ARENA_ARRAY(&arena, struct catalog_stamp, count);
    for (size_t i = 0; i < count; i++)
        head.history.items[i] = draft->history.items[i];
    bool is_one_step =
        draft->base && count > 1 && head.history.items[count - 2].revision == draft->base->revision;
    if (count > 0)
        head.history.items[count - 1].changed = is_one_step ? listed : (struct slice){0};
    catalog_encode_head(&head, secret, &set->digest, &sealed);
    piece_set_put(set, SLICE(HEAD_PIECE), buffer_slice(&sealed));
}

int edition_from_draft(const struct catalog *draft, struct slice secret, const struct catalog **out,
                       struct error *err)
{
    SCOPED(piece_set) set = {0};
    SCOPED(buffer) listed = {0};
    struct collector collector = {.set = &set, .err = err};

    if (draft->base)
        collector.code = apply_edits(draft, secret, &set, &listed, err);
    else
        catalog_encode_entries(draft, secret, collect, &collector);
    if (collector.code < 0)
        return collector.code;
    put_head(draft, secret, buffer_slice(&listed), &set);
    return edition_from_pieces(&set, secret, out, err);
}
