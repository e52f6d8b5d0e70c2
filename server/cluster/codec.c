#include "server/cluster/codec.h"

#include <stdlib.h>
#include <string.h>

#include "server/cluster/entries.h"
#include "tarn/base/random.h"
#include "tarn/digest.h"

#define FORMAT_VERSION 1
#define BUNDLE_FORMAT "TCAT"
#define HISTORY_LENGTH 32
#define LEAP 1000000

#define SORT(vector, compare)                                                          \
    do {                                                                               \
        if ((vector).count > 1)                                                        \
            qsort((vector).items, (vector).count, sizeof(vector).items[0], (compare)); \
    } while (0)

/* Each name is followed by its piece. */
enum {
    BUNDLE_NAME = 1,
    BUNDLE_PIECE = 2
};

enum piece_kind {
    PIECE_HEAD,
    PIECE_MAP,
    PIECE_NODE,
    PIECE_BUCKET,
    PIECE_KEY,
    PIECE_UNKNOWN
};

/* A name that ends in a slash is a prefix. */
static const struct {
    const char *name, *format;
} kinds[] = {
    [PIECE_HEAD] = {HEAD_PIECE, "TCHD"}, [PIECE_MAP] = {"partitions", "TCPM"},
    [PIECE_NODE] = {"node/", "TCND"},    [PIECE_BUCKET] = {"bucket/", "TCBK"},
    [PIECE_KEY] = {"key/", "TCKY"},
};

static enum piece_kind kind_of(struct slice name)
{
    for (enum piece_kind kind = PIECE_HEAD; kind < PIECE_UNKNOWN; kind++) {
        struct slice known = slice_from(kinds[kind].name);

        if (slice_ends_with(known, SLICE("/")) ? slice_starts_with(name, known) : slice_equal(name, known))
            return kind;
    }
    return PIECE_UNKNOWN;
}

static struct sealing_keys keys_of(const struct catalog *catalog, struct slice secret)
{
    return sealing_keys_derive(secret, slice_of(catalog->cluster_id, sizeof catalog->cluster_id));
}

/* ---- Encoding ---- */

void pieces_release(struct pieces *pieces)
{
    arena_release(&pieces->arena);
    *pieces = (struct pieces){0};
}

/* Seals the fields in `message` as a piece, and empties it. */
static void add_piece(struct pieces *out, enum piece_kind kind, struct slice suffix, struct buffer *message,
                      bool frozen)
{
    SCOPED(buffer) name = {0};
    SCOPED(buffer) sealed = {0};
    size_t mark = field_begin_sealed(&sealed, kinds[kind].format, FORMAT_VERSION);

    buffer_add(&sealed, buffer_slice(message));
    field_end_sealed(&sealed, mark);
    message->size = 0;
    buffer_add_string(&name, kinds[kind].name);
    buffer_add(&name, suffix);
    struct catalog_piece piece = {arena_copy(&out->arena, buffer_slice(&name)),
                                  arena_copy(&out->arena, buffer_slice(&sealed)), frozen};
    *ARENA_PUSH(&out->arena, &out->list) = piece;
}

static int compare_pieces(const void *a, const void *b)
{
    return slice_compare(((const struct catalog_piece *)a)->name, ((const struct catalog_piece *)b)->name);
}

void pieces_encode(const struct catalog *catalog, struct slice secret, struct pieces *out)
{
    SCOPED(buffer) message = {0};
    struct sealing_keys keys = keys_of(catalog, secret);

    add_piece(out, PIECE_HEAD, SLICE(""), &message, head_encode(catalog, &keys, &message));
    add_piece(out, PIECE_MAP, SLICE(""), &message, map_encode(catalog, &message));
    for (size_t i = 0; i < catalog->nodes.count; i++) {
        const struct node_entry *node = &catalog->nodes.items[i];
        struct slice id = slice_from(arena_printf(&out->arena, "%u", node->id));

        add_piece(out, PIECE_NODE, id, &message, node_encode(catalog, node, &message));
    }
    for (size_t i = 0; i < catalog->buckets.count; i++) {
        const struct bucket_entry *bucket = &catalog->buckets.items[i];

        add_piece(out, PIECE_BUCKET, bucket->name, &message, bucket_encode(bucket, &message));
    }
    for (size_t i = 0; i < catalog->keys.count; i++) {
        const struct key_entry *key = &catalog->keys.items[i];

        add_piece(out, PIECE_KEY, key->access_key, &message, key_encode(key, &keys, &message));
    }
    for (size_t i = 0; i < catalog->unknown_pieces.count; i++) {
        struct catalog_piece piece = catalog->unknown_pieces.items[i];

        piece.name = arena_copy(&out->arena, piece.name);
        piece.sealed = arena_copy(&out->arena, piece.sealed);
        *ARENA_PUSH(&out->arena, &out->list) = piece;
    }
    SORT(out->list, compare_pieces);
}

