/* body.h - the pages that hold a version's inline bytes or its list of parts, and where pages come from. */
#ifndef TARN_OBJECT_BODY_H
#define TARN_OBJECT_BODY_H

#include "server/object/version.h"

#define PARTS_PER_PAGE 128
/* Leaves room for the page's seal. */
#define INLINE_BYTES_MAX (PAGE_BYTES_MAX - 64)
/* How often a read starts again because the record changed under it. */
#define REREADS_MAX 16

/* The pages of one record. */
struct page_source {
    int (*read)(const struct page_source *source, uint64_t id, struct arena *arena, struct slice *out,
                struct error *err);
    void *context;
    const struct record_key *key;
    const struct record *record;
};

struct page_source page_source_of_round(struct round *round);
/* `record` is what was read under `key`. Both must outlive the source. */
struct page_source page_source_of_read(struct session *session, const struct record_key *key,
                                       const struct record *record);
/* Whether a failure means that the record has changed since it was read. */
bool page_has_gone(const struct error *err);
/* The failure to report when that keeps happening. */
int page_error_unsettled(struct error *err);

/* Gives the version loose copies of its pages, so that it can enter a record as a new version. */
int body_loosen(const struct page_source *source, struct arena *arena, struct version *version,
                struct error *err) MUST_CHECK;

/* Both set the version's body and size, with loose pages. */
void body_set_inline(struct version *version, struct slice bytes, struct arena *arena);
void body_set_parts(struct version *version, const struct part *parts, size_t count, struct arena *arena);

int body_read_inline(const struct page_source *source, const struct version *version, struct arena *arena,
                     struct slice *out, struct error *err) MUST_CHECK;
/* Gives page->part_count parts. */
int body_read_parts(const struct page_source *source, const struct body_page *page, struct arena *arena,
                    struct part **out, struct error *err) MUST_CHECK;

/* `part` is 0 for an object's own blob. The blob lives in the arena of the walk. */
typedef int blob_visitor(void *context, uint32_t part, const struct blob *blob, struct error *err);

/* Visits each blob of the version. It is for those who delete or move shards, so it fails with
 * ERR_UNSUPPORTED on anything that a newer tarn marked as critical. */
int body_visit_blobs(const struct page_source *source, const struct version *version, struct arena *arena,
                     blob_visitor *visit, void *context, struct error *err) MUST_CHECK;

typedef int range_visitor(void *context, const struct extent_range *range, struct error *err);

/* The same for the ranges of extents that it names. */
int body_visit_ranges(const struct page_source *source, const struct version *version, struct arena *arena,
                      range_visitor *visit, void *context, struct error *err) MUST_CHECK;

/* A body that is one blob, or ranges, as a part with the number 0. */
struct part body_as_part(const struct version *version);

typedef int part_visitor(void *context, const struct part *part, struct error *err);

/* The same for its parts, or else for body_as_part. */
int body_visit_parts(const struct page_source *source, const struct version *version, struct arena *arena,
                     part_visitor *visit, void *context, struct error *err) MUST_CHECK;

#endif
