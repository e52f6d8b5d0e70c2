/* lifecycle_rules.c - the rules as the catalog keeps them, and when they make something due. */
#include "tarn/lifecycle.h"

enum {
    LIFECYCLE_RULE = 1
};
enum {
    RULE_ID = 1,
    RULE_ENABLED = 2,
    RULE_FILTER_FORM = 3,
    RULE_PREFIX = 4,
    RULE_TAG = 5,
    RULE_LARGER_THAN = 6,
    RULE_SMALLER_THAN = 7,
    RULE_EXPIRE_DAYS = 8,
    RULE_EXPIRE_DATE = 9,
    RULE_EXPIRE_MARKERS = 10,
    RULE_NONCURRENT_DAYS = 11,
    RULE_NONCURRENT_KEPT = 12,
    RULE_ABORT_DAYS = 13,
};
enum {
    TAG_NAME = 1,
    TAG_VALUE = 2
};

/* ---- The document ---- */

static void put_filter(struct buffer *out, const struct lifecycle_filter *filter)
{
    field_put_nonzero(out, RULE_FILTER_FORM, filter->form);
    if (filter->prefix.data)
        field_put_bytes(out, RULE_PREFIX, filter->prefix);
    for (size_t i = 0; i < filter->tags.count; i++) {
        size_t mark = field_begin_nested(out, RULE_TAG);

        field_put_bytes(out, TAG_NAME, filter->tags.items[i].name);
        field_put_nonempty(out, TAG_VALUE, filter->tags.items[i].value);
        field_end_nested(out, mark);
    }
    if (filter->has_larger_than)
        field_put_uint(out, RULE_LARGER_THAN, filter->larger_than);
    if (filter->has_smaller_than)
        field_put_uint(out, RULE_SMALLER_THAN, filter->smaller_than);
}

void lifecycle_encode(const struct lifecycle *lifecycle, struct buffer *out)
{
    for (size_t i = 0; i < lifecycle->rules.count; i++) {
        const struct lifecycle_rule *rule = &lifecycle->rules.items[i];
        size_t mark = field_begin_nested(out, LIFECYCLE_RULE);

        field_put_bytes(out, RULE_ID, rule->id);
        field_put_nonzero(out, RULE_ENABLED, rule->enabled);
        put_filter(out, &rule->filter);
        field_put_nonzero(out, RULE_EXPIRE_DAYS, rule->expire_days);
        field_put_nonzero(out, RULE_EXPIRE_DATE, (uint64_t)rule->expire_date_ms);
        if (rule->has_expire_markers)
            field_put_uint(out, RULE_EXPIRE_MARKERS, rule->expire_markers);
        field_put_nonzero(out, RULE_NONCURRENT_DAYS, rule->noncurrent_days);
        field_put_nonzero(out, RULE_NONCURRENT_KEPT, rule->noncurrent_kept);
        field_put_nonzero(out, RULE_ABORT_DAYS, rule->abort_days);
        field_end_nested(out, mark);
    }
}

/* The document is only ever replaced as a whole, so unknown fields are noted and never written back. */
struct decoding {
    struct arena *arena;
    struct unknown_fields unknown;
};

static void take_tag(struct field_reader *outer, struct decoding *decoding, struct pair *tag)
{
    struct field_reader in = field_read(field_bytes(outer));

    while (field_next(&in)) {
        if (in.number == TAG_NAME)
            tag->name = field_bytes(&in);
        else if (in.number == TAG_VALUE)
            tag->value = field_bytes(&in);
        else
            field_keep(&in, decoding->arena, &decoding->unknown);
    }
    outer->damaged |= in.damaged;
}

static void take_action(struct field_reader *in, struct decoding *decoding, struct lifecycle_rule *rule)
{
    switch (in->number) {
    case RULE_EXPIRE_DAYS:
        rule->expire_days = field_u32(in);
        break;
    case RULE_EXPIRE_DATE:
        rule->expire_date_ms = (int64_t)field_at_most(in, INT64_MAX);
        break;
    case RULE_EXPIRE_MARKERS:
        rule->has_expire_markers = true;
        rule->expire_markers = field_at_most(in, 1);
        break;
    case RULE_NONCURRENT_DAYS:
        rule->noncurrent_days = field_u32(in);
        break;
    case RULE_NONCURRENT_KEPT:
        rule->noncurrent_kept = field_u32(in);
        break;
    case RULE_ABORT_DAYS:
        rule->abort_days = field_u32(in);
        break;
    default:
        field_keep(in, decoding->arena, &decoding->unknown);
    }
}

static void take_rule(struct field_reader *outer, struct decoding *decoding, struct lifecycle_rule *rule)
{
    struct field_reader in = field_read(field_bytes(outer));
    struct lifecycle_filter *filter = &rule->filter;
    VECTOR(struct pair) tags = {0};

    while (field_next(&in))
        switch (in.number) {
        case RULE_ID:
            rule->id = field_bytes(&in);
            break;
        case RULE_ENABLED:
            rule->enabled = field_at_most(&in, 1);
            break;
        case RULE_FILTER_FORM:
            filter->form = (enum filter_form)field_at_most(&in, FILTER_AND);
            break;
        case RULE_PREFIX:
            filter->prefix = field_bytes(&in);
            break;
        case RULE_TAG:
            take_tag(&in, decoding, ARENA_PUSH(decoding->arena, &tags));
            break;
        case RULE_LARGER_THAN:
            filter->has_larger_than = true;
            filter->larger_than = field_u64(&in);
            break;
        case RULE_SMALLER_THAN:
            filter->has_smaller_than = true;
            filter->smaller_than = field_u64(&in);
            break;
        default:
            take_action(&in, decoding, rule);
        }
    filter->tags = (struct pairs){tags.items, tags.count};
    outer->damaged |= in.damaged;
}

