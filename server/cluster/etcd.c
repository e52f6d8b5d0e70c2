#include "server/cluster/etcd.h"

#include <curl/curl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/text.h"
#include "tarn/base/thread.h"

#define DEFAULT_PREFIX "/tarn/"
#define CONNECT_TIMEOUT_MS 1500L
#define CALL_TIMEOUT_MS 3000L
#define RANGE_TIMEOUT_MS 10000L
#define REPLY_BYTES_MAX (32 * MIB)
/* etcd's own limits on one request. */
#define OPERATIONS_MAX 128
#define REQUEST_BYTES_MAX (1536 * KIB - 16 * KIB)

#define SCOPED_JSON __attribute__((cleanup(json_decrefp))) json_t *

struct etcd {
    const struct cluster_options *options;
    struct arena arena;
    const char *prefix, *name;
    const char **urls;
    struct curl_slist *headers;
    atomic_size_t preferred; /* the URL to try first */
    struct mutex mutex;
    CURL *idle; /* keeps its connection */
};

struct call {
    const char *path;
    json_t *request;
    long timeout_ms;
    bool repeatable; /* it may go to the next URL after it was sent to one */
    json_t *reply;
};

static void call_release(struct call *call)
{
    json_decref(call->request);
    json_decref(call->reply);
}

/* ---- Setting up ---- */

static int take_url(struct etcd *etcd, size_t index, struct error *err)
{
    struct slice url = slice_trim(slice_from(etcd->options->etcd_urls[index]));
    size_t at;

    if (slice_find(url, SLICE("@"), &at))
        return error_set(err, ERR_INVALID, "--etcd takes no user or password: use a client certificate");
    if (!slice_starts_with(url, SLICE("http://")) && !slice_starts_with(url, SLICE("https://")))
        return error_set(err, ERR_INVALID, "--etcd takes URLs like http://10.0.0.1:2379, not '%.*s'",
                         SLICE_ARGS(url));
    while (slice_ends_with(url, SLICE("/")))
        url.size--;
    etcd->urls[index] = arena_string(&etcd->arena, url);
    return 0;
}

int etcd_new(const struct cluster_options *options, struct etcd **out, struct error *err)
{
    struct etcd *etcd = NEW(struct etcd);
    const char *prefix = options->etcd_prefix ? options->etcd_prefix : DEFAULT_PREFIX;

    etcd->options = options;
    etcd->prefix = arena_printf(&etcd->arena, "%s%s", prefix,
                                slice_ends_with(slice_from(prefix), SLICE("/")) ? "" : "/");
    etcd->urls = ARENA_ARRAY(&etcd->arena, const char *, options->etcd_count);
    for (size_t i = 0; i < options->etcd_count; i++) {
        if (take_url(etcd, i, err) < 0) {
            etcd_free(etcd);
            return err->code;
        }
    }
    etcd->name = arena_printf(&etcd->arena, "etcd at %s%s under %s", etcd->urls[0],
                              options->etcd_count > 1 ? ",..." : "", etcd->prefix);
    etcd->headers = curl_slist_append(curl_slist_append(NULL, "Content-Type: application/json"), "Expect:");
    *out = etcd;
    return 0;
}

void etcd_free(struct etcd *etcd)
{
    if (!etcd)
        return;
    curl_easy_cleanup(etcd->idle);
    curl_slist_free_all(etcd->headers);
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
    const struct cluster_options *options = etcd->options;

    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, etcd->headers);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    if (options->etcd_ca_file) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, options->etcd_ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSLCERT, options->etcd_cert_file);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, options->etcd_key_file);
}

/* libcurl may send a request again on a new connection, so only its count of bytes proves that none left. */
static int post(struct etcd *etcd, const char *url, const struct call *call, const char *request,
                struct buffer *body, long *status, struct error *err)
{
    SCOPED(buffer) target = {0};
    CURL *curl = swap_idle(etcd, NULL);
    long sent_bytes = 0;
    char detail[CURL_ERROR_SIZE] = "";

