/* peer_table.h - where the other nodes are, and how they have been answering. Thread-safe. */
#ifndef SERVER_RPC_PEER_TABLE_H
#define SERVER_RPC_PEER_TABLE_H

#include "tarn/base/memory.h"
#include "tarn/base/thread.h"

#define ADDRESS_BYTES_MAX 272

/* Zero-initialise it. */
struct roster {
    struct mutex lock;
    VECTOR(struct roster_entry) entries;
};

void roster_release(struct roster *roster);
void roster_set_address(struct roster *roster, uint32_t node, const char *address);
/* Notes that a call starts, and gives its address. False for a node that has none. */
bool roster_begin_call(struct roster *roster, uint32_t node, char address[ADDRESS_BYTES_MAX]);
/* `record_call_us` is 0 unless this answer tells how long the node takes over a record call. */
void roster_note_answer(struct roster *roster, uint32_t node, int64_t record_call_us);
/* Counts against the node only if nothing else was heard from it since the call began. */
void roster_note_silence(struct roster *roster, uint32_t node, int64_t began_us);
bool roster_responsive(struct roster *roster, uint32_t node);
int64_t roster_hedge_delay_ms(struct roster *roster, uint32_t node);

#endif
