#include "metadata/paxos/cover.h"

#include <stdlib.h>

#include "tarn/base/clock.h"
#include "tarn/base/random.h"

static uint32_t enlist(struct cover *cover, struct registers *registers, struct store_address address)
{
    for (uint32_t i = 0; i < cover->stores.count; i++)
        if (cover->stores.items[i].address.store == address.store)
            return i;
    *VECTOR_PUSH(&cover->stores) = (struct cover_store){
        .address = address, .reach = registers_reach(registers, address), .wanted = true};
    return (uint32_t)cover->stores.count - 1;
}

static bool is_wanted(const struct cover_store *store)
{
    return store->wanted;
}

static bool is_ready(const struct cover_store *store)
{
    return store->ready;
}

static bool covers(const struct cover *cover, bool (*counts)(const struct cover_store *))
{
    for (uint32_t i = 0; i < cover->map->count; i++) {
        const struct cover_partition *partition = &cover->partitions[i];
        unsigned set = 0;

        for (size_t voter = 0; voter < partition->voters.count; voter++)
            set |= counts(&cover->stores.items[partition->stores[voter]]) ? VOTER(voter) : 0;
        if (!voters_have_quorum(&partition->voters, set))
            return false;
    }
    return true;
}

/* From a random start, to spread the load. */
static void spare(struct cover *cover, enum reach reach)
{
    size_t count = cover->stores.count;
    size_t start = count > 0 ? random_below(count) : 0;

    for (size_t i = 0; i < count; i++) {
        struct cover_store *store = &cover->stores.items[(start + i) % count];

        if (store->reach != reach)
            continue;
        store->wanted = false;
        store->wanted = !covers(cover, is_wanted);
    }
}

void cover_init(struct cover *cover, struct registers *registers, const struct partition_map *map)
{
    *cover = (struct cover){.map = map, .partitions = NEW_ARRAY(struct cover_partition, map->count)};
    for (uint32_t i = 0; i < map->count; i++) {
        struct cover_partition *partition = &cover->partitions[i];

        voters_init(&partition->voters, &map->partitions[i]);
        for (size_t voter = 0; voter < partition->voters.count; voter++)
            partition->stores[voter] = enlist(cover, registers, partition->voters.addresses[voter]);
    }
    spare(cover, REACH_SUSPECT);
}

void cover_narrow(struct cover *cover)
{
    spare(cover, REACH_REMOTE);
    spare(cover, REACH_LOCAL);
}

void cover_release(struct cover *cover)
{
    free(cover->stores.items);
    free(cover->partitions);
    *cover = (struct cover){0};
}

/* ---- Gathering ---- */

struct gathering {
    struct cover *cover;
    struct operation *op;
    const struct cover_question *question;
    struct fanout *fanout;
    bool widened; /* every store has been asked */
    struct error failure;
};

static void gathering_release(struct gathering *gathering)
{
    fanout_free(gathering->fanout, STRAGGLERS_CANCEL);
}

static void ask(struct gathering *gathering, size_t index)
{
    const struct cover_store *store = &gathering->cover->stores.items[index];
    struct message request = {0};

    gathering->question->compose(gathering->question->context, index, &request);
    registers_send(gathering->op->registers, gathering->fanout,
                   &(struct store_call){.address = store->address,
                                        .method = gathering->question->method,
                                        .revision = gathering->cover->map->revision,
                                        .deadline_ms = gathering->op->deadline_ms,
                                        .run_inline = store->reach == REACH_LOCAL,
                                        .tag = index},
                   &request);
}

static void ask_unready(struct gathering *gathering, bool wanted)
{
    const struct cover *cover = gathering->cover;

    for (size_t i = 0; i < cover->stores.count; i++)
        if (cover->stores.items[i].wanted == wanted && !cover->stores.items[i].ready)
            ask(gathering, i);
}

static void widen(struct gathering *gathering)
{
    if (!gathering->widened)
        ask_unready(gathering, false);
    gathering->widened = true;
}

static void take_result(struct gathering *gathering, const struct peer_result *result)
{
    const struct cover_question *question = gathering->question;
    size_t index = result->tag;
    struct error failure;

    if (question->receive(question->context, index, result, &failure) < 0) {
        failure_note(&gathering->failure, &failure);
        widen(gathering);
    } else if (!gathering->cover->stores.items[index].ready) {
        ask(gathering, index);
    }
}

int cover_gather(struct cover *cover, struct operation *op, const struct cover_question *question,
                 struct error *err)
{
    SCOPED(gathering)
    gathering = {.cover = cover, .op = op, .question = question, .fanout = fanout_new(op->registers->peers)};

    ask_unready(&gathering, true);
    while (gathering.widened ? !covers(cover, is_ready) : fanout_pending(gathering.fanout) > 0) {
        int64_t until_ms = gathering.widened ? op->deadline_ms : clock_monotonic_ms() + PATIENCE_MS;
        const struct peer_result *result = fanout_wait(gathering.fanout, until_ms);

        if (result)
            take_result(&gathering, result);
        if (gathering.failure.code == ERR_STALE || (!result && gathering.widened))
            return failure_report(&gathering.failure, err);
        if (!result)
            widen(&gathering);
    }
    for (size_t i = 0; gathering.widened && i < cover->stores.count; i++)
        cover->stores.items[i].wanted = cover->stores.items[i].ready;
    return operation_check_witness(op, err);
}

/* ---- One request to all ---- */

struct broadcast {
    struct cover *cover;
    struct registers *registers;
    const struct message *request;
    struct arena *arena;
    struct message *replies;
};

static void compose_same(void *context, size_t store, struct message *request)
{
    (void)store;
    *request = *((const struct broadcast *)context)->request;
}

static int keep_reply(void *context, size_t store, const struct peer_result *result, struct error *err)
{
    struct broadcast *broadcast = context;
    struct message reply;

    if (registers_receive(broadcast->registers, result, broadcast->arena, &reply, err) < 0)
        return err->code;
    broadcast->replies[store] = reply;
    broadcast->cover->stores.items[store].ready = true;
    return 0;
}

int cover_ask_all(struct cover *cover, struct operation *op, enum record_method method,
                  const struct message *request, struct arena *arena, struct message *replies,
                  struct error *err)
{
    struct broadcast broadcast = {cover, op->registers, request, arena, replies};

    return cover_gather(cover, op, &(struct cover_question){method, compose_same, keep_reply, &broadcast},
                        err);
}