int64_t lifecycle_day_ms(const struct bucket_entry *bucket)
{
    return bucket->lifecycle_day_ms > 0 ? bucket->lifecycle_day_ms : DAY_MS;
}

int lifecycle_of_bucket(const struct bucket_entry *bucket, struct arena *arena, struct lifecycle *out,
                        struct error *err)
{
    struct field_reader in = field_read(bucket->documents[BUCKET_LIFECYCLE]);
    struct lifecycle lifecycle = {.day_ms = lifecycle_day_ms(bucket)};
    struct decoding decoding = {.arena = arena};

    while (field_next(&in)) {
        if (in.number == LIFECYCLE_RULE)
            take_rule(&in, &decoding, ARENA_PUSH(arena, &lifecycle.rules));
        else
            field_keep(&in, arena, &decoding.unknown);
    }
    if (field_finish(&in, "a bucket's lifecycle rules", err) < 0)
        return err->code;
    if (decoding.unknown.critical)
        return error_set(err, ERR_UNSUPPORTED, "the lifecycle rules were written by a newer version of tarn");
    *out = lifecycle;
    return 0;
}

/* ---- What is due when ---- */

bool lifecycle_rule_acts_on(const struct lifecycle_rule *rule, enum record_kind kind)
{
    bool on_objects = rule->expire_days || rule->expire_date_ms || rule->expire_markers ||
                      rule->noncurrent_days || rule->noncurrent_kept;

    return rule->enabled && (kind == RECORD_UPLOAD ? rule->abort_days > 0 : on_objects);
}

static bool has_tag(const struct pairs *tags, const struct pair *wanted)
{
    for (size_t i = 0; i < tags->count; i++)
        if (slice_equal(tags->items[i].name, wanted->name))
            return slice_equal(tags->items[i].value, wanted->value);
    return false;
}

static bool covers_key(const struct lifecycle_rule *rule, struct slice key)
{
    return rule->enabled && slice_starts_with(key, rule->filter.prefix);
}

static bool covers(const struct lifecycle_rule *rule, struct slice key, const struct object_info *version)
{
    const struct lifecycle_filter *filter = &rule->filter;

    if (!covers_key(rule, key) || (filter->has_larger_than && version->size <= filter->larger_than) ||
        (filter->has_smaller_than && version->size >= filter->smaller_than))
        return false;
    for (size_t i = 0; i < filter->tags.count; i++)
        if (!has_tag(&version->attributes.tags, &filter->tags.items[i]))
            return false;
    return true;
}

/* As in S3, the time is rounded up to the end of a day. */
static int64_t days_after(const struct lifecycle *lifecycle, int64_t start_ms, uint32_t days)
{
    return (start_ms / lifecycle->day_ms + 1 + days) * lifecycle->day_ms;
}

static void keep_earlier(struct expiry *earliest, const struct lifecycle_rule *rule, int64_t due_ms)
{
    if (!earliest->rule || due_ms < earliest->due_ms)
        *earliest = (struct expiry){rule, due_ms};
}

struct expiry lifecycle_current_expiry(const struct lifecycle *lifecycle, struct slice key,
                                       const struct object_info *version)
{
    struct expiry earliest = {0};

    for (size_t i = 0; i < lifecycle->rules.count; i++) {
        const struct lifecycle_rule *rule = &lifecycle->rules.items[i];

        if (!covers(rule, key, version))
            continue;
        if (rule->expire_days)
            keep_earlier(&earliest, rule, days_after(lifecycle, version->modified_ms, rule->expire_days));
        if (rule->expire_date_ms)
            keep_earlier(&earliest, rule, rule->expire_date_ms);
        if (rule->expire_markers && version->delete_marker)
            keep_earlier(&earliest, rule, 0);
    }
    return earliest;
}

struct expiry lifecycle_noncurrent_expiry(const struct lifecycle *lifecycle, struct slice key,
                                          const struct object_info *version, uint64_t newer)
{
    struct expiry earliest = {0};

    for (size_t i = 0; i < lifecycle->rules.count; i++) {
        const struct lifecycle_rule *rule = &lifecycle->rules.items[i];

        if (newer < rule->noncurrent_kept || !covers(rule, key, version))
            continue;
        if (rule->noncurrent_days)
            keep_earlier(&earliest, rule,
                         days_after(lifecycle, version->noncurrent_ms, rule->noncurrent_days));
        else if (rule->noncurrent_kept)
            keep_earlier(&earliest, rule, 0);
    }
    return earliest;
}

struct expiry lifecycle_upload_expiry(const struct lifecycle *lifecycle, struct slice key, int64_t created_ms)
{
    struct expiry earliest = {0};

    for (size_t i = 0; i < lifecycle->rules.count; i++) {
        const struct lifecycle_rule *rule = &lifecycle->rules.items[i];

        if (rule->abort_days && covers_key(rule, key))
            keep_earlier(&earliest, rule, days_after(lifecycle, created_ms, rule->abort_days));
    }
    return earliest;
}
