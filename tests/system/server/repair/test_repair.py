"""Lost drives and nodes are rebuilt onto the rest."""

import errno
import re
import time
from functools import partial

import pytest

from harness.corpus import Corpus
from harness.faults import Call, Faults
from harness.healing import (
    bytes_used,
    drive_status,
    lose,
    remount,
    repair_state,
    run_to_end,
    unmount,
    wait_for_state,
)
from harness.objects import KIB, MIB, PART_MIN, Upload, get, payload, put, put_multipart
from harness.waiting import wait_until
from server.blob.test_drive_loss import bytes_served_before_failing

heavy = pytest.mark.heavy


def one_node(deploy, drives, profile, *flags, **options):
    return deploy(
        drives=drives, meta=3, flags=["--profile", profile, "--reclaim-grace", "100ms", *flags], **options
    )


def fill(single, count, size=MIB):
    corpus = Corpus(single.new_bucket())
    for number in range(count):
        corpus.add(single.s3, f"key{number:03}", size)
    return corpus


def add_versions(s3, bucket):
    """Old versions of every shape, two of which share their blobs. Returns the bodies by version id."""
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    bodies, parts = {}, [payload(PART_MIN, "old"), payload(300 * KIB, "old")]
    bodies[put_multipart(s3, bucket, "key", parts)["VersionId"]] = b"".join(parts)
    for size in (MIB, 100 * KIB, 10, 2 * MIB):
        bodies[put(s3, bucket, "key", payload(size))["VersionId"]] = payload(size)
    copy = s3.copy_object(Bucket=bucket, Key="key", CopySource=f"{bucket}/key", MetadataDirective="REPLACE")
    bodies[copy["VersionId"]] = payload(2 * MIB)
    s3.delete_object(Bucket=bucket, Key="key")
    return bodies


def test_twelve_drives_lose_two_at_a_time_and_keep_everything(deploy):
    single = one_node(deploy, 12, "4+2")
    node, s3 = single.node, single.s3
    corpus, versioned = Corpus(single.new_bucket()), single.new_bucket()
    corpus.add_every_kind(s3, "before")
    versions = add_versions(s3, versioned)
    upload, parts = Upload(s3, corpus.bucket, "unfinished"), [payload(PART_MIN, 1), payload(MIB, 2)]
    for number, part in enumerate(parts, 1):
        upload.send(number, part)

    # After three rounds every blob has had to move, whichever drives it drew.
    for first in (0, 2, 4):
        lose(node, *node.drives[first : first + 2])
        assert node.status()["tolerance"]["drives"] == 0
        report = run_to_end(node, "repair")
        assert (report["state"], report["degraded_blobs"]) == ("healthy", 0)
        assert node.status()["tolerance"]["drives"] == 2
    assert report["shards_rebuilt"] > 0

    lose(node, *node.drives[6:8])
    assert node.health() == 200
    upload.complete()
    corpus.objects["unfinished"] = b"".join(parts)
    corpus.check(s3)
    for version, body in versions.items():
        assert get(s3, versioned, "key", VersionId=version) == body
    assert not any(any(drive.iterdir()) for drive in node.drives[:8])


def test_the_tolerance_is_that_of_the_weakest_blob_even_if_it_is_whole(deploy):
    single = deploy(drives=6, meta=3, env={"TARN_PROFILE": "2+1"})
    node, corpus = single.node, fill(single, 1)
    node.env["TARN_PROFILE"] = "4+2"
    node.restart()
    wait_until(lambda: node.status()["profile"] == "4+2", "the default is wider")
    wait_for_state(node, "healthy")
    assert node.status()["tolerance"]["drives"] == 1

    corpus.add(node.s3, "key000", MIB)
    run_to_end(node, "repair")
    assert node.status()["tolerance"]["drives"] == 2


@pytest.mark.sanitized
def test_a_drive_is_waited_for_and_then_rebuilt_unasked(deploy):
    single = one_node(deploy, 4, "2+1")
    node, corpus = single.node, fill(single, 12, 300 * KIB)
    lose(node, node.drives[0])
    report = wait_for_state(node, "degraded", degraded_blobs=1)
    assert report["shards_rebuilt"] == 0
    assert "waited for" in report["problem"]
    assert "DEGRADED" in node.tarn("status").stdout

    node.env["TARN_REBUILD_AFTER"] = "500ms"
    node.restart()
    wait_for_state(node, "healthy", shards_rebuilt=report["degraded_blobs"])
    lose(node, node.drives[1])
    corpus.check(node.s3)


