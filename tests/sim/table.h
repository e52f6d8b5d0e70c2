/* table.h - a small sorted map of bytes. It copies what it is given and frees nothing, so entries that were
 * taken from it stay valid. Zero-initialise it. */
#ifndef TESTS_SIM_TABLE_H
#define TESTS_SIM_TABLE_H

#include "tarn/base/memory.h"

struct entry {
    struct slice key, value;
};

struct table {
    VECTOR(struct entry) entries;
};

/* The index of the first entry at or after `key`. */
size_t table_seek(const struct table *table, struct slice key);
/* The absent slice if there is none. */
struct slice table_get(const struct table *table, struct slice key);
/* An absent value removes the key. */
void table_set(struct table *table, struct slice key, struct slice value);

#endif
