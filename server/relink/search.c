/* search.c - reads every header on every drive, and then the table of every contiguous blob. It notes only
 * what may hold bytes that are wanted. */
#include "server/relink/search.h"

#include <stdlib.h>
#include <string.h>

#include "server/blob/probe.h"
#include "server/gc/drive_page.h"
#include "tarn/base/log.h"

#define LIST_ATTEMPTS_MAX 3
#define LIST_PAUSE_MS 500

/* ---- Headers ---- */

struct drive_search {
    struct relink_pass *pass;
    uint32_t drive;
};

static int note_page(struct relink_pass *pass, const struct shard_page *page, struct shard_location at,
                     struct error *err)
{
    for (size_t i = 0; i < page->shards.count; i++) {
        const struct shard_header *header = &page->shards.items[i].header;

        if (page->shards.items[i].writing || header->unknown.critical || header->layout.unknown.critical ||
            header->owner.unknown.critical)
            continue;
        int wanted =
            header->layout.contiguous ? 1 : findings_is_wanted(&pass->findings, header->layout.id, err);
        at.offset = page->shards.items[i].offset;
        if (wanted < 0 ||
            (wanted && findings_add_shard(&pass->findings, &(struct found_shard){*header, at}, err) < 0))
            return err->code;
    }
    pass_count(pass, RELINK_SHARDS, page->shards.count);
    return pass_check(pass, err);
}

static void search_drive(void *argument)
{
    struct drive_search search = *(struct drive_search *)argument;
    struct relink_pass *pass = search.pass;
    struct shard_location at = {.drive = search.drive};
    struct error err;

    for (unsigned failures = 0; failures < LIST_ATTEMPTS_MAX;) {
        SCOPED(drive_page) page = {0};
        int found = drive_page_read(&page, pass->context->cluster, &at, &err);

        if (found == 0)
            return;
        failures = found < 0 ? failures + 1 : 0;
        if (found < 0 && scheduler_pause(pass->context->scheduler, LIST_PAUSE_MS))
            continue;
        if (note_page(pass, &page.listed, at, &err) < 0) {
            pass_fail(pass, &err);
            return;
        }
        drive_page_pass(&page, &at);
    }
    log_warning("drive %u cannot be searched for the bytes of recovered records: %s", at.drive, err.message);
    pass_count(pass, RELINK_UNHEARD, 1);
}

static int list_drives(struct relink_pass *pass, struct error *err)
{
    struct cluster *cluster = pass->context->cluster;
    const struct catalog *catalog = cluster_catalog(cluster);
    SCOPED(arena) arena = {0};

    for (size_t i = 0; i < catalog->drives.count; i++) {
        struct drive_search *search = ARENA_NEW(&arena, struct drive_search);
        struct drive_status drive = {0};

        *search = (struct drive_search){pass, catalog->drives.items[i].id};
        if (cluster_drive_status(cluster, search->drive, &drive) && drive.online)
            task_group_start(&pass->tasks, TASK_STEADY, search_drive, search);
        else
            pass_count(pass, RELINK_UNHEARD, 1);
    }
    catalog_drop(catalog);
    return pass_await_tasks(pass, err);
}

/* ---- Blobs ---- */

/* A rebuild leaves two shards with one index: the first may have rotted, and the second be unfinished. */
static bool gives_way(struct session *session, const struct blob *blob, uint32_t index)
{
    struct error ignored;

    return blob->shards[index].drive == 0 || blob_verify_shard(session, blob, index, &ignored) < 0;
}

int search_assemble(struct relink_pass *pass, struct session *session, const uint8_t blob_id[16],
                    struct arena *arena, struct found_blob *out, struct error *err)
{
    struct found_shards found;
    struct blob_probe probe;

    if (findings_read_shards(&pass->findings, slice_of(blob_id, sizeof out->blob.layout.id), arena, &found,
                             err) < 0)
        return err->code;
    if (found.count == 0 || found.count < found.items[0].header.layout.k)
        return 0;
    *out = (struct found_blob){.blob.layout = found.items[0].header.layout,
                               .owner = found.items[0].header.owner,
                               .expiry_us = UINT64_MAX};
    out->blob.shards = ARENA_ARRAY(arena, struct shard_location, blob_width(&out->blob));
    for (const struct found_shard *shard = found.items; shard < found.items + found.count; shard++) {
        if (shard->header.index < blob_width(&out->blob) &&
            gives_way(session, &out->blob, shard->header.index))
            out->blob.shards[shard->header.index] = shard->place;
        if (shard->header.owner.has_extent)
            out->owner = shard->header.owner;
        out->expiry_us = MIN(out->expiry_us, shard->header.expiry_us);
    }
    if (blob_probe(session, &out->blob, &probe, err) < 0)
        return err->code;
    for (uint32_t rest = probe.gone; rest != 0; rest &= rest - 1)
        out->blob.shards[mask_first(rest)] = (struct shard_location){0};
    if (mask_count(probe.intact) >= out->blob.layout.k)
        return 1;
    pass_count(pass, RELINK_UNHEARD, mask_count(probe.gone) <= out->blob.layout.m);
    return 0;
}

/* ---- Tables ---- */

struct table_search {
    struct relink_pass *pass;
    uint8_t blob_id[16];
};

static int read_table(const struct table_search *search, struct error *err)
{
    struct findings *findings = &search->pass->findings;
    SCOPED(arena) arena = {0};
    SCOPED(session) session;
    struct extent_members members;
    struct found_blob found;

    session_init(&session, search->pass->context->cluster);
    int is_there = search_assemble(search->pass, &session, search->blob_id, &arena, &found, err);
    if (is_there <= 0)
        return is_there;
    /* A crash may have cut its writing short. */
    if (members_read(&session, &found.blob, &arena, &members, err) < 0)
        return err->code == ERR_CORRUPT ? 0 : err->code;
    for (size_t i = 0; i < members.count; i++) {
        struct found_member member = {.member = members.items[i]};
        int wanted = findings_is_wanted(findings, member.member.origin, err);

        memcpy(member.blob_id, search->blob_id, sizeof member.blob_id);
        if (wanted < 0 || (wanted && findings_add_member(findings, &member, err) < 0))
            return err->code;
    }
    return 0;
}

static void search_table(void *argument)
{
    struct table_search *search = argument;
    struct error err;

    if (read_table(search, &err) < 0)
        pass_fail(search->pass, &err);
    free(search);
}

static int start_table(void *pass, const uint8_t blob_id[16], struct error *err)
{
    struct table_search *search = NEW(struct table_search);

    search->pass = pass;
    memcpy(search->blob_id, blob_id, sizeof search->blob_id);
    if (!task_group_start(&search->pass->tasks, TASK_STEADY, search_table, search))
        free(search);
    return pass_check(pass, err);
}

int drives_search(struct relink_pass *pass, struct error *err)
{
    if (list_drives(pass, err) < 0)
        return err->code;
    if (findings_each_table(&pass->findings, start_table, pass, err) < 0)
        pass_fail(pass, err);
    return pass_await_tasks(pass, err);
}
