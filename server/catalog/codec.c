#include "server/catalog/codec.h"

#include <stdlib.h>
#include <string.h>

#include "server/catalog/entries.h"
#include "tarn/base/bytes.h"
#include "tarn/digest.h"

#define FORMAT_VERSION 1
#define BUNDLE_FORMAT "TCAT"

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

/* A name that ends in a slash is a prefix. */
static const struct {
    const char *name, *format;
} kinds[] = {
    [PIECE_HEAD] = {HEAD_PIECE, "TCHD"}, [PIECE_MAP] = {"partitions", "TCPM"},
    [PIECE_NODE] = {"node/", "TCND"},    [PIECE_BUCKET] = {"bucket/", "TCBK"},
    [PIECE_KEY] = {"key/", "TCKY"},
};

enum piece_kind piece_kind_of(struct slice name)
{
    for (enum piece_kind kind = PIECE_HEAD; kind < PIECE_UNKNOWN; kind++) {
        struct slice known = slice_from(kinds[kind].name);

        if (slice_ends_with(known, SLICE("/")) ? slice_starts_with(name, known) : slice_equal(name, known))
            return kind;
    }
    return PIECE_UNKNOWN;
}

struct sealing_keys catalog_sealing_keys(const struct catalog *catalog, struct slice secret)
{
    return sealing_keys_derive(secret, slice_of(catalog->cluster_id, sizeof catalog->cluster_id));
}

struct piece_hash piece_hash_of(struct slice name, struct slice sealed)
{
    struct digest sha256;
    struct piece_hash hash;
    uint8_t name_size[4];

    store_be32(name_size, (uint32_t)name.size);
    digest_init(&sha256, CHECKSUM_SHA256);
    digest_add(&sha256, slice_of(name_size, sizeof name_size));
    digest_add(&sha256, name);
    digest_add(&sha256, sealed);
    struct checksum result = digest_result(&sha256);
    memcpy(hash.bytes, result.bytes, sizeof hash.bytes);
    return hash;
}

void digest_toggle(struct piece_hash *digest, struct slice name, const struct piece_hash *hash)
{
    if (slice_is(name, HEAD_PIECE))
        return;
    for (size_t i = 0; i < sizeof digest->bytes; i++)
        digest->bytes[i] ^= hash->bytes[i];
}

static struct piece_hash digest_of_pieces(const struct pieces *pieces)
{
    struct piece_hash digest = {0};

    for (size_t i = 0; i < pieces->list.count; i++) {
        struct piece_hash hash = piece_hash_of(pieces->list.items[i].name, pieces->list.items[i].sealed);

        digest_toggle(&digest, pieces->list.items[i].name, &hash);
    }
    return digest;
}

void pieces_release(struct pieces *pieces)
{
    arena_release(&pieces->arena);
    *pieces = (struct pieces){0};
}

void pieces_add(struct pieces *pieces, struct slice name, struct slice sealed)
{
    *ARENA_PUSH(&pieces->arena, &pieces->list) = (struct catalog_piece){.name = name, .sealed = sealed};
}

/* ---- Encoding ---- */

struct encoder {
    piece_visitor *visit;
    void *context;
    struct buffer name, sealed;
    size_t mark;
};

static void encoder_release(struct encoder *encoder)
{
    buffer_release(&encoder->name);
    buffer_release(&encoder->sealed);
}

/* Returns where the piece's fields go. */
static struct buffer *begin_piece(struct encoder *encoder, enum piece_kind kind, struct slice suffix)
{
    encoder->name.size = encoder->sealed.size = 0;
    buffer_add_string(&encoder->name, kinds[kind].name);
    buffer_add(&encoder->name, suffix);
    encoder->mark = field_begin_sealed(&encoder->sealed, kinds[kind].format, FORMAT_VERSION);
    return &encoder->sealed;
}

static void end_piece(struct encoder *encoder, bool frozen)
{
    field_end_sealed(&encoder->sealed, encoder->mark);
    encoder->visit(
        &(struct catalog_piece){buffer_slice(&encoder->name), buffer_slice(&encoder->sealed), frozen},
        encoder->context);
}

