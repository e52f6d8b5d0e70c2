/* label.h - whose a drive or store is. Each carries one, so any survivor tells a restart from a first start.
 */
#ifndef SERVER_NODE_LABEL_H
#define SERVER_NODE_LABEL_H

#include "tarn/base/field.h"

#define NODE_NAME_BYTES_MAX 253

struct label {
    uint8_t cluster_id[16];
    uint32_t node; /* 0: formatted, but its cluster has not formed yet */
    char node_name[NODE_NAME_BYTES_MAX + 1];
};

void label_encode(const struct label *label, struct buffer *out);
/* No bytes give a zeroed label. */
int label_decode(struct slice sealed, struct label *out, struct error *err) MUST_CHECK;
bool label_same_node(const struct label *a, const struct label *b);
/* The error for a --node that differs from the label. */
int refuse_new_name(const char *known, const char *given, struct error *err);

/* The error for a node that the catalog no longer lists. */
int refuse_removed_node(struct error *err);

#endif
