/* service.c - the node's set of drives, and the routing of shard calls to them. */
#include <stdlib.h>

#include "server/drive/calls.h"

struct drive_route {
    struct drives *drives;
    volume_handler *serve;
};

static const struct {
    enum shard_method method;
    volume_handler *serve;
} single_drive_calls[] = {
    {SHARD_WRITE, serve_write}, {SHARD_ABANDON, serve_abandon},   {SHARD_READ, serve_read},
    {SHARD_LIST, serve_list},   {SHARD_SEGMENTS, serve_segments},
};

struct drives {
    struct mutex lock;
    struct map by_id;
    struct drive_route routes[COUNT_OF(single_drive_calls)];
};

void drives_attach(struct drives *drives, uint32_t drive_id, struct drive *drive)
{
    LOCK_SCOPE(&drives->lock);

    map_put(&drives->by_id, slice_of(&drive_id, sizeof drive_id), drive);
}

struct drive *drives_find(struct drives *drives, uint32_t drive_id)
{
    LOCK_SCOPE(&drives->lock);

    return map_get(&drives->by_id, slice_of(&drive_id, sizeof drive_id));
}

static int find_drive(struct drives *drives, uint32_t drive_id, struct drive **out, struct error *err)
{
    *out = drives_find(drives, drive_id);
    return *out ? 0 : error_set(err, ERR_UNAVAILABLE, "it is offline: this node has not found it");
}

static int find_volume(struct drives *drives, uint32_t drive_id, struct volume **out, struct error *err)
{
    struct drive *drive = NULL;

    return find_drive(drives, drive_id, &drive, err) < 0 ? err->code : drive_volume(drive, out, err);
}

static int handle_probe(void *context, const struct peer_request *request, struct peer_reply *reply,
                        struct error *err)
{
    SCOPED(arena) arena = {0};
    struct drive *drive = NULL;
    struct shard_call call;

    (void)reply;
    if (schema_decode(&shard_call_schema, request->head, &arena, &call, err) < 0 ||
        find_drive(context, call.location.drive, &drive, err) < 0)
        return err->code;
    return drive_check_moving(drive, err);
}

static int handle_single_drive(void *context, const struct peer_request *request, struct peer_reply *reply,
                               struct error *err)
{
    const struct drive_route *route = context;
    SCOPED(arena) arena = {0};
    struct volume *volume = NULL;
    struct shard_call call;
    int result = 0;

    if (schema_decode(&shard_call_schema, request->head, &arena, &call, err) < 0)
        return err->code;
    if (find_volume(route->drives, call.location.drive, &volume, err) < 0 ||
        route->serve(volume, &call, request, reply, err) < 0)
        result = error_wrap(err, "drive %u", call.location.drive);
    volume_unref(volume);
    return result;
}

static bool is_first_on_its_drive(const struct shard_ref *shards, size_t position)
{
    for (size_t i = 0; i < position; i++)
        if (shards[i].location.drive == shards[position].location.drive)
            return false;
    return true;
}

static int handle_delete(void *context, const struct peer_request *request, struct peer_reply *reply,
                         struct error *err)
{
    SCOPED(arena) arena = {0};
    struct shard_call call;

    if (schema_decode(&shard_call_schema, request->head, &arena, &call, err) < 0)
        return err->code;

    const struct shard_ref *shards = call.shards.items;
    size_t count = call.shards.count;
    enum shard_fate *fates = ARENA_ARRAY(&arena, enum shard_fate, count);
    struct shard_deletion **deletions = ARENA_ARRAY(&arena, struct shard_deletion *, count);

    for (size_t i = 0; i < count; i++) {
        uint32_t drive_id = shards[i].location.drive;
        struct volume *volume = NULL;
        struct error offline;

        fates[i] = SHARD_REMAINS;
        if (is_first_on_its_drive(shards, i) && find_volume(context, drive_id, &volume, &offline) == 0)
            deletions[i] = deletion_start(volume, drive_id, shards, count, request->deadline_ms);
        volume_unref(volume);
    }
    for (size_t i = 0; i < count; i++)
        if (deletions[i])
            deletion_finish(deletions[i], fates);
    shard_reply_fates(fates, count, &reply->head);
    return 0;
}

struct drives *drives_new(struct peers *peers)
{
    struct drives *drives = NEW(struct drives);

    for (size_t i = 0; i < COUNT_OF(single_drive_calls); i++) {
        drives->routes[i] = (struct drive_route){drives, single_drive_calls[i].serve};
        peers_handle(peers, (uint8_t)single_drive_calls[i].method, handle_single_drive, &drives->routes[i]);
    }
    peers_handle(peers, SHARD_DELETE, handle_delete, drives);
    peers_handle(peers, SHARD_PROBE, handle_probe, drives);
    return drives;
}

void drives_free(struct drives *drives)
{
    if (!drives)
        return;
    map_release(&drives->by_id);
    free(drives);
}
