#include "metadata/paxos/message.h"

#define DECODED_ITEMS_MAX 65536

static const struct field ballot_fields[] = {
    FIELD(1, ballot, time_us),
    FIELD(2, ballot, proposer),
};
static SCHEMA(ballot_schema, ballot, ballot_fields, "a ballot");

static const struct field item_fields[] = {
    FIELD(1, item, key),    FIELD(2, item, ballot, .schema = &ballot_schema),
    FIELD(3, item, number), FIELD(4, item, bytes),
    FIELD(5, item, row),
};
static SCHEMA(item_schema, item, item_fields, "an item of a record message");

static const struct field position_fields[] = {
    FIELD(1, journal_position, store),
    FIELD(2, journal_position, count),
};
SCHEMA(journal_position_schema, journal_position, position_fields, "a journal's position");

static const struct field message_fields[] = {
    FIELD(1, message, store),
    FIELD(2, message, flags),
    FIELD(3, message, key),
    FIELD(4, message, end),
    FIELD(5, message, ballot, .schema = &ballot_schema),
    FIELD(6, message, known, .schema = &ballot_schema),
    FIELD(7, message, row),
    FIELD(8, message, floor_us),
    FIELD(9, message, clock_us),
    FIELD(10, message, rows_max),
    FIELD(11, message, bytes_max),
    FIELD(13, message, marks),
    FIELD(14, message, due),
    FIELD(20, message, count),
    REPEATED(21, message, positions, .schema = &journal_position_schema, .count_max = DECODED_ITEMS_MAX),
    REPEATED(12, message, items, .schema = &item_schema, .count_max = DECODED_ITEMS_MAX),
};
SCHEMA(message_schema, message, message_fields, "a record message");
