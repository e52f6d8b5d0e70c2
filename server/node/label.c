#include "server/node/label.h"

#include "tarn/base/schema.h"
#include <string.h>

/* A label is written once, so there are no unknown fields to carry over. */
static const struct field label_fields[] = {
    FIELD(1, label, cluster_id),
    FIELD(2, label, node, .always = true),
    FIELD(3, label, node_name, .always = true),
};
static SCHEMA(label_schema, label, label_fields, "a label", .format = "TLBL");

void label_encode(const struct label *label, struct buffer *out)
{
    schema_encode(&label_schema, label, out);
}

int label_decode(struct slice sealed, struct label *out, struct error *err)
{
    *out = (struct label){0};
    return sealed.size > 0 ? schema_decode(&label_schema, sealed, NULL, out, err) : 0;
}

bool label_same_node(const struct label *a, const struct label *b)
{
    return a->node == b->node && memcmp(a->cluster_id, b->cluster_id, sizeof a->cluster_id) == 0;
}

int refuse_new_name(const char *known, const char *given, struct error *err)
{
    return error_set(err, ERR_CONFLICT, "these folders belong to node '%s', not '%s': start with --node %s",
                     known, given, known);
}

int refuse_removed_node(struct error *err)
{
    return error_set(err, ERR_CONFLICT,
                     "this node is no longer a member of its cluster: stop it, or empty its folders and "
                     "admit it again with 'tarn node add'");
}
