"""`tarn key`, and what a grant gives."""

import hashlib
import json

import pytest

from harness.objects import get, head, keys, outcome, put, refused
from harness.users import User, set_policy, statement
from harness.wire import Signer

pytestmark = pytest.mark.sanitized

EMPTY_SHA256 = hashlib.sha256().hexdigest()
EXIT_USAGE, EXIT_DENIED = 2, 3


def presigned_status(user, node, bucket, version):
    url = user.client(node, signature_version=version).generate_presigned_url(
        "get_object", {"Bucket": bucket, "Key": "key"}
    )
    return node.request("GET", url.removeprefix(node.url), signed=False).status


def test_a_revoked_key_fails_on_every_node_at_once(deployment, s3, bucket):
    put(s3, bucket, "key", b"data")
    user = User(deployment.node, "--admin")

    def outcomes(node):
        own = user.client(node)
        return {
            outcome(head, own, bucket, "key"),
            outcome(own.put_bucket_versioning, Bucket=bucket, VersioningConfiguration={"Status": "Enabled"}),
            outcome(own.list_buckets),
            presigned_status(user, node, bucket, "s3v4"),
            presigned_status(user, node, bucket, "s3"),
            node.request("GET", "/-/admin/v1/keys", signer=user.signer()).status,
        }

    assert [outcomes(node) for node in deployment.nodes] == [{200}] * len(deployment.nodes)
    user.command("revoke")
    assert [outcomes(node) for node in reversed(deployment.nodes)] == [{403}] * len(deployment.nodes)


@pytest.mark.on("cluster")
def test_a_node_that_missed_the_revocation_changes_no_bucket(deployment, s3, bucket):
    user = User(deployment.nodes[0], "--admin")
    behind = deployment.nodes[-1]
    headers = behind.signed_headers(
        "PUT", f"/{bucket}?acl", {"x-amz-acl": "public-read"}, signer=user.signer()
    )
    assert behind.request("HEAD", f"/{bucket}", signer=user.signer()).status == 200
    connection = behind.connect()
    behind.freeze()
    try:
        user.command("revoke")
        connection.request("PUT", f"/{bucket}?acl", headers=headers)
    finally:
        behind.thaw()
    assert connection.getresponse().status == 403
    connection.close()
    assert len(s3.get_bucket_acl(Bucket=bucket)["Grants"]) == 1


@pytest.mark.on("node")
def test_rotation_keeps_the_rights_and_ends_the_old_secret(node, s3, bucket):
    put(s3, bucket, "key", b"data")
    user = User(node, "--create-buckets").allow(bucket, "--read")
    own, old = user.new_bucket(), user.s3
    user.rotate()
    with refused(403, "InvalidAccessKeyId"):
        get(old, bucket, "key")
    assert get(user.s3, bucket, "key") == b"data"
    listing = user.s3.list_buckets()
    assert {entry["Name"] for entry in listing["Buckets"]} == {bucket, own}
    assert listing["Owner"] == {"ID": user.name, "DisplayName": user.name}

    shown = node.tarn("key", "list").stdout + node.tarn("key", "list", "--json").stdout + node.log()
    assert user.access_key in shown and f"read s3://{bucket}/" in shown and user.secret_key not in shown


def test_keys_outlive_a_restart(deploy):
    node = deploy().node
    user = User(node, "--create-buckets")
    bucket = user.new_bucket()
    node.restart()
    put(user.s3, bucket, "key")


@pytest.mark.on("node")
def test_only_admin_keys_reach_the_admin_api(node):
    for flags, status in ([], EXIT_DENIED), (["--create-buckets"], EXIT_DENIED), (["--admin"], 0):
        assert (
            node.tarn("key", "list", env=User(node, *flags).environment(), check=False).returncode == status
        )
    assert node.request("GET", "/-/admin/v1/keys", signed=False).status == 403


@pytest.mark.on("node")
def test_mistakes_are_refused_with_their_cause(node, bucket):
    name = User(node).name
    for arguments, status, cause in [
        (["create", "root"], 1, "belongs to"),
        (["revoke", "Root"], 1, "belongs to"),
        (["create", "a/b"], 1, "letters"),
        (["create", name], 1, "exists already"),
        (["rotate", "nobody"], 1, "no such key"),
        (["allow", name, "s3://not-made-yet", "--read"], 1, "does not exist"),
        (["allow", name, f"s3://{bucket}"], EXIT_USAGE, "--read"),
        (["allow", name, bucket, "--read"], EXIT_USAGE, "s3://BUCKET"),
        (["allow", name, f"s3://{bucket}/*", "--read"], EXIT_USAGE, "'*'"),
        (["disallow", name, f"s3://{bucket}"], 1, "no such grant"),
    ]:
        result = node.tarn("key", *arguments, check=False)
        assert (result.returncode, cause in result.stderr) == (status, True), (arguments, result.stderr)


@pytest.mark.on("node")
def test_a_revoked_name_passes_nothing_on_unasked(node, s3, bucket):
    owner, named, plain = User(node, "--create-buckets"), User(node), User(node).allow(bucket, "--read")
    own = owner.new_bucket()
    set_policy(s3, bucket, statement("Allow", named, "s3:ListBucket", bucket))
    for user in owner, named, plain:
        user.command("revoke")

    for user, place in (owner, own), (named, bucket):
        assert place in node.tarn("key", "create", user.name, check=False).stderr
        assert keys(User(node, "--inherit", name=user.name).s3, place) == []
    with refused(403):
        keys(User(node, name=plain.name).s3, bucket)


