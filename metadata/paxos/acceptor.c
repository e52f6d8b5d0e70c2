/* acceptor.c - a store's answers about single keys. */
#include "metadata/paxos/acceptor.h"

/* On a full disk a row may still grow by this much: deleting can mean adding a marker or a state. */
#define FULL_GROWTH_BYTES_MAX 4096
/* A call that waits holds up the next catalog, so the caller asks again instead. */
#define JOURNAL_WAIT_MS 100

static int refuse_in_doubt(const struct store *store, struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE,
                     "store %u has not heard from a majority of the partition since its node started",
                     store->installed.store_id);
}

static int check_key(const struct exchange *exchange, struct slice key, struct error *err)
{
    const struct store *store = exchange->store;

    if (!row_key_is_valid(key))
        return error_set(err, ERR_INVALID, "a row's key has %zu bytes", key.size);
    if (!store_votes_on(store, key))
        return error_set(err, ERR_UNAVAILABLE, "store %u is not a member of the key's partition",
                         store->installed.store_id);
    if (exchange->doubted &&
        partition_set_has(exchange->doubted, row_key_partition(key, store->installed.map.count)))
        return refuse_in_doubt(store, err);
    return 0;
}

/* ---- Reading. A row is visible only once it is durable, so this takes no lock. ---- */

static int reply_with_page(struct exchange *exchange, uint64_t page_id, struct error *err)
{
    struct item page = {.number = page_id};
    int found =
        store_load_page(exchange->store, exchange->request.key, page_id, exchange->arena, &page.bytes, err);

    if (found > 0)
        message_add(&exchange->reply, exchange->arena, page);
    return MIN(found, 0);
}

static int serve_read(struct exchange *exchange, struct error *err)
{
    const struct message *request = &exchange->request;
    struct row row;

    if (store_peek_row(exchange->store, request->key, exchange->arena, &row, err) < 0)
        return err->code;
    if (row.damaged) {
        exchange->reply.flags |= MESSAGE_DAMAGED;
        return 0;
    }
    exchange->reply.ballot = row.ballot;
    if (ballot_equal(row.ballot, request->known))
        return 0;
    exchange->reply.row = row.encoded;
    if ((request->flags & MESSAGE_EAGER) && row.record.eager_page != 0)
        return reply_with_page(exchange, row.record.eager_page, err);
    return 0;
}

static int read_one_of_many(struct exchange *exchange, const struct item *question, struct item *answer,
                            struct error *err)
{
    struct row row;

    answer->number = ANSWER_ABSTAINS;
    if (check_key(exchange, question->key, err) < 0)
        return 0;
    if (store_peek_row(exchange->store, question->key, exchange->arena, &row, err) < 0)
        return err->code;
    if (row.damaged)
        return 0;
    *answer = (struct item){.ballot = row.ballot};
    if (!question->number)
        return 0;
    answer->row = row.encoded;
    if (!(exchange->request.flags & MESSAGE_EAGER) || row.record.eager_page == 0)
        return 0;
    return store_load_page(exchange->store, question->key, row.record.eager_page, exchange->arena,
                           &answer->bytes, err);
}

static int load_one_page_of_many(struct exchange *exchange, const struct item *question, struct item *answer,
                                 struct error *err)
{
    if (check_key(exchange, question->key, err) < 0)
        return 0;
    return store_load_page(exchange->store, question->key, question->number, exchange->arena, &answer->bytes,
                           err);
}

typedef int item_server(struct exchange *exchange, const struct item *question, struct item *answer,
                        struct error *err);

static int serve_items(struct exchange *exchange, item_server *serve, struct error *err)
{
    const struct message *request = &exchange->request;
    size_t bytes = 0;

    for (size_t i = 0; i < MIN(request->items.count, MESSAGE_ITEMS_MAX); i++) {
        struct item answer = {0};

        if (serve(exchange, &request->items.items[i], &answer, err) < 0)
            return err->code;
        bytes += answer.row.size + answer.bytes.size;
        if (bytes > MIN(request->bytes_max, READ_MANY_BYTES_MAX))
            break;
        message_add(&exchange->reply, exchange->arena, answer);
    }
    return 0;
}

static int serve_read_many(struct exchange *exchange, struct error *err)
{
    return serve_items(exchange, read_one_of_many, err);
}

static int serve_page_many(struct exchange *exchange, struct error *err)
{
    return serve_items(exchange, load_one_page_of_many, err);
}

static int serve_page(struct exchange *exchange, struct error *err)
{
    if (exchange->request.items.count != 1)
        return error_set(err, ERR_INVALID, "a page request must name one page");
    return reply_with_page(exchange, exchange->request.items.items[0].number, err);
}

/* ---- Voting ---- */

/* 1 if the slot promises the ballot. Else the reply says that it does not. */
static int promise(struct exchange *exchange, struct slot *slot, struct ballot ballot, struct error *err)
{
    int promised = slot_promise(exchange->store, slot, ballot, &exchange->reply.ballot, err);

    if (promised == 0)
        exchange->reply.flags |= MESSAGE_REFUSED;
    return promised;
}

