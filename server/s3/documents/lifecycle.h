/* lifecycle.h - a LifecycleConfiguration document, to and from rules. Pure. */
#ifndef SERVER_S3_DOCUMENTS_LIFECYCLE_H
#define SERVER_S3_DOCUMENTS_LIFECYCLE_H

#include "tarn/lifecycle.h"

#define LIFECYCLE_XML_BYTES_MAX (2 * MIB)
#define LIFECYCLE_RULES_MAX 1000

/* Checks the rules as S3 does, and gives an id to each that has none. They live in `arena`. */
int lifecycle_parse(struct slice document, struct arena *arena, struct lifecycle *out,
                    struct error *err) MUST_CHECK;
void lifecycle_write_document(const struct lifecycle *lifecycle, struct buffer *out);

#endif
