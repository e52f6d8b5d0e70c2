/* request_object.c - PUT, DELETE, GET, and changes in place. */
#include "server/gc/gc.h"
#include "tarn/object_many.h"
#include "tests/sim/recovery_audit.h"
#include "tests/sim/requests.h"

struct reading {
    struct key *key;
    struct object_query query;
    const struct value *version; /* if it asks for one */
    bool answered;
};

int select_bucket(struct session *session, const struct key *key, struct error *err)
{
    int code = session_select_bucket(session, key_bucket(key), err);

    if (code == ERR_NOT_FOUND && !key->spare)
        world_fail("the bucket is gone: %s", err->message);
    return code;
}

struct call plan_write(const struct key *key, uint32_t value, struct write_conditions *conditions)
{
    struct call call = {.verb = VERB_WRITE, .value = value, .expected = key->seen_value};

    /* A delete's condition tells a delete marker from no version at all, which a history does not. */
    call.conditional = dice_one_in(2) && (value != 0 || (key->seen_value != 0 && !ledger.versioned));
    call.conditional &= !ledger.sharing || call.expected == 0;
    if (call.conditional && call.expected != 0)
        conditions->if_match = key->seen_etag;
    else if (call.conditional)
        conditions->if_none_match = SLICE("*");
    return call;
}

enum checksum_algorithm algorithm_draw(void)
{
    return DICE_PICK(enum checksum_algorithm, CHECKSUM_NONE, CHECKSUM_CRC32C, CHECKSUM_CRC64NVME);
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

static int store_value(struct node *node, struct session *session, const struct key *key,
                       const struct value *value, const struct write_conditions *conditions,
                       struct error *err)
{
    SCOPED(arena) arena = {0};
    struct object_attributes attributes = value_attributes(value);
    struct checksum checksum = digest_of(algorithm_draw(), value->bytes);
    struct object_writer *writer = NULL;
    struct object_info info;
    int code =
        object_writer_new(node->objects, session, key->name, value->bytes.size, conditions, &writer, err);

