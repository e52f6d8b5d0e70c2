/* pass.h - what the steps of one pass share. tarn/relink.h has the rules.
 *
 *   check every key --> list the drives --> read the tables --> mend the damaged keys --> prune the extents
 *
 * The middle three run only if some key is damaged. */
#ifndef SERVER_RELINK_PASS_H
#define SERVER_RELINK_PASS_H

#include "server/relink/findings.h"
#include "tarn/base/thread.h"
#include "tarn/relink.h"
#include "tarn/scheduler.h"

struct relink_pass {
    const struct job_context *context;
    struct task_group tasks;
    struct findings findings;

    struct mutex lock; /* guards the rest */
    struct relink_report report;
    struct arena arena; /* the report's */
};

void pass_count(struct relink_pass *pass, enum relink_counter counter, uint64_t count);
/* The first failure ends the pass. */
void pass_fail(struct relink_pass *pass, const struct error *err);
/* Fails if the pass has, or the node is stopping. */
int pass_check(struct relink_pass *pass, struct error *err) MUST_CHECK;
/* Waits for the tasks first. */
int pass_await_tasks(struct relink_pass *pass, struct error *err) MUST_CHECK;
/* L1, for each round that writes. Nothing that reads a record may follow it. */
int pass_check_round(const struct relink_pass *pass, const struct round *round, struct error *err) MUST_CHECK;
/* 1 if enough of its shards are intact to read it, or 0. */
int pass_blob_is_there(struct relink_pass *pass, struct session *session, const struct blob *blob,
                       struct error *err) MUST_CHECK;

/* ---- The steps, which run on the job's thread ---- */

int keys_check_all(struct relink_pass *pass, struct error *err) MUST_CHECK;    /* scan.c */
int drives_search(struct relink_pass *pass, struct error *err) MUST_CHECK;     /* search.c */
int keys_mend_damaged(struct relink_pass *pass, struct error *err) MUST_CHECK; /* scan.c */
int extents_prune_all(struct relink_pass *pass, struct error *err) MUST_CHECK; /* scan.c */

#endif
