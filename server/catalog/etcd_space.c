/* etcd_space.c - keeps etcd below its quota, past which it would refuse every change, deletes too.
 *
 * etcd keeps each old value until someone compacts its history, and that can only be done for all of its
 * keys. So tarn compacts only an etcd in which it can see that every key is its own. In any etcd, it keeps
 * the last quarter of the quota for deletes and changes of members. */
#include <stdlib.h>
#include <string.h>

#include "server/catalog/etcd_gateway.h"
#include "tarn/base/clock.h"
#include "tarn/base/log.h"
#include "tarn/base/text.h"

#define MEASURE_INTERVAL_MS (5 * SECOND_MS)
/* Also after this part of the quota was written: so 64 nodes together write at most an eighth unmeasured. */
#define MEASURE_QUOTA_PART 512
/* History may take as much as the catalog, and this part of the quota. */
#define HISTORY_QUOTA_PART 16
#define COMPACT_PAUSE_MS (2 * SECOND_MS)
#define TOUCH_KEY "touched"
#define RECOUNT_COMMITS 2
#define COMMIT_INTERVAL_MS 120 /* etcd's own is 100 */
#define CLEAR_PAUSE_MS (10 * SECOND_MS)
#define MAINTENANCE_TIMEOUT_MS 60000L

/* ---- Measuring ---- */

/* 0 if it is absent. */
static uint64_t take_gauge(const char *metrics, const char *line_start)
{
    const char *line = strstr(metrics, line_start);
    double value = line ? strtod(line + strlen(line_start), NULL) : 0;

    return value > 0 && value < (double)INT64_MAX ? (uint64_t)value : 0;
}

/* Before etcd 3.6, only its metrics tell the quota. */
static int read_sizes(struct etcd *etcd, struct etcd_space *out, struct error *err)
{
    SCOPED(buffer) metrics = {0};

    *out = (struct etcd_space){0};
    if (etcd_read_metrics(etcd, &metrics, err) < 0)
        return err->code;
    out->quota_bytes = take_gauge(buffer_string(&metrics), "\netcd_server_quota_backend_bytes ");
    out->used_bytes = take_gauge(buffer_string(&metrics), "\netcd_mvcc_db_total_size_in_use_in_bytes ");
    return 0;
}

static bool is_empty(struct etcd *etcd, json_t *from, json_t *end, int64_t *revision)
{
    struct error ignored;
    SCOPED(etcd_call)
    call = {.path = "kv/range",
            .request =
                json_pack("{s:o, s:o, s:i, s:b}", "key", from, "range_end", end, "limit", 1, "keys_only", 1),
            .timeout_ms = CALL_TIMEOUT_MS,
            .repeatable = true};

    if (etcd_perform(etcd, &call, &ignored) < 0)
        return false;
    *revision = etcd_revision_of(call.reply);
    return json_array_size(json_object_get(call.reply, "kvs")) == 0;
}

/* False also if the user may not look. A zero byte is the first key, and as an end it means none. */
static bool is_ours_alone(struct etcd *etcd, int64_t *revision)
{
    struct slice zero = slice_of("", 1);

    return is_empty(etcd, etcd_encode_bytes(zero), etcd_encode_key(etcd, SLICE(""), false), revision) &&
           is_empty(etcd, etcd_encode_key(etcd, SLICE(""), true), etcd_encode_bytes(zero), revision);
}

static int maintain(struct etcd *etcd, struct etcd_call *call, struct error *err)
{
    call->timeout_ms = call->timeout_ms > 0 ? call->timeout_ms : MAINTENANCE_TIMEOUT_MS;
    call->repeatable = true;
    return etcd_perform(etcd, call, err);
}

static int list_alarms(struct etcd *etcd, struct etcd_call *call, struct error *err)
{
    *call = (struct etcd_call){.path = "maintenance/alarm",
                               .request = json_pack("{s:s}", "action", "GET"),
                               .timeout_ms = CALL_TIMEOUT_MS};
    return maintain(etcd, call, err);
}

static bool is_space_alarm(const json_t *alarm)
{
    return slice_is(slice_from(json_string_value(json_object_get(alarm, "alarm"))), "NOSPACE");
}

int etcd_measure(struct etcd *etcd, struct etcd_space *out, struct error *err)
{
    SCOPED(etcd_call) alarms = {0};
    int64_t revision;
    struct error ignored; /* some versions show alarms only to root */

    if (read_sizes(etcd, out, err) < 0)
        return err->code;
    out->is_shared = !is_ours_alone(etcd, &revision);
    const json_t *list =
        list_alarms(etcd, &alarms, &ignored) == 0 ? json_object_get(alarms.reply, "alarms") : NULL;
    for (size_t i = 0; i < json_array_size(list); i++)
        out->has_alarm |= is_space_alarm(json_array_get(list, i));
    return 0;
}

/* ---- Making room ---- */

static int compact_if_ours(struct etcd *etcd, struct error *err)
{
    int64_t revision = 0;

    if (!is_ours_alone(etcd, &revision))
        return error_set(err, ERR_CONFLICT, "other programs may be using it");
    SCOPED(etcd_call)
    call = {.path = "kv/compaction",
            .request = json_pack("{s:I, s:b}", "revision", (json_int_t)revision, "physical", 1)};
    int code = maintain(etcd, &call, err);
    return code == ERR_STALE ? 0 : code; /* it is compacted that far already */
}

