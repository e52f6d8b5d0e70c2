/* names.h - how clients name an object and its versions: keys and version ids. Pure. */
#ifndef TARN_OBJECT_NAMES_H
#define TARN_OBJECT_NAMES_H

#include "tarn/object.h"

int key_check(struct slice key, struct error *err) MUST_CHECK;

struct version_name {
    bool is_null;
    uint64_t order; /* grows with each version of a key; not part of a null version's id */
    uint64_t nonce;
    /* Not 0 if the id was chosen before the commit: it then stands in the id for `order`, which is no lower.
     */
    uint64_t id_order;
};

static inline uint64_t version_id_order(const struct version_name *name)
{
    return name->id_order ? name->id_order : name->order;
}

struct version_id version_name_text(const struct version_name *name);
/* For edit_push, from an id that was chosen beforehand. An empty one asks for none. */
struct version_name version_name_chosen(const struct version_id *id);
/* InvalidArgument for text that no version could have. */
int version_name_parse(struct slice text, struct version_name *out, struct error *err) MUST_CHECK;

#endif
