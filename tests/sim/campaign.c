#include "tests/sim/campaign.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* Ends a seed that spins. It counts CPU time, so a busy machine does not trip it. */
#define SEED_CPU_S_MAX 120
#define HEAP_BYTES (256 * MIB)

/* A run frees little, so much of its time would go into page faults. */
static void prepare_heap(void)
{
    char *start = sbrk(0);

    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, HEAP_BYTES * 2);
    mallopt(M_TOP_PAD, HEAP_BYTES);
    void *volatile grown = malloc(8 * MIB);
    free(grown);
    (void)madvise(start, (size_t)((char *)sbrk(0) - start), MADV_HUGEPAGE);
}

static void run_seed(uint64_t seed, bool verbose, struct verdict *verdict)
{
    int status = 0;

    *verdict = (struct verdict){0};
    (void)fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CPU, &(struct rlimit){SEED_CPU_S_MAX, SEED_CPU_S_MAX + 1});
        /* cmocka's handlers would carry on with the parent's tests. */
        for (int number = 1; number < SIGRTMIN && !verbose; number++)
            (void)signal(number, SIG_DFL);
        prepare_heap();
        scenario_run(seed, verbose, verdict);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("cannot run a seed");
        abort();
    }
    if (status != 0)
        (void)snprintf(verdict->failure, sizeof verdict->failure, "a crash: %s",
                       WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see the report above");
    verdict->passed &= status == 0;
}

static void count(struct campaign *campaign, const struct verdict *verdict)
{
    campaign->run++;
    campaign->large += verdict->nodes >= 32;
    campaign->failed += !verdict->passed;
    coverage_add(&campaign->coverage, &verdict->coverage);
    campaign->trace = verdict->trace;
    for (size_t i = 0; i < COUNT_OF(verdict->outcomes); i++)
        campaign->outcomes[i] += verdict->outcomes[i];
}

void campaign_run(struct campaign *campaign)
{
    struct verdict *verdict =
        mmap(NULL, sizeof *verdict, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const uint64_t *outcomes = campaign->outcomes;

    if (verdict == MAP_FAILED)
        abort();
    for (uint64_t i = 0; i < campaign->seeds; i++) {
        uint64_t seed = campaign->first + i * MAX(campaign->step, 1);

        run_seed(seed, campaign->verbose, verdict);
        count(campaign, verdict);
        if (!verdict->passed)
            printf("seed %" PRIu64 " failed: %s\n", seed, verdict->failure);
        if (!verdict->passed && campaign->failed == campaign->failures_max)
            break;
    }
    munmap(verdict, sizeof *verdict);
    printf("%" PRIu64 " seeds from %" PRIu64 " (%" PRIu64 " with 32 nodes), %" PRIu64
           " failed; calls: %" PRIu64 " done, %" PRIu64 " refused, %" PRIu64 " failed, %" PRIu64 " unknown\n",
           campaign->run, campaign->first, campaign->large, campaign->failed, outcomes[OUTCOME_DONE],
           outcomes[OUTCOME_REFUSED], outcomes[OUTCOME_FAILED], outcomes[OUTCOME_UNKNOWN]);
}
