/* link.c - libcurl finds the address and connects. Over TLS it carries the calls too; a plain connection is
 * taken from it, and becomes a stream. */
#include "server/peer/link.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "server/peer/stream.h"
#include "tarn/base/clock.h"
#include "tarn/base/memory.h"

#define CONNECTIONS_KEPT_MAX 96L
/* Below the port's idle timeout, so that a connection is rarely closed just as it is reused. */
#define CONNECTION_IDLE_S_MAX 45L
#define CONNECT_TIMEOUT_MS 2000L
#define SMALL_BUFFER_BYTES (16 * KIB)
#define LARGE_BUFFER_BYTES (256 * KIB)

/* What carries one transfer at a time. Handles are reused, since setting one up costs more than a call. */
struct handle {
    struct handle *next;
    struct transfer *transfer;
    char *address;

    CURL *easy; /* NULL for a stream */
    size_t sent;
    char detail[CURL_ERROR_SIZE];

    struct stream stream;
    bool is_unstarted;
    int64_t idle_since_ms; /* 0 on a new connection */
    bool is_repeat;        /* the call may have run already */
};

struct link {
    CURLM *multi;
    const struct link_tls *tls;
    struct curl_slist *headers;
    int wake_event;
    struct handle *idle;
    size_t in_multi;
    bool has_unstarted;

    struct handle *streams, *idle_streams; /* the last used first */
    VECTOR(struct pollfd) watched;         /* the wake event, and then the streams */
};

struct link *link_new(const struct link_tls *tls)
{
    int wake_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    CURLM *multi = wake_event < 0 ? NULL : curl_multi_init();

    if (!multi) {
        if (wake_event >= 0)
            close(wake_event);
        return NULL;
    }
    struct link *link = NEW(struct link);
    link->multi = multi;
    link->tls = tls;
    link->wake_event = wake_event;
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT_MAX);
    /* An empty value removes a header that libcurl would add. */
    link->headers = curl_slist_append(link->headers, "Expect:");
    link->headers = curl_slist_append(link->headers, "Accept:");
    link->headers = curl_slist_append(link->headers, "Content-Type:");
    return link;
}

static void free_handles(struct handle *list)
{
    while (list) {
        struct handle *handle = list;

        list = handle->next;
        if (handle->easy)
            curl_easy_cleanup(handle->easy);
        else
            close(handle->stream.socket);
        free(handle->address);
        free(handle);
    }
}

void link_free(struct link *link)
{
    free_handles(link->idle);
    free_handles(link->idle_streams);
    curl_multi_cleanup(link->multi);
    curl_slist_free_all(link->headers);
    close(link->wake_event);
    free(link->watched.items);
    free(link);
}

static void push(struct handle **list, struct handle *handle)
{
    handle->next = *list;
    *list = handle;
}

static void take_out(struct handle **list, struct handle *handle)
{
    while (*list != handle)
        list = &(*list)->next;
    *list = handle->next;
    handle->next = NULL;
}

static void end_transfer(struct transfer *transfer, long status)
{
    if (status == 403)
        error_set(&transfer->error, ERR_UNAVAILABLE,
                  "it has another cluster secret, or belongs to another cluster");
    transfer->transport = NULL;
    transfer->ended = true;
}

/* ---- Through libcurl ---- */

static size_t on_send(char *room, size_t size, size_t count, void *argument)
{
    struct handle *handle = argument;
    const struct transfer *transfer = handle->transfer;
    size_t filled = 0;

    while (filled < size * count && handle->sent < transfer->front.size + transfer->bulk.size) {
        struct slice rest = handle->sent < transfer->front.size
                                ? slice_skip(transfer->front, handle->sent)
                                : slice_skip(transfer->bulk, handle->sent - transfer->front.size);

        rest = slice_take(rest, size * count - filled);
        memcpy(room + filled, rest.data, rest.size);
        filled += rest.size;
        handle->sent += rest.size;
    }
    return filled;
}

/* libcurl starts over when a kept connection turns out to be closed. */
static int on_rewind(void *argument, curl_off_t offset, int origin)
{
    if (origin != SEEK_SET || offset != 0)
        return CURL_SEEKFUNC_FAIL;
    ((struct handle *)argument)->sent = 0;
    return CURL_SEEKFUNC_OK;
}

static size_t on_receive(char *bytes, size_t size, size_t count, void *argument)
{
    struct transfer *transfer = ((struct handle *)argument)->transfer;

    return transfer->receive(transfer, slice_of(bytes, size * count)) ? size * count : 0;
}

static struct handle *handle_new(struct link *link)
{
    CURL *easy = curl_easy_init();

