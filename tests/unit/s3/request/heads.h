/* heads.h - builds a parsed request head from text. */
#ifndef TESTS_UNIT_S3_REQUEST_HEADS_H
#define TESTS_UNIT_S3_REQUEST_HEADS_H

#include "server/s3/request/head.h"
#include "tests/unit/unit.h"

/* `lines` is "name:value\n..." with names in lower case. */
static inline int parse_head(struct arena *arena, const char *method, const char *target, const char *lines,
                             struct s3_head *head, struct error *err)
{
    static const char *const domains[] = {"amazonaws.com", "s3.amazonaws.com"};
    VECTOR(struct http_header) sent = {0};
    struct slice rest = slice_from(lines);
    struct slice line;

    while (slice_next_piece(&rest, '\n', &line) && line.size > 0) {
        struct http_header *header = ARENA_PUSH(arena, &sent);
        slice_cut(line, ':', &header->name, &header->value);
    }
    *head = (struct s3_head){.method = method};
    if (headers_parse(arena, sent.items, sent.count, &head->headers, err) < 0)
        return err->code;
    return address_parse(arena, slice_from(target), headers_get(&head->headers, "host"),
                         (struct host_domains){domains, COUNT_OF(domains)}, &head->address, err);
}

static inline struct s3_head head_of(struct arena *arena, const char *method, const char *target,
                                     const char *lines)
{
    struct s3_head head;
    struct error err;

    assert_int_equal(parse_head(arena, method, target, lines, &head, &err), 0);
    return head;
}

#endif
