/* attributes.h - an object's owner, ACL, headers, metadata and tags, as one field of a version. Pure. */
#ifndef TARN_OBJECT_ATTRIBUTES_H
#define TARN_OBJECT_ATTRIBUTES_H

#include "tarn/object.h"

void attributes_put(struct buffer *out, uint32_t number, const struct object_attributes *attributes);
/* From the field that `outer` is at. The result lives in `arena` and in the message. */
void attributes_take(struct field_reader *outer, struct arena *arena, struct object_attributes *out);
/* MetadataTooLarge if a record could not keep them. */
int attributes_check(const struct object_attributes *attributes, struct error *err) MUST_CHECK;

#endif
