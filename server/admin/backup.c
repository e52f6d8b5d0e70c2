/* backup.c - copies every record into a file on this node. A backup holds records, not stores. */
#include <string.h>

#include "server/admin/backup_file.h"
#include "server/admin/backup_step.h"
#include "server/admin/call.h"
#include "tarn/base/clock.h"
#include "tarn/base/text.h"
#include "tarn/members.h"

#define SCAN_ROWS 1000
#define REREADS_MAX 20

struct backup {
    struct session *session;
    struct backup_file file;
    int64_t until_ms;
    /* The first key that is not saved yet. */
    uint64_t bucket, kind;
    struct buffer name;
    uint64_t records;
};

static void backup_release(struct backup *backup)
{
    backup_file_release(&backup->file);
    buffer_release(&backup->name);
}

static int fetch_pages(struct backup *backup, struct saved_record *saved, struct arena *arena,
                       struct error *err)
{
    saved->pages = ARENA_ARRAY(arena, struct page, saved->record.page_count + 1);
    for (size_t i = 0; i < saved->record.page_count; i++) {
        saved->pages[i].id = saved->record.page_ids[i];
        if (register_read_page(&backup->session->caller, &saved->key, saved->pages[i].id, arena,
                               &saved->pages[i].bytes, err) < 0)
            return err->code;
    }
    return 0;
}

static int save(struct backup *backup, struct saved_record saved, struct error *err)
{
    SCOPED(arena) arena = {0};

    for (int rereads = 0; saved.record.exists && fetch_pages(backup, &saved, &arena, err) < 0; rereads++) {
        if (err->code != ERR_NOT_FOUND || rereads == REREADS_MAX)
            return error_wrap(err, "cannot read the record '%.*s'", SLICE_ARGS(saved.key.name));
        arena_release(&arena);
        if (register_read(&backup->session->caller, &saved.key, 0, &arena, &saved.record, err) < 0)
            return err->code;
    }
    if (!saved.record.exists)
        return 0;
    if (saved.record.has_unknown_critical)
        return error_set(err, ERR_UNSUPPORTED,
                         "some records were written by a newer tarn: back up through that");
    backup->records++;
    return backup_file_write(&backup->file, &saved, err);
}

/* 1 if the time ran out first. */
static int save_range(struct backup *backup, struct error *err)
{
    struct saved_record saved = {.key = {backup->bucket, (enum record_kind)backup->kind}};
    struct scan_range range = {.bucket = saved.key.bucket,
                               .kind = saved.key.kind,
                               .from = buffer_slice(&backup->name),
                               .expected = SCAN_ROWS};
    struct register_scan *scan = register_scan_new(&backup->session->caller, &range);
    int code;

    while ((code = register_scan_next(scan, &saved.key.name, &saved.record, err)) == 1 &&
           (code = save(backup, saved, err)) == 0)
        if (clock_monotonic_ms() >= backup->until_ms) {
            backup->name.size = 0;
            buffer_add(&backup->name, saved.key.name);
            buffer_add_byte(&backup->name, 0);
            code = 1;
            break;
        }
    register_scan_free(scan);
    return code;
}

/* Buckets go by id, so one that is made meanwhile comes last. False after that. */
static bool seek_bucket(struct backup *backup)
{
    const struct catalog *catalog = backup->session->catalog;
    uint64_t from = backup->bucket + (backup->kind > RECORD_PART), first = UINT64_MAX;

    for (size_t i = 0; i < catalog->buckets.count; i++)
        if (catalog->buckets.items[i]->id >= from)
            first = MIN(first, catalog->buckets.items[i]->id);
    if (first != backup->bucket) {
        backup->bucket = first;
        backup->kind = RECORD_OBJECT;
        backup->name.size = 0;
    }
    return first != UINT64_MAX;
}

/* 1 if there is more. */
static int save_some(struct backup *backup, struct error *err)
{
    while (seek_bucket(backup)) {
        int code = save_range(backup, err);

        if (code != 0)
            return code;
        backup->kind++;
        backup->name.size = 0;
        if (clock_monotonic_ms() >= backup->until_ms)
            return 1;
    }
    return 0;
}

static int finish(struct backup *backup, struct error *err)
{
    struct backup_ending ending = {.records = backup->records, .made_ms = clock_wall_ms()};
    SCOPED(buffer) catalog = {0};
    bool is_own = false;
    struct slice secret = cluster_export_secret(backup->session->cluster, &is_own);

    if (is_own)
        ending.own_secret = secret;
    cluster_export_catalog(backup->session->catalog, &catalog);
    backup_drive_key_save(backup->session, &backup->file.secrets);
    return backup_file_finish(&backup->file, buffer_slice(&catalog), &ending, err);
}

static int end_backup_step(struct admin_call *call, struct backup *backup, bool more, struct error *err)
{
    SCOPED(buffer) name = {0};

    if ((more ? backup_file_flush(&backup->file, err) : finish(backup, err)) < 0)
        return err->code;
    json_object_set_new(call->reply, "secret",
                        json_string(backup->file.secrets.of[BACKUP_CLUSTER_SECRET].size > 0
                                        ? "TARN_CLUSTER_SECRET"
                                        : "TARN_SECRET_KEY"));
    json_object_set_new(call->reply, "records", json_count(backup->records));
    json_object_set_new(call->reply, "bytes", json_count(backup->file.offset));
    text_add_hex(&name, buffer_slice(&backup->name));
    if (more)
        json_object_set_new(call->reply, "next",
                            json_pack("{ss so so so so ss}", "file", backup->file.path, "offset",
                                      json_count(backup->file.offset), "records", json_count(backup->records),
                                      "bucket", json_count(backup->bucket), "kind", json_count(backup->kind),
                                      "name", buffer_string(&name)));
    return 0;
}

int admin_backup(struct admin_call *call, struct error *err)
{
    SCOPED(backup)
    backup = {.session = call->session,
              .file.secrets = step_secrets(call),
              .bucket = step_count(call, "bucket"),
              .kind = step_count(call, "kind"),
              .records = step_count(call, "records")};
    const char *path;

    if (step_read_path(call, &path, err) < 0)
        return err->code;
    if (!text_decode_hex(slice_from(json_text_of(call->body, "name")), &backup.name))
        return error_set(err, ERR_INVALID, "'name' must be as the last step gave it");
    int code = backup_file_append_at(&backup.file, path, step_count(call, "offset"), err);
    backup.until_ms = clock_monotonic_ms() + STEP_MS;
    if (code == 0)
        code = save_some(&backup, err);
    return admin_explain(code < 0 ? code : end_backup_step(call, &backup, code == 1, err), err);
}
