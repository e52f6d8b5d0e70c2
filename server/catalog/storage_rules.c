/* storage_rules.c - from presets and settings to the rules that a write follows. */
#include "tarn/base/text.h"
#include "tarn/catalog.h"

static const struct {
    const char *name;
    uint64_t inline_max, copies_max;
} presets[] = {
    [PRESET_UNSET] = {"unset", 0, 0},
    [PRESET_CAPACITY] = {"capacity", 4 * KIB, 64 * KIB},
    [PRESET_BALANCED] = {"balanced", 16 * KIB, 256 * KIB},
    [PRESET_LATENCY] = {"latency", 128 * KIB, 2 * MIB},
};

static void apply_settings(struct storage_rules *rules, const struct storage_settings *settings)
{
    if (settings->preset != PRESET_UNSET) {
        rules->preset = settings->preset;
        rules->inline_max = presets[settings->preset].inline_max;
        rules->copies_max = presets[settings->preset].copies_max;
    }
    if (settings->has_inline_max)
        rules->inline_max = settings->inline_max;
    if (settings->has_copies_max)
        rules->copies_max = settings->copies_max;
    if (settings->profile.k > 0)
        rules->profile = settings->profile;
}

struct storage_rules catalog_storage_rules(const struct catalog *catalog,
                                           const struct storage_settings *settings)
{
    struct storage_rules rules = {.profile = catalog->topology_profile};
    uint32_t replicas = catalog_replicas(catalog);

    apply_settings(&rules, &(struct storage_settings){.preset = PRESET_BALANCED});
    apply_settings(&rules, &catalog->defaults);
    if (settings)
        apply_settings(&rules, settings);
    rules.copies = rules.profile.m + 1;
    if (replicas == 3 || replicas == 5)
        rules.copies = MIN(rules.copies, replicas);
    return rules;
}

int profile_parse(struct slice text, struct profile *out, struct error *err)
{
    struct slice data, parity;
    uint64_t k, m;

    if (!slice_cut(text, '+', &data, &parity) || !text_parse_u64(slice_trim(data), &k) ||
        !text_parse_u64(slice_trim(parity), &m))
        return error_set(err, ERR_INVALID,
                         "'%.*s' is not a profile: give data and parity shards as K+M, like 8+4",
                         SLICE_ARGS(slice_take(text, 64)));
    if (k == 0 || k > PROFILE_SHARDS_MAX || m > PROFILE_SHARDS_MAX - k)
        return error_set(err, ERR_INVALID,
                         "profile '%.*s' is out of range: K is at least 1, and K+M at most %d",
                         SLICE_ARGS(slice_take(text, 64)), PROFILE_SHARDS_MAX);
    *out = (struct profile){(uint32_t)k, (uint32_t)m};
    return 0;
}

int preset_parse(struct slice text, enum preset *out, struct error *err)
{
    for (enum preset preset = PRESET_CAPACITY; preset <= PRESET_LATENCY; preset++) {
        if (slice_is_nocase(slice_trim(text), presets[preset].name)) {
            *out = preset;
            return 0;
        }
    }
    return error_set(err, ERR_INVALID, "'%.*s' is not a preset: choose capacity, balanced or latency",
                     SLICE_ARGS(slice_take(text, 64)));
}

const char *preset_name(enum preset preset)
{
    return presets[preset <= PRESET_LATENCY ? preset : PRESET_UNSET].name;
}