void pieces_bundle(const struct pieces *pieces, struct buffer *out)
{
    size_t mark = field_begin_sealed(out, BUNDLE_FORMAT, FORMAT_VERSION);

    for (size_t i = 0; i < pieces->list.count; i++) {
        field_put_bytes(out, BUNDLE_NAME, pieces->list.items[i].name);
        field_put_bytes(out, BUNDLE_PIECE, pieces->list.items[i].sealed);
    }
    field_end_sealed(out, mark);
}

int pieces_difference(const struct pieces *before, const struct pieces *after, struct pieces *out,
                      struct error *err)
{
    size_t i = 0, j = 0;

    while (i < before->list.count || j < after->list.count) {
        int order = i == before->list.count  ? 1
                    : j == after->list.count ? -1
                                             : compare_pieces(&before->list.items[i], &after->list.items[j]);
        struct catalog_piece old = order <= 0 ? before->list.items[i++] : (struct catalog_piece){0};
        struct catalog_piece new =
            order >= 0 ? after->list.items[j++] : (struct catalog_piece){.name = old.name};

        if (slice_equal(old.sealed, new.sealed))
            continue;
        if (old.frozen)
            return error_set(
                err, ERR_UNSUPPORTED,
                "the catalog's entry '%.*s' was written by a newer tarn, and only that may change it",
                SLICE_ARGS(old.name));
        *ARENA_PUSH(&out->arena, &out->list) = new;
    }
    return 0;
}

/* ---- Decoding ---- */

void catalog_release(struct catalog *catalog)
{
    arena_release(&catalog->arena);
    *catalog = (struct catalog){0};
}

/* Names must ascend, which also rules out two buckets or keys of one name, and leaves those sorted. */
static int split_bundle(struct slice bundle, struct pieces *out, struct error *err)
{
    struct slice message, name = {0}, previous = {0};

    if (field_unseal(bundle, BUNDLE_FORMAT, FORMAT_VERSION, &message, err) < 0)
        return err->code;
    struct field_reader in = field_read(message);
    while (field_next(&in)) {
        if (in.number == BUNDLE_NAME)
            name = field_bytes(&in);
        if (in.number != BUNDLE_PIECE)
            continue;
        if (slice_compare(previous, name) >= 0)
            return error_set(err, ERR_CORRUPT, "the catalog's entry '%.*s' is repeated or out of order",
                             SLICE_ARGS(name));
        *ARENA_PUSH(&out->arena, &out->list) =
            (struct catalog_piece){.name = name, .sealed = field_bytes(&in)};
        previous = name;
    }
    return field_finish(&in, "the catalog", err);
}

static int open_piece(const struct pieces *pieces, enum piece_kind kind, struct slice *message,
                      struct error *err)
{
    for (size_t i = 0; i < pieces->list.count; i++)
        if (slice_is(pieces->list.items[i].name, kinds[kind].name))
            return field_unseal(pieces->list.items[i].sealed, kinds[kind].format, FORMAT_VERSION, message,
                                err);
    return error_set(err, ERR_CORRUPT, "the catalog lacks its entry '%s'", kinds[kind].name);
}

static int decode_piece(const struct catalog_piece *piece, const struct sealing_keys *keys,
                        struct catalog *out, struct error *err)
{
    enum piece_kind kind = kind_of(piece->name);
    struct slice message;

    if (kind == PIECE_UNKNOWN)
        *ARENA_PUSH(&out->arena, &out->unknown_pieces) = *piece;
    if (kind != PIECE_NODE && kind != PIECE_BUCKET && kind != PIECE_KEY)
        return 0;
    if (field_unseal(piece->sealed, kinds[kind].format, FORMAT_VERSION, &message, err) < 0)
        return err->code;
    if (kind == PIECE_NODE)
        return node_decode(message, out, err);
    return kind == PIECE_BUCKET ? bucket_decode(message, out, err) : key_decode(message, keys, out, err);
}

static int compare_nodes(const void *a, const void *b)
{
    uint32_t left = ((const struct node_entry *)a)->id, right = ((const struct node_entry *)b)->id;

    return (left > right) - (left < right);
}

static int compare_devices(const void *a, const void *b)
{
    uint32_t left = ((const struct device_entry *)a)->id, right = ((const struct device_entry *)b)->id;

    return (left > right) - (left < right);
}

static int check_count(size_t count, size_t max, const char *what, struct error *err)
{
    if (count > max)
        return error_set(err, ERR_TOO_LARGE, "a cluster may have at most %zu %s, not %zu", max, what, count);
    return 0;
}

