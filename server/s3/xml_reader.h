/* xml_reader.h - checks on the tree of a request body. */
#ifndef TARN_S3_XML_READER_H
#define TARN_S3_XML_READER_H

#include "tarn/s3_reason.h"
#include "tarn/xml.h"

/* MalformedXML if `parent` has a child that is not among `names`, or has one twice. So a misspelt setting or
 * condition is never skipped. `names` ends with NULL. */
int xml_check_fields(const struct xml_node *parent, const char *const *names, struct error *err) MUST_CHECK;

/* Sets ERR_INVALID, MalformedXML. */
#define xml_malformed(err, ...) error_set_reason((err), ERR_INVALID, S3_MALFORMED_XML, __VA_ARGS__)

#endif
