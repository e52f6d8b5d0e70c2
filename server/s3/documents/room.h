/* room.h - how much memory a request can need for a body that is parsed: XML or JSON.
 *
 * The dispatcher reserves this much in the node's pool before the body is parsed, and keeps it until the
 * reply is sent. The limits of xml_parse_request, of a policy, of the admin API and of DeleteObjects keep it
 * true. */
#ifndef SERVER_S3_DOCUMENTS_ROOM_H
#define SERVER_S3_DOCUMENTS_ROOM_H

#include "tarn/base/memory.h"

/* Up to here a document costs about what its connection does, so it never waits for memory. */
#define DOCUMENT_FREE_BYTES KIB

static inline size_t document_room(size_t size)
{
    /* The parser itself, jansson's tree, and the rules, parts or deletions: many small things. */
    size_t for_items = MIN(128 * size, 3 * MIB);
    /* The XML tree, and a reply that repeats the document's text, escaped. */
    size_t for_text = MIN(16 * size, 16 * MIB);

    return size + for_items + for_text;
}

#endif
