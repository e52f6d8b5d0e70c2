/* worker.h - runs the batches that a pass hands to this node. Thread-safe. */
#ifndef SERVER_CONSOLIDATE_WORKER_H
#define SERVER_CONSOLIDATE_WORKER_H

#include "server/consolidate/batch.h"

#define CONSOLIDATION_ASK_WORKER (PEER_METHODS_JOBS + 8)
#define CONSOLIDATION_ASK_LEADER (PEER_METHODS_JOBS + 9)
/* One can repoint keys while the other copies bytes. */
#define WORKER_SLOTS 2

struct worker;

/* It cancels the batches of every other pass. */
struct worker_question {
    uint64_t pass;
    uint64_t batch_id; /* unless 0: `batch` is to run in `slot`, if that is free */
    uint32_t slot;
    struct batch batch;
};

struct slot_report {
    uint64_t pass, batch_id; /* of the batch that it runs, or ran last */
    bool busy;
    struct consolidation_counts done;
    struct slice problem;
};

struct worker_answer {
    VECTOR(struct slot_report) slots;
};

extern const struct schema worker_question_schema, worker_answer_schema;

/* The scheduler owns it. */
struct worker *worker_register(const struct job_context *context);
/* Since this node started. */
struct consolidation_counts worker_totals(struct worker *worker);

#endif
