/* counters.c - removes the counters of buckets that are gone. Nobody reads those, so it does not matter
 * that a late change may bring one back: the next pass takes it. */
#include "metadata/store/store_private.h"
#include "tarn/base/bytes.h"

struct counter_pass {
    struct kv *kv;
    bool (*is_gone)(const void *context, uint64_t bucket);
    const void *context;
    uint64_t bucket;        /* the first that the scan met; 0 if none */
    struct kv_batch *batch; /* if that one is gone */
};

static bool take_counter(struct slice key, struct slice value, void *context)
{
    struct counter_pass *pass = context;

    (void)value;
    if (key.size != COUNTER_KEY_BYTES)
        return true;
    if (pass->bucket == 0) {
        pass->bucket = load_be64(key.data);
        pass->batch = pass->is_gone(pass->context, pass->bucket) ? kv_batch_new(pass->kv) : NULL;
    }
    if (!pass->batch || load_be64(key.data) != pass->bucket)
        return false;
    kv_batch_delete(pass->batch, KV_COUNTERS, key);
    return true;
}

static int drop_counters(struct store *store, struct counter_pass pass, struct error *err)
{
    do {
        uint8_t from[8];

        store_be64(from, pass.bucket + 1);
        pass = (struct counter_pass){.kv = store->kv, .is_gone = pass.is_gone, .context = pass.context};
        int status = kv_scan(store->kv, KV_COUNTERS, slice_of(from, sizeof from), SLICE("\xff"), take_counter,
                             &pass, err);
        if ((pass.batch && store_commit(store, pass.batch, false, err) < 0) || status < 0)
            return err->code;
    } while (pass.bucket != 0);
    return 0;
}

int store_drop_counters(struct store *store, bool (*is_gone)(const void *context, uint64_t bucket),
                        const void *context, struct error *err)
{
    if (store_use(store, err) < 0)
        return err->code;
    int status = drop_counters(store, (struct counter_pass){.is_gone = is_gone, .context = context}, err);
    store_unuse(store);
    return status;
}