@heavy
def test_without_room_it_says_what_to_add_and_widens_when_the_drive_returns(deploy):
    single = one_node(deploy, 3, "2+1")
    node, corpus = single.node, fill(single, 2)
    unmount(node.drives[0])

    result = node.tarn("repair", "--wait", check=False)
    assert result.returncode == 1
    assert "add 1 drive" in result.stderr
    assert "add 1 drive" in node.tarn("status").stdout
    assert repair_state(node)["degraded_blobs"] == 2

    corpus.add(node.s3, "narrow", 4 * MIB)
    assert sum(map(bytes_used, node.drives[1:])) > 10 * MIB
    remount(node.drives[0])
    wait_for_state(node, "healthy", shards_moved=2)
    wait_until(lambda: sum(map(bytes_used, node.drives)) < 9.5 * MIB, "all is stored at 2+1")
    lose(node, node.drives[1])
    corpus.check(node.s3)


@heavy
@pytest.mark.sanitized
def test_objects_beyond_repair_are_listed_by_name_and_the_rest_is_mended(deploy):
    single = one_node(deploy, 6, "2+1")
    node, corpus = single.node, fill(single, 60, 260 * KIB)
    lose(node, *node.drives[:2])

    report = run_to_end(node, "repair", succeeds=False)
    lost = {entry["key"] for entry in report["unrecoverable"]}
    assert {entry["bucket"] for entry in report["unrecoverable"]} == {corpus.bucket}
    assert len(lost) == report["degraded_blobs"] == report["unrecoverable_blobs"]
    for key in lost:
        assert corpus.objects[key].startswith(bytes_served_before_failing(node.s3, corpus.bucket, key))
        corpus.remove(node.s3, key)
    run_to_end(node, "repair")
    lose(node, node.drives[2])
    corpus.check(node.s3)


@pytest.mark.sanitized
def test_a_write_that_lost_a_shard_is_mended_at_once(deploy):
    single = one_node(deploy, 4, "2+2", start=False)
    node, faults = single.node, Faults(single.node)
    single.start()
    corpus = Corpus(single.new_bucket())
    with faults.fail(node.drives[0] / "segments", Call.SYNC, errno.EIO):
        corpus.add(node.s3, "key", 5 * MIB)
    wait_for_state(node, "healthy", shards_rebuilt=1)
    lose(node, *node.drives[1:3])
    corpus.check(node.s3)


@heavy
def test_repair_keeps_its_rate_shows_an_eta_and_resumes_after_a_kill(deploy):
    single = one_node(deploy, 4, "2+1", env={"TARN_REPAIR_RATE": "512KiB"})
    node, corpus = single.node, fill(single, 40)
    lose(node, node.drives[0])
    at_first = wait_for_state(node, "degraded", degraded_blobs=1)["degraded_blobs"]

    started = time.monotonic()
    node.tarn("repair")
    wait_until(lambda: re.search(r"left to rebuild.*ETA \d", node.tarn("status").stdout), "it shows an ETA")
    report = wait_for_state(node, "degraded", shards_rebuilt=4)
    assert report["bytes_written"] <= (time.monotonic() - started) * 512 * KIB + MIB
    node.kill()

    # Nobody asks again, and --rebuild-after is far off.
    node.env["TARN_REPAIR_RATE"] = None
    node.start()
    report = wait_for_state(node, "healthy")
    assert report["shards_rebuilt"] <= at_first - 4
    lose(node, node.drives[1])
    corpus.check(node.s3)


@pytest.mark.soak
def test_the_most_exposed_blobs_go_first(deploy):
    single = one_node(deploy, 8, "2+2", "--repair-rate", "2MiB")
    node = single.node
    fill(single, 48, 300 * KIB)
    lose(node, *node.drives[:2])
    at_first = wait_for_state(node, "degraded", degraded_blobs=1)
    node.tarn("repair")

    seen = []
    wait_until(lambda: seen.append(repair_state(node)) or seen[-1]["state"] == "healthy", "all is mended")

    # Until the blobs that lack two shards are done, each blob that is mended takes two.
    progress = [(at_first["degraded_blobs"] - r["degraded_blobs"], r["shards_rebuilt"]) for r in seen]
    doubles = repair_state(node)["shards_rebuilt"] - at_first["degraded_blobs"]
    assert doubles > 0
    assert any(0 < blobs < at_first["degraded_blobs"] for blobs, _ in progress)
    assert all(shards >= min(2 * blobs, blobs + doubles) for blobs, shards in progress), progress


