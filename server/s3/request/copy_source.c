#include "server/s3/request/copy_source.h"

#include "tarn/base/text.h"

static int invalid_source(struct error *err, const char *rule)
{
    return error_set_reason(err, ERR_INVALID, S3_INVALID_ARGUMENT, "x-amz-copy-source %s", rule);
}

int copy_source_parse(struct slice header, struct arena *arena, struct copy_source *out, struct error *err)
{
    const struct slice version_mark = SLICE("?versionId=");
    struct copy_source source = {0};
    SCOPED(buffer) decoded = {0};
    size_t at;

    /* Before decoding: a key may hold the same characters, escaped. */
    if (slice_find(header, version_mark, &at)) {
        source.version_id = arena_copy(arena, slice_skip(header, at + version_mark.size));
        header = slice_take(header, at);
        if (source.version_id.size == 0)
            return invalid_source(err, "has an empty version id");
    }
    if (!text_decode_percent(header, false, &decoded) || !text_is_utf8(buffer_slice(&decoded)))
        return invalid_source(err, "must be percent-encoded UTF-8");

    struct slice path = arena_copy(arena, buffer_slice(&decoded));

    if (slice_starts_with(path, SLICE("/")))
        path = slice_skip(path, 1);
    if (!slice_cut(path, '/', &source.bucket, &source.key) || source.bucket.size == 0 || source.key.size == 0)
        return invalid_source(err, "must name the source bucket and key: sourcebucket/sourcekey");
    if (source.key.size > OBJECT_KEY_BYTES_MAX)
        return error_set_reason(err, ERR_INVALID, S3_KEY_TOO_LONG, "The source key is longer than %d bytes",
                                OBJECT_KEY_BYTES_MAX);
    *out = source;
    return 0;
}
