"""What a restore may and may not bring back."""

import pytest

from harness.disasters import SKEW_S, reform, restore, start_from_catalog
from harness.faults import Faults
from harness.healing import bytes_used, drive_status, remount, run_to_end, unmount
from harness.members import ask, refusal, wait_settled
from harness.objects import MIB, get, keys, outcome, payload, put, refused
from harness.space import wait_for_space
from harness.waiting import wait_until
from server.backup.test_recovery import QUICK_RECLAIM

TAGS = {"TagSet": [{"Key": "team", "Value": "vision"}]}


def bucket_names(node):
    return [bucket["Name"] for bucket in node.s3.list_buckets()["Buckets"]]


def client_of(node, key):
    return node.client(key["access_key"], key["secret_key"])


def leave_a_store_behind(node):
    """Its catalog stays as it is now."""
    node.stop()
    unmount(node.stores[0])
    node.start()


def lose_the_other_stores(node):
    node.kill()
    remount(node.stores[0])
    for store in node.stores[1:]:
        unmount(store)
    node.start(wait=False)
    wait_until(lambda: node.tarn("status", check=False).stdout, "it answers")
    reform(node, 2)
    wait_settled(node)


def test_a_record_from_a_clock_that_ran_ahead_beats_no_later_write(deploy, tmp_path):
    site = deploy(drives=3, meta=1, start=False)
    node, faults = site.node, Faults(site.node)
    faults.skew_clock(SKEW_S)
    site.start()
    bucket = site.new_bucket()
    for key in ("deleted", "kept", "replaced"):
        put(node.s3, bucket, key, b"old")
    node.tarn("store", "backup", tmp_path / "backup")

    faults.skew_clock(0)
    start_from_catalog(node, tmp_path / "backup")
    put(node.s3, bucket, "replaced", b"new")
    node.s3.delete_object(Bucket=bucket, Key="deleted")
    restore(node, tmp_path / "backup")
    assert {key: get(node.s3, bucket, key) for key in keys(node.s3, bucket)} == {
        "kept": b"old",
        "replaced": b"new",
    }


@pytest.mark.heavy
def test_a_restore_brings_back_what_an_older_catalog_lacks(deploy, tmp_path):
    site = deploy(drives=3, meta=3, flags=["--profile", "2+1"])
    node, backup, drive = site.node, tmp_path / "backup", tmp_path / "drive"
    node.s3.create_bucket(Bucket="early")
    revoked, rotated = (ask(node, "key", "create", name, "--admin") for name in ("revoked", "rotated"))
    leave_a_store_behind(node)

    node.s3.put_bucket_tagging(Bucket="early", Tagging=TAGS)
    drive.mkdir()
    node.tarn("drive", "add", drive)
    node.tarn("drive", "drain", node.drives[0])
    node.s3.create_bucket(Bucket="late")
    put(node.s3, "late", "key", payload(MIB))
    node.tarn("key", "revoke", "revoked")
    rotation, loader = ask(node, "key", "rotate", "rotated"), ask(node, "key", "create", "loader")
    node.tarn("key", "allow", "loader", "s3://late", "--read")
    node.tarn("store", "backup", backup)

    lose_the_other_stores(node)
    assert bucket_names(node) == ["early"]
    node.s3.create_bucket(Bucket="newest")
    restore(node, backup)
    assert bucket_names(node) == ["early", "late", "newest"]
    assert node.s3.get_bucket_tagging(Bucket="early")["TagSet"] == TAGS["TagSet"]
    answers = [outcome(client_of(node, key).list_buckets) for key in (revoked, rotated, rotation)]
    assert answers == [403, 403, 200]
    wait_until(lambda: drive_status(node, drive)["online"], "the added drive is back")
    assert get(client_of(node, loader), "late", "key") == payload(MIB)

    node.s3.delete_bucket_tagging(Bucket="early")
    node.tarn("key", "revoke", "loader")
    restore(node, backup)
    assert outcome(node.s3.get_bucket_tagging, Bucket="early") == 404
    assert outcome(client_of(node, loader).list_buckets) == 403


@pytest.mark.heavy
def test_a_restore_fails_and_says_so_where_both_sides_have_changed(deploy, tmp_path):
    site = deploy(drives=3, meta=3)
    node, backup = site.node, tmp_path / "backup"
    node.s3.create_bucket(Bucket="early")
    leave_a_store_behind(node)
    node.s3.put_bucket_tagging(Bucket="early", Tagging=TAGS)
    node.s3.create_bucket(Bucket="late")
    put(node.s3, "late", "key", b"saved")
    loader = ask(node, "key", "create", "loader")
    node.tarn("key", "allow", "loader", "s3://late", "--read")
    node.tarn("store", "backup", backup)

    lose_the_other_stores(node)
    node.s3.put_bucket_versioning(Bucket="early", VersioningConfiguration={"Status": "Enabled"})
    node.s3.create_bucket(Bucket="late")
    for _ in range(2):
        assert "bucket 'early' was changed" in refusal(node, "store", "restore", backup)
    assert "another bucket has the name 'late'" in node.log()
    assert node.s3.get_bucket_versioning(Bucket="early")["Status"] == "Enabled"
    assert get(node.s3, bucket_names(node)[-1], "key") == b"saved"
    assert outcome(client_of(node, loader).list_objects_v2, Bucket="late") == 403

    node.s3.delete_bucket(Bucket="late")
    assert "(1 in all)" in refusal(node, "store", "restore", backup)
    assert get(node.s3, "late", "key") == b"saved"


