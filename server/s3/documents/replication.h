/* replication.h - a ReplicationConfiguration document, to and from rules. Pure. */
#ifndef SERVER_S3_DOCUMENTS_REPLICATION_H
#define SERVER_S3_DOCUMENTS_REPLICATION_H

#include "tarn/replication.h"

#define REPLICATION_XML_BYTES_MAX (2 * MIB)
#define REPLICATION_RULES_MAX 1000

/* Checks the rules as S3 does, and gives an id to each that has none. They live in `arena`. The last part of
 * the Role names the remote. */
int replication_parse(struct slice document, struct arena *arena, struct replication *out,
                      struct error *err) MUST_CHECK;
void replication_write_document(const struct replication *replication, struct buffer *out);

#endif
