/* change.c - edits the catalog: one change at a time on each node, and compare-and-swap between nodes. */
#include "server/node/etcd_poll.h"
#include "server/node/state.h"
#include "tarn/base/random.h"
#include "tarn/base/text.h"
#include "tarn/s3_reason.h"

#define TURN_TIMEOUT_MS (10 * SECOND_MS)
#define COMMIT_TIMEOUT_MS (10 * SECOND_MS)
#define SPREAD_TIMEOUT_MS (10 * SECOND_MS)
#define BRIEF_SPREAD_MS (2 * SECOND_MS)
#define BACKOFF_US_MAX 20000

struct attempt {
    struct cluster *cluster;
    catalog_edit *edit;
    void *argument;
    bool overruling;
    struct etcd_change in_etcd; /* its deadline holds on a single node too */
    /* Once the edit has had its say: the catalog that its answer rests on, held. */
    const struct catalog *outcome;
    bool committed;
};

static int take_turn(struct cluster *cluster, struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + TURN_TIMEOUT_MS;

    LOCK_SCOPE(&cluster->mutex);
    while (cluster->changing && !cluster->stopping)
        if (!condition_wait_until(&cluster->moved, &cluster->mutex, deadline_ms))
            return error_set(err, ERR_BUSY, "too many changes to the catalog are waiting");
    if (cluster->stopping)
        return error_set(err, ERR_CANCELLED, "the node is stopping");
    cluster->changing = true;
    return 0;
}

static void end_turn(struct cluster *cluster)
{
    LOCK_SCOPE(&cluster->mutex);
    cluster->changing = false;
    condition_broadcast(&cluster->moved);
}

/* To the caller, an etcd that is refused is one that is away. */
static int find_base(struct attempt *attempt, const struct catalog **base, struct error *err)
{
    struct cluster *cluster = attempt->cluster;

    if (!cluster->etcd) {
        *base = cluster_offered(cluster);
    } else if (etcd_poll_now(cluster, base, err) < 0) {
        err->code = ERR_UNAVAILABLE;
        error_wrap(err, "cannot change the catalog");
        return ERR_UNAVAILABLE;
    }
    return attempt->overruling ? 0
                               : cluster_await(cluster, (*base)->revision, attempt->in_etcd.deadline_ms, err);
}

/* 1 if it is committed, 0 if another change came first. */
static int commit(struct attempt *attempt, const struct catalog *base, const struct catalog *next,
                  struct error *err)
{
    struct cluster *cluster = attempt->cluster;

    if (catalog_excess(next) > CATALOG_EXCESS_BYTES_MAX && catalog_excess(next) > catalog_excess(base))
        return error_set(err, ERR_TOO_LARGE,
                         "a bucket's settings may take %s and a key's grants %s, and all of them together "
                         "another %s, which is used up: shorten or remove some large ones",
                         text_size(BUCKET_ALLOWANCE_BYTES).text, text_size(KEY_ALLOWANCE_BYTES).text,
                         text_size(CATALOG_EXCESS_BYTES_MAX).text);
    if (!cluster->etcd)
        return single_node_commit(cluster, next, attempt->overruling, attempt->in_etcd.deadline_ms, err) < 0
                   ? err->code
                   : 1;
    int code = authority_submit(&attempt->in_etcd, base, next, err);
    if (code == ERR_NO_SPACE)
        err->reason = S3_CATALOG_FULL;
    return code;
}

/* Leaves `outcome` NULL if it failed, or must be tried again. */
static int try_change(struct attempt *attempt, struct error *err)
{
    struct slice secret = cluster_secret(attempt->cluster);
    HELD_CATALOG base = NULL;
    HELD_CATALOG next = NULL;
    SCOPED(catalog) draft = {0};
    int code = find_base(attempt, &base, err);

    if (code < 0 || (code = catalog_draft(base, secret, &draft, err)) < 0)
        return code;
    /* Before the edit, so that the ids which it draws have leapt too. */
    if (attempt->overruling)
        catalog_leap(&draft, base->revision);
    code = attempt->edit(&draft, attempt->argument, err);
    if (code <= 0) {
        attempt->outcome = catalog_hold(base);
        return code;
    }
    if (!attempt->overruling)
        catalog_stamp(&draft, base->revision + 1);
    if ((code = catalog_from_draft(&draft, secret, &next, err)) < 0 ||
        (code = commit(attempt, base, next, err)) <= 0)
        return code;
    attempt->outcome = catalog_hold(next);
    attempt->committed = true;
    return 0;
}

