#include "server/peer/link.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/memory.h"

#define CONNECTIONS_KEPT_MAX 96L
/* Below the port's idle timeout, so that a connection is rarely closed just as it is reused. */
#define CONNECTION_IDLE_S_MAX 45L
#define CONNECT_TIMEOUT_MS 2000L
#define SMALL_BUFFER_BYTES (16 * KIB)
#define LARGE_BUFFER_BYTES (256 * KIB)

/* Handles are reused, since setting one up costs more than a call. */
struct handle {
    CURL *easy;
    struct handle *next_idle;
    struct transfer *transfer;
    size_t sent;
    char detail[CURL_ERROR_SIZE];
};

struct link {
    CURLM *multi;
    const struct link_tls *tls;
    struct curl_slist *headers;
    struct handle *idle;
    bool has_unstarted;
};

struct link *link_new(const struct link_tls *tls)
{
    CURLM *multi = curl_multi_init();

    /* A multi handle that could not make its wake-up sockets would sleep through local calls. */
    if (!multi || curl_multi_wakeup(multi) != CURLM_OK) {
        curl_multi_cleanup(multi);
        return NULL;
    }
    struct link *link = NEW(struct link);
    link->multi = multi;
    link->tls = tls;
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT_MAX);
    /* An empty value removes a header that libcurl would add. */
    link->headers = curl_slist_append(link->headers, "Expect:");
    link->headers = curl_slist_append(link->headers, "Accept:");
    link->headers = curl_slist_append(link->headers, "Content-Type:");
    return link;
}

void link_free(struct link *link)
{
    while (link->idle) {
        struct handle *handle = link->idle;

        link->idle = handle->next_idle;
        curl_easy_cleanup(handle->easy);
        free(handle);
    }
    curl_multi_cleanup(link->multi);
    curl_slist_free_all(link->headers);
    free(link);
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
    if (link->tls->ca_file) {
        curl_easy_setopt(easy, CURLOPT_CAINFO, link->tls->ca_file);
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    }
    return handle;
}

static void retire(struct link *link, struct handle *handle)
{
    curl_multi_remove_handle(link->multi, handle->easy);
    handle->transfer->transport = NULL;
    handle->transfer->ended = true;
    handle->transfer = NULL;
    handle->next_idle = link->idle;
    link->idle = handle;
}

void link_start(struct link *link, const char *address, struct transfer *transfer)
{
    struct handle *handle = link->idle ? link->idle : handle_new(link);
    char url[512];

    if (!handle) {
        transfer->ended = true;
        error_set(&transfer->error, ERR_UNAVAILABLE, "libcurl cannot make a handle");
        return;
    }
    link->idle = handle->next_idle;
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
        retire(link, handle);
    }
}

void link_abort(struct link *link, struct transfer *transfer)
{
    if (transfer->transport)
        retire(link, transfer->transport);
}

static void explain_failure(struct handle *handle, CURLcode result)
{
    struct transfer *transfer = handle->transfer;
    long system_error = 0, status = 0;

    curl_easy_getinfo(handle->easy, CURLINFO_OS_ERRNO, &system_error);
    curl_easy_getinfo(handle->easy, CURLINFO_RESPONSE_CODE, &status);
    transfer->refused = result == CURLE_COULDNT_CONNECT && system_error == ECONNREFUSED;
    if (status == 403)
        error_set(&transfer->error, ERR_UNAVAILABLE,
                  "it has another cluster secret, or belongs to another cluster");
    else if (transfer->error.code == 0)
        error_set(&transfer->error, ERR_UNAVAILABLE, "%s",
                  handle->detail[0] ? handle->detail : curl_easy_strerror(result));
}

void link_drive(struct link *link, int64_t wait_ms)
{
    int count;

    if (wait_ms > 0 && !link->has_unstarted)
        curl_multi_poll(link->multi, NULL, 0, (int)MIN(wait_ms, 1000), NULL);
    link->has_unstarted = false;
    curl_multi_perform(link->multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(link->multi, &count));) {
        char *handle;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &handle);
        if (message->data.result != CURLE_OK)
            explain_failure((struct handle *)handle, message->data.result);
        retire(link, (struct handle *)handle);
    }
}

void link_wake(struct link *link)
{
    curl_multi_wakeup(link->multi);
}
