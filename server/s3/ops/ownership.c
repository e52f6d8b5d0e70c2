/* ownership.c - a bucket's ownership controls. */
#include "server/s3/ops/bucket_document.h"
#include "server/s3/ops/operations.h"
#include "server/s3/ops/render.h"
#include "server/s3/policy/acl.h"
#include "tarn/xml.h"

int op_get_ownership_controls(struct s3_request *request, struct error *err)
{
    struct slice ownership = request->session.bucket->documents[BUCKET_OWNERSHIP];
    SCOPED(buffer) xml = {0};

    if (ownership.size == 0)
        return s3_fail(err, S3_OWNERSHIP_CONTROLS_NOT_FOUND, "The bucket ownership controls were not found");
    xml_open_document(&xml, "OwnershipControls");
    xml_open(&xml, "Rule");
    xml_put_text(&xml, "ObjectOwnership", ownership);
    xml_close(&xml, "Rule");
    return render_finish(request, &xml, "OwnershipControls");
}

static int check_ownership(const struct catalog *catalog, const struct bucket_entry *bucket,
                           struct slice ownership, struct error *err)
{
    (void)catalog;
    return ownership_check(ownership, bucket->documents[BUCKET_ACL], err);
}

int op_put_ownership_controls(struct s3_request *request, struct error *err)
{
    static const char *const root_fields[] = {"Rule", NULL}, *const rule_fields[] = {"ObjectOwnership", NULL};
    const struct xml_node *root;

    if (xml_parse_request(request->body.bytes, "OwnershipControls", &request->arena, &root, err) < 0 ||
        xml_check_fields(root, root_fields, err) < 0)
        return err->code;
    if (!root->child)
        return xml_malformed(err, "OwnershipControls needs a Rule");
    if (xml_check_fields(root->child, rule_fields, err) < 0)
        return err->code;
    return bucket_document_set(request, BUCKET_OWNERSHIP,
                               slice_trim(xml_child_text(root->child, "ObjectOwnership")), check_ownership,
                               err);
}
