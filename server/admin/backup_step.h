/* backup_step.h - each call of a backup or a restore does a short step and returns "next", the body of the
 * call after it, so the node keeps no state between them. */
#ifndef TARN_ADMIN_BACKUP_STEP_H
#define TARN_ADMIN_BACKUP_STEP_H

#include "server/admin/backup_key.h"
#include "server/admin/call.h"
#include "tarn/base/clock.h"

#define STEP_MS (2 * SECOND_MS)

static inline int step_read_path(const struct admin_call *call, const char **path, struct error *err)
{
    *path = json_text_of(call->body, "file");
    return (*path)[0] == '/' ? 0 : error_set(err, ERR_INVALID, "give the file's absolute path on the node");
}

static inline struct backup_secrets step_secrets(const struct admin_call *call)
{
    return backup_secrets_of(call->admin->cluster, slice_from(call->admin->root_secret), call->arena);
}

static inline uint64_t step_count(const struct admin_call *call, const char *name)
{
    return (uint64_t)json_integer_of(call->body, name);
}

#endif
