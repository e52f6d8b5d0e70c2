#include "tools/transfer/copy/verify.h"

#include <string.h>

#include "tarn/base/text.h"

/* The N of "...-N", or 0. */
static size_t parts_in(const char *etag)
{
    struct slice hex, suffix;
    uint64_t count;

    slice_cut(slice_from(etag), '-', &hex, &suffix);
    return text_parse_u64(suffix, &count) && count <= CLIENT_PARTS_MAX ? count : 0;
}

struct expected_sum expected_sum_from_etag(const char *etag)
{
    SCOPED(buffer) md5 = {0};
    struct expected_sum expected = {.part_count = parts_in(etag)};
    struct slice hex = slice_from(etag), suffix;

    if (expected.part_count > 0)
        slice_cut(hex, '-', &hex, &suffix);
    if (!text_decode_hex(hex, &md5) ||
        !checksum_from_bytes(CHECKSUM_MD5, buffer_slice(&md5), &expected.checksum))
        return (struct expected_sum){0};
    return expected;
}

struct expected_sum expected_sum_from(const struct client_info *info)
{
    size_t part_count = parts_in(info->etag.text);

    if (info->checksum.algorithm != CHECKSUM_NONE && (!info->composite || part_count > 0))
        return (struct expected_sum){info->checksum, info->composite ? part_count : 0};
    return info->opaque_etag ? (struct expected_sum){0} : expected_sum_from_etag(info->etag.text);
}

bool verify_from_pieces(const struct expected_sum *expected, const struct checksum *sums, size_t count,
                        uint64_t piece_bytes, uint64_t size)
{
    enum checksum_algorithm algorithm = expected->checksum.algorithm;
    struct checksum whole = sums[0];

    if (whole.algorithm != algorithm)
        return false;
    if (expected->part_count > 0) {
        struct digest digest;

        digest_init(&digest, algorithm);
        for (size_t i = 0; i < count; i++)
            digest_add(&digest, checksum_slice(&sums[i]));
        whole = digest_result(&digest);
    } else if (checksum_is_crc(algorithm)) {
        for (size_t i = 1; i < count; i++)
            whole = checksum_combine(&whole, &sums[i], MIN(piece_bytes, size - i * piece_bytes));
    } else if (count > 1) {
        return false;
    }
    return checksum_equal(&whole, &expected->checksum);
}

int verify_head(struct client *client, struct client_object object, const char *etag,
                struct client_info *info, struct error *err)
{
    if (client_head(client, object, 0, info, err) < 0)
        return err->code;
    return strcmp(info->etag.text, etag) == 0 ? 0
                                              : error_set(err, ERR_PRECONDITION, "the object was replaced");
}

int expected_sum_fetch(struct client *client, struct client_object object, const char *etag,
                       struct expected_sum *out, struct error *err)
{
    struct client_info info;

    if (verify_head(client, object, etag, &info, err) < 0)
        return err->code;
    *out = expected_sum_from(&info);
    return 0;
}

int source_checksum(const struct client_source *source, enum checksum_algorithm algorithm,
                    struct checksum *out, struct error *err)
{
    struct digest digest;

    digest_init(&digest, algorithm);
    if (client_source_digest(source, &digest, err) < 0)
        return err->code;
    *out = digest_result(&digest);
    return 0;
}

int verify_part_size(struct client *client, struct client_object object, unsigned number, uint64_t *size,
                     struct error *err)
{
    struct client_info info = {0};

    if (client_head(client, object, number, &info, err) < 0 && err->code != ERR_INVALID &&
        err->code != ERR_UNSUPPORTED)
        return err->code;
    *size = info.size;
    return 0;
}

/* Returns 0 if the parts that the store names do not add up to the source. */
static int digest_parts(struct client *client, struct client_object object, size_t count,
                        const struct client_source *source, struct digest *whole, struct error *err)
{
    uint64_t done = 0;

    for (unsigned number = 1; number <= count; number++) {
        struct client_source part = *source;
        struct checksum sum;

        if (verify_part_size(client, object, number, &part.size, err) < 0)
            return err->code;
        if (part.size > source->size - done)
            return 0;
        part.offset += done;
        part.memory = source->memory ? (const char *)source->memory + done : NULL;
        if (source_checksum(&part, whole->algorithm, &sum, err) < 0)
            return err->code;
        digest_add(whole, checksum_slice(&sum));
        done += part.size;
    }
    return done == source->size;
}

int verify_source(struct client *client, struct client_object object, const char *etag,
                  const struct expected_sum *expected, const struct client_source *source, struct error *err)
{
    struct client_info info;
    struct digest digest;
    int usable = 1;

    if (expected->checksum.algorithm == CHECKSUM_NONE)
        return VERDICT_UNKNOWN;
    digest_init(&digest, expected->checksum.algorithm);
    if (expected->part_count > 0) {
        usable = digest_parts(client, object, expected->part_count, source, &digest, err);
        /* The sizes may have been those of a successor. */
        if (usable < 0 || verify_head(client, object, etag, &info, err) < 0)
            return err->code;
    } else if (client_source_digest(source, &digest, err) < 0) {
        return err->code;
    }
    struct checksum sum = digest_result(&digest);
    if (!usable)
        return VERDICT_UNKNOWN;
    return checksum_equal(&sum, &expected->checksum) ? VERDICT_SAME : VERDICT_DIFFERENT;
}
