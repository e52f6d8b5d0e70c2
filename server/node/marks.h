/* marks.h - keeps the marks that this node has seen on its stores and drives, and brings them back. */
#ifndef SERVER_NODE_MARKS_H
#define SERVER_NODE_MARKS_H

#include "server/node/devices.h"

struct keeper;

/* Compares the open stores with what all the open folders hold, before anything rests on their word. */
void testimony_examine(const struct devices *devices);

/* Before any store votes. From then on it writes to one drive at a time, in turn. */
int testimony_start(struct cluster *cluster, struct error *err) MUST_CHECK;
/* On the keeper's thread, with each of its checks. */
void testimony_keep_in_store(struct keeper *keeper);
/* After the keepers have stopped: saves the last marks. */
void testimony_stop(struct cluster *cluster);

#endif
