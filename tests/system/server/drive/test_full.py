"""File systems that are really full: PUT fails cleanly, GET and DELETE work, and the space returns."""

import itertools
import subprocess

import pytest

from harness.ledger import Ledger
from harness.objects import KIB, MIB, SIZE_CLASSES, outcome
from harness.space import used, wait_for_space
from harness.waiting import wait_until

pytestmark = pytest.mark.heavy
FULL = {"InsufficientStorage"}


def build(deploy, drives, store=None):
    site = deploy(drives=1, flags=["--reclaim-grace", "200ms"], start=False)
    site.node.drives = drives
    site.node.flags += ["--meta", store] if store else []
    site.start()
    return site, Ledger(site.new_bucket())


def put_until_refused(ledger, s3, size):
    """Returns the number of objects that fitted."""
    return next(number for number in itertools.count() if not ledger.put(s3, f"{size}/{number}", size))


def delete_all_and_write_again(site, ledger, size):
    for key in list(ledger.allowed):
        assert ledger.delete(site.s3, key), ledger.errors
    wait_until(lambda: ledger.put(site.s3, "again", size), "the space returns")
    ledger.check(site.s3)


def test_drives_that_tarn_fills(volume, deploy):
    volumes = [volume() for _ in range(3)]
    for each in volumes:
        each.fill(leave=90 * MIB)
    site, ledger = build(deploy, [each.folder("drive") for each in volumes])
    assert put_until_refused(ledger, site.s3, 2 * MIB) >= 5
    put_until_refused(ledger, site.s3, SIZE_CLASSES["copies"])
    assert set(ledger.errors) == FULL
    assert site.node.health() == 200
    site.node.restart()
    ledger.check(site.s3)
    delete_all_and_write_again(site, ledger, 8 * MIB)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("xfs", [900 * KIB]),
        ("xfs", [2 * MIB, *[900 * KIB] * 12]),
        ("xfs", [400 * KIB]),
        ("ext4", [900 * KIB]),
    ],
    ids=["large", "mixed", "small", "ext4"],
)
def test_a_drive_holds_all_that_fits_and_a_small_delete_makes_room(volume, deploy, tmp_path, kind, sizes):
    disk = volume(400 * MIB, kind)
    site, ledger = build(deploy, [disk.folder("drive")], tmp_path / "meta")
    room, stored = site.node.status()["nodes"][0]["drives"][0]["free_bytes"], 0
    for number, size in enumerate(itertools.cycle(sizes)):
        if not ledger.put(site.s3, f"key{number}", size):
            break
        stored += size
    assert set(ledger.errors) == FULL and stored > 0.96 * room
    for doomed in range(0, number, 14):
        assert ledger.delete(site.s3, f"key{doomed}")
    wait_until(lambda: ledger.put(site.s3, "again", sizes[0]), "the space returns")


def test_space_past_the_end_of_old_segments_returns(volume, deploy, tmp_path):
    disk = volume()
    site, ledger = build(deploy, [disk.folder("drive")], tmp_path / "meta")
    assert ledger.put(site.s3, "key", 900_001)
    site.node.stop()
    (oldest,) = disk.path.glob("drive/segments/0*")
    subprocess.run(["fallocate", "--keep-size", "--length", "100MiB", oldest], check=True)
    for number in range(100, 170):  # More than a start looks at.
        oldest.with_name(f"{number:010}").touch()
    assert used(site.drives) >= 100 * MIB
    site.start()
    wait_for_space(site.drives, MIB)
    site.node.restart()
    ledger.check(site.s3)


def test_a_store_that_tarn_fills(volume, deploy, tmp_path):
    ssd = volume()
    ssd.fill(leave=24 * MIB)
    (tmp_path / "drive").mkdir()
    site, ledger = build(deploy, [tmp_path / "drive"], ssd.folder("store"))
    site.node.tarn("bucket", "set", ledger.bucket, "--preset", "latency")
    for number in range(300):  # More than the store could hold: the rest must go to the drive.
        assert ledger.put(site.s3, f"small/{number}", 100 * KIB), (number, ledger.errors)

    def is_refused():
        ssd.fill(leave=3 * MIB)
        return not ledger.put(site.s3, f"late/{len(ledger.allowed)}", KIB)

    wait_until(is_refused, "the store is full")
    assert set(ledger.errors) == FULL
    ledger.check(site.s3)
    for number in range(0, 300, 10):
        assert ledger.delete(site.s3, f"small/{number}"), ledger.errors
    ssd.ballast.unlink()
    wait_until(lambda: ledger.put(site.s3, "again", KIB), "the space returns")
    ledger.check(site.s3)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "stopped"])
def test_a_file_system_that_another_program_fills_to_the_last_block(volume, deploy, restart):
    disk = volume()
    disk.fill(leave=120 * MIB)
    site, ledger = build(deploy, [disk.folder("drive")])
    for name, size in {**SIZE_CLASSES, "large": 30 * MIB}.items():
        assert ledger.put(site.s3, name, size)
    if restart:
        site.node.kill()
    disk.fill()
    site.start()
    assert not ledger.put(site.s3, "refused", 8 * MIB)
    ledger.put(site.s3, "small", 10 * KIB)
    wait_until(lambda: outcome(site.s3.head_object, Bucket=ledger.bucket, Key="large") == 200, "reads work")
    ledger.check(site.s3)
    wait_until(lambda: ledger.delete(site.s3, "large"), "a delete works")
    wait_until(lambda: disk.free_bytes > 20 * MIB, "the space returns")
    wait_until(lambda: ledger.put(site.s3, "small", KIB), "a write works")
    ledger.check(site.s3)


def test_a_drive_that_is_unmounted_under_a_running_node_gets_not_one_byte(volume, deploy):
    disk = volume()
    site = deploy(drives=3, start=False)
    site.node.drives[0] = disk.path
    site.start()
    ledger = Ledger(site.new_bucket())
    assert ledger.put(site.s3, "before", MIB)

    def online():
        devices = site.node.status()["nodes"][0]
        return [device["online"] for device in devices["drives"] + devices["stores"]]

    disk.unmount()
    # A write that was placed just before the drive went offline gets a 503, since 2+1 needs all three.
    wait_until(lambda: ledger.put(site.s3, "meanwhile", MIB), "a write succeeds")
    wait_until(lambda: online().count(False) == 2, "the drive and its store are offline")
    for name, size in SIZE_CLASSES.items():
        assert ledger.put(site.s3, name, size)
    ledger.check(site.s3)
    assert list(disk.path.iterdir()) == []
    disk.mount()
    wait_until(lambda: all(online()), "the drive is back")
    ledger.check(site.s3)
