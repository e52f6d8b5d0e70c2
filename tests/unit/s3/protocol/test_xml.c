#include <stdlib.h>
#include <string.h>

#include "server/s3/documents/completion.h"
#include "tarn/base/text.h"
#include "tarn/xml.h"
#include "tests/unit/unit.h"

static const struct xml_node *parsed(struct slice document, struct arena *arena)
{
    const struct xml_node *root = NULL;
    struct error err;

    if (xml_parse_request(document, "R", arena, &root, &err) < 0)
        fail_msg("%s", err.message);
    return root;
}

static void assert_malformed(struct slice document, const char *cause)
{
    SCOPED(arena) arena = {0};
    const struct xml_node *root;
    struct error err;

    assert_int_equal(xml_parse_request(document, "R", &arena, &root, &err), ERR_INVALID);
    assert_int_equal(err.reason, S3_MALFORMED_XML);
    if (!strstr(err.message, cause))
        fail_msg("'%s' does not mention '%s'", err.message, cause);
}

static void reads_any_spelling_of_the_same_tree(void **state)
{
    static const char *const documents[] = {
        "<R><A> x\"y </A><B/><A>2</A></R>",
        "\n<?xml version='1.0'?>\n<R xmlns='urn:s3'>\n <A> x&#34;y </A>\n <B></B>\n <A>2</A>\n</R>\n",
        "\xef\xbb\xbf<s:R xmlns:s='urn:s3'><s:A k='v'> x<![CDATA[\"]]>y </s:A><!-- c --><B/><A>2</A></s:R>",
    };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(documents); i++) {
        SCOPED(arena) arena = {0};
        const struct xml_node *root = parsed(slice_from(documents[i]), &arena);

        assert_int_equal(root->text.size, 0);
        assert_true(slice_is(xml_child_text(root, "A"), " x\"y "));
        assert_int_equal(xml_child_count(root, "A"), 2);
        assert_non_null(xml_child_text(root, "B").data);
        assert_null(xml_child_text(root, "C").data);
    }
}

static void refuses_broken_documents_and_dtds(void **state)
{
    (void)state;
    assert_malformed((struct slice){0}, "no body");
    assert_malformed(SLICE("<R><A></R>"), "mismatched");
    assert_malformed(SLICE("<R/><R/>"), "junk");
    assert_malformed(SLICE("<R>\xff</R>"), "not well-formed");
    assert_malformed(SLICE("<R>&x;</R>"), "undefined entity");
    assert_malformed(SLICE("<Other/>"), "root must be R");
    assert_malformed(SLICE("<!DOCTYPE R [<!ENTITY x 'y'>]><R>&x;</R>"), "DTD");
}

static struct slice repeated(struct buffer *out, const char *opening, const char *closing, size_t count)
{
    out->size = 0;
    xml_open(out, "R");
    for (size_t i = 0; i < count; i++)
        buffer_add_string(out, opening);
    for (size_t i = 0; i < count; i++)
        buffer_add_string(out, closing);
    xml_close(out, "R");
    return buffer_slice(out);
}

static void limits_hold_exactly(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) text = {0};

    (void)state;
    parsed(repeated(&text, "<A>", "</A>", XML_DEPTH_MAX - 1), &arena);
    assert_malformed(repeated(&text, "<A>", "</A>", XML_DEPTH_MAX), "too deeply");
    parsed(repeated(&text, "<A/>", "", XML_ELEMENTS_MAX - 1), &arena);
    assert_malformed(repeated(&text, "<A/>", "", XML_ELEMENTS_MAX), "too many");
    assert_malformed(repeated(&text, "12345678", "", XML_BYTES_MAX / 8), "larger than");
}

static void only_requests_have_the_small_limits(void **state)
{
    static const struct {
        const char *piece;
        size_t count_max;
        const char *cause;
    } cases[] = {
        {"<A b='' c=''/>", XML_REQUEST_ATTRIBUTES_MAX / 2, "too many attributes"},
        {"&amp;", XML_REQUEST_TEXT_BYTES_MAX, "text is too long"},
    };
    SCOPED(arena) arena = {0};
    SCOPED(buffer) text = {0};
    const struct xml_node *root;
    struct error err;

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        parsed(repeated(&text, cases[i].piece, "", cases[i].count_max), &arena);
        assert_malformed(repeated(&text, cases[i].piece, "", cases[i].count_max + 1), cases[i].cause);
        assert_int_equal(xml_parse(buffer_slice(&text), "R", &arena, &root, &err), 0);
    }
    /* Expat's memory is all given back after a refusal, or later documents would have less. */
    for (size_t i = 0; i < 100; i++)
        assert_malformed(slice_from(arena_printf(&arena, "<R a='%*s'/>", 200000, "")), "tag or a comment");
    /* Some clients repeat the namespace on each element. */
    parsed(repeated(&text, "<A xmlns='http://s3.amazonaws.com/doc/2006-03-01/'/>", "", 50000), &arena);
}

static void unknown_and_repeated_fields_are_refused(void **state)
{
    static const char *const fields[] = {"A", "B", NULL};
    SCOPED(arena) arena = {0};
    struct error err;

    (void)state;
    assert_int_equal(xml_check_fields(parsed(SLICE("<R><B/><A/></R>"), &arena), fields, &err), 0);
    assert_int_equal(xml_check_fields(parsed(SLICE("<R><A/><C/></R>"), &arena), fields, &err), ERR_INVALID);
    assert_int_equal(xml_check_fields(parsed(SLICE("<R><A/><A/></R>"), &arena), fields, &err), ERR_INVALID);
}

