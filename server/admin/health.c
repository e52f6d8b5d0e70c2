/* health.c - what load balancers and service managers ask. */
#include "server/admin/public.h"

#define IN_REACH_PERCENT_MIN 75

void health_serve_live(struct admin *admin, const struct s3_admin_request *request)
{
    (void)admin;
    http_reply_text(request->http, 200, "text/plain", SLICE("live\n"));
}

static bool most_are_in_reach(const struct catalog *catalog, const struct cluster_status *status)
{
    size_t drives = 0, stores = 0;

    for (size_t i = 0; i < catalog->drives.count; i++)
        drives += status->drives[i].online;
    for (size_t i = 0; i < catalog->stores.count; i++)
        stores += status->stores[i].online;
    return 100 * drives >= IN_REACH_PERCENT_MIN * catalog->drives.count &&
           100 * stores >= IN_REACH_PERCENT_MIN * catalog->stores.count;
}

/* What ails the whole cluster makes every node answer alike, and a load balancer would then stop all service.
 * So a full cluster is ready, and so is one in which only a small part of the data may be out of reach, as
 * with five dead drives of a thousand. A node that has just started waits until it has seen all of it. */
void health_serve_ready(struct admin *admin, const struct s3_admin_request *request)
{
    const struct catalog *catalog = request->session->catalog;
    struct cluster_status status;

    cluster_status(admin->cluster, catalog, &request->http->arena, &status);
    if (status.readable)
        admin->has_been_ready = true;
    if (status.readable || (admin->has_been_ready && most_are_in_reach(catalog, &status)))
        http_reply_text(request->http, 200, "text/plain", SLICE("ready\n"));
    else
        http_reply_text(request->http, 503, "text/plain",
                        SLICE("too many nodes, drives or stores are out of reach; see 'tarn status'\n"));
}
