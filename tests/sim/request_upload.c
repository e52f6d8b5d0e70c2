/* request_upload.c - a multipart upload is one write, from its first Complete to the first that succeeds. */
#include "tarn/copy.h"
#include "tests/sim/requests.h"

#define UPLOAD_PARTS_MAX 3
/* Without its parts an upload cannot go on, so the client waits out an ambush. */
#define PART_PATIENCE_US (4 * SECOND_US)

struct upload_run {
    struct key *key;
    struct value *value;
    struct upload_id id;
    struct slice parts[UPLOAD_PARTS_MAX];
    struct chosen_part chosen[UPLOAD_PARTS_MAX];
    uint32_t part_count;
    struct write_conditions conditions;
    struct call *call;
    unsigned completes, refusals;
    bool aborted;
    struct object_info answer;
};

struct part_run {
    struct upload_run *upload;
    uint32_t number;
    struct slice bytes;
    bool done;
};

static void create(struct node *node, struct session *session, void *argument)
{
    struct upload_run *run = argument;
    SCOPED(arena) arena = {0};
    struct object_attributes attributes = value_attributes(run->value);
    struct upload_info info;
    struct error err;

    if (select_bucket(session, run->key, &err) == 0 &&
        multipart_create(node->objects, session, run->key->name, &attributes, CHECKSUM_NONE,
                         CHECKSUM_TYPE_UNSET, &arena, &info, &err) == 0)
        run->id = info.id;
}

/* ---- Parts ---- */

static void send_part(struct node *node, struct session *session, void *argument)
{
    struct part_run *part = argument;
    const struct upload_run *run = part->upload;
    SCOPED(arena) arena = {0};
    struct checksum checksum = digest_of(CHECKSUM_CRC64NVME, part->bytes);
    struct object_writer *writer = NULL;
    struct upload_info upload;
    struct part_info info;
    struct error err;

    part->done = select_bucket(session, run->key, &err) == 0 &&
                 part_writer_new(node->objects, session, run->key->name, slice_from(run->id.text),
                                 part->number, part->bytes.size, &arena, &upload, &writer, &err) == 0 &&
                 object_writer_write(writer, part->bytes, &err) == 0 &&
                 part_writer_commit(writer, bytes_etag(part->bytes), &checksum, &arena, &info, &err) == 0;
    object_writer_free(writer);
}

static void copy_part(struct node *node, struct session *session, void *argument)
{
    struct part_run *part = argument;
    const struct upload_run *run = part->upload;
    SCOPED(arena) arena = {0};
    SCOPED(copy_source) source = {0};
    struct object_writer *writer = NULL;
    struct upload_info upload;
    struct part_info info;
    struct error err;

    if (!copy_source_open(&source, node, dice_one_in(4) ? run->key : ledger_any_key(), false) ||
        select_bucket(session, run->key, &err) < 0)
        return;
    part->bytes = source.bytes;
    *VECTOR_PUSH(&run->value->sources) = source.value->number;
    world_note("value %u has a copy of %u as part %u", run->value->number, source.value->number,
               part->number);
    part->done = part_copy_new(node->objects, session, run->key->name, slice_from(run->id.text), part->number,
                               &source.view, &arena, &upload, &writer, &err) == 0 &&
                 part_copy(writer, &source.view, CHECKSUM_CRC64NVME, &arena, &info, &err) == 0;
    object_writer_free(writer);
    if (!part->done)
        check_failed_read(source.value, source.opened_us, &err);
    else if (!slice_equal(info.etag, bytes_etag(part->bytes)))
        world_fail("a copied part's ETag is untrue: value %u", run->value->number);
}

static const struct part_run *try_part(struct upload_run *run, task_function *how, uint32_t number,
                                       struct slice bytes, int64_t patience_us)
{
    struct part_run *part = ARENA_NEW(&ledger.arena, struct part_run);

    *part = (struct part_run){.upload = run, .number = number, .bytes = bytes};
    return node_run(node_any_serving(), how, part, patience_us) && part->done ? part : NULL;
}

static const struct part_run *make_part(struct upload_run *run, uint32_t number)
{
    const struct part_run *part = NULL;

    if (ledger.sharing && !dice_one_in(3))
        part = try_part(run, copy_part, number, (struct slice){0}, PART_PATIENCE_US);
    return part ? part : try_part(run, send_part, number, bytes_draw(), PART_PATIENCE_US);
}

