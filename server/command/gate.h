/* gate.h - holds the S3 port while the node starts, which can take as long as its peers do. Until the gate
 * opens, the node is live but not ready, and every other request is told to come back. */
#ifndef SERVER_COMMAND_GATE_H
#define SERVER_COMMAND_GATE_H

#include <stdatomic.h>

#include "tarn/http.h"

struct gate {
    atomic_bool is_open;
    atomic_bool is_short_of_memory; /* S3 requests get SlowDown, and give up their connection */
    struct http_handler behind;
};

struct http_handler gate_handler(struct gate *gate);
void gate_open(struct gate *gate, struct http_handler behind);

#endif
