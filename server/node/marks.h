/* marks.h - keeps the marks that this node has seen on its stores and drives, and brings them back. */
#ifndef SERVER_NODE_MARKS_H
#define SERVER_NODE_MARKS_H

#include "server/node/devices.h"

struct local_store;

/* Compares the open stores with what all the open folders hold, before anything rests on their word. */
void marks_check_stores(const struct devices *devices);

/* Before any store votes. From then on it writes to one drive at a time, in turn. */
int marks_start(struct cluster *cluster, struct error *err) MUST_CHECK;
/* On the store's thread, with each of its checks. */
void marks_save_to_store(struct local_store *local);
/* After the stores' threads have stopped: saves the last marks. */
void marks_stop(struct cluster *cluster);

#endif