    if (!curl && !(curl = curl_easy_init()))
        return error_set(err, ERR_UNAVAILABLE, "cannot set up libcurl");
    configure(etcd, curl);
    buffer_printf(&target, "%s/v3/%s", url, call->path);
    curl_easy_setopt(curl, CURLOPT_URL, buffer_string(&target));
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, call->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
    curl_easy_cleanup(swap_idle(etcd, curl));
    if (code == CURLE_OK)
        return 0;
    /* Only the detail tells what TLS refused. Others hold timings, and would make every try look new. */
    bool is_tls = strstr(detail, "SSL") || strstr(detail, "certificate") || strstr(detail, "private key");
    return error_set(err, sent_bytes > 0 ? ERR_UNKNOWN_OUTCOME : ERR_UNAVAILABLE,
                     "cannot reach etcd at %s: %s", url, is_tls ? detail : curl_easy_strerror(code));
}

static int take_reply(const char *url, long status, struct buffer *body, struct call *call, struct error *err)
{
    SCOPED_JSON reply = json_loads(buffer_string(body), 0, NULL);
    const char *message = json_string_value(json_object_get(reply, "message"));
    bool refused = status >= 400 && status < 500 && status != 408;

    if (status == 200 && json_is_object(json_object_get(reply, "header"))) {
        call->reply = json_incref(reply);
        return 0;
    }
    if (status == 404 && !message)
        return error_set(
            err, ERR_UNAVAILABLE,
            "%s has no etcd JSON gateway: give etcd's client URL, and set enable-grpc-gateway in its "
            "config file",
            url);
    return error_set(err, refused ? ERR_UNAVAILABLE : ERR_UNKNOWN_OUTCOME, "etcd at %s answered %ld: %s", url,
                     status, message ? message : "not a reply of etcd 3.4 or later");
}

static int call_url(struct etcd *etcd, const char *url, struct call *call, const char *request,
                    struct error *err)
{
    SCOPED(buffer) body = {0};
    long status = 0;
    int code = post(etcd, url, call, request, &body, &status, err);

    return code < 0 ? code : take_reply(url, status, &body, call, err);
}

static int perform(struct etcd *etcd, struct call *call, struct error *err)
{
    const atomic_bool *stopping = etcd->options->stopping;
    char *request = json_dumps(call->request, JSON_COMPACT);
    size_t count = etcd->options->etcd_count, first = etcd->preferred;
    int code = error_set(err, ERR_UNAVAILABLE, "cannot encode a request to etcd");

    for (size_t i = 0; request && i < count; i++) {
        code = call_url(etcd, etcd->urls[(first + i) % count], call, request, err);
        if (code == 0)
            break;
        etcd->preferred = (first + i + 1) % count;
        if (call->repeatable)
            code = err->code = ERR_UNAVAILABLE;
        if (code == ERR_UNKNOWN_OUTCOME || (stopping && *stopping))
            break;
    }
    free(request);
    return code;
}

/* ---- JSON: keys and values are base64, and zero and false are left out ---- */

static json_t *encode_bytes(struct slice bytes)
{
    SCOPED(buffer) text = {0};

    text_add_base64(&text, bytes);
    return json_string(buffer_string(&text));
}

/* With `past`, the first key that does not start with this one, which ends in a slash. */
static json_t *encode_key(const struct etcd *etcd, struct slice key, bool past)
{
    SCOPED(buffer) whole = {0};

    buffer_add_string(&whole, etcd->prefix);
    buffer_add(&whole, key);
    if (past)
        whole.data[whole.size - 1]++;
    return encode_bytes(buffer_slice(&whole));
}

static bool decode_bytes(const json_t *object, const char *name, struct arena *arena, struct slice *out)
{
    SCOPED(buffer) bytes = {0};
    const char *text = json_string_value(json_object_get(object, name));

    if (text && !text_decode_base64(slice_from(text), &bytes))
        return false;
    *out = arena_copy(arena, buffer_slice(&bytes));
    return true;
}

