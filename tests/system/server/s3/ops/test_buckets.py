"""Creating, finding and deleting buckets, and what an unversioned private bucket says about itself."""

import pytest

from harness.deployment import new_bucket_name
from harness.environment import REGION
from harness.objects import get, keys, outcome, put, refused, status_of
from harness.waiting import race

pytestmark = pytest.mark.sanitized


def bucket_names(s3):
    return [entry["Name"] for entry in s3.list_buckets()["Buckets"]]


@pytest.mark.on("node", "cluster")
def test_a_bucket_appears_and_vanishes_on_all_nodes_at_once(deployment):
    name = deployment.new_bucket()
    for node in deployment.nodes:
        assert status_of(node.s3.head_bucket(Bucket=name)) == 200
        assert name in bucket_names(node.s3)

    assert status_of(deployment.nodes[-1].s3.delete_bucket(Bucket=name)) == 204
    for node in deployment.nodes:
        assert name not in bucket_names(node.s3)
        with refused(404):
            node.s3.head_bucket(Bucket=name)
        with refused(404, "NoSuchBucket"):
            put(node.s3, name, "key")


def test_buckets_are_listed_by_name_with_their_owner(s3):
    stem = new_bucket_name()
    for suffix in "cab":
        s3.create_bucket(Bucket=f"{stem}-{suffix}")
    reply = s3.list_buckets()
    mine = [entry for entry in reply["Buckets"] if entry["Name"].startswith(stem)]
    assert [entry["Name"][-1] for entry in mine] == ["a", "b", "c"]
    assert all(entry["CreationDate"] for entry in mine)
    assert reply["Owner"]["ID"]


def test_creating_a_bucket_again_keeps_its_objects(s3, bucket):
    put(s3, bucket, "key", b"kept")
    assert outcome(s3.create_bucket, Bucket=bucket) in (200, 409)  # S3 answers 200 in us-east-1 only.
    assert get(s3, bucket, "key") == b"kept"


@pytest.mark.on("cluster")
def test_racing_creates_make_one_bucket(deployment):
    name = new_bucket_name()
    clients = [node.s3 for node in deployment.nodes]

    def create_and_write(index):
        assert outcome(clients[index].create_bucket, Bucket=name) in (200, 409)
        put(clients[index], name, str(index))

    race(create_and_write, len(clients))
    assert keys(deployment.s3, name) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    "name", ["ab", "a" * 64, "Upper", "under_score", "-ab", "ab-", "a..b", "192.168.5.4"]
)
def test_an_invalid_name_is_refused(node, name):
    reply = node.request("PUT", f"/{name}")
    assert (reply.status, reply.code) == (400, "InvalidBucketName")


@pytest.mark.parametrize("name", ["abc", "b" * 63, "dots.and-dashes.1", "123"])
def test_unusual_valid_names_work(s3, name):
    s3.create_bucket(Bucket=name)
    put(s3, name, "key", b"value")
    assert get(s3, name, "key") == b"value"


def test_only_an_empty_bucket_can_be_deleted(s3, bucket):
    put(s3, bucket, "key", b"value")
    with refused(409, "BucketNotEmpty"):
        s3.delete_bucket(Bucket=bucket)
    put(s3, bucket, "key", b"still writable")
    s3.delete_object(Bucket=bucket, Key="key")
    s3.delete_bucket(Bucket=bucket)
    with refused(404, "NoSuchBucket"):
        s3.delete_bucket(Bucket=bucket)

    s3.create_bucket(Bucket=bucket)
    assert keys(s3, bucket) == []


def test_a_missing_bucket_is_named_as_such_by_every_call(s3):
    name = new_bucket_name()
    for call in (s3.list_objects, s3.list_objects_v2, s3.list_multipart_uploads, s3.get_bucket_location):
        with refused(404, "NoSuchBucket"):
            call(Bucket=name)
    for call in (s3.get_object, s3.put_object, s3.delete_object, s3.create_multipart_upload):
        with refused(404, "NoSuchBucket"):
            call(Bucket=name, Key="key")


def test_location_is_empty_in_the_default_region(s3):
    name = new_bucket_name()
    s3.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": REGION})  # As s3fs does.
    assert s3.get_bucket_location(Bucket=name)["LocationConstraint"] is None


def test_an_unversioned_bucket_has_one_null_version_of_each_key(s3, bucket):
    assert "Status" not in s3.get_bucket_versioning(Bucket=bucket)
    for key, body in [("a", b"old"), ("a", b"newer"), ("b/c", b"1"), ("gone", b"")]:
        assert "VersionId" not in put(s3, bucket, key, body)
    s3.delete_object(Bucket=bucket, Key="gone")

    reply = s3.list_object_versions(Bucket=bucket)
    versions = [(v["Key"], v["VersionId"], v["IsLatest"], v["Size"]) for v in reply["Versions"]]
    assert versions == [("a", "null", True, 5), ("b/c", "null", True, 1)]
    assert "DeleteMarkers" not in reply

    assert get(s3, bucket, "a", VersionId="null") == b"newer"
    s3.delete_object(Bucket=bucket, Key="a", VersionId="null")
    assert keys(s3, bucket) == ["b/c"]


def test_acls_give_the_owner_full_control_and_nobody_else_anything(node, s3, bucket):
    put(s3, bucket, "key", b"private")
    for acl in (s3.get_bucket_acl(Bucket=bucket), s3.get_object_acl(Bucket=bucket, Key="key")):
        grants = [(grant["Grantee"]["ID"], grant["Permission"]) for grant in acl["Grants"]]
        assert grants == [(acl["Owner"]["ID"], "FULL_CONTROL")]
    for target in (f"/{bucket}", f"/{bucket}/key"):
        reply = node.request("GET", target, signed=False)
        assert (reply.status, reply.code) == (403, "AccessDenied")


@pytest.mark.parametrize("subresource", ["website", "notification", "accelerate"])
def test_a_feature_that_is_not_built_says_so(node, bucket, subresource):
    reply = node.request("PUT", f"/{bucket}?{subresource}", body=b"<Configuration/>")
    assert (reply.status, reply.code) == (501, "NotImplemented")
