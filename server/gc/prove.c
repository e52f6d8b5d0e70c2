/* prove.c - proves a batch of candidates: one proof for each owner, and many at once, so that their
 * rounds share the stores' syncs. */
#include <stdlib.h>
#include <string.h>

#include "server/gc/gc.h"
#include "server/gc/orphan.h"
#include "tarn/blob_refs.h"
#include "tarn/referrers.h"

/* One task: the candidates of one owner. */
struct proof {
    const struct gc_pass *pass;
    struct gc_candidate **candidates; /* by blob */
    size_t count;
    struct arena arena; /* for what it leaves in them */
    struct error failure;
};

static int compare_owners(const void *left, const void *right)
{
    const struct gc_candidate *first = *(struct gc_candidate *const *)left;
    const struct gc_candidate *second = *(struct gc_candidate *const *)right;
    const struct blob_owner *a = &first->owner, *b = &second->owner;

    if (first->is_referrer != second->is_referrer)
        return first->is_referrer ? 1 : -1;
    if (a->has_extent != b->has_extent)
        return a->has_extent ? 1 : -1;
    if (a->bucket != b->bucket)
        return a->bucket < b->bucket ? -1 : 1;
    /* Parts of one key would only queue behind each other, so they are set apart. An extent's share a proof,
     * which reads all its blobs. */
    if (a->part != b->part && !a->has_extent)
        return a->part < b->part ? -1 : 1;

    int order = memcmp(a->extent, b->extent, sizeof a->extent);
    order = order ? order : slice_compare(a->key, b->key);
    return order ? order : slice_compare(a->upload, b->upload);
}

static int compare_blobs(const struct gc_candidate *a, const struct gc_candidate *b)
{
    return memcmp(a->blob_id, b->blob_id, sizeof a->blob_id);
}

static int compare_candidates(const void *left, const void *right)
{
    int order = compare_owners(left, right);

    return order ? order
                 : compare_blobs(*(struct gc_candidate *const *)left, *(struct gc_candidate *const *)right);
}

/* Keeps the shards that are not named, and returns the query after the candidate's last. */
static const struct shard_query *keep_unnamed(struct gc_candidate *candidate,
                                              const struct shard_query *queries)
{
    size_t count = candidate->shards.count;

    candidate->shards.count = 0;
    for (size_t i = 0; i < count; i++)
        if (!queries[i].named)
            candidate->shards.items[candidate->shards.count++] = queries[i].location;
    return queries + count;
}

/* Pins are judged by the first proof: by a later one, a key that is always being read would never be free. */
static void mark_proven(const struct gc_pass *pass, struct gc_candidate *candidate, uint64_t revision)
{
    candidate->proven_revision = revision;
    if (candidate->proven_run)
        return;
    candidate->proven_run = pass->run;
    candidate->proven_ms = clock_monotonic_ms();
}

/* A candidate with no expiry was let go by a change; the others are orphans. One that is still wanted is
 * given up, since each scrub reports it anew. Asking about a blob takes seconds while a node is frozen. */
static int judge_unnamed(const struct gc_pass *pass, struct session *session, uint64_t revision,
                         struct gc_candidate **candidates, size_t count, struct error *err)
{
    const struct gc_candidate *asked = NULL;
    int wanted = 0, result = 0;

    for (size_t i = 0; i < count && scheduler_pause(pass->scheduler, 0); i++) {
        struct gc_candidate *candidate = candidates[i];
        bool is_orphan = candidate->expiry_us != 0 && candidate->shards.count > 0;
        struct error doubt;

        if (is_orphan && (!asked || compare_blobs(asked, candidate) != 0)) {
            asked = candidate;
            wanted =
                orphan_is_wanted(session, &candidate->owner, candidate->blob_id, ORPHAN_ANY_SHARD, &doubt);
            if (wanted != 0) {
                *err = doubt;
                result = doubt.code;
            }
        }
        if (!is_orphan || wanted == 0)
            mark_proven(pass, candidate, revision);
        else if (wanted > 0)
            candidate->shards.count = 0;
    }
    return result;
}