/* etcd counts the pages that a compaction has freed only after further commits, and makes none while idle.
 * Under its alarm it takes none either, so the old count would refuse the change that could clear the alarm.
 */
static void recount(struct etcd *etcd)
{
    SCOPED(etcd_pairs) touch = {0};
    struct error err;

    etcd_pairs_add(&touch, TOUCH_KEY, SLICE(""), SLICE("."));
    for (int i = 0; i < RECOUNT_COMMITS; i++) {
        int code = etcd_swap(etcd, &(struct etcd_pairs){0}, &touch, &err);

        if (code != 1 && (code != ERR_NO_SPACE || !etcd_clear_alarm(etcd)))
            break;
        clock_sleep_us(COMMIT_INTERVAL_MS * 1000LL);
    }
    if (read_sizes(etcd, &etcd->space, &err) < 0)
        log_debug("cannot tell how full %s is: %s", etcd->name, err.message);
}

static bool reaches_reserve(const struct etcd *etcd, size_t coming_bytes)
{
    return etcd->space.quota_bytes > 0 && etcd->space.used_bytes + etcd->unmeasured_bytes + coming_bytes >
                                              etcd_space_for_additions(&etcd->space);
}

static void measure_and_compact(struct etcd *etcd, size_t live_bytes, size_t coming_bytes)
{
    struct etcd_space *space = &etcd->space;
    struct error err;

    etcd->measure_at_ms = clock_monotonic_ms() + MEASURE_INTERVAL_MS;
    etcd->unmeasured_bytes = 0;
    if (read_sizes(etcd, space, &err) < 0) {
        log_debug("cannot tell how full %s is: %s", etcd->name, err.message);
        return;
    }
    uint64_t tolerated =
        MIN(2 * live_bytes + space->quota_bytes / HISTORY_QUOTA_PART, space->quota_bytes / 2);
    if (space->quota_bytes == 0 || space->used_bytes <= tolerated ||
        clock_monotonic_ms() < etcd->compact_at_ms)
        return;
    int code = compact_if_ours(etcd, &err);
    if (code < 0)
        log_debug("%s is not compacted: %s", etcd->name, err.message);
    if (code == 0 || reaches_reserve(etcd, coming_bytes)) /* someone else may have compacted it */
        recount(etcd);
    /* If that did not help, trying again at once will not either. */
    if (space->used_bytes > tolerated)
        etcd->compact_at_ms = clock_monotonic_ms() + COMPACT_PAUSE_MS;
}

int etcd_make_room(struct etcd *etcd, size_t live_bytes, size_t coming_bytes, struct error *err)
{
    const struct etcd_space *space = &etcd->space;
    bool wrote_much =
        space->quota_bytes > 0 && etcd->unmeasured_bytes > space->quota_bytes / MEASURE_QUOTA_PART;

    if (wrote_much || reaches_reserve(etcd, coming_bytes) || clock_monotonic_ms() >= etcd->measure_at_ms)
        measure_and_compact(etcd, live_bytes, coming_bytes);
    bool is_full = reaches_reserve(etcd, coming_bytes);
    etcd->unmeasured_bytes += coming_bytes;
    if (!is_full)
        return 0;
    return error_set(err, ERR_NO_SPACE,
                     "%s has used %s of its %s, and the rest is kept for deletes and changes of members: run "
                     "'etcdctl compact REVISION', then give it an --auto-compaction-retention or a larger "
                     "--quota-backend-bytes",
                     etcd->name, text_size(space->used_bytes).text, text_size(space->quota_bytes).text);
}

/* The quota counts the file, which only shrinks by defragmenting. That stalls a member, so they take turns.
 */
static int defragment(struct etcd *etcd, struct error *err)
{
    size_t done = 0;

    for (size_t i = 0; i < etcd->options.url_count; i++) {
        SCOPED(etcd_call)
        call = {.path = "maintenance/defragment", .request = json_object(), .url = etcd->urls[i]};

        done += maintain(etcd, &call, err) == 0;
    }
    return done > 0 ? 0 : err->code;
}

static int disarm(struct etcd *etcd, struct error *err)
{
    SCOPED(etcd_call) alarms = {0};

    if (list_alarms(etcd, &alarms, err) < 0)
        return err->code;
    const json_t *list = json_object_get(alarms.reply, "alarms");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *alarm = json_array_get(list, i);
        SCOPED(etcd_call)
        call = {.path = "maintenance/alarm",
                .request = json_pack("{s:s, s:s, s:O*}", "action", "DEACTIVATE", "alarm", "NOSPACE",
                                     "memberID", json_object_get(alarm, "memberID"))};

        if (is_space_alarm(alarm) && maintain(etcd, &call, err) < 0)
            return err->code;
    }
    return 0;
}

bool etcd_clear_alarm(struct etcd *etcd)
{
    struct error err;

    if (clock_monotonic_ms() < etcd->clear_at_ms)
        return false;
    bool cleared = compact_if_ours(etcd, &err) == 0 && defragment(etcd, &err) == 0 && disarm(etcd, &err) == 0;
    etcd->clear_at_ms = clock_monotonic_ms() + CLEAR_PAUSE_MS;
    etcd->measure_at_ms = 0;
    if (cleared)
        log_warning("%s was full: compacted and defragmented it, and cleared its alarm", etcd->name);
    else
        log_error("%s is full, and tarn cannot make room in it: %s", etcd->name, err.message);
    return cleared;
}