/* With the slot locked. It may be repeated: a slot promises its own ballot again. */
static int prepare(struct exchange *exchange, struct slot *slot, struct error *err)
{
    int promised = promise(exchange, slot, exchange->request.ballot, err);

    if (promised <= 0)
        return promised;
    exchange->reply.floor_us = exchange->store->floor_us;
    if (exchange->store->nearly_full)
        exchange->reply.flags |= MESSAGE_NEARLY_FULL;
    return serve_read(exchange, err);
}

static int serve_prepare(struct exchange *exchange, struct error *err)
{
    struct slot *slot = slot_of(exchange->store, exchange->request.key);

    if (!exchange->must_not_wait)
        mutex_lock(&slot->lock);
    else if (exchange->request.ballot.time_us > exchange->store->ceiling_us || !mutex_try_lock(&slot->lock))
        return error_set(err, ERR_BUSY, "the promise would have to wait for a write");
    int status = prepare(exchange, slot, err);
    mutex_unlock(&slot->lock);
    return status;
}

/* A page that the new row names and the old one does not. */
struct addition {
    uint64_t id;
    const struct item *sent; /* NULL if it was staged */
};

struct replacement {
    struct row old, next;
    VECTOR(struct addition) additions;
};

static const struct item *find_page(const struct message *request, uint64_t page_id)
{
    for (size_t i = 0; i < request->items.count; i++)
        if (request->items.items[i].number == page_id)
            return &request->items.items[i];
    return NULL;
}

/* Puts those that the store cannot find into the reply. */
static int find_additions(struct exchange *exchange, struct replacement *change, struct error *err)
{
    const struct record *record = &change->next.record;

    for (size_t i = 0; i < record->page_count && exchange->reply.items.count < MESSAGE_ITEMS_MAX; i++) {
        uint64_t id = record->page_ids[i];

        if (row_names_page(&change->old, id))
            continue;
        int staged = store_has_staged(exchange->store, exchange->request.key, id, err);
        if (staged < 0)
            return staged;
        const struct item *sent = staged ? NULL : find_page(&exchange->request, id);
        if (staged || sent)
            *ARENA_PUSH(exchange->arena, &change->additions) = (struct addition){id, sent};
        else
            message_add(&exchange->reply, exchange->arena, (struct item){.number = id});
    }
    return 0;
}

static bool takes_space(const struct replacement *change)
{
    const struct record *old = &change->old.record, *next = &change->next.record;

    return next->exists && (!old->exists || next->page_count > old->page_count ||
                            next->value.size > old->value.size + FULL_GROWTH_BYTES_MAX);
}

static int write_replacement(struct store *store, struct slice key, const struct replacement *change,
                             struct error *err)
{
    struct kv_batch *batch = kv_batch_new(store->kv);

    for (size_t i = 0; i < change->additions.count; i++) {
        const struct addition *page = &change->additions.items[i];

        if (page->sent)
            batch_put_page(batch, key, page->id, page->sent->bytes);
        else
            batch_unindex_staged(batch, key, page->id);
    }
    batch_replace_row(batch, key, row_key_partition(key, store->installed.map.count), &change->old,
                      &change->next);
    store->shelved_rows += change->next.shelved;
    store->dropped_rows += change->old.shelved && change->old.record.exists;
    store->dropped_rows += (change->old.record.due & ~change->next.record.due) != 0;
    return store_commit_vote(store, batch, err);
}

static int serve_accept(struct exchange *exchange, struct error *err)
{
    struct store *store = exchange->store;
    struct slice key = exchange->request.key;
    struct replacement change = {0};

    if (row_decode(exchange->request.row, exchange->arena, &change.next, err) < 0)
        return err->code;
    if (row_is_absent(&change.next))
        return error_set(err, ERR_INVALID, "an accept has no row");
    exchange->reply.store = exchange->request.store;
    exchange->reply.known = change.next.ballot;
    struct slot *slot = slot_of(store, key);
    LOCK_SCOPE(&slot->lock);
    if (store_load_row(store, key, exchange->arena, &change.old, err) < 0)
        return err->code;
    if (ballot_equal(change.old.ballot, change.next.ballot))
        return 0;
    int promised = promise(exchange, slot, change.next.ballot, err);
    if (promised <= 0)
        return promised;
    bool is_chosen = ballot_equal(slot->chosen, change.next.ballot);
    change.next.shelved = is_chosen && store_can_shelve(store, key, &change.next);
    if (store->full && takes_space(&change))
        return error_set(err, ERR_NO_SPACE, "the disk of store %u is full", store->installed.store_id);
    if (find_additions(exchange, &change, err) < 0)
        return err->code;
    return exchange->reply.items.count > 0 ? 0 : write_replacement(store, key, &change, err);
}

