/* message.h - what proposers and stores say to each other. Requests and replies share one shape. */
#ifndef METADATA_PAXOS_MESSAGE_H
#define METADATA_PAXOS_MESSAGE_H

#include "metadata/store/row.h"
#include "tarn/base/schema.h"
#include "tarn/partition.h"
#include "tarn/peer.h"
#include "tarn/store_journal.h"

/* The most page bytes, and the most items, that a proposer puts into one message. */
#define MESSAGE_PAGE_BYTES_MAX (2 * MIB)
#define MESSAGE_ITEMS_MAX 2048
/* Of the rows and pages in one reply to METHOD_READ_MANY or METHOD_PAGE_MANY. */
#define READ_MANY_BYTES_MAX (4 * MIB)
#define ANSWER_ABSTAINS 1
/* It reads the items of those one after the other, perhaps from its disk. */
#define STORE_READS_PER_MS 2

enum record_method {
    /* key, known, EAGER -> ballot, row unless its ballot is `known`, the eager page as an item; or DAMAGED */
    METHOD_READ = PEER_METHODS_RECORD,
    /* key, ballot, known -> as for a read, floor_us and NEARLY_FULL; or REFUSED and the ballot to beat */
    METHOD_PREPARE,
    /* key, row, pages as items -> the store, and the row's ballot as `known`. If it does not take the row,
     * also REFUSED and the ballot to beat, or missing page ids as items */
    METHOD_ACCEPT,
    /* key, pages as items -> nothing */
    METHOD_STAGE,
    /* key, a page id as an item -> the page as an item, if the store has it */
    METHOD_PAGE,
    /* key, end, limits, SKIP_SHELF or due, optionally a set of partitions as the row -> rows as items, and
     * the key to go on from unless the range has ended */
    METHOD_SCAN,
    /* key, of which the bucket counts -> an item per partition, with its counters */
    METHOD_USAGE,
    /* keys as items, floor_us to raise first -> an item for each, with its accepted ballot; as floor_us, the
     * time of the store's latest vote; and with items, the count for METHOD_JOURNAL */
    METHOD_INSPECT,
    /* keys and ballots of tombstones as items, and the positions of their replicas' journals -> nothing */
    METHOD_DROP,
    /* keys and ballots of chosen rows as items -> nothing */
    METHOD_SHELVE,
    /* nothing -> an item per partition of which it is a member, with its floor there as the ballot's time */
    METHOD_FLOORS,
    /* keys as items, whose number says whether to send the row; EAGER, bytes_max -> for as many as fit, an
     * item with the ballot, and the row and its eager page; or with ANSWER_ABSTAINS as its number */
    METHOD_READ_MANY,
    /* keys and page ids as items, bytes_max -> for as many as fit, an item with the page if the store has it
     */
    METHOD_PAGE_MANY,
    /* a count, or 0 for the store's present one -> that count; REFUSED unless it has journalled so far */
    METHOD_JOURNAL,
    METHOD_END,
};

enum {
    MESSAGE_EAGER = 1,
    MESSAGE_REFUSED = 2,
    MESSAGE_NEARLY_FULL = 4,
    MESSAGE_SKIP_SHELF = 8, /* its tombstones */
    MESSAGE_DAMAGED = 16,
    MESSAGE_SKIP_UNLISTED = 32,
};

struct item {
    struct slice key;
    struct ballot ballot;
    uint64_t number; /* a page id or a partition */
    struct slice bytes;
    struct slice row;
};

struct message {
    uint32_t store;
    uint32_t flags;
    struct slice key, end;
    struct ballot ballot, known;
    struct slice row;
    uint64_t floor_us;
    uint64_t clock_us; /* in every reply: the node's ballot time */
    uint32_t rows_max, bytes_max;
    uint8_t due;
    uint64_t count;
    VECTOR(struct journal_position) positions;
    struct slice marks; /* in every message between two nodes; see witness.h */
    VECTOR(struct item) items;
};

extern const struct schema message_schema, journal_position_schema;

static inline void message_add(struct message *message, struct arena *arena, struct item item)
{
    *ARENA_PUSH(arena, &message->items) = item;
}

#endif