@heavy
def test_a_lost_node_is_rebuilt_and_the_spread_returns_with_it(deploy):
    cluster = deploy(nodes=4, drives=2, meta=1, flags=["--profile", "2+2", "--rebuild-after", "2s"])
    node, corpus = cluster.node, Corpus(cluster.new_bucket())
    corpus.add_every_kind(node.s3, "before")
    cluster.nodes[3].kill()

    wait_until(
        lambda: all(drive_status(node, d)["rebuilt"] for d in cluster.nodes[3].drives), "it is rebuilt"
    )
    assert repair_state(node)["degraded_blobs"] == 0
    corpus.add_every_kind(node.s3, "meanwhile")

    cluster.start()
    run_to_end(node, "repair")
    wait_until(lambda: not (r := repair_state(node))["working"] and r["shards_moved"], "shards moved back")
    cluster.nodes[1].kill()
    corpus.check(node.s3)


@pytest.mark.sanitized
def test_a_node_that_was_away_catches_up_without_hints(deploy):
    cluster = deploy(nodes=3, drives=1, meta=1)
    first, second, away = cluster.nodes
    corpus = Corpus(cluster.new_bucket())
    corpus.add(first.s3, "doomed", 10)
    away.stop()
    corpus.remove(first.s3, "doomed")
    for number in range(30):
        corpus.add(first.s3, f"key{number}", 100)
    # The hints are the coordinator's, and it stays away until the stores are level.
    first.kill()

    away.start()
    wait_until(lambda: repair_state(away)["records_mended"] >= 31, "the stores were compared")
    corpus.check(away.s3)
    first.start()
    assert run_to_end(second, "repair")["lagging_records"] == 0


@pytest.mark.soak
@pytest.mark.parametrize("failure", ["kill", "freeze"])
def test_a_repair_right_after_a_node_fails_replaces_its_shards_and_its_store(deploy, failure):
    cluster = deploy(nodes=4, drives=2, meta=1, flags=["--profile", "2+2"])
    node, corpus = cluster.node, Corpus(cluster.new_bucket())
    corpus.add_every_kind(node.s3, "before")
    getattr(cluster.nodes[3], failure)()
    run_to_end(node, "repair")
    cluster.nodes[2].kill()
    corpus.check(node.s3)
    if failure == "freeze":
        cluster.nodes[3].kill()


@heavy
def test_twelve_drives_without_meta_replace_their_lost_stores_too(deploy):
    single = deploy(drives=12, flags=["--profile", "4+2"])
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add_every_kind(node.s3, "before")

    def drives_with_stores():
        return [drive for drive in node.drives if (drive / "store").exists()]

    lose(node, *drives_with_stores()[:2])
    run_to_end(node, "repair")
    assert node.status()["tolerance"]["drives"] == 2
    lose(node, *drives_with_stores()[:2])
    corpus.check(node.s3)


@heavy
def test_four_nodes_without_meta_survive_one_drive_at_a_time_and_heal_unasked(deploy):
    """Records have three replicas, on first drives, so 4+2 does not make it two."""
    cluster = deploy(nodes=4, drives=3, flags=["--profile", "4+2", "--rebuild-after", "1s"])
    node, corpus = cluster.node, Corpus(cluster.new_bucket())
    corpus.add_every_kind(node.s3, "before")
    wait_until(lambda: node.status()["tolerance"]["stores"] == 1, "every store is online")
    assert node.status()["tolerance"]["drives"] == 1

    def has_healed(member):
        stores = [store["path"] for each in node.status()["nodes"] for store in each["stores"]]
        is_replaced = (
            str(member.drives[1] / "store") in stores and str(member.drives[0] / "store") not in stores
        )
        return is_replaced and repair_state(node)["state"] == "healthy"

    for member in cluster.nodes[:2]:
        lose(node, member.drives[0])
        wait_until(partial(has_healed, member), "its store is made anew on the next drive")
        wait_until(lambda: node.status()["tolerance"]["drives"] == 1, "the margin is back")
    lose(node, cluster.nodes[2].drives[0])
    corpus.check(node.s3)


@heavy
def test_four_nodes_with_meta_lose_two_drives_twice(deploy):
    cluster = deploy(nodes=4, drives=3, meta=1, flags=["--profile", "4+2"])
    node, corpus = cluster.node, Corpus(cluster.new_bucket())
    corpus.add_every_kind(node.s3, "before")
    lose(node, *(member.drives[0] for member in cluster.nodes[:2]))
    run_to_end(node, "repair")
    wait_until(lambda: node.status()["tolerance"]["drives"] == 2, "the margin is back")
    lose(node, *(member.drives[0] for member in cluster.nodes[2:]))
    corpus.check(node.s3)
