/* store.h - this node's stores: each a RocksDB that holds rows, pages, a copy of the catalog and some local
 * notes. Thread-safe. */
#ifndef TARN_STORE_H
#define TARN_STORE_H

#include "tarn/partition.h"
#include "tarn/record.h"

struct store;

struct store_identity {
    uint8_t uuid[16];       /* random, from formatting; the catalog ties it to a store id */
    uint32_t feature_level; /* 0 until store_raise_level */
};

/* Formats `path`, which must be missing, empty or left by a format that was cut short. ERR_EXISTS if it holds
 * a store, ERR_CONFLICT if it holds other files. */
int store_format(const char *path, struct error *err) MUST_CHECK;
/* ERR_NOT_FOUND if `path` holds no store; nothing is written there then. ERR_CONFLICT if it is in use. */
int store_open(const char *path, size_t cache_bytes, struct store **out, struct error *err) MUST_CHECK;
void store_close(struct store *store);
const struct store_identity *store_identity(const struct store *store);
/* Durably raises the folder to FEATURE_LEVEL, so that releases of earlier levels refuse it. */
int store_raise_level(struct store *store, struct error *err) MUST_CHECK;

struct store_health {
    bool online;
    bool forgotten;   /* and so not online; see witness.h */
    bool nearly_full; /* new bytes should not go inline */
    uint64_t total_bytes, free_bytes;
};
/* Also notices a folder that was emptied or unmounted, which takes the store offline. Call it every second.
 */
void store_check(struct store *store, struct store_health *out);
/* While held, the checks do not purge the partitions that the store has left. */
void store_hold_purge(struct store *store, bool held);
/* Takes it offline for good. The next checks let go of its folder. */
void store_retire(struct store *store);

/* Notes are a store's own, not replicated. Each space belongs to one folder. */
enum note_space {
    NOTES_CLUSTER = 1,
    NOTES_HINTS = 2,
    NOTES_RECLAIM = 3,
    NOTES_REPAIR = 4,
    NOTES_JOBS = 5
};

int store_put_note(struct store *store, enum note_space space, struct slice key, struct slice value,
                   bool sync, struct error *err) MUST_CHECK;
int store_get_note(struct store *store, enum note_space space, struct slice key, struct buffer *out,
                   struct error *err) MUST_CHECK;
int store_delete_note(struct store *store, enum note_space space, struct slice key,
                      struct error *err) MUST_CHECK;
/* In key order, from `from`, until `visit` returns false. */
int store_scan_notes(struct store *store, enum note_space space, struct slice from,
                     bool (*visit)(struct slice key, struct slice value, void *context), void *context,
                     struct error *err) MUST_CHECK;

/* A store's copy of the catalog is a small root and named entries. It does not look into either. */
#define COPY_HASH_BYTES 16

struct copy_entry {
    struct slice name, bytes;
    const uint8_t *hash; /* of both; NULL: the entry goes */
};

struct catalog_copy {
    struct slice root;
    uint64_t since; /* the entries are those that changed after this revision; 0: they are all, by name */
    const struct copy_entry *entries;
    size_t count;
};

/* The root. ERR_NOT_FOUND if there is no copy yet. */
int store_read_catalog(struct store *store, struct buffer *out, struct error *err) MUST_CHECK;
/* By name. */
typedef void entry_visitor(struct slice name, struct slice bytes, void *context);
int store_read_entries(struct store *store, entry_visitor *visit, void *context,
                       struct error *err) MUST_CHECK;
/* Makes the store vote as `store_id` under `map`, which it copies. Returns once `copy` is durable and the
 * calls of older revisions have drained; from then on those get ERR_STALE. An older revision than the
 * store's is ignored. A store serves nothing before the first call, also after a restart. It writes only the
 * entries that differ, and all or none. ERR_STALE if the store's revision is not the copy's `since`. */
int store_install_catalog(struct store *store, uint32_t store_id, const struct partition_map *map,
                          const struct catalog_copy *copy, struct error *err) MUST_CHECK;

/* Whether it is known to have lost writes. It serves no call then, until it takes a new id. */
bool store_has_forgotten(struct store *store);
/* Does nothing unless `store_id` is later than its own. Then it leaves every partition, with its rows intact,
 * and serves nothing before the next installation. ERR_STALE if its own is the later. */
int store_take_id(struct store *store, uint32_t store_id, const struct partition_map *map,
                  struct error *err) MUST_CHECK;

/* Keeps a witness's marks in the store's folder, and syncs its own mark with them. */
int store_keep_marks(struct store *store, struct slice marks, struct error *err) MUST_CHECK;
/* What its folder held when it was opened. */
struct slice store_kept_marks(const struct store *store);
/* For a store that is not attached yet: compares it with those of the marks that are its own. */
void store_compare_marks(struct store *store, struct slice marks);

#endif
