/* due.c - takes a due mark off a record whose work is done. */
#include "tarn/register.h"

struct clearing {
    enum due_mark mark;
    const struct record *seen;
};

static int clear(struct round *round, void *argument, struct error *err)
{
    const struct clearing *clearing = argument;

    (void)err;
    if (!(round->current.due & clearing->mark) || !record_has_same_content(&round->current, clearing->seen))
        return ROUND_KEEP;
    round->next = round->current;
    round->done = (uint8_t)clearing->mark;
    return ROUND_WRITE;
}

int register_clear_due(struct register_caller *caller, const struct record_key *key, enum due_mark mark,
                       const struct record *seen, struct error *err)
{
    SCOPED(arena) arena = {0};
    struct change change = {.apply = clear, .argument = &(struct clearing){mark, seen}};

    return register_change(caller, key, &change, &arena, NULL, err);
}
