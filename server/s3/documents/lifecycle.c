#include "server/s3/documents/lifecycle.h"

#include <inttypes.h>

#include "server/s3/documents/tags.h"
#include "tarn/base/hash.h"
#include "tarn/base/random.h"
#include "tarn/date.h"
#include "tarn/s3_error.h"
#include "tarn/xml.h"

#define RULE_ID_BYTES_MAX 255
#define NONCURRENT_KEPT_MAX 100

/* ---- Values. An absent element leaves its output alone. ---- */

static int parse_number(const struct xml_node *node, uint64_t min, uint64_t max, uint64_t *out,
                        struct error *err)
{
    struct slice text = slice_trim(node->text);
    bool negative = slice_starts_with(text, SLICE("-"));

    if (!text_parse_u64(slice_skip(text, negative), out))
        return xml_malformed(err, "%s must be a whole number", node->name);
    if (negative || *out < min || *out > max)
        return s3_fail(err, S3_INVALID_ARGUMENT, "%s must be from %" PRIu64 " to %" PRIu64, node->name, min,
                       max);
    return 0;
}

static int parse_count(const struct xml_node *node, uint32_t max, uint32_t *out, struct error *err)
{
    uint64_t count = 0;

    if (node && parse_number(node, 1, max, &count, err) < 0)
        return err->code;
    *out = (uint32_t)count;
    return 0;
}

static int parse_size(const struct xml_node *node, uint64_t min, bool *is_set, uint64_t *out,
                      struct error *err)
{
    *is_set = node != NULL;
    return node ? parse_number(node, min, INT64_MAX, out, err) : 0;
}

static int parse_date(const struct xml_node *node, int64_t *out, struct error *err)
{
    if (!node)
        return 0;
    if (!date_parse_iso(slice_trim(node->text), out))
        return xml_malformed(err, "Date must be in ISO 8601 form, such as 2030-01-31T00:00:00Z");
    if (*out <= 0 || *out % DAY_MS != 0)
        return s3_fail(err, S3_INVALID_ARGUMENT, "'Date' must be at midnight GMT, and after 1970");
    return 0;
}

static size_t count_children(const struct xml_node *parent)
{
    size_t count = 0;

    for (const struct xml_node *node = parent->child; node; node = node->next)
        count++;
    return count;
}

/* ---- Filters. Whatever is misread here widens a rule, so nothing is skipped. ---- */

static int parse_prefix(const struct xml_node *node, struct lifecycle_filter *filter, struct error *err)
{
    if (!node)
        return 0;
    if (node->child)
        return xml_malformed(err, "Prefix must hold text alone");
    if (node->text.size > OBJECT_KEY_BYTES_MAX)
        return s3_fail(err, S3_INVALID_ARGUMENT, "A prefix cannot be longer than %d bytes",
                       OBJECT_KEY_BYTES_MAX);
    filter->prefix = node->text.size > 0 ? node->text : SLICE("");
    return 0;
}

/* Deals copies of the children into two parents: the tags, which may repeat, and the rest. */
static void split_tags(const struct xml_node *parent, struct arena *arena, struct xml_node *tags,
                       struct xml_node *rest)
{
    *tags = *rest = (struct xml_node){.name = parent->name};
    for (const struct xml_node *node = parent->child; node; node = node->next) {
        struct xml_node *list = xml_is(node, "Tag") ? tags : rest;
        struct xml_node *copy = ARENA_NEW(arena, struct xml_node);

        *copy = *node;
        copy->next = list->child;
        list->child = copy;
    }
}

static int parse_predicates(const struct xml_node *parent, struct arena *arena,
                            struct lifecycle_filter *filter, struct error *err)
{
    static const char *const fields[] = {"Prefix", "ObjectSizeGreaterThan", "ObjectSizeLessThan", NULL};
    struct xml_node tags, rest;
    struct pairs set;

