/* etcd_pairs.c - lists of etcd's keys and values: reading one, and writing one of any length. */
#include "server/catalog/etcd.h"
#include "tarn/base/random.h"

/* Below etcd's default limits of 128 operations and 1.5 MiB. */
#define SWAP_WRITES_MAX 120
#define SWAP_BYTES_MAX MIB
#define TRIES_MAX 3

void etcd_pairs_release(struct etcd_pairs *pairs)
{
    arena_release(&pairs->arena);
}

void etcd_pairs_add(struct etcd_pairs *pairs, const char *folder, struct slice name, struct slice value)
{
    SCOPED(buffer) key = {0};

    buffer_add_string(&key, folder);
    buffer_add(&key, name);
    *ARENA_PUSH(&pairs->arena, &pairs->list) =
        (struct etcd_pair){arena_copy(&pairs->arena, buffer_slice(&key)), value};
}

static void keep_pair(struct etcd_pair pair, void *context)
{
    struct etcd_pairs *out = context;

    etcd_pairs_add(out, "", pair.key, arena_copy(&out->arena, pair.value));
}

int etcd_get(struct etcd *etcd, const char *key, struct etcd_pairs *out, struct error *err)
{
    int64_t moment = 0;
    int code = etcd_scan(etcd, slice_from(key), &moment, keep_pair, out, err);

    return code == ERR_STALE ? (err->code = ERR_UNAVAILABLE) : code;
}

/* How many from `first` on go into one swap: at least one. */
static size_t count_fitting(const struct etcd_pairs *writes, size_t first, size_t most)
{
    size_t count = 0, bytes = 0;

    for (; first + count < writes->list.count && count < most; count++) {
        bytes += writes->list.items[first + count].key.size + writes->list.items[first + count].value.size;
        if (count > 0 && bytes > SWAP_BYTES_MAX)
            break;
    }
    return count;
}

bool etcd_fits_one_swap(const struct etcd_pairs *writes)
{
    return count_fitting(writes, 0, SWAP_WRITES_MAX) == writes->list.count;
}

static int write_some(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pair *writes,
                      size_t count, const char *progress_key, struct error *err)
{
    SCOPED(etcd_pairs) batch = {0};
    uint64_t progress = random_u64();
    int code = ERR_UNKNOWN_OUTCOME;

    for (size_t i = 0; i < count; i++)
        *ARENA_PUSH(&batch.arena, &batch.list) = writes[i];
    if (progress_key)
        etcd_pairs_add(&batch, progress_key, SLICE(""), slice_of(&progress, sizeof progress));
    for (int tries = 0; tries < TRIES_MAX && (code == ERR_UNKNOWN_OUTCOME || code == ERR_UNAVAILABLE);
         tries++)
        code = etcd_swap(etcd, expected, &batch, err);
    return code;
}

int etcd_write_all(struct etcd *etcd, const struct etcd_pairs *expected, const struct etcd_pairs *writes,
                   const char *progress_key, struct error *err)
{
    size_t most = SWAP_WRITES_MAX;

    for (size_t done = 0; done < writes->list.count;) {
        size_t count = count_fitting(writes, done, most);
        int code = write_some(etcd, expected, &writes->list.items[done], count, progress_key, err);

        if (code == ERR_TOO_LARGE && count > 1)
            most = count / 2;
        else if (code <= 0)
            return code;
        else
            done += count;
    }
    return 1;
}
