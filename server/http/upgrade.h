/* upgrade.h - the connections that have left HTTP for their handler's own protocol. Thread-safe. */
#ifndef TARN_HTTP_UPGRADE_H
#define TARN_HTTP_UPGRADE_H

#include <microhttpd.h>

#include "tarn/base/thread.h"
#include "tarn/http.h"

/* Set `idle_timeout_s`, and zero the rest. */
struct upgrades {
    unsigned idle_timeout_s;
    struct mutex lock;
    struct upgrade *first;
    bool is_stopping;
};

/* Set the first three. It stays in place until its request has ended. */
struct upgrade {
    struct upgrades *all;
    http_conversation *converse;
    void *argument;
    int socket;
    struct upgrade *next, **link;
};

/* Once this has been sent, the conversation runs on the connection's thread. */
struct MHD_Response *upgrade_response(struct upgrade *upgrade);

/* Conversations, later ones too, read the end of their input. They can still answer. */
void upgrades_end_input(struct upgrades *upgrades);
/* Breaks their connections, and waits for them to return. */
void upgrades_break(struct upgrades *upgrades);

#endif
