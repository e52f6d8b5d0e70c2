#include "server/object/upload.h"

#include <inttypes.h>
#include <stdio.h>

#include "tarn/base/bytes.h"

#define UPLOAD_FORMAT "OUPL"
#define PART_FORMAT "OPRT"
#define FORMAT_VERSION 1

enum {
    FIELD_STATE = 1,
    FIELD_CREATED = 2,
    FIELD_CHECKSUM_ALGORITHM = 3,
    FIELD_CHECKSUM_TYPE = 4,
    FIELD_OBJECT = 5,
    FIELD_TOKEN = 6,
    FIELD_CHANGED = 7,
    FIELD_FINGERPRINT = 8,
    FIELD_IF_MATCH = 9,
    FIELD_IF_NONE_MATCH = 10,
};
enum {
    FIELD_PART = 1,
    FIELD_SUPERSEDED = 2,
};

/* ---- Uploads ---- */

void upload_encode(const struct upload *upload, struct buffer *out)
{
    size_t sealed = field_begin_sealed(out, UPLOAD_FORMAT, FORMAT_VERSION);

    field_put_uint(out, FIELD_STATE, upload->state);
    field_put_uint(out, FIELD_CREATED, (uint64_t)upload->created_ms);
    field_put_nonzero(out, FIELD_CHECKSUM_ALGORITHM, upload->checksum_algorithm);
    field_put_nonzero(out, FIELD_CHECKSUM_TYPE, upload->checksum_type);
    size_t nested = field_begin_nested(out, FIELD_OBJECT);
    version_encode(&upload->object, out);
    field_end_nested(out, nested);
    field_put_nonzero(out, FIELD_TOKEN, upload->token);
    field_put_nonzero(out, FIELD_CHANGED, upload->changed_us);
    field_put_nonempty(out, FIELD_FINGERPRINT, upload->fingerprint);
    if (upload->conditions.if_match.data)
        field_put_bytes(out, FIELD_IF_MATCH, upload->conditions.if_match);
    field_put_nonempty(out, FIELD_IF_NONE_MATCH, upload->conditions.if_none_match);
    buffer_add(out, upload->unknown.raw);
    field_end_sealed(out, sealed);
}

