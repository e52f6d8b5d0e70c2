/* proposer.h - the phases that reads and changes are made of. Each makes one attempt under op->map, and fails
 * as operation_retry expects. docs/internals/consistency.md gives the argument. */
#ifndef METADATA_PAXOS_PROPOSER_H
#define METADATA_PAXOS_PROPOSER_H

#include "metadata/paxos/poll.h"

/* ---- quorum.c: what a quorum has accepted ---- */

struct quorum_view {
    /* The row that a quorum holds, if there is one; else the one with the highest ballot. */
    struct row row;
    bool chosen;
    unsigned holders;
    bool only_joiners;       /* hold it */
    struct slice eager_page; /* absent unless it was asked for, and came */
    uint64_t floor_us;       /* the highest among the stores that promised */
    bool nearly_full;        /* one of those is */
};

int quorum_read(struct operation *op, bool eager, struct arena *arena, struct quorum_view *out,
                struct error *err) MUST_CHECK;
int quorum_prepare(struct operation *op, struct ballot ballot, struct arena *arena, struct quorum_view *out,
                   struct error *err) MUST_CHECK;

/* ---- accept.c ---- */

struct proposal {
    const struct row *row;
    unsigned holders;      /* known to have accepted it already */
    unsigned page_sources; /* likely to have the pages that are not new */
    const struct page *new_pages;
    size_t new_page_count;

    /* Set on failure. */
    bool turned_away;    /* no store took it, and none will */
    uint64_t refused_us; /* the latest promise that stood in its way */
};

/* Succeeds once a quorum holds the row and its pages durably. */
int proposal_accept(struct operation *op, struct proposal *proposal, struct error *err) MUST_CHECK;

/* ---- page.c ---- */

/* For a page of a row that a quorum has just shown. Tries `sources` first. If it is gone, that is
 * ERR_CONFLICT. */
int page_fetch_current(struct operation *op, unsigned sources, uint64_t page_id, struct arena *arena,
                       struct slice *out, struct error *err) MUST_CHECK;

/* ---- read.c ---- */

/* Retries as register_read does. The row is chosen, under its own ballot or a later one. */
int read_chosen_row(struct operation *op, struct arena *arena, struct row *out, struct error *err) MUST_CHECK;

/* ---- change.c ---- */

/* Has the row that a prepare found accepted again, under that prepare's ballot. */
int quorum_write_back(struct operation *op, const struct quorum_view *view, struct ballot ballot,
                      struct error *err) MUST_CHECK;

#endif
