/* session.c - one request's view of the catalog, which moves on when a store says that it is old. */
#include <stdlib.h>

#include "server/node/current.h"
#include "server/node/state.h"
#include "tarn/s3_reason.h"

#define OPERATION_TIMEOUT_MS (10 * SECOND_MS)
/* A store refuses old callers a moment before its node has made the new catalog current. */
#define NEWER_CATALOG_WAIT_MS (3 * SECOND_MS)

static int no_such_bucket(struct slice name, struct error *err)
{
    return error_set_reason(err, ERR_NOT_FOUND, S3_NO_SUCH_BUCKET, "bucket '%.*s' does not exist",
                            SLICE_ARGS(name));
}

static void use_catalog(struct session *session, const struct catalog *catalog,
                        const struct bucket_entry *bucket)
{
    session->catalog = catalog;
    session->caller.map = &catalog->map;
    session->bucket = bucket;
}

static void keep_held(struct session *session, const struct catalog *catalog)
{
    if (session->earlier.count > 0 && session->earlier.items[session->earlier.count - 1] == catalog)
        catalog_drop(catalog);
    else
        *VECTOR_PUSH(&session->earlier) = catalog;
}

static int move_to(struct session *session, const struct catalog *newer, struct error *err)
{
    const struct bucket_entry *bucket =
        session->bucket ? catalog_bucket_by_id(newer, session->bucket->id) : NULL;

    if (session->bucket && !bucket)
        return no_such_bucket(session->bucket->name, err);
    use_catalog(session, newer, bucket);
    return session->recheck ? session->recheck(session, session->recheck_context, err) : 0;
}

/* A session that the newer catalog refuses stays on the old one, so the stores refuse its later operations
 * too. */
static int refresh(struct register_caller *caller, struct error *err)
{
    struct session *session = (struct session *)caller;
    const struct catalog *old = session->catalog;
    const struct bucket_entry *old_bucket = session->bucket;

    if (cluster_await(session->cluster, old->revision + 1, clock_monotonic_ms() + NEWER_CATALOG_WAIT_MS,
                      err) < 0)
        return err->code;
    const struct catalog *newer = cluster_catalog(session->cluster);
    int code = move_to(session, newer, err);
    if (code < 0)
        use_catalog(session, old, old_bucket);
    keep_held(session, code < 0 ? newer : old);
    return MIN(code, 0);
}

void session_init(struct session *session, struct cluster *cluster)
{
    *session = (struct session){
        .caller = {.registers = cluster->registers, .refresh = refresh, .timeout_ms = OPERATION_TIMEOUT_MS},
        .cluster = cluster,
    };
    use_catalog(session, cluster_catalog(cluster), NULL);
}

void session_release(struct session *session)
{
    catalog_drop(session->catalog);
    for (size_t i = 0; i < session->earlier.count; i++)
        catalog_drop(session->earlier.items[i]);
    free((void *)session->earlier.items);
    *session = (struct session){0};
}

int session_confirm(struct session *session, struct error *err)
{
    const struct catalog *before = session->catalog;
    int code = register_confirm_revision(&session->caller, err);

    return code < 0 ? code : session->catalog != before;
}

int session_select_bucket(struct session *session, struct slice name, struct error *err)
{
    session->bucket = catalog_bucket(session->catalog, name);
    if (session->bucket)
        return 0;
    if (session_confirm(session, err) < 0)
        return err->code;
    session->bucket = catalog_bucket(session->catalog, name);
    return session->bucket ? 0 : no_such_bucket(name, err);
}
