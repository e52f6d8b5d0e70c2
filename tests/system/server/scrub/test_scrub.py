"""Rot, missing shards and orphans are found and mended."""

import time

import pytest

from harness.corpus import Corpus
from harness.faults import Faults
from harness.healing import (
    bytes_used,
    lose,
    remount,
    repair_state,
    run_to_end,
    segments,
    unmount,
    wait_for_state,
)
from harness.objects import KIB, MIB, get, payload, put
from harness.space import data_bytes, wait_for_space
from harness.waiting import wait_until
from server.blob.test_drive_loss import flip, places_of

pytestmark = pytest.mark.sanitized

HEADER_BYTES = 4096


def one_node(deploy, *flags, drives=3, **options):
    return deploy(
        drives=drives, meta=3, flags=["--profile", "2+1", "--reclaim-grace", "100ms", *flags], **options
    )


def rot_data(node, body):
    flip(*places_of(node.drives, body, 5000)[0])


def rot_header(node, body):
    path, position = places_of(node.drives, body, 0)[0]
    flip(path, position - HEADER_BYTES + 50)


def test_rot_in_data_and_headers_and_a_lost_segment_are_mended(deploy):
    single = one_node(deploy)
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add_every_kind(node.s3, "all", each=2)
    clean = run_to_end(node, "scrub")["scrub"]
    assert clean["shards"] > 0
    assert (clean["damaged"], clean["missing"], clean["orphans"]) == (0, 0, 0)

    rot_data(node, corpus.objects["all/multipart"])
    rot_header(node, corpus.objects["all/striped0"])
    report = run_to_end(node, "scrub")
    assert (report["scrub"]["damaged"], report["scrub"]["missing"], report["shards_rebuilt"]) == (1, 1, 2)

    node.stop()
    for segment in segments(node.drives[0]):
        segment.unlink()
    node.start()
    report = run_to_end(node, "scrub")
    assert report["shards_rebuilt"] == report["scrub"]["missing"] > 0
    lose(node, node.drives[1])
    corpus.check(node.s3)


def test_a_shard_with_a_rotten_header_gives_its_space_back(deploy):
    single = one_node(deploy)
    node, bucket = single.node, single.new_bucket()
    mended, deleted = payload(MIB, 1), payload(MIB, 2)
    put(node.s3, bucket, "mended", mended)
    put(node.s3, bucket, "deleted", deleted)
    rot_header(node, mended)
    assert run_to_end(node, "scrub")["shards_rebuilt"] == 1
    rot_header(node, deleted)
    node.s3.delete_object(Bucket=bucket, Key="deleted")
    wait_for_space(node.drives, at_most=3 * (MIB // 2 + 2 * HEADER_BYTES))
    assert get(node.s3, bucket, "mended") == mended


def test_a_read_that_meets_rot_has_it_mended(deploy):
    single = one_node(deploy)
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add(node.s3, "key", 2 * MIB)
    rot_data(node, corpus.objects["key"])
    corpus.check(node.s3)
    wait_for_state(node, "healthy", shards_rebuilt=1)
    assert run_to_end(node, "scrub")["scrub"]["damaged"] == 0


def test_rot_beyond_the_parity_is_named_until_the_object_is_replaced(deploy):
    single = one_node(deploy)
    node, bucket, body = single.node, single.new_bucket(), payload(2 * MIB)
    put(node.s3, bucket, "a/b c", body)
    for offset in (5000, MIB + 5000):
        flip(*places_of(node.drives, body, offset)[0])

    result = node.tarn("scrub", "--wait", check=False)
    assert result.returncode == 1
    assert f"s3://{bucket}/a/b c" in result.stdout
    node.restart()
    wait_until(lambda: repair_state(node)["unrecoverable"], "it is remembered")
    put(node.s3, bucket, "a/b c", body)
    assert run_to_end(node, "repair")["unrecoverable"] == []


def test_a_scheduled_scrub_mends_rot_that_nobody_reads(deploy):
    single = one_node(deploy, "--scrub-interval", "500ms")
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add(node.s3, "key", MIB)
    rot_data(node, corpus.objects["key"])
    wait_for_state(node, "healthy", shards_rebuilt=1)


def test_what_a_crash_left_is_reclaimed_only_after_its_expiry(deploy):
    single = one_node(deploy, start=False)
    node, faults = single.node, Faults(single.node)
    single.start()
    corpus = Corpus(single.new_bucket())
    corpus.add(node.s3, "kept", 300 * KIB)
    kept_bytes = sum(map(bytes_used, node.drives))

    connection = node.begin_request("PUT", f"/{corpus.bucket}/cut", {"content-length": 20 * MIB})
    connection.send(payload(7 * MIB))
    wait_until(lambda: all(data_bytes([drive]) > 2 * MIB for drive in node.drives), "its shards have begun")
    node.kill()
    connection.close()
    node.start()

    assert run_to_end(node, "scrub")["scrub"]["orphans"] == 3
    assert all(bytes_used(drive) > 2 * MIB for drive in node.drives)
    faults.skew_clock(3600)
    wait_until(lambda: sum(map(bytes_used, node.drives)) <= kept_bytes + 64 * KIB, "the orphans are gone")
    faults.skew_clock(0)
    corpus.check(node.s3)


@pytest.mark.heavy
def test_a_drive_that_returns_after_its_rebuild_is_cleared_and_takes_its_share_again(deploy):
    single = one_node(deploy, drives=4)
    node, corpus = single.node, Corpus(single.new_bucket())
    for number in range(48):
        corpus.add(node.s3, f"key{number}", 300 * KIB)
    stored = sum(map(bytes_used, node.drives))
    unmount(node.drives[0])
    run_to_end(node, "repair")

    remount(node.drives[0])
    wait_for_state(node, "healthy", shards_moved=20)

    def is_even():
        used = [bytes_used(drive) for drive in node.drives]
        return sum(used) < stored * 1.05 and max(used) < min(used) * 1.2

    wait_until(is_even, "the old shards are gone, and the drives are even")
    lose(node, node.drives[1])
    corpus.check(node.s3)


@pytest.mark.soak
def test_a_scrub_keeps_its_rate_and_resumes_after_a_restart(deploy):
    single = one_node(deploy, "--scrub-rate", "1MiB")
    node, corpus = single.node, Corpus(single.new_bucket())
    for number in range(14):
        corpus.add(node.s3, f"key{number}", MIB)

    started = time.monotonic()
    node.tarn("scrub")
    wait_until(lambda: repair_state(node)["scrub"]["shards"] >= 21, "half is scrubbed")
    assert time.monotonic() - started > 2
    node.restart()
    wait_until(lambda: not repair_state(node)["scrub"]["running"], "the scrub has ended")
    # Starting again would count at least 21 twice, or forget them.
    assert 42 <= repair_state(node)["scrub"]["shards"] <= 45
