/* admin.c - calls of tarn's own admin API. */
#include <stdlib.h>

#include "tools/client/request.h"

static int call_admin(struct client *client, struct client_request request, const char *path,
                      const json_t *body, json_t **reply, struct error *err)
{
    SCOPED(buffer) full_path = {0};
    SCOPED(buffer) answer = {0};
    char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;

    buffer_printf(&full_path, "/-/admin/v1/%s", path);
    request.object.key = buffer_slice(&full_path);
    request.body = slice_from(text);
    int code = client_send(client, &request, &answer, err);
    free(text);
    if (code < 0)
        return code;
    *reply = json_loadb(buffer_string(&answer), answer.size, JSON_ALLOW_NUL, NULL);
    return *reply
               ? 0
               : error_set(err, ERR_INVALID, "the endpoint did not answer with JSON: is it a tarn server?");
}

int client_admin(struct client *client, const char *method, const char *path, const struct client_pair *query,
                 const json_t *body, json_t **reply, struct error *err)
{
    return call_admin(client, (struct client_request){.method = method, .query = query}, path, body, reply,
                      err);
}

int client_admin_long(struct client *client, const char *path, const json_t *body, json_t **reply,
                      struct error *err)
{
    return call_admin(client, (struct client_request){.method = "POST", .takes_long = true}, path, body,
                      reply, err);
}
