#include "server/s3/documents/completion.h"

#include "tarn/base/text.h"
#include "tarn/s3_error.h"
#include "tarn/xml.h"

static int parse_part_checksum(const struct xml_node *node, struct chosen_part *part, struct error *err)
{
    for (enum checksum_algorithm algorithm = CHECKSUM_CRC32; algorithm <= CHECKSUM_LAST_CHOICE; algorithm++) {
        struct slice value = slice_trim(xml_child_text(node, checksum_element(algorithm)));

        if (value.size == 0)
            continue;
        if (part->checksum.algorithm != CHECKSUM_NONE ||
            !checksum_from_base64(algorithm, value, &part->checksum))
            return s3_fail(err, S3_INVALID_PART,
                           "Part %u must be listed with at most one checksum, in base64", part->number);
    }
    return 0;
}

/* Other elements are let through: some clients send back all that ListParts gave them. */
static int parse_part(const struct xml_node *node, struct chosen_part *part, struct error *err)
{
    uint64_t number;

    part->etag = slice_trim(xml_child_text(node, "ETag"));
    if (!xml_is(node, "Part") || !xml_child(node, "ETag") ||
        !text_parse_u64(slice_trim(xml_child_text(node, "PartNumber")), &number))
        return xml_malformed(
            err, "CompleteMultipartUpload must hold Part elements, each with a PartNumber and an ETag");
    if (number < 1 || number > PARTS_MAX)
        return s3_fail(err, S3_INVALID_ARGUMENT, "Part number must be an integer between 1 and %d, inclusive",
                       PARTS_MAX);
    part->number = (uint32_t)number;
    return parse_part_checksum(node, part, err);
}

int completion_parse_parts(struct slice document, struct arena *arena, struct completion *completion,
                           struct error *err)
{
    VECTOR(struct chosen_part) parts = {0};
    const struct xml_node *root;

    if (xml_parse_request(document, "CompleteMultipartUpload", arena, &root, err) < 0)
        return err->code;
    if (!root->child)
        return xml_malformed(err, "CompleteMultipartUpload must list at least one part");
    /* Rising numbers also bound the count. */
    for (const struct xml_node *node = root->child; node; node = node->next) {
        struct chosen_part *part = ARENA_PUSH(arena, &parts);

        if (parse_part(node, part, err) < 0)
            return err->code;
        if (parts.count > 1 && part[-1].number >= part->number)
            return s3_fail(err, S3_INVALID_PART_ORDER,
                           "The list of parts was not in ascending order: %u follows %u", part->number,
                           part[-1].number);
    }
    completion->parts = parts.items;
    completion->part_count = parts.count;
    return 0;
}

int completion_parse_checksum(enum checksum_algorithm algorithm, struct slice value,
                              struct completion *completion, struct error *err)
{
    struct slice base64, count_text;
    uint64_t count;

    if (completion->checksum.algorithm != CHECKSUM_NONE)
        return s3_fail(err, S3_INVALID_REQUEST, "Expecting a single x-amz-checksum- header");

    bool counted = slice_cut(value, '-', &base64, &count_text);

    if (!checksum_from_base64(algorithm, base64, &completion->checksum) ||
        (counted && (!text_parse_u64(count_text, &count) || count != completion->part_count)))
        return s3_fail(err, S3_BAD_DIGEST, "The value of %s cannot be the %s of these %zu parts",
                       checksum_header(algorithm), checksum_name(algorithm), completion->part_count);
    return 0;
}
