/* codec.h - a catalog as named pieces, for etcd, stores and peers, and as one bundle of them. Pure. */
#ifndef SERVER_CATALOG_CODEC_H
#define SERVER_CATALOG_CODEC_H

#include <string.h>

#include "server/catalog/sealing.h"
#include "tarn/catalog.h"

#define HEAD_PIECE "head"

enum piece_kind {
    PIECE_HEAD,
    PIECE_MAP,
    PIECE_NODE,
    PIECE_BUCKET,
    PIECE_KEY,
    PIECE_UNKNOWN
};

enum piece_kind piece_kind_of(struct slice name);

struct piece_hash piece_hash_of(struct slice name, struct slice sealed);
/* A catalog's digest is the XOR of the hashes of all pieces but the head. This puts one in, or takes it out.
 */
void digest_toggle(struct piece_hash *digest, struct slice name, const struct piece_hash *hash);

static inline bool piece_hash_equal(const struct piece_hash *a, const struct piece_hash *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

/* Sorted by name. Zero-initialise it. */
struct pieces {
    struct arena arena;
    VECTOR(struct catalog_piece) list;
};

void pieces_release(struct pieces *pieces);
/* Appends a piece that borrows both. */
void pieces_add(struct pieces *pieces, struct slice name, struct slice sealed);
/* What turns `before` into `after`, borrowing from both; a piece that goes has no bytes. ERR_UNSUPPORTED if a
 * frozen piece would change. */
int pieces_difference(const struct pieces *before, const struct pieces *after, struct pieces *out,
                      struct error *err) MUST_CHECK;

/* ---- Encoding ---- */

struct sealing_keys catalog_sealing_keys(const struct catalog *catalog, struct slice secret);
void pieces_encode(const struct catalog *catalog, struct slice secret, struct pieces *out);
/* The same in two steps, with no copy of the whole. The first gives all but the head, in no order. */
typedef void piece_visitor(const struct catalog_piece *piece, void *context);
void catalog_encode_entries(const struct catalog *catalog, struct slice secret, piece_visitor *visit,
                            void *context);
/* True if the head is frozen. */
bool catalog_encode_head(const struct catalog *catalog, struct slice secret, const struct piece_hash *digest,
                         struct buffer *out);

void pieces_bundle(const struct pieces *pieces, struct buffer *out);
/* The same, piece by piece; field_end_sealed ends it. */
size_t bundle_begin(struct buffer *out);
void bundle_add(struct buffer *out, struct slice name, struct slice sealed);

/* ---- Decoding: what is decoded borrows from its input ---- */

int pieces_split(struct slice bundle, struct pieces *out, struct error *err) MUST_CHECK;
int piece_decode_bucket(const struct catalog_piece *piece, struct arena *arena, struct bucket_entry *out,
                        struct error *err) MUST_CHECK;
int piece_decode_key(const struct catalog_piece *piece, const struct sealing_keys *keys, struct arena *arena,
                     struct key_entry *out, struct error *err) MUST_CHECK;
/* Checks the numbers of its entries, and that the head is of the pieces which have this digest. */
int catalog_check_whole(const struct catalog *catalog, const struct piece_hash *digest,
                        struct error *err) MUST_CHECK;

/* These fill a zeroed catalog. Release it also after a failure. */
void catalog_release(struct catalog *catalog);
/* ERR_DENIED for a wrong secret, ERR_UNSUPPORTED for a later feature level. */
int catalog_decode(struct slice bundle, struct slice secret, struct catalog *out,
                   struct error *err) MUST_CHECK;
/* The same for pieces that may leave out buckets and keys, and so without catalog_check_whole. */
int catalog_decode_pieces(const struct pieces *pieces, struct slice secret, struct catalog *out,
                          struct error *err) MUST_CHECK;
/* The head's fields alone, which need no secret: of a bundle, or of the head piece. */
int catalog_peek(struct slice bundle, struct catalog *out, struct error *err) MUST_CHECK;
int catalog_peek_head(struct slice sealed, struct catalog *out, struct error *err) MUST_CHECK;
/* The head and the members, likewise. */
int catalog_peek_members(struct slice bundle, struct catalog *out, struct error *err) MUST_CHECK;

/* ---- history.c ---- */

/* Makes a draft a new change, with this revision. */
void catalog_stamp(struct catalog *draft, uint64_t revision);
/* The same for a draft that may lack changes which only lost copies had: its revision, its new ids and an era
 * that it begins leap far past those of `revision`. */
void catalog_leap(struct catalog *draft, uint64_t revision);

enum descent {
    DESCENT_YES,
    DESCENT_NO,
    DESCENT_UNKNOWN, /* its history does not reach back that far */
};

/* Whether `later` is `earlier`, or came of it. Heads suffice. */
enum descent catalog_descends_from(const struct catalog *later, const struct catalog *earlier);
/* Of a catalog with no history, only the revision. */
struct catalog_stamp catalog_last_stamp(const struct catalog *catalog);
/* Appends to what will be a stamp's `changed`. */
void stamp_list_name(struct buffer *changed, struct slice name);
/* Fills `out` with the names, borrowed from the head, of the pieces that were written or removed after
 * `since`. False, with none, if the history cannot tell. */
bool catalog_changes_since(const struct catalog *catalog, struct catalog_stamp since, struct pieces *out);

#endif
