/* attributes.h - an object's owner, ACL, headers, metadata and tags, as one field of a version. Pure. */
#ifndef TARN_OBJECT_ATTRIBUTES_H
#define TARN_OBJECT_ATTRIBUTES_H

#include "tarn/object.h"

extern const struct schema attributes_schema;

/* MetadataTooLarge if a record could not keep them. */
int attributes_check(const struct object_attributes *attributes, struct error *err) MUST_CHECK;

#endif