    if (slice_trim(parent->text).size > 0)
        return xml_malformed(err, "%s must hold elements such as Prefix, not text", parent->name);
    split_tags(parent, arena, &tags, &rest);
    if (xml_check_fields(&rest, fields, err) < 0 ||
        parse_prefix(xml_child(&rest, "Prefix"), filter, err) < 0 ||
        tags_parse_set(&tags, OBJECT_TAGS_MAX, arena, &set, err) < 0 ||
        parse_size(xml_child(&rest, "ObjectSizeGreaterThan"), 0, &filter->has_larger_than,
                   &filter->larger_than, err) < 0 ||
        parse_size(xml_child(&rest, "ObjectSizeLessThan"), 1, &filter->has_smaller_than,
                   &filter->smaller_than, err) < 0)
        return err->code;
    for (size_t i = 0; i < set.count; i++)
        *ARENA_PUSH(arena, &filter->tags) = set.items[i];
    if (filter->has_larger_than && filter->has_smaller_than && filter->larger_than >= filter->smaller_than)
        return s3_fail(err, S3_INVALID_ARGUMENT,
                       "ObjectSizeGreaterThan must be less than ObjectSizeLessThan");
    return 0;
}

int rule_parse_filter(const struct xml_node *rule, struct arena *arena, struct lifecycle_filter *out,
                      struct error *err)
{
    const struct xml_node *prefix = xml_child(rule, "Prefix"), *filter = xml_child(rule, "Filter");
    const struct xml_node *all = xml_child(filter, "And");

    if (!prefix == !filter)
        return xml_malformed(err, "A Rule needs either a Filter or a Prefix; an empty one covers the bucket");
    if (prefix)
        return parse_prefix(prefix, out, err);
    if (count_children(filter) > 1)
        return xml_malformed(err, "A Filter holds one condition; put several inside And");
    if (all && !all->child)
        return xml_malformed(err, "And must hold conditions");
    out->form = all ? FILTER_AND : FILTER_SINGLE;
    return parse_predicates(all ? all : filter, arena, out, err);
}

/* ---- Actions ---- */

static int parse_expiration(const struct xml_node *node, struct lifecycle_rule *rule, struct error *err)
{
    static const char *const fields[] = {"Days", "Date", "ExpiredObjectDeleteMarker", NULL};
    struct slice markers = slice_trim(xml_child_text(node, "ExpiredObjectDeleteMarker"));

    if (!node)
        return 0;
    if (xml_check_fields(node, fields, err) < 0)
        return err->code;
    if (count_children(node) != 1)
        return xml_malformed(err, "Expiration must hold one of Days, Date and ExpiredObjectDeleteMarker");
    rule->has_expire_markers = xml_is(node->child, "ExpiredObjectDeleteMarker");
    rule->expire_markers = slice_is_nocase(markers, "true");
    if (rule->has_expire_markers && !rule->expire_markers && !slice_is_nocase(markers, "false"))
        return xml_malformed(err, "ExpiredObjectDeleteMarker must be true or false");
    if (parse_count(xml_child(node, "Days"), LIFECYCLE_DAYS_MAX, &rule->expire_days, err) < 0)
        return err->code;
    return parse_date(xml_child(node, "Date"), &rule->expire_date_ms, err);
}

static int parse_noncurrent(const struct xml_node *node, struct lifecycle_rule *rule, struct error *err)
{
    static const char *const fields[] = {"NoncurrentDays", "NewerNoncurrentVersions", NULL};

    if (!node)
        return 0;
    if (!node->child)
        return xml_malformed(err, "%s needs NoncurrentDays or NewerNoncurrentVersions", node->name);
    if (xml_check_fields(node, fields, err) < 0 ||
        parse_count(xml_child(node, "NoncurrentDays"), LIFECYCLE_DAYS_MAX, &rule->noncurrent_days, err) < 0)
        return err->code;
    return parse_count(xml_child(node, "NewerNoncurrentVersions"), NONCURRENT_KEPT_MAX,
                       &rule->noncurrent_kept, err);
}

