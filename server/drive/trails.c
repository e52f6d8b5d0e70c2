#include "server/drive/trails.h"

#include "tarn/base/memory.h"

/* Within what was read ahead a gap is allowed: objects there may have been deleted or skipped. */
static bool touches(const struct trail *trail, const struct trail_step *step)
{
    return trail->segment == step->segment && step->start <= MAX(trail->end, trail->ahead_end) &&
           step->end >= trail->start;
}

/* The step, joined with every trail that it touches. It takes their place, or else the oldest trail's. */
static struct trail *join(struct trails *trails, const struct trail_step *step)
{
    struct trail joined = {step->segment, step->start, step->end, .used = ++trails->steps};
    struct trail *oldest = trails->of;
    bool is_new = true;

    for (struct trail *trail = trails->of; trail < trails->of + TRAILS_MAX; trail++) {
        if (touches(trail, step)) {
            is_new &= step->start < trail->start || step->end > trail->end;
            joined.start = MIN(joined.start, trail->start);
            joined.end = MAX(joined.end, trail->end);
            joined.ahead_end = MAX(joined.ahead_end, trail->ahead_end);
            joined.read_bytes += trail->read_bytes;
            joined.requests += trail->requests;
            *trail = (struct trail){0};
        }
        if (trail->used < oldest->used)
            oldest = trail;
    }
    joined.read_bytes += is_new ? step->end - step->start : 0;
    joined.requests = MIN(joined.requests + (is_new && step->ends_request), TRAIL_REQUESTS_MIN);
    *oldest = joined;
    return oldest;
}

uint64_t trails_follow(struct trails *trails, const struct trail_step *step, uint64_t bytes_max,
                       uint64_t *from)
{
    LOCK_SCOPE(&trails->lock);
    struct trail *trail = join(trails, step);
    uint64_t window = MIN(trail->read_bytes, bytes_max);

    *from = MAX(trail->end, trail->ahead_end);
    /* The next window is sent for while half of one is still unread, so that the reader need not wait. */
    if (trail->requests < TRAIL_REQUESTS_MIN || !step->ends_request || *from - trail->end > window / 2 ||
        *from >= step->limit)
        return 0;
    trail->ahead_end = MIN(*from + window, step->limit);
    return trail->ahead_end - *from;
}
