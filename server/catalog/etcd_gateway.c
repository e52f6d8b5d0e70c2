#include "server/catalog/etcd_gateway.h"

#include <stdlib.h>
#include <string.h>

#include "tarn/base/text.h"

#define DEFAULT_PREFIX "/tarn/"
#define CONNECT_TIMEOUT_MS 1500L
#define REPLY_BYTES_MAX (32 * MIB)
/* The first call has no token, and one that is new may be outdated at once by a change of users. */
#define LOGINS_MAX 2
/* Not one of error.h's: it never leaves this file. */
#define NEEDS_LOGIN (-1000)

void etcd_call_release(struct etcd_call *call)
{
    json_decref(call->request);
    json_decref(call->reply);
}

/* ---- Setting up ---- */

static int take_url(struct etcd *etcd, size_t index, struct error *err)
{
    struct slice url = slice_trim(slice_from(etcd->options.urls[index]));
    size_t at;

    if (slice_find(url, SLICE("@"), &at))
        return error_set(err, ERR_INVALID,
                         "--etcd takes no user or password: give --etcd-user, and set TARN_ETCD_PASSWORD");
    if (!slice_starts_with(url, SLICE("http://")) && !slice_starts_with(url, SLICE("https://")))
        return error_set(err, ERR_INVALID, "--etcd takes URLs like http://10.0.0.1:2379, not '%.*s'",
                         SLICE_ARGS(url));
    while (slice_ends_with(url, SLICE("/")))
        url.size--;
    etcd->urls[index] = arena_string(&etcd->arena, url);
    return 0;
}

int etcd_new(const struct etcd_options *options, const atomic_bool *stopping, struct etcd **out,
             struct error *err)
{
    struct etcd *etcd = NEW(struct etcd);
    const char *prefix = options->prefix ? options->prefix : DEFAULT_PREFIX;

    etcd->options = *options;
    etcd->stopping = stopping;
    etcd->prefix = arena_printf(&etcd->arena, "%s%s", prefix,
                                slice_ends_with(slice_from(prefix), SLICE("/")) ? "" : "/");
    etcd->urls = ARENA_ARRAY(&etcd->arena, const char *, options->url_count);
    for (size_t i = 0; i < options->url_count; i++) {
        if (take_url(etcd, i, err) < 0) {
            etcd_free(etcd);
            return err->code;
        }
    }
    etcd->name = arena_printf(&etcd->arena, "etcd at %s%s under %s", etcd->urls[0],
                              options->url_count > 1 ? ",..." : "", etcd->prefix);
    *out = etcd;
    return 0;
}

void etcd_free(struct etcd *etcd)
{
    if (!etcd)
        return;
    curl_easy_cleanup(etcd->idle);
    free(etcd->token);
    arena_release(&etcd->arena);
    free(etcd);
}

const char *etcd_name(const struct etcd *etcd)
{
    return etcd->name;
}

/* ---- HTTP ---- */

static CURL *swap_idle(struct etcd *etcd, CURL *curl)
{
    LOCK_SCOPE(&etcd->mutex);
    CURL *idle = etcd->idle;

    etcd->idle = curl;
    return idle;
}

static size_t receive(char *data, size_t size, size_t count, void *argument)
{
    struct buffer *body = argument;

    if (body->size + size * count > REPLY_BYTES_MAX)
        return 0;
    buffer_add(body, slice_of(data, size * count));
    return size * count;
}

static void configure(const struct etcd *etcd, CURL *curl)
{
    const struct etcd_options *options = &etcd->options;

    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    if (options->ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, options->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, options->cert_file);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, options->key_file);
}

static struct curl_slist *make_headers(struct etcd *etcd)
{
    SCOPED(buffer) authorization = {0};
    struct curl_slist *headers =
        curl_slist_append(curl_slist_append(NULL, "Content-Type: application/json"), "Expect:");

    LOCK_SCOPE(&etcd->mutex);
    if (!etcd->token)
        return headers;
    buffer_printf(&authorization, "Authorization: %s", etcd->token);
    return curl_slist_append(headers, buffer_string(&authorization));
}

struct exchange {
    const char *url, *path;
    const char *request; /* NULL: a GET */
    long timeout_ms;
    bool repeatable, has_begun;
    long status;
    struct buffer *body;
};

/* When a kept connection breaks before any reply, libcurl sends the request again on a new one. A swap that
 * was applied the first time would then fail its comparison, and pass for one that had lost a race. */
/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl's signature */
static int before_sending(void *argument, char *address, char *own_address, int port, int own_port)
{
    struct exchange *exchange = argument;

    (void)address, (void)own_address, (void)port, (void)own_port;
    if (exchange->has_begun && !exchange->repeatable)
        return CURL_PREREQFUNC_ABORT;
    exchange->has_begun = true;
    return CURL_PREREQFUNC_OK;
}

