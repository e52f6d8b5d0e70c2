/* request_object.c - PUT, DELETE, GET, and changes in place. */
#include <inttypes.h>

#include "server/gc/gc.h"
#include "tests/sim/recovery_audit.h"
#include "tests/sim/requests.h"

struct reading {
    struct key *key;
    bool answered;
};

int select_bucket(struct session *session, struct error *err)
{
    int code = session_select_bucket(session, LEDGER_BUCKET, err);

    if (code == ERR_NOT_FOUND)
        world_fail("the bucket is gone: %s", err->message);
    return code;
}

struct call plan_write(const struct key *key, uint32_t value, struct write_conditions *conditions)
{
    struct call call = {.verb = VERB_WRITE, .value = value, .expected = key->seen_value};

    /* A delete's condition tells a delete marker from no version at all, which a history does not. */
    call.conditional = dice_one_in(2) && (value != 0 || (key->seen_value != 0 && !ledger.versioned));
    if (call.conditional && call.expected != 0)
        conditions->if_match = key->seen_etag;
    else if (call.conditional)
        conditions->if_none_match = SLICE("*");
    return call;
}

struct slice etag_of(uint32_t value)
{
    return slice_from(arena_printf(&ledger.arena, "%032x", value));
}

int write_body(struct object_writer *writer, uint64_t size, struct error *err)
{
    uint8_t bytes[3 * SIZE_CLASS_BYTES];

    for (uint64_t i = 0; i < size; i++)
        bytes[i] = value_byte(size, i);
    return object_writer_write(writer, slice_of(bytes, size), err);
}

static bool is_absent(int code, const struct error *err)
{
    return code == ERR_NOT_FOUND && err->reason == S3_NO_SUCH_KEY;
}

enum outcome outcome_of(int code, const struct error *err)
{
    if (code >= 0)
        return OUTCOME_DONE;
    if (code == ERR_PRECONDITION || is_absent(code, err))
        return OUTCOME_REFUSED;
    world_note("error %d: %s", code, err->message);
    return code == ERR_UNKNOWN_OUTCOME ? OUTCOME_UNKNOWN : OUTCOME_FAILED;
}

static void remember(struct key *key, uint32_t value, struct slice etag)
{
    key->seen_value = value;
    key->seen_etag = arena_copy(&ledger.arena, etag);
}

static int store_value(struct node *node, struct session *session, const struct key *key, uint32_t value,
                       const struct write_conditions *conditions, struct error *err)
{
    SCOPED(arena) arena = {0};
    uint64_t size = value_size(value);
    struct object_writer *writer = NULL;
    struct object_info info;
    int code = object_writer_new(node->objects, session, key->name, size, conditions, &writer, err);

    if (code == 0)
        code = write_body(writer, size, err);
    if (code == 0)
        code = object_writer_commit(writer, &(struct object_attributes){0}, etag_of(value), NULL, &arena,
                                    &info, err);
    object_writer_free(writer);
    return code;
}

static void write_value(struct node *node, struct session *session, struct key *key, uint32_t value)
{
    struct write_conditions conditions = {0};
    struct call *call = ledger_begin(key, plan_write(key, value, &conditions));
    struct delete_result result;
    struct error err;
    int code = select_bucket(session, &err);

    if (code == 0 && value != 0)
        code = store_value(node, session, key, value, &conditions, &err);
    else if (code == 0)
        code =
            object_delete(node->objects, session, key->name, (struct slice){0}, &conditions, &result, &err);
    ledger_end(key, call, outcome_of(code, &err));
    if (code == 0)
        remember(key, value, etag_of(value));
}

static void put(struct node *node, struct session *session, void *key)
{
    write_value(node, session, key, value_new());
}

static void erase(struct node *node, struct session *session, void *key)
{
    write_value(node, session, key, 0);
}

void request_put(struct key *key)
{
    node_run(node_any_serving(), put, key, CLIENT_PATIENCE_US);
}

