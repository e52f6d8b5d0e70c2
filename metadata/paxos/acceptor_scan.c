/* acceptor_scan.c - a store's answers about ranges: rows, and a bucket's counters. */
#include "metadata/paxos/acceptor.h"
#include "tarn/base/bytes.h"

#define SCAN_BYTES_MAX MIB
/* Rows of partitions that the store has left are stepped over, but not without end. */
#define SCAN_VISITS_MAX 16384

struct row_scan {
    struct exchange *exchange;
    size_t rows_max, bytes_max;
    size_t bytes, visits;
};

static bool is_asked_for(const struct exchange *exchange, struct slice key)
{
    struct slice set = exchange->request.row;

    return set.size != sizeof(struct partition_set) ||
           partition_set_has((const struct partition_set *)set.data,
                             row_key_partition(key, exchange->store->installed.map.count));
}

static bool collect_row(struct slice key, struct slice value, void *context)
{
    struct row_scan *scan = context;
    struct exchange *exchange = scan->exchange;

    if (exchange->reply.items.count >= scan->rows_max || scan->bytes >= scan->bytes_max ||
        scan->visits++ >= SCAN_VISITS_MAX) {
        exchange->reply.key = arena_copy(exchange->arena, key);
        return false;
    }
    if (value.data && store_votes_on(exchange->store, key) && is_asked_for(exchange, key)) {
        struct item row = {.key = arena_copy(exchange->arena, key),
                           .bytes = arena_copy(exchange->arena, value)};

        message_add(&exchange->reply, exchange->arena, row);
        scan->bytes += key.size + value.size;
    }
    return true;
}

static enum kv_family families_of(const struct message *request)
{
    if (!(request->flags & MESSAGE_SKIP_SHELF))
        return KV_ROWS_AND_SHELF;
    return request->flags & MESSAGE_SKIP_UNLISTED ? KV_ROWS : KV_RECORDS;
}

int acceptor_scan(struct exchange *exchange, struct error *err)
{
    const struct message *request = &exchange->request;
    struct row_scan scan = {.exchange = exchange,
                            .rows_max = MIN(request->rows_max, MESSAGE_ITEMS_MAX),
                            .bytes_max = MIN(request->bytes_max, SCAN_BYTES_MAX)};

    if (scan.rows_max == 0 || scan.bytes_max == 0)
        return error_set(err, ERR_INVALID, "a scan has no room for a row");
    if (request->due != 0)
        return store_scan_due(exchange->store, request->due, request->key, request->end, collect_row, &scan,
                              err);
    return kv_scan(exchange->store->kv, families_of(request), request->key, request->end, collect_row, &scan,
                   err);
}

static bool collect_counters(struct slice key, struct slice value, void *context)
{
    struct exchange *exchange = context;

    if (key.size == COUNTER_KEY_BYTES)
        message_add(
            &exchange->reply, exchange->arena,
            (struct item){.number = load_be32(key.data + 8), .bytes = arena_copy(exchange->arena, value)});
    return true;
}

int acceptor_usage(struct exchange *exchange, struct error *err)
{
    uint8_t end[COUNTER_KEY_BYTES];

    if (!row_key_is_valid(exchange->request.key))
        return error_set(err, ERR_INVALID, "a usage request names no bucket");
    memcpy(end, exchange->request.key.data, 8);
    store_be32(end + 8, UINT32_MAX);
    return kv_scan(exchange->store->kv, KV_COUNTERS, slice_of(end, 8), slice_of(end, sizeof end),
                   collect_counters, exchange, err);
}
