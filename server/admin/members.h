/* members.h - the admin calls that change the cluster's members, and that recover from disasters. */
#ifndef TARN_ADMIN_MEMBERS_H
#define TARN_ADMIN_MEMBERS_H

#include "server/admin/call.h"

admin_handler admin_add_nodes, admin_add_device, admin_drain_member, admin_remove_member;
admin_handler admin_member_progress;
admin_handler admin_partitions, admin_reform, admin_resume_reclaim, admin_reseed;
admin_handler admin_backup, admin_restore;

/* Refuses to remove a member whose drives may hold shards that a recovery has yet to find. */
int admin_check_unnamed_data(const struct admin_call *call, uint32_t member, struct error *err) MUST_CHECK;

/* Passes `code` on, after giving an error about a member or a folder a code whose message reaches the caller.
 */
int admin_explain(int code, struct error *err);

#endif
