/* etcd.h - the few etcd calls that tarn needs, through the v3 JSON gateway. Thread-safe; every wait is
 * bounded. A seam: the simulator brings its own. Keys are relative to the cluster's prefix, and one that ends
 * in a slash stands for all under it. Any call fails with ERR_UNAVAILABLE if etcd is away, and with
 * ERR_DENIED if it refuses the login. */
#ifndef SERVER_CATALOG_ETCD_H
#define SERVER_CATALOG_ETCD_H

#include <stdatomic.h>

#include "tarn/etcd.h"

struct etcd;

struct etcd_pair {
    struct slice key;
    struct slice value; /* empty: the key is absent, or is to be deleted */
};

/* What the options point to outlives it. `stopping`, unless NULL, cuts long reads short. */
int etcd_new(const struct etcd_options *options, const atomic_bool *stopping, struct etcd **out,
             struct error *err) MUST_CHECK;
/* NULL is allowed. */
void etcd_free(struct etcd *etcd);
/* For messages: its addresses and the prefix. */
const char *etcd_name(const struct etcd *etcd);

/* Visits in order what etcd held at its own revision `*moment`; 0 is now, and is filled in. It reads a page
 * at a time. ERR_STALE if that moment has been compacted away. */
typedef void etcd_visitor(struct etcd_pair pair, void *context);
int etcd_scan(struct etcd *etcd, struct slice key, int64_t *moment, etcd_visitor *visit, void *context,
              struct error *err) MUST_CHECK;

struct etcd_pairs;
/* Makes all the writes if every expected pair holds, and returns 1; else 0. ERR_UNKNOWN_OUTCOME: it may have
 * been applied, or be applied later. ERR_NO_SPACE: it may have been applied, since etcd applies the very
 * transaction that takes it past its quota. After any other error it never is. ERR_TOO_LARGE if it has more
 * operations or bytes than this etcd takes. */
int etcd_swap(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
              struct error *err) MUST_CHECK;
/* The key vanishes after this time. */
int etcd_put_briefly(struct etcd *etcd, struct etcd_pair pair, int lifetime_s, struct error *err) MUST_CHECK;

/* ---- etcd_space.c: for one thread at a time ---- */

/* Before about `coming_bytes` are written to a catalog of `live_bytes`. Compacts the history, if that is due
 * and no other program uses this etcd. ERR_NO_SPACE if the rest of the quota is for deletes and members. */
int etcd_make_room(struct etcd *etcd, size_t live_bytes, size_t coming_bytes, struct error *err) MUST_CHECK;
/* After ERR_NO_SPACE. True if etcd takes writes again, which is only tried if no other program uses it. */
bool etcd_clear_alarm(struct etcd *etcd);
int etcd_measure(struct etcd *etcd, struct etcd_space *out, struct error *err) MUST_CHECK;

/* ---- etcd_pairs.c: on top of the seam ---- */

/* Zero-initialise it. */
struct etcd_pairs {
    struct arena arena;
    VECTOR(struct etcd_pair) list;
};

void etcd_pairs_release(struct etcd_pairs *pairs);
/* Adds the key `folder` + `name`. The value is borrowed. */
void etcd_pairs_add(struct etcd_pairs *pairs, const char *folder, struct slice name, struct slice value);
/* Appends what etcd holds now. */
int etcd_get(struct etcd *etcd, const char *key, struct etcd_pairs *out, struct error *err) MUST_CHECK;
/* Whether an etcd with the default limits takes these in one swap. */
bool etcd_fits_one_swap(const struct etcd_pairs *writes);
/* Makes the writes in as many swaps as this etcd needs, each under `expected`, and each of which also gives
 * `progress_key`, unless that is NULL, a new value. 1, or 0 once an expected pair does not hold. A swap that
 * is in doubt is repeated, and so may still be applied later. */
int etcd_write_all(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
                   const char *progress_key, struct error *err) MUST_CHECK;

#endif
