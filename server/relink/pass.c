#include "server/relink/pass.h"

#include "server/blob/probe.h"
#include "tarn/extent.h"

void pass_count(struct relink_pass *pass, enum relink_counter counter, uint64_t count)
{
    LOCK_SCOPE(&pass->lock);

    pass->report.counts[counter] += count;
}

void pass_fail(struct relink_pass *pass, const struct error *err)
{
    LOCK_SCOPE(&pass->lock);

    if (pass->report.failure.code == 0)
        pass->report.failure = *err;
}

int pass_check(struct relink_pass *pass, struct error *err)
{
    if (!scheduler_pause(pass->context->scheduler, 0))
        return job_error_stopping(err);
    LOCK_SCOPE(&pass->lock);
    if (pass->report.failure.code < 0)
        *err = pass->report.failure;
    return pass->report.failure.code;
}

int pass_await_tasks(struct relink_pass *pass, struct error *err)
{
    task_group_wait(&pass->tasks);
    return pass_check(pass, err);
}

int pass_check_round(const struct relink_pass *pass, const struct round *round, struct error *err)
{
    const struct partition_map *map = round->caller->map;

    if (extents_may_shrink(map) || map->era != pass->report.basis.era) /* L1 */
        return error_set(err, ERR_CONFLICT,
                         "reclaim was resumed, or partitions were re-formed, while the keys were checked");
    return 0;
}

int pass_blob_is_there(struct relink_pass *pass, struct session *session, const struct blob *blob,
                       struct error *err)
{
    struct blob_probe probe;

    if (blob_probe(session, blob, &probe, err) < 0)
        return err->code;
    if (mask_count(probe.intact) >= blob->layout.k)
        return 1;
    pass_count(pass, RELINK_UNHEARD, mask_count(probe.gone) <= blob->layout.m);
    return 0;
}
