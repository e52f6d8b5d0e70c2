"""After lost stores, keys find the bytes that consolidation and copies moved, and reclaim spares those."""

import json

import pytest

from harness.deployment import empty_folder
from harness.disasters import SKEW_S, reform, start_from_catalog
from harness.faults import Faults
from harness.healing import drive_status, remount, run_to_end, unmount
from harness.holdings import history, set_versioning
from harness.members import ask, refusal, wait_settled
from harness.objects import KIB, MIB, PART_MIN, Upload, get, keys, payload, put, put_multipart
from harness.space import data_bytes, let_reclaim_pass, wait_for_space
from harness.waiting import in_parallel, wait_until

pytestmark = pytest.mark.heavy

FLAGS = ["--reclaim-grace", "100ms", "--profile", "2+1"]


class Lake:
    """It starts in the past, so that a skip of the clocks lets every shard and entry expire."""

    def __init__(self, deploy, tmp_path, **shape):
        self.site = deploy(**(shape or {"drives": 4, "meta": 3}), flags=FLAGS, start=False)
        self.node, self.backup = self.site.node, tmp_path / "backup"
        self.faults = [Faults(node) for node in self.site.nodes]
        self.set_clocks(-SKEW_S)
        self.site.start()
        self.bucket, self.bodies = self.site.new_bucket(), {}

    @property
    def s3(self):
        return self.node.s3

    def set_clocks(self, skew_s):
        for faults in self.faults:
            faults.skew_clock(skew_s)

    def fill(self, prefix, count, size=100 * KIB):
        bodies = {f"{prefix}{number:03}": payload(size + number, prefix) for number in range(count)}
        in_parallel(lambda key: put(self.s3, self.bucket, key, bodies[key]), bodies)
        self.bodies |= bodies

    def copy(self, source, key):
        self.s3.copy_object(Bucket=self.bucket, Key=key, CopySource=f"{self.bucket}/{source}")
        self.bodies[key] = self.bodies[source]

    def delete(self, *names):
        for key in names:
            self.s3.delete_object(Bucket=self.bucket, Key=key)
            del self.bodies[key]

    def consolidate(self, extra_bytes=0):
        """Returns once the blobs that were replaced are gone."""
        most = (sum(map(len, set(self.bodies.values()))) + extra_bytes) * 1.52 + 128 * KIB

        def is_packed():
            self.node.tarn("consolidate", "--wait")
            return data_bytes(self.site.drives) <= most

        wait_until(is_packed, f"the drives hold at most {most} bytes")

    def back_up(self):
        self.node.tarn("store", "backup", self.backup)
        return dict(self.bodies)

    def lose_stores_and_restore(self):
        start_from_catalog(self.node, self.backup)
        wait_settled(self.node)
        return ask(self.node, "store", "restore", self.backup)["relink"]

    def check(self):
        assert keys(self.s3, self.bucket) == sorted(self.bodies)
        wrong = in_parallel(
            lambda key: get(self.s3, self.bucket, key) != self.bodies[key], self.bodies, threads=4
        )
        assert not any(wrong)

    def resume_and_reclaim(self):
        """Returns once nothing is left that no record names."""
        self.node.tarn("partitions", "resume", "--yes")
        self.set_clocks(SKEW_S)
        wait_until(lambda: run_to_end(self.node, "scrub")["scrub"]["orphans"] == 0, "no orphan is left")
        let_reclaim_pass(self.site, self.site.new_bucket())

    def check_to_the_end(self):
        self.check()
        self.resume_and_reclaim()
        self.check()
        self.delete(*self.bodies)
        wait_for_space(self.site.drives)


def lost_keys(report):
    return sorted(lost["key"] for lost in report["unrecoverable"])


@pytest.mark.sanitized
def test_a_backup_from_before_consolidation_restores_whole(deploy, tmp_path):
    lake = Lake(deploy, tmp_path)
    lake.fill("small/", 30)
    lake.fill("striped/", 2, MIB)
    parts = [payload(PART_MIN), payload(77 * KIB)]
    put_multipart(lake.s3, lake.bucket, "parts", parts)
    lake.bodies["parts"] = b"".join(parts)
    saved = lake.back_up()
    lake.fill("later/", 10)
    lake.consolidate()

    report = lake.lose_stores_and_restore()
    assert report["found"] >= 30 and report["lost"] == 0
    lake.bodies = saved
    lake.check_to_the_end()


