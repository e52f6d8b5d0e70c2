#include "tarn/survey.h"

#include <string.h>

#include "server/cluster/edition.h"
#include "server/cluster/etcd.h"

static int read_catalog(struct etcd *etcd, struct slice secret, const struct catalog **out, struct error *err)
{
    SCOPED(etcd_pairs) pairs = {0};
    SCOPED(pieces) pieces = {0};
    SCOPED(buffer) bundle = {0};

    if (etcd_get(etcd, CATALOG_KEYS, &pairs, err) < 0)
        return err->code;
    if (pairs.list.count == 0)
        return error_set(err, ERR_NOT_FOUND, "no cluster has formed yet");
    for (size_t i = 0; i < pairs.list.count; i++)
        *ARENA_PUSH(&pieces.arena, &pieces.list) = (struct catalog_piece){
            .name = slice_skip(pairs.list.items[i].key, strlen(CATALOG_KEYS)),
            .sealed = pairs.list.items[i].value,
        };
    pieces_bundle(&pieces, &bundle);
    return edition_decode(buffer_slice(&bundle), secret, out, err);
}

int survey_catalog(const struct cluster_options *options, size_t url_index, const struct catalog **out,
                   struct error *err)
{
    struct cluster_options one = *options;
    struct etcd *etcd;

    one.etcd_urls += url_index;
    one.etcd_count = 1;
    if (etcd_new(&one, &etcd, err) < 0)
        return err->code;
    int code = read_catalog(etcd, options->secret, out, err);
    etcd_free(etcd);
    return code;
}
