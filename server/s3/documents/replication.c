#include "server/s3/documents/replication.h"

#include "server/s3/documents/lifecycle.h"
#include "server/s3/request/bucket_name.h"
#include "tarn/base/text.h"
#include "tarn/s3_error.h"
#include "tarn/xml.h"

#define BUCKET_ARN "arn:aws:s3:::"
#define ROLE_BYTES_MAX 2048

static int refuse_unbuilt(const struct xml_node *node, const char *const *names, struct error *err)
{
    for (; *names; names++)
        if (xml_child(node, *names))
            return s3_fail(err, S3_NOT_IMPLEMENTED, "%s is not implemented", *names);
    return 0;
}

/* Returns 1 if it is Enabled. */
static int parse_status(const struct xml_node *parent, struct error *err)
{
    struct slice status = slice_trim(xml_child_text(parent, "Status"));

    if (!slice_is(status, "Enabled") && !slice_is(status, "Disabled"))
        return xml_malformed(err, "The Status of %s must be Enabled or Disabled", parent->name);
    return slice_is(status, "Enabled");
}

/* An element that holds only a Status, or is absent. */
static int parse_switch(const struct xml_node *node, bool *out, struct error *err)
{
    static const char *const fields[] = {"Status", NULL};
    int status = !node ? 0 : xml_check_fields(node, fields, err) < 0 ? err->code : parse_status(node, err);

    *out = status > 0;
    return MIN(status, 0);
}

static int parse_destination(const struct xml_node *node, struct replication *replication,
                             struct replication_rule *rule, struct error *err)
{
    static const char *const fields[] = {"Bucket", "StorageClass", NULL};
    static const char *const unbuilt[] = {"Account", "AccessControlTranslation", "EncryptionConfiguration",
                                          "Metrics", "ReplicationTime",          NULL};
    struct slice bucket = slice_trim(xml_child_text(node, "Bucket"));

    if (!node)
        return xml_malformed(err, "A Rule needs a Destination");
    if (refuse_unbuilt(node, unbuilt, err) < 0 || xml_check_fields(node, fields, err) < 0)
        return err->code;
    if (!slice_remove_prefix(&bucket, SLICE(BUCKET_ARN)) || bucket_name_check(bucket, err) < 0)
        return s3_fail(err, S3_INVALID_ARGUMENT, "The destination's Bucket must be " BUCKET_ARN "NAME");
    if (replication->bucket.data && !slice_equal(replication->bucket, bucket))
        return s3_fail(err, S3_NOT_IMPLEMENTED, "Replication to several buckets is not implemented");
    replication->bucket = bucket;
    rule->names_storage_class = xml_child(node, "StorageClass") != NULL;
    if (rule->names_storage_class && !slice_is(slice_trim(xml_child_text(node, "StorageClass")), "STANDARD"))
        return s3_fail(err, S3_NOT_IMPLEMENTED, "A StorageClass other than STANDARD is not implemented");
    return 0;
}

static int parse_priority(const struct xml_node *node, struct replication_rule *rule, struct error *err)
{
    uint64_t priority = 0;

    if (node && (!text_parse_u64(slice_trim(node->text), &priority) || priority > INT32_MAX))
        return xml_malformed(err, "Priority must be a whole number, from 0 to %d", INT32_MAX);
    rule->has_priority = node != NULL;
    rule->priority = (uint32_t)priority;
    return 0;
}

/* A rule of the first schema has no Filter and no switch, and replicates delete markers. */
static int parse_delete_markers(const struct xml_node *node, struct replication_rule *rule, struct error *err)
{
    bool is_first_schema = rule->filter.form == FILTER_BARE_PREFIX;

    if (is_first_schema == (node != NULL) || (is_first_schema && rule->has_priority))
        return s3_fail(
            err, S3_INVALID_REQUEST,
            "A rule with a Filter needs DeleteMarkerReplication, and one with a Prefix takes neither "
            "that nor a Priority");
    if (parse_switch(node, &rule->delete_markers, err) < 0)
        return err->code;
    if (rule->delete_markers && rule->filter.tags.count > 0)
        return s3_fail(err, S3_INVALID_REQUEST,
                       "Delete markers cannot be replicated by a rule that has tags");
    rule->delete_markers |= is_first_schema;
    return 0;
}

static int parse_rule(const struct xml_node *node, struct arena *arena, struct replication *replication,
                      struct replication_rule *rule, struct error *err)
{
    static const char *const fields[] = {"ID",
                                         "Status",
                                         "Priority",
                                         "Prefix",
                                         "Filter",
                                         "Destination",
                                         "DeleteMarkerReplication",
                                         "ExistingObjectReplication",
                                         NULL};
    static const char *const unbuilt[] = {"SourceSelectionCriteria", NULL};
    const struct xml_node *existing = xml_child(node, "ExistingObjectReplication");
    int enabled;

