/* identity.h - the two small files of a drive: its identity, and the counter of its segments. */
#ifndef TARN_DRIVE_IDENTITY_H
#define TARN_DRIVE_IDENTITY_H

#include "tarn/base/field.h"
#include "tarn/drive.h"

#define IDENTITY_FILE "tarn-drive"
#define IDENTITY_DRAFT IDENTITY_FILE ".new"
#define COUNTER_FILE "counter"
#define COUNTER_DRAFT COUNTER_FILE ".new"
#define SEGMENTS_FOLDER "segments"
#define HEADER_KEY_BYTES 32

struct identity {
    struct drive_identity drive;
    uint8_t key[HEADER_KEY_BYTES]; /* of the MACs in shard headers */
    struct slice label;
    uint32_t feature_level; /* 0 until drive_raise_level */
    struct unknown_fields unknown;
};

/* ERR_NOT_FOUND if there is none. The results live in `arena`. */
int identity_load(int folder, struct arena *arena, struct identity *out, struct error *err) MUST_CHECK;
int identity_save(int folder, const struct identity *identity, struct error *err) MUST_CHECK;
/* Its first half: writes and syncs IDENTITY_DRAFT. */
int identity_save_draft(int folder, const struct identity *identity, struct error *err) MUST_CHECK;

/* No segment has had a number as high as the counter. It lies in the segments' folder. */
int counter_load(int segments, uint64_t *out, struct error *err) MUST_CHECK;
int counter_save(int segments, uint64_t counter, struct error *err) MUST_CHECK;

#endif
