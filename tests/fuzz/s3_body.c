/* s3_body.c - aws-chunked and XML bodies. */
#include "server/s3/auth/chunked.h"
#include "server/s3/documents/completion.h"
#include "server/s3/documents/tags.h"
#include "tarn/xml.h"
#include "tests/fuzz/fuzz.h"

/* ---- aws-chunked: where the input is cut makes no difference ---- */

static int decode_in_pieces(uint8_t form, struct slice body, size_t piece_size, struct buffer *out)
{
    struct signature_chain chain = {.date = SLICE("date"), .scope = SLICE("scope")};
    struct chunk_decoder decoder = {.chain = form & 1 ? &chain : NULL,
                                    .trailer_algorithm = form & 2 ? CHECKSUM_CRC32 : CHECKSUM_NONE};
    struct error err;

    hmac_init(&chain.key, CHECKSUM_SHA256, SLICE("key"));
    for (; body.size > 0; body = slice_skip(body, piece_size)) {
        struct slice piece = slice_take(body, piece_size), data;
        int code;

        while ((code = chunked_next(&decoder, &piece, &data, &err)) > 0)
            buffer_add(out, data);
        if (code < 0)
            return code;
    }
    return chunked_finish(&decoder, &err);
}

static void run_chunked(struct slice input, struct arena *arena)
{
    uint8_t form = fuzz_take_byte(&input);
    SCOPED(buffer) whole = {0};
    SCOPED(buffer) cut = {0};

    (void)arena;
    CHECK(decode_in_pieces(form, input, input.size, &whole) ==
          decode_in_pieces(form, input, 1 + form / 4U % 16, &cut));
    CHECK(slice_equal(buffer_slice(&whole), buffer_slice(&cut)));
}

#define SIGNED ";chunk-signature=" EMPTY_SHA256 "\r\n"

const struct target chunked_target = {
    "chunked",
    run_chunked,
    .samples = (const char *const[]){"@5\r\nhello\r\n0\r\n\r\n", "A5" SIGNED "hello\r\n0" SIGNED "\r\n",
                                     "B5\r\nhello\r\n0\r\nx-amz-checksum-crc32:NhCmhg==\r\n\r\n",
                                     "C5" SIGNED "hello\r\n0" SIGNED "x-amz-checksum-crc32:NhCmhg==\r\n"
                                     "x-amz-trailer-signature:" EMPTY_SHA256 "\r\n\r\n",
                                     NULL},
    .forgives_macs = true,
};

/* ---- XML ---- */

static int recode_tag_document(struct slice input, struct arena *arena, struct buffer *out, struct error *err)
{
    SCOPED(buffer) stored = {0};
    struct pairs tags;

    if (tags_parse_document(input, BUCKET_TAGS_MAX, arena, &tags, err) < 0)
        return err->code;
    tags_encode(&tags, &stored);
    CHECK(tags_decode(buffer_slice(&stored), arena, &tags, err) == 0);
    tags_write_document(&tags, out);
    return 0;
}

static void check_any_text_can_be_written(struct slice text, struct arena *arena)
{
    SCOPED(buffer) document = {0};
    const struct xml_node *root;
    struct error err;
    bool plain = true;

    xml_put_text(&document, "Key", text);
    CHECK(xml_parse(buffer_slice(&document), "Key", arena, &root, &err) == 0);
    for (size_t i = 0; i < text.size; i++)
        plain &= (text.data[i] >= ' ' && text.data[i] <= '~') || text.data[i] == '\r' || text.data[i] == '\n';
    CHECK(!plain || slice_equal(root->text, text));
}

static void run_xml(struct slice input, struct arena *arena)
{
    struct completion completion = {0};
    struct error err;

    fuzz_round_trip(recode_tag_document, input, arena);
    if (completion_parse_parts(input, arena, &completion, &err) == 0)
        for (size_t i = 0; i < completion.part_count; i++)
            fuzz_touch(completion.parts[i].etag);
    check_any_text_can_be_written(input, arena);
}

const struct target xml_target = {
    "xml",
    run_xml,
    .samples =
        (const char *const[]){
            XML_DECLARATION "<Tagging xmlns='n'><TagSet><Tag><Key>a</Key><Value>&#x20AC;</Value></Tag>"
                            "<Tag><Key><![CDATA[b]]></Key><Value/></Tag></TagSet></Tagging>",
            "<CompleteMultipartUpload><Part><PartNumber>1</PartNumber><ETag>&quot;e&quot;"
            "</ETag><ChecksumCRC32>AAAAAA==</ChecksumCRC32></Part></CompleteMultipartUpload>",
            "<!DOCTYPE Tagging [<!ENTITY e 'x'>]><Tagging>&e;</Tagging>", NULL},
};
