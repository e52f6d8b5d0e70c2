"""A drive counts as empty only when nothing names it, and nothing that is under way still can."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.corpus import Corpus
from harness.faults import Call, Faults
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
from harness.members import ask, refusal
from harness.objects import KIB, Upload, get, payload
from harness.waiting import wait_until

SIZE = 300 * KIB


def drive_id(node, path):
    drives = [drive for member in node.status()["nodes"] for drive in member["drives"]]
    return str(next(drive["id"] for drive in drives if drive["path"] == str(path)))


def test_what_a_cancelled_drain_found_does_not_count_for_the_next(deploy):
    single = deploy(drives=5, meta=3, flags=["--profile", "2+1", "--repair-rate", "1KiB"])
    node, corpus = single.node, Corpus(single.new_bucket())
    emptied, other = node.drives[:2]
    node.tarn("drive", "drain", emptied, "--wait")

    def fill(drive, shards):
        while bytes_used(drive) < shards * SIZE / 2:
            corpus.add(node.s3, f"key{len(corpus.objects)}", SIZE)

    # The rate holds repair up over the second shard, so the latest survey still shows the drive empty.
    fill(other, 3)
    node.tarn("drive", "drain", other)
    wait_until(lambda: repair_state(node)["shards_moved"], "a shard has moved")
    node.tarn("drive", "drain", emptied, "--cancel")
    fill(emptied, 1)

    assert "not empty" in refusal(node, "drive", "remove", emptied)


@pytest.mark.heavy
def test_a_drive_stays_while_a_store_that_is_away_may_name_it(deploy):
    single = deploy(drives=4, meta=3, flags=["--profile", "2+1"])
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add(node.s3, "key", SIZE)
    leaving = max(node.drives, key=bytes_used)
    node.stop()
    unmount(node.stores[2])
    node.start()

    node.tarn("drive", "drain", leaving)
    wait_until(lambda: (r := repair_state(node))["shards_moved"] and not r["working"], "it is empty")
    wait_until(lambda: "is offline" in refusal(node, "drive", "remove", leaving), "it says why it refuses")
    node.stop()
    remount(node.stores[2])
    node.start()
    node.tarn("drive", "remove", leaving, "--wait")
    corpus.check(node.s3)


def crash_unnoticed(node, others):
    """No heartbeat finds it down, so nothing else makes the others survey."""
    for other in others:
        other.freeze()
    node.kill()
    node.start(wait=False)
    wait_until(lambda: node.log().count("serves S3") == 2, "it serves again")
    for other in others:
        other.thaw()


@pytest.mark.heavy
@pytest.mark.parametrize("cause", ["removed", "lost", "lost_and_crash"])
def test_a_part_that_becomes_an_object_while_its_shard_moves_is_not_missed(deploy, cause):
    """The part's record and the object's mostly fall to different nodes, which survey at different times."""
    flags = [
        "--profile",
        "2+1",
        *(["--rebuild-after", "1ms", "--rebuild-node-after", "1h"] if cause != "removed" else []),
    ]
    cluster = deploy(nodes=3, drives=2, meta=1, flags=flags, start=False)
    faults = [Faults(node) for node in cluster.nodes]
    cluster.start()
    node, bucket = cluster.node, cluster.new_bucket()
    upload = Upload(node.s3, bucket, "moving")
    upload.send(1, payload(SIZE))
    leaving, spare = sorted(node.drives, key=bytes_used, reverse=True)
    removal = ["drive", "remove", drive_id(node, leaving), "--wait"]

    with ThreadPoolExecutor(1) as pool, faults[0].hang(spare / "segments", Call.SYNC) as moving:
        running = pool.submit(node.tarn, *removal) if cause == "removed" else pool.submit(lose, node, leaving)
        wait_until(lambda: moving.seen, "the part's shard is on its way")
        if cause != "removed":
            wait_until(lambda: all("counts as lost" in each.log() for each in cluster.nodes), "all agree")
            wait_until(lambda: repair_state(node)["surveyed"], "every node has surveyed")
        upload.complete()
        if cause == "lost_and_crash":
            crash_unnoticed(node, cluster.nodes[1:])
        moving.lift()
        running.result()

    if cause == "removed":
        assert run_to_end(node, "repair")["shards_rebuilt"] == 0
    else:
        wait_for_state(node, "healthy", shards_rebuilt=1)
    assert get(node.s3, bucket, "moving") == payload(SIZE)


def test_a_drain_waits_for_a_shard_that_is_being_rebuilt_onto_the_drive(deploy):
    single = deploy(drives=4, meta=3, flags=["--profile", "2+1"], start=False)
    node, faults = single.node, Faults(single.node)
    single.start()
    corpus = Corpus(single.new_bucket())
    corpus.add(node.s3, "key", SIZE)
    spare, damaged = sorted(node.drives, key=bytes_used)[:2]
    for segment in segments(damaged):
        segment.write_bytes(bytes(segment.stat().st_size))

    with faults.slow(spare / "segments", 0.7, Call.SYNC) as rebuilding:
        node.tarn("scrub")
        wait_until(lambda: rebuilding.seen, "the shard is on its way")
        ask(node, "drive", "drain", spare, "--wait")
        report = repair_state(node)
    assert (report["shards_rebuilt"], report["shards_moved"]) == (1, 1)
    corpus.check(node.s3)
