/* batch.h - a run of neighbouring records that are due, which one task works through. */
#ifndef SERVER_CONSOLIDATE_BATCH_H
#define SERVER_CONSOLIDATE_BATCH_H

#include "tarn/consolidation.h"
#include "tarn/scheduler.h"

/* It names only the ends of the run: the task scans it again, and does what is due by then. */
struct batch {
    struct record_key first, last;
    uint64_t before_us; /* records whose content has changed since this ballot time are left */
    /* Unless 0: an extent is left unless a key of this bucket, with this prefix, refers to it. */
    uint64_t bucket;
    struct slice prefix;
};

struct batch_task {
    const struct job_context *context;
    struct batch batch;
    atomic_bool cancelled;
    _Atomic uint64_t bytes_so_far; /* a large object is one batch, and may take hours */

    struct consolidation_counts done;
    struct error failure; /* the last */
};

/* A record that fails stays due, and does not hold up the others. */
void batch_run(struct batch_task *task);
/* Whether the task is to go on. */
bool batch_is_wanted(struct batch_task *task);
/* `key` says what the failure is about. */
void batch_note_failure(struct batch_task *task, const struct session *session, const struct record_key *key,
                        const struct error *err);

/* The scan of a pass or of a batch: the records that are due, from `from` on. */
struct register_scan *due_scan_new(struct session *session, const struct record_key *from);

static inline void consolidation_counts_add(struct consolidation_counts *sum,
                                            const struct consolidation_counts *more)
{
    for (size_t i = 0; i < CONSOLIDATION_COUNTS; i++)
        sum->of[i] += more->of[i];
}

#endif
