/* release_pins.h - the table of this node's read pins. Thread-safe. */
#ifndef TARN_BLOB_RELEASE_PINS_H
#define TARN_BLOB_RELEASE_PINS_H

#include "tarn/release.h"

struct pins;

/* Registers RELEASE_ASK_PINS. Release it with free(), once no pin is held and the peers have stopped. */
struct pins *pins_new(struct peers *peers);
struct read_pin *pins_take(struct pins *pins, uint64_t bucket, struct slice key);

#endif
