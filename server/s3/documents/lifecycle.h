/* lifecycle.h - a LifecycleConfiguration document, to and from rules. Pure. */
#ifndef SERVER_S3_DOCUMENTS_LIFECYCLE_H
#define SERVER_S3_DOCUMENTS_LIFECYCLE_H

#include "tarn/lifecycle.h"
#include "tarn/xml.h"

#define LIFECYCLE_XML_BYTES_MAX (2 * MIB)
#define LIFECYCLE_RULES_MAX 1000

/* Checks the rules as S3 does, and gives an id to each that has none. They live in `arena`. */
int lifecycle_parse(struct slice document, struct arena *arena, struct lifecycle *out,
                    struct error *err) MUST_CHECK;
void lifecycle_write_document(const struct lifecycle *lifecycle, struct buffer *out);

/* The parts that replication rules have too. An empty id gets a new one. */
int rule_parse_id(struct slice id, struct arena *arena, struct slice *out, struct error *err) MUST_CHECK;
int rule_parse_filter(const struct xml_node *rule, struct arena *arena, struct lifecycle_filter *out,
                      struct error *err) MUST_CHECK;
void rule_write_filter(struct buffer *out, const struct lifecycle_filter *filter);

#endif
