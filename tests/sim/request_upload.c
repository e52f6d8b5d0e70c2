/* request_upload.c - a multipart upload is one write, from its first Complete to the first that succeeds.
 * It chooses one part, since all but the last would have to be 5 MiB. */
#include "tarn/multipart.h"
#include "tests/sim/requests.h"

struct upload_run {
    struct key *key;
    struct value *value;
    struct upload_id id;
    bool has_part;
    struct write_conditions conditions;
    struct call *call;
    unsigned completes, refusals;
    bool aborted;
    struct object_info answer;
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

/* Sending it again replaces the part's blob with another of the same bytes. */
static void send_part(struct node *node, struct session *session, void *argument)
{
    struct upload_run *run = argument;
    SCOPED(arena) arena = {0};
    struct slice bytes = run->value->bytes;
    struct object_writer *writer = NULL;
    struct upload_info upload;
    struct part_info part;
    struct error err;

    if (select_bucket(session, run->key, &err) == 0 &&
        part_writer_new(node->objects, session, run->key->name, slice_from(run->id.text), 1, bytes.size,
                        &arena, &upload, &writer, &err) == 0 &&
        object_writer_write(writer, bytes, &err) == 0 &&
        part_writer_commit(writer, bytes_etag(run->value->bytes), NULL, &arena, &part, &err) == 0)
        run->has_part = true;
    object_writer_free(writer);
}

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
    struct chosen_part part = {.number = 1, .etag = bytes_etag(run->value->bytes)};
    struct completion completion = {.key = run->key->name,
                                    .upload_id = slice_from(run->id.text),
                                    .parts = &part,
                                    .part_count = 1,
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
    run->value->bytes = bytes_draw();
    if (!node_run(node_any_serving(), create, run, CLIENT_PATIENCE_US) || !run->id.text[0] ||
        !node_run(node_any_serving(), send_part, run, CLIENT_PATIENCE_US) || !run->has_part)
        return;
    run->call = ledger_begin(key, plan_write(key, run->value->number, &run->conditions));
    run->completes = 1 + dice_below(3);
    for (unsigned i = 0; i < run->completes; i++) {
        if (dice_one_in(4))
            node_run(node_any_serving(), dice_one_in(2) ? abort_upload : send_part, run,
                     dice_duration(1, 5000));
        node_run(node_any_serving(), complete, run, some_patience_us());
    }
    if (dice_one_in(3))
        node_run(node_any_serving(), abort_upload, run, 0);
}
