/* peer_table.h - where the other nodes are, and how they have been answering. Thread-safe. */
#ifndef SERVER_RPC_PEER_TABLE_H
#define SERVER_RPC_PEER_TABLE_H

#include "tarn/base/memory.h"
#include "tarn/base/thread.h"

#define ADDRESS_BYTES_MAX 272

/* Zero-initialise it. */
struct peer_table {
    struct mutex lock;
    VECTOR(struct peer_entry) entries;
};

void peer_table_release(struct peer_table *table);
void peer_table_set_address(struct peer_table *table, uint32_t node, const char *address);
/* Notes that a call starts, and gives its address. False for a node that has none. */
bool peer_table_begin_call(struct peer_table *table, uint32_t node, char address[ADDRESS_BYTES_MAX]);
/* `record_call_us` is 0 unless this answer tells how long the node takes over a record call. */
void peer_table_note_answer(struct peer_table *table, uint32_t node, int64_t record_call_us);
/* Counts against the node only if nothing else was heard from it since the call began. */
void peer_table_note_silence(struct peer_table *table, uint32_t node, int64_t began_us);
bool peer_table_responsive(struct peer_table *table, uint32_t node);
int64_t peer_table_hedge_delay_ms(struct peer_table *table, uint32_t node);

#endif
