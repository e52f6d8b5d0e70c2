/* register.h - one linearizable register per key, by single-key Paxos over the stores. It knows nothing of
 * what a record means. Thread-safe; a caller or a scan belongs to one thread at a time. */
#ifndef TARN_REGISTER_H
#define TARN_REGISTER_H

#include "tarn/base/field.h"
#include "tarn/partition.h"
#include "tarn/peer.h"

#define RECORD_NAME_BYTES_MAX 2200
#define RECORD_VALUE_BYTES_MAX (2 * MIB)
#define RECORD_PAGES_MAX 65536
#define PAGE_BYTES_MAX (1 * MIB)

enum record_kind {
    RECORD_OBJECT = 1,
    RECORD_UPLOAD = 2,
    RECORD_PART = 3
};

/* Rows sort by bucket, kind, then the name's bytes. */
struct record_key {
    uint64_t bucket;
    enum record_kind kind;
    struct slice name;
};

/* Ordered by time, then proposer. `time_us` is "ballot time": a hybrid clock near microseconds since 1970. */
struct ballot {
    uint64_t time_us;
    uint64_t proposer;
};

/* What a record adds to its bucket's totals. Stores sum these as rows change. */
enum usage_counter {
    USAGE_LIVE_OBJECTS,
    USAGE_LIVE_BYTES,
    USAGE_NONCURRENT_OBJECTS,
    USAGE_NONCURRENT_BYTES,
    USAGE_UPLOADS,
    USAGE_UPLOAD_BYTES,
    USAGE_RAW_BYTES,
    USAGE_COUNTERS,
};

struct usage {
    uint64_t of[USAGE_COUNTERS];
};

/* Immutable, and private to one record. Its id comes from page_new_id. */
struct page {
    uint64_t id;
    struct slice bytes;
};

struct record {
    bool exists;
    struct slice value;
    const uint64_t *page_ids; /* every page that the value names, in any order; stores drop all others */
    size_t page_count;
    uint64_t eager_page; /* one of them, or 0: READ_EAGER_PAGE brings it in the same call */
    struct usage usage;
    /* The ballot time of the last change of content, which may be a deletion; 0 if none is known. In a write,
     * 0 stands for now: only one that repairs or restores a record gives an earlier time. */
    uint64_t changed_us;
    uint64_t era; /* the partition map's, at that change; a write gives both or neither */

    /* Set by reads only. */
    struct slice eager_bytes;
    uint64_t written_us;       /* the ballot time of the last write of any kind; 0 if none is known */
    bool has_unknown_critical; /* in the row itself: register_change refuses to write it */
};

uint64_t page_new_id(void);

/* This node's proposer. */
struct registers;

/* Who asks, and under which catalog. */
struct register_caller {
    struct registers *registers;
    const struct partition_map *map;
    /* Called when a store refuses `map` as old. It sets a newer map (the old one stays valid), and repeats
     * whatever the catalog had decided, such as authorisation. Its error ends the operation. */
    int (*refresh)(struct register_caller *caller, struct error *err);
    int64_t timeout_ms; /* of each operation */
};

/* ---- Reading ---- */

enum {
    READ_EAGER_PAGE = 1
};

/* An absent key is a success with exists == false. Results live in `arena`. */
int register_read(struct register_caller *caller, const struct record_key *key, unsigned flags,
                  struct arena *arena, struct record *out, struct error *err) MUST_CHECK;
/* ERR_NOT_FOUND if a quorum lacks the page: the record has changed, so read it again. */
int register_read_page(struct register_caller *caller, const struct record_key *key, uint64_t page_id,
                       struct arena *arena, struct slice *out, struct error *err) MUST_CHECK;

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
};

/* Existing records in name order. It holds every change that ended before the scan began. */
struct register_scan;

struct register_scan *register_scan_new(struct register_caller *caller, const struct scan_range *range);
/* 1 with a row that is valid until the next call, 0 at the end, or an error. */
int register_scan_next(struct register_scan *scan, struct slice *name, struct record *out,
                       struct error *err) MUST_CHECK;
/* Skips, unread, every name that starts with `prefix`. */
void register_scan_skip_prefix(struct register_scan *scan, struct slice prefix);
void register_scan_free(struct register_scan *scan);

/* ---- Totals ---- */

/* From the stores' counters, with no scan. Changes in flight may or may not be counted. */
int register_usage(struct register_caller *caller, uint64_t bucket, struct usage *out,
                   struct error *err) MUST_CHECK;

#endif
