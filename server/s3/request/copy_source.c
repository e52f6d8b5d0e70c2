#include "server/s3/request/copy_source.h"

#include "server/s3/request/head.h"
#include "tarn/base/text.h"
#include "tarn/s3_error.h"

static int invalid_source(struct error *err, const char *rule)
{
    return s3_fail(err, S3_INVALID_ARGUMENT, "x-amz-copy-source %s", rule);
}

int copy_source_parse(struct slice header, struct arena *arena, struct copy_source *out, struct error *err)
{
    const struct slice version_mark = SLICE("?versionId=");
    struct copy_source source = {0};
    struct slice path;
    size_t at;

    /* Before decoding: a key may hold the same characters, escaped. */
    if (slice_find(header, version_mark, &at)) {
        source.version_id = slice_skip(header, at + version_mark.size);
        header = slice_take(header, at);
        if (source.version_id.size == 0)
            return invalid_source(err, "has an empty version id");
    }
    if (!address_unescape(arena, header, false, &path) || !text_is_utf8(path))
        return invalid_source(err, "must be percent-encoded UTF-8");
    slice_remove_prefix(&path, SLICE("/"));
    if (!slice_cut(path, '/', &source.bucket, &source.key) || source.bucket.size == 0 || source.key.size == 0)
        return invalid_source(err, "must name the source bucket and key: sourcebucket/sourcekey");
    if (source.key.size > OBJECT_KEY_BYTES_MAX)
        return s3_fail(err, S3_KEY_TOO_LONG, "The source key is longer than %d bytes", OBJECT_KEY_BYTES_MAX);
    *out = source;
    return 0;
}
