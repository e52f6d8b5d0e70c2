/* etcd_commit.c - writes a change of any size into etcd, all or nothing.
 *
 * Whatever is sent under the lock also compares the head, so a request that arrives late does no harm. */
#include <string.h>

#include "server/catalog/etcd_catalog.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/random.h"

#define LOCK_KEYS CHANGE_KEYS "lock/"
#define HOLDER_KEY LOCK_KEYS "holder"
#define LAST_HOLDER_KEY "last-lock"
#define PROGRESS_KEY LOCK_KEYS "progress"
/* A holder that shows no progress for this long loses the lock. That costs it a try, and nothing else. */
#define LOCK_PATIENCE_MS (3 * SECOND_MS)
#define LOCK_POLL_US_MAX 40000
/* After this many, a change takes the lock, so that busy nodes cannot starve it. */
#define RACES_MAX 4
#define RETRY_PAUSE_MS 200
#define AFTER_ALARM_MS (5 * SECOND_MS)

static struct slice token_bytes(const uint64_t *token)
{
    return slice_of(token, *token ? sizeof *token : 0);
}

static void expect(struct etcd_pairs *expected, struct slice head, const uint64_t *token)
{
    etcd_pairs_add(expected, CATALOG_KEYS, SLICE(HEAD_ENTRY), head);
    etcd_pairs_add(expected, HOLDER_KEY, SLICE(""), token_bytes(token));
}

static bool has_time(const struct etcd_change *change)
{
    return clock_monotonic_ms() < change->deadline_ms && !(change->stopping && *change->stopping);
}

/* ---- The lock ---- */

/* Moves what is committed into place, and frees the lock, if that is still this token's. */
static int unlock(struct etcd *etcd, uint64_t token, struct error *err)
{
    SCOPED(etcd_head) head = {0};
    SCOPED(etcd_pairs) expected = {0};
    SCOPED(etcd_pairs) staged = {0};
    SCOPED(etcd_pairs) writes = {0};
    SCOPED(etcd_pairs) ending = {0};

    if (etcd_read_head(etcd, &head, err) < 0)
        return err->code;
    const char *folder = etcd_staging_folder(&head.fields, &staged.arena);
    if (etcd_get(etcd, folder, &staged, err) < 0)
        return err->code;
    for (size_t i = 0; i < staged.list.count; i++)
        etcd_pairs_add(&writes, CATALOG_KEYS, slice_skip(staged.list.items[i].key, strlen(folder)),
                       etcd_unstage(staged.list.items[i].value));
    expect(&expected, head.sealed, &token);
    etcd_pairs_add(&ending, CHANGE_KEYS, SLICE(""), SLICE(""));
    int code = etcd_write_all(etcd, &expected, &writes, PROGRESS_KEY, err);
    return code <= 0 ? code : MIN(etcd_write_all(etcd, &expected, &ending, NULL, err), 0);
}

/* 1 if the lock has passed from `holder`, which is empty for a free one, to `token`. It passes to no token
 * twice, however late a request arrives. */
static int pass_lock(struct etcd *etcd, struct slice holder, uint64_t token, struct error *err)
{
    SCOPED(etcd_pairs) expected = {0};
    SCOPED(etcd_pairs) writes = {0};

    if (etcd_get(etcd, LAST_HOLDER_KEY, &expected, err) < 0)
        return err->code;
    if (expected.list.count == 0)
        etcd_pairs_add(&expected, LAST_HOLDER_KEY, SLICE(""), SLICE(""));
    etcd_pairs_add(&expected, HOLDER_KEY, SLICE(""), holder);
    etcd_pairs_add(&writes, HOLDER_KEY, SLICE(""), token_bytes(&token));
    etcd_pairs_add(&writes, LAST_HOLDER_KEY, SLICE(""), token_bytes(&token));
    int code = etcd_swap(etcd, &expected, &writes, err);
    return code == ERR_UNKNOWN_OUTCOME ? 0 : code; /* the next look tells */
}

/* Under a token of its own, so that the change never mistakes the lock for one with nothing left to move. */
static int break_lock(struct etcd *etcd, struct slice holder, struct error *err)
{
    uint64_t token = random_u64() | 1;

    log_info("a change of the catalog has stalled in %s, and is finished or dropped now", etcd_name(etcd));
    return pass_lock(etcd, holder, token, err) < 0 ? err->code : unlock(etcd, token, err);
}

struct lock_watch {
    struct buffer seen;
    int64_t stalled_at_ms;
};

static void lock_watch_release(struct lock_watch *watch)
{
    buffer_release(&watch->seen);
}

