/* xml.h - S3's documents as a small tree, for the server and the client. Names lose their namespace, and
 * attributes are dropped. */
#ifndef TARN_XML_H
#define TARN_XML_H

#include "tarn/base/buffer.h"
#include "tarn/base/error.h"
#include "tarn/base/memory.h"

/* Room for 10,000 parts with every checksum, or for 1000 of the longest keys, fully escaped. */
#define XML_BYTES_MAX (8 * MIB)
#define XML_ELEMENTS_MAX 100000
#define XML_DEPTH_MAX 16

struct xml_node {
    const char *name;
    struct slice text;      /* exactly as sent, spaces too; empty in an element that has children */
    struct xml_node *child; /* the first */
    struct xml_node *next;  /* sibling */
};

/* The tree lives in `arena`. ERR_INVALID, MalformedXML, for a document that is broken, passes a limit, has a
 * DTD, or whose root is not `root_name`. */
int xml_parse(struct slice document, const char *root_name, struct arena *arena, const struct xml_node **root,
              struct error *err) MUST_CHECK;

bool xml_is(const struct xml_node *node, const char *name);
/* The first child of that name: NULL, or the absent slice, if there is none. `parent` may be NULL. */
const struct xml_node *xml_child(const struct xml_node *parent, const char *name);
struct slice xml_child_text(const struct xml_node *parent, const char *name);
size_t xml_child_count(const struct xml_node *parent, const char *name);

/* Appends one whole element, with its text escaped. */
void xml_put_text(struct buffer *out, const char *name, struct slice text);

#endif
