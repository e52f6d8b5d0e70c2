"""What a bucket holds, and the settings that bound it."""

import json


def set_versioning(s3, bucket, status="Enabled"):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})


def rule(name="rule", where=None, status="Enabled", **actions):
    return {"ID": name, "Filter": where or {}, "Status": status, **actions}


def set_rules(s3, bucket, *rules):
    s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": list(rules)})


def history(s3, bucket, field="Versions"):
    """(key, version id) of every version, or of every entry under DeleteMarkers."""
    pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket)
    return [(entry["Key"], entry["VersionId"]) for page in pages for entry in page.get(field, [])]


def open_uploads(s3, bucket):
    return [upload["Key"] for upload in s3.list_multipart_uploads(Bucket=bucket).get("Uploads", [])]


def usage(node, bucket):
    return json.loads(node.tarn("bucket", "show", bucket, "--json").stdout)["usage"]