static int prove_owner(const struct gc_pass *pass, struct gc_candidate **candidates, size_t count,
                       struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(session) session = {0};
    VECTOR(struct shard_query) queries = {0};
    uint64_t expiry_us = 0;

    for (size_t i = 0; i < count; i++) {
        expiry_us = MAX(expiry_us, candidates[i]->expiry_us);
        for (size_t shard = 0; shard < candidates[i]->shards.count; shard++) {
            struct shard_query *query = ARENA_PUSH(&arena, &queries);

            query->location = candidates[i]->shards.items[shard];
            memcpy(query->blob_id, candidates[i]->blob_id, sizeof query->blob_id);
        }
    }
    session_init(&session, pass->cluster);

    uint64_t revision = session.catalog->revision;
    if (blob_refs_check(&session, &candidates[0]->owner, expiry_us, queries.items, queries.count, err) < 0)
        return err->code;

    const struct shard_query *query = queries.items;
    for (size_t i = 0; i < count; i++)
        query = keep_unnamed(candidates[i], query);
    return judge_unnamed(pass, &session, revision, candidates, count, err);
}

/* All were queued before this proof, so one stands for them. */
static int prove_referrer(struct proof *proof, struct error *err)
{
    struct gc_candidate *candidate = proof->candidates[0];
    SCOPED(session) session = {0};

    for (size_t i = 1; i < proof->count; i++)
        proof->candidates[i]->is_referrer = false;
    session_init(&session, proof->pass->cluster);

    uint64_t revision = session.catalog->revision;
    int verdict = referrer_prove(&session, candidate, &proof->arena, err);
    if (verdict == REFERRER_PROVEN)
        mark_proven(proof->pass, candidate, revision);
    candidate->is_referrer = verdict != REFERRER_STAYS;
    return verdict;
}

static void run_proof(void *argument)
{
    struct proof *proof = argument;
    struct error err;

    if ((proof->candidates[0]->is_referrer
             ? prove_referrer(proof, &err)
             : prove_owner(proof->pass, proof->candidates, proof->count, &err)) < 0)
        proof->failure = err;
}

static int prove_each_owner(const struct gc_pass *pass, struct gc_candidate **candidates, size_t count,
                            struct error *err)
{
    SCOPED(arena) arena = {0};
    VECTOR(struct proof) proofs = {0};
    struct task_group tasks = {.slots = pass->slots};

    qsort((void *)candidates, count, sizeof(struct gc_candidate *), compare_candidates);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_owners((void *)&candidates[i - 1], (void *)&candidates[i]) != 0)
            *ARENA_PUSH(&arena, &proofs) = (struct proof){.pass = pass, .candidates = candidates + i};
        proofs.items[proofs.count - 1].count++;
    }
    for (size_t i = 0; i < proofs.count; i++)
        task_group_start(&tasks, TASK_STEADY, run_proof, &proofs.items[i]);
    task_group_wait(&tasks);

    *err = (struct error){0};
    for (size_t i = 0; i < proofs.count; i++) {
        struct proof *proof = &proofs.items[i];

        proof->candidates[0]->kept = arena_copy(&pass->batch->arena, proof->candidates[0]->kept);
        arena_release(&proof->arena);
        if (proof->failure.code < 0)
            *err = proof->failure;
    }
    return err->code;
}

int gc_prove(const struct gc_pass *pass, struct error *err)
{
    struct gc_batch *batch = pass->batch;
    VECTOR(struct gc_candidate *) due = {0};
    uint64_t now_us = registers_now_us(cluster_registers(pass->cluster));
    const struct catalog *catalog = cluster_catalog(pass->cluster);

    for (size_t i = 0; i < batch->candidates.count; i++) {
        struct gc_candidate *candidate = &batch->candidates.items[i];

        /* A round beyond a future expiry would drag ballot time forward, and expire running writes. */
        if (candidate->proven_revision != catalog->revision && gc_is_pending(candidate) &&
            candidate->expiry_us < now_us)
            *ARENA_PUSH(&batch->arena, &due) = candidate;
    }
    catalog_drop(catalog);
    return due.count > 0 ? prove_each_owner(pass, due.items, due.count, err) : 0;
}
