/* chunked.h - decodes an aws-chunked body, wherever its input is cut. Pure, and it copies no data.
 *
 *   body    = chunk* last trailer* CRLF
 *   chunk   = hex size [";chunk-signature=" signature] CRLF data CRLF
 *   last    = "0" [";chunk-signature=" signature] CRLF
 *   trailer = name ":" value CRLF        a checksum, and after it x-amz-trailer-signature if chunks are
 * signed
 *
 * Data is handed on before its chunk's signature is checked: trust none of it until chunked_finish passes. */
#ifndef SERVER_S3_AUTH_CHUNKED_H
#define SERVER_S3_AUTH_CHUNKED_H

#include "server/s3/auth/verify.h"

#define CHUNK_LINE_BYTES_MAX 256

enum chunk_stage {
    CHUNK_SIZE_LINE,
    CHUNK_DATA,
    CHUNK_DATA_END,
    CHUNK_TRAILERS,
};

/* Zero it, and set the first two fields. */
struct chunk_decoder {
    struct signature_chain *chain;             /* NULL if chunks are not signed */
    enum checksum_algorithm trailer_algorithm; /* CHECKSUM_NONE if no trailer was announced */
    struct checksum trailer;                   /* what it said */

    enum chunk_stage stage;
    uint64_t data_left;
    struct digest hash; /* of the present chunk, and then of the trailer */
    char signature[SIGNATURE_HEX_BYTES];
    bool trailer_signed;
    unsigned trailer_lines;
    size_t line_size;
    uint8_t line[CHUNK_LINE_BYTES_MAX];
};

/* Consumes from *input. Returns 1 with *data inside the input, 0 once the input is used up, or an error. */
int chunked_next(struct chunk_decoder *decoder, struct slice *input, struct slice *data,
                 struct error *err) MUST_CHECK;
/* Fails unless the body was whole. */
int chunked_finish(const struct chunk_decoder *decoder, struct error *err) MUST_CHECK;

#endif