/* Not synced: the accept that names these pages syncs them with it. */
static int serve_stage(struct exchange *exchange, struct error *err)
{
    const struct message *request = &exchange->request;
    struct store *store = exchange->store;
    LOCK_SCOPE(&slot_of(store, request->key)->lock);
    struct row row;

    if (store_load_row(store, request->key, exchange->arena, &row, err) < 0)
        return err->code;
    struct kv_batch *batch = kv_batch_new(store->kv);
    for (size_t i = 0; i < request->items.count; i++) {
        const struct item *page = &request->items.items[i];

        if (row_names_page(&row, page->number))
            continue;
        batch_put_page(batch, request->key, page->number, page->bytes);
        batch_index_staged(batch, request->key, page->number);
    }
    return store_commit(store, batch, false, err);
}

/* ---- Housekeeping ---- */

/* The lock waits out an accept that passed its check before the floor rose. */
static int inspect(struct store *store, struct slice key, struct ballot *out, struct error *err)
{
    LOCK_SCOPE(&slot_of(store, key)->lock);
    SCOPED(arena) arena = {0};
    struct row row;

    if (store_load_row(store, key, &arena, &row, err) < 0)
        return err->code;
    *out = row.ballot;
    return 0;
}

static int serve_inspect(struct exchange *exchange, struct error *err)
{
    const struct message *request = &exchange->request;

    if (slots_raise_floor(exchange->store, request->floor_us, err) < 0)
        return err->code;
    exchange->reply.floor_us = slots_latest_vote_us(exchange->store);
    for (size_t i = 0; i < request->items.count; i++) {
        struct slice key = request->items.items[i].key;
        struct item answer = {0};

        if (check_key(exchange, key, err) < 0 || inspect(exchange->store, key, &answer.ballot, err) < 0)
            return err->code;
        slots_note_floor(exchange->store, row_key_partition(key, exchange->store->installed.map.count),
                         request->floor_us);
        message_add(&exchange->reply, exchange->arena, answer);
    }
    /* The caller waits for the replicas' journals in turn, so all of them start now. */
    if (request->items.count > 0)
        (void)store_await_journal(exchange->store, &exchange->reply.count, 0);
    return 0;
}

static int serve_floors(struct exchange *exchange, struct error *err)
{
    struct store *store = exchange->store;

    (void)err;
    for (uint32_t i = 0; i < store->installed.map.count; i++)
        if (store->roles[i] == ROLE_MEMBER)
            message_add(&exchange->reply, exchange->arena,
                        (struct item){.number = i, .ballot.time_us = slots_floor_of(store, i)});
    return 0;
}

static int serve_journal(struct exchange *exchange, struct error *err)
{
    if (exchange->must_not_wait)
        return error_set(err, ERR_BUSY, "the journal would have to wait for a write");
    exchange->reply.count = exchange->request.count;
    if (!store_await_journal(exchange->store, &exchange->reply.count, clock_monotonic_ms() + JOURNAL_WAIT_MS))
        exchange->reply.flags |= MESSAGE_REFUSED;
    return 0;
}

int acceptor_serve(enum record_method method, struct exchange *exchange, struct error *err)
{
    static const struct {
        int (*serve)(struct exchange *, struct error *);
        bool one_key, locks, is_no_vote;
    } methods[METHOD_END] = {
        [METHOD_READ] = {serve_read, .one_key = true},
        [METHOD_PREPARE] = {serve_prepare, .one_key = true, .locks = true},
        [METHOD_ACCEPT] = {serve_accept, .one_key = true, .locks = true},
        [METHOD_STAGE] = {serve_stage, .one_key = true, .locks = true},
        [METHOD_PAGE] = {serve_page, .one_key = true},
        [METHOD_SCAN] = {.serve = acceptor_scan},
        [METHOD_USAGE] = {.serve = acceptor_usage},
        [METHOD_INSPECT] = {serve_inspect, .locks = true},
        [METHOD_DROP] = {acceptor_drop, .locks = true},
        [METHOD_SHELVE] = {acceptor_shelve, .locks = true},
        [METHOD_FLOORS] = {serve_floors, .is_no_vote = true},
        [METHOD_READ_MANY] = {.serve = serve_read_many},
        [METHOD_PAGE_MANY] = {.serve = serve_page_many},
        [METHOD_JOURNAL] = {.serve = serve_journal},
    };

    /* Failing at once keeps a hung device from taking the node's threads. */
    if (methods[method].locks && store_is_stalled(exchange->store))
        return error_set(err, ERR_BUSY, "writes to store %u have stalled",
                         exchange->store->installed.store_id);
    if (methods[method].one_key && check_key(exchange, exchange->request.key, err) < 0)
        return err->code;
    if (!methods[method].one_key && !methods[method].is_no_vote && exchange->doubted)
        return refuse_in_doubt(exchange->store, err);
    return methods[method].serve(exchange, err);
}
