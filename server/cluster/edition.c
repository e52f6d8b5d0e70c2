#include "server/cluster/edition.h"

#include <stdlib.h>

struct edition {
    struct catalog catalog; /* first */
    struct slice bundle;
    atomic_size_t references;
};

int edition_decode(struct slice bundle, struct slice secret, const struct catalog **out, struct error *err)
{
    struct edition *edition = NEW(struct edition);

    atomic_init(&edition->references, 1);
    edition->bundle = arena_copy(&edition->catalog.arena, bundle);
    int code = catalog_decode(edition->bundle, secret, &edition->catalog, err);
    if (code < 0) {
        catalog_release(&edition->catalog);
        free(edition);
        return code;
    }
    *out = &edition->catalog;
    return 0;
}

int edition_from_draft(const struct catalog *draft, struct slice secret, const struct catalog **out,
                       struct error *err)
{
    SCOPED(pieces) pieces = {0};
    SCOPED(buffer) bundle = {0};

    pieces_encode(draft, secret, &pieces);
    pieces_bundle(&pieces, &bundle);
    return edition_decode(buffer_slice(&bundle), secret, out, err);
}

const struct catalog *edition_hold(const struct catalog *edition)
{
    atomic_fetch_add(&((struct edition *)edition)->references, 1);
    return edition;
}

struct slice edition_bundle(const struct catalog *edition)
{
    return ((const struct edition *)edition)->bundle;
}

void catalog_drop(const struct catalog *catalog)
{
    struct edition *edition = (struct edition *)catalog;

    if (edition && atomic_fetch_sub(&edition->references, 1) == 1) {
        catalog_release(&edition->catalog);
        free(edition);
    }
}
