#include "server/rpc/dialer.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/memory.h"

#define CONNECT_TIMEOUT_MS 2000L
#define SMALL_BUFFER_BYTES (16 * KIB)
#define LARGE_BUFFER_BYTES (256 * KIB)

/* Carries one transfer at a time. Handles are reused, since setting one up costs more than a call. */
struct handle {
    struct handle *next;
    CURL *easy;
    struct transfer *transfer;
    char *address;
    size_t sent;
    bool is_repeat;
    char detail[CURL_ERROR_SIZE];
};

struct dialer {
    CURLM *multi;
    const struct link_tls *tls;
    struct curl_slist *headers;
    struct handle *idle;
    size_t running;
    dialer_connected *connected;
    void *context;
};

struct dialer *dialer_new(const struct link_tls *tls, dialer_connected *connected, void *context)
{
    CURLM *multi = curl_multi_init();

    if (!multi)
        return NULL;
    struct dialer *dialer = NEW(struct dialer);
    *dialer = (struct dialer){.multi = multi, .tls = tls, .connected = connected, .context = context};
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT_MAX);
    /* An empty value removes a header that libcurl would add. */
    dialer->headers = curl_slist_append(dialer->headers, "Expect:");
    dialer->headers = curl_slist_append(dialer->headers, "Accept:");
    dialer->headers = curl_slist_append(dialer->headers, "Content-Type:");
    return dialer;
}

void dialer_free(struct dialer *dialer)
{
    while (dialer->idle) {
        struct handle *handle = dialer->idle;

        dialer->idle = handle->next;
        curl_easy_cleanup(handle->easy);
        free(handle->address);
        free(handle);
    }
    curl_multi_cleanup(dialer->multi);
    curl_slist_free_all(dialer->headers);
    free(dialer);
}

void transfer_end(struct transfer *transfer, long http_status)
{
    if (http_status == 403)
        error_set(&transfer->error, ERR_UNAVAILABLE,
                  "it has another cluster secret, or belongs to another cluster");
    transfer->transport = NULL;
    transfer->ended = true;
}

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

static struct handle *handle_new(struct dialer *dialer)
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
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, dialer->headers);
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
    curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, dialer->tls->cert_file ? 0L : 1L);
    if (dialer->tls->ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, dialer->tls->ca_file);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    return handle;
}

static struct transfer *retire(struct dialer *dialer, struct handle *handle)
{
    curl_multi_remove_handle(dialer->multi, handle->easy);
    dialer->running--;
    handle->next = dialer->idle;
    dialer->idle = handle;
    return handle->transfer;
}

void dialer_start(struct dialer *dialer, const char *address, struct transfer *transfer, bool is_repeat)
{
    struct handle *handle = dialer->idle ? dialer->idle : handle_new(dialer);
    char url[512];

    if (!handle) {
        transfer_end(transfer, 0);
        error_set(&transfer->error, ERR_UNAVAILABLE, "libcurl cannot make a handle");
        return;
    }
    dialer->idle = handle->next;
    dialer->running++;
    free(handle->address);
    handle->address = memory_string(slice_from(address));
    handle->is_repeat = is_repeat;
    handle->transfer = transfer;
    handle->sent = 0;
    transfer->transport = handle;
    (void)snprintf(url, sizeof url, "%s://%.400s/", dialer->tls->cert_file ? "https" : "http", address);
    curl_easy_setopt(handle->easy, CURLOPT_URL, url);
    curl_easy_setopt(
        handle->easy, CURLOPT_BUFFERSIZE,
        (long)(transfer->expected_bytes > SMALL_BUFFER_BYTES ? LARGE_BUFFER_BYTES : SMALL_BUFFER_BYTES));
    /* Given in one piece, a short message leaves in the same packet as its HTTP header. */
    curl_easy_setopt(handle->easy, CURLOPT_POSTFIELDS,
                     transfer->bulk.size == 0 ? transfer->front.data : NULL);
    curl_easy_setopt(handle->easy, CURLOPT_POSTFIELDSIZE_LARGE,
                     (curl_off_t)(transfer->front.size + transfer->bulk.size));
    if (curl_multi_add_handle(dialer->multi, handle->easy) != CURLM_OK) {
        error_set(&transfer->error, ERR_UNAVAILABLE, "libcurl cannot start a transfer");
        transfer_end(retire(dialer, handle), 0);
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

/* libcurl closes its own descriptor when the handle retires. */
static bool hand_over_connection(struct dialer *dialer, struct handle *handle)
{
    curl_socket_t opened = CURL_SOCKET_BAD;

    curl_easy_getinfo(handle->easy, CURLINFO_ACTIVESOCKET, &opened);
    int socket = fcntl(opened, F_DUPFD_CLOEXEC, 0);
    if (socket < 0) {
        error_set_errno(&handle->transfer->error, errno, "cannot keep the connection");
        handle->transfer->error.code = ERR_UNAVAILABLE;
        return false;
    }
    dialer->connected(dialer->context, socket, handle->address, retire(dialer, handle));
    return true;
}

void dialer_abort(struct dialer *dialer, struct transfer *transfer)
{
    transfer_end(retire(dialer, transfer->transport), 0);
}

bool dialer_is_busy(const struct dialer *dialer)
{
    return dialer->running > 0;
}

void dialer_wait(struct dialer *dialer, const struct pollfd *others, size_t count, int wait_ms)
{
    struct curl_waitfd *watched = NEW_ARRAY(struct curl_waitfd, count);

    for (size_t i = 0; i < count; i++) {
        watched[i].fd = others[i].fd;
        watched[i].events = CURL_WAIT_POLLIN | (others[i].events & POLLOUT ? CURL_WAIT_POLLOUT : 0);
    }
    curl_multi_poll(dialer->multi, watched, (unsigned)count, wait_ms, NULL);
    free(watched);
}

void dialer_advance(struct dialer *dialer)
{
    int count;

    curl_multi_perform(dialer->multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(dialer->multi, &count));) {
        char *private;
        long status = 0;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);
        struct handle *handle = (struct handle *)private;
        if (message->data.result != CURLE_OK)
            explain_failure(handle, message->data.result);
        else if (!dialer->tls->cert_file && hand_over_connection(dialer, handle))
            continue;
        curl_easy_getinfo(handle->easy, CURLINFO_RESPONSE_CODE, &status);
        transfer_end(retire(dialer, handle), status);
    }
}
