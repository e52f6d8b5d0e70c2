#include "server/rpc/peer_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tarn/base/clock.h"

/* Longer than the gap between heartbeats, so that one slow call does not make a live node suspect. */
#define OVERDUE_US 700000
#define HEDGE_DELAY_MS_MIN 10
#define HEDGE_DELAY_MS_MAX 100

struct peer_entry {
    uint32_t node;
    bool failed;
    int64_t answered_us;
    int64_t awaited_since_us; /* the first call since its last answer; 0 if there was none */
    int64_t typical_us;
    char address[ADDRESS_BYTES_MAX];
};

void peer_table_release(struct peer_table *table)
{
    free(table->entries.items);
}

static struct peer_entry *find(struct peer_table *table, uint32_t node)
{
    for (size_t i = 0; i < table->entries.count; i++)
        if (table->entries.items[i].node == node)
            return &table->entries.items[i];
    return NULL;
}

void peer_table_set_address(struct peer_table *table, uint32_t node, const char *address)
{
    LOCK_SCOPE(&table->lock);
    struct peer_entry *entry = find(table, node);

    if (!entry)
        entry = VECTOR_PUSH(&table->entries);
    entry->node = node;
    (void)snprintf(entry->address, sizeof entry->address, "%s", address);
}

bool peer_table_begin_call(struct peer_table *table, uint32_t node, char address[ADDRESS_BYTES_MAX])
{
    LOCK_SCOPE(&table->lock);
    struct peer_entry *entry = find(table, node);

    if (!entry)
        return false;
    if (entry->awaited_since_us == 0)
        entry->awaited_since_us = clock_monotonic_us();
    memcpy(address, entry->address, ADDRESS_BYTES_MAX);
    return true;
}

void peer_table_note_answer(struct peer_table *table, uint32_t node, int64_t record_call_us)
{
    LOCK_SCOPE(&table->lock);
    struct peer_entry *entry = find(table, node);

    if (!entry)
        return;
    entry->failed = false;
    entry->answered_us = clock_monotonic_us();
    entry->awaited_since_us = 0;
    if (record_call_us > 0)
        entry->typical_us += (record_call_us - entry->typical_us) / 16;
}

void peer_table_note_silence(struct peer_table *table, uint32_t node, int64_t began_us)
{
    LOCK_SCOPE(&table->lock);
    struct peer_entry *entry = find(table, node);

    if (entry && entry->answered_us <= began_us)
        entry->failed = true;
}

bool peer_table_responsive(struct peer_table *table, uint32_t node)
{
    LOCK_SCOPE(&table->lock);
    const struct peer_entry *entry = find(table, node);

    return entry && !entry->failed &&
           (entry->awaited_since_us == 0 || clock_monotonic_us() - entry->awaited_since_us < OVERDUE_US);
}

int64_t peer_table_hedge_delay_ms(struct peer_table *table, uint32_t node)
{
    LOCK_SCOPE(&table->lock);
    const struct peer_entry *entry = find(table, node);
    int64_t delay_ms = HEDGE_DELAY_MS_MIN + (entry ? 4 * entry->typical_us / 1000 : 0);

    return MIN(delay_ms, HEDGE_DELAY_MS_MAX);
}
