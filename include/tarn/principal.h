/* principal.h - who a request comes from. */
#ifndef TARN_PRINCIPAL_H
#define TARN_PRINCIPAL_H

#include "tarn/catalog.h"

/* The name that the root key goes by, for instance as a bucket's owner. */
#define S3_ROOT_NAME "root"

struct principal {
    struct slice name; /* what bucket_entry.owner holds; absent for an anonymous request */
    bool admin;
    const struct key_entry *key; /* NULL for the root key, and for an anonymous request */
};

#endif
