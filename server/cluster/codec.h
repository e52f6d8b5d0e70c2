/* codec.h - a catalog as named pieces, for etcd, and as one bundle of them, for stores and peers. Pure. */
#ifndef TARN_CLUSTER_CODEC_H
#define TARN_CLUSTER_CODEC_H

#include "tarn/catalog.h"

/* A bundle must fit in one peer message. */
#define CATALOG_BYTES_MAX (7 * MIB)
#define HEAD_PIECE "head"

/* Sorted by name. Zero-initialise it. */
struct pieces {
    struct arena arena;
    VECTOR(struct catalog_piece) list;
};

void pieces_release(struct pieces *pieces);
void pieces_encode(const struct catalog *catalog, struct slice secret, struct pieces *out);
void pieces_bundle(const struct pieces *pieces, struct buffer *out);
/* What turns `before` into `after`, borrowing from both; a piece that goes has no bytes. ERR_UNSUPPORTED if a
 * frozen piece would change. */
int pieces_difference(const struct pieces *before, const struct pieces *after, struct pieces *out,
                      struct error *err) MUST_CHECK;

/* These three fill a zeroed catalog. Release it also after a failure. */
void catalog_release(struct catalog *catalog);
/* The catalog borrows from `bundle`. ERR_DENIED for a wrong secret, ERR_UNSUPPORTED for a later feature
 * level. */
int catalog_decode(struct slice bundle, struct slice secret, struct catalog *out,
                   struct error *err) MUST_CHECK;
/* The head's fields alone, which need no secret: of a bundle, or of the head piece. */
int catalog_peek(struct slice bundle, struct catalog *out, struct error *err) MUST_CHECK;
int catalog_peek_head(struct slice sealed, struct catalog *out, struct error *err) MUST_CHECK;
/* The head and the members, likewise. */
int catalog_peek_members(struct slice bundle, struct catalog *out, struct error *err) MUST_CHECK;

/* Makes a draft a new change, with this revision. */
void catalog_stamp(struct catalog *draft, uint64_t revision);
/* The same for a draft that may lack changes which only lost copies had: its revision and its new ids leap
 * far past those of `revision`. */
void catalog_leap(struct catalog *draft, uint64_t revision);

enum descent {
    DESCENT_YES,
    DESCENT_NO,
    DESCENT_UNKNOWN, /* its history does not reach back that far */
};

/* Whether `later` is `earlier`, or came of it. Heads suffice. */
enum descent catalog_descends_from(const struct catalog *later, const struct catalog *earlier);

#endif
