/* ledger.h - the bucket as its clients know it: its keys, and every call on them. */
#ifndef TESTS_SIM_LEDGER_H
#define TESTS_SIM_LEDGER_H

#include "tarn/object.h"
#include "tests/sim/history.h"

#define LEDGER_BUCKET SLICE("bucket")
#define LEDGER_KEYS_MAX 12

struct key {
    struct slice name;
    struct history history;
    /* What a client last saw there, for conditions. */
    uint32_t seen_value;
    struct slice seen_etag;
};

struct ledger {
    struct arena arena;
    struct key keys[LEDGER_KEYS_MAX]; /* sorted; some lie under common prefixes */
    size_t key_count;
    bool versioned;
    uint32_t values;
    uint64_t stamps;
    uint32_t outcomes[OUTCOME_FAILED + 1]; /* counted by ledger_check */
};

extern struct ledger ledger;

void ledger_init(size_t key_count, bool versioned);
struct key *ledger_find(struct slice name);
/* The call is unknown until it is ended. */
struct call *ledger_begin(struct key *key, struct call call);
void ledger_end(const struct key *key, struct call *call, enum outcome outcome);
void ledger_check(void);

/* An object's size tells its value, so listings show values too. Its bytes follow from its size. */
uint32_t value_new(void);
uint32_t value_of_size(uint64_t size);
/* Of a random size class. */
uint64_t value_size(uint32_t value);
uint8_t value_byte(uint64_t size, uint64_t offset);

#endif