/* Now and then one is replaced, or is not chosen. */
static bool make_parts(struct upload_run *run)
{
    SCOPED(buffer) whole = {0};

    run->part_count = ledger.sharing ? 1 + dice_below(UPLOAD_PARTS_MAX) : 1;
    if (ledger.sharing && dice_one_in(4))
        make_part(run, 1 + dice_below(run->part_count + 1));
    for (uint32_t i = 0; i < run->part_count; i++) {
        const struct part_run *part = make_part(run, i + 1);

        if (!part)
            return false;
        run->parts[i] = part->bytes;
        run->chosen[i] = (struct chosen_part){.number = i + 1, .etag = bytes_etag(part->bytes)};
        buffer_add(&whole, part->bytes);
    }
    run->value->bytes = arena_copy(&ledger.arena, buffer_slice(&whole));
    return true;
}

/* It replaces the part's blob or ranges with a blob of the same bytes. */
static void send_a_part_again(struct upload_run *run, int64_t patience_us)
{
    uint32_t index = dice_below(run->part_count);

    try_part(run, send_part, index + 1, run->parts[index], patience_us);
}

/* ---- The end ---- */

static void note_success(struct upload_run *run, const struct object_info *info)
{
    if (run->aborted)
        world_fail("an upload is both aborted and completed: value %u", run->value->number);
    if (run->call->outcome != OUTCOME_DONE) {
        run->answer = *info;
        ledger_end(run->key, run->call, OUTCOME_DONE);
    } else if (info->size != run->answer.size ||
               !slice_is(slice_from(info->version_id.text), run->answer.version_id.text)) {
        world_fail("a repeated Complete gets another answer: value %u", run->value->number);
    }
}

/* After any other error the upload may be frozen, and then any node may finish it. */
static void complete(struct node *node, struct session *session, void *argument)
{
    struct upload_run *run = argument;
    SCOPED(arena) arena = {0};
    struct completion completion = {.key = run->key->name,
                                    .upload_id = slice_from(run->id.text),
                                    .parts = run->chosen,
                                    .part_count = run->part_count,
                                    .conditions = run->conditions};
    struct object_info info;
    struct error err;
    int code = select_bucket(session, run->key, &err);

    if (code == 0)
        code = multipart_complete(node->objects, session, &completion, &arena, &info, &err);
    if (code == 0)
        note_success(run, &info);
    else if (outcome_of(code, &err) == OUTCOME_REFUSED && ++run->refusals == run->completes)
        ledger_end(run->key, run->call, OUTCOME_REFUSED);
}

static void abort_upload(struct node *node, struct session *session, void *argument)
{
    struct upload_run *run = argument;
    struct error err;

    if (select_bucket(session, run->key, &err) < 0 ||
        multipart_abort(node->objects, session, run->key->name, slice_from(run->id.text), &err) < 0)
        return;
    if (run->call->outcome == OUTCOME_DONE)
        world_fail("an upload is both aborted and completed: value %u", run->value->number);
    run->aborted = true;
    if (run->call->outcome == OUTCOME_UNKNOWN)
        ledger_end(run->key, run->call, OUTCOME_FAILED);
}

static int64_t some_patience_us(void)
{
    return dice_one_in(2) ? CLIENT_PATIENCE_US : dice_duration(1, 10 * world.weather.sync_us);
}

void request_upload(struct key *key)
{
    struct upload_run *run = ARENA_NEW(&ledger.arena, struct upload_run);

    *run = (struct upload_run){.key = key, .value = value_new()};
    if (!node_run(node_any_serving(), create, run, CLIENT_PATIENCE_US) || !run->id.text[0] ||
        !make_parts(run))
        return;
    run->call = ledger_begin(key, plan_write(key, run->value->number, &run->conditions));
    run->completes = 1 + dice_below(3);
    for (unsigned i = 0; i < run->completes; i++) {
        if (dice_one_in(8))
            node_run(node_any_serving(), abort_upload, run, dice_duration(1, 5000));
        else if (dice_one_in(7))
            send_a_part_again(run, dice_duration(1, 5000));
        node_run(node_any_serving(), complete, run, some_patience_us());
    }
    if (dice_one_in(3))
        node_run(node_any_serving(), abort_upload, run, 0);
}
