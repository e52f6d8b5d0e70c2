#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "server/client/sign.h"
#include "tarn/xml.h"
#include "tarn/base/clock.h"
#include "tarn/base/thread.h"

#define CONNECT_TIMEOUT_S 10L
#define SILENCE_S_MAX 60L

struct client {
    struct arena arena;
    struct account account;
    const char *origin; /* the endpoint, with no slash at its end */
    const char *host;
    struct mutex lock;
    VECTOR(CURL *) idle;
};

static int parse_endpoint(struct client *client, struct error *err)
{
    const char *url = client->account.endpoint_url;
    struct slice origin = slice_trim(slice_from(url)), scheme, rest;

    while (slice_ends_with(origin, SLICE("/")))
        origin.size--;
    slice_cut(origin, ':', &scheme, &rest);
    client->origin = arena_string(&client->arena, origin);
    client->host = arena_string(&client->arena, slice_skip(rest, 2));
    if ((!slice_is_nocase(scheme, "http") && !slice_is_nocase(scheme, "https")) ||
        !slice_starts_with(rest, SLICE("//")) || strpbrk(client->host, "/?#@ \t\r\n"))
        return error_set(err, ERR_INVALID,
                         "the endpoint '%s' must look like http://HOST:PORT or https://HOST", url);
    return 0;
}

int client_new(const struct client_options *options, struct client **out, struct error *err)
{
    struct client *client = NEW(struct client);

    if (account_find(options, &client->arena, &client->account, err) < 0 || parse_endpoint(client, err) < 0) {
        client_free(client);
        return err->code;
    }
    *out = client;
    return 0;
}

void client_free(struct client *client)
{
    if (!client)
        return;
    for (size_t i = 0; i < client->idle.count; i++)
        curl_easy_cleanup(client->idle.items[i]);
    free(client->idle.items);
    arena_release(&client->arena);
    free(client);
}

static CURL *borrow_handle(struct client *client)
{
    LOCK_SCOPE(&client->lock);

    return client->idle.count > 0 ? client->idle.items[--client->idle.count] : curl_easy_init();
}

static void return_handle(struct client *client, CURL *easy)
{
    curl_easy_reset(easy);
    LOCK_SCOPE(&client->lock);
    *VECTOR_PUSH(&client->idle) = easy;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *argument)
{
    struct buffer *body = argument;

    if (body->size + size * count > CLIENT_REPLY_BYTES_MAX)
        return 0;
    buffer_add(body, slice_of(bytes, size * count));
    return size * count;
}

static int code_for_status(long status)
{
    switch (status) {
    case 400:
        return ERR_INVALID;
    case 401:
    case 403:
        return ERR_DENIED;
    case 404:
        return ERR_NOT_FOUND;
    case 409:
        return ERR_CONFLICT;
    case 501:
        return ERR_UNSUPPORTED;
    case 507:
        return ERR_NO_SPACE;
    default:
        return status >= 500 ? ERR_UNAVAILABLE : ERR_INVALID;
    }
}

static int explain_refusal(const struct client *client, long status, struct slice body, struct error *err)
{
    SCOPED(arena) arena = {0};
    const struct xml_node *root;

    if (xml_parse(body, "Error", &arena, &root, err) < 0)
        return error_set(err, code_for_status(status), "%s answered with HTTP status %ld", client->origin,
                         status);
    struct slice message = xml_child_text(root, "Message"), code = xml_child_text(root, "Code");
    return error_set(err, code_for_status(status), "%.*s (%.*s)", SLICE_ARGS(message), SLICE_ARGS(code));
}

static void set_transport(const struct client *client, CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, SILENCE_S_MAX);
    if (client->account.ca_file)
        curl_easy_setopt(easy, CURLOPT_CAINFO, client->account.ca_file);
}

int client_send(struct client *client, const struct client_request *request, struct buffer *reply_body,
                struct error *err)
{
    SCOPED(arena) arena = {0};
    struct signed_request signed_request;
    char detail[CURL_ERROR_SIZE] = "";
    CURL *easy = borrow_handle(client);
    long status = 0;

    if (!easy)
        return error_set(err, ERR_IO, "libcurl cannot make a handle");
    sign_request(&client->account, client->host, request, clock_wall_ms(), &arena, &signed_request);
    struct curl_slist *headers = curl_slist_append(curl_slist_append(NULL, "Expect:"), "Content-Type:");
    for (size_t i = 0; i < signed_request.headers.count; i++)
        headers = curl_slist_append(headers, signed_request.headers.items[i]);

    set_transport(client, easy);
    curl_easy_setopt(easy, CURLOPT_URL, arena_printf(&arena, "%s%s", client->origin, signed_request.target));
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, detail);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, reply_body);
    if (request->body.data) {
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body.data);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
    }
    CURLcode result = curl_easy_perform(easy);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    return_handle(client, easy);
    curl_slist_free_all(headers);

    if (result != CURLE_OK)
        return error_set(err, ERR_UNAVAILABLE, "cannot reach %s: %s. Is that the right --endpoint-url?",
                         client->origin, detail[0] ? detail : curl_easy_strerror(result));
    return status / 100 == 2 ? 0 : explain_refusal(client, status, buffer_slice(reply_body), err);
}
