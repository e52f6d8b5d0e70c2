#include "server/client/sign.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tarn/base/text.h"
#include "tarn/sigv4.h"

static const char *hex_of(struct arena *arena, struct checksum hash)
{
    SCOPED(buffer) text = {0};

    text_add_hex(&text, checksum_slice(&hash));
    return arena_string(arena, buffer_slice(&text));
}

static int compare_pairs(const void *a, const void *b)
{
    return strcmp(((const struct client_pair *)a)->name, ((const struct client_pair *)b)->name);
}

/* Sent in canonical form, so that one text serves the URL and the signature. Names need no escaping. */
static void add_query(struct buffer *out, struct arena *arena, const struct client_pair *query)
{
    VECTOR(struct client_pair) sorted = {0};

    for (; query && query->name; query++)
        *ARENA_PUSH(arena, &sorted) = *query;
    if (sorted.count > 1)
        qsort(sorted.items, sorted.count, sizeof *sorted.items, compare_pairs);
    for (size_t i = 0; i < sorted.count; i++) {
        buffer_printf(out, "%s%s=", i > 0 ? "&" : "", sorted.items[i].name);
        text_add_percent(out, sorted.items[i].value, false);
    }
}

static void add_path(struct buffer *out, struct client_object object)
{
    if (object.bucket) {
        buffer_add_byte(out, '/');
        text_add_percent(out, slice_from(object.bucket), false);
        if (object.key.size > 0)
            buffer_add_byte(out, '/');
    }
    text_add_percent(out, object.key, true);
}

static const char *authorization(const struct account *account, const char *date, const char *names,
                                 struct slice canonical, struct arena *arena)
{
    const char *scope = arena_printf(arena, "%.8s/%s/s3/aws4_request", date, account->region);
    const char *hash = hex_of(arena, digest_of(CHECKSUM_SHA256, canonical));
    struct hmac hmac;

    sigv4_derive_key(slice_from(account->secret_key), slice_from(scope), &hmac);
    hmac_add(&hmac, slice_from(arena_printf(arena, "AWS4-HMAC-SHA256\n%s\n%s\n%s", date, scope, hash)));
    return arena_printf(arena,
                        "authorization:AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                        account->access_key, scope, names, hex_of(arena, hmac_result(&hmac)));
}

void sign_request(const struct account *account, const char *host, const struct client_request *request,
                  int64_t now_ms, struct arena *arena, struct signed_request *out)
{
    SCOPED(buffer) path = {0};
    SCOPED(buffer) query = {0};
    SCOPED(buffer) names = {0};
    SCOPED(buffer) canonical = {0};
    const char *body_hash =
        request->source ? UNSIGNED_PAYLOAD : hex_of(arena, digest_of(CHECKSUM_SHA256, request->body));
    time_t seconds = now_ms / 1000;
    struct tm utc;
    char date[20];

    (void)strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &utc));
    add_path(&path, request->object);
    add_query(&query, arena, request->query);
    *out = (struct signed_request){
        .target =
            arena_printf(arena, "%s%s%s", buffer_string(&path), query.size ? "?" : "", buffer_string(&query)),
    };

    struct client_pair headers[4 + REQUEST_HEADERS_MAX] = {
        {"host", slice_from(host)},
        {"x-amz-content-sha256", slice_from(body_hash)},
        {"x-amz-date", slice_from(date)},
        {"x-amz-security-token", slice_from(account->session_token)},
    };
    size_t count = account->session_token ? 4 : 3;

    for (const struct client_pair *header = request->headers; header->name; header++)
        headers[count++] = *header;
    qsort(headers, count, sizeof *headers, compare_pairs);
    buffer_printf(&canonical, "%s\n%s\n%s\n", request->method, buffer_string(&path), buffer_string(&query));
    for (size_t i = 0; i < count; i++) {
        const char *line = arena_printf(arena, "%s:%.*s", headers[i].name, SLICE_ARGS(headers[i].value));

        *ARENA_PUSH(arena, &out->headers) = line;
        buffer_printf(&canonical, "%s\n", line);
        buffer_printf(&names, "%s%s", i > 0 ? ";" : "", headers[i].name);
    }
    buffer_printf(&canonical, "\n%s\n%s", buffer_string(&names), body_hash);
    *ARENA_PUSH(arena, &out->headers) =
        authorization(account, date, buffer_string(&names), buffer_slice(&canonical), arena);
}
