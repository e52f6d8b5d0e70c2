"""Object tags."""

import pytest

from harness.objects import SIZE_CLASSES, get, head, keys, payload, put, put_multipart, refused

pytestmark = pytest.mark.sanitized


def tags_of(s3, bucket, key):
    return {tag["Key"]: tag["Value"] for tag in s3.get_object_tagging(Bucket=bucket, Key=key)["TagSet"]}


def set_tags(s3, bucket, key, pairs):
    tags = [{"Key": name, "Value": value} for name, value in pairs]
    s3.put_object_tagging(Bucket=bucket, Key=key, Tagging={"TagSet": tags})


@pytest.mark.parametrize("size", SIZE_CLASSES.values(), ids=SIZE_CLASSES)
def test_tags_change_while_the_object_does_not(deployment, s3, bucket, size):
    body = payload(size)
    put(s3, bucket, "key", body)
    before = head(s3, bucket, "key")
    assert tags_of(s3, bucket, "key") == {}

    tags = {"stage": "a b+c=d/e", "empty": "", "größe": "日本", "k" * 128: "v" * 256}
    set_tags(deployment.nodes[-1].s3, bucket, "key", tags.items())
    assert tags_of(s3, bucket, "key") == tags
    after = s3.get_object(Bucket=bucket, Key="key")
    assert (after["ETag"], after["LastModified"], after["TagCount"]) == (
        before["ETag"],
        before["LastModified"],
        4,
    )

    s3.delete_object_tagging(Bucket=bucket, Key="key")
    assert tags_of(s3, bucket, "key") == {}
    assert get(s3, bucket, "key") == body


def test_tags_given_with_an_upload_last_until_it_is_replaced(s3, bucket):
    header = "a=1&b%20c=d%2Be&bare"
    put(s3, bucket, "plain", Tagging=header)
    put_multipart(s3, bucket, "multipart", [b"part"], Tagging=header)
    for key in ("plain", "multipart"):
        assert tags_of(s3, bucket, key) == {"a": "1", "b c": "d+e", "bare": ""}
        put(s3, bucket, key)
        assert tags_of(s3, bucket, key) == {}


@pytest.mark.parametrize(
    "pairs",
    [[(f"k{n}", "v") for n in range(11)], [("k" * 129, "v")], [("k", "v" * 257)], [("k", "1"), ("k", "2")]],
    ids=["eleven", "long-name", "long-value", "duplicate"],
)
def test_invalid_tags_change_nothing(s3, bucket, pairs):
    put(s3, bucket, "key", Tagging="old=1")
    with refused(400):
        set_tags(s3, bucket, "key", pairs)
    with refused(400):
        put(s3, bucket, "key", Tagging="&".join(map("=".join, pairs)))
    assert tags_of(s3, bucket, "key") == {"old": "1"}


def test_tagging_a_missing_key_does_not_create_it(s3, bucket):
    with refused(404, "NoSuchKey"):
        set_tags(s3, bucket, "key", [("a", "b")])
    with refused(404, "NoSuchKey"):
        tags_of(s3, bucket, "key")
    assert keys(s3, bucket) == []
