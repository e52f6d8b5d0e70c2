/* query.h - the parameters of a URL. */
#ifndef TARN_QUERY_H
#define TARN_QUERY_H

#include "tarn/base/slice.h"

/* Decoded. The value of "?name" is empty, not absent. */
struct query_parameter {
    struct slice name;
    struct slice value;
};

struct query {
    const struct query_parameter *parameters; /* in the order sent */
    size_t count;
};

/* The first of this name, or the absent slice. */
struct slice query_value(const struct query *query, const char *name);

#endif