void request_delete(struct key *key)
{
    node_run(node_any_serving(), erase, key, CLIENT_PATIENCE_US);
}

static void touch(struct node *node, struct session *session, void *argument)
{
    struct key *key = argument;
    struct call *call = ledger_begin(key, (struct call){.verb = VERB_READ, .rewrites = true});
    struct pairs tags = {&(struct pair){SLICE("tag"), etag_of(dice_below(1000))}, 1};
    SCOPED(arena) arena = {0};
    struct object_info info = {0};
    struct error err;
    int code = select_bucket(session, &err);

    if (code == 0 && (ledger.versioned || dice_one_in(2)))
        code = object_amend(node->objects, session, key->name, (struct slice){0},
                            &(struct object_amendment){.tags = &tags}, &arena, &info, &err);
    else if (code == 0)
        code = object_copy_onto_self(node->objects, session, &(struct self_copy){.key = key->name}, &arena,
                                     NULL, &info, &err);
    call->value = code == 0 ? value_of_size(info.size) : 0;
    ledger_end(key, call, code == 0 || is_absent(code, &err) ? OUTCOME_DONE : OUTCOME_FAILED);
}

void request_touch(struct key *key)
{
    node_run(node_any_serving(), touch, key, CLIENT_PATIENCE_US);
}

void check_bytes(struct object_view *view, int *code, struct error *err)
{
    uint64_t offset = 0;
    struct slice piece;

    while ((*code = object_view_next(view, &piece, err)) >= 0 && piece.size > 0)
        for (size_t i = 0; i < piece.size; i++, offset++)
            if (piece.data[i] != value_byte(view->info.size, offset))
                world_fail("a read gives wrong bytes: value %u at %" PRIu64, value_of_size(view->info.size),
                           offset);
    if (*code < 0 && recovery_may_be_astray(value_of_size(view->info.size))) {
        *code = recovery_may_be_gone(value_of_size(view->info.size)) ? 0 : *code;
        return;
    }
    /* Reclaim spares what is being read, unless the reader's node has been silent for very long. */
    if (*code == ERR_CORRUPT && world.now_us < SILENT_NODE_WAIT_MS * MILLISECOND_US)
        world_fail("a read loses its shards: value %u: %s", value_of_size(view->info.size), err->message);
    if (*code >= 0 && offset != view->info.size)
        world_fail("a read ends early: value %u at %" PRIu64, value_of_size(view->info.size), offset);
}

static void get(struct node *node, struct session *session, void *argument)
{
    struct reading *reading = argument;
    struct key *key = reading->key;
    struct call *call = ledger_begin(key, (struct call){.verb = VERB_READ});
    struct object_query query = {.key = key->name, .with_bytes = true};
    SCOPED(object_view) view = {0};
    struct error err;
    int code = select_bucket(session, &err);

    if (code == 0)
        code = object_open(node->objects, session, &query, &view, &err);
    if (outcome_of(code, &err) != OUTCOME_DONE && !is_absent(code, &err)) {
        ledger_end(key, call, OUTCOME_FAILED);
        return;
    }
    call->value = code == 0 ? value_of_size(view.info.size) : 0;
    ledger_end(key, call, OUTCOME_DONE);
    remember(key, call->value, view.info.etag);
    if (dice_one_in(8))
        fiber_sleep(dice_duration(SECOND_US / 10, 2 * SECOND_US)); /* a slow client */
    if (call->value != 0)
        check_bytes(&view, &code, &err);
    reading->answered = call->value == 0 || outcome_of(code, &err) == OUTCOME_DONE;
}

bool request_get_through(struct node *node, struct key *key, int64_t patience_us)
{
    struct reading *reading = ARENA_NEW(&ledger.arena, struct reading);

    reading->key = key;
    return node_run(node, get, reading, patience_us) && reading->answered;
}

void request_get(struct key *key)
{
    request_get_through(node_any_serving(), key, CLIENT_PATIENCE_US);
}
