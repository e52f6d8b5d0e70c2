/* feed.c - hands a store's changes to the copies of its journal, and knows how far those have come.
 *
 * A batch enters the feeds after its commit, while its writer still holds the lock that orders the writes to
 * its keys. A checkpoint may see a batch before that, so it ends only once those batches have entered too.
 * Replaying every change over the checkpoint then gives the store's own state (J2). */
#include <stdlib.h>

#include "metadata/store/changes.h"
#include "metadata/store/store_private.h"

#define BACKLOG_BYTES_MIN (16 * MIB)
#define BACKLOG_BYTES_MAX (64 * MIB)
#define KEYS_END SLICE("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff")
#define BOOKMARK_NOTE SLICE("bookmark")
/* What lies between, the engine may keep for KV_UNLISTED. */
#define BEFORE_UNLISTED SLICE("\x84")
#define AFTER_UNLISTED SLICE("\x85")

struct feed {
    struct store *store;
    /* Under the feeds' lock. */
    struct feed *next;
    struct buffer backlog;
    int64_t opened_ms;
    int64_t backlog_since_ms, taken_since_ms; /* the oldest change of each; 0 if there is none */
    uint64_t durable_count;
    bool broken, whole;
    /* Its owner's. */
    size_t range; /* of the checkpoint, which goes on from `position` */
    struct buffer position;
    uint64_t last_seen_commit;
    uint64_t taken_count;
    bool taken_whole;
};

/* ---- Writers ---- */

void feeds_begin_commit(struct store *store, struct commit *commit, struct kv_batch *batch)
{
    struct feeds *feeds = &store->feeds;
    struct buffer *changes = kv_batch_changes(batch);

    commit->changes = *changes;
    *changes = (struct buffer){0};
    LOCK_SCOPE(&feeds->lock);
    commit->serial = ++feeds->commits;
    LIST_INSERT_HEAD(&feeds->committing, commit, link);
}

static void feed_break(struct feed *feed)
{
    feed->broken = true;
    buffer_release(&feed->backlog);
    condition_broadcast(&feed->store->feeds.wanted);
}

void feeds_end_commit(struct store *store, struct commit *commit, uint64_t weight, bool succeeded)
{
    struct feeds *feeds = &store->feeds;
    size_t backlog_max = MIN(MAX(store->cache_bytes / 4, BACKLOG_BYTES_MIN), BACKLOG_BYTES_MAX);
    SCOPED(buffer) changes = commit->changes;
    LOCK_SCOPE(&feeds->lock);

    LIST_REMOVE(commit, link);
    if (succeeded)
        feeds->count += weight;
    if (!succeeded || changes.size > 0)
        feeds->bookmark.size = 0;
    for (struct feed *feed = feeds->first; feed; feed = feed->next) {
        if (feed->broken || (succeeded && changes.size == 0))
            continue;
        if (feed->backlog_since_ms == 0)
            feed->backlog_since_ms = clock_monotonic_ms();
        if (!succeeded || feed->backlog.size > backlog_max) { /* J1 */
            feed_break(feed);
            continue;
        }
        buffer_add(&feed->backlog, buffer_slice(&changes));
        if (feed->backlog.size >= journal_limits.piece_bytes)
            condition_broadcast(&feeds->wanted);
    }
}

void feeds_restart(struct store *store)
{
    LOCK_SCOPE(&store->feeds.lock);

    store->feeds.count = store->count;
    store->feeds.wanted_count = MIN(store->feeds.wanted_count, store->count);
    for (struct feed *feed = store->feeds.first; feed; feed = feed->next)
        feed_break(feed);
}

/* ---- How far the journal has come. The static functions need the lock ---- */

/* It has made every change from before this durable. */
static int64_t horizon_ms(const struct feed *feed)
{
    if (feed->taken_since_ms != 0)
        return feed->taken_since_ms;
    return feed->backlog_since_ms != 0 ? feed->backlog_since_ms : clock_monotonic_ms();
}

/* A checkpoint may take as long as it needs, unless it began after the patience had run out. */
static bool has_failed(const struct feeds *feeds)
{
    int64_t patience_ends_ms = feeds->patient_since_ms + JOURNAL_PATIENCE_MS;

    for (const struct feed *feed = feeds->first; feed; feed = feed->next)
        if (feed->whole || feed->opened_ms < patience_ends_ms)
            return false;
    return feeds->expected && clock_monotonic_ms() >= patience_ends_ms;
}

static bool has_journalled(const struct feeds *feeds, uint64_t count)
{
    bool any = false;

    for (const struct feed *feed = feeds->first; feed; feed = feed->next) {
        if (feed->whole && feed->durable_count < count) /* J3 */
            return false;
        any |= feed->whole;
    }
    return any || !feeds->expected || has_failed(feeds); /* J8 */
}