    if (refuse_unbuilt(node, unbuilt, err) < 0 || xml_check_fields(node, fields, err) < 0 ||
        (enabled = parse_status(node, err)) < 0 ||
        rule_parse_id(xml_child_text(node, "ID"), arena, &rule->id, err) < 0 ||
        rule_parse_filter(node, arena, &rule->filter, err) < 0 ||
        parse_priority(xml_child(node, "Priority"), rule, err) < 0 ||
        parse_delete_markers(xml_child(node, "DeleteMarkerReplication"), rule, err) < 0 ||
        parse_switch(existing, &rule->names_existing, err) < 0 ||
        parse_destination(xml_child(node, "Destination"), replication, rule, err) < 0)
        return err->code;
    rule->enabled = enabled;
    if (rule->filter.has_larger_than || rule->filter.has_smaller_than)
        return xml_malformed(err, "A replication rule cannot filter by size");
    if (existing && !rule->names_existing)
        return s3_fail(err, S3_NOT_IMPLEMENTED, "Existing objects are always replicated");
    return 0;
}

static int parse_role(const struct xml_node *root, struct replication *replication, struct error *err)
{
    struct slice rest = replication->role = slice_trim(xml_child_text(root, "Role")), piece;

    if (rest.size == 0 || rest.size > ROLE_BYTES_MAX || xml_child_count(root, "Role") > 1)
        return s3_fail(err, S3_INVALID_ARGUMENT, "One Role must name a remote; see 'tarn remote list'");
    while (slice_next_piece(&rest, '/', &piece))
        replication->remote = piece;
    return 0;
}

/* Priority decides between rules that overlap. */
static int check_last_rule(const struct replication *replication, struct error *err)
{
    const struct replication_rule *last = &replication->rules.items[replication->rules.count - 1];

    for (const struct replication_rule *rule = replication->rules.items; rule < last; rule++) {
        if (slice_equal(rule->id, last->id))
            return s3_fail(err, S3_INVALID_ARGUMENT, "Rule ID must be unique, but two rules have '%.*s'",
                           SLICE_ARGS(rule->id));
        if (rule->has_priority && last->has_priority && rule->priority == last->priority)
            return s3_fail(err, S3_INVALID_REQUEST, "Two rules have the Priority %u", rule->priority);
    }
    return 0;
}

int replication_parse(struct slice document, struct arena *arena, struct replication *out, struct error *err)
{
    const struct xml_node *root;

    *out = (struct replication){0};
    if (xml_parse_request(document, "ReplicationConfiguration", arena, &root, err) < 0 ||
        parse_role(root, out, err) < 0)
        return err->code;
    if (xml_child_count(root, "Rule") == 0 || xml_child_count(root, "Rule") > REPLICATION_RULES_MAX)
        return xml_malformed(err, "ReplicationConfiguration must hold 1 to %d rules", REPLICATION_RULES_MAX);
    for (const struct xml_node *node = root->child; node; node = node->next) {
        if (xml_is(node, "Role"))
            continue;
        if (!xml_is(node, "Rule"))
            return xml_malformed(err, "ReplicationConfiguration holds only a Role and rules");
        if (parse_rule(node, arena, out, ARENA_PUSH(arena, &out->rules), err) < 0)
            return error_wrap(err, "Rule %zu", out->rules.count);
        if (check_last_rule(out, err) < 0)
            return err->code;
    }
    return 0;
}

static void write_switch(struct buffer *out, const char *name, bool enabled)
{
    xml_open(out, name);
    xml_put_string(out, "Status", enabled ? "Enabled" : "Disabled");
    xml_close(out, name);
}

void replication_write_document(const struct replication *replication, struct buffer *out)
{
    SCOPED(buffer) bucket = {0};

    buffer_printf(&bucket, BUCKET_ARN "%.*s", SLICE_ARGS(replication->bucket));
    xml_open_document(out, "ReplicationConfiguration");
    xml_put_text(out, "Role", replication->role);
    for (size_t i = 0; i < replication->rules.count; i++) {
        const struct replication_rule *rule = &replication->rules.items[i];

        xml_open(out, "Rule");
        xml_put_text(out, "ID", rule->id);
        if (rule->has_priority)
            xml_put_number(out, "Priority", rule->priority);
        rule_write_filter(out, &rule->filter);
        xml_put_string(out, "Status", rule->enabled ? "Enabled" : "Disabled");
        if (rule->names_existing)
            write_switch(out, "ExistingObjectReplication", true);
        xml_open(out, "Destination");
        xml_put_text(out, "Bucket", buffer_slice(&bucket));
        if (rule->names_storage_class)
            xml_put_string(out, "StorageClass", "STANDARD");
        xml_close(out, "Destination");
        if (rule->filter.form != FILTER_BARE_PREFIX)
            write_switch(out, "DeleteMarkerReplication", rule->delete_markers);
        xml_close(out, "Rule");
    }
    xml_close(out, "ReplicationConfiguration");
}
