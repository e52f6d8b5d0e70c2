/* fixture.h - catalogs of any shape, and seeded numbers. TARN_TEST_SEED repeats a run. */
#ifndef TESTS_UNIT_CATALOG_FIXTURE_H
#define TESTS_UNIT_CATALOG_FIXTURE_H

#include "server/catalog/codec.h"
#include "tests/unit/unit.h"

struct shape {
    uint32_t nodes;
    uint32_t drives[NODES_MAX]; /* 0: as many as the first */
    uint32_t racks[NODES_MAX];  /* 0: no label */
    uint32_t stores;            /* of each node; 0 is 1 */
    bool meta;                  /* the stores lie on no drive */
    struct profile profile;
};

void fixture_catalog(struct shape shape, struct catalog *out);
void fixture_label(struct catalog *catalog, size_t node, uint32_t rack);
struct bucket_entry *fixture_add_bucket(struct catalog *draft, const char *name);
void fixture_seed(void);
uint32_t fixture_below(uint32_t bound);

#endif