/* The error may be that of a second connection, so only the count of bytes proves that none left. */
static int send_request(struct etcd *etcd, struct exchange *exchange, struct error *err)
{
    SCOPED(buffer) target = {0};
    CURL *curl = swap_idle(etcd, NULL);
    long sent_bytes = 0;
    char detail[CURL_ERROR_SIZE] = "";

    if (!curl && !(curl = curl_easy_init()))
        return error_set(err, ERR_UNAVAILABLE, "cannot set up libcurl");
    struct curl_slist *headers = make_headers(etcd);
    configure(etcd, curl);
    buffer_printf(&target, "%s/%s%s", exchange->url, exchange->request ? "v3/" : "", exchange->path);
    curl_easy_setopt(curl, CURLOPT_URL, buffer_string(&target));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, exchange->timeout_ms);
    if (exchange->request)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange->request);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange->body);
    curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, before_sending);
    curl_easy_setopt(curl, CURLOPT_PREREQDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange->status);
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    curl_easy_reset(curl);
    curl_slist_free_all(headers);
    curl_easy_cleanup(swap_idle(etcd, curl));
    if (code == CURLE_OK)
        return 0;
    if (code == CURLE_WRITE_ERROR)
        return error_set(err, ERR_TOO_LARGE, "etcd at %s answered with more than %s", exchange->url,
                         text_size(REPLY_BYTES_MAX).text);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "etcd at %s closed the connection without an answer",
                         exchange->url);
    /* Only the detail tells what TLS refused. Others hold timings, and would make every try look new. */
    bool is_tls = strstr(detail, "SSL") || strstr(detail, "certificate") || strstr(detail, "private key");
    return error_set(err, sent_bytes > 0 ? ERR_UNKNOWN_OUTCOME : ERR_UNAVAILABLE,
                     "cannot reach etcd at %s: %s", exchange->url,
                     is_tls ? detail : curl_easy_strerror(code));
}

/* ---- Refusals ---- */

/* Several share a status, so etcd's own clients also tell them apart by their text. */
static const struct refusal {
    const char *text;
    int code;
    const char *meaning;
} refusals[] = {
    {"database space exceeded", ERR_NO_SPACE,
     "is full, and has raised its NOSPACE alarm: run 'etcdctl compact REVISION', 'etcdctl defrag --cluster' "
     "and "
     "'etcdctl alarm disarm', then give it an --auto-compaction-retention or a larger --quota-backend-bytes"},
    {"too many operations in txn request", ERR_TOO_LARGE,
     "takes too few operations: raise its --max-txn-ops"},
    {"request is too large", ERR_TOO_LARGE, "takes no entry this large: raise its --max-request-bytes"},
    {"message larger than max", ERR_TOO_LARGE, "takes no entry this large: raise its --max-request-bytes"},
    {"required revision has been compacted", ERR_STALE, "was compacted while it was being read"},
    {"user name is empty", NEEDS_LOGIN, "demands a login: give --etcd-user, and set TARN_ETCD_PASSWORD"},
    {"invalid auth token", NEEDS_LOGIN, "refuses the token that it has just given out"},
    {"revision of auth store is old", NEEDS_LOGIN, "refuses the token that it has just given out"},
    {"revision in header is old", NEEDS_LOGIN, "refuses the token that it has just given out"},
    {"authentication failed", ERR_DENIED, "refuses the login: check --etcd-user and TARN_ETCD_PASSWORD"},
    {"permission denied", ERR_DENIED,
     "does not let --etcd-user do this: grant its role readwrite on the keys under --etcd-prefix"},
    {"CommonName of client", ERR_DENIED,
     "demands a login, and then refuses a client certificate that has a common name: give --etcd-user, and a "
     "certificate with no CN"},
};

static int take_reply(const struct exchange *exchange, struct etcd_call *call, struct error *err)
{
    const char *body = buffer_string(exchange->body);
    SCOPED_JSON reply = json_loads(body, 0, NULL);
    const char *message = json_string_value(json_object_get(reply, "message"));
    long status = exchange->status;

    /* etcd 3.4 leaves the header out of some replies about maintenance. */
    bool needs_header = !slice_starts_with(slice_from(call->path), SLICE("maintenance/"));
    if (status == 200 && json_is_object(needs_header ? json_object_get(reply, "header") : reply)) {
        call->reply = json_incref(reply);
        return 0;
    }
    if (status == 404 && !message)
        return error_set(
            err, ERR_UNAVAILABLE,
            "%s has no etcd JSON gateway: give etcd's client URL, and set enable-grpc-gateway in its "
            "config file",
            exchange->url);
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (strstr(message ? message : body, refusals[i].text))
            return error_set(err, refusals[i].code, "etcd at %s %s", exchange->url, refusals[i].meaning);
    bool refused = status >= 400 && status < 500 && status != 408 && status != 499;
    return error_set(err, refused ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME, "etcd at %s answered %ld: %s",
                     exchange->url, status, message ? message : "not a reply of etcd 3.4 or later");
}