static int parse_abort(const struct xml_node *node, struct lifecycle_rule *rule, struct error *err)
{
    static const char *const fields[] = {"DaysAfterInitiation", NULL};

    if (!node)
        return 0;
    if (!node->child)
        return xml_malformed(err, "%s needs DaysAfterInitiation", node->name);
    if (xml_check_fields(node, fields, err) < 0)
        return err->code;
    return parse_count(node->child, LIFECYCLE_DAYS_MAX, &rule->abort_days, err);
}

/* One that S3 would refuse gets S3's error. */
static int refuse_transitions(const struct xml_node *rule, struct error *err)
{
    for (const struct xml_node *node = rule->child; node; node = node->next) {
        int64_t date_ms;

        if (!xml_is(node, "Transition") && !xml_is(node, "NoncurrentVersionTransition"))
            continue;
        if (parse_date(xml_child(node, "Date"), &date_ms, err) < 0)
            return err->code;
        return s3_fail(err, S3_NOT_IMPLEMENTED, "%s is not implemented: there is one storage class",
                       node->name);
    }
    return 0;
}

static int check_actions(const struct lifecycle_rule *rule, struct error *err)
{
    const struct lifecycle_filter *filter = &rule->filter;
    bool beyond_prefix = filter->tags.count > 0 || filter->has_larger_than || filter->has_smaller_than;

    if (!rule->expire_days && !rule->expire_date_ms && !rule->has_expire_markers && !rule->noncurrent_days &&
        !rule->noncurrent_kept && !rule->abort_days)
        return s3_fail(err, S3_INVALID_REQUEST, "At least one action needs to be specified in a rule");
    if (beyond_prefix && (rule->abort_days || rule->expire_markers))
        return s3_fail(err, S3_INVALID_REQUEST, "%s cannot be specified with tags or an object size",
                       rule->abort_days ? "AbortIncompleteMultipartUpload" : "ExpiredObjectDeleteMarker");
    return 0;
}

/* ---- Rules ---- */

int rule_parse_id(struct slice id, struct arena *arena, struct slice *out, struct error *err)
{
    if (id.size > RULE_ID_BYTES_MAX)
        return s3_fail(err, S3_INVALID_ARGUMENT, "ID length should not exceed allowed limit of %d",
                       RULE_ID_BYTES_MAX);
    *out = id.size > 0 ? id : slice_from(arena_printf(arena, "rule-%016" PRIx64, random_u64()));
    return 0;
}

static int parse_rule(const struct xml_node *node, struct arena *arena, struct lifecycle_rule *rule,
                      struct error *err)
{
    static const char *const fields[] = {"ID",
                                         "Status",
                                         "Prefix",
                                         "Filter",
                                         "Expiration",
                                         "NoncurrentVersionExpiration",
                                         "AbortIncompleteMultipartUpload",
                                         NULL};
    struct slice status = slice_trim(xml_child_text(node, "Status"));

    if (refuse_transitions(node, err) < 0 || xml_check_fields(node, fields, err) < 0)
        return err->code;
    rule->enabled = slice_is(status, "Enabled");
    if (!rule->enabled && !slice_is(status, "Disabled"))
        return xml_malformed(err, "A rule's Status must be Enabled or Disabled");
    if (rule_parse_id(xml_child_text(node, "ID"), arena, &rule->id, err) < 0 ||
        rule_parse_filter(node, arena, &rule->filter, err) < 0 ||
        parse_expiration(xml_child(node, "Expiration"), rule, err) < 0 ||
        parse_noncurrent(xml_child(node, "NoncurrentVersionExpiration"), rule, err) < 0 ||
        parse_abort(xml_child(node, "AbortIncompleteMultipartUpload"), rule, err) < 0)
        return err->code;
    return check_actions(rule, err);
}

