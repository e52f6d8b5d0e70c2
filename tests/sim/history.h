/* history.h - what clients asked of one key and were told, and whether some order of it makes sense. Pure.
 * A value is a number above 0 that one write alone carries; 0 means that the key is absent. */
#ifndef TESTS_SIM_HISTORY_H
#define TESTS_SIM_HISTORY_H

#include <stdbool.h>
#include <stdint.h>

#include "tarn/base/buffer.h"
#include "tarn/base/memory.h"

#define HISTORY_CALLS_MAX 1024

enum verb {
    VERB_READ,
    VERB_EXISTS, /* a read that only shows that there is a value */
    VERB_WRITE,  /* of 0, to delete; that passes any condition where the key is absent */
};

enum outcome {
    OUTCOME_UNKNOWN, /* it takes effect at any time after it began, or never */
    OUTCOME_DONE,
    OUTCOME_REFUSED, /* its condition did not hold */
    OUTCOME_FAILED,  /* it never takes effect */
};

struct call {
    enum verb verb;
    uint32_t value;
    bool conditional;
    bool rewrites; /* a read that also changes the record, but not its value */
    uint32_t expected;
    enum outcome outcome;
    uint64_t began, ended; /* on one counter */
};

struct history {
    VECTOR(struct call *) calls;
};

/* If it is not, `why` gets the call that no order gets past. */
bool history_is_linearizable(const struct history *history, struct buffer *why);
void call_describe(const struct call *call, struct buffer *out);

#endif
