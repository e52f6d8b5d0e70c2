/* reclaim_prove.c - proves a batch of leads: one proof for each owner, and many at once, so that their rounds
 * share the stores' syncs. */
#include <stdlib.h>
#include <string.h>

#include "server/upkeep/reclaim.h"
#include "server/upkeep/stray.h"
#include "tarn/base/thread.h"
#include "tarn/ownership.h"

struct proving {
    const struct reclaim_pass *pass;
    VECTOR(struct lead *) leads; /* by owner, then by blob */

    struct mutex lock;
    struct condition ended;
    size_t next;
    size_t helpers;
    struct error failure;
};

static int compare_owners(const void *left, const void *right)
{
    const struct blob_owner *a = &(*(struct lead *const *)left)->owner;
    const struct blob_owner *b = &(*(struct lead *const *)right)->owner;

    if (a->bucket != b->bucket)
        return a->bucket < b->bucket ? -1 : 1;
    /* Parts of one key would only queue behind each other, so they are set apart. */
    if (a->part != b->part)
        return a->part < b->part ? -1 : 1;

    int order = slice_compare(a->key, b->key);
    return order ? order : slice_compare(a->upload, b->upload);
}

static int compare_blobs(const struct lead *a, const struct lead *b)
{
    return memcmp(a->blob_id, b->blob_id, sizeof a->blob_id);
}

static int compare_leads(const void *left, const void *right)
{
    int order = compare_owners(left, right);

    return order ? order : compare_blobs(*(struct lead *const *)left, *(struct lead *const *)right);
}

/* Keeps the shards that are not named, and returns the claim after the lead's last. */
static const struct shard_claim *keep_unnamed(struct lead *lead, const struct shard_claim *claims)
{
    size_t count = lead->shards.count;

    lead->shards.count = 0;
    for (size_t i = 0; i < count; i++)
        if (!claims[i].named)
            lead->shards.items[lead->shards.count++] = claims[i].location;
    return claims + count;
}

/* Pins are judged by the first proof: by a later one, a key that is always being read would never be free. */
static void mark_proven(const struct reclaim_pass *pass, struct lead *lead, uint64_t revision)
{
    lead->proven_revision = revision;
    if (lead->proven_run)
        return;
    lead->proven_run = pass->run;
    lead->proven_ms = clock_monotonic_ms();
}

/* A lead with no fence was let go by a change; the others are orphans. One that is still wanted is given up,
 * since each scrub reports it anew. Asking about a blob takes seconds while a node is frozen. */
static int judge_unnamed(const struct reclaim_pass *pass, struct session *session, uint64_t revision,
                         struct lead **leads, size_t count, struct error *err)
{
    const struct lead *asked = NULL;
    int wanted = 0, result = 0;

    for (size_t i = 0; i < count && ticker_pause(pass->ticker, 0); i++) {
        struct lead *lead = leads[i];
        bool is_orphan = lead->fence_us != 0 && lead->shards.count > 0;
        struct error doubt;

        if (is_orphan && (!asked || compare_blobs(asked, lead) != 0)) {
            asked = lead;
            wanted = stray_is_wanted(session, &lead->owner, lead->blob_id, STRAY_ANY_SHARD, &doubt);
            if (wanted != 0) {
                *err = doubt;
                result = doubt.code;
            }
        }
        if (!is_orphan || wanted == 0)
            mark_proven(pass, lead, revision);
        else if (wanted > 0)
            lead->shards.count = 0;
    }
    return result;
}

static int prove_owner(const struct reclaim_pass *pass, struct lead **leads, size_t count, struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(session) session = {0};
    VECTOR(struct shard_claim) claims = {0};
    uint64_t fence_us = 0;

    for (size_t i = 0; i < count; i++) {
        fence_us = MAX(fence_us, leads[i]->fence_us);
        for (size_t shard = 0; shard < leads[i]->shards.count; shard++)
            ARENA_PUSH(&arena, &claims)->location = leads[i]->shards.items[shard];
    }
    session_init(&session, pass->cluster);

    uint64_t revision = session.catalog->revision;
    if (ownership_prove(&session, &leads[0]->owner, fence_us, claims.items, claims.count, err) < 0)
        return err->code;

    const struct shard_claim *claim = claims.items;
    for (size_t i = 0; i < count; i++)
        claim = keep_unnamed(leads[i], claim);
    return judge_unnamed(pass, &session, revision, leads, count, err);
}

/* The next owner's leads. */
static size_t take_share(struct proving *proving, struct lead ***leads)
{
    LOCK_SCOPE(&proving->lock);
    size_t first = proving->next;

    *leads = proving->leads.items + first;
    while (proving->next < proving->leads.count &&
           compare_owners((void *)*leads, (void *)&proving->leads.items[proving->next]) == 0)
        proving->next++;
    return proving->next - first;
}

static void prove_shares(struct proving *proving)
{
    while (ticker_pause(proving->pass->ticker, 0)) {
        struct lead **leads = NULL;
        size_t count = take_share(proving, &leads);
        struct error err;

        if (count == 0)
            return;
        if (prove_owner(proving->pass, leads, count, &err) < 0) {
            LOCK_SCOPE(&proving->lock);
            proving->failure = err;
        }
    }
}

static void help(void *argument)
{
    struct proving *proving = argument;

    prove_shares(proving);

    LOCK_SCOPE(&proving->lock);
    proving->helpers--;
    condition_signal(&proving->ended);
}

static void start_helpers(struct proving *proving)
{
    LOCK_SCOPE(&proving->lock);
    size_t wanted = MIN(proving->leads.count - 1, RECLAIM_PROVERS);
    struct error busy;

    while (proving->helpers < wanted && workers_submit(proving->pass->provers, help, proving, &busy) == 0)
        proving->helpers++;
}

int reclaim_prove(const struct reclaim_pass *pass, struct error *err)
{
    struct lead_batch *batch = pass->batch;
    struct proving proving = {.pass = pass};
    uint64_t now_us = registers_now_us(cluster_registers(pass->cluster));
    const struct catalog *catalog = cluster_catalog(pass->cluster);

    for (size_t i = 0; i < batch->leads.count; i++) {
        struct lead *lead = &batch->leads.items[i];

        /* A round beyond a fence that lies ahead would drag ballot time forward, and expire running writes.
         */
        if (lead->proven_revision != catalog->revision && lead->shards.count > 0 && lead->fence_us < now_us)
            *ARENA_PUSH(&batch->arena, &proving.leads) = lead;
    }
    catalog_drop(catalog);
    if (proving.leads.count == 0)
        return 0;
    qsort((void *)proving.leads.items, proving.leads.count, sizeof(struct lead *), compare_leads);
    start_helpers(&proving);
    prove_shares(&proving);

    LOCK_SCOPE(&proving.lock);
    while (proving.helpers > 0)
        condition_wait(&proving.ended, &proving.lock);
    *err = proving.failure;
    return err->code;
}
