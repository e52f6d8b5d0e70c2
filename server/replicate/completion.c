/* completion.c - A key waits only for keys of a lower rank, or for older versions of its own rank. So no two
 * wait for each other. */
#include "server/replicate/completion.h"

/* Two nodes' clocks order a file and its marker. */
#define CLOCK_SLACK_US (2 * SECOND_MS * 1000)
/* A tool that copies a folder sends the small marker long before the shards. The bound is for folders that
 * are written without end, and is below the lag that raises an alert. */
#define COPY_SLACK_US (10 * MINUTE_MS * 1000)
/* Of one marker. Pruning deletes all files, so some of them are enough to notice it. */
#define AWAITED_BYTES_MAX (16 * KIB)

enum rank {
    RANK_DATA,
    RANK_MARKER,   /* what a trainer or a table writer writes last */
    RANK_MANIFEST, /* of `tarn archive`, which moves files into place even after it */
};

static const char *const markers[] = {
    ".metadata",
    "metadata.json",
    "trainer_state.json",
    "latest",
    "latest_checkpointed_iteration.txt",
    "_CHECKPOINT_METADATA",
    "_METADATA",
    "commit_success.txt",
    "_SUCCESS",
    "index.json",
};

/* Also gives the folder for which the key speaks. */
static enum rank rank_of(struct slice key, struct slice *folder)
{
    size_t size = key.size;

    while (size > 0 && key.data[size - 1] != '/')
        size--;
    struct slice name = slice_skip(key, size);
    *folder = slice_take(key, size);
    if (slice_ends_with(key, SLICE("/.tarn/manifest.json"))) {
        folder->size -= SLICE(".tarn/").size;
        return RANK_MANIFEST;
    }
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        if (slice_is(name, markers[i]))
            return RANK_MARKER;
    return slice_ends_with(name, SLICE(".index.json")) ? RANK_MARKER : RANK_DATA;
}

/* It names one checkpoint among many, so it does not wait for the next, nor miss one that is pruned. */
static bool is_pointer(struct slice name)
{
    return slice_starts_with(name, SLICE("latest"));
}

/* The data below this order goes first. */
static uint64_t data_horizon(const struct route *route, struct slice name, enum rank rank, uint64_t order)
{
    if (rank == RANK_MANIFEST)
        return UINT64_MAX;
    if (is_pointer(name))
        return order + CLOCK_SLACK_US;
    return MAX(order + COPY_SLACK_US, (uint64_t)route->replication.set_ms * 1000);
}

struct search {
    uint64_t before_order;
    enum replication_status found; /* PENDING, FAILED or NONE */
    uint64_t order;                /* of that version */
};

static int find_unsent(void *context, const struct object_info *version, enum replication_status status,
                       struct error *err)
{
    struct search *search = context;
    bool has_failed = status == REPLICATION_FAILED && version->is_latest && !version->delete_marker;

    (void)err;
    if (version->order >= search->before_order || (status != REPLICATION_PENDING && !has_failed))
        return 1;
    search->found = status;
    search->order = version->order;
    return 0;
}

/* Returns 1 if a file is pending. A key that is FAILED has no mark, so only `all_keys` looks for those. */
static int search_folder(struct route *route, struct slice key, uint64_t order, bool all_keys,
                         struct buffer *awaited, struct error *err)
{
    struct slice folder, name, unused;
    enum rank rank = rank_of(key, &folder);
    struct record row;
    bool waits = false;
    int more = 0;

    if (rank == RANK_DATA)
        return 0;
    uint64_t horizon = data_horizon(route, slice_skip(key, folder.size), rank, order);
    /* `tarn archive` deletes files of its own after the manifest, and prunes the manifest first. */
    bool collects = awaited && rank == RANK_MARKER && !is_pointer(slice_skip(key, folder.size));
    struct register_scan *scan = route_scan(route, folder, SLICE(""), !all_keys && route_is_surveyed(route));
    while (more >= 0 && (!waits || (collects && awaited->size < AWAITED_BYTES_MAX)) &&
           (more = register_scan_next(scan, &name, &row, err)) > 0) {
        enum rank other = rank_of(name, &unused);
        struct search search = {.before_order = other > rank ? 0 : other == rank ? order : horizon};

        more = *route->stopped ? job_error_stopping(err)
                               : replication_walk(&route->session, &route->replication, name, &row,
                                                  find_unsent, &search, err);
        if (search.found == REPLICATION_FAILED && all_keys)
            more = error_set(err, ERR_INVALID,
                             "it waits for '%.*s', which is FAILED; see 'tarn replication verify'",
                             SLICE_ARGS(slice_take(name, ERROR_MESSAGE_BYTES / 3)));
        waits |= search.found == REPLICATION_PENDING;
        if (collects && search.found == REPLICATION_PENDING && search.order < order &&
            !slice_contains(name, SLICE("\0"))) {
            buffer_add(awaited, name);
            buffer_add_byte(awaited, 0);
        }
    }
    register_scan_free(scan);
    return more < 0 ? more : waits;
}

int completion_must_wait(struct route *route, struct slice key, uint64_t order, struct awaited *awaited,
                         struct error *err)
{
    if (awaited->order == order)
        return search_folder(route, key, order, false, NULL, err);
    awaited->names.size = 0;
    int waits = search_folder(route, key, order, false, &awaited->names, err);
    awaited->order = waits < 0 ? 0 : order;
    return waits;
}

int completion_confirm(struct route *route, struct slice key, uint64_t order, const struct awaited *awaited,
                       struct error *err)
{
    struct slice rest = buffer_slice(&awaited->names), name;
    int waits = search_folder(route, key, order, true, NULL, err);

    while (waits == 0 && slice_cut(rest, 0, &name, &rest)) {
        SCOPED(arena) arena = {0};
        struct record_key file = {route->session.bucket->id, RECORD_OBJECT, name};
        struct far_object there = {0};
        struct record row;

        if (register_read(&route->session.caller, &file, 0, &arena, &row, err) < 0 ||
            (!row.exists &&
             route->far->look(route->site, route_far_name(route, name, SLICE("")), &arena, &there, err) < 0))
            return err->code;
        if (!row.exists && !there.exists)
            return COMPLETION_TORN;
    }
    return waits > 0 ? COMPLETION_WAITS : waits;
}