    if (!easy)
        return NULL;
    struct handle *handle = NEW(struct handle);
    handle->easy = easy;
    curl_easy_setopt(easy, CURLOPT_PRIVATE, handle);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, handle->detail);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* an abort does not wait for a name lookup */
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, link->headers);
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, CONNECTION_IDLE_S_MAX);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, (long)LARGE_BUFFER_BYTES);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_send);
    curl_easy_setopt(easy, CURLOPT_READDATA, handle);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_rewind);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, handle);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, handle);
    curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, link->tls->cert_file ? 0L : 1L);
    if (link->tls->ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, link->tls->ca_file);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    return handle;
}

static struct transfer *retire(struct link *link, struct handle *handle)
{
    curl_multi_remove_handle(link->multi, handle->easy);
    link->in_multi--;
    push(&link->idle, handle);
    return handle->transfer;
}

static void start_in_multi(struct link *link, const char *address, struct transfer *transfer, bool is_repeat)
{
    struct handle *handle = link->idle ? link->idle : handle_new(link);
    char url[512];

    if (!handle) {
        end_transfer(transfer, 0);
        error_set(&transfer->error, ERR_UNAVAILABLE, "libcurl cannot make a handle");
        return;
    }
    link->idle = handle->next;
    link->in_multi++;
    free(handle->address);
    handle->address = memory_string(slice_from(address));
    handle->is_repeat = is_repeat;
    handle->transfer = transfer;
    handle->sent = 0;
    transfer->transport = handle;
    (void)snprintf(url, sizeof url, "%s://%.400s/", link->tls->cert_file ? "https" : "http", address);
    curl_easy_setopt(handle->easy, CURLOPT_URL, url);
    curl_easy_setopt(
        handle->easy, CURLOPT_BUFFERSIZE,
        (long)(transfer->expected_bytes > SMALL_BUFFER_BYTES ? LARGE_BUFFER_BYTES : SMALL_BUFFER_BYTES));
    /* Given in one piece, a short message leaves in the same packet as its HTTP header. */
    curl_easy_setopt(handle->easy, CURLOPT_POSTFIELDS,
                     transfer->bulk.size == 0 ? transfer->front.data : NULL);
    curl_easy_setopt(handle->easy, CURLOPT_POSTFIELDSIZE_LARGE,
                     (curl_off_t)(transfer->front.size + transfer->bulk.size));
    link->has_unstarted = true;
    if (curl_multi_add_handle(link->multi, handle->easy) != CURLM_OK) {
        error_set(&transfer->error, ERR_UNAVAILABLE, "libcurl cannot start a transfer");
        end_transfer(retire(link, handle), 0);
    }
}

static void explain_failure(struct handle *handle, CURLcode result)
{
    struct transfer *transfer = handle->transfer;
    long system_error = 0;

    curl_easy_getinfo(handle->easy, CURLINFO_OS_ERRNO, &system_error);
    transfer->refused = result == CURLE_COULDNT_CONNECT && system_error == ECONNREFUSED && !handle->is_repeat;
    if (transfer->error.code == 0)
        error_set(&transfer->error, ERR_UNAVAILABLE, "%s",
                  handle->detail[0] ? handle->detail : curl_easy_strerror(result));
}

/* ---- Streams ---- */

static void start_stream(struct link *link, struct handle *handle, struct transfer *transfer)
{
    handle->transfer = transfer;
    handle->is_unstarted = link->has_unstarted = true;
    transfer->transport = handle;
    stream_begin(&handle->stream, handle->address, transfer);
    push(&link->streams, handle);
}

/* libcurl closes its own descriptor when its handle retires. */
static bool take_over_connection(struct link *link, struct handle *opener)
{
    curl_socket_t opened = CURL_SOCKET_BAD;

    curl_easy_getinfo(opener->easy, CURLINFO_ACTIVESOCKET, &opened);
    int socket = fcntl(opened, F_DUPFD_CLOEXEC, 0);
    if (socket < 0) {
        error_set_errno(&opener->transfer->error, errno, "cannot keep the connection");
        opener->transfer->error.code = ERR_UNAVAILABLE;
        return false;
    }
    struct handle *handle = NEW(struct handle);
    handle->address = memory_string(slice_from(opener->address));
    handle->stream.socket = socket;
    start_stream(link, handle, retire(link, opener));
    return true;
}

/* On its way it closes the connections that are too old or too many. */
static struct handle *take_idle_stream(struct link *link, const char *address)
{
    int64_t stale_ms = clock_monotonic_ms() - CONNECTION_IDLE_S_MAX * SECOND_MS;
    struct handle **at = &link->idle_streams;

    for (long passed = 0; *at && passed < CONNECTIONS_KEPT_MAX && (*at)->idle_since_ms > stale_ms; passed++) {
        struct handle *handle = *at;

        if (strcmp(handle->address, address) != 0) {
            at = &handle->next;
            continue;
        }
        take_out(at, handle);
        if (stream_is_open(&handle->stream))
            return handle;
        free_handles(handle);
    }
    free_handles(*at);
    *at = NULL;
    return NULL;
}

