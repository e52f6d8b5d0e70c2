#include "tools/transfer/checkpoint/heartbeat.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/file.h"
#include "tarn/base/worker.h"

#define FORMAT "tarn-activity"
#define REFRESH_MS (30 * SECOND_MS)
#define SILENCE_MS_MAX (3 * REFRESH_MS)

struct host_name {
    char text[HOST_NAME_MAX + 1];
};

static struct host_name this_host(void)
{
    struct host_name name = {0};

    (void)gethostname(name.text, HOST_NAME_MAX);
    return name;
}

static int announce(struct rank_heartbeat *heartbeat, struct error *err)
{
    json_auto_t *document = document_new(FORMAT);

    heartbeat->written_ms = clock_monotonic_ms();
    result_set_text(document, "host", this_host().text);
    result_set_count(document, "pid", (uint64_t)getpid());
    result_set_count(document, "time_ms", (uint64_t)clock_wall_ms());
    return document_write(heartbeat->client, heartbeat->at, heartbeat->path, document, err);
}

static int64_t tick(struct ticker *ticker, void *argument)
{
    struct rank_heartbeat *heartbeat = argument;
    struct error unused;

    (void)ticker;
    if (clock_monotonic_ms() - heartbeat->written_ms >= REFRESH_MS / 2 && announce(heartbeat, &unused) < 0)
        return REFRESH_MS / 2;
    return REFRESH_MS;
}

int rank_heartbeat_start(struct rank_heartbeat *heartbeat, struct client *client, struct location at,
                         uint64_t rank, struct error *err)
{
    *heartbeat = (struct rank_heartbeat){.client = client, .at = at};
    (void)snprintf(heartbeat->path, sizeof heartbeat->path, ACTIVE_PATH_START "%" PRIu64 ".json", rank);
    return announce(heartbeat, err) < 0 ? err->code
                                        : ticker_start("heartbeat", tick, heartbeat, &heartbeat->ticker, err);
}

void rank_heartbeat_stop(struct rank_heartbeat *heartbeat, int outcome)
{
    struct error unused;

    if (!heartbeat->ticker)
        return;
    ticker_stop(heartbeat->ticker);
    heartbeat->ticker = NULL;
    /* One that stays grows old. */
    if (outcome != ERR_UNAVAILABLE &&
        remote_delete(heartbeat->client, heartbeat->at, heartbeat->path, &unused) < 0)
        return;
}

/* A process that was killed stays a zombie until it is reaped, which in a container may be never. */
static bool is_running(pid_t pid)
{
    SCOPED(buffer) status = {0};
    struct error unused;
    char path[32];

    (void)snprintf(path, sizeof path, "/proc/%d/status", pid);
    if (file_read_text(path, 64 * KIB, &status, &unused) == 0 &&
        strstr(buffer_string(&status), "\nState:\tZ"))
        return false;
    return kill(pid, 0) == 0 || errno != ESRCH;
}

int rank_heartbeat_check(struct client *client, struct location at, const char *path, struct error *err)
{
    json_auto_t *document = NULL;

    if (document_read(client, at, path, FORMAT, &document, err) < 0)
        return err->code == ERR_NOT_FOUND || err->code == ERR_CORRUPT ? 0 : err->code;
    int64_t pid = json_integer_of(document, "pid");
    if (json_integer_of(document, "time_ms") < clock_wall_ms() - SILENCE_MS_MAX)
        return 0;
    if (strcmp(json_text_of(document, "host"), this_host().text) != 0 || pid <= 0 || pid > INT_MAX)
        return 1;
    /* Our own is one that we were not allowed to delete. */
    return pid != getpid() && is_running((pid_t)pid);
}
