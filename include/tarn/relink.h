/* relink.h - after a re-forming or a restore, makes the keys and the extents agree again. Thread-safe.
 *
 * A key and its extent lie in different partitions, so either may be lost or older than the other. A pass
 * scans the keys. Where a key's bytes are not where it says, it searches the drives for them by their origin.
 *
 * L1. It runs while reclaim is suspended, when nothing is freed (X5) and no key gains a reference. So one
 *     scan sees every key, and the shards that it finds can be named as they lie.
 * L2. After it, each range that a key names is held by an open extent, in a blob that can be read, and is in
 *     the key's entry; or the key is reported as lost.
 * L3. Reclaim resumes only after a pass that began after the last re-forming and the last restore. */
#ifndef TARN_RELINK_H
#define TARN_RELINK_H

#include "tarn/cluster.h"

#define RELINK_LISTED_MAX 100

struct relinker;

enum relink_counter {
    RELINK_RECORDS, /* that were scanned */
    RELINK_SHARDS,  /* whose headers were read in the search */
    RELINK_ENTERED, /* ranges that their extents had no entry for */
    RELINK_FOUND,   /* records whose bytes lay elsewhere */
    RELINK_LOST,    /* records whose bytes are on no drive that answered */
    RELINK_UNHEARD, /* drives that could not be searched, and shards that could not be checked */
    RELINK_COUNTERS,
};

struct unresolved_key {
    uint64_t bucket;
    struct slice key;
    bool is_upload;
};

/* A pass holds only while these stay as they were when it began. */
struct relink_basis {
    uint64_t era, scrub_ticket;
    uint64_t move_id; /* 0 unless stores that join bring rows */
};

struct relink_report {
    bool ended;
    struct error failure;
    struct relink_basis basis;
    uint64_t counts[RELINK_COUNTERS];
    VECTOR(struct unresolved_key) lost; /* the first; the log has them all */
};

/* Has this node run a pass that begins after `ticket`, a ballot time, unless it has. It waits for up to
 * `wait_ms`, and tells how far that pass has come. Passes on several nodes at once do no harm. */
void relinker_ask(struct relinker *relinker, uint64_t ticket, int64_t wait_ms, struct arena *arena,
                  struct relink_report *out);
/* L3. ERR_CONFLICT if records may have come back since the pass began. */
int relink_check_basis(const struct relink_basis *basis, const struct catalog *catalog,
                       struct error *err) MUST_CHECK;

#endif
