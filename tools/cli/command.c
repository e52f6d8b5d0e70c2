#include "tools/cli/command.h"

#include "tools/cli/output.h"

int command_misused(struct invocation *invocation, const struct error *err)
{
    invocation->status = EXIT_USAGE;
    return err->code;
}

int command_show_admin(struct invocation *invocation, const char *method, const char *path,
                       const struct client_pair *query, const json_t *body,
                       void (*print)(const json_t *reply), struct error *err)
{
    json_auto_t *reply = NULL;

    if (client_admin(invocation->client, method, path, query, body, &reply, err) < 0)
        return err->code;
    (invocation->json ? output_json : print)(reply);
    return 0;
}