bool store_await_journal(struct store *store, uint64_t *count, int64_t until_ms)
{
    struct feeds *feeds = &store->feeds;
    LOCK_SCOPE(&feeds->lock);

    if (*count == 0)
        *count = feeds->count;
    feeds->wanted_count = MAX(feeds->wanted_count, MIN(*count, feeds->count));
    condition_broadcast(&feeds->wanted);
    while (!has_journalled(feeds, *count))
        if (!condition_wait_until(&feeds->advanced, &feeds->lock, until_ms))
            return false;
    return true;
}

struct journal_health store_journal_health(struct store *store)
{
    struct feeds *feeds = &store->feeds;
    LOCK_SCOPE(&feeds->lock);
    struct journal_health health = {.failed = has_failed(feeds)};
    int64_t reached_ms = feeds->reached_ms;

    for (const struct feed *feed = feeds->first; feed; feed = feed->next) {
        health.copies += feed->whole;
        reached_ms = feed->whole ? MAX(reached_ms, horizon_ms(feed)) : reached_ms;
    }
    health.lag_ms = feeds->expected ? MAX(clock_monotonic_ms() - reached_ms, 0) : 0;
    return health;
}

/* ---- A feed ---- */

void store_expect_feeds(struct store *store)
{
    LOCK_SCOPE(&store->feeds.lock);

    store->feeds.expected = true;
    store->feeds.reached_ms = store->feeds.patient_since_ms = clock_monotonic_ms();
}

int store_check_feedable(struct store *store, struct error *err)
{
    mutex_lock(&store->lock);
    bool feedable = store->online && store->id != 0 && store->id >= store->void_below;
    mutex_unlock(&store->lock);
    if (feedable)
        return 0;
    LOCK_SCOPE(&store->feeds.lock);
    store->feeds.patient_since_ms = clock_monotonic_ms(); /* the drives are not to blame */
    return error_set(err, ERR_CANCELLED, "the store is offline");
}

/* With the lock held. */
static struct feed *add_feed(struct store *store)
{
    struct feed *feed = NEW(struct feed);

    *feed = (struct feed){.store = store, .next = store->feeds.first, .opened_ms = clock_monotonic_ms()};
    store->feeds.first = feed;
    return feed;
}

struct feed *feed_open(struct store *store)
{
    LOCK_SCOPE(&store->feeds.lock);

    return add_feed(store);
}

void feed_close(struct feed *feed)
{
    if (!feed)
        return;
    struct feeds *feeds = &feed->store->feeds;
    LOCK_SCOPE(&feeds->lock);
    struct feed **link = &feeds->first;

    while (*link != feed)
        link = &(*link)->next;
    *link = feed->next;
    if (feed->whole) {
        feeds->reached_ms = MAX(feeds->reached_ms, horizon_ms(feed));
        feeds->patient_since_ms = clock_monotonic_ms();
    }
    condition_broadcast(&feeds->advanced);
    buffer_release(&feed->backlog);
    buffer_release(&feed->position);
    free(feed);
}

bool feed_await(struct feed *feed, int64_t rested_ms, int64_t until_ms)
{
    struct feeds *feeds = &feed->store->feeds;
    LOCK_SCOPE(&feeds->lock);

    while (!feeds->hurried && !feed->broken && feed->backlog.size < journal_limits.piece_bytes) {
        bool is_wanted = feeds->wanted_count > feed->durable_count && rested_ms <= until_ms;

        if (is_wanted && clock_monotonic_ms() >= rested_ms)
            return true;
        if (!condition_wait_until(&feeds->wanted, &feeds->lock, is_wanted ? rested_ms : until_ms))
            return is_wanted;
    }
    return true;
}

void store_hurry_feeds(struct store *store)
{
    LOCK_SCOPE(&store->feeds.lock);

    store->feeds.hurried = true;
    condition_broadcast(&store->feeds.wanted);
}

struct scanning {
    struct feed *feed;
    enum kv_family family;
    struct buffer *out;
    size_t full_bytes;
    bool stopped;
};

static bool copy_entry(struct slice key, struct slice value, void *context)
{
    struct scanning *scanning = context;

    scanning->stopped = scanning->out->size >= scanning->full_bytes;
    if (scanning->stopped)
        buffer_add(&scanning->feed->position, key);
    else
        changes_add(scanning->out, (struct kv_change){scanning->family, false, key, value});
    return !scanning->stopped;
}

