/* host.c - the process's limits and the kernel's clock. */
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/timex.h>
#include <unistd.h>

#include "tools/doctor/checks.h"

#define SPARE_PER_NODE 1024 /* for stores, peers and workers */
#define FILES_ADVISED 65536

/* The server raises its soft limit to the hard one. */
static void check_files(uint64_t connections, struct checkup *checkup)
{
    struct topic topic = {checkup, "file-limit", "this process"};
    uint64_t needed = connections + SPARE_PER_NODE, advised = MAX(4 * needed, FILES_ADVISED);
    const char *fix = arena_printf(
        &checkup->arena, "raise it to %" PRIu64 ": LimitNOFILE= in a systemd unit, or ulimit -Hn", advised);
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    uint64_t files = limit.rlim_max;
    if (files < needed)
        report_failure(topic, fix, "%" PRIu64 " open files are too few for %" PRIu64 " connections", files,
                       connections);
    else if (files < advised)
        report_warning(topic, fix, "%" PRIu64 " open files may run out under load", files);
    else
        report_ok(topic, "%" PRIu64 " open files", files);
}

static void check_threads(uint64_t connections, struct checkup *checkup)
{
    struct topic topic = {checkup, "thread-limit", "this process"};
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NPROC, &limit);
    if (limit.rlim_cur < connections + SPARE_PER_NODE)
        report_warning(topic, "raise it with LimitNPROC= or ulimit -u, or lower --connections",
                       "%" PRIu64 " threads are too few for one on each of %" PRIu64 " connections",
                       (uint64_t)limit.rlim_cur, connections);
    else
        report_ok(topic, "enough threads for %" PRIu64 " connections", connections);
}

static void check_clock(struct checkup *checkup)
{
    struct topic topic = {checkup, "clock", "this machine"};
    struct timex state = {0};
    int status = adjtimex(&state);

    if (status < 0)
        report_warning(topic, "see that 'timedatectl' calls it synchronized",
                       "its state cannot be read here");
    else if (status == TIME_ERROR)
        report_warning(topic, "run chrony or systemd-timesyncd; signatures and expiry depend on the time",
                       "nothing keeps its clock in time");
    else
        report_ok(topic, "synchronised, to within %ld ms", state.maxerror / 1000);
}

void check_host(const struct doctor_options *options, struct checkup *checkup)
{
    if (geteuid() == 0)
        report_warning((struct topic){checkup, "user", "this process"},
                       "run it as the server's user: runuser -u tarn -- tarn doctor ...",
                       "it runs as root, who may read and write what the server's user may not");
    check_files(options->connections_max, checkup);
    check_threads(options->connections_max, checkup);
    check_clock(checkup);
}
