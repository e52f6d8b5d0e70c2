/* route.h - one task's view of a bucket, its rules and its far site. It belongs to one thread. */
#ifndef SERVER_REPLICATE_ROUTE_H
#define SERVER_REPLICATE_ROUTE_H

#include "tarn/replicator.h"
#include "tarn/scheduler.h"

struct route {
    const struct job_context *context;
    const struct far_site_type *far; /* these two, for a task that calls the site */
    struct far_site *site;
    const atomic_bool *stopped; /* optional */

    /* From route_open. */
    struct session session;
    struct arena arena;
    struct replication replication;
};

/* ERR_NOT_FOUND if the bucket is gone, or is no longer replicated. Release it also after a failure. */
int route_open(struct route *route, uint64_t bucket, struct error *err) MUST_CHECK;
void route_release(struct route *route);

/* The keys from `from` on: those that are due, or all. */
struct register_scan *route_scan(struct route *route, struct slice prefix, struct slice from, bool due_only);
/* Whether every key that is owed has its mark. */
bool route_is_surveyed(const struct route *route);
struct far_name route_far_name(const struct route *route, struct slice key, struct slice version_id);
struct origin route_origin(const struct route *route, const struct object_info *version);

/* What the job keeps of a version between its looks at the record. */
struct version_handle {
    uint64_t order;
    struct version_id id;
};

/* A version, with its bytes at any offset. Set the route, and zero the rest. */
struct version_reader {
    struct route *route;
    struct object_view view;
    uint64_t offset;   /* of `rest` */
    struct slice rest; /* of the view's last piece */
};

/* Returns 1, or 0 if the version has gone. A delete marker is described too. */
int version_reader_open(struct version_reader *reader, struct slice key, const struct version_handle *handle,
                        bool with_bytes, struct error *err) MUST_CHECK;
/* The context is a reader. */
int version_reader_read(void *context, uint64_t offset, void *out, size_t size, struct error *err) MUST_CHECK;
void version_reader_release(struct version_reader *reader);

/* An object that tarn did not send has a site of 0. */
struct origin far_origin(const struct far_object *object);
bool far_has_same_etag(const struct far_object *object, const struct object_info *version);

#endif
