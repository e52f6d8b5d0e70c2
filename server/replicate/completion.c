/* completion.c - A key waits only for keys of a lower rank, or for older versions of its own rank. So no two
 * wait for each other. */
#include "server/replicate/completion.h"

/* Two nodes' clocks order a file and its marker. */
#define CLOCK_SLACK_US (2 * SECOND_MS * 1000)
/* A tool that copies a folder sends the small marker long before the shards. The bound is for folders that
 * are written without end, and is below the lag that raises an alert. */
#define COPY_SLACK_US (10 * MINUTE_MS * 1000)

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

/* The data below this order goes first. A pointer such as `latest` names one checkpoint among many, so it
 * does not wait for the next. */
static uint64_t data_horizon(const struct route *route, struct slice name, enum rank rank, uint64_t order)
{
    if (rank == RANK_MANIFEST)
        return UINT64_MAX;
    if (slice_starts_with(name, SLICE("latest")))
        return order + CLOCK_SLACK_US;
    return MAX(order + COPY_SLACK_US, (uint64_t)route->replication.set_ms * 1000);
}

struct search {
    uint64_t before_order;
    bool found;
};

static int find_unsent(void *context, const struct object_info *version, enum replication_status status,
                       struct error *err)
{
    struct search *search = context;

    (void)err;
    search->found = status == REPLICATION_PENDING && version->order < search->before_order;
    return !search->found;
}

int completion_must_wait(struct route *route, struct slice key, uint64_t order, struct error *err)
{
    struct slice folder, name, unused;
    enum rank rank = rank_of(key, &folder);
    struct search search = {0};
    struct record row;
    int more = 0;

    if (rank == RANK_DATA)
        return 0;
    uint64_t horizon = data_horizon(route, slice_skip(key, folder.size), rank, order);
    struct register_scan *scan = route_scan(route, folder, SLICE(""), route_is_surveyed(route));
    while (more >= 0 && !search.found && (more = register_scan_next(scan, &name, &row, err)) > 0) {
        enum rank other = rank_of(name, &unused);

        search.before_order = other > rank ? 0 : other == rank ? order : horizon;
        more = replication_walk(&route->session, &route->replication, name, &row, find_unsent, &search, err);
    }
    register_scan_free(scan);
    return more < 0 ? more : search.found;
}
