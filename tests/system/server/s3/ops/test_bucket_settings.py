"""A bucket's tags and location, and the settings that are never set."""

import pytest

from harness.objects import refused

pytestmark = pytest.mark.sanitized


def test_tags_are_replaced_as_a_whole_through_any_node(deployment, s3, bucket):
    other = deployment.nodes[-1].s3
    tags = [{"Key": f"{number:02}<&>", "Value": "ü" * number} for number in range(51)]

    s3.put_bucket_tagging(Bucket=bucket, Tagging={"TagSet": tags[:50]})
    with refused(400, "InvalidTag"):
        s3.put_bucket_tagging(Bucket=bucket, Tagging={"TagSet": tags})
    assert other.get_bucket_tagging(Bucket=bucket)["TagSet"] == tags[:50]

    other.put_bucket_tagging(Bucket=bucket, Tagging={"TagSet": tags[50:]})
    assert s3.get_bucket_tagging(Bucket=bucket)["TagSet"] == tags[50:]

    s3.delete_bucket_tagging(Bucket=bucket)
    with refused(404, "NoSuchTagSet"):
        other.get_bucket_tagging(Bucket=bucket)


def test_a_bucket_keeps_the_location_and_tags_it_was_created_with(deploy):
    node = deploy().node
    tags = [{"Key": "team", "Value": "vision"}]
    configuration = {"LocationConstraint": "eu-central-1", "Tags": tags}
    node.s3.create_bucket(Bucket="placed", CreateBucketConfiguration=configuration)
    node.s3.create_bucket(Bucket="plain")
    with refused(409, "BucketAlreadyOwnedByYou"):
        node.s3.create_bucket(Bucket="placed", CreateBucketConfiguration=configuration)

    node.restart()

    assert node.s3.get_bucket_location(Bucket="placed")["LocationConstraint"] == "eu-central-1"
    assert node.s3.get_bucket_location(Bucket="plain")["LocationConstraint"] is None
    assert node.s3.get_bucket_tagging(Bucket="placed")["TagSet"] == tags
    listed = node.s3.list_buckets(BucketRegion="eu-central-1")["Buckets"]
    assert [entry["Name"] for entry in listed] == ["placed"]


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("get_bucket_policy", "NoSuchBucketPolicy"),
        ("get_bucket_cors", "NoSuchCORSConfiguration"),
        ("get_bucket_lifecycle_configuration", "NoSuchLifecycleConfiguration"),
        ("get_bucket_encryption", "ServerSideEncryptionConfigurationNotFoundError"),
        ("get_object_lock_configuration", "ObjectLockConfigurationNotFoundError"),
        ("get_bucket_ownership_controls", "OwnershipControlsNotFoundError"),
        ("get_public_access_block", "NoSuchPublicAccessBlockConfiguration"),
    ],
)
def test_a_setting_that_was_never_made_is_not_found(s3, bucket, call, code):
    with refused(404, code):
        getattr(s3, call)(Bucket=bucket)


def test_only_a_canned_acl_can_be_set(s3, bucket):
    acl = s3.get_bucket_acl(Bucket=bucket)
    private = {"Owner": acl["Owner"], "Grants": acl["Grants"]}
    s3.put_bucket_acl(Bucket=bucket, AccessControlPolicy=private)
    s3.put_bucket_acl(Bucket=bucket, ACL="private")

    reader = {"Grantee": {"Type": "CanonicalUser", "ID": "someone"}, "Permission": "READ"}
    with refused(501, "NotImplemented"):
        s3.put_bucket_acl(Bucket=bucket, AccessControlPolicy={**private, "Grants": [*acl["Grants"], reader]})
    with refused(501, "NotImplemented"):
        s3.put_bucket_acl(Bucket=bucket, ACL="log-delivery-write")
    assert s3.get_bucket_acl(Bucket=bucket)["Grants"] == acl["Grants"]
