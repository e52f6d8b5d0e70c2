#include "tools/client/credentials.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tarn/base/buffer.h"
#include "tarn/base/clock.h"
#include "tarn/base/json.h"

#define PROCESS_MS_MAX (5 * MINUTE_MS) /* someone may have to log in */
#define OUTPUT_BYTES_MAX MIB
#define READ_BYTES 4096
#define POLL_MS 10

int credentials_check_text(const char *what, const char *text, struct error *err)
{
    for (; text && *text; text++)
        if ((unsigned char)*text < ' ')
            return error_set(err, ERR_INVALID, "%s holds a line break or another control character", what);
    return 0;
}

int credentials_check(const struct credentials *credentials, struct error *err)
{
    if (credentials_check_text("the access key", credentials->access_key, err) < 0 ||
        credentials_check_text("the secret key", credentials->secret_key, err) < 0)
        return err->code;
    return credentials_check_text("the session token", credentials->session_token, err);
}

/* Returns 0 or an errno. The child gets none of our locks and sockets, and does not ignore SIGPIPE. */
static int start(char *const *command, int output_fd, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t defaults;

    sigemptyset(&defaults);
    sigaddset(&defaults, SIGPIPE);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &defaults);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    int failure = posix_spawnp(pid, command[0], &actions, &attributes, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure;
}

/* Waits for the process, not for the end of the pipe, which an agent that it started may keep open. */
static int collect(pid_t pid, int fd, const atomic_bool *cancelled, struct buffer *output, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + PROCESS_MS_MAX;
    bool has_ended = false;
    int status = 0;

    while (output->size <= OUTPUT_BYTES_MAX && !*cancelled && clock_monotonic_ms() < deadline_ms) {
        has_ended = has_ended || waitpid(pid, &status, WNOHANG) != 0;
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, has_ended ? 0 : POLL_MS) > 0) {
            ssize_t count = read(fd, buffer_reserve(output, READ_BYTES), READ_BYTES);

            output->size += (size_t)MAX(count, 0);
            fd = count == 0 ? -1 : fd;
        } else if (has_ended && WIFSIGNALED(status)) {
            return error_set(err, ERR_DENIED, "it was ended by signal %d", WTERMSIG(status));
        } else if (has_ended) {
            return status == 0 ? 0
                               : error_set(err, ERR_DENIED, "it exited with status %d", WEXITSTATUS(status));
        }
    }
    if (!has_ended) {
        kill(pid, SIGKILL);
        waitpid(pid, &status, 0);
    }
    if (*cancelled)
        return error_set(err, ERR_CANCELLED, "interrupted");
    return error_set(err, ERR_DENIED, "%s",
                     output->size > OUTPUT_BYTES_MAX ? "it prints too much" : "it did not end in time");
}

static int run(char *const *command, const atomic_bool *cancelled, struct buffer *output, struct error *err)
{
    int ends[2];
    pid_t pid;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, ERR_DENIED, "cannot make a pipe: %s", strerror(errno));
    int failure = start(command, ends[1], &pid);
    close(ends[1]);
    int code = failure ? error_set(err, ERR_DENIED, "cannot start it: %s", strerror(failure))
                       : collect(pid, ends[0], cancelled, output, err);
    close(ends[0]);
    return code;
}

/* ISO 8601 with a zone, such as "2030-01-01T12:00:00.5+02:00". */
static bool parse_time(const char *text, int64_t *out_ms)
{
    struct tm time = {0};
    const char *rest = strptime(text, strchr(text, 'T') ? "%Y-%m-%dT%T" : "%Y-%m-%d %T", &time);

    if (!rest || !(rest = strptime(rest + strspn(rest, ".0123456789"), "%z", &time)) || *rest)
        return false;
    int64_t offset_s = time.tm_gmtoff;
    *out_ms = (timegm(&time) - offset_s) * SECOND_MS;
    return true;
}

static const char *member(const json_t *reply, const char *name, struct arena *arena)
{
    const char *text = json_text_of(reply, name);

    return text[0] ? arena_string(arena, slice_from(text)) : NULL;
}

static int take_reply(const json_t *reply, struct arena *arena, struct credentials *out, struct error *err)
{
    const json_t *expiry = json_object_get(reply, "Expiration");

    *out = (struct credentials){member(reply, "AccessKeyId", arena), member(reply, "SecretAccessKey", arena),
                                member(reply, "SessionToken", arena), 0};
    if (json_integer_of(reply, "Version") != 1)
        return error_set(err, ERR_DENIED, "it must print a JSON object with \"Version\": 1");
    if (!out->access_key || !out->secret_key)
        return error_set(err, ERR_DENIED, "it printed no %s",
                         out->access_key ? "SecretAccessKey" : "AccessKeyId");
    if (expiry && !json_is_null(expiry)) {
        if (!parse_time(json_text_of(reply, "Expiration"), &out->expires_ms))
            return error_set(err, ERR_DENIED, "its Expiration must look like 2030-01-01T12:00:00Z");
        if (out->expires_ms <= clock_wall_ms())
            return error_set(err, ERR_DENIED, "its credentials expired at %s", json_string_value(expiry));
    }
    return credentials_check(out, err) < 0 ? (err->code = ERR_DENIED) : 0;
}

int credentials_from_process(char *const *command, const atomic_bool *cancelled, struct arena *arena,
                             struct credentials *out, struct error *err)
{
    SCOPED(buffer) output = {0};
    int code = run(command, cancelled, &output, err);

    if (code == 0) {
        json_t *reply = json_loadb((const char *)output.data, output.size, 0, NULL);

        code = take_reply(reply, arena, out, err);
        json_decref(reply);
    }
    return code < 0 ? error_wrap(err, "the credential_process '%s' failed", command[0]) : 0;
}
