#include "server/s3/request/bucket_name.h"

#include "tarn/base/text.h"
#include "tarn/s3_error.h"

#define BUCKET_NAME_BYTES_MIN 3
#define BUCKET_NAME_BYTES_MAX 63

static bool is_letter_or_digit(uint8_t byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= '0' && byte <= '9');
}

static bool looks_like_ip_address(struct slice name)
{
    struct slice label;
    size_t labels = 0;
    uint64_t number;

    for (; slice_next_piece(&name, '.', &label); labels++)
        if (label.size > 3 || !text_parse_u64(label, &number))
            return false;
    return labels == 4;
}

/* SDKs take these for other kinds of bucket, and would sign or route their requests differently. */
static bool is_reserved(struct slice name)
{
    static const char *const suffixes[] = {"-s3alias", "--ol-s3", ".mrap", "--x-s3", "--table-s3"};

    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (slice_ends_with(name, slice_from(suffixes[i])))
            return true;
    return slice_starts_with(name, SLICE("xn--")) || slice_starts_with(name, SLICE("sthree-"));
}

static const char *broken_rule(struct slice name)
{
    if (name.size < BUCKET_NAME_BYTES_MIN || name.size > BUCKET_NAME_BYTES_MAX)
        return "must be 3 to 63 characters long";
    for (size_t i = 0; i < name.size; i++)
        if (!is_letter_or_digit(name.data[i]) && name.data[i] != '-' && name.data[i] != '.')
            return "may hold only lower-case letters, digits, dots and hyphens";
    if (!is_letter_or_digit(name.data[0]) || !is_letter_or_digit(name.data[name.size - 1]))
        return "must begin and end with a letter or a digit";
    if (slice_contains(name, SLICE("..")) || slice_contains(name, SLICE(".-")) ||
        slice_contains(name, SLICE("-.")))
        return "must have a letter or a digit on both sides of a dot";
    if (looks_like_ip_address(name))
        return "must not look like an IP address";
    if (is_reserved(name))
        return "must not use a prefix or suffix that S3 reserves";
    return NULL;
}

int bucket_name_check(struct slice name, struct error *err)
{
    const char *rule = broken_rule(name);

    if (rule)
        return s3_fail(err, S3_INVALID_BUCKET_NAME, "The specified bucket is not valid: its name %s", rule);
    return 0;
}
