/* store_copy.h - a store's copy of the catalog. Each entry is kept under its name, and the root is a bundle
 * of the head alone. A store of feature level 1 has no entries, and the whole catalog in its root. */
#ifndef SERVER_CATALOG_STORE_COPY_H
#define SERVER_CATALOG_STORE_COPY_H

#include "server/catalog/published.h"
#include "tarn/store.h"

/* `installed` is the revision that this process last gave the store, or 0. */
int store_copy_install(struct store *store, uint32_t id, const struct catalog *catalog, uint64_t installed,
                       struct error *err) MUST_CHECK;
/* Replaces `bundle` by the store's whole catalog. */
int store_copy_read(struct store *store, struct buffer *bundle, struct error *err) MUST_CHECK;

#endif