/* 1 once it has passed the last key. */
static int scan_on(struct feed *feed, struct buffer *out, struct error *err)
{
    const struct {
        enum kv_family family;
        struct slice from, end;
    } ranges[] = {
        {KV_NOTES, SLICE("\x80"), BEFORE_UNLISTED},
        {KV_NOTES, AFTER_UNLISTED, KEYS_END},
        {KV_ROWS, SLICE(""), KEYS_END},
        {KV_PAGES, SLICE(""), KEYS_END},
        {KV_SHELF, SLICE(""), KEYS_END},
        {KV_UNLISTED, SLICE(""), KEYS_END},
    };
    struct scanning scanning = {
        .feed = feed, .out = out, .full_bytes = out->size + journal_limits.piece_bytes};

    for (; feed->range < COUNT_OF(ranges); feed->range++) {
        SCOPED(buffer) from = feed->position;

        feed->position = (struct buffer){0};
        scanning.family = ranges[feed->range].family;
        if (store_use(feed->store, err) < 0)
            return err->code;
        int status = kv_scan(feed->store->kv, scanning.family,
                             from.size > 0 ? buffer_slice(&from) : ranges[feed->range].from,
                             ranges[feed->range].end, copy_entry, &scanning, err);
        store_unuse(feed->store);
        if (status < 0 || scanning.stopped)
            return status;
    }
    return 1;
}

static bool is_committing(const struct feeds *feeds, uint64_t up_to_serial)
{
    for (const struct commit *commit = LIST_FIRST(&feeds->committing); commit;
         commit = LIST_NEXT(commit, link))
        if (commit->serial <= up_to_serial)
            return true;
    return false;
}

/* The two buffers change places, so that neither is allocated anew. */
static int take_backlog(struct feed *feed, struct feed_piece *out, struct error *err)
{
    struct feeds *feeds = &feed->store->feeds;
    struct buffer empty = out->changes;
    LOCK_SCOPE(&feeds->lock);

    if (feed->broken)
        return error_set(err, ERR_BUSY, "the copy has fallen too far behind its store");
    empty.size = 0;
    out->changes = feed->backlog;
    feed->backlog = empty;
    feed->taken_since_ms = feed->backlog_since_ms;
    feed->backlog_since_ms = 0;
    out->position.count = feed->taken_count = feeds->count;
    feed->taken_whole |=
        feed->last_seen_commit != 0 && !is_committing(feeds, feed->last_seen_commit); /* J2 */
    out->whole = feed->taken_whole;
    /* A write to other folders' notes moves the count on, which matters only to those who wait for it. */
    return out->changes.size > 0 || out->whole != feed->whole ||
           (feed->whole && feeds->wanted_count > feed->durable_count);
}

int feed_take(struct feed *feed, struct feed_piece *out, struct error *err)
{
    struct mark mark;

    if (store_check_feedable(feed->store, err) < 0)
        return err->code;
    store_mark(feed->store, &mark); /* first, so that a piece never claims an id that it lacks */
    out->position.store = mark.store;
    int status = take_backlog(feed, out, err);
    if (status < 0 || feed->last_seen_commit != 0)
        return status;
    status = scan_on(feed, &out->changes, err);
    if (status == 1) {
        LOCK_SCOPE(&feed->store->feeds.lock);
        feed->last_seen_commit = ++feed->store->feeds.commits;
    }
    return status < 0 ? status : 1;
}

void feed_confirm(struct feed *feed)
{
    struct feeds *feeds = &feed->store->feeds;
    LOCK_SCOPE(&feeds->lock);

    feed->durable_count = feed->taken_count;
    feed->whole = feed->taken_whole;
    feed->taken_since_ms = 0;
    condition_broadcast(&feeds->advanced);
}

/* ---- Going on after a clean stop ---- */

void store_set_bookmark(struct store *store, struct slice bookmark)
{
    struct feeds *feeds = &store->feeds;
    LOCK_SCOPE(&feeds->lock);

    feeds->bookmark.size = 0;
    for (const struct feed *feed = feeds->first; feed; feed = feed->next)
        if (feed->broken || feed->backlog_since_ms != 0 || feed->taken_since_ms != 0)
            return;
    buffer_add(&feeds->bookmark, bookmark);
}

int feeds_save_bookmark(struct store *store, struct error *err)
{
    struct slice bookmark = buffer_slice(&store->feeds.bookmark);

    if (bookmark.size == 0)
        return 0;
    struct kv_batch *batch = kv_batch_new(store->kv);
    batch_write_note(batch, SPACE_STATE, BOOKMARK_NOTE, &bookmark);
    return kv_batch_commit(batch, false, err);
}

int feeds_take_bookmark(struct store *store, struct kv_batch *batch, struct error *err)
{
    LOCK_SCOPE(&store->feeds.lock);

    store->feeds.bookmark.size = 0;
    int found = note_load(store->kv, SPACE_STATE, BOOKMARK_NOTE, &store->feeds.bookmark, err);
    if (found != 0)
        batch_write_note(batch, SPACE_STATE, BOOKMARK_NOTE, NULL);
    return found;
}

bool feeds_resume(struct store *store, struct buffer *bookmark, struct feed **out, size_t count)
{
    struct feeds *feeds = &store->feeds;
    LOCK_SCOPE(&feeds->lock);

    buffer_add(bookmark, buffer_slice(&feeds->bookmark));
    for (size_t i = 0; i < count && feeds->bookmark.size > 0; i++) {
        out[i] = add_feed(store);
        out[i]->last_seen_commit = ++feeds->commits;
    }
    return feeds->bookmark.size > 0;
}
