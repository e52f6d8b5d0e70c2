/* doctor.h - checks whether a machine is fit to be a node. The checks take no lock and leave nothing behind,
 * so they are safe beside a running server. */
#ifndef TARN_DOCTOR_H
#define TARN_DOCTOR_H

#include "tarn/cluster.h"

enum verdict {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_FAILURE,
};

struct finding {
    enum verdict verdict;
    const char *check; /* a fixed word, on which scripts depend */
    const char *subject, *detail;
    const char *fix; /* NULL exactly if the verdict is ok */
};

/* Zero-initialise it. */
struct checkup {
    struct arena arena;
    VECTOR(struct finding) list;
};

void checkup_release(struct checkup *checkup);

struct doctor_options {
    const struct cluster_options *cluster;
    const char *tls_cert_file, *tls_key_file;
    uint64_t connections_max;
    const char *const *more_peers; /* HOST:PORT of nodes that the catalog need not know */
    size_t more_peer_count;
};

void doctor_examine(const struct doctor_options *options, struct checkup *out);

#endif
