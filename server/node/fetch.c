/* fetch.c - how a node that is behind gets another's catalog: only the entries that it lacks, a page at a
 * time.
 *
 * The callee keeps no state. Each reply takes the caller from the revision that it names to the callee's
 * present one: by the entries that the history lists, or else by a list of every entry's hash. The caller
 * asks again, for the entries that it knows only by their hashes, until none is left. So the catalog may go
 * on changing meanwhile, and the head's digest proves the result. */
#include <inttypes.h>
#include <string.h>

#include "server/node/current.h"
#include "server/node/etcd_poll.h"
#include "server/node/fetch.h"
#include "server/node/state.h"
#include "tarn/base/log.h"

#define CALL_TIMEOUT_MS (3 * SECOND_MS)
#define IDLE_MS (60 * SECOND_MS)
/* A reply is at most this, one more entry, and the list of hashes: under 2 MiB for 20,000 entries. */
#define PAGE_BYTES MIB
#define WANTED_MAX 512

enum {
    REQUEST_REVISION = 1,
    REQUEST_CHANGE_ID = 2,
    REQUEST_WANTED = 3,
};

/* Each name is followed by one of the three fields after it. */
enum {
    REPLY_REVISION = 1,
    REPLY_LISTS_ALL = 2,
    REPLY_NAME = 3,
    REPLY_ENTRY = 4,
    REPLY_HASH = 5,
    REPLY_GONE = 6,
};

/* ---- Serving ---- */

struct answer {
    const struct entry_set *entries;
    struct buffer *out;
    size_t entry_bytes;
};

static void put_hash(struct answer *answer, const struct shared_entry *entry)
{
    field_put_bytes(answer->out, REPLY_NAME, entry->name);
    field_put_bytes(answer->out, REPLY_HASH, slice_of(&entry->hash, sizeof entry->hash));
}

static void put_entry(struct answer *answer, struct slice name)
{
    const struct shared_entry *entry = entry_set_find(answer->entries, name);

    if (entry && answer->entry_bytes >= PAGE_BYTES) {
        put_hash(answer, entry);
        return;
    }
    field_put_bytes(answer->out, REPLY_NAME, name);
    if (entry)
        field_put_bytes(answer->out, REPLY_ENTRY, entry->sealed);
    else
        field_put_uint(answer->out, REPLY_GONE, 1);
    answer->entry_bytes += entry ? entry->sealed.size : 0;
}

static void put_changes(struct answer *answer, const struct catalog *catalog, struct catalog_stamp since)
{
    SCOPED(entry_list) changed = {0};

    if (!catalog_changes_since(catalog, since, &changed)) {
        field_put_uint(answer->out, REPLY_LISTS_ALL, 1);
        for (size_t i = 0; i < answer->entries->list.count; i++)
            put_hash(answer, answer->entries->list.items[i]);
    }
    put_entry(answer, SLICE(HEAD_ENTRY));
    for (size_t i = 0; i < changed.list.count; i++)
        if (!slice_is(changed.list.items[i].name, HEAD_ENTRY))
            put_entry(answer, changed.list.items[i].name);
}

static int serve_fetch(void *context, const struct peer_request *request, struct peer_reply *reply,
                       struct error *err)
{
    HELD_CATALOG catalog = cluster_catalog(context);
    struct answer answer = {.entries = catalog_entries(catalog), .out = &reply->head};
    struct catalog_stamp since = {.revision = UINT64_MAX};
    struct field_reader in = field_read(request->head);

    while (field_next(&in))
        if (in.number == REQUEST_REVISION)
            since.revision = field_u64(&in);
        else if (in.number == REQUEST_CHANGE_ID)
            since.change_id = field_u64(&in);
    field_put_uint(answer.out, REPLY_REVISION, catalog->revision);
    if (!in.damaged && since.revision <= catalog->revision) {
        put_changes(&answer, catalog, since);
        in = field_read(request->head);
        for (size_t wanted = 0; wanted < WANTED_MAX && answer.entry_bytes < PAGE_BYTES && field_next(&in);
             wanted++)
            if (in.number == REQUEST_WANTED)
                put_entry(&answer, field_bytes(&in));
    }
    return field_finish(&in, "a request for the catalog", err);
}

