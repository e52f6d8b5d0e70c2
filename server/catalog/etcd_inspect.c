#include "tarn/survey.h"

#include "server/catalog/etcd_catalog.h"

static int look(struct etcd *etcd, const struct catalog *known, struct slice secret, struct etcd_survey *out,
                struct error *err)
{
    SCOPED(etcd_head) head = {0};
    struct error ignored; /* it leaves zeroes */

    if (etcd_read_head(etcd, &head, err) < 0)
        return err->code;
    out->has_answered = true;
    (void)!etcd_measure(etcd, &out->space, &ignored);
    int code = etcd_read_catalog(etcd, &head, known, secret, &out->catalog, err);
    return code == ERR_NOT_FOUND ? error_set(err, code, "no cluster has formed yet") : code;
}

int survey_etcd(const struct cluster_options *options, size_t url_index, const struct catalog *known,
                struct etcd_survey *out, struct error *err)
{
    struct cluster_options one = *options;
    struct etcd *etcd;

    *out = (struct etcd_survey){0};
    one.etcd_urls += url_index;
    one.etcd_count = 1;
    if (etcd_new(&one, &etcd, err) < 0)
        return err->code;
    int code = look(etcd, known, options->secret, out, err);
    etcd_free(etcd);
    return code;
}
