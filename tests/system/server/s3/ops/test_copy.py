"""CopyObject."""

from datetime import timedelta

import pytest

from harness.objects import (
    PART_MIN,
    SIZE_CLASSES,
    etag_of,
    get,
    head,
    keys,
    outcome,
    payload,
    put,
    put_multipart,
    refused,
)

pytestmark = pytest.mark.sanitized


def copy(s3, bucket, key, source="source", **options):
    return s3.copy_object(Bucket=bucket, Key=key, CopySource={"Bucket": bucket, "Key": source}, **options)


@pytest.mark.parametrize("size", [0, *SIZE_CLASSES.values()])
def test_a_copy_in_another_bucket_outlives_its_source(deployment, s3, bucket, size):
    body, other = payload(size), deployment.new_bucket()
    put(s3, bucket, "source", body)
    reply = deployment.nodes[-1].s3.copy_object(Bucket=other, Key="copy", CopySource=f"/{bucket}/source")
    assert reply["CopyObjectResult"]["ETag"] == etag_of(body)
    s3.delete_object(Bucket=bucket, Key="source")
    s3.delete_bucket(Bucket=bucket)
    assert get(s3, other, "copy") == body


def test_a_copy_of_a_small_multipart_object_is_a_plain_one(s3, bucket):
    parts = [payload(PART_MIN), b"tail"]
    put_multipart(s3, bucket, "source", parts)
    assert copy(s3, bucket, "copy")["CopyObjectResult"]["ETag"] == etag_of(b"".join(parts))
    assert get(s3, bucket, "copy") == b"".join(parts)


@pytest.mark.parametrize("metadata", ["COPY", "REPLACE"])
@pytest.mark.parametrize("tagging", ["COPY", "REPLACE"])
def test_directives_choose_metadata_and_tags_separately(s3, bucket, metadata, tagging):
    put(s3, bucket, "source", b"body", Metadata={"from": "COPY"}, ContentType="x/COPY", Tagging="from=COPY")
    given = {"Metadata": {"from": "REPLACE"}, "ContentType": "x/REPLACE", "Tagging": "from=REPLACE"}
    copy(s3, bucket, "copy", MetadataDirective=metadata, TaggingDirective=tagging, **given)
    reply = head(s3, bucket, "copy")
    assert (reply["Metadata"], reply["ContentType"]) == ({"from": metadata}, f"x/{metadata}")
    assert s3.get_object_tagging(Bucket=bucket, Key="copy")["TagSet"] == [{"Key": "from", "Value": tagging}]


@pytest.mark.parametrize("size", SIZE_CLASSES.values(), ids=SIZE_CLASSES)
def test_a_copy_onto_itself_must_change_something_and_keeps_the_bytes(s3, bucket, size):
    body = payload(size)
    put(s3, bucket, "source", body, Metadata={"old": "1"})
    with refused(400, "InvalidRequest"):
        copy(s3, bucket, "source")
    copy(s3, bucket, "source", MetadataDirective="REPLACE", Metadata={"new": "2"})
    reply = s3.get_object(Bucket=bucket, Key="source")
    assert (reply["Metadata"], reply["ETag"]) == ({"new": "2"}, etag_of(body))
    assert reply["Body"].read() == body


def test_conditions_on_the_source(s3, bucket):
    etag, other = put(s3, bucket, "source", b"body")["ETag"], etag_of(b"other")
    modified = head(s3, bucket, "source")["LastModified"]
    before = modified - timedelta(seconds=1)
    cases = {
        "CopySourceIfMatch": (etag, other),
        "CopySourceIfNoneMatch": (other, etag),
        "CopySourceIfModifiedSince": (before, modified),
        "CopySourceIfUnmodifiedSince": (modified, before),
    }
    for name, (holds, fails) in cases.items():
        assert outcome(copy, s3, bucket, "yes", **{name: holds}) == 200, name
        assert outcome(copy, s3, bucket, "no", **{name: fails}) == 412, name
    assert keys(s3, bucket) == ["source", "yes"]


def test_a_bad_source_leaves_the_target_alone(node, s3, bucket):
    put(s3, bucket, "target", b"old")
    cases = {
        f"{bucket}/missing": "NoSuchKey",
        "no-such-bucket/key": "NoSuchBucket",
        bucket: "InvalidArgument",
    }
    for source, code in cases.items():
        assert node.request("PUT", f"/{bucket}/target", {"x-amz-copy-source": source}).code == code
    assert get(s3, bucket, "target") == b"old"