void fetch_register(struct cluster *cluster)
{
    peers_handle(cluster->peers, CLUSTER_FETCH, serve_fetch, cluster);
}

uint64_t fetch_revision_of(struct slice reply)
{
    struct field_reader in = field_read(reply);

    return field_next(&in) && in.number == REPLY_REVISION ? field_u64(&in) : 0;
}

/* ---- Fetching ---- */

/* The catalog at `stamp`, but for the entries that are named in `missing`. */
struct transfer {
    struct catalog_stamp stamp;
    struct entry_set entries, missing;
};

static void transfer_release(struct transfer *transfer)
{
    entry_set_release(&transfer->entries);
    entry_set_release(&transfer->missing);
}

static void take_hash(struct transfer *transfer, const struct entry_set *known, struct slice name,
                      struct field_reader *in)
{
    struct shared_entry *entry = entry_set_find(known, name);
    struct entry_hash hash = {0};

    field_fixed(in, &hash, sizeof hash);
    if (entry && entry_hash_equal(&entry->hash, &hash)) {
        entry_set_share(&transfer->entries, entry);
        return;
    }
    entry_set_put(&transfer->entries, name, (struct slice){0});
    entry_set_put(&transfer->missing, name, slice_of(&hash, sizeof hash));
}

static int take_page(struct transfer *transfer, struct slice reply, struct error *err)
{
    SCOPED(entry_set) earlier = {0};
    SCOPED(catalog) head = {0};
    struct field_reader in = field_read(reply);
    struct slice name = {0};

    while (field_next(&in)) {
        if (in.number == REPLY_LISTS_ALL && earlier.list.count == 0) {
            entry_set_release(&earlier);
            entry_set_release(&transfer->missing);
            earlier = transfer->entries;
            transfer->entries = (struct entry_set){0};
        } else if (in.number == REPLY_NAME) {
            name = field_bytes(&in);
        } else if (in.number == REPLY_HASH) {
            take_hash(transfer, &earlier, name, &in);
        } else if (in.number == REPLY_ENTRY || in.number == REPLY_GONE) {
            entry_set_put(&transfer->entries, name, in.number == REPLY_ENTRY ? field_bytes(&in) : SLICE(""));
            entry_set_put(&transfer->missing, name, (struct slice){0});
        }
    }
    const struct shared_entry *entry = entry_set_find(&transfer->entries, SLICE(HEAD_ENTRY));
    in.damaged |= !entry;
    if (field_finish(&in, "a page of the catalog", err) < 0 || !entry ||
        catalog_peek_head(entry->sealed, &head, err) < 0)
        return err->code;
    transfer->stamp = catalog_last_stamp(&head);
    return 0;
}

static int fetch_page(struct cluster *cluster, uint32_t node, struct transfer *transfer, struct error *err)
{
    SCOPED(buffer) request = {0};
    SCOPED(buffer) reply = {0};

    field_put_uint(&request, REQUEST_REVISION, transfer->stamp.revision);
    field_put_uint(&request, REQUEST_CHANGE_ID, transfer->stamp.change_id);
    for (size_t i = 0; i < MIN(transfer->missing.list.count, WANTED_MAX); i++)
        field_put_bytes(&request, REQUEST_WANTED, transfer->missing.list.items[i]->name);
    struct peer_call call = {.node = node,
                             .method = CLUSTER_FETCH,
                             .revision = cluster->revision,
                             .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS,
                             .head = buffer_slice(&request)};
    if (peers_call(cluster->peers, &call, &reply, err) < 0)
        return err->code;
    if (fetch_revision_of(buffer_slice(&reply)) < transfer->stamp.revision)
        return error_set(err, ERR_UNAVAILABLE, "node %u lacks catalog revision %" PRIu64, node,
                         transfer->stamp.revision);
    return take_page(transfer, buffer_slice(&reply), err);
}

