/* xml_reader.h - reads a request's body, and checks its tree. */
#ifndef SERVER_S3_PROTOCOL_XML_READER_H
#define SERVER_S3_PROTOCOL_XML_READER_H

#include "tarn/s3_reason.h"
#include "tarn/xml.h"

/* Each is well above what any S3 request holds. */
#define XML_REQUEST_ATTRIBUTES_MAX 10000      /* in all; an ACL has one for each grant */
#define XML_REQUEST_TEXT_BYTES_MAX (16 * KIB) /* of one element */
#define XML_REQUEST_TREE_BYTES_MAX (8 * MIB)
#define XML_REQUEST_PARSER_BYTES_MAX \
    (256 * KIB) /* expat's own: the tag that it is in, and the names it has met */

/* As xml_parse, within these limits too. It stops at the first that is passed. */
int xml_parse_request(struct slice document, const char *root_name, struct arena *arena,
                      const struct xml_node **root, struct error *err) MUST_CHECK;

/* MalformedXML if `parent` has a child that is not among `names`, or has one twice. So a misspelt setting or
 * condition is never skipped. `names` ends with NULL. */
int xml_check_fields(const struct xml_node *parent, const char *const *names, struct error *err) MUST_CHECK;

/* Sets ERR_INVALID, MalformedXML. */
#define xml_malformed(err, ...) error_set_reason((err), ERR_INVALID, S3_MALFORMED_XML, __VA_ARGS__)

#endif
