/* operation.h - the deadline and the retries of one call into the registers. */
#ifndef METADATA_PAXOS_OPERATION_H
#define METADATA_PAXOS_OPERATION_H

#include "metadata/paxos/registers.h"

struct operation {
    struct register_caller *caller;
    struct registers *registers;
    /* Of the present attempt. A nested call may move the caller's on; a round must keep to one. */
    const struct partition_map *map;
    struct buffer key;        /* the row's */
    uint32_t required_store;  /* if set, a quorum of its partitions must include it */
    bool required_is_damaged; /* so it has said of its row */
    int64_t deadline_ms;
    unsigned contentions, outages;
    unsigned caught; /* the witness's count when the attempt began */
    bool in_doubt;   /* a write is out, and every wait gives others time to push it out of the row's memory */
};

/* `key` may be NULL. */
int operation_init(struct operation *op, struct register_caller *caller, const struct record_key *key,
                   struct error *err) MUST_CHECK;
void operation_release(struct operation *op);

/* Given why an attempt failed, refreshes the map or waits, and returns 0 if another is worth making.
 * Attempts fail with ERR_STALE, ERR_CONFLICT (another proposer), ERR_BUSY, ERR_UNAVAILABLE, or for good. */
int operation_retry(struct operation *op, struct error *err) MUST_CHECK;

/* Fails if a local store has been found out since the attempt began, whose vote it may have counted. */
int operation_check_witness(const struct operation *op, struct error *err) MUST_CHECK;

/* Keeps in `worst`, which starts zeroed, the store's error that says most about what to do next. */
void failure_note(struct error *worst, const struct error *failure);
/* The error of an attempt that found no quorum. */
int failure_report(const struct error *worst, struct error *err);

#endif
