#include "server/s3/auth/chunked.h"

#include <string.h>

#include "tarn/s3_error.h"

#define SIZE_DIGITS_MAX 16
#define TRAILER_LINES_MAX 8

static int malformed(const char *why, struct error *err)
{
    return s3_fail(err, S3_INVALID_REQUEST, "The aws-chunked body is malformed: %s.", why);
}

static bool parse_size(struct slice text, uint64_t *out)
{
    uint64_t size = 0;

    if (text.size == 0 || text.size > SIZE_DIGITS_MAX)
        return false;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = text.data[i] - (unsigned)'0';
        unsigned letter = (text.data[i] | 0x20U) - 'a';
        if (digit > 9 && letter > 5)
            return false;
        size = size << 4 | (digit <= 9 ? digit : letter + 10);
    }
    *out = size;
    return true;
}

static int end_chunk(struct chunk_decoder *decoder, struct error *err)
{
    if (!decoder->chain)
        return 0;

    struct checksum hash = digest_result(&decoder->hash);
    if (!chain_accept_chunk(decoder->chain, &hash, slice_of(decoder->signature, sizeof decoder->signature)))
        return s3_fail(err, S3_SIGNATURE_DOES_NOT_MATCH, "A chunk does not match its signature.");
    return 0;
}

static int take_size_line(struct chunk_decoder *decoder, struct slice line, struct error *err)
{
    const struct slice label = SLICE("chunk-signature=");
    struct slice size;
    struct slice extension;

    slice_cut(line, ';', &size, &extension);
    if (!parse_size(size, &decoder->data_left))
        return malformed("a chunk does not start with its size in hexadecimal", err);
    if (decoder->chain) {
        if (!slice_starts_with(extension, label) || extension.size != label.size + sizeof decoder->signature)
            return malformed("a chunk has no chunk-signature", err);
        memcpy(decoder->signature, extension.data + label.size, sizeof decoder->signature);
        digest_init(&decoder->hash, CHECKSUM_SHA256);
    }
    decoder->stage = decoder->data_left > 0 ? CHUNK_DATA : CHUNK_TRAILERS;
    return decoder->data_left > 0 ? 0 : end_chunk(decoder, err);
}

static int take_trailer_checksum(struct chunk_decoder *decoder, struct slice value, struct error *err)
{
    const char *name = checksum_header(decoder->trailer_algorithm);

    if (!checksum_from_base64(decoder->trailer_algorithm, value, &decoder->trailer))
        return s3_fail(err, S3_INVALID_REQUEST, "Value for %s trailing header is invalid.", name);
    digest_add(&decoder->hash, slice_from(name));
    digest_add(&decoder->hash, SLICE(":"));
    digest_add(&decoder->hash, value);
    digest_add(&decoder->hash, SLICE("\n"));
    return 0;
}

static int take_trailer_signature(struct chunk_decoder *decoder, struct slice value, struct error *err)
{
    struct checksum hash = digest_result(&decoder->hash);

    if (!chain_accept_trailer(decoder->chain, &hash, value))
        return s3_fail(err, S3_SIGNATURE_DOES_NOT_MATCH, "The trailer does not match its signature.");
    decoder->trailer_signed = true;
    return 0;
}

/* Clients disagree on where empty lines go among the trailers, so those are skipped. */
static int take_trailer_line(struct chunk_decoder *decoder, struct slice line, struct error *err)
{
    bool has_checksum = decoder->trailer.algorithm != CHECKSUM_NONE;
    struct slice name;
    struct slice value;

    if (++decoder->trailer_lines > TRAILER_LINES_MAX)
        return malformed("it goes on after its last chunk", err);
    if (line.size == 0)
        return 0;
    slice_cut(line, ':', &name, &value);
    if (!has_checksum && decoder->trailer_algorithm != CHECKSUM_NONE &&
        checksum_by_header(name) == decoder->trailer_algorithm)
        return take_trailer_checksum(decoder, slice_trim(value), err);
    if (has_checksum && decoder->chain && !decoder->trailer_signed &&
        slice_is_nocase(name, "x-amz-trailer-signature"))
        return take_trailer_signature(decoder, slice_trim(value), err);
    return s3_fail(err, S3_MALFORMED_TRAILER, "The body has a trailer that x-amz-trailer did not announce.");
}

static int take_line(struct chunk_decoder *decoder, struct slice line, struct error *err)
{
    bool has_return = slice_ends_with(line, SLICE("\r"));

    line.size -= has_return;
    if (decoder->stage == CHUNK_TRAILERS)
        return take_trailer_line(decoder, line, err);
    if (!has_return)
        return malformed("a line does not end with CR LF", err);
    if (decoder->stage == CHUNK_SIZE_LINE)
        return take_size_line(decoder, line, err);
    decoder->stage = CHUNK_SIZE_LINE;
    return end_chunk(decoder, err);
}

static int read_line(struct chunk_decoder *decoder, struct slice *input, struct error *err)
{
    uint8_t byte = input->data[0];

    *input = slice_skip(*input, 1);
    if (byte == '\n') {
        struct slice line = slice_of(decoder->line, decoder->line_size);
        decoder->line_size = 0;
        return take_line(decoder, line, err);
    }
    if (decoder->stage == CHUNK_DATA_END && (byte != '\r' || decoder->line_size > 0))
        return malformed("a chunk is longer than its size", err);
    if (decoder->line_size == sizeof decoder->line)
        return malformed("a line is too long", err);
    decoder->line[decoder->line_size++] = byte;
    return 0;
}

int chunked_next(struct chunk_decoder *decoder, struct slice *input, struct slice *data, struct error *err)
{
    while (input->size > 0 && decoder->stage != CHUNK_DATA)
        if (read_line(decoder, input, err) < 0)
            return err->code;
    if (input->size == 0)
        return 0;

    *data = slice_take(*input, MIN(decoder->data_left, input->size));
    *input = slice_skip(*input, data->size);
    digest_add(&decoder->hash, *data);
    decoder->data_left -= data->size;
    if (decoder->data_left == 0)
        decoder->stage = CHUNK_DATA_END;
    return 1;
}

int chunked_finish(const struct chunk_decoder *decoder, struct error *err)
{
    if (decoder->stage != CHUNK_TRAILERS || decoder->line_size > 0)
        return s3_fail(err, S3_INCOMPLETE_BODY, "The aws-chunked body is cut short.");
    if (decoder->trailer_algorithm == CHECKSUM_NONE)
        return 0;
    if (decoder->trailer.algorithm == CHECKSUM_NONE)
        return s3_fail(err, S3_MALFORMED_TRAILER, "The body lacks the %s trailer that was announced.",
                       checksum_header(decoder->trailer_algorithm));
    if (decoder->chain && !decoder->trailer_signed)
        return s3_fail(err, S3_MALFORMED_TRAILER, "The body lacks its x-amz-trailer-signature.");
    return 0;
}
