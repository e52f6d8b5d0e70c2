/* published.h - a published catalog: immutable, reference-counted, and together with its pieces. Thread-safe.
 * catalog_drop gives a reference back. */
#ifndef SERVER_CATALOG_PUBLISHED_H
#define SERVER_CATALOG_PUBLISHED_H

#include "server/catalog/entry_set.h"
#include "tarn/cluster.h"

/* Empties the set. Decodes the members, and those buckets and keys that no earlier edition had; so what it
 * shares must be of the same cluster and secret. Fails as catalog_decode does. */
int edition_from_pieces(struct piece_set *pieces, struct slice secret, const struct catalog **out,
                        struct error *err) MUST_CHECK;
/* The same, from a bundle, which it copies. */
int edition_decode(struct slice bundle, struct slice secret, const struct catalog **out,
                   struct error *err) MUST_CHECK;

/* Fills a zeroed draft, which shares the edition's buckets and keys: the edition must outlive it. Release it
 * also after a failure. */
int edition_draft(const struct catalog *edition, struct slice secret, struct catalog *out,
                  struct error *err) MUST_CHECK;
/* Decoding what it encoded proves that every node will be able to. Of a draft from edition_draft it encodes
 * only what was edited: ERR_UNSUPPORTED if that is frozen. */
int edition_from_draft(const struct catalog *draft, struct slice secret, const struct catalog **out,
                       struct error *err) MUST_CHECK;

const struct catalog *edition_hold(const struct catalog *edition);
const struct piece_set *edition_pieces(const struct catalog *edition);
/* The head piece. */
struct slice edition_head(const struct catalog *edition);
/* See CATALOG_EXCESS_BYTES_MAX. */
size_t edition_excess(const struct catalog *edition);
/* Appends all of it. */
void edition_bundle(const struct catalog *edition, struct buffer *out);

static inline void edition_guard_release(const struct catalog **edition)
{
    catalog_drop(*edition);
}

/* Declares a pointer that is dropped at the end of the block. It may be NULL. */
#define HELD_CATALOG __attribute__((cleanup(edition_guard_release))) const struct catalog *

#endif
