#include "server/tidy/tidy.h"

#include "tarn/base/log.h"
#include "tarn/multipart.h"

#define FIRST_AFTER_MS MINUTE_MS
#define EVERY_MS (10 * MINUTE_MS)

static bool is_running(void *scheduler)
{
    return scheduler_pause(scheduler, 0);
}

static int64_t tidy_step(void *job)
{
    const struct job_context *context = job;
    struct error err;

    if (!scheduler_pause(context->scheduler, FIRST_AFTER_MS))
        return 0;
    objects_tidy_own_stores(context->objects);
    if (cluster_is_first_online(context->cluster) &&
        objects_tidy(context->objects, is_running, context->scheduler, &err) < 0 &&
        is_running(context->scheduler))
        log_warning("cannot clear the leftovers of some uploads, and will try again: %s", err.message);
    return EVERY_MS - FIRST_AFTER_MS;
}

void tidy_register(const struct job_context *context)
{
    static const struct job_type type = {.name = "tidy", .step = tidy_step};
    struct job_context *job = NEW(struct job_context);

    *job = *context;
    scheduler_add(context->scheduler, &type, job);
}
