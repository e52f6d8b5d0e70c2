/* quota.h - whether a bucket has room for a write.
 *
 * A write is admitted before its body is read, and again in its round if that was a while ago. Nothing is
 * reserved, so writes that commit together can each take the same room. Near the limit every admission counts
 * afresh; far from it, a node reuses its count for a moment. */
#ifndef TARN_OBJECT_QUOTA_H
#define TARN_OBJECT_QUOTA_H

#include "tarn/base/thread.h"
#include "tarn/object.h"

/* What a quota counts. */
struct holding {
    uint64_t bytes, objects;
};

/* What a write was last admitted for. Zero-initialise it. */
struct admission {
    struct holding growth, limit;
    int64_t at_ms;
};

#define RECENT_COUNTS 64

struct recent_count {
    uint64_t bucket;
    int64_t at_ms;
    struct holding held; /* with what this node has admitted since */
};

/* Thread-safe. Zero-initialise it. */
struct recent_counts {
    struct mutex lock;
    struct recent_count slots[RECENT_COUNTS];
};

/* How much more a record holds after a change; never less than nothing. */
struct holding quota_growth(const struct usage *before, const struct usage *after);

/* ERR_DENIED with QuotaExceeded if the selected bucket has no room. It only reads, so a round may call it. */
int quota_admit(struct objects *objects, struct session *session, struct holding growth,
                struct admission *admission, struct error *err) MUST_CHECK;
/* The same, outside any round, for a new version of `key` or for a part: what it would replace is room. */
int quota_admit_version(struct objects *objects, struct session *session, struct slice key, uint64_t size,
                        struct admission *admission, struct error *err) MUST_CHECK;
int quota_admit_part(struct objects *objects, struct session *session, const struct record_key *part,
                     uint64_t size, struct admission *admission, struct error *err) MUST_CHECK;

#endif
