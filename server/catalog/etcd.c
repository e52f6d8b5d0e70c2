/* etcd.c - reads and writes etcd's keys. */
#include <string.h>

#include "server/catalog/etcd_gateway.h"
#include "tarn/base/text.h"

#define RANGE_TIMEOUT_MS 10000L
/* etcd counts a page in keys, so its length follows the sizes on the last one. The shortest fits in a reply
 * even if every entry is as large as can be. */
#define PAGE_BYTES (4 * MIB)
#define PAGE_KEYS_MIN 32
#define PAGE_KEYS_MAX 256

static bool is_folder(struct slice key)
{
    return slice_ends_with(key, SLICE("/"));
}

/* ---- Reading ---- */

struct scan {
    struct slice key;
    int64_t *moment;
    etcd_visitor *visit;
    void *context;
    struct buffer from;
    size_t limit;
};

static void scan_release(struct scan *scan)
{
    buffer_release(&scan->from);
}

static bool decode_bytes(const json_t *object, const char *name, struct buffer *out)
{
    out->size = 0;
    return text_decode_base64(slice_from(json_string_value(json_object_get(object, name))), out);
}

static int visit_page(struct etcd *etcd, struct scan *scan, const json_t *found, struct error *err)
{
    SCOPED(buffer) key = {0};
    SCOPED(buffer) value = {0};
    size_t count = json_array_size(found), bytes = 1;

    for (size_t i = 0; i < count; i++) {
        if (!decode_bytes(json_array_get(found, i), "key", &key) ||
            !decode_bytes(json_array_get(found, i), "value", &value))
            return error_set(err, ERR_UNAVAILABLE, "%s sent broken base64", etcd->name);
        scan->visit(
            (struct etcd_pair){slice_skip(buffer_slice(&key), strlen(etcd->prefix)), buffer_slice(&value)},
            scan->context);
        bytes += value.size;
    }
    scan->from.size = 0;
    buffer_add(&scan->from, slice_skip(buffer_slice(&key), strlen(etcd->prefix)));
    buffer_add_byte(&scan->from, 0);
    scan->limit = MAX(PAGE_KEYS_MIN, MIN(PAGE_KEYS_MAX, count * PAGE_BYTES / bytes));
    return 0;
}

/* 1 if there is more. */
static int read_page(struct etcd *etcd, struct scan *scan, struct error *err)
{
    SCOPED(etcd_call)
    call = {.path = "kv/range",
            .request =
                json_pack("{s:o, s:I, s:I}", "key", etcd_encode_key(etcd, buffer_slice(&scan->from), false),
                          "limit", (json_int_t)scan->limit, "revision", (json_int_t)*scan->moment),
            .timeout_ms = is_folder(scan->key) ? RANGE_TIMEOUT_MS : CALL_TIMEOUT_MS,
            .repeatable = true};

    if (is_folder(scan->key))
        json_object_set_new(call.request, "range_end", etcd_encode_key(etcd, scan->key, true));
    int code = etcd_perform(etcd, &call, err);
    if (code == ERR_TOO_LARGE && scan->limit > PAGE_KEYS_MIN) {
        scan->limit = PAGE_KEYS_MIN;
        return 1;
    }
    const json_t *found = json_object_get(call.reply, "kvs");
    if (code < 0 || (code = visit_page(etcd, scan, found, err)) < 0)
        return code;
    if (*scan->moment == 0)
        *scan->moment = etcd_revision_of(call.reply);
    return json_is_true(json_object_get(call.reply, "more")) && json_array_size(found) > 0;
}

int etcd_scan(struct etcd *etcd, struct slice key, int64_t *moment, etcd_visitor *visit, void *context,
              struct error *err)
{
    SCOPED(scan) scan = {key, moment, visit, context, .limit = PAGE_KEYS_MIN};
    int more;

    buffer_add(&scan.from, key);
    while ((more = read_page(etcd, &scan, err)) > 0)
        if (etcd->stopping && *etcd->stopping)
            return error_set(err, ERR_CANCELLED, "the node is stopping");
    return more;
}

/* ---- Writing ---- */

static json_t *encode_comparison(const struct etcd *etcd, struct etcd_pair pair)
{
    json_t *key = etcd_encode_key(etcd, pair.key, false);

    if (pair.value.size == 0)
        return json_pack("{s:o, s:s, s:s, s:s}", "key", key, "result", "EQUAL", "target", "CREATE",
                         "create_revision", "0");
    return json_pack("{s:o, s:s, s:s, s:o}", "key", key, "result", "EQUAL", "target", "VALUE", "value",
                     etcd_encode_bytes(pair.value));
}

static json_t *encode_write(const struct etcd *etcd, struct etcd_pair pair)
{
    json_t *key = etcd_encode_key(etcd, pair.key, false);

    if (is_folder(pair.key))
        return json_pack("{s:{s:o, s:o}}", "request_delete_range", "key", key, "range_end",
                         etcd_encode_key(etcd, pair.key, true));
    if (pair.value.size == 0)
        return json_pack("{s:{s:o}}", "request_delete_range", "key", key);
    return json_pack("{s:{s:o, s:o}}", "request_put", "key", key, "value", etcd_encode_bytes(pair.value));
}

static json_t *encode_all(const struct etcd *etcd, const struct etcd_pairs *pairs,
                          json_t *(*encode)(const struct etcd *, struct etcd_pair))
{
    json_t *list = json_array();

    for (size_t i = 0; i < pairs->list.count; i++) {
        struct etcd_pair pair = pairs->list.items[i];

        /* A comparison that is left out would make the writes unconditional. */
        if (json_array_append_new(list, encode(etcd, pair)) < 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

int etcd_swap(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
              struct error *err)
{
    json_t *comparisons = encode_all(etcd, expected, encode_comparison);
    json_t *operations = encode_all(etcd, writes, encode_write);
    SCOPED(etcd_call)
    call = {.path = "kv/txn",
            .request = json_pack("{s:o, s:o}", "compare", comparisons, "success", operations),
            .timeout_ms = CALL_TIMEOUT_MS};

    if (etcd_perform(etcd, &call, err) < 0)
        return err->code;
    return json_is_true(json_object_get(call.reply, "succeeded"));
}

int etcd_put_briefly(struct etcd *etcd, struct etcd_pair pair, int lifetime_s, struct error *err)
{
    SCOPED(etcd_call)
    grant = {.path = "lease/grant",
             .request = json_pack("{s:i}", "TTL", lifetime_s),
             .timeout_ms = CALL_TIMEOUT_MS,
             .repeatable = true};

    if (etcd_perform(etcd, &grant, err) < 0)
        return err->code;
    SCOPED(etcd_call)
    put = {.path = "kv/put",
           .request = json_pack("{s:o, s:o, s:O}", "key", etcd_encode_key(etcd, pair.key, false), "value",
                                etcd_encode_bytes(pair.value), "lease", json_object_get(grant.reply, "ID")),
           .timeout_ms = CALL_TIMEOUT_MS,
           .repeatable = true};
    return etcd_perform(etcd, &put, err);
}