static struct slice round_trip(struct slice text, struct arena *arena)
{
    SCOPED(buffer) xml = {0};

    xml_open_document(&xml, "R");
    xml_put_text(&xml, "Key", text);
    xml_close(&xml, "R");
    return xml_child_text(parsed(buffer_slice(&xml), arena), "Key");
}

static void text_comes_back_exactly_or_is_replaced(void **state)
{
    const struct slice legal = SLICE(" <a>&amp;]]>\"'\r\n\t\x7f \xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80 ");
    SCOPED(arena) arena = {0};

    (void)state;
    assert_true(slice_equal(round_trip(legal, &arena), legal));
    assert_true(slice_is(round_trip(SLICE("x\0y\xe2z"), &arena), "x\xef\xbf\xbdy\xef\xbf\xbdz"));
    assert_true(
        text_is_utf8(round_trip(SLICE("\xef\xbf\xbe\xef\xbf\xbf\xed\xa0\x80\xf4\x90\x80\x80"), &arena)));
}

static void any_bytes_stay_well_formed(void **state)
{
    unsigned seed = 20260101;

    (void)state;
    print_message("seed %u\n", seed);
    for (int i = 0; i < 5000; i++) {
        SCOPED(arena) arena = {0};
        uint8_t bytes[24];

        for (size_t j = 0; j < sizeof bytes; j++)
            bytes[j] = (uint8_t)rand_r(&seed);
        assert_true(round_trip(slice_of(bytes, sizeof bytes), &arena).size >= sizeof bytes);
    }
}

static void the_largest_completion_fits(void **state)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) xml = {0};
    struct completion completion = {0};
    struct error err;

    (void)state;
    xml_open_document(&xml, "CompleteMultipartUpload");
    for (int number = 1; number <= PARTS_MAX; number++)
        buffer_printf(&xml,
                      "  <Part>\n    <ETag>&quot;%032x&quot;</ETag>\n    <ChecksumCRC32/><ChecksumCRC32C/>"
                      "<ChecksumSHA1/><ChecksumCRC64NVME/>\n    <ChecksumSHA256>%042dA=</ChecksumSHA256>\n"
                      "    <PartNumber>%d</PartNumber>\n  </Part>\n",
                      number, 0, number);
    xml_close(&xml, "CompleteMultipartUpload");
    assert_int_equal(completion_parse_parts(buffer_slice(&xml), &arena, &completion, &err), 0);
    assert_int_equal(completion.part_count, PARTS_MAX);
    assert_int_equal(completion.parts[PARTS_MAX - 1].number, PARTS_MAX);
    assert_int_equal(completion.parts[PARTS_MAX - 1].checksum.algorithm, CHECKSUM_SHA256);
    assert_true(slice_is(completion.parts[9].etag, "\"0000000000000000000000000000000a\""));
}

static int completion_reason(const char *parts, const char *crc32)
{
    SCOPED(arena) arena = {0};
    const char *document =
        arena_printf(&arena, "<CompleteMultipartUpload>%s</CompleteMultipartUpload>", parts);
    struct completion completion = {0};
    struct error err;

    if (completion_parse_parts(slice_from(document), &arena, &completion, &err) < 0 ||
        completion_parse_checksum(CHECKSUM_CRC32, slice_from(crc32), &completion, &err) < 0)
        return err.reason;
    return S3_NO_REASON;
}

#define PART(number) "<Part><PartNumber>" #number "</PartNumber><ETag>e</ETag></Part>"

static void a_bad_completion_names_its_fault(void **state)
{
    (void)state;
    assert_int_equal(completion_reason(PART(1) PART(7), "AAAAAA=="), S3_NO_REASON);
    assert_int_equal(completion_reason(PART(1) PART(7), "AAAAAA==-2"), S3_NO_REASON);
    assert_int_equal(completion_reason(PART(1) PART(7), "AAAAAA==-7"), S3_BAD_DIGEST);
    assert_int_equal(completion_reason(PART(1), "AAAA"), S3_BAD_DIGEST);
    assert_int_equal(completion_reason("", "AAAAAA=="), S3_MALFORMED_XML);
    assert_int_equal(completion_reason("<Part><ETag>e</ETag></Part>", "AAAAAA=="), S3_MALFORMED_XML);
    assert_int_equal(completion_reason(PART(2) PART(1), "AAAAAA=="), S3_INVALID_PART_ORDER);
    assert_int_equal(completion_reason(PART(2) PART(2), "AAAAAA=="), S3_INVALID_PART_ORDER);
    assert_int_equal(completion_reason(PART(0), "AAAAAA=="), S3_INVALID_ARGUMENT);
    assert_int_equal(completion_reason(PART(4294967297), "AAAAAA=="), S3_INVALID_ARGUMENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_any_spelling_of_the_same_tree),
        cmocka_unit_test(refuses_broken_documents_and_dtds),
        cmocka_unit_test(limits_hold_exactly),
        cmocka_unit_test(only_requests_have_the_small_limits),
        cmocka_unit_test(unknown_and_repeated_fields_are_refused),
        cmocka_unit_test(text_comes_back_exactly_or_is_replaced),
        cmocka_unit_test(any_bytes_stay_well_formed),
        cmocka_unit_test(the_largest_completion_fits),
        cmocka_unit_test(a_bad_completion_names_its_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
