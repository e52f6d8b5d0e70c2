/* backups.c - each call does one step of a backup or a restore, and gives "next", the body of the call after
 * it. */
#include "server/admin/call.h"
#include "tarn/backup.h"
#include "tarn/base/text.h"

static int read_path(const struct admin_call *call, const char **path, struct error *err)
{
    *path = json_text_of(call->body, "file");
    return (*path)[0] == '/' ? 0 : error_set(err, ERR_INVALID, "give the file's absolute path on the node");
}

static uint64_t count_of(const struct admin_call *call, const char *name)
{
    return (uint64_t)json_integer_of(call->body, name);
}

static void backup_cursor_release(struct backup_cursor *at)
{
    buffer_release(&at->name);
}

int admin_backup(struct admin_call *call, struct error *err)
{
    SCOPED(backup_cursor)
    at = {.offset = count_of(call, "offset"),
          .records = count_of(call, "records"),
          .bucket = count_of(call, "bucket"),
          .kind = count_of(call, "kind")};
    SCOPED(buffer) name = {0};

    if (read_path(call, &at.path, err) < 0)
        return err->code;
    if (!text_decode_hex(slice_from(json_text_of(call->body, "name")), &at.name))
        return error_set(err, ERR_INVALID, "'name' must be as the last step gave it");

    int more = backup_step(call->session, slice_from(call->admin->root_secret), &at, err);
    if (more < 0)
        return admin_explain(more, err);
    json_object_set_new(call->reply, "secret", json_string(backup_secret_name(call->admin->cluster)));
    json_object_set_new(call->reply, "records", json_count(at.records));
    json_object_set_new(call->reply, "bytes", json_count(at.offset));
    text_add_hex(&name, buffer_slice(&at.name));
    if (more)
        json_object_set_new(call->reply, "next",
                            json_pack("{ss so so so so ss}", "file", at.path, "offset", json_count(at.offset),
                                      "records", json_count(at.records), "bucket", json_count(at.bucket),
                                      "kind", json_count(at.kind), "name", buffer_string(&name)));
    return 0;
}

int admin_restore(struct admin_call *call, struct error *err)
{
    struct restore_cursor at = {.offset = count_of(call, "offset"),
                                .restored = count_of(call, "restored"),
                                .kept = count_of(call, "kept"),
                                .era = count_of(call, "era")};

    if (read_path(call, &at.path, err) < 0)
        return err->code;

    int more = restore_step(call->session, slice_from(call->admin->root_secret), &at, err);
    if (more < 0)
        return admin_explain(more, err);
    json_object_set_new(call->reply, "records", json_count(at.records));
    json_object_set_new(call->reply, "restored", json_count(at.restored));
    json_object_set_new(call->reply, "kept", json_count(at.kept));
    json_object_set_new(call->reply, "bytes", json_count(at.offset));
    if (more)
        json_object_set_new(call->reply, "next",
                            json_pack("{ss so so so so}", "file", at.path, "offset", json_count(at.offset),
                                      "restored", json_count(at.restored), "kept", json_count(at.kept), "era",
                                      json_count(at.era)));
    return 0;
}
