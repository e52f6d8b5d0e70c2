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

enum {
    CALL_QUESTIONS = 1, /* repeated: varints of the key's hash and the age */
    REPLY_ANSWERS = 1,  /* a byte for each */
};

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
    size_t mark = field_begin_nested(head, CALL_QUESTIONS);

    varint_put(head, hash_bytes(owner->bucket, owner->key));
    varint_put(head, (uint64_t)MAX(age_ms, 0));
    field_end_nested(head, mark);
}

static int answer_questions(void *context, const struct peer_request *request, struct peer_reply *reply,
                            struct error *err)
{
    struct field_reader in = field_read(request->head);
    size_t mark = field_begin_nested(&reply->head, REPLY_ANSWERS);

    while (field_next(&in)) {
        if (in.number != CALL_QUESTIONS)
            continue;

        struct slice question = field_bytes(&in);
        uint64_t key_hash = 0;
        uint64_t age_ms = 0;
        if (varint_take(&question, &key_hash) && varint_take(&question, &age_ms))
            buffer_add_byte(&reply->head, is_pinned(context, key_hash, age_ms));
        else
            in.damaged = true;
    }
    field_end_nested(&reply->head, mark);
    return field_finish(&in, "a question about pins", err);
}

int pin_answers_parse(struct slice head, bool *pinned, size_t count, struct error *err)
{
    struct field_reader in = field_read(head);
    struct slice answers = {0};

    while (field_next(&in))
        if (in.number == REPLY_ANSWERS)
            answers = field_bytes(&in);
    if (field_finish(&in, "an answer about pins", err) < 0)
        return err->code;
    if (answers.size != count)
        return error_set(err, ERR_CORRUPT, "a node answered %zu of %zu questions about pins", answers.size,
                         count);
    for (size_t i = 0; i < count; i++)
        pinned[i] |= answers.data[i] != 0;
    return 0;
}

struct pins *pins_new(struct peers *peers)
{
    struct pins *pins = NEW(struct pins);

    peers_handle(peers, READ_PINS_ASK, answer_questions, pins);
    return pins;
}
