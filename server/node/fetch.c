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
#include "tarn/base/schema.h"

#define CALL_TIMEOUT_MS (3 * SECOND_MS)
#define IDLE_MS (60 * SECOND_MS)
/* A reply is at most this, one more entry, and the list of hashes: under 2 MiB for 20,000 entries. */
#define PAGE_BYTES MIB
#define WANTED_MAX 512
/* Far more than a catalog has entries. It bounds what a damaged page takes to decode. */
#define PAGE_ITEMS_MAX 250000

struct page_request {
    bool has_since; /* without it, only the revision is answered */
    struct catalog_stamp since;
    VECTOR(struct slice) wanted;
};

static const struct field request_fields[] = {
    FIELD(1, page_request, since.revision, .present = KEPT_IN(page_request, has_since)),
    FIELD(2, page_request, since.change_id),
    REPEATED(3, page_request, wanted, .count_max = WANTED_MAX),
};
static SCHEMA(request_schema, page_request, request_fields, "a request for the catalog");

/* An entry, or its hash alone. With neither, it is gone. */
struct page_item {
    struct slice name, sealed;
    bool has_hash;
    struct entry_hash hash;
};

static const struct field item_fields[] = {
    FIELD(1, page_item, name),
    FIELD(2, page_item, sealed),
    FIELD(3, page_item, hash.bytes, .present = KEPT_IN(page_item, has_hash)),
};
static SCHEMA(item_schema, page_item, item_fields, "an entry in a page of the catalog");

struct page_reply {
    uint64_t revision;
    bool lists_all;
    VECTOR(struct page_item) items;
};

static const struct field page_fields[] = {
    FIELD(1, page_reply, revision),
    FIELD(2, page_reply, lists_all),
    REPEATED(3, page_reply, items, .schema = &item_schema, .count_max = PAGE_ITEMS_MAX),
};
static SCHEMA(page_schema, page_reply, page_fields, "a page of the catalog");

/* ---- Serving ---- */

struct answer {
    const struct entry_set *entries;
    struct arena *arena;
    struct page_reply page;
    size_t entry_bytes;
};

static void put_hash(struct answer *answer, const struct shared_entry *entry)
{
    *ARENA_PUSH(answer->arena, &answer->page.items) =
        (struct page_item){.name = entry->name, .has_hash = true, .hash = entry->hash};
}

static void put_entry(struct answer *answer, struct slice name)
{
    const struct shared_entry *entry = entry_set_find(answer->entries, name);
    struct page_item item = {.name = name, .sealed = entry ? entry->sealed : SLICE("")};

    if (entry && answer->entry_bytes >= PAGE_BYTES) {
        put_hash(answer, entry);
        return;
    }
    *ARENA_PUSH(answer->arena, &answer->page.items) = item;
    answer->entry_bytes += item.sealed.size;
}

static void put_changes(struct answer *answer, const struct catalog *catalog, struct catalog_stamp since)
{
    SCOPED(entry_list) changed = {0};

    if (!catalog_changes_since(catalog, since, &changed)) {
        answer->page.lists_all = true;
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
    SCOPED(arena) arena = {0};
    struct answer answer = {catalog_entries(catalog), &arena, .page.revision = catalog->revision};
    struct page_request asked;

    if (schema_decode(&request_schema, request->head, &arena, &asked, err) < 0)
        return err->code;
    if (asked.has_since && asked.since.revision <= catalog->revision) {
        put_changes(&answer, catalog, asked.since);
        for (size_t i = 0; i < asked.wanted.count && answer.entry_bytes < PAGE_BYTES; i++)
            put_entry(&answer, asked.wanted.items[i]);
    }
    schema_encode(&page_schema, &answer.page, &reply->head);
    return 0;
}

void fetch_register(struct cluster *cluster)
{
    peers_handle(cluster->peers, CLUSTER_FETCH, serve_fetch, cluster);
}

uint64_t fetch_revision_of(struct slice reply)
{
    SCOPED(arena) arena = {0};
    struct page_reply page;
    struct error ignored;

    return schema_decode(&page_schema, reply, &arena, &page, &ignored) == 0 ? page.revision : 0;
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

static void take_item(struct transfer *transfer, const struct entry_set *known, const struct page_item *item)
{
    struct shared_entry *entry = item->has_hash ? entry_set_find(known, item->name) : NULL;

    if (entry && entry_hash_equal(&entry->hash, &item->hash)) {
        entry_set_share(&transfer->entries, entry);
        return;
    }
    entry_set_put(&transfer->entries, item->name, item->sealed);
    entry_set_put(&transfer->missing, item->name,
                  slice_of(&item->hash, item->has_hash ? sizeof item->hash : 0));
}

static int take_page(struct transfer *transfer, const struct page_reply *page, struct error *err)
{
    SCOPED(entry_set) earlier = {0};
    SCOPED(catalog) head = {0};

    if (page->lists_all) {
        entry_set_release(&transfer->missing);
        earlier = transfer->entries;
        transfer->entries = (struct entry_set){0};
    }
    for (size_t i = 0; i < page->items.count; i++)
        take_item(transfer, &earlier, &page->items.items[i]);
    const struct shared_entry *entry = entry_set_find(&transfer->entries, SLICE(HEAD_ENTRY));
    if (!entry)
        return error_set(err, ERR_CORRUPT, "a page of the catalog lacks the head");
    if (catalog_peek_head(entry->sealed, &head, err) < 0)
        return err->code;
    transfer->stamp = catalog_last_stamp(&head);
    return 0;
}

static int fetch_page(struct cluster *cluster, uint32_t node, struct transfer *transfer, struct error *err)
{
    SCOPED(buffer) request = {0};
    SCOPED(buffer) reply = {0};
    SCOPED(arena) arena = {0};
    struct page_request asked = {.has_since = true, .since = transfer->stamp};
    struct page_reply page;

    for (size_t i = 0; i < MIN(transfer->missing.list.count, WANTED_MAX); i++)
        *ARENA_PUSH(&arena, &asked.wanted) = transfer->missing.list.items[i]->name;
    schema_encode(&request_schema, &asked, &request);
    struct peer_call call = {.node = node,
                             .method = CLUSTER_FETCH,
                             .revision = cluster->revision,
                             .deadline_ms = clock_monotonic_ms() + CALL_TIMEOUT_MS,
                             .head = buffer_slice(&request)};
    if (peers_call(cluster->peers, &call, &reply, err) < 0 ||
        schema_decode(&page_schema, buffer_slice(&reply), &arena, &page, err) < 0)
        return err->code;
    if (page.revision < transfer->stamp.revision)
        return error_set(err, ERR_UNAVAILABLE, "node %u lacks catalog revision %" PRIu64, node,
                         transfer->stamp.revision);
    return take_page(transfer, &page, err);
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