/* 1 once the change holds the lock. */
static int try_lock(struct etcd_change *change, struct lock_watch *watch, struct error *err)
{
    SCOPED(etcd_pairs) lock = {0};
    SCOPED(buffer) state = {0};

    if (etcd_get(change->etcd, LOCK_KEYS, &lock, err) < 0)
        return err->code;
    if (lock.list.count == 0) {
        change->token = random_u64() | 1;
        return pass_lock(change->etcd, SLICE(""), change->token, err);
    }
    struct slice holder = lock.list.items[0].value;
    if (slice_equal(holder, token_bytes(&change->token)))
        return 1;
    for (size_t i = 0; i < lock.list.count; i++)
        buffer_add(&state, lock.list.items[i].value);
    if (!slice_equal(buffer_slice(&state), buffer_slice(&watch->seen))) {
        watch->seen.size = 0;
        buffer_add(&watch->seen, buffer_slice(&state));
        watch->stalled_at_ms = clock_monotonic_ms() + LOCK_PATIENCE_MS;
    }
    if (clock_monotonic_ms() >= watch->stalled_at_ms)
        return break_lock(change->etcd, holder, err);
    clock_sleep_us((int64_t)random_below(LOCK_POLL_US_MAX));
    return 0;
}

static int take_lock(struct etcd_change *change, struct error *err)
{
    SCOPED(lock_watch) watch = {0};
    int code;

    while ((code = try_lock(change, &watch, err)) == 0)
        if (!has_time(change))
            return error_set(err, ERR_BUSY,
                             "another node is making a large change to the catalog: try again");
    return code == ERR_UNKNOWN_OUTCOME ? (err->code = ERR_UNAVAILABLE) : code;
}

void etcd_end_change(struct etcd_change *change)
{
    struct error err;

    if (unlock(change->etcd, change->token, &err) < 0)
        log_debug("the next change of the catalog tidies up after this one: %s", err.message);
    change->token = 0;
}

/* ---- Writing the head ---- */

/* 1 if it was applied, 0 if the head has moved on without it, and ERR_BUSY if the head has not moved. */
static int find_in_history(struct etcd *etcd, const struct catalog *base, const struct catalog *next,
                           struct error *err)
{
    SCOPED(etcd_head) head = {0};

    if (etcd_read_head(etcd, &head, err) < 0)
        return err->code;
    if (slice_equal(head.sealed, catalog_head(base)))
        return error_set(err, ERR_BUSY, "another node is making a large change to the catalog: try again");
    enum descent descent = catalog_descends_from(&head.fields, next);
    if (descent == DESCENT_UNKNOWN)
        return error_set(err, ERR_UNKNOWN_OUTCOME, "too many other changes have followed");
    return descent == DESCENT_YES;
}

/* The one swap that decides a change. */
struct deciding {
    const struct catalog *base, *next;
    struct etcd_pairs writes;
    bool is_staged;
};

static void deciding_release(struct deciding *deciding)
{
    etcd_pairs_release(&deciding->writes);
}

static int swap(struct etcd_change *change, const struct deciding *deciding, struct error *err)
{
    SCOPED(etcd_pairs) expected = {0};

    expect(&expected, catalog_head(deciding->base), &change->token);
    return etcd_swap(change->etcd, &expected, &deciding->writes, err);
}

/* Repeating the swap is safe, and settles it: once the head has moved, or the lock that it names is gone, no
 * copy still on its way can apply. One that names no lock could, when another's is freed; so it goes on. */
static int settle(struct etcd_change *change, const struct deciding *deciding, struct error *err)
{
    while (has_time(change)) {
        int code = swap(change, deciding, err);
        bool has_failed = code == 0;

        if (has_failed || code == ERR_NO_SPACE)
            code = find_in_history(change->etcd, deciding->base, deciding->next, err);
        if (code >= 0)
            return code;
        if (has_failed && code == ERR_BUSY && deciding->is_staged)
            return 0;
        if (!has_failed || code != ERR_BUSY || take_lock(change, err) < 0)
            clock_sleep_us(RETRY_PAUSE_MS * 1000LL);
    }
    err->code = ERR_UNKNOWN_OUTCOME;
    return error_wrap(err, "the change may or may not be saved, so check before you repeat it");
}

static int decide(struct etcd_change *change, const struct deciding *deciding, struct error *err)
{
    struct error later;
    int code = swap(change, deciding, err);

    if (code == ERR_NO_SPACE) {
        int found = find_in_history(change->etcd, deciding->base, deciding->next, &later);

        code = found == 1 ? 1 : found == 0 || found == ERR_BUSY ? ERR_NO_SPACE : ERR_UNKNOWN_OUTCOME;
    }
    return code == ERR_UNKNOWN_OUTCOME ? settle(change, deciding, err) : code;
}