    if (code == 0)
        code = object_writer_write(writer, value->bytes, err);
    if (code == 0)
        code = object_writer_commit(writer, &attributes, bytes_etag(value->bytes), &checksum, &arena, &info,
                                    err);
    if (code == 0)
        value_check_info(&info, NULL);
    object_writer_free(writer);
    return code;
}

static void write_value(struct node *node, struct session *session, struct key *key, uint32_t value)
{
    struct write_conditions conditions = {0};
    struct call *call = ledger_begin(key, plan_write(key, value, &conditions));
    struct delete_result result;
    struct error err;
    int code = select_bucket(session, key, &err);

    if (code == 0 && value != 0)
        code = store_value(node, session, key, value_get(value), &conditions, &err);
    else if (code == 0)
        code =
            object_delete(node->objects, session, key->name, (struct slice){0}, &conditions, &result, &err);
    ledger_end(key, call, outcome_of(code, &err));
    if (code == 0)
        remember(key, value, bytes_etag(value_get(value)->bytes));
}

static void put(struct node *node, struct session *session, void *key)
{
    struct value *value = value_new();

    value->bytes = bytes_draw();
    write_value(node, session, key, value->number);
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

/* ---- Changes in place ---- */

int check_is_value(const struct object_info *version, void *value, struct error *err)
{
    if (value_get(value_of(&version->attributes)) != value)
        return error_set(err, ERR_CONFLICT, "the key holds another value by now");
    return 0;
}

static int amend(struct node *node, struct session *session, const struct key *key, struct value *value,
                 struct error *err)
{
    SCOPED(arena) arena = {0};
    struct pairs tags = value_begin_amendment(value);
    struct object_amendment amendment = {.tags = &tags, .check = check_is_value, .context = value};
    size_t index = value->tagged.count - 1;
    struct object_info info;

    if (object_amend(node->objects, session, key->name, (struct slice){0}, &amendment, &arena, &info, err) <
        0)
        return err->code;
    value->tagged.items[index].ended = ++ledger.stamps;
    return 0;
}

static int retime(struct node *node, struct session *session, const struct key *key, struct value *value,
                  struct error *err)
{
    SCOPED(arena) arena = {0};
    struct self_copy copy = {.key = key->name,
                             .attributes = value_attributes(value),
                             .keep_tags = true,
                             .check_source = check_is_value,
                             .context = value};
    struct object_info info;

    value->retimed = true;
    return object_copy_onto_self(node->objects, session, &copy, &arena, NULL, &info, err);
}

static void touch(struct node *node, struct session *session, void *argument)
{
    struct key *key = argument;
    struct value *value = value_get(key->seen_value);
    struct call *call =
        ledger_begin(key, (struct call){.verb = VERB_READ, .value = value->number, .rewrites = true});
    struct error err;
    int code = select_bucket(session, key, &err);

    if (code == 0)
        code = (key_is_versioned(key) || dice_one_in(2) ? amend : retime)(node, session, key, value, &err);
    if (is_absent(code, &err))
        call->value = 0;
    ledger_end(key, call, code == 0 || is_absent(code, &err) ? OUTCOME_DONE : OUTCOME_FAILED);
}

void request_touch(struct key *key)
{
    node_run(node_any_serving(), touch, key, CLIENT_PATIENCE_US);
}

/* ---- Reads ---- */

static void dawdle(void)
{
    fiber_sleep(dice_duration(SECOND_US / 10, 4 * SECOND_US));
}

/* Reclaim spares what is being read, unless the reader's node has been silent for very long. */
void check_failed_read(const struct value *value, int64_t opened_us, const struct error *err)
{
    if ((err->code == ERR_CORRUPT || (err->code == ERR_NOT_FOUND && err->reason == 0)) &&
        world.now_us - opened_us < SILENT_NODE_WAIT_MS * MILLISECOND_US &&
        !recovery_may_be_astray(value->number))
        world_fail("a read loses its shards: value %u: %s", value->number, err->message);
}

int check_bytes(struct object_view *view, int64_t opened_us, struct error *err)
{
    const struct value *value = value_get(value_of(&view->info.attributes));
    struct slice rest = slice_take(slice_skip(value->bytes, view->offset), view->size), piece;
    int code;

    while ((code = object_view_next(view, &piece, err)) >= 0 && piece.size > 0) {
        if (!slice_starts_with(rest, piece))
            world_fail("a read gives wrong bytes: value %u", value->number);
        rest = slice_skip(rest, piece.size);
    }
    if (code < 0 && recovery_may_be_gone(value->number))
        return 0;
    if (code < 0)
        check_failed_read(value, opened_us, err);
    if (code >= 0 && rest.size > 0)
        world_fail("a read ends early: value %u", value->number);
    return MIN(code, 0);
}

const struct value *pick_old_version(const struct key *key)
{
    const struct history *history = &key->history;

    if (!key_is_versioned(key) || history->calls.count == 0)
        return NULL;
    const struct call *call = history->calls.items[dice_below(history->calls.count)];
    return call->value != 0 && value_get(call->value)->seen ? value_get(call->value) : NULL;
}

struct object_query query_draw(const struct key *key)
{
    struct object_query query = {.key = key->name, .with_bytes = true, .with_parts = dice_one_in(2)};

    query.span = DICE_PICK(enum object_span, SPAN_WHOLE, SPAN_WHOLE, SPAN_RANGE, SPAN_SUFFIX, SPAN_PART);
    query.first = dice_below(3 * SIZE_CLASS_BYTES);
    query.last = query.first + dice_below(3 * SIZE_CLASS_BYTES);
    query.suffix_size = 1 + query.first;
    query.part_number = 1 + dice_below(2);
    return query;
}

/* As a batch does it. After a failure, the plain way must still work. */
static bool read_at_once(struct object_view *view)
{
    const struct value *value = value_get(value_of(&view->info.attributes));
    SCOPED(arena) arena = {0};
    size_t cut = 1 + dice_below(view->size - 1);
    uint8_t *bytes = ARENA_ARRAY(&arena, uint8_t, view->size);
    struct object_read reads[] = {{view, view->offset + cut, view->size - cut, bytes + cut},
                                  {view, view->offset, cut, bytes}};
    struct error err;

    if (object_read_many(reads, COUNT_OF(reads), &err) < 0)
        return false;
    if (!slice_starts_with(slice_skip(value->bytes, view->offset), slice_of(bytes, view->size)))
        world_fail("a batched read gives wrong bytes: value %u", value->number);
    return true;
}

/* The same. Other keys of the bucket come after it, and are dropped. */
static int open_among_others(struct node *node, struct session *session, const struct reading *reading,
                             struct arena *rows, struct object_view *view, struct error *err)
{
    struct object_opening openings[1 + LEDGER_KEYS_MAX] = {{.query = reading->query, .view = view}};
    struct object_view others[1 + LEDGER_KEYS_MAX] = {0};
    size_t count = 1;

    for (const struct key *key = ledger.keys; key < ledger.keys + ledger.key_count; key++)
        if (key->spare == reading->key->spare && dice_one_in(2)) {
            openings[count] = (struct object_opening){.query.key = key->name, .view = &others[count]};
            count++;
        }
    int opened =
        object_open_many(node->objects, session, openings, count, DICE_PICK(size_t, 1, MIB), rows, err);
    if (opened < 0)
        return opened;
    for (int i = 1; i < opened; i++)
        object_view_release(&others[i]);
    *err = openings[0].error;
    return err->code;
}

static int read_view(struct object_view *view, uint64_t began, int64_t opened_us, struct error *err)
{
    value_check_info(&view->info, view->parts);
    if (!ledger.disastrous)
        value_check_tags(&view->info, began);
    if (dice_one_in(8))
        dawdle();
    if (view->unsatisfiable || (view->size > 1 && dice_one_in(3) && read_at_once(view)))
        return 0;
    return check_bytes(view, opened_us, err);
}

static void get(struct node *node, struct session *session, void *argument)
{
    struct reading *reading = argument;
    struct key *key = reading->key;
    struct call *call = ledger_begin(key, (struct call){.verb = VERB_READ});
    int64_t opened_us = world.now_us;
    SCOPED(arena) rows = {0};
    SCOPED(object_view) view = {0};
    struct error err;
    int code = select_bucket(session, key, &err);

    if (code == 0)
        code = dice_one_in(3) ? open_among_others(node, session, reading, &rows, &view, &err)
                              : object_open(node->objects, session, &reading->query, &view, &err);
    if (outcome_of(code, &err) != OUTCOME_DONE && !is_absent(code, &err)) {
        ledger_end(key, call, OUTCOME_FAILED);
        return;
    }
    call->value = code == 0 ? value_of(&view.info.attributes) : 0;
    ledger_end(key, call, OUTCOME_DONE);
    remember(key, call->value, view.info.etag);
    reading->answered =
        call->value == 0 || outcome_of(read_view(&view, call->began, opened_us, &err), &err) == OUTCOME_DONE;
}

static void get_version(struct node *node, struct session *session, void *argument)
{
    const struct reading *reading = argument;
    uint64_t began = ++ledger.stamps;
    int64_t opened_us = world.now_us;
    SCOPED(object_view) view = {0};
    struct error err;

    if (select_bucket(session, reading->key, &err) < 0)
        return;
    int code = object_open(node->objects, session, &reading->query, &view, &err);
    if (code == ERR_NOT_FOUND && !reading->version->pruned && !ledger.disastrous)
        world_fail("an acknowledged version is lost: value %u: %s", reading->version->number, err.message);
    (void)outcome_of(code < 0 ? code : read_view(&view, began, opened_us, &err), &err);
}

bool request_get_through(struct node *node, struct key *key, int64_t patience_us)
{
    struct reading *reading = ARENA_NEW(&ledger.arena, struct reading);

    *reading =
        (struct reading){.key = key, .query = {.key = key->name, .with_bytes = true, .with_parts = true}};
    return node_run(node, get, reading, patience_us) && reading->answered;
}

void request_get(struct key *key)
{
    struct reading *reading = ARENA_NEW(&ledger.arena, struct reading);

    *reading = (struct reading){
        .key = key, .query = query_draw(key), .version = dice_one_in(4) ? pick_old_version(key) : NULL};
    if (reading->version)
        reading->query.version_id = slice_from(reading->version->version_id.text);
    node_run(node_any_serving(), reading->version ? get_version : get, reading, CLIENT_PATIENCE_US);
}