static void settle_stream(struct link *link, struct handle *handle, enum stream_state state)
{
    const struct stream *stream = &handle->stream;

    if (state == STREAM_GOING)
        return;
    take_out(&link->streams, handle);
    if (state == STREAM_FAILED && handle->idle_since_ms != 0 && !stream->is_answered) {
        /* A kept connection may have been closed just as it was reused. */
        handle->transfer->error.code = 0;
        start_in_multi(link, handle->address, handle->transfer, stream->sent > 0);
    } else {
        end_transfer(handle->transfer, stream->status);
    }
    handle->idle_since_ms = clock_monotonic_ms();
    if (state == STREAM_DONE && !stream->is_last)
        push(&link->idle_streams, handle);
    else
        free_handles(handle);
}

/* Returns whether there are streams that had started earlier. */
static bool send_unstarted(struct link *link)
{
    bool has_others = false;

    for (struct handle *handle = link->streams, *next; handle; handle = next) {
        next = handle->next;
        has_others |= !handle->is_unstarted;
        if (handle->is_unstarted) {
            handle->is_unstarted = false;
            settle_stream(link, handle, stream_send(&handle->stream));
        }
    }
    return has_others;
}

static void advance_streams(struct link *link)
{
    const struct pollfd *seen = link->watched.items + 1;

    for (struct handle *handle = link->streams, *next; handle; handle = next, seen++) {
        enum stream_state state = seen->revents & ~POLLOUT ? stream_receive(&handle->stream) : STREAM_GOING;

        next = handle->next;
        if (state == STREAM_GOING && (seen->revents & POLLOUT))
            state = stream_send(&handle->stream);
        settle_stream(link, handle, state);
    }
}

/* ---- Both ---- */

void link_start(struct link *link, const char *address, struct transfer *transfer)
{
    struct handle *handle = take_idle_stream(link, address);

    if (handle)
        start_stream(link, handle, transfer);
    else
        start_in_multi(link, address, transfer, false);
}

void link_abort(struct link *link, struct transfer *transfer)
{
    struct handle *handle = transfer->transport;

    if (!handle)
        return;
    if (handle->easy) {
        retire(link, handle);
    } else {
        take_out(&link->streams, handle);
        free_handles(handle);
    }
    end_transfer(transfer, 0);
}

static void wait_in_multi(struct link *link, int wait_ms)
{
    struct curl_waitfd *others = NEW_ARRAY(struct curl_waitfd, link->watched.count);

    for (size_t i = 0; i < link->watched.count; i++) {
        others[i].fd = link->watched.items[i].fd;
        others[i].events =
            CURL_WAIT_POLLIN | (link->watched.items[i].events & POLLOUT ? CURL_WAIT_POLLOUT : 0);
    }
    curl_multi_poll(link->multi, others, (unsigned)link->watched.count, wait_ms, NULL);
    free(others);
}

static void watch(struct link *link, int wait_ms)
{
    eventfd_t wakes;

    link->watched.count = 0;
    *VECTOR_PUSH(&link->watched) =
        (struct pollfd){.fd = link->wake_event, .events = wait_ms > 0 ? POLLIN : 0};
    for (const struct handle *handle = link->streams; handle; handle = handle->next)
        *VECTOR_PUSH(&link->watched) = stream_interest(&handle->stream);
    if (link->in_multi > 0 && wait_ms > 0) {
        wait_in_multi(link, wait_ms);
        wait_ms = 0;
    }
    if (poll(link->watched.items, link->watched.count, wait_ms) <= 0)
        return;
    if (link->watched.items[0].revents)
        (void)eventfd_read(link->wake_event, &wakes);
    advance_streams(link);
}

static void advance_multi(struct link *link)
{
    int count;

    curl_multi_perform(link->multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(link->multi, &count));) {
        char *private;
        long status = 0;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);
        struct handle *handle = (struct handle *)private;
        if (message->data.result != CURLE_OK)
            explain_failure(handle, message->data.result);
        else if (!link->tls->cert_file && take_over_connection(link, handle))
            continue;
        curl_easy_getinfo(handle->easy, CURLINFO_RESPONSE_CODE, &status);
        end_transfer(retire(link, handle), status);
    }
}

void link_drive(struct link *link, int64_t wait_ms)
{
    bool has_unstarted = link->has_unstarted;

    link->has_unstarted = false;
    if (send_unstarted(link) || !has_unstarted)
        watch(link, has_unstarted ? 0 : (int)MIN(MAX(wait_ms, 0), 1000));
    if (link->in_multi > 0) {
        advance_multi(link);
        send_unstarted(link);
    }
}

void link_wake(struct link *link)
{
    (void)eventfd_write(link->wake_event, 1);
}
