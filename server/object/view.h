/* view.h - the inside of a view, and the steps of opening one. */
#ifndef TARN_OBJECT_VIEW_H
#define TARN_OBJECT_VIEW_H

#include "server/object/range_reader.h"

struct object_reader {
    struct objects *objects;
    struct session *session;
    struct arena arena;
    struct read_pin *pin;
    struct blob_owner owner;
    struct version version;
    struct part **parts_by_page; /* NULL for a page that the span does not touch */

    struct slice inline_bytes, inline_left; /* all of the object, and what is left to hand out */
    struct range_reader *ranges;            /* or else these, which make up the span */
};

static inline unsigned view_read_flags(const struct object_query *query)
{
    return query->with_bytes || query->with_parts || query->span == SPAN_PART ? READ_EAGER_PAGE : 0;
}

/* Takes the view's pin, so it comes before the row is read. */
void view_begin(struct objects *objects, struct session *session, const struct object_query *query,
                struct object_view *view);
/* The view borrows from the row's bytes. If a page has gone, begin again. */
int view_open_row(const struct object_query *query, const struct record *row, struct object_view *view,
                  struct error *err) MUST_CHECK;

#endif
