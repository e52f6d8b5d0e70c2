/* audit.h - sees every store and drive at once, and ends the run when an invariant breaks.
 *
 * A1. One ballot has one row, in all stores and for ever.
 * A2. A store never replaces a row with that of an earlier ballot.
 * A3. Each shard that a key's latest row names is synced and in place, unless its drive was lost. A row
 * counts from when any store takes it: it may yet be chosen. */
#ifndef TESTS_SIM_AUDIT_H
#define TESTS_SIM_AUDIT_H

#include "tarn/catalog.h"

/* Tells it where the drives are. */
void audit_catalog(const struct catalog *catalog);
void audit_excuse_drive(uint32_t drive);
void audit_page(struct slice key, struct slice bytes);
/* Either row may be absent. */
void audit_row(const char *store, struct slice key, struct slice old, struct slice row);
/* After something that may have destroyed one; `cause` says what. */
void audit_shards(const char *cause);

#endif