@pytest.mark.on("node")
def test_a_grant_ends_when_it_is_taken_back_or_its_bucket_goes(node, s3, bucket):
    user = User(node).allow(bucket, "--read", "--write")
    put(user.s3, bucket, "key", b"data")
    user.command("disallow", f"s3://{bucket}", "--read")
    with refused(403):
        get(user.s3, bucket, "key")
    user.s3.delete_object(Bucket=bucket, Key="key", VersionId="null")

    s3.delete_bucket(Bucket=bucket)
    User(node, "--create-buckets").s3.create_bucket(Bucket=bucket)
    with refused(403):
        put(user.s3, bucket, "key")


@pytest.mark.on("node")
def test_a_bulk_delete_is_decided_key_by_key(node, s3, bucket):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    versions = {key: put(s3, bucket, key)["VersionId"] for key in ("in/a", "in/b", "out")}
    writer = User(node).allow(f"{bucket}/in/", "--write")
    objects = [{"Key": "in/a"}, {"Key": "in/b", "VersionId": versions["in/b"]}, {"Key": "out"}]
    reply = writer.s3.delete_objects(Bucket=bucket, Delete={"Objects": objects})
    assert [(error["Key"], error["Code"]) for error in reply["Errors"]] == [
        ("in/b", "AccessDenied"),
        ("out", "AccessDenied"),
    ]
    assert keys(s3, bucket) == ["in/b", "out"]
    head(s3, bucket, "in/a", VersionId=versions["in/a"])


@pytest.mark.on("node")
def test_a_copy_needs_its_source(node, s3, bucket):
    put(s3, bucket, "in/key", b"shared")
    put(s3, bucket, "secret", b"secret")
    user = User(node).allow(f"{bucket}/in/", "--read", "--write")
    user.s3.copy_object(Bucket=bucket, Key="in/copy", CopySource=f"{bucket}/in/key")
    for source in "secret", "missing", "in/../secret":
        expected = 404 if source.startswith("in/") else 403
        assert (
            outcome(user.s3.copy_object, Bucket=bucket, Key="in/x", CopySource=f"{bucket}/{source}")
            == expected
        )


@pytest.mark.on("node")
def test_probes_above_a_prefix_show_nothing_outside_it(node, s3, bucket):
    for key in "a-secret", "data", "data/a-secret", "data/train/1", "data/train-secret":
        put(s3, bucket, key)
    user = User(node).allow(f"{bucket}/data/train/", "--read")

    def probe(prefix, **options):
        page = user.s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1, **options)
        assert not page["IsTruncated"]
        return [entry["Key"] for entry in page.get("Contents", [])] + [
            entry["Prefix"] for entry in page.get("CommonPrefixes", [])
        ]

    assert probe("", Delimiter="/") == ["data/"]
    assert probe("data/", Delimiter="/") == probe("data/train", Delimiter="/") == ["data/train/"]
    assert probe("") == probe("", Delimiter="-") == ["data/train/1"]
    with refused(403):
        probe("data/a")
    statuses = {
        key: outcome(head, user.s3, bucket, key) for key in ("data", "data/train", "a-secret", "a-lie")
    }
    assert statuses == {"data": 404, "data/train": 404, "a-secret": 403, "a-lie": 403}


@pytest.mark.on("node")
def test_s3fs_and_pyarrow_load_with_a_read_only_prefix(node, s3, bucket):
    import s3fs  # Slow to import.
    from pyarrow import fs

    for key in "data/train/0.tar", "data/train/1.tar", "data/test/0.tar":
        put(s3, bucket, key, b"shard")
    user = User(node).allow(f"{bucket}/data/train/", "--read")
    folder = f"{bucket}/data/train"

    loader = s3fs.S3FileSystem(
        key=user.access_key, secret=user.secret_key, endpoint_url=node.url, use_listings_cache=False
    )
    assert loader.exists(bucket) and loader.exists(f"{bucket}/data") and loader.isdir(folder)
    assert not loader.exists(f"{folder}/2.tar")
    assert loader.glob(f"{folder}/*.tar") == loader.find(folder) == [f"{folder}/0.tar", f"{folder}/1.tar"]
    assert loader.open(f"{folder}/0.tar").read() == b"shard"
    with pytest.raises(PermissionError):
        loader.pipe(f"{folder}/0.tar", b"changed")

    arrow = fs.S3FileSystem(
        access_key=user.access_key, secret_key=user.secret_key, region="us-east-1", endpoint_override=node.url
    )
    assert arrow.get_file_info(folder).type == fs.FileType.Directory
    assert len(arrow.get_file_info(fs.FileSelector(folder, recursive=True))) == 2


@pytest.mark.on("node")
def test_a_signature_that_leaves_out_the_body_cannot_carry_a_setting(node, bucket):
    """As curl 7 signs: no x-amz-content-sha256, and the hash of no bytes."""
    policy = json.dumps({"Statement": statement("Allow", "*", "s3:*", bucket)})
    admin = "/-/admin/v1/key/create?name=smuggled", '{"admin": true}'
    for method, target, body in ("PUT", f"/{bucket}?policy", policy), ("POST", *admin):
        signed = Signer().authorize(method, target, {"host": node.address}, payload_hash=EMPTY_SHA256)
        reply = node.request(method, target, signed, body.encode(), signed=False)
        assert (reply.status, reply.code) == (403, "AccessDenied")
