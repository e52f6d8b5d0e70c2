/* read_pins.h - the table of this node's read pins. Thread-safe. */
#ifndef SERVER_BLOB_READ_PINS_H
#define SERVER_BLOB_READ_PINS_H

#include "tarn/gc_queue.h"

struct pins;

/* Registers READ_PINS_ASK. Release it with free(), once no pin is held and the peers have stopped. */
struct pins *pins_new(struct peers *peers);
struct read_pin *pins_take(struct pins *pins, uint64_t bucket, struct slice key);

#endif