def test_old_versions_and_an_upload_that_was_completed_since_find_their_bytes(deploy, tmp_path):
    lake = Lake(deploy, tmp_path)
    set_versioning(lake.s3, lake.bucket)
    bodies = [payload(100 * KIB, seed) for seed in range(20)]
    for body in bodies:
        put(lake.s3, lake.bucket, "versions", body)
    upload, parts = Upload(lake.s3, lake.bucket, "upload"), [payload(PART_MIN), payload(77 * KIB)]
    for number, part in enumerate(parts, 1):
        upload.send(number, part)
    lake.back_up()
    upload.complete()
    lake.consolidate(sum(map(len, bodies + parts)))

    report = lake.lose_stores_and_restore()
    assert (report["found"], report["lost"]) == (3, 0)
    lake.resume_and_reclaim()
    found = [get(lake.s3, lake.bucket, key, VersionId=name) for key, name in history(lake.s3, lake.bucket)]
    assert found == bodies[::-1]
    upload.complete(via=lake.s3)
    assert get(lake.s3, lake.bucket, "upload") == b"".join(parts)


def test_an_extent_that_was_rewritten_since_the_backup_lacks_only_what_was_deleted(deploy, tmp_path):
    lake = Lake(deploy, tmp_path)
    lake.fill("", 30)
    lake.consolidate()
    lake.back_up()
    deleted = sorted(lake.bodies)[::2]
    lake.delete(*deleted)
    lake.set_clocks(0)
    lake.consolidate()

    report = lake.lose_stores_and_restore()
    assert report["found"] == 15 and lost_keys(report) == deleted
    result = lake.node.tarn("partitions", "relink", check=False)
    assert result.returncode == 1 and f"Lost:      s3://{lake.bucket}/{deleted[0]}" in result.stdout
    for key in deleted:
        lake.s3.delete_object(Bucket=lake.bucket, Key=key)
    lake.check_to_the_end()


def test_a_source_that_was_renamed_and_repaired_since_the_backup_finds_its_bytes(deploy, tmp_path):
    lake = Lake(deploy, tmp_path, drives=6, meta=3)
    old, new = lake.node.drives[:3], lake.node.drives[3:]
    for drive in new:
        lake.node.tarn("drive", "drain", drive)
    lake.fill("source", 1, 2 * MIB)
    parts = [payload(PART_MIN), payload(MIB)]
    put_multipart(lake.s3, lake.bucket, "parts", parts)
    lake.bodies["parts"] = b"".join(parts)
    for drive in new:
        lake.node.tarn("drive", "drain", drive, "--cancel")
    saved = lake.back_up()
    for key in saved:
        lake.copy(key, f"renamed/{key}")
        lake.delete(key)
    for drive in old:
        lake.node.tarn("drive", "drain", drive)
    wait_for_space(old)

    report = lake.lose_stores_and_restore()
    assert (report["found"], report["lost"]) == (2, 0)
    lake.bodies = saved
    lake.check_to_the_end()


def test_keys_that_were_not_lost_outlive_the_records_of_their_extents(deploy, tmp_path):
    lake = Lake(deploy, tmp_path, nodes=5, drives=1, meta=1)
    lake.fill("small/", 30)
    lake.consolidate()
    lake.fill("source/", 60, MIB)  # Each becomes an extent, and one partition in five is emptied.
    for key in list(lake.bodies):
        lake.copy(key, f"copy/{key}")
    run_to_end(lake.node, "repair")
    lost = lake.site.nodes[1:4]
    for node in lost:
        empty_folder(node.stores[0])
    reform(lake.node, len(lost))
    assert 0 < wait_settled(lake.node)["reclaim_suspended"] < 1024

    report = json.loads(lake.node.tarn("partitions", "relink", "--json").stdout)["relink"]
    assert report["found"] > 0 and report["lost"] == 0
    lake.bodies = {key: lake.bodies[key] for key in keys(lake.s3, lake.bucket)}
    assert len(lake.bodies) > 100
    lake.check()
    lake.resume_and_reclaim()
    lake.check()


@pytest.mark.parametrize("drives_return", [True, False])
def test_reclaim_does_not_resume_while_offline_drives_may_hold_what_keys_lack(
    deploy, tmp_path, drives_return
):
    lake = Lake(deploy, tmp_path, drives=3, meta=3)
    lake.fill("", 10)
    lake.back_up()
    lake.consolidate()
    start_from_catalog(lake.node, lake.backup)
    wait_settled(lake.node)
    away = lake.node.drives[:2]
    for drive in away:
        unmount(drive)
    wait_until(
        lambda: not any(drive_status(lake.node, drive)["online"] for drive in away), "they are offline"
    )

    assert "10 have none on the drives that answer" in lake.node.tarn("store", "restore", lake.backup).stdout
    assert "drives that do not answer" in refusal(lake.node, "partitions", "resume", "--yes")
    if not drives_return:
        assert ask(lake.node, "partitions", "resume", "--yes", "--force")["resumed"] == 1024
        return
    for drive in away:
        remount(drive)
    wait_until(lambda: all(drive_status(lake.node, drive)["online"] for drive in away), "they are back")
    lake.resume_and_reclaim()
    lake.check()