int etcd_get(struct etcd *etcd, const char *key, struct etcd_pairs *out, struct error *err)
{
    bool range = slice_ends_with(slice_from(key), SLICE("/"));
    SCOPED(call)
    call = {.path = "kv/range",
            .request = json_pack("{s:o}", "key", encode_key(etcd, slice_from(key), false)),
            .timeout_ms = range ? RANGE_TIMEOUT_MS : CALL_TIMEOUT_MS,
            .repeatable = true};

    if (range)
        json_object_set_new(call.request, "range_end", encode_key(etcd, slice_from(key), true));
    if (perform(etcd, &call, err) < 0)
        return err->code;
    const json_t *found = json_object_get(call.reply, "kvs");
    for (size_t i = 0; i < json_array_size(found); i++) {
        struct etcd_pair *pair = ARENA_PUSH(&out->arena, &out->list);

        if (!decode_bytes(json_array_get(found, i), "key", &out->arena, &pair->key) ||
            !decode_bytes(json_array_get(found, i), "value", &out->arena, &pair->value))
            return error_set(err, ERR_UNAVAILABLE, "%s sent broken base64", etcd->name);
        pair->key = slice_skip(pair->key, strlen(etcd->prefix));
    }
    return 0;
}

static json_t *encode_comparison(const struct etcd *etcd, struct etcd_pair pair)
{
    json_t *key = encode_key(etcd, pair.key, false);

    if (pair.value.size == 0)
        return json_pack("{s:o, s:s, s:s, s:s}", "key", key, "result", "EQUAL", "target", "CREATE",
                         "create_revision", "0");
    return json_pack("{s:o, s:s, s:s, s:o}", "key", key, "result", "EQUAL", "target", "VALUE", "value",
                     encode_bytes(pair.value));
}

static json_t *encode_write(const struct etcd *etcd, struct etcd_pair pair)
{
    json_t *key = encode_key(etcd, pair.key, false);

    if (pair.value.size == 0)
        return json_pack("{s:{s:o}}", "request_delete_range", "key", key);
    return json_pack("{s:{s:o, s:o}}", "request_put", "key", key, "value", encode_bytes(pair.value));
}

static json_t *encode_all(const struct etcd *etcd, const struct etcd_pairs *pairs,
                          json_t *(*encode)(const struct etcd *, struct etcd_pair), size_t *bytes)
{
    json_t *list = json_array();

    for (size_t i = 0; i < pairs->list.count; i++) {
        struct etcd_pair pair = pairs->list.items[i];

        *bytes += strlen(etcd->prefix) + pair.key.size + pair.value.size;
        /* A comparison that is left out would make the writes unconditional. */
        if (json_array_append_new(list, encode(etcd, pair)) < 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

int etcd_swap(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
              struct error *err)
{
    size_t bytes = 0;
    json_t *comparisons = encode_all(etcd, expected, encode_comparison, &bytes);
    json_t *operations = encode_all(etcd, writes, encode_write, &bytes);
    SCOPED(call)
    call = {.path = "kv/txn",
            .request = json_pack("{s:o, s:o}", "compare", comparisons, "success", operations),
            .timeout_ms = CALL_TIMEOUT_MS};

    if (MAX(expected->list.count, writes->list.count) > OPERATIONS_MAX || bytes > REQUEST_BYTES_MAX)
        return error_set(err, ERR_TOO_LARGE, "one change may write at most %d catalog entries and %s",
                         OPERATIONS_MAX, text_size(REQUEST_BYTES_MAX).text);
    if (perform(etcd, &call, err) < 0)
        return err->code;
    return json_is_true(json_object_get(call.reply, "succeeded"));
}

int etcd_put_briefly(struct etcd *etcd, struct etcd_pair pair, int lifetime_s, struct error *err)
{
    SCOPED(call)
    grant = {.path = "lease/grant",
             .request = json_pack("{s:i}", "TTL", lifetime_s),
             .timeout_ms = CALL_TIMEOUT_MS,
             .repeatable = true};

    if (perform(etcd, &grant, err) < 0)
        return err->code;
    SCOPED(call)
    put = {.path = "kv/put",
           .request = json_pack("{s:o, s:o, s:O}", "key", encode_key(etcd, pair.key, false), "value",
                                encode_bytes(pair.value), "lease", json_object_get(grant.reply, "ID")),
           .timeout_ms = CALL_TIMEOUT_MS,
           .repeatable = true};
    return perform(etcd, &put, err);
}