/* ---- Calling ---- */

static int call_once(struct etcd *etcd, const char *url, struct etcd_call *call, struct error *err)
{
    SCOPED(buffer) body = {0};
    char *request = json_dumps(call->request, JSON_COMPACT);
    struct exchange exchange = {url, call->path, request, call->timeout_ms, call->repeatable, .body = &body};

    if (!request)
        return error_set(err, ERR_UNAVAILABLE, "cannot encode a request to etcd");
    int code = send_request(etcd, &exchange, err);
    free(request);
    return code < 0 ? code : take_reply(&exchange, call, err);
}

static void keep_token(struct etcd *etcd, const char *token)
{
    LOCK_SCOPE(&etcd->mutex);
    free(etcd->token);
    etcd->token = token ? memory_string(slice_from(token)) : NULL;
}

/* etcd refuses even a login that carries an expired token. */
static int log_in(struct etcd *etcd, const char *url, struct error *err)
{
    SCOPED(etcd_call)
    login = {.path = "auth/authenticate",
             .request =
                 json_pack("{s:s, s:s}", "name", etcd->options.user, "password", etcd->options.password),
             .timeout_ms = CALL_TIMEOUT_MS,
             .repeatable = true};

    if (!login.request)
        return error_set(err, ERR_DENIED, "--etcd-user and TARN_ETCD_PASSWORD must be UTF-8");
    keep_token(etcd, NULL);
    int code = call_once(etcd, url, &login, err);
    if (code == ERR_UNKNOWN_OUTCOME)
        return err->code = ERR_UNAVAILABLE;
    if (code == 0)
        keep_token(etcd, json_string_value(json_object_get(login.reply, "token")));
    return code;
}

/* It logs in only when etcd asks, so a user may be set before etcd demands one, and a token may expire. */
static int call_member(struct etcd *etcd, const char *url, struct etcd_call *call, struct error *err)
{
    int code = call_once(etcd, url, call, err);

    for (int logins = 0; code == NEEDS_LOGIN && etcd->options.user && logins < LOGINS_MAX; logins++)
        if ((code = log_in(etcd, url, err)) == 0)
            code = call_once(etcd, url, call, err);
    if (code == NEEDS_LOGIN)
        return err->code = etcd->options.user ? ERR_UNAVAILABLE : ERR_DENIED;
    return code;
}

int etcd_perform(struct etcd *etcd, struct etcd_call *call, struct error *err)
{
    size_t count = etcd->options.url_count, first = etcd->preferred;
    int code = 0;

    if (call->url)
        return call_member(etcd, call->url, call, err);
    for (size_t i = 0; i < count; i++) {
        code = call_member(etcd, etcd->urls[(first + i) % count], call, err);
        if (code != ERR_UNAVAILABLE && code != ERR_UNKNOWN_OUTCOME)
            break;
        etcd->preferred = (first + i + 1) % count;
        if (call->repeatable)
            code = err->code = ERR_UNAVAILABLE;
        if (code == ERR_UNKNOWN_OUTCOME || (etcd->stopping && *etcd->stopping))
            break;
    }
    return code;
}

int etcd_read_metrics(struct etcd *etcd, struct buffer *out, struct error *err)
{
    struct exchange exchange = {etcd->urls[etcd->preferred], "metrics", .timeout_ms = CALL_TIMEOUT_MS,
                                .repeatable = true, .body = out};

    if (send_request(etcd, &exchange, err) < 0)
        return err->code = ERR_UNAVAILABLE;
    if (exchange.status != 200)
        return error_set(err, ERR_UNAVAILABLE, "%s/metrics answered %ld", exchange.url, exchange.status);
    return 0;
}

/* ---- JSON ---- */

json_t *etcd_encode_bytes(struct slice bytes)
{
    SCOPED(buffer) text = {0};

    text_add_base64(&text, bytes);
    return json_string(buffer_string(&text));
}

json_t *etcd_encode_key(const struct etcd *etcd, struct slice key, bool past)
{
    SCOPED(buffer) whole = {0};

    buffer_add_string(&whole, etcd->prefix);
    buffer_add(&whole, key);
    if (past)
        whole.data[whole.size - 1]++;
    return etcd_encode_bytes(buffer_slice(&whole));
}

int64_t etcd_revision_of(const json_t *reply)
{
    const char *text = json_string_value(json_object_get(json_object_get(reply, "header"), "revision"));
    uint64_t revision;

    return text_parse_u64(slice_from(text), &revision) && revision <= INT64_MAX ? (int64_t)revision : 0;
}
