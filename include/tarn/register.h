/* register.h - one linearizable register per key, by single-key Paxos over the stores. It knows nothing of
 * what a record means. Thread-safe; a caller or a scan belongs to one thread at a time. */
#ifndef TARN_REGISTER_H
#define TARN_REGISTER_H

#include "tarn/partition.h"
#include "tarn/peer.h"
#include "tarn/record.h"

/* This node's proposer. */
struct registers;
struct store;

/* Registers the acceptor's peer methods, and makes this node's proposer. */
int registers_new(struct peers *peers, struct registers **out, struct error *err) MUST_CHECK;
/* Routes calls for `store_id` to the store, in place of any earlier id. It must outlive the registers. */
void registers_attach_store(struct registers *registers, uint32_t store_id, struct store *store);
/* After peers_stop. */
void registers_free(struct registers *registers);

/* Who asks, and under which catalog. */
struct register_caller {
    struct registers *registers;
    const struct partition_map *map;
    /* Called when a store refuses `map` as old. It sets a newer map (the old one stays valid), and repeats
     * whatever the catalog had decided, such as authorisation. Its error ends the operation. */
    int (*refresh)(struct register_caller *caller, struct error *err);
    int64_t timeout_ms; /* of each operation */
    /* Set for good once a store may have taken a write of its that was not known to be chosen. */
    bool has_had_doubt;
};

/* Succeeds once a quorum of stores has confirmed that the caller's map is the newest, refreshing it if not.
 */
int register_confirm_revision(struct register_caller *caller, struct error *err) MUST_CHECK;

/* ---- Reading ---- */

enum {
    READ_EAGER_PAGE = 1
};

/* An absent key is a success with exists == false. Results live in `arena`. */
int register_read(struct register_caller *caller, const struct record_key *key, unsigned flags,
                  struct arena *arena, struct record *out, struct error *err) MUST_CHECK;

#define READ_MANY_KEYS_MAX 1024

/* Reads the first keys, each as register_read does, with one call to each store while those agree. Returns
 * how many it read: at least one, and as many as take about `bytes_max`. */
int register_read_many(struct register_caller *caller, const struct record_key *keys, size_t count,
                       unsigned flags, size_t bytes_max, struct arena *arena, struct record *out,
                       struct error *err) MUST_CHECK;
/* ERR_NOT_FOUND if a quorum lacks the page: the record has changed, so read it again. */
int register_read_page(struct register_caller *caller, const struct record_key *key, uint64_t page_id,
                       struct arena *arena, struct slice *out, struct error *err) MUST_CHECK;

struct wanted_page {
    const struct record_key *key;
    uint64_t id;
    struct slice bytes; /* the result; absent if it did not come */
};

/* Asks one store for each page, and each store once, for up to READ_MANY_KEYS_MAX pages, which should be of
 * a few MiB in all. It only saves calls: for a page that did not come, use register_read_page. */
void register_prefetch_pages(struct register_caller *caller, struct wanted_page *pages, size_t count,
                             struct arena *arena);

/* ---- Changing ---- */

/* One attempt at a change: it starts between prepare and accept. */
struct round {
    struct register_caller *caller;
    const struct record_key *key;
    struct arena *arena; /* register_change's */
    struct ballot ballot;
    struct record current;
    bool nearly_full; /* one of the stores that promised is: bytes that can go elsewhere should */

    /* For ROUND_WRITE: the new record (exists == false deletes it), and the pages that `current` lacks. */
    struct record next;
    VECTOR(struct page) new_pages;
    uint8_t done; /* the due marks that the write takes off */
    /* Whatever the function wants to tell its caller, in `arena`. */
    void *outcome;
};

enum {
    ROUND_KEEP = 0,
    ROUND_WRITE = 1
};

/* Returns ROUND_KEEP, ROUND_WRITE or an error, which refuses the change. It may run several times, and which
 * run takes effect is known only afterwards: it must report through round->outcome alone. It may read other
 * records and this one's pages (round_read_page), but change none. */
typedef int change_function(struct round *round, void *argument, struct error *err);

/* A page of round->current. If it fails, return its error: the register retries where that can help. */
int round_read_page(struct round *round, uint64_t page_id, struct slice *out, struct error *err) MUST_CHECK;

struct change {
    change_function *apply;
    void *argument;
    /* Even ROUND_KEEP is accepted by a quorum, under a ballot later than ballot_after_us, so no earlier
     * proposal can surface afterwards. Without this, ROUND_KEEP and a refusal are as strong as a read. */
    bool full_round;
    uint64_t ballot_after_us;
};

/* Applies the change exactly once, and gives the outcome (if not NULL) of the run that took effect.
 * ERR_UNKNOWN_OUTCOME: it may have been applied, or be applied later. Any other error: it never will be. */
int register_change(struct register_caller *caller, const struct record_key *key, const struct change *change,
                    struct arena *arena, void **outcome, struct error *err) MUST_CHECK;

/* Takes the mark off, unless the record's content has changed since it was `seen`. */
int register_clear_due(struct register_caller *caller, const struct record_key *key, enum due_mark mark,
                       const struct record *seen, struct error *err) MUST_CHECK;

/* The present ballot time. */
uint64_t registers_now_us(struct registers *registers);
uint32_t register_partition_of(const struct partition_map *map, const struct record_key *key);

static inline const struct partition *register_partition(const struct register_caller *caller,
                                                         const struct record_key *key)
{
    return &caller->map->partitions[register_partition_of(caller->map, key)];
}

/* ---- Listing ---- */

struct scan_range {
    uint64_t bucket;
    enum record_kind kind;
    struct slice prefix;
    struct slice from; /* the first name that may be returned; empty for the start */
    size_t expected;   /* about how many rows the caller will take */
    /* Unless 0: only the rows that have this mark, deleted ones too. It costs what is marked. */
    enum due_mark due;
    bool live_only; /* it may leave out, at no cost, the objects' records that count no live object */
    bool onward;    /* it goes on through all later kinds and buckets */
};

/* Existing records in name order. It holds every change that ended before the scan began. */
struct register_scan;

struct register_scan *register_scan_new(struct register_caller *caller, const struct scan_range *range);
/* 1 with a row that is valid until the next call, 0 at the end, or an error. */
int register_scan_next(struct register_scan *scan, struct slice *name, struct record *out,
                       struct error *err) MUST_CHECK;
/* The whole key of that row. */
struct record_key register_scan_key(const struct register_scan *scan);
/* Skips, unread, every name that starts with `prefix`. */
void register_scan_skip_prefix(struct register_scan *scan, struct slice prefix);
void register_scan_free(struct register_scan *scan);

/* ---- Totals ---- */

/* From the stores' counters, with no scan. Changes in flight may or may not be counted. */
int register_usage(struct register_caller *caller, uint64_t bucket, struct usage *out,
                   struct error *err) MUST_CHECK;

#endif
