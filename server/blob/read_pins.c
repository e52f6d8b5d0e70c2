/* read_pins.c - which keys this node is reading, and since when.
 *
 * A pin knows its key by a hash alone: a collision only keeps some shards a little longer. Nodes exchange
 * ages, never times, so their clocks need not agree; a question's time in transit errs on the safe side. */
#include "server/blob/read_pins.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "tarn/base/clock.h"
#include "tarn/base/hash.h"
#include "tarn/base/thread.h"

#define PIN_SLOTS 256
/* A client that trickles would else hold every version that its key lets go, without end. */
#define READ_PIN_MS_MAX DAY_MS

#define QUESTIONS_MAX 4096

struct pin_question {
    uint64_t key_hash, age_ms;
    uint64_t extent_hash; /* or 0 */
};

struct pin_call {
    VECTOR(struct pin_question) questions;
};

struct pin_reply {
    struct slice answers; /* a byte for each */
};

static const struct field question_fields[] = {
    FIELD(1, pin_question, key_hash), FIELD(2, pin_question, age_ms), FIELD(3, pin_question, extent_hash)};
static SCHEMA(question_schema, pin_question, question_fields, "a question about a pin");
static const struct field call_fields[] = {
    REPEATED(1, pin_call, questions, .schema = &question_schema, .count_max = QUESTIONS_MAX),
};
static SCHEMA(call_schema, pin_call, call_fields, "a call about pins");
static const struct field reply_fields[] = {FIELD(1, pin_reply, answers)};
static SCHEMA(reply_schema, pin_reply, reply_fields, "an answer about pins");

struct read_pin {
    struct pin_slot *slot;
    uint64_t key_hash;
    int64_t taken_ms, lapses_ms;
    LIST_ENTRY(read_pin) link;
};

struct pin_slot {
    struct mutex lock;
    LIST_HEAD(, read_pin) pins;
};

struct pins {
    struct pin_slot slots[PIN_SLOTS];
};

struct read_pin *pins_take(struct pins *pins, uint64_t bucket, struct slice key)
{
    struct read_pin *pin = NEW(struct read_pin);

    pin->key_hash = hash_bytes(bucket, key);
    pin->taken_ms = clock_monotonic_ms();
    pin->lapses_ms = bucket == WRITES_PIN_BUCKET ? INT64_MAX : pin->taken_ms + READ_PIN_MS_MAX;
    pin->slot = &pins->slots[pin->key_hash % PIN_SLOTS];

    LOCK_SCOPE(&pin->slot->lock);
    LIST_INSERT_HEAD(&pin->slot->pins, pin, link);
    return pin;
}

void read_pin_drop(struct read_pin *pin)
{
    if (!pin)
        return;
    mutex_lock(&pin->slot->lock);
    LIST_REMOVE(pin, link);
    mutex_unlock(&pin->slot->lock);
    free(pin);
}

static bool is_pinned(struct pins *pins, uint64_t key_hash, uint64_t age_ms)
{
    struct pin_slot *slot = &pins->slots[key_hash % PIN_SLOTS];
    LOCK_SCOPE(&slot->lock);
    int64_t now_ms = clock_monotonic_ms();

    /* Both ages were rounded, each by up to a millisecond. */
    for (const struct read_pin *pin = LIST_FIRST(&slot->pins); pin; pin = LIST_NEXT(pin, link))
        if (pin->key_hash == key_hash && now_ms < pin->lapses_ms &&
            (uint64_t)(now_ms - pin->taken_ms) + 2 >= age_ms)
            return true;
    return false;
}

void pin_question_encode(const struct blob_owner *owner, int64_t age_ms, struct buffer *head)
{
    struct pin_question question = {
        .key_hash = hash_bytes(owner->bucket, owner->key),
        .age_ms = (uint64_t)MAX(age_ms, 0),
        .extent_hash = owner->has_extent
                           ? hash_bytes(EXTENTS_BUCKET, slice_of(owner->extent, sizeof owner->extent))
                           : 0};

    schema_encode(&call_schema, &(struct pin_call){.questions = {.items = &question, .count = 1}}, head);
}

static int answer_questions(void *context, const struct peer_request *request, struct peer_reply *reply,
                            struct error *err)
{
    SCOPED(arena) arena = {0};
    SCOPED(buffer) answers = {0};
    struct pin_call call;

    if (schema_decode(&call_schema, request->head, &arena, &call, err) < 0)
        return err->code;
    for (size_t i = 0; i < call.questions.count; i++) {
        const struct pin_question *question = &call.questions.items[i];

        buffer_add_byte(&answers, is_pinned(context, question->key_hash, question->age_ms) ||
                                      is_pinned(context, question->extent_hash, question->age_ms));
    }
    schema_encode(&reply_schema, &(struct pin_reply){buffer_slice(&answers)}, &reply->head);
    return 0;
}

int pin_answers_parse(struct slice head, bool *pinned, size_t count, struct error *err)
{
    struct pin_reply reply;

    if (schema_decode(&reply_schema, head, NULL, &reply, err) < 0)
        return err->code;
    if (reply.answers.size != count)
        return error_set(err, ERR_CORRUPT, "a node answered %zu of %zu questions about pins",
                         reply.answers.size, count);
    for (size_t i = 0; i < count; i++)
        pinned[i] |= reply.answers.data[i] != 0;
    return 0;
}

struct pins *pins_new(struct peers *peers)
{
    struct pins *pins = NEW(struct pins);

    peers_handle(peers, READ_PINS_ASK, answer_questions, pins);
    return pins;
}
