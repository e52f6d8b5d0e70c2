/* run.h - what the parts of a benchmark share.
 *
 * A run works on two series of numbered objects under a prefix with a random id: the corpus, which is made
 * first and then read, and the fresh ones, which the timed writes make. A key is counted before it is sent,
 * so the counts name everything that the run may have stored, and the clean-up lists only to find versions.
 */
#ifndef TOOLS_BENCH_RUN_H
#define TOOLS_BENCH_RUN_H

#include "tarn/base/memory.h"
#include "tarn/base/thread.h"
#include "tarn/bench.h"
#include "tarn/client_s3.h"
#include "tools/bench/pattern.h"
#include "tools/bench/tally.h"

#define STEP_ROLES_MAX 3
#define PROFILE_STEPS_MAX 3
#define KEY_BYTES 1024

struct series {
    const char *prefix;
    uint64_t seed;
    atomic_uint_fast64_t count;
};

struct run {
    struct arena arena;
    struct client *client;
    const struct workload *profile;
    struct bench_settings settings; /* with the defaults filled in, but for object_bytes where sizes vary */
    struct bench_listener listener;
    const atomic_bool *interrupted;
    const char *id, *bucket;
    bool owns_bucket;
    struct pattern pattern;
    struct series corpus, fresh;
};

/* One client. */
struct worker {
    struct run *run;
    struct load *load;
    const struct role *role;
    struct tally *tally;
    struct thread *thread;
    uint64_t written_number, written_bytes; /* its last fresh object, if written_bytes is not 0 */
};

/* Does the work of one turn. A step's turns are numbered from 0, across its clients. */
typedef int operation(struct worker *worker, uint64_t turn, struct error *err);

struct role {
    const char *name;
    operation *operate;
    unsigned percent; /* of the clients; the first role takes what the others leave */
    bool reads_corpus;
};

/* Roles that run side by side. */
struct step {
    const char *name;
    struct role roles[STEP_ROLES_MAX];
};

struct workload {
    const char *name;
    uint64_t objects, object_bytes;
    uint64_t spread_bytes; /* sizes vary by this much either way, unless one is asked for */
    struct step steps[PROFILE_STEPS_MAX];
};

/* ---- profile.c ---- */

/* Sets run->profile and run->settings. */
int profile_resolve(struct run *run, const struct bench_settings *given, struct error *err) MUST_CHECK;
size_t step_role_count(const struct step *step);
bool step_is_chosen(const struct run *run, const struct step *step);
uint64_t object_bytes_of(const struct run *run, const struct series *series, uint64_t number);

/* ---- series.c ---- */

void series_name(const struct series *series, uint64_t number, char key[static KEY_BYTES]);
/* Deletes all that the run may have stored of one of its series, and no other key. */
int series_delete(struct run *run, const struct series *series, bool has_versions,
                  struct error *err) MUST_CHECK;

/* ---- operations.c ---- */

operation make_corpus_object, write_fresh_object, write_in_bursts, read_object, read_range, head_object,
    list_corpus;

/* Reads back the worker's last fresh object, untimed. */
int check_last_write(struct worker *worker, struct error *err) MUST_CHECK;

/* ---- load.c ---- */

struct limits {
    int64_t duration_ms; /* 0 for none */
    uint64_t turns;      /* likewise */
    bool ignores_interrupt;
};

struct outcome {
    struct tally tallies[STEP_ROLES_MAX];
    size_t clients[STEP_ROLES_MAX];
    double seconds, cpu_seconds;
};

/* Runs a step on all clients, until a limit, an interrupt or the first error. Zero `outcome` first. */
int load_run(struct run *run, const struct step *step, struct limits limits, struct outcome *outcome,
             struct error *err) MUST_CHECK;
/* The same for one operation that is not reported, up to limits.turns, which may be 0. */
int load_run_untimed(struct run *run, const char *name, operation *operate, struct limits limits,
                     struct error *err) MUST_CHECK;
/* Whether long work should end at the next chance. */
bool load_is_ending(const struct load *load);
/* Returns early when the step ends. */
void load_pause(const struct load *load, int64_t duration_ms);

/* ---- report.c ---- */

json_t *report_new(const struct run *run);
void report_add_step(json_t *report, const struct step *step, const struct outcome *outcome);
void report_finish(json_t *report, const struct run *run);

#endif
