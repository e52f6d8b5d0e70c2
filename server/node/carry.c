/* carry.c - carries a batch of keys to their partitions' new stores, several at a time, so that they share
 * syncs. */
#include "server/node/mover.h"
#include "server/node/state.h"
#include "tarn/record_moves.h"

#define CARRIERS_MAX 16
#define KEYS_PER_CARRIER 4

struct load {
    struct cluster *cluster;
    const struct record_key *keys;
    size_t count;

    struct mutex lock;
    size_t taken;
    struct error failure;
};

static const struct record_key *take_key(struct load *load)
{
    bool stopping = cluster_is_stopping(load->cluster);

    LOCK_SCOPE(&load->lock);
    if (stopping)
        error_set(&load->failure, ERR_CANCELLED, "the node is stopping");
    return load->failure.code == 0 && load->taken < load->count ? &load->keys[load->taken++] : NULL;
}

static void carry_some(void *argument)
{
    struct load *load = argument;

    for (const struct record_key *key; (key = take_key(load));) {
        SCOPED(session) session;
        struct error err;

        session_init(&session, load->cluster);
        if (register_carry(&session.caller, key, &err) < 0) {
            LOCK_SCOPE(&load->lock);
            load->failure = err;
        }
    }
}

int carry_keys(struct cluster *cluster, const struct record_key *keys, size_t count, struct error *err)
{
    struct load load = {.cluster = cluster, .keys = keys, .count = count};
    struct thread *helpers[CARRIERS_MAX - 1];
    size_t started = 0;

    while (started < MIN(COUNT_OF(helpers), count / KEYS_PER_CARRIER) &&
           thread_start("carrier", carry_some, &load, &helpers[started], err) == 0)
        started++;
    carry_some(&load);
    while (started > 0)
        thread_join(helpers[--started]);
    *err = load.failure;
    return err->code;
}
