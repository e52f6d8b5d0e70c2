/* call.h - one call of the admin API, which takes and gives JSON. */
#ifndef TARN_ADMIN_CALL_H
#define TARN_ADMIN_CALL_H

#include "tarn/admin.h"
#include "tarn/base/json.h"

struct admin_call {
    struct admin *admin;
    struct session *session; /* its catalog is confirmed, unless the route also serves without a quorum */
    struct arena *arena;
    const struct query *query;
    const json_t *body; /* an object; empty if nothing was sent */
    json_t *reply;      /* an empty object, to be filled */
};

typedef int admin_handler(struct admin_call *call, struct error *err);

admin_handler admin_status, admin_traffic;
admin_handler admin_list_keys, admin_create_key, admin_rotate_key, admin_revoke_key;
admin_handler admin_allow_key, admin_disallow_key;
admin_handler admin_list_buckets, admin_show_bucket, admin_set_bucket;

/* ERR_INVALID if the body has a member that is not among `names`, which ends with NULL. */
int admin_check_members(const struct admin_call *call, const char *const *names,
                        struct error *err) MUST_CHECK;

json_t *admin_profile_json(struct profile profile);
json_t *admin_tolerance_json(struct tolerance tolerance);

#endif
