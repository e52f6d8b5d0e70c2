/* headers.c - a request's headers as a sorted set, which is the form that both signatures need. */
#include <string.h>

#include "server/s3/request/head.h"
#include "tarn/base/buffer.h"
#include "tarn/s3_error.h"

/* Most names that are looked for are absent, and among so few headers their sizes tell that soonest. */
#define SCANNED_HEADERS_MAX 24

/* The first position whose name is not below `name`. */
static size_t position_of(const struct header_set *headers, struct slice name)
{
    size_t low = 0;
    size_t high = headers->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (slice_compare(headers->items[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct http_header *entry_of(const struct header_set *headers, struct slice name)
{
    bool are_few = headers->count <= SCANNED_HEADERS_MAX;
    size_t first = are_few ? 0 : position_of(headers, name);
    size_t end = are_few ? headers->count : MIN(first + 1, headers->count);

    for (size_t at = first; at < end; at++)
        if (headers->items[at].name.size == name.size && slice_equal(headers->items[at].name, name))
            return &headers->items[at];
    return NULL;
}

struct slice headers_find(const struct header_set *headers, struct slice name)
{
    const struct http_header *entry = entry_of(headers, name);

    return entry ? entry->value : (struct slice){0};
}

struct slice headers_get(const struct header_set *headers, const char *name)
{
    return headers_find(headers, slice_from(name));
}

/* Metadata names come back as reply headers, so only HTTP's token characters will do. */
static bool is_token(struct slice name)
{
    for (size_t i = 0; i < name.size; i++) {
        uint8_t c = name.data[i];
        if (!(c >= 'a' && c <= 'z') && c != '-' && !(c >= '0' && c <= '9') &&
            (c == '\0' || !strchr("!#$%&'*+.^_`|~", c)))
            return false;
    }
    return name.size > 0;
}

static int add(struct arena *arena, struct header_set *headers, struct http_header header, struct error *err)
{
    if (!is_token(header.name))
        return s3_fail(err, S3_INVALID_ARGUMENT, "'%.*s' is not a valid header name.",
                       SLICE_ARGS(header.name));

    size_t at = position_of(headers, header.name);
    if (at < headers->count && slice_equal(headers->items[at].name, header.name)) {
        struct slice *value = &headers->items[at].value;
        *value = slice_from(arena_printf(arena, "%.*s,%.*s", SLICE_ARGS(*value), SLICE_ARGS(header.value)));
        return 0;
    }
    (void)ARENA_PUSH(arena, headers);
    memmove(&headers->items[at + 1], &headers->items[at], (headers->count - 1 - at) * sizeof header);
    headers->items[at] = header;
    return 0;
}

int headers_parse(struct arena *arena, const struct http_header *sent, size_t count, struct header_set *out,
                  struct error *err)
{
    size_t bytes = 0;

    for (size_t i = 0; i < count; i++)
        bytes += sent[i].name.size + sent[i].value.size;
    if (count > S3_HEADERS_MAX || bytes > S3_HEADER_BYTES_MAX)
        return s3_fail(err, S3_REQUEST_HEADER_SECTION_TOO_LARGE,
                       "A request may have at most %d headers, of %llu bytes in all.", S3_HEADERS_MAX,
                       S3_HEADER_BYTES_MAX);

    *out = (struct header_set){.items = ARENA_ARRAY(arena, struct http_header, count + 1),
                               .capacity = count + 1};
    for (size_t i = 0; i < count; i++)
        if (add(arena, out, sent[i], err) < 0)
            return err->code;
    return 0;
}

static bool stands_for_header(const struct query_parameter *parameter, bool content_headers)
{
    static const char *const of_the_signature[] = {
        "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date",
        "X-Amz-Expires",   "X-Amz-Signature",  "X-Amz-SignedHeaders",
    };
    struct slice name = parameter->name;

    if (!slice_is_nocase(slice_take(name, 6), "x-amz-"))
        return content_headers &&
               (slice_is_nocase(name, "content-type") || slice_is_nocase(name, "content-md5"));
    for (size_t i = 0; i < COUNT_OF(of_the_signature); i++)
        if (slice_is(name, of_the_signature[i]))
            return false;
    return true;
}

int headers_adopt_query(struct arena *arena, struct header_set *headers, const struct query *query,
                        bool content_headers, struct error *err)
{
    for (size_t i = 0; i < query->count; i++) {
        const struct query_parameter *parameter = &query->parameters[i];

        if (!stands_for_header(parameter, content_headers))
            continue;
        struct http_header header = {arena_lower_case(arena, parameter->name), slice_trim(parameter->value)};
        if (!entry_of(headers, header.name) && add(arena, headers, header, err) < 0)
            return err->code;
    }
    return 0;
}

bool headers_drop_aws_chunked(struct arena *arena, struct header_set *headers)
{
    struct http_header *entry = entry_of(headers, SLICE("content-encoding"));
    if (!entry)
        return false;

    SCOPED(buffer) kept = {0};
    struct slice rest = entry->value;
    struct slice coding;
    bool found = false;
    while (slice_next_piece(&rest, ',', &coding)) {
        if (slice_is_nocase(slice_trim(coding), "aws-chunked")) {
            found = true;
            continue;
        }
        if (kept.size > 0)
            buffer_add_byte(&kept, ',');
        buffer_add(&kept, coding);
    }
    if (!found)
        return false;

    entry->value = arena_copy(arena, slice_trim(buffer_slice(&kept)));
    if (entry->value.size == 0) {
        headers->count--;
        memmove(entry, entry + 1, (size_t)(headers->items + headers->count - entry) * sizeof *entry);
    }
    return true;
}
