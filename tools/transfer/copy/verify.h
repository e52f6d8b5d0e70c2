/* verify.h - how to tell that some bytes are an object's: by the best of its full-object checksum, its
 * composite checksum, and its ETag. */
#ifndef TOOLS_TRANSFER_COPY_VERIFY_H
#define TOOLS_TRANSFER_COPY_VERIFY_H

#include "tarn/client_s3.h"

struct expected_sum {
    struct checksum checksum; /* CHECKSUM_NONE if the store offers nothing */
    size_t part_count;        /* if not 0, it is the checksum of the parts' checksums */
};

struct expected_sum expected_sum_from(const struct client_info *info);
/* From the ETag alone. */
struct expected_sum expected_sum_from_etag(const char *etag);
/* Whether the checksums of consecutive pieces, of `piece_bytes` each but the last, settle that the checksum
 * holds. False only means that they do not settle it. */
bool verify_from_pieces(const struct expected_sum *expected, const struct checksum *sums, size_t count,
                        uint64_t piece_bytes, uint64_t size);

/* Reads all of the source. */
int source_checksum(const struct client_source *source, enum checksum_algorithm algorithm,
                    struct checksum *out, struct error *err) MUST_CHECK;

enum verify_verdict {
    VERDICT_DIFFERENT,
    VERDICT_SAME,
    VERDICT_UNKNOWN
};

/* Reads all of the source, and asks the store for the size of each part. Returns a verdict, or an error:
 * ERR_PRECONDITION if the object no longer has that ETag. */
int verify_source(struct client *client, struct client_object object, const char *etag,
                  const struct expected_sum *expected, const struct client_source *source,
                  struct error *err) MUST_CHECK;
/* HEADs the object, which must still have that ETag. */
int verify_head(struct client *client, struct client_object object, const char *etag,
                struct client_info *info, struct error *err) MUST_CHECK;
/* The same, for what its bytes must add up to. */
int expected_sum_fetch(struct client *client, struct client_object object, const char *etag,
                       struct expected_sum *out, struct error *err) MUST_CHECK;
/* 0 if the store cannot say. */
int verify_part_size(struct client *client, struct client_object object, unsigned number, uint64_t *size,
                     struct error *err) MUST_CHECK;

#endif
