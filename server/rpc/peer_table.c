#include "server/rpc/peer_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/clock.h"

/* Longer than the gap between heartbeats, so that one slow call does not make a live node suspect. */
#define OVERDUE_US 700000
#define HEDGE_DELAY_MS_MIN 10
#define HEDGE_DELAY_MS_MAX 100

struct roster_entry {
    uint32_t node;
    bool failed;
    int64_t answered_us;
    int64_t awaited_since_us; /* the first call since its last answer; 0 if there was none */
    int64_t typical_us;
    char address[ADDRESS_BYTES_MAX];
};

void roster_release(struct roster *roster)
{
    free(roster->entries.items);
}

static struct roster_entry *find(struct roster *roster, uint32_t node)
{
    for (size_t i = 0; i < roster->entries.count; i++)
        if (roster->entries.items[i].node == node)
            return &roster->entries.items[i];
    return NULL;
}

void roster_set_address(struct roster *roster, uint32_t node, const char *address)
{
    LOCK_SCOPE(&roster->lock);
    struct roster_entry *entry = find(roster, node);

    if (!entry)
        entry = VECTOR_PUSH(&roster->entries);
    entry->node = node;
    (void)snprintf(entry->address, sizeof entry->address, "%s", address);
}

bool roster_begin_call(struct roster *roster, uint32_t node, char address[ADDRESS_BYTES_MAX])
{
    LOCK_SCOPE(&roster->lock);
    struct roster_entry *entry = find(roster, node);

    if (!entry)
        return false;
    if (entry->awaited_since_us == 0)
        entry->awaited_since_us = clock_monotonic_us();
    memcpy(address, entry->address, ADDRESS_BYTES_MAX);
    return true;
}

void roster_note_answer(struct roster *roster, uint32_t node, int64_t record_call_us)
{
    LOCK_SCOPE(&roster->lock);
    struct roster_entry *entry = find(roster, node);

    if (!entry)
        return;
    entry->failed = false;
    entry->answered_us = clock_monotonic_us();
    entry->awaited_since_us = 0;
    if (record_call_us > 0)
        entry->typical_us += (record_call_us - entry->typical_us) / 16;
}

void roster_note_silence(struct roster *roster, uint32_t node, int64_t began_us)
{
    LOCK_SCOPE(&roster->lock);
    struct roster_entry *entry = find(roster, node);

    if (entry && entry->answered_us <= began_us)
        entry->failed = true;
}

bool roster_responsive(struct roster *roster, uint32_t node)
{
    LOCK_SCOPE(&roster->lock);
    const struct roster_entry *entry = find(roster, node);

    return entry && !entry->failed &&
           (entry->awaited_since_us == 0 || clock_monotonic_us() - entry->awaited_since_us < OVERDUE_US);
}

int64_t roster_hedge_delay_ms(struct roster *roster, uint32_t node)
{
    LOCK_SCOPE(&roster->lock);
    const struct roster_entry *entry = find(roster, node);
    int64_t delay_ms = HEDGE_DELAY_MS_MIN + (entry ? 4 * entry->typical_us / 1000 : 0);

    return MIN(delay_ms, HEDGE_DELAY_MS_MAX);
}
