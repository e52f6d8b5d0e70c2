/* probe.h - tells from one block of each shard whether a blob is still there. */
#ifndef TARN_BLOB_PROBE_H
#define TARN_BLOB_PROBE_H

#include "tarn/blob.h"

/* Masks of shards. One that is in neither lies on a drive that did not say. */
struct blob_probe {
    uint32_t intact, gone;
};

/* Reads each shard's last block. A header would not do: a deletion or a write that a crash cut short leaves
 * one without its data. Drives that count as offline are not asked. */
int blob_probe(struct session *session, const struct blob *blob, struct blob_probe *out,
               struct error *err) MUST_CHECK;

#endif
