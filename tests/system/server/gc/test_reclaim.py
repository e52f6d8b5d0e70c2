"""The space of what is deleted, replaced or never finished comes back, and nothing else goes with it."""

from contextlib import closing

import pytest

from harness.faults import Call, Faults
from harness.objects import (
    KIB,
    MIB,
    PART_MIN,
    SIZE_CLASSES,
    Upload,
    get,
    payload,
    put,
    put_multipart,
    refused,
)
from harness.space import SLACK, let_reclaim_pass, used, wait_for_space
from harness.waiting import in_parallel, wait_until

pytestmark = pytest.mark.sanitized

# More than the server's read-ahead and the sockets' buffers hold.
LONG_READ = 80 * MIB


@pytest.fixture
def site(deploy, request):
    """One node, unless the test asks for more."""
    return deploy(nodes=getattr(request, "param", 1), flags=["--reclaim-grace", "200ms"])


on_node_and_cluster = pytest.mark.parametrize("site", [1, 4], indirect=True, ids=["node", "cluster"])


@on_node_and_cluster
def test_deleting_frees_every_kind_of_object(site):
    bucket = site.new_bucket()
    bodies = {
        f"{name}/{number}": payload(size, number)
        for name, size in SIZE_CLASSES.items()
        for number in range(10)
    }
    put(site.s3, bucket, "kept", payload(MIB))
    kept = used(site.drives)
    in_parallel(lambda key: put(site.s3, bucket, key, bodies[key]), bodies)
    put_multipart(site.s3, bucket, "parts", [payload(PART_MIN), payload(MIB)])
    assert used(site.drives) > 16 * MIB

    site.nodes[-1].s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in bodies]})
    site.s3.delete_object(Bucket=bucket, Key="parts")
    wait_for_space(site.drives, kept + SLACK)
    assert get(site.s3, bucket, "kept") == payload(MIB)


def test_overwriting_leaves_only_the_last_version(site):
    bucket = site.new_bucket()
    put(site.s3, bucket, "key", payload(MIB))
    one_version = used(site.drives)
    for version in range(1, 11):
        put(site.s3, bucket, "key", payload(MIB, version))
    wait_for_space(site.drives, one_version)
    assert get(site.s3, bucket, "key") == payload(MIB, 10)


def test_a_copy_onto_itself_keeps_its_bytes(site):
    bucket = site.new_bucket()
    put(site.s3, bucket, "key", payload(MIB))
    site.s3.copy_object(Bucket=bucket, Key="key", CopySource=f"{bucket}/key", MetadataDirective="REPLACE")
    let_reclaim_pass(site, bucket)
    assert get(site.s3, bucket, "key") == payload(MIB)


def test_an_aborted_upload_frees_its_parts(site):
    upload = Upload(site.s3, site.new_bucket(), "key")
    for number in (1, 2, 2):
        upload.send(number, payload(MIB, number))
    assert used(site.drives) > 2 * MIB
    upload.abort()
    wait_for_space(site.drives)


def test_completing_frees_the_parts_that_were_replaced_or_left_out(site):
    bucket = site.new_bucket()
    upload = Upload(site.s3, bucket, "key")
    upload.send(1, payload(PART_MIN, "first try"))
    one_part = used(site.drives)
    upload.send(1, payload(PART_MIN))
    upload.send(2, payload(MIB))
    let_reclaim_pass(site, bucket)
    upload.complete([upload.parts[1]])
    wait_for_space(site.drives, one_part)
    let_reclaim_pass(site, bucket)
    assert get(site.s3, bucket, "key") == payload(PART_MIN)


@on_node_and_cluster
def test_a_cut_off_upload_frees_what_it_wrote(site):
    bucket = site.new_bucket()
    with closing(
        site.node.begin_request("PUT", f"/{bucket}/key", {"Content-Length": str(64 * MIB)})
    ) as upload:
        upload.send(payload(24 * MIB))
        wait_until(lambda: used(site.drives) > 8 * MIB, "the upload reaches the drives")
    wait_for_space(site.drives)


@pytest.mark.parametrize("size", [MIB, 6 * MIB], ids=["one call", "several calls"])
def test_a_shard_that_was_given_up_before_its_drive_answered_is_freed(deploy, size):
    site = deploy(drives=4, meta=3, flags=["--profile", "2+1", "--reclaim-grace", "200ms"], start=False)
    faults = Faults(site.node)
    site.start()
    bucket = site.new_bucket()
    with faults.hang(site.drives[0] / "segments", Call.WRITE) as hang:
        wait_until(lambda: put(site.s3, bucket, "key", payload(size)) and hang.fired, "a shard hangs")
    with faults.count(site.drives[0] / "segments", Call.SYNC) as syncs:
        wait_until(lambda: put(site.s3, bucket, "key", payload(size)) and syncs.fired, "the drive is used")
    site.s3.delete_object(Bucket=bucket, Key="key")
    wait_for_space(site.drives)


def test_a_refused_upload_frees_what_it_wrote(site):
    bucket = site.new_bucket()
    put(site.s3, bucket, "key", b"small")
    with refused(400, "BadDigest"):
        put(site.s3, bucket, "key", payload(9 * MIB), ContentMD5="1B2M2Y8AsgTpgAmY7PhCfg==")
    with refused(412):
        put(site.s3, bucket, "key", payload(MIB), IfNoneMatch="*")
    wait_for_space(site.drives)


@on_node_and_cluster
def test_a_slow_get_survives_an_overwrite(site):
    bucket = site.new_bucket()
    old = payload(LONG_READ)
    put(site.s3, bucket, "key", old)
    with closing(site.nodes[-1].s3.get_object(Bucket=bucket, Key="key")["Body"]) as body:
        start = body.read(KIB)
        put(site.s3, bucket, "key", b"new")
        let_reclaim_pass(site, bucket)
        assert used(site.drives) > LONG_READ
        assert start + body.read() == old
    wait_for_space(site.drives)


def test_a_stalled_get_holds_the_space_only_while_it_is_connected(site):
    bucket = site.new_bucket()
    put(site.s3, bucket, "key", payload(LONG_READ))
    with closing(site.node.begin_request("GET", f"/{bucket}/key", {})) as download:
        assert download.sock.recv(KIB)
        site.s3.delete_object(Bucket=bucket, Key="key")
        let_reclaim_pass(site, bucket)
        assert used(site.drives) > LONG_READ
    wait_for_space(site.drives)


def test_a_crash_does_not_forget_what_was_released(deploy):
    site = deploy(flags=["--reclaim-grace", "1h"])
    bucket = site.new_bucket()
    put(site.s3, bucket, "key", payload(MIB))
    site.s3.delete_object(Bucket=bucket, Key="key")
    site.node.kill()
    assert used(site.drives) > MIB
    site.node.flags[site.node.flags.index("1h")] = "200ms"
    site.start()
    wait_for_space(site.drives)


@pytest.mark.parametrize("site", [4], indirect=True)
def test_a_node_that_was_down_is_cleared_when_it_returns(site):
    bucket = site.new_bucket()
    put(site.s3, bucket, "key", payload(4 * MIB))
    absent = site.nodes[-1]
    absent.kill()
    site.s3.delete_object(Bucket=bucket, Key="key")
    wait_for_space([drive for node in site.live_nodes for drive in node.drives])
    assert used(absent.drives) > MIB
    site.start()
    wait_for_space(site.drives)
