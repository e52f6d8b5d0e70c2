/* sources.h - collects the small blobs of neighbouring keys, until they fill an extent. */
#ifndef SERVER_CONSOLIDATE_SOURCES_H
#define SERVER_CONSOLIDATE_SOURCES_H

#include "server/consolidate/pieces.h"

/* The bytes of one object or part, which several versions of its key may share. */
struct source {
    struct piece piece;
    const uint8_t *extent; /* NULL if the key owns the blob */
    struct slice etag;     /* of its versions */
    bool ends_version;
    bool left_out;
};

struct source_key {
    struct slice name;
    struct record seen; /* only for record_has_same_content */
    VECTOR(struct source) sources;
    size_t repointed; /* how many of them have had their round */
    bool complete;    /* it has nothing to do but these */
    struct read_pin *pin;
};

/* Of one bucket. Zero-initialise it. */
struct sources {
    struct arena arena;
    uint64_t bucket;
    VECTOR(struct source_key) keys;
    size_t count;
    uint64_t bytes;
};

/* Leaves it zeroed. */
void sources_release(struct sources *sources);
bool sources_are_enough(const struct sources *sources);
/* Adds the key, with as many of its sources as fit. `row` is its record as it was last seen, or NULL to read
 * it. After a failure the key is not among them. */
int sources_add_key(struct sources *sources, const struct job_context *context, struct session *session,
                    const struct record_key *key, const struct record *row, struct error *err) MUST_CHECK;
/* Whether the part, or a body_as_part, holds exactly the source's bytes, and where they were read. */
bool source_is_part(const struct source *source, const struct part *part);

/* About how many bytes a key that is due will add, from its row alone. */
uint64_t sources_estimate(const struct record *row);

#endif