void catalog_encode_entries(const struct catalog *catalog, struct slice secret, piece_visitor *visit,
                            void *context)
{
    SCOPED(arena) arena = {0};
    SCOPED(encoder) encoder = {.visit = visit, .context = context};
    struct sealing_keys keys = catalog_sealing_keys(catalog, secret);

    for (size_t i = 0; i < catalog->buckets.count; i++) {
        const struct bucket_entry *bucket = catalog->buckets.items[i];

        end_piece(&encoder, bucket_encode(bucket, begin_piece(&encoder, PIECE_BUCKET, bucket->name)));
    }
    for (size_t i = 0; i < catalog->keys.count; i++) {
        const struct key_entry *key = catalog->keys.items[i];

        end_piece(&encoder, key_encode(key, &keys, begin_piece(&encoder, PIECE_KEY, key->access_key)));
    }
    for (size_t i = 0; i < catalog->nodes.count; i++) {
        const struct node_entry *node = &catalog->nodes.items[i];
        struct slice id = slice_from(arena_printf(&arena, "%u", node->id));

        end_piece(&encoder, node_encode(catalog, node, begin_piece(&encoder, PIECE_NODE, id)));
    }
    end_piece(&encoder, map_encode(catalog, begin_piece(&encoder, PIECE_MAP, SLICE(""))));
    for (size_t i = 0; i < catalog->unknown_pieces.count; i++)
        visit(&catalog->unknown_pieces.items[i], context);
}

bool catalog_encode_head(const struct catalog *catalog, struct slice secret, const struct piece_hash *digest,
                         struct buffer *out)
{
    struct sealing_keys keys = catalog_sealing_keys(catalog, secret);
    size_t mark = field_begin_sealed(out, kinds[PIECE_HEAD].format, FORMAT_VERSION);
    bool frozen = head_encode(catalog, &keys, digest, out);

    field_end_sealed(out, mark);
    return frozen;
}

static void keep_piece(const struct catalog_piece *piece, void *context)
{
    struct pieces *out = context;
    struct catalog_piece copy = {arena_copy(&out->arena, piece->name), arena_copy(&out->arena, piece->sealed),
                                 piece->frozen};

    *ARENA_PUSH(&out->arena, &out->list) = copy;
}

static int compare_pieces(const void *a, const void *b)
{
    return slice_compare(((const struct catalog_piece *)a)->name, ((const struct catalog_piece *)b)->name);
}

void pieces_encode(const struct catalog *catalog, struct slice secret, struct pieces *out)
{
    SCOPED(buffer) head = {0};

    catalog_encode_entries(catalog, secret, keep_piece, out);
    struct piece_hash digest = digest_of_pieces(out);
    bool frozen = catalog_encode_head(catalog, secret, &digest, &head);
    keep_piece(&(struct catalog_piece){SLICE(HEAD_PIECE), buffer_slice(&head), frozen}, out);
    SORT(out->list, compare_pieces);
}

size_t bundle_begin(struct buffer *out)
{
    return field_begin_sealed(out, BUNDLE_FORMAT, FORMAT_VERSION);
}

void bundle_add(struct buffer *out, struct slice name, struct slice sealed)
{
    field_put_bytes(out, BUNDLE_NAME, name);
    field_put_bytes(out, BUNDLE_PIECE, sealed);
}