def test_a_bucket_that_only_seems_empty_is_not_deleted(deploy, tmp_path):
    site = deploy(drives=3, meta=3)
    node, bucket = site.node, site.new_bucket()
    put(node.s3, bucket, "key", b"saved")
    node.tarn("store", "backup", tmp_path / "backup")
    start_from_catalog(node, tmp_path / "backup")
    with refused(409):
        node.s3.delete_bucket(Bucket=bucket)
    restore(node, tmp_path / "backup")
    assert get(node.s3, bucket, "key") == b"saved"


@pytest.mark.heavy
def test_an_offline_drive_stays_while_it_may_hold_shards_that_moved_after_the_backup(deploy, tmp_path):
    site = deploy(drives=4, meta=3, flags=[*QUICK_RECLAIM, "--profile", "1+0"])
    node, bucket, backup = site.node, site.new_bucket(), tmp_path / "backup"
    put(node.s3, bucket, "key", payload(MIB))
    node.tarn("store", "backup", backup)
    source = max(node.drives, key=bytes_used)
    node.tarn("drive", "drain", source, "--wait")
    wait_for_space([source])
    target = max(node.drives, key=bytes_used)

    start_from_catalog(node, backup)
    wait_settled(node)
    unmount(target)  # Or relinking would find the shard.
    wait_until(lambda: not drive_status(node, target)["online"], "the drive is offline")
    assert f"s3://{bucket}/key" in node.tarn("store", "restore", backup, check=False).stdout
    assert "tarn partitions resume" in refusal(node, "drive", "remove", target, "--wait")
    node.tarn("partitions", "resume", "--yes", "--force")
    assert "run 'tarn scrub --wait'" in refusal(node, "drive", "remove", target, "--wait")
    run_to_end(node, "scrub", succeeds=False)
    assert "bring it back" in refusal(node, "drive", "remove", target, "--wait")

    remount(target)
    wait_until(lambda: drive_status(node, target)["online"], "the drive is back")
    wait_until(lambda: node.tarn("scrub", "--wait", check=False).returncode == 0, "the shard is found")
    unmount(target)
    wait_until(lambda: not drive_status(node, target)["online"], "the drive is offline")
    node.tarn("drive", "remove", target, "--wait")
    assert get(node.s3, bucket, "key") == payload(MIB)


@pytest.mark.parametrize("backup", ["before the first", "between them"])
def test_versions_come_back_after_two_reformings(deploy, tmp_path, backup):
    site = deploy(drives=3, meta=3)
    node, bucket, names = site.node, site.new_bucket(), []
    node.s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})

    def write():
        names.append(put(node.s3, bucket, "key", b"any")["VersionId"])

    write()
    node.tarn("store", "backup", tmp_path / "before the first")
    start_from_catalog(node, tmp_path / "before the first")
    wait_settled(node)
    write()
    node.tarn("store", "backup", tmp_path / "between them")
    run_to_end(node, "repair")
    for store in node.stores[1:]:
        unmount(store)
    reform(node, 2)
    write()

    restore(node, tmp_path / backup)
    listed = [version["VersionId"] for version in node.s3.list_object_versions(Bucket=bucket)["Versions"]]
    assert listed[::-1] == (names if backup == "before the first" else names[1:])


@pytest.mark.parametrize("skew_s", [0, SKEW_S])
def test_versions_come_back_beneath_those_written_before_the_restore(deploy, tmp_path, skew_s):
    site = deploy(drives=3, meta=3, start=False)
    node, faults = site.node, Faults(site.node)
    faults.skew_clock(skew_s)
    site.start()
    bucket, bodies = site.new_bucket(), {}

    def write(body):
        bodies[node.s3.put_object(Bucket=bucket, Key="key", Body=body).get("VersionId", "null")] = body

    def check():
        listed = [version["VersionId"] for version in node.s3.list_object_versions(Bucket=bucket)["Versions"]]
        assert listed[::-1] == list(bodies)
        assert {name: get(node.s3, bucket, "key", VersionId=name) for name in listed} == bodies

    write(b"null")
    node.s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for size in (10, MIB, 20):
        write(payload(size))
    node.tarn("store", "backup", tmp_path / "backup")

    faults.skew_clock(0)
    start_from_catalog(node, tmp_path / "backup")
    for size in (MIB + 1, 30):
        write(payload(size))
    restore(node, tmp_path / "backup")
    check()

    for name in list(bodies)[3::2]:
        node.s3.delete_object(Bucket=bucket, Key="key", VersionId=name)
        del bodies[name]
    restore(node, tmp_path / "backup")
    check()
