/* listing.h - pages of a bucket's objects, versions and open uploads, in the order of their keys' bytes.
 * The rules at the top of object.h apply. A page holds every change that ended before it was asked for. */
#ifndef TARN_LISTING_H
#define TARN_LISTING_H

#include "tarn/multipart.h"

#define LISTING_ENTRIES_MAX 1000

struct listing_query {
    struct slice prefix, delimiter; /* either may be empty */
    /* Only keys and common prefixes above this are listed. It need not exist. */
    struct slice after_key;
    /* A version id or an upload id: if not empty, what follows it within after_key is listed too. */
    struct slice after_id;
    size_t limit; /* on entries and prefixes together; more than LISTING_ENTRIES_MAX counts as that */
    /* If not 0, a page ends once it has passed this many keys that have nothing to list, such as delete
     * markers. It may then be truncated and empty. */
    size_t skipped_max;
    bool after_skipped; /* the previous page's next_was_skipped */
};

/* To keep a page small, attributes hold the owner alone. */
struct listing_entry {
    struct slice key;
    struct object_info object; /* for objects and versions */
    struct upload_info upload; /* for uploads */
};

struct listing {
    VECTOR(struct listing_entry) entries;
    VECTOR(struct slice) prefixes;
    bool truncated; /* more follows; never with a limit of 0 */
    /* The last entry or prefix: the next page's after_key and after_id. */
    struct slice next_key, next_id;
    /* next_key is a key that was passed, so a common prefix that it lies under has not been listed yet. */
    bool next_was_skipped;
};

/* Current versions that are not delete markers. */
int list_objects(struct session *session, const struct listing_query *query, struct arena *arena,
                 struct listing *out, struct error *err) MUST_CHECK;
/* Every version and delete marker, each key's newest first. */
int list_versions(struct session *session, const struct listing_query *query, struct arena *arena,
                  struct listing *out, struct error *err) MUST_CHECK;
/* Each key's oldest first. */
int list_uploads(struct session *session, const struct listing_query *query, struct arena *arena,
                 struct listing *out, struct error *err) MUST_CHECK;

#endif
