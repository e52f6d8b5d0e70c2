/* payload.h - unwraps a request's body, and checks it against everything that the headers promise: its size,
 * the signed SHA-256, Content-MD5 and a checksum. Each hash is computed only if someone needs it. */
#ifndef SERVER_S3_AUTH_PAYLOAD_H
#define SERVER_S3_AUTH_PAYLOAD_H

#include "server/s3/auth/chunked.h"
#include "server/s3/auth/hasher.h"

struct payload_terms {
    uint64_t wire_size;            /* as HTTP declares it */
    uint64_t size_max;             /* decoded */
    bool is_data;                  /* an object or a part: its size must be declared, and it has an ETag */
    bool checksum_is_of_body;      /* x-amz-checksum-* headers */
    bool says_aws_chunked;         /* Content-Encoding did */
    struct signature_chain *chain; /* NULL unless the request has a V4 signature; outlives the payload */
    struct hasher *hasher;         /* optional */
};

struct payload {
    uint64_t size; /* decoded; HTTP_SIZE_UNKNOWN until the end, if it was not declared */
    uint64_t size_max;
    uint64_t received;
    bool is_data;
    bool chunked;
    struct chunk_decoder decoder;
    struct checksum promised_sha256, promised_md5, promised_checksum; /* CHECKSUM_NONE: no promise */
    struct digest sha256, md5, checksum;
    struct hasher *hasher;
    struct hashing *hashing; /* if set, it stands in for `md5` */
};

int payload_init(struct payload *payload, const struct header_set *headers, const struct payload_terms *terms,
                 struct error *err) MUST_CHECK;
/* Before the first byte: computes this checksum, if the client asked for none. */
void payload_fall_back_on(struct payload *payload, enum checksum_algorithm algorithm);
/* Consumes from *input. Returns 1 with *data inside the input, 0 once the input is used up, or an error. */
int payload_next(struct payload *payload, struct slice *input, struct slice *data,
                 struct error *err) MUST_CHECK;
/* Passes only if every promise was kept. */
int payload_finish(struct payload *payload, struct checksum *md5, struct checksum *checksum,
                   struct error *err) MUST_CHECK;
/* A zeroed payload is allowed. */
void payload_release(struct payload *payload);

#endif
