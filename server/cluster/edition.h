/* edition.h - a published catalog: immutable, reference-counted, and together with its bundle. Thread-safe.
 * catalog_drop gives a reference back. */
#ifndef TARN_CLUSTER_EDITION_H
#define TARN_CLUSTER_EDITION_H

#include "server/cluster/codec.h"
#include "tarn/cluster.h"

/* Copies the bundle. Fails as catalog_decode does. */
int edition_decode(struct slice bundle, struct slice secret, const struct catalog **out,
                   struct error *err) MUST_CHECK;
/* Decoding what it encoded proves that every node will be able to. */
int edition_from_draft(const struct catalog *draft, struct slice secret, const struct catalog **out,
                       struct error *err) MUST_CHECK;
const struct catalog *edition_hold(const struct catalog *edition);
struct slice edition_bundle(const struct catalog *edition);

static inline void edition_guard_release(const struct catalog **edition)
{
    catalog_drop(*edition);
}

/* Declares a pointer that is dropped at the end of the block. It may be NULL. */
#define HELD_CATALOG __attribute__((cleanup(edition_guard_release))) const struct catalog *

#endif