/* That may take a while, in which the other nodes can already fetch the change from this one. */
static void give_up_lock(struct attempt *attempt)
{
    struct error reported_later;

    if (attempt->committed)
        (void)!cluster_offer(attempt->cluster, attempt->outcome, &reported_later);
    etcd_end_change(&attempt->in_etcd);
}

static int decide(struct attempt *attempt, struct error *err)
{
    int code;

    if (take_turn(attempt->cluster, err) < 0)
        return err->code;
    attempt->in_etcd = (struct etcd_change){.etcd = attempt->cluster->etcd,
                                            .stopping = attempt->cluster->options->stopping,
                                            .deadline_ms = clock_monotonic_ms() + COMMIT_TIMEOUT_MS};
    while ((code = try_change(attempt, err)) == 0 && !attempt->outcome) {
        if (clock_monotonic_ms() >= attempt->in_etcd.deadline_ms) {
            code = error_set(err, ERR_BUSY, "other nodes keep changing the catalog");
            break;
        }
        clock_sleep_us((int64_t)random_below(BACKOFF_US_MAX));
    }
    if (attempt->in_etcd.token != 0)
        give_up_lock(attempt);
    end_turn(attempt->cluster);
    return code;
}

static int spread(struct cluster *cluster, const struct catalog *outcome, int64_t timeout_ms,
                  struct error *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;

    if (cluster_offer(cluster, outcome, err) < 0 ||
        cluster_await(cluster, outcome->revision, deadline_ms, err) < 0)
        return err->code;
    return announce_change(cluster, outcome, deadline_ms, err);
}

/* Learns of any revision that the stores have and etcd has lost, and fails early if no quorum could take one.
 */
static int confirm(struct cluster *cluster, struct error *err)
{
    SCOPED(session) session;

    session_init(&session, cluster);
    return session_confirm(&session, err) < 0 ? error_wrap(err, "cannot change the catalog") : 0;
}

/* A refusal such as "it exists already" is spread too: it may rest on a change whose author died. */
int cluster_change(struct cluster *cluster, catalog_edit *edit, void *argument, struct error *err)
{
    struct attempt attempt = {.cluster = cluster, .edit = edit, .argument = argument};
    struct error failure;

    if (cluster->etcd && confirm(cluster, err) < 0)
        return err->code;
    int code = decide(&attempt, err);
    HELD_CATALOG outcome = attempt.outcome;
    if (!outcome || spread(cluster, outcome, SPREAD_TIMEOUT_MS, &failure) == 0)
        return code;
    if (attempt.committed)
        return error_set(err, ERR_UNKNOWN_OUTCOME,
                         "the change is saved, but may not hold on every node yet: %s", failure.message);
    return error_set(err, ERR_UNAVAILABLE, "%s", failure.message);
}

static int change_briefly(struct attempt attempt, struct error *err)
{
    struct error ignored; /* heartbeats and etcd carry it to the rest */
    int code = decide(&attempt, err);
    HELD_CATALOG outcome = attempt.outcome;

    if (attempt.committed)
        (void)spread(attempt.cluster, outcome, BRIEF_SPREAD_MS, &ignored);
    return code;
}

int change_unconfirmed(struct cluster *cluster, catalog_edit *edit, void *argument, struct error *err)
{
    return change_briefly((struct attempt){.cluster = cluster, .edit = edit, .argument = argument}, err);
}

int change_overruling(struct cluster *cluster, catalog_edit *edit, void *argument, struct error *err)
{
    return change_briefly(
        (struct attempt){
            .cluster = cluster, .edit = edit, .argument = argument, .overruling = !cluster->etcd},
        err);
}
