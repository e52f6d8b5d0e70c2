/* tags.h - the tags of objects and buckets. Pure. Parsed tags are valid, sorted by key, and live in `arena`
 * or borrow from the input.
 */
#ifndef SERVER_S3_DOCUMENTS_TAGS_H
#define SERVER_S3_DOCUMENTS_TAGS_H

#include "tarn/object.h"
#include "tarn/xml.h"

#define OBJECT_TAGS_MAX 10
#define BUCKET_TAGS_MAX 50

/* x-amz-tagging: "a=1&b=2", percent-encoded. The header may be absent. */
int tags_parse_header(struct slice header, struct arena *arena, struct pairs *out,
                      struct error *err) MUST_CHECK;
/* The Tag elements under `set`. */
int tags_parse_set(const struct xml_node *set, size_t count_max, struct arena *arena, struct pairs *out,
                   struct error *err) MUST_CHECK;
/* A whole Tagging document. */
int tags_parse_document(struct slice document, size_t count_max, struct arena *arena, struct pairs *out,
                        struct error *err) MUST_CHECK;
void tags_write_elements(const struct pairs *tags, struct buffer *out);
void tags_write_document(const struct pairs *tags, struct buffer *out);

/* A bucket's tags as the catalog keeps them. No tags make no bytes. Decoded tags borrow from `stored`. */
void tags_encode(const struct pairs *tags, struct buffer *out);
int tags_decode(struct slice stored, struct arena *arena, struct pairs *out, struct error *err) MUST_CHECK;

#endif
