/* completion.h - what a CompleteMultipartUpload says of its parts and of the whole. Pure. */
#ifndef SERVER_S3_DOCUMENTS_COMPLETION_H
#define SERVER_S3_DOCUMENTS_COMPLETION_H

#include "tarn/multipart.h"

/* Sets `parts` and `part_count` from the request's body. They live in `arena`. */
int completion_parse_parts(struct slice document, struct arena *arena, struct completion *completion,
                           struct error *err) MUST_CHECK;
/* Sets `checksum` from a header's value, which may end with "-" and the number of parts. */
int completion_parse_checksum(enum checksum_algorithm algorithm, struct slice value,
                              struct completion *completion, struct error *err) MUST_CHECK;

#endif
