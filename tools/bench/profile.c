/* profile.c - the workloads, and the limits on their settings. */
#include <inttypes.h>
#include <string.h>

#include "tarn/base/text.h"
#include "tools/bench/run.h"

#define DEFAULT_CLIENTS 16
#define DEFAULT_PART_BYTES (50 * MIB)
#define DEFAULT_RANGE_BYTES (256 * KIB)
#define PART_BYTES_MIN (5 * MIB)
#define PART_BYTES_MAX (5 * GIB)
#define OBJECTS_MAX 1000000000ULL
#define PREFIX_BYTES_MAX 900

static const struct workload profiles[] = {
    {"dataset", 16, 128 * MIB, 0, {{"read", {{"read", read_object, 100, true}}}}},
    {"shuffle", 16, 128 * MIB, 0, {{"range", {{"range", read_range, 100, true}}}}},
    {"checkpoint", 0, 500 * MIB, 0, {{"write", {{"write", write_fresh_object, 100, false}}}}},
    {"mixed",
     16,
     128 * MIB,
     0,
     {{"mixed",
       {
           {"read", read_object, 45, true},
           {"range", read_range, 45, true},
           {"write", write_in_bursts, 10, false},
       }}}},
    {"small",
     10000,
     8 * KIB,
     4 * KIB,
     {
         {"get", {{"get", read_object, 100, true}}},
         {"head", {{"head", head_object, 100, true}}},
         {"put", {{"put", write_fresh_object, 100, false}}},
     }},
    {"list", 10000, 64, 0, {{"list", {{"page", list_corpus, 100, true}}}}},
};

size_t step_role_count(const struct step *step)
{
    size_t count = 0;

    while (count < STEP_ROLES_MAX && step->roles[count].name)
        count++;
    return count;
}

bool step_is_chosen(const struct run *run, const struct step *step)
{
    return step->name && (!run->settings.only || strcmp(run->settings.only, step->name) == 0);
}

uint64_t object_bytes_of(const struct run *run, const struct series *series, uint64_t number)
{
    uint64_t spread = run->profile->spread_bytes;

    if (run->settings.object_bytes)
        return run->settings.object_bytes;
    return run->profile->object_bytes - spread + pattern_scramble(~series->seed + number) % (2 * spread + 1);
}

static int find_profile(const char *name, const struct workload **out, struct error *err)
{
    SCOPED(buffer) names = {0};

    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        *out = &profiles[i];
        if (strcmp(profiles[i].name, name) == 0)
            return 0;
        buffer_printf(&names, "%s%s", i > 0 ? ", " : "", profiles[i].name);
    }
    return error_set(err, ERR_INVALID, "unknown profile '%s'; there are %s", name, buffer_string(&names));
}

static void fill_defaults(const struct workload *profile, struct bench_settings *settings)
{
    settings->clients = settings->clients ? settings->clients : DEFAULT_CLIENTS;
    settings->objects = settings->objects ? settings->objects : profile->objects;
    settings->part_bytes = settings->part_bytes ? settings->part_bytes : DEFAULT_PART_BYTES;
    settings->range_bytes = settings->range_bytes ? settings->range_bytes : DEFAULT_RANGE_BYTES;
    if (!settings->object_bytes && !profile->spread_bytes)
        settings->object_bytes = profile->object_bytes;
}

static int check_numbers(const struct bench_settings *settings, struct error *err)
{
    if (settings->clients > BENCH_CLIENTS_MAX)
        return error_set(err, ERR_INVALID, "--clients may be %d at most", BENCH_CLIENTS_MAX);
    if (settings->objects > OBJECTS_MAX)
        return error_set(err, ERR_INVALID, "--objects may be %llu at most", OBJECTS_MAX);
    if (settings->part_bytes < PART_BYTES_MIN || settings->part_bytes > PART_BYTES_MAX)
        return error_set(err, ERR_INVALID, "--part-size must be from 5 MiB to 5 GiB");
    if (settings->object_bytes > settings->part_bytes * CLIENT_PARTS_MAX)
        return error_set(err, ERR_INVALID, "--size needs more than %d parts: raise --part-size",
                         CLIENT_PARTS_MAX);
    if (settings->prefix && strlen(settings->prefix) > PREFIX_BYTES_MAX)
        return error_set(err, ERR_INVALID, "the prefix may have %d bytes at most", PREFIX_BYTES_MAX);
    return 0;
}

static int check_roles(const struct run *run, const struct step *step, struct error *err)
{
    const struct bench_settings *settings = &run->settings;

    if (settings->clients < step_role_count(step))
        return error_set(err, ERR_INVALID, "'%s' needs --clients %zu or more", step->name,
                         step_role_count(step));
    for (size_t i = 0; i < step_role_count(step); i++)
        if (step->roles[i].operate == read_range && settings->range_bytes > settings->object_bytes)
            return error_set(err, ERR_INVALID, "--range-size is larger than --size");
    return 0;
}

/* Drops the corpus if no step will read it. */
static int check_steps(struct run *run, struct error *err)
{
    SCOPED(buffer) names = {0};
    bool any = false, reads = false;

    for (size_t i = 0; i < PROFILE_STEPS_MAX && run->profile->steps[i].name; i++) {
        const struct step *step = &run->profile->steps[i];

        buffer_printf(&names, "%s%s", i > 0 ? ", " : "", step->name);
        if (!step_is_chosen(run, step))
            continue;
        if (check_roles(run, step, err) < 0)
            return err->code;
        any = true;
        reads |= step->roles[0].reads_corpus;
    }
    if (!any)
        return error_set(err, ERR_INVALID, "--only: '%s' has no step '%s', only %s", run->profile->name,
                         run->settings.only, buffer_string(&names));
    if (!reads && !run->settings.reuse)
        run->settings.objects = 0;
    return 0;
}

int profile_resolve(struct run *run, const struct bench_settings *given, struct error *err)
{
    if (find_profile(given->profile, &run->profile, err) < 0)
        return err->code;
    if (run->profile->objects == 0 && (given->objects || given->keep || given->reuse))
        return error_set(err, ERR_INVALID,
                         "'%s' reads no objects, so --objects, --keep and --reuse do not apply",
                         given->profile);
    run->settings = *given;
    fill_defaults(run->profile, &run->settings);
    return check_numbers(&run->settings, err) < 0 ? err->code : check_steps(run, err);
}
