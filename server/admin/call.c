#include "server/admin/call.h"

int admin_check_members(const struct admin_call *call, const char *const *names, struct error *err)
{
    const char *unknown = json_unknown_member(call->body, names);

    return unknown ? error_set(err, ERR_INVALID, "this server does not know the setting '%s'", unknown) : 0;
}

json_t *admin_profile_json(struct profile profile)
{
    return json_sprintf("%u+%u", profile.k, profile.m);
}

json_t *admin_tolerance_json(struct tolerance tolerance)
{
    return json_pack("{si si si}", "nodes", tolerance.nodes, "drives", tolerance.drives, "stores",
                     tolerance.stores);
}
