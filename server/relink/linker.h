/* linker.h - one task's work on extents: what it knows of them, and what they are to gain. Neighbouring keys
 * share extents, so it gathers their links, and changes each extent once for all. */
#ifndef SERVER_RELINK_LINKER_H
#define SERVER_RELINK_LINKER_H

#include "server/object/extent_record.h"
#include "server/relink/pass.h"
#include "tarn/base/hash.h"

/* A blob in which bytes were found, and the extent that its headers give. */
struct home {
    uint8_t extent[EXTENT_ID_BYTES];
    struct blob blob;
    struct blob_owner owner;
    uint64_t expiry_us; /* of its oldest shard */
    bool is_listed;     /* by that extent, and with these shards */
};

/* A range for a key's entry. */
struct link {
    struct referral referral;
    const struct home *home; /* unless NULL, the range is to lie in this blob, from `position` on */
    uint64_t position;
};

/* As it was when the linker first met it. */
struct known_extent {
    uint8_t id[EXTENT_ID_BYTES];
    struct extent extent;
    struct extent_blobs blobs;
    int8_t *is_there; /* by blob: 1, -1, or 0 until it is probed */
    VECTOR(struct link) links;
};

/* Set the pass, start the session, and zero the rest. */
struct linker {
    struct relink_pass *pass;
    struct session session;
    struct arena arena;        /* of all that follows, until linker_flush */
    struct map extents, homes; /* by their ids */
    VECTOR(struct known_extent *) met;
};

void linker_release(struct linker *linker);
int linker_extent(struct linker *linker, const uint8_t id[EXTENT_ID_BYTES], struct known_extent **out,
                  struct error *err) MUST_CHECK;
/* Both give 1 or 0. A closed extent counts: it opens again with its first link. */
int linker_blob_is_there(struct linker *linker, struct known_extent *extent, size_t index,
                         struct error *err) MUST_CHECK;
int linker_holds(struct linker *linker, struct known_extent *extent, uint64_t offset, uint64_t size,
                 struct error *err) MUST_CHECK;
/* Copies the key and the upload. */
void linker_add(struct linker *linker, struct known_extent *extent, struct link link);
/* Makes the links, and forgets all that it knew. */
int linker_flush(struct linker *linker, struct error *err) MUST_CHECK;
/* Drops the extent's blobs of which nothing is left, so that no key enters for their bytes again. */
int linker_prune(struct linker *linker, const uint8_t id[EXTENT_ID_BYTES], struct error *err) MUST_CHECK;

/* ---- locate.c ---- */

/* Finds the bytes that `lost` stood for, by their origin, and adds a link like `referral` and a range to
 * `out` for each piece. The ranges live in `arena`. 1, or 0 if some are nowhere. */
int locate_range(struct linker *linker, const struct extent_range *lost, struct referral referral,
                 struct arena *arena, struct extent_ranges *out, struct error *err) MUST_CHECK;

/* ---- record.c ---- */

struct scanned {
    struct record_key key;
    struct record row; /* without its list of pages */
};

/* Deals with some neighbouring records. It may be repeated. */
typedef int records_step(struct linker *linker, const struct scanned *records, size_t count,
                         struct error *err);

/* Both take objects and parts. The first notes those that are damaged, and the second needs only their keys.
 */
records_step records_check, records_mend;

#endif