int upload_decode(const struct record *row, struct arena *arena, struct upload *out, struct error *err)
{
    struct slice message;

    *out = (struct upload){.row = *row};
    if (!row->exists)
        return 0;
    if (field_unseal(row->value, UPLOAD_FORMAT, FORMAT_VERSION, &message, err) < 0)
        return error_wrap(err, "an upload's record");

    struct field_reader in = field_read(message);
    while (field_next(&in))
        switch (in.number) {
        case FIELD_STATE:
            out->state = (enum upload_state)field_at_most(&in, UPLOAD_COMPLETED);
            break;
        case FIELD_CREATED:
            out->created_ms = (int64_t)field_u64(&in);
            break;
        case FIELD_CHECKSUM_ALGORITHM:
            out->checksum_algorithm = (enum checksum_algorithm)field_at_most(&in, CHECKSUM_LAST_CHOICE);
            break;
        case FIELD_CHECKSUM_TYPE:
            out->checksum_type = (enum checksum_type)field_at_most(&in, CHECKSUM_COMPOSITE);
            break;
        case FIELD_OBJECT:
            if (version_decode(field_bytes(&in), arena, &out->object, err) < 0)
                return err->code;
            break;
        case FIELD_TOKEN:
            out->token = field_u64(&in);
            break;
        case FIELD_CHANGED:
            out->changed_us = field_u64(&in);
            break;
        case FIELD_FINGERPRINT:
            out->fingerprint = field_bytes(&in);
            break;
        case FIELD_IF_MATCH:
            out->conditions.if_match = field_bytes(&in);
            break;
        case FIELD_IF_NONE_MATCH:
            out->conditions.if_none_match = field_bytes(&in);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    out->unknown.critical |= row->has_unknown_critical;
    in.damaged |= out->state == UPLOAD_ABSENT;
    return field_finish(&in, "an upload's record", err);
}

int upload_check_understood(const struct upload *upload, struct error *err)
{
    if (version_check_understood(&upload->object, err) < 0)
        return err->code;
    return unknown_check_understood(&upload->unknown, err);
}

int upload_read(struct session *session, const struct record_key *key, struct arena *arena,
                struct upload *out, struct error *err)
{
    struct record row;

    if (register_read(&session->caller, key, 0, arena, &row, err) < 0)
        return err->code;
    return upload_decode(&row, arena, out, err);
}

struct upload_info upload_describe(const struct record_key *key, const struct upload *upload)
{
    const uint8_t *id = key->name.data + key->name.size - UPLOAD_ID_BYTES;
    struct upload_info info = {
        .created_ms = upload->created_ms,
        .attributes = upload->object.attributes,
        .checksum_algorithm = upload->checksum_algorithm,
        .checksum_type = upload->checksum_type,
    };

    (void)snprintf(info.id.text, sizeof info.id.text, "%016" PRIx64 "%016" PRIx64, load_be64(id),
                   load_be64(id + 8));
    return info;
}

static void propose(struct round *round, struct upload *upload)
{
    size_t count = upload->object.pages.count;
    struct body_page *pages = ARENA_ARRAY(round->arena, struct body_page, count);
    uint64_t *ids = ARENA_ARRAY(round->arena, uint64_t, count);
    SCOPED(buffer) value = {0};

    round->next = (struct record){0};
    if (upload->state == UPLOAD_ABSENT)
        return;
    for (size_t i = 0; i < count; i++) {
        pages[i] = upload->object.pages.items[i];
        if (pages[i].id == 0) {
            pages[i].id = page_new_id();
            *ARENA_PUSH(round->arena, &round->new_pages) = (struct page){pages[i].id, pages[i].bytes};
            pages[i].bytes = (struct slice){0};
        }
        ids[i] = pages[i].id;
    }
    upload->object.pages.items = pages;
    upload->object.pages.capacity = count;
    upload_encode(upload, &value);
    round->next = (struct record){
        .exists = true,
        .value = arena_copy(round->arena, buffer_slice(&value)),
        .page_ids = ids,
        .page_count = count,
        .usage.of[USAGE_UPLOADS] = !upload_has_ended(upload),
    };
}

struct stepping {
    upload_step *step;
    const void *argument;
};

static int apply_step(struct round *round, void *argument, struct error *err)
{
    const struct stepping *stepping = argument;
    struct upload *upload = ARENA_NEW(round->arena, struct upload);

    round->outcome = upload;
    if (upload_decode(&round->current, round->arena, upload, err) < 0 ||
        upload_check_understood(upload, err) < 0)
        return err->code;

    int result = stepping->step(upload, round, stepping->argument, err);
    if (result == ROUND_WRITE) {
        propose(round, upload);
        upload->row = round->next;
    }
    return result;
}

int upload_change(struct session *session, const struct record_key *key, upload_step *step,
                  const void *argument, struct arena *arena, struct upload *out, struct error *err)
{
    struct stepping stepping = {step, argument};
    struct change change = {.apply = apply_step, .argument = &stepping};
    void *outcome = NULL;

    if (register_change(&session->caller, key, &change, arena, &outcome, err) < 0)
        return err->code;
    if (out)
        *out = *(const struct upload *)outcome;
    return 0;
}

/* The pages of parts stay, to tell the tidier which blobs the object took. */
static int settle(struct upload *upload, const struct round *round, const void *argument, struct error *err)
{
    const struct version *committed = argument;

    (void)err;
    if (!upload_is_settling(upload))
        return ROUND_KEEP;
    upload->state = UPLOAD_COMPLETED;
    upload->changed_us = round->ballot.time_us;
    upload->object.name = committed->name;
    upload->object.modified_ms = committed->modified_ms;
    return ROUND_WRITE;
}

int upload_settle(struct objects *objects, struct session *session, const struct record_key *key,
                  const struct version *committed, struct error *err)
{
    SCOPED(arena) scratch = {0};

    if (upload_change(session, key, settle, committed, &scratch, NULL, err) < 0)
        return error_wrap(err, "cannot settle an upload");
    tidy_ended_upload_soon(objects, key);
    return 0;
}

/* ---- Parts ---- */

void part_record_encode(const struct part_record *record, struct buffer *out)
{
    size_t sealed = field_begin_sealed(out, PART_FORMAT, FORMAT_VERSION);
    size_t nested = field_begin_nested(out, FIELD_PART);

    part_encode(&record->part, out);
    field_end_nested(out, nested);
    for (size_t i = 0; i < record->superseded.count; i++)
        field_put_bytes(out, FIELD_SUPERSEDED, record->superseded.items[i]);
    buffer_add(out, record->unknown.raw);
    field_end_sealed(out, sealed);
}

int part_record_decode(const struct record *row, struct arena *arena, struct part_record *out,
                       struct error *err)
{
    struct slice message;

    *out = (struct part_record){0};
    if (!row->exists)
        return 0;
    if (field_unseal(row->value, PART_FORMAT, FORMAT_VERSION, &message, err) < 0)
        return error_wrap(err, "a part's record");

    struct field_reader in = field_read(message);
    while (field_next(&in))
        switch (in.number) {
        case FIELD_PART:
            if (part_decode(field_bytes(&in), arena, &out->part, err) < 0)
                return err->code;
            break;
        case FIELD_SUPERSEDED:
            *ARENA_PUSH(arena, &out->superseded) = field_bytes(&in);
            break;
        default:
            field_keep(&in, arena, &out->unknown);
        }
    out->unknown.critical |= row->has_unknown_critical;
    in.damaged |= out->part.info.number == 0;
    return field_finish(&in, "a part's record", err);
}

int part_record_check_understood(const struct part_record *record, struct error *err)
{
    if (unknown_check_understood(&record->part.unknown, err) < 0)
        return err->code;
    return unknown_check_understood(&record->unknown, err);
}

struct register_scan *part_scan_new(struct session *session, const struct record_key *upload, uint32_t from,
                                    size_t expected, struct arena *arena)
{
    struct scan_range range = {
        .bucket = upload->bucket,
        .kind = RECORD_PART,
        .prefix = upload->name,
        .from = part_key(upload, from, arena).name,
        .expected = expected,
    };

    return register_scan_new(&session->caller, &range);
}