static int decode_entries(const struct pieces *pieces, const struct sealing_keys *keys, struct catalog *out,
                          struct error *err)
{
    struct slice map;

    for (size_t i = 0; i < pieces->list.count; i++)
        if (decode_piece(&pieces->list.items[i], keys, out, err) < 0)
            return error_wrap(err, "catalog entry '%.*s'", SLICE_ARGS(pieces->list.items[i].name));
    if (check_count(out->nodes.count, NODES_MAX, "nodes", err) < 0 ||
        check_count(out->drives.count, DRIVES_MAX, "drives", err) < 0 ||
        check_count(out->buckets.count, BUCKETS_MAX, "buckets", err) < 0 ||
        check_count(out->keys.count, ACCESS_KEYS_MAX, "access keys", err) < 0)
        return err->code;
    SORT(out->nodes, compare_nodes);
    SORT(out->drives, compare_devices);
    SORT(out->stores, compare_devices);
    if (open_piece(pieces, PIECE_MAP, &map, err) < 0)
        return err->code;
    return map_decode(map, out, err);
}

static int decode_head(struct slice bundle, struct pieces *pieces, struct catalog *out,
                       uint8_t check[SECRET_CHECK_BYTES], struct error *err)
{
    struct slice head;

    if (split_bundle(bundle, pieces, err) < 0 || open_piece(pieces, PIECE_HEAD, &head, err) < 0)
        return err->code;
    return head_decode(head, out, check, err);
}

int catalog_decode(struct slice bundle, struct slice secret, struct catalog *out, struct error *err)
{
    SCOPED(pieces) pieces = {0};
    uint8_t check[SECRET_CHECK_BYTES] = {0};

    if (decode_head(bundle, &pieces, out, check, err) < 0)
        return err->code;
    struct sealing_keys keys = keys_of(out, secret);
    if (!secrets_equal(slice_of(check, sizeof check), slice_of(keys.check, sizeof keys.check)))
        return error_set(err, ERR_DENIED,
                         "the cluster secret is wrong: set TARN_CLUSTER_SECRET to the one that this cluster "
                         "was created with");
    return decode_entries(&pieces, &keys, out, err);
}

int catalog_peek(struct slice bundle, struct catalog *out, struct error *err)
{
    SCOPED(pieces) pieces = {0};
    uint8_t check[SECRET_CHECK_BYTES];

    return decode_head(bundle, &pieces, out, check, err);
}

int catalog_peek_members(struct slice bundle, struct catalog *out, struct error *err)
{
    SCOPED(pieces) pieces = {0};
    uint8_t check[SECRET_CHECK_BYTES];

    if (decode_head(bundle, &pieces, out, check, err) < 0)
        return err->code;
    for (size_t i = 0; i < pieces.list.count; i++)
        if (kind_of(pieces.list.items[i].name) == PIECE_NODE &&
            decode_piece(&pieces.list.items[i], NULL, out, err) < 0)
            return err->code;
    SORT(out->drives, compare_devices);
    SORT(out->stores, compare_devices);
    return 0;
}

int catalog_peek_head(struct slice sealed, struct catalog *out, struct error *err)
{
    uint8_t check[SECRET_CHECK_BYTES];
    struct slice head;

    if (field_unseal(sealed, kinds[PIECE_HEAD].format, FORMAT_VERSION, &head, err) < 0)
        return err->code;
    return head_decode(head, out, check, err);
}

/* ---- History ---- */

void catalog_stamp(struct catalog *draft, uint64_t revision)
{
    if (draft->history.count >= HISTORY_LENGTH)
        memmove(draft->history.items, draft->history.items + 1,
                --draft->history.count * sizeof(struct catalog_stamp));
    draft->feature_level = FEATURE_LEVEL; /* every change is written at this release's level */
    draft->revision = draft->map.revision = revision;
    *ARENA_PUSH(&draft->arena, &draft->history) = (struct catalog_stamp){revision, random_u64()};
}

void catalog_leap(struct catalog *draft, uint64_t revision)
{
    draft->next_id += LEAP;
    catalog_stamp(draft, revision + LEAP);
}

enum descent catalog_descends_from(const struct catalog *later, const struct catalog *earlier)
{
    if (memcmp(later->cluster_id, earlier->cluster_id, sizeof later->cluster_id) != 0)
        return DESCENT_NO;
    if (earlier->history.count == 0 || later->history.count == 0 ||
        later->history.items[0].revision > earlier->revision)
        return DESCENT_UNKNOWN;
    struct catalog_stamp sought = earlier->history.items[earlier->history.count - 1];
    for (size_t i = 0; i < later->history.count; i++)
        if (later->history.items[i].revision == sought.revision)
            return later->history.items[i].change_id == sought.change_id ? DESCENT_YES : DESCENT_NO;
    return DESCENT_NO;
}
