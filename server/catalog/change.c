#include "server/catalog/change.h"
#include "tarn/base/clock.h"
#include "tarn/base/random.h"
#include "tarn/base/text.h"

#define BACKOFF_US_MAX 20000

static int check_excess(const struct catalog *base, const struct catalog *next, struct error *err)
{
    if (catalog_excess(next) > CATALOG_EXCESS_BYTES_MAX && catalog_excess(next) > catalog_excess(base))
        return error_set(err, ERR_TOO_LARGE,
                         "a bucket's settings may take %s and a key's grants %s, and all of them together "
                         "another %s, which is used up: shorten or remove some large ones",
                         text_size(BUCKET_ALLOWANCE_BYTES).text, text_size(KEY_ALLOWANCE_BYTES).text,
                         text_size(CATALOG_EXCESS_BYTES_MAX).text);
    return 0;
}

/* Leaves `outcome` NULL if it failed, or must be tried again. */
static int try_change(struct catalog_change *change, struct error *err)
{
    HELD_CATALOG base = NULL;
    HELD_CATALOG next = NULL;
    SCOPED(catalog) draft = {0};
    int code = change->backend->find_base(change, &base, err);

    if (code < 0 || (code = catalog_draft(base, change->secret, &draft, err)) < 0)
        return code;
    /* Before the edit, so that the ids which it draws have leapt too. */
    if (change->leaps)
        catalog_leap(&draft, base->revision);
    code = change->edit(&draft, change->argument, err);
    if (code <= 0) {
        change->outcome = catalog_hold(base);
        return code;
    }
    if (!change->leaps)
        catalog_stamp(&draft, base->revision + 1);
    if ((code = catalog_from_draft(&draft, change->secret, &next, err)) < 0 ||
        (code = check_excess(base, next, err)) < 0 ||
        (code = change->backend->commit(change, base, next, err)) <= 0)
        return code;
    change->outcome = catalog_hold(next);
    change->committed = true;
    return 0;
}

int catalog_change_run(struct catalog_change *change, struct error *err)
{
    int code;

    while ((code = try_change(change, err)) == 0 && !change->outcome) {
        if (clock_monotonic_ms() >= change->deadline_ms)
            return error_set(err, ERR_BUSY, "other nodes keep changing the catalog: try again");
        clock_sleep_us((int64_t)random_below(BACKOFF_US_MAX));
    }
    return code;
}