/* ---- Committing ---- */

static int commit_at_once(struct etcd_change *change, const struct catalog *base, const struct catalog *next,
                          const struct entry_list *changes, struct error *err)
{
    SCOPED(deciding) deciding = {.base = base, .next = next};

    for (size_t i = 0; i < changes->list.count; i++)
        etcd_pairs_add(&deciding.writes, CATALOG_KEYS, changes->list.items[i].name,
                       changes->list.items[i].sealed);
    if (!etcd_fits_one_swap(&deciding.writes))
        return error_set(err, ERR_TOO_LARGE, "the change is too large for one transaction");
    if ((change->token != 0 || change->races_lost >= RACES_MAX) && take_lock(change, err) < 0)
        return err->code;
    return decide(change, &deciding, err);
}

/* An entry that etcd has taken under its longer name will also fit into place. */
static int commit_in_stages(struct etcd_change *change, const struct catalog *base,
                            const struct catalog *next, const struct entry_list *changes, struct error *err)
{
    SCOPED(deciding) deciding = {.base = base, .next = next, .is_staged = true};
    SCOPED(etcd_pairs) expected = {0};
    SCOPED(etcd_pairs) staged = {0};
    const char *folder = etcd_staging_folder(next, &staged.arena);

    for (const struct encoded_entry *at = changes->list.items; at < changes->list.items + changes->list.count;
         at++)
        if (!slice_is(at->name, HEAD_ENTRY))
            etcd_pairs_add(&staged, folder, at->name,
                           at->sealed.size > 0 ? at->sealed : SLICE(STAGED_REMOVAL));
    if (take_lock(change, err) < 0)
        return err->code;
    int64_t began_ms = clock_monotonic_ms();
    expect(&expected, catalog_head(base), &change->token);
    int code = etcd_write_all(change->etcd, &expected, &staged, PROGRESS_KEY, err);
    if (code <= 0)
        return code == ERR_UNKNOWN_OUTCOME ? (err->code = ERR_UNAVAILABLE) : code;
    change->deadline_ms += clock_monotonic_ms() - began_ms;
    etcd_pairs_add(&deciding.writes, CATALOG_KEYS, SLICE(HEAD_ENTRY), catalog_head(next));
    return decide(change, &deciding, err);
}

int etcd_commit(struct etcd_change *change, const struct catalog *base, const struct catalog *next,
                const struct entry_list *changes, struct error *err)
{
    int code = commit_at_once(change, base, next, changes, err);

    if (code == ERR_TOO_LARGE)
        code = commit_in_stages(change, base, next, changes, err);
    change->races_lost += code == 0;
    return code;
}

/* ---- Within the quota ---- */

/* All that a tenant can do to fill etcd: anything but shrinking a bucket's documents, or deleting it. */
static bool adds_to_bucket(const struct bucket_entry *old, const struct bucket_entry *new)
{
    return bucket_documents_bytes(new) >= bucket_documents_bytes(old) && new->state == old->state;
}

static bool is_addition(const struct catalog *base, const struct catalog *next,
                        const struct entry_list *changes)
{
    bool adds = next->buckets.count > base->buckets.count || next->keys.count > base->keys.count;

    for (size_t i = 0; i < changes->list.count && !adds; i++) {
        struct slice name = changes->list.items[i].name;
        const struct shared_entry *old = entry_set_find(catalog_entries(base), name);
        const struct shared_entry *new = entry_set_find(catalog_entries(next), name);

        if (old && new &&entry_kind_of(name) == ENTRY_BUCKET)
            adds = adds_to_bucket(&old->bucket, &new->bucket);
        if (old && new &&entry_kind_of(name) == ENTRY_KEY)
            adds = key_grants_bytes(&new->key) > key_grants_bytes(&old->key);
    }
    return adds;
}

int etcd_commit_within_quota(struct etcd_change *change, const struct catalog *base,
                             const struct catalog *next, struct error *err)
{
    SCOPED(entry_list) changes = {0};
    size_t bytes = 0;

    entry_set_difference(catalog_entries(base), catalog_entries(next), &changes);
    for (size_t i = 0; i < changes.list.count; i++)
        bytes += changes.list.items[i].sealed.size;
    if (etcd_make_room(change->etcd, catalog_entries(next)->bytes, bytes, err) < 0 &&
        is_addition(base, next, &changes))
        return err->code;
    int code = etcd_commit(change, base, next, &changes, err);
    if (code != ERR_NO_SPACE || !etcd_clear_alarm(change->etcd))
        return code;
    change->deadline_ms = MAX(change->deadline_ms, clock_monotonic_ms() + AFTER_ALARM_MS);
    return 0;
}