int fetch_from(struct cluster *cluster, uint32_t node, struct error *err)
{
    HELD_CATALOG known = cluster_offered(cluster);
    HELD_CATALOG fetched = NULL;
    SCOPED(transfer) transfer = {.stamp = catalog_last_stamp(known)};

    entry_set_copy(&transfer.entries, catalog_entries(known));
    do {
        if (cluster_is_stopping(cluster))
            return error_set(err, ERR_CANCELLED, "the node is stopping");
        if (fetch_page(cluster, node, &transfer, err) < 0)
            return err->code;
    } while (transfer.missing.list.count > 0);
    int code = catalog_from_entries(&transfer.entries, cluster_secret(cluster), &fetched, err);
    if (code < 0 || (code = cluster_offer(cluster, fetched, err)) < 0)
        log_error("cannot use the catalog of node %u: %s", node, err->message);
    return code;
}

/* ---- One thread fetches for all that are behind, so that no caller's deadline cuts a long transfer off ----
 */

static int64_t run_fetcher(struct ticker *ticker, void *argument)
{
    struct cluster *cluster = argument;
    struct error err = {0};

    (void)ticker;
    mutex_lock(&cluster->mutex);
    uint32_t source = cluster->fetcher.source;
    mutex_unlock(&cluster->mutex);
    if (source == 0)
        return IDLE_MS;
    if (fetch_from(cluster, source, &err) == 0)
        err.code = 0;
    LOCK_SCOPE(&cluster->mutex);
    cluster->fetcher.source = 0;
    cluster->fetcher.outcome = err;
    condition_broadcast(&cluster->moved);
    return IDLE_MS;
}

/* With the mutex held. False if a fetch is under way. */
static bool wake_fetcher(struct cluster *cluster, uint32_t node)
{
    struct fetcher *fetcher = &cluster->fetcher;

    if (fetcher->source != 0 || cluster->stopping)
        return false;
    fetcher->source = node;
    if (fetcher->ticker)
        ticker_wake(fetcher->ticker);
    else if (ticker_start("catalog-fetch", run_fetcher, cluster, &fetcher->ticker, &fetcher->outcome) < 0)
        fetcher->source = 0;
    return true;
}

void fetch_soon(struct cluster *cluster, uint32_t node, uint64_t revision)
{
    LOCK_SCOPE(&cluster->mutex);
    if (revision > cluster->offered->revision)
        (void)wake_fetcher(cluster, node);
}

/* Waits for `revision` to be offered, until the deadline at most. Fails only if the node failed to give it.
 */
static int fetch_await(struct cluster *cluster, uint32_t node, uint64_t revision, int64_t deadline_ms,
                       struct error *err)
{
    bool asked = false;

    LOCK_SCOPE(&cluster->mutex);
    while (cluster->offered->revision < revision && !cluster->stopping) {
        if (asked && cluster->fetcher.source == 0) {
            if (cluster->fetcher.outcome.code < 0)
                *err = cluster->fetcher.outcome;
            return cluster->fetcher.outcome.code;
        }
        asked = asked || wake_fetcher(cluster, node);
        if (!condition_wait_until(&cluster->moved, &cluster->mutex, deadline_ms))
            break;
    }
    return 0;
}

int fetch_catch_up(void *context, uint32_t node, uint64_t revision, int64_t deadline_ms, struct error *err)
{
    struct cluster *cluster = context;

    if (node != cluster->self && fetch_await(cluster, node, revision, deadline_ms, err) < 0) {
        /* The news may be that very node's new address. */
        etcd_poll_wake(cluster);
        return err->code;
    }
    return cluster_await(cluster, revision, deadline_ms, err);
}

/* After `stopping` is set, nobody else touches the ticker. */
void fetch_stop(struct cluster *cluster)
{
    ticker_stop(cluster->fetcher.ticker);
    cluster->fetcher.ticker = NULL;
}