int lifecycle_parse(struct slice document, struct arena *arena, struct lifecycle *out, struct error *err)
{
    struct lifecycle lifecycle = {.day_ms = DAY_MS};
    SCOPED(map) ids = {0};
    const struct xml_node *root;

    if (xml_parse_request(document, "LifecycleConfiguration", arena, &root, err) < 0)
        return err->code;
    if (!root->child || xml_child_count(root, "Rule") != count_children(root))
        return xml_malformed(err, "LifecycleConfiguration must hold one or more Rule elements");
    if (count_children(root) > LIFECYCLE_RULES_MAX)
        return s3_fail(err, S3_INVALID_REQUEST, "There cannot be more than %d rules", LIFECYCLE_RULES_MAX);
    for (const struct xml_node *node = root->child; node; node = node->next) {
        struct lifecycle_rule *rule = ARENA_PUSH(arena, &lifecycle.rules);

        if (parse_rule(node, arena, rule, err) < 0)
            return error_wrap(err, "Rule %zu", lifecycle.rules.count);
        if (map_put(&ids, rule->id, &ids))
            return s3_fail(err, S3_INVALID_ARGUMENT, "Rule ID must be unique, but two rules have '%.*s'",
                           SLICE_ARGS(rule->id));
    }
    *out = lifecycle;
    return 0;
}

/* ---- Writing ---- */

static void write_predicates(struct buffer *out, const struct lifecycle_filter *filter)
{
    if (filter->prefix.data)
        xml_put_text(out, "Prefix", filter->prefix);
    tags_write_elements(&(struct pairs){filter->tags.items, filter->tags.count}, out);
    if (filter->has_larger_than)
        xml_put_number(out, "ObjectSizeGreaterThan", filter->larger_than);
    if (filter->has_smaller_than)
        xml_put_number(out, "ObjectSizeLessThan", filter->smaller_than);
}

void rule_write_filter(struct buffer *out, const struct lifecycle_filter *filter)
{
    if (filter->form != FILTER_BARE_PREFIX)
        xml_open(out, "Filter");
    if (filter->form == FILTER_AND)
        xml_open(out, "And");
    write_predicates(out, filter);
    if (filter->form == FILTER_AND)
        xml_close(out, "And");
    if (filter->form != FILTER_BARE_PREFIX)
        xml_close(out, "Filter");
}

static void write_count(struct buffer *out, const char *name, uint32_t count)
{
    if (count > 0)
        xml_put_number(out, name, count);
}

static void write_actions(struct buffer *out, const struct lifecycle_rule *rule)
{
    if (rule->expire_days || rule->expire_date_ms || rule->has_expire_markers) {
        xml_open(out, "Expiration");
        write_count(out, "Days", rule->expire_days);
        if (rule->expire_date_ms)
            xml_put_time(out, "Date", rule->expire_date_ms);
        if (rule->has_expire_markers)
            xml_put_bool(out, "ExpiredObjectDeleteMarker", rule->expire_markers);
        xml_close(out, "Expiration");
    }
    if (rule->noncurrent_days || rule->noncurrent_kept) {
        xml_open(out, "NoncurrentVersionExpiration");
        write_count(out, "NoncurrentDays", rule->noncurrent_days);
        write_count(out, "NewerNoncurrentVersions", rule->noncurrent_kept);
        xml_close(out, "NoncurrentVersionExpiration");
    }
    if (rule->abort_days) {
        xml_open(out, "AbortIncompleteMultipartUpload");
        write_count(out, "DaysAfterInitiation", rule->abort_days);
        xml_close(out, "AbortIncompleteMultipartUpload");
    }
}

void lifecycle_write_document(const struct lifecycle *lifecycle, struct buffer *out)
{
    xml_open_document(out, "LifecycleConfiguration");
    for (size_t i = 0; i < lifecycle->rules.count; i++) {
        const struct lifecycle_rule *rule = &lifecycle->rules.items[i];

        xml_open(out, "Rule");
        xml_put_text(out, "ID", rule->id);
        rule_write_filter(out, &rule->filter);
        xml_put_string(out, "Status", rule->enabled ? "Enabled" : "Disabled");
        write_actions(out, rule);
        xml_close(out, "Rule");
    }
    xml_close(out, "LifecycleConfiguration");
}
