/* embedded.h - a single node's catalog, which holds once a majority of its stores have it.
 *
 * No two catalogs share a revision, whichever stores were away:
 * I1. A change begins only once a majority holds the revision before it.
 * I2. So no store is more than one ahead of the highest revision, held or reserved, that any majority shows.
 * I3. Each start reserves that revision plus two on a majority, and only then writes the newest catalog under
 *     it. That also buries a change which had reached only stores that are now away.
 * I4. A change adds or drops at most one voter, so its majorities meet those before it. Only the operator can
 *     overrule that, and the revision then leaps past any that the abandoned stores may hold. */
#ifndef SERVER_CATALOG_EMBEDDED_H
#define SERVER_CATALOG_EMBEDDED_H

#include "tarn/catalog.h"
#include "tarn/store.h"

/* The stores whose majority decides an embedded catalog: all but the abandoned. */
size_t embedded_voters(const struct catalog *catalog);
bool embedded_is_voter(const struct device_entry *store);
/* I3, on the voters that are open and have not forgotten. Returns the revision that this start may use, or 0
 * if no majority can say. */
uint64_t embedded_reserve_revision(const struct catalog *newest, struct store *const *voters, size_t count);

/* A node that is given no cluster secret keeps one of its own in each store. */
int embedded_save_secret(struct store *store, struct slice secret, struct error *err) MUST_CHECK;
/* The secret lies in `room`. */
int embedded_load_secret(struct store *store, struct buffer *room, struct slice *secret,
                         struct error *err) MUST_CHECK;
int embedded_drop_secret(struct store *store, struct error *err) MUST_CHECK;

#endif
