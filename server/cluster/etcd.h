/* etcd.h - the few etcd calls that tarn needs, through the v3 JSON gateway. Thread-safe; every wait is
 * bounded. A seam: the simulator brings its own. Keys are relative to the cluster's prefix. */
#ifndef TARN_CLUSTER_ETCD_H
#define TARN_CLUSTER_ETCD_H

#include "tarn/cluster.h"

/* Where the catalog's pieces lie. */
#define CATALOG_KEYS "catalog/"

struct etcd;

struct etcd_pair {
    struct slice key;
    struct slice value; /* empty: the key is absent, or is to be deleted */
};

/* Zero-initialise it. */
struct etcd_pairs {
    struct arena arena;
    VECTOR(struct etcd_pair) list;
};

static inline void etcd_pairs_release(struct etcd_pairs *pairs)
{
    arena_release(&pairs->arena);
}

/* Adds the key `folder` + `name`. The value is borrowed. */
static inline void etcd_pairs_add(struct etcd_pairs *pairs, const char *folder, struct slice name,
                                  struct slice value)
{
    SCOPED(buffer) key = {0};

    buffer_add_string(&key, folder);
    buffer_add(&key, name);
    *ARENA_PUSH(&pairs->arena, &pairs->list) =
        (struct etcd_pair){arena_copy(&pairs->arena, buffer_slice(&key)), value};
}

int etcd_new(const struct cluster_options *options, struct etcd **out, struct error *err) MUST_CHECK;
/* NULL is allowed. */
void etcd_free(struct etcd *etcd);
/* For messages: its addresses and the prefix. */
const char *etcd_name(const struct etcd *etcd);

/* One key, or with a trailing slash all under it, in order and at one moment. ERR_UNAVAILABLE if etcd is
 * away. */
int etcd_get(struct etcd *etcd, const char *key, struct etcd_pairs *out, struct error *err) MUST_CHECK;
/* Makes all the writes if every expected pair holds, and returns 1; else 0. ERR_UNKNOWN_OUTCOME: it may have
 * been applied, or be applied later. After any other error it never is. */
int etcd_swap(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
              struct error *err) MUST_CHECK;
/* The key vanishes after this time. */
int etcd_put_briefly(struct etcd *etcd, struct etcd_pair pair, int lifetime_s, struct error *err) MUST_CHECK;

#endif
