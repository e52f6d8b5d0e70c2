#include "tarn/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/memory.h"
#include "tarn/base/thread.h"
#include "tarn/date.h"

/* Lets lines gather, so that a busy node wakes the writer rarely. */
#define PAUSE_US 10000

struct access_log {
    char *path;
    struct thread *writer;

    struct mutex lock;
    struct condition wanted;
    struct buffer queue;
    size_t dropped;
    bool reopen_wanted;
    atomic_bool closing;

    /* The writer's own. */
    int fd;
    bool failing;
    bool line_is_cut;
};

static int open_file(const char *path, struct error *err)
{
    int fd = strcmp(path, "-") == 0
                 ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                 : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0640);

    return fd < 0 ? error_set_errno(err, errno, "cannot open the access log '%s'", path) : fd;
}

static void reopen_file(struct access_log *log)
{
    struct error err;
    int fd = open_file(log->path, &err);

    if (fd < 0) {
        log_error("the access log goes on in its old file: %s", err.message);
        return;
    }
    close(log->fd);
    log->fd = fd;
    log_info("reopened the access log");
}

/* Returns what the file did not take. A full pipe is waited for, but not by a node that is stopping. */
static struct slice write_out(struct access_log *log, struct slice rest)
{
    while (rest.size > 0) {
        ssize_t count = write(log->fd, rest.data, rest.size);

        if (count > 0) {
            log->line_is_cut = rest.data[count - 1] != '\n';
            log->failing = false;
            rest = slice_skip(rest, (size_t)count);
        } else if (errno == EINTR || (errno == EAGAIN && !log->closing)) {
            clock_sleep_us(PAUSE_US);
        } else {
            struct error err;

            error_set_errno(&err, errno, "cannot write the access log '%s'", log->path);
            if (!log->failing)
                log_error(
                    "lines are being dropped until the file takes them again; requests are still served: %s",
                    err.message);
            log->failing = true;
            break;
        }
    }
    return rest;
}

/* Returns how many lines are lost and not yet reported. */
static size_t write_batch(struct access_log *log, struct slice lines, size_t dropped)
{
    SCOPED(buffer) notice = {0};

    if (log->line_is_cut)
        buffer_add_byte(&notice, '\n');
    if (dropped > 0)
        buffer_printf(&notice, "{\"time\":\"%s\",\"dropped\":%zu}\n",
                      date_format_precise(clock_wall_ms()).text, dropped);
    if (write_out(log, buffer_slice(&notice)).size == 0) {
        dropped = 0;
        lines = write_out(log, lines);
    }
    for (size_t i = 0; i < lines.size; i++)
        dropped += lines.data[i] == '\n';
    return dropped;
}

static void run_writer(void *argument)
{
    struct access_log *log = argument;
    SCOPED(buffer) batch = {0};
    size_t dropped = 0;

    for (bool last = false; !last; clock_sleep_us(PAUSE_US)) {
        struct buffer spare = {batch.data, 0, batch.capacity};

        mutex_lock(&log->lock);
        while (log->queue.size == 0 && !log->reopen_wanted && !log->closing)
            condition_wait(&log->wanted, &log->lock);
        bool reopen = log->reopen_wanted;
        last = log->closing;
        batch = log->queue;
        dropped += log->dropped;
        log->queue = spare;
        log->dropped = 0;
        log->reopen_wanted = false;
        mutex_unlock(&log->lock);

        if (reopen)
            reopen_file(log);
        dropped = write_batch(log, buffer_slice(&batch), dropped);
    }
}

int access_log_open(const char *path, struct access_log **out, struct error *err)
{
    int fd = open_file(path, err);

    if (fd < 0)
        return fd;

    struct access_log *log = NEW(struct access_log);
    log->path = memory_string(slice_from(path));
    log->fd = fd;
    if (thread_start("access-log", run_writer, log, &log->writer, err) < 0) {
        access_log_close(log);
        return err->code;
    }
    *out = log;
    return 0;
}

void access_log_add(struct access_log *log, struct slice line)
{
    LOCK_SCOPE(&log->lock);
    if (log->queue.size + line.size >= ACCESS_LOG_QUEUE_BYTES) {
        log->dropped++;
        return;
    }
    buffer_add(&log->queue, line);
    buffer_add_byte(&log->queue, '\n');
    condition_signal(&log->wanted);
}

void access_log_reopen(struct access_log *log)
{
    LOCK_SCOPE(&log->lock);
    log->reopen_wanted = true;
    condition_signal(&log->wanted);
}

void access_log_close(struct access_log *log)
{
    if (!log)
        return;
    mutex_lock(&log->lock);
    log->closing = true;
    condition_signal(&log->wanted);
    mutex_unlock(&log->lock);
    thread_join(log->writer);
    close(log->fd);
    buffer_release(&log->queue);
    free(log->path);
    free(log);
}
