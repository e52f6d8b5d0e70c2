/* barrier.h - full rounds that change nothing, for the proofs that something is named no more. No proposal
 * under a ballot up to `barrier_us` can take effect after one. They fail on any doubt: an unknown critical
 * field, a partition whose reclaim is suspended, no quorum. They work for a bucket that is gone. */
#ifndef TARN_OBJECT_BARRIER_H
#define TARN_OBJECT_BARRIER_H

#include "server/object/body.h"

/* The row has no list of its pages. */
int barrier_run(struct session *session, const struct record_key *key, uint64_t barrier_us,
                struct arena *arena, struct record *out, struct error *err) MUST_CHECK;

/* 1 while the owner's upload may yet hand its parts to the object, else 0. */
int barrier_upload_lasts(struct session *session, const struct blob_owner *owner, uint64_t barrier_us,
                         struct error *err) MUST_CHECK;

struct key_search {
    uint64_t bucket;
    struct slice key;
    bool plain_read; /* in place of the barrier: then it proves nothing */
    uint64_t barrier_us;
    /* Returns 1 to go on, 0 to stop, or an error. It may also see versions that have just been removed. */
    int (*visit)(void *context, const struct page_source *pages, const struct version *version,
                 struct error *err);
    void *context;
};

int barrier_search_key(struct session *session, const struct key_search *search,
                       struct error *err) MUST_CHECK;

#endif
