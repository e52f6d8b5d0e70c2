/* xml_writer.h - appends XML to a buffer. Names are the program's own; text is escaped, whatever its bytes.
 */
#ifndef SERVER_S3_PROTOCOL_XML_WRITER_H
#define SERVER_S3_PROTOCOL_XML_WRITER_H

#include "tarn/xml.h"

#define XML_DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"

/* The declaration, and a start tag with S3's namespace. */
void xml_open_document(struct buffer *out, const char *name);
void xml_open(struct buffer *out, const char *name);
void xml_close(struct buffer *out, const char *name);

/* XML 1.0 cannot carry most control characters or broken UTF-8: each such byte becomes U+FFFD. Listings with
 * encoding-type=url give these keys exactly. */
void xml_add_escaped(struct buffer *out, struct slice text);

/* Each writes one whole element. */
void xml_put_string(struct buffer *out, const char *name, const char *text);
void xml_put_number(struct buffer *out, const char *name, uint64_t number);
void xml_put_bool(struct buffer *out, const char *name, bool value);
void xml_put_time(struct buffer *out, const char *name, int64_t time_ms);

#endif
