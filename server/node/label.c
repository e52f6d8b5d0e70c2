#include "server/node/label.h"

#include <string.h>

#define LABEL_FORMAT "TLBL"
#define LABEL_VERSION 1

enum {
    LABEL_CLUSTER_ID = 1,
    LABEL_NODE = 2,
    LABEL_NODE_NAME = 3
};

void label_encode(const struct label *label, struct buffer *out)
{
    size_t mark = field_begin_sealed(out, LABEL_FORMAT, LABEL_VERSION);

    field_put_bytes(out, LABEL_CLUSTER_ID, slice_of(label->cluster_id, sizeof label->cluster_id));
    field_put_uint(out, LABEL_NODE, label->node);
    field_put_bytes(out, LABEL_NODE_NAME, slice_from(label->node_name));
    field_end_sealed(out, mark);
}

/* A label is written once, so there are no unknown fields to carry over. */
int label_decode(struct slice sealed, struct label *out, struct error *err)
{
    struct slice message = {0};

    *out = (struct label){0};
    if (sealed.size > 0 && field_unseal(sealed, LABEL_FORMAT, LABEL_VERSION, &message, err) < 0)
        return err->code;
    struct field_reader in = field_read(message);
    while (field_next(&in)) {
        if (in.number == LABEL_CLUSTER_ID)
            field_fixed(&in, out->cluster_id, sizeof out->cluster_id);
        else if (in.number == LABEL_NODE)
            out->node = field_u32(&in);
        else if (in.number == LABEL_NODE_NAME)
            field_fixed(&in, out->node_name, MIN(in.bytes.size, NODE_NAME_BYTES_MAX));
    }
    return field_finish(&in, "a label", err);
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