void pieces_bundle(const struct pieces *pieces, struct buffer *out)
{
    size_t mark = bundle_begin(out);

    for (size_t i = 0; i < pieces->list.count; i++)
        bundle_add(out, pieces->list.items[i].name, pieces->list.items[i].sealed);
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
int pieces_split(struct slice bundle, struct pieces *out, struct error *err)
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
        pieces_add(out, name, field_bytes(&in));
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

static int unseal(const struct catalog_piece *piece, enum piece_kind kind, struct slice *message,
                  struct error *err)
{
    return field_unseal(piece->sealed, kinds[kind].format, FORMAT_VERSION, message, err);
}

/* Look-ups rest on the order of the pieces' names. */
static int finish_piece(const struct catalog_piece *piece, enum piece_kind kind, int code, struct slice name,
                        struct error *err)
{
    if (code == 0 && !slice_equal(slice_skip(piece->name, strlen(kinds[kind].name)), name))
        code = error_set(err, ERR_CORRUPT, "it holds '%.*s'", SLICE_ARGS(name));
    return code < 0 ? error_wrap(err, "catalog entry '%.*s'", SLICE_ARGS(piece->name)) : 0;
}

int piece_decode_bucket(const struct catalog_piece *piece, struct arena *arena, struct bucket_entry *out,
                        struct error *err)
{
    struct slice message;
    int code = unseal(piece, PIECE_BUCKET, &message, err);

    *out = (struct bucket_entry){0};
    if (code == 0)
        code = bucket_decode(message, arena, out, err);
    return finish_piece(piece, PIECE_BUCKET, code, out->name, err);
}

int piece_decode_key(const struct catalog_piece *piece, const struct sealing_keys *keys, struct arena *arena,
                     struct key_entry *out, struct error *err)
{
    struct slice message;
    int code = unseal(piece, PIECE_KEY, &message, err);

    *out = (struct key_entry){0};
    if (code == 0)
        code = key_decode(message, keys, arena, out, err);
    return finish_piece(piece, PIECE_KEY, code, out->access_key, err);
}

static int decode_piece(const struct catalog_piece *piece, const struct sealing_keys *keys,
                        struct catalog *out, struct error *err)
{
    enum piece_kind kind = piece_kind_of(piece->name);
    struct slice message;

    if (kind == PIECE_BUCKET)
        return piece_decode_bucket(piece, &out->arena, catalog_add_bucket(out), err);
    if (kind == PIECE_KEY)
        return piece_decode_key(piece, keys, &out->arena, catalog_add_key(out), err);
    if (kind == PIECE_NODE && (unseal(piece, kind, &message, err) < 0 || node_decode(message, out, err) < 0))
        return error_wrap(err, "catalog entry '%.*s'", SLICE_ARGS(piece->name));
    if (kind == PIECE_UNKNOWN)
        *ARENA_PUSH(&out->arena, &out->unknown_pieces) = *piece;
    return 0;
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

int catalog_check_whole(const struct catalog *catalog, const struct piece_hash *digest, struct error *err)
{
    if (check_count(catalog->nodes.count, NODES_MAX, "nodes", err) < 0 ||
        check_count(catalog->drives.count, DRIVES_MAX, "drives", err) < 0 ||
        check_count(catalog->buckets.count, BUCKETS_MAX, "buckets", err) < 0 ||
        check_count(catalog->keys.count, ACCESS_KEYS_MAX, "access keys", err) < 0)
        return err->code;
    if (catalog->has_digest && !piece_hash_equal(&catalog->digest, digest))
        return error_set(err, ERR_CORRUPT, "the catalog's entries are not those that its head names");
    return 0;
}

static int decode_entries(const struct pieces *pieces, const struct sealing_keys *keys, struct catalog *out,
                          struct error *err)
{
    struct slice map;

    for (size_t i = 0; i < pieces->list.count; i++)
        if (decode_piece(&pieces->list.items[i], keys, out, err) < 0)
            return err->code;
    SORT(out->nodes, compare_nodes);
    SORT(out->drives, compare_devices);
    SORT(out->stores, compare_devices);
    if (open_piece(pieces, PIECE_MAP, &map, err) < 0)
        return err->code;
    return map_decode(map, out, err);
}

static int decode_head(const struct pieces *pieces, struct catalog *out, uint8_t check[SECRET_CHECK_BYTES],
                       struct error *err)
{
    struct slice head;

    if (open_piece(pieces, PIECE_HEAD, &head, err) < 0)
        return err->code;
    return head_decode(head, out, check, err);
}

int catalog_decode_pieces(const struct pieces *pieces, struct slice secret, struct catalog *out,
                          struct error *err)
{
    uint8_t check[SECRET_CHECK_BYTES] = {0};

    if (decode_head(pieces, out, check, err) < 0)
        return err->code;
    struct sealing_keys keys = catalog_sealing_keys(out, secret);
    if (!secrets_equal(slice_of(check, sizeof check), slice_of(keys.check, sizeof keys.check)))
        return error_set(err, ERR_DENIED,
                         "the cluster secret is wrong: set TARN_CLUSTER_SECRET to the one that this cluster "
                         "was created with");
    return decode_entries(pieces, &keys, out, err);
}

int catalog_decode(struct slice bundle, struct slice secret, struct catalog *out, struct error *err)
{
    SCOPED(pieces) pieces = {0};

    if (pieces_split(bundle, &pieces, err) < 0 || catalog_decode_pieces(&pieces, secret, out, err) < 0)
        return err->code;
    struct piece_hash digest = digest_of_pieces(&pieces);
    return catalog_check_whole(out, &digest, err);
}

int catalog_peek(struct slice bundle, struct catalog *out, struct error *err)
{
    SCOPED(pieces) pieces = {0};
    uint8_t check[SECRET_CHECK_BYTES];

    return pieces_split(bundle, &pieces, err) < 0 ? err->code : decode_head(&pieces, out, check, err);
}

int catalog_peek_members(struct slice bundle, struct catalog *out, struct error *err)
{
    SCOPED(pieces) pieces = {0};
    uint8_t check[SECRET_CHECK_BYTES];

    if (pieces_split(bundle, &pieces, err) < 0 || decode_head(&pieces, out, check, err) < 0)
        return err->code;
    for (size_t i = 0; i < pieces.list.count; i++)
        if (piece_kind_of(pieces.list.items[i].name) == PIECE_NODE &&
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
