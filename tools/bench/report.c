/* report.c - a run's figures, and what a reader should know before trusting them. */
#include <math.h>
#include <unistd.h>

#include "tarn/base/text.h"
#include "tools/bench/run.h"

#define TAIL_FACTOR_MAX 10

static json_t *rounded(double value)
{
    return json_real(round(value * 1000) / 1000);
}

static uint64_t corpus_bytes(const struct run *run)
{
    uint64_t each = run->settings.object_bytes ? run->settings.object_bytes : run->profile->object_bytes;

    return run->settings.objects * each;
}

json_t *report_new(const struct run *run)
{
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:[], s:[]}", "profile", run->profile->name, "id", run->id,
                     "bucket", json_slice(slice_from(run->bucket)), "objects",
                     json_count(run->settings.objects), "data_bytes", json_count(corpus_bytes(run)),
                     "results", "warnings");
}

void report_add_step(json_t *report, const struct step *step, const struct outcome *outcome)
{
    for (size_t i = 0; i < step_role_count(step); i++) {
        const struct tally *tally = &outcome->tallies[i];
        double p50_ms = tally_percentile_ms(tally, 50), p99_ms = tally_percentile_ms(tally, 99);
        json_t *row = json_pack("{s:s}", "operation", step->roles[i].name);

        json_object_set_new(row, "clients", json_count(outcome->clients[i]));
        json_object_set_new(row, "requests", json_count(tally->requests));
        json_object_set_new(row, "bytes", json_count(tally->bytes));
        json_object_set_new(row, "seconds", rounded(outcome->seconds));
        json_object_set_new(row, "requests_per_s", rounded((double)tally->requests / outcome->seconds));
        json_object_set_new(row, "mb_per_s", rounded((double)tally->bytes / 1e6 / outcome->seconds));
        json_object_set_new(row, "p50_ms", rounded(p50_ms));
        json_object_set_new(row, "p99_ms", rounded(p99_ms));
        json_object_set_new(row, "client_cores", rounded(outcome->cpu_seconds / outcome->seconds));
        json_array_append_new(json_object_get(report, "results"), row);
        if (p99_ms > TAIL_FACTOR_MAX * p50_ms)
            json_array_append_new(json_object_get(report, "warnings"),
                                  json_sprintf("%s: p99 is %.0f times p50. A job waits for its slowest "
                                               "request, so look for a slow drive, node or link.",
                                               step->roles[i].name, p99_ms / p50_ms));
    }
}

static uint64_t bytes_written(const json_t *results)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < json_array_size(results); i++)
        bytes += (uint64_t)json_integer_of(json_array_get(results, i), "bytes");
    return bytes;
}

/* S3 cannot tell how much memory the servers have. */
static json_t *describe_cache(const struct run *run, uint64_t data_bytes)
{
    uint64_t told = run->settings.cache_bytes;
    uint64_t cache_bytes = told ? told : (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    bool fits = data_bytes <= cache_bytes;
    json_t *note = json_sprintf("The %s of data %s fit in %s of cache%s%s", text_size(data_bytes).text,
                                fits ? "could" : "does not", text_size(cache_bytes).text,
                                told ? "" : " (this machine's memory; give the servers' with --cache-size)",
                                fits ? ", so these figures may not be the drives'." : ".");

    return json_pack("{s:o, s:b, s:o}", "bytes", json_count(cache_bytes), "could_fit", fits, "note", note);
}

void report_finish(json_t *report, const struct run *run)
{
    uint64_t retries = client_retry_count(run->client);
    uint64_t data_bytes =
        run->settings.objects ? corpus_bytes(run) : bytes_written(json_object_get(report, "results"));

    json_object_set_new(report, "data_bytes", json_count(data_bytes));
    json_object_set_new(report, "cache", describe_cache(run, data_bytes));
    json_object_set_new(report, "retries", json_count(retries));
    if (retries > 0)
        json_array_append_new(json_object_get(report, "warnings"),
                              json_sprintf("%llu requests were sent again. Their times include the pauses.",
                                           (unsigned long long)retries));
}
