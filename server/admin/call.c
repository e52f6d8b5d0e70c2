#include "server/admin/call.h"

int admin_explain(int code, struct error *err)
{
    if (code == ERR_NOT_FOUND || code == ERR_EXISTS || code == ERR_IO || code == ERR_CORRUPT ||
        code == ERR_DENIED || code == ERR_TOO_LARGE || code == ERR_NO_SPACE) {
        err->reason = 0;
        return err->code = ERR_CONFLICT;
    }
    return MIN(code, 0);
}

json_t *admin_profile_json(struct profile profile)
{
    return json_sprintf("%u+%u", profile.k, profile.m);
}

json_t *admin_tolerance_json(struct tolerance tolerance)
{
    return json_pack("{si si si si}", "racks", tolerance.racks, "nodes", tolerance.nodes, "drives",
                     tolerance.drives, "stores", tolerance.stores);
}
