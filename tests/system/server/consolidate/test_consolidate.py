"""Small blobs move into extents, clients see no change, and the space of deleted objects returns."""

import json
import threading

import pytest

from harness.faults import Call, Faults
from harness.healing import lose, run_to_end, segments
from harness.holdings import history, set_versioning, usage
from harness.ledger import Ledger
from harness.objects import KIB, MIB, PART_MIN, get, payload, put, put_multipart
from harness.space import data_bytes, let_reclaim_pass
from harness.waiting import in_parallel, wait_until

QUICK = ["--reclaim-grace", "100ms"]
PROFILE_FACTOR = 1.5  # Of 4+2 and of 8+4.


def consolidate(node, *scope):
    report = json.loads(node.tarn("consolidate", *scope, "--wait", "--json").stdout)
    assert (report["state"], report["problem"]) == ("idle", None)
    return report


def fill(s3, bucket, count, size=100 * KIB, prefix=""):
    bodies = {f"{prefix}{number:04}": payload(size + number, prefix) for number in range(count)}
    in_parallel(lambda key: put(s3, bucket, key, bodies[key]), bodies)
    return bodies


def check(s3, bucket, bodies):
    assert all(in_parallel(lambda key: get(s3, bucket, key) == bodies[key], bodies, threads=4))


def wait_for_packed_space(site, bodies):
    """Copies take 3 times their size, so this shows that they are gone."""
    size = sum(map(len, bodies.values()))
    most = PROFILE_FACTOR * size * 1.02 + len(site.drives) * 64 * KIB
    wait_until(lambda: data_bytes(site.drives) <= most, f"the drives hold at most {most} bytes")


def delete(s3, bucket, bodies, doomed):
    for key in list(doomed):
        s3.delete_object(Bucket=bucket, Key=key)
        del bodies[key]


def all_that_clients_see(s3, bucket):
    def without_metadata(reply):
        return {name: value for name, value in reply.items() if name != "ResponseMetadata"}

    seen = [without_metadata(s3.list_object_versions(Bucket=bucket))]
    for key, version in history(s3, bucket):
        where = {"Bucket": bucket, "Key": key, "VersionId": version}
        for how in ({}, {"Range": "bytes=5-"}, {"PartNumber": 1}):
            reply = s3.get_object(**where, **how, ChecksumMode="ENABLED")
            seen.append(without_metadata(reply) | {"Body": hash(reply["Body"].read())})
        wanted = ["ETag", "Checksum", "ObjectParts", "ObjectSize"]
        seen.append(without_metadata(s3.get_object_attributes(**where, ObjectAttributes=wanted)))
        seen.append(s3.get_object_tagging(**where)["TagSet"])
    return seen


@pytest.mark.sanitized
def test_nothing_that_a_client_sees_changes(deploy):
    site = deploy(nodes=4, flags=QUICK)
    s3, bucket = site.s3, site.new_bucket()
    set_versioning(s3, bucket)
    for size in (1000, 20 * KIB, 323 * KIB, 2 * MIB):
        put(s3, bucket, "versions", payload(size), Metadata={"size": str(size)}, Tagging="a=b")
    s3.copy_object(
        Bucket=bucket, Key="versions", CopySource=f"{bucket}/versions", MetadataDirective="REPLACE"
    )
    put(s3, bucket, "hidden", payload(100 * KIB), ChecksumAlgorithm="SHA256")
    s3.delete_object(Bucket=bucket, Key="hidden")
    for seed in range(2):
        put_multipart(s3, bucket, "parts", [payload(PART_MIN, seed), payload(77, seed)])
    before, counted = all_that_clients_see(s3, bucket), usage(site.node, bucket)

    report = consolidate(site.nodes[2])
    assert (report["objects"], report["extents_made"]) == (7, 1)
    wait_for_packed_space(site, {"all": bytes(report["bytes"])})
    assert all_that_clients_see(site.nodes[3].s3, bucket) == before
    assert usage(site.node, bucket) | {"raw_bytes": 0} == counted | {"raw_bytes": 0}
    assert consolidate(site.node)["objects"] == 0
    assert run_to_end(site.node, "scrub")["scrub"]["missing"] == 0

    for key, version in history(s3, bucket) + history(s3, bucket, "DeleteMarkers"):
        s3.delete_object(Bucket=bucket, Key=key, VersionId=version)
    wait_for_packed_space(site, {})


def test_an_object_is_then_read_from_one_drive(deploy):
    site = deploy(flags=QUICK, start=False)
    faults = Faults(site.node)
    site.start()
    bucket = site.new_bucket()
    bodies = fill(site.s3, bucket, 40, 323 * KIB)
    consolidate(site.node)
    let_reclaim_pass(site, bucket)
    reads = [faults.count(drive / "segments", Call.READ) for drive in site.drives]
    assert get(site.s3, bucket, "0014") == bodies["0014"]
    assert sum(rule.seen > 0 for rule in reads) == 1


def test_it_runs_by_itself_and_gives_space_back(deploy):
    site = deploy(flags=[*QUICK, "--consolidate-after", "1s"])
    bucket = site.new_bucket()
    bodies = fill(site.s3, bucket, 60)
    wait_for_packed_space(site, bodies)
    delete(site.s3, bucket, bodies, list(bodies)[::3])
    wait_for_packed_space(site, bodies)
    check(site.s3, bucket, bodies)

    wait_until(lambda: "nothing due" in site.node.tarn("status").stdout, "the status shows it")
    metrics = site.node.request("GET", "/-/metrics").body.decode().splitlines()
    assert {"tarn_consolidated_objects_total 60", "tarn_cluster_consolidation_due_objects 0"} <= set(metrics)
    assert "tarn_extents_rewritten_total 0" not in metrics


def test_a_request_takes_in_the_deletes_just_before_it(deploy):
    site = deploy(nodes=4, flags=["--reclaim-grace", "2s"])
    bucket = site.new_bucket()
    bodies = fill(site.s3, bucket, 30)
    consolidate(site.node)
    size = sum(map(len, bodies.values()))
    delete(site.nodes[2].s3, bucket, bodies, list(bodies)[::3])
    assert consolidate(site.nodes[1])["bytes_dropped"] == size - sum(map(len, bodies.values()))
    wait_for_packed_space(site, bodies)
    check(site.s3, bucket, bodies)


def test_what_was_moved_before_its_time_is_consolidated_too(deploy):
    site = deploy(flags=QUICK)
    s3, bucket = site.s3, site.new_bucket()
    bodies, parts = fill(s3, bucket, 6, 2 * MIB), [payload(PART_MIN, number) for number in range(8)]
    put_multipart(s3, bucket, "parts", parts)
    bodies["parts"] = b"".join(parts)
    for key in list(bodies):
        s3.copy_object(Bucket=bucket, Key=f"moved/{key}", CopySource=f"{bucket}/{key}")
        bodies[f"moved/{key}"] = bodies[key]
        delete(s3, bucket, bodies, [key])
    report = consolidate(site.node)
    assert (report["objects"], report["extents_made"], report["extents_rewritten"]) == (6, 1, 1)
    wait_for_packed_space(site, bodies)
    check(s3, bucket, bodies)


def test_young_objects_wait_and_a_request_keeps_to_its_prefix(deploy):
    site = deploy(flags=["--consolidate-after", "off"])
    node, bucket, other = site.node, site.new_bucket(), site.new_bucket()
    for prefix in ("a/", "b ü&/", "c/"):
        fill(site.s3, bucket, 3, prefix=prefix)
    fill(site.s3, other, 2, prefix="b ü&/")
    assert "consolidation is off" in node.tarn("status").stdout
    assert consolidate(node, f"s3://{bucket}/b ü&")["objects"] == 3
    assert "Consolidated 6 objects" in node.tarn("consolidate", f"s3://{bucket}", "--wait").stdout
    assert consolidate(node)["objects"] == 2
    assert node.tarn("consolidate", bucket, check=False).returncode == 2
    assert "bucket" in node.tarn("consolidate", "s3://absent", check=False).stderr

    node.flags[node.flags.index("off")] = "20s"
    node.restart()
    wait_until(lambda: put(site.s3, bucket, "young", payload(MIB)) and due(node) == 1, "it is seen")
    assert node.status()["consolidation"]["objects"] == 0


def due(node):
    return node.status()["consolidation"]["due_objects"]


def test_a_small_extent_takes_in_new_neighbours(deploy):
    site = deploy(flags=QUICK)
    bucket, bodies, reports = site.new_bucket(), {}, []
    for prefix in "bca":
        bodies |= fill(site.s3, bucket, 10, prefix=prefix)
        reports.append(consolidate(site.node))
    assert [(it["extents_made"], it["extents_rewritten"]) for it in reports] == [(1, 0), (0, 1), (0, 1)]
    wait_for_packed_space(site, bodies)
    check(site.s3, bucket, bodies)


def test_a_read_that_is_under_way_goes_on(deploy):
    site = deploy(flags=QUICK)
    s3, bucket = site.s3, site.new_bucket()
    parts = [payload(PART_MIN, number) for number in range(8)]
    put_multipart(s3, bucket, "kept", parts)
    put(s3, bucket, "other", payload(20 * MIB))

    def read_during(work):
        stream = s3.get_object(Bucket=bucket, Key="kept")["Body"]
        first = stream.read(KIB)
        work()
        let_reclaim_pass(site, bucket)
        assert first + stream.read() == b"".join(parts)

    def rewrite():
        s3.delete_object(Bucket=bucket, Key="other")
        assert consolidate(site.node)["extents_rewritten"] == 1

    read_during(lambda: consolidate(site.node))
    read_during(rewrite)
    wait_for_packed_space(site, dict(enumerate(parts)))


def test_an_object_that_cannot_be_read_is_named_and_holds_up_no_other(deploy):
    site = deploy(flags=QUICK)
    bucket = site.new_bucket()
    put(site.s3, bucket, "0003-lost", payload(MIB))
    for segment in (it for drive in site.drives for it in segments(drive)):
        with segment.open("r+b") as file:
            file.write(bytes(segment.stat().st_size))
    bodies = fill(site.s3, bucket, 8)
    result = site.node.tarn("consolidate", "--wait", "--json", check=False)
    assert result.returncode == 1 and f"s3://{bucket}/0003-lost" in result.stderr
    assert json.loads(result.stdout)["objects"] == 8
    check(site.s3, bucket, bodies)

    site.s3.delete_object(Bucket=bucket, Key="0003-lost")
    assert consolidate(site.node)["objects"] == 0


def test_an_extent_survives_lost_drives(deploy):
    site = deploy(drives=8, flags=[*QUICK, "--profile", "4+2"], meta=3)
    bucket = site.new_bucket()
    bodies = fill(site.s3, bucket, 20)
    consolidate(site.node)
    wait_for_packed_space(site, bodies)
    holders = [drive for drive in site.drives if data_bytes([drive]) > 100 * KIB]
    lose(site.node, *holders[:2])
    run_to_end(site.node, "repair")
    lose(site.node, *holders[2:4])
    check(site.s3, bucket, bodies)


def test_a_node_that_dies_meanwhile_does_not_crowd_an_extent_onto_the_others(deploy):
    site = deploy(nodes=3, drives=3, meta=1, flags=[*QUICK, "--profile", "4+2"], start=False)
    faults = Faults(site.nodes[2])
    site.start()
    bucket = site.new_bucket()
    bodies = fill(site.s3, bucket, 4, size=MIB)
    run_to_end(site.node, "repair")
    kills = [faults.kill(drive / "segments", Call.WRITE) for drive in site.nodes[2].drives]
    report = json.loads(site.node.tarn("consolidate", "--wait", "--json", check=False).stdout)
    assert site.nodes[2].wait_exit() != 0
    assert report["extents_made"] == 0
    for rule in kills:
        rule.lift()
    site.start()
    assert consolidate(site.node)["extents_made"] == 1
    check(site.s3, bucket, bodies)


def test_what_is_left_of_a_lost_extent_regains_its_redundancy(deploy):
    site = deploy(drives=8, flags=[*QUICK, "--profile", "6+1"], meta=3)
    bucket = site.new_bucket()
    bodies = fill(site.s3, bucket, 48)
    consolidate(site.node)
    wait_for_packed_space(site, bodies)

    def holds(drive, key):
        return any(
            bodies[key][:100] in it.read_bytes() or bodies[key][-100:] in it.read_bytes()
            for it in segments(drive)
        )

    with_table = next(drive for drive in site.drives if holds(drive, "0047"))
    parity = next(
        it for it in site.drives if data_bytes([it]) > 100 * KIB and not any(holds(it, key) for key in bodies)
    )
    lose(site.node, with_table, parity)
    lost = [it["key"] for it in run_to_end(site.node, "repair", succeeds=False)["unrecoverable"]]
    assert 0 < len(lost) < 12
    delete(site.s3, bucket, bodies, lost)
    assert consolidate(site.node)["extents_rewritten"] == 1
    assert run_to_end(site.node, "repair")["unrecoverable_blobs"] == 0
    check(site.s3, bucket, bodies)


@pytest.mark.heavy
def test_writes_and_crashes_meanwhile_lose_nothing(deploy, rng):
    site = deploy(nodes=4, meta=1, flags=[*QUICK, "--consolidate-after", "100ms"])
    ledger, stop, s3 = Ledger(site.new_bucket()), threading.Event(), site.nodes[3].s3

    def change_keys():
        while not stop.is_set():
            key = f"key{rng.randrange(60)}"
            ledger.delete(s3, key) if rng.random() < 0.2 else ledger.put(
                s3, key, rng.randrange(20, 400) * KIB
            )

    def has_worked(node):
        return "consolidated" in node.recent_log()

    writer = threading.Thread(target=change_keys)
    writer.start()
    try:
        wait_until(lambda: has_worked(site.nodes[0]), "the leader has consolidated")
        site.nodes[0].kill()
        wait_until(lambda: has_worked(site.nodes[1]), "the next node has taken over")
        site.start()
    finally:
        stop.set()
        writer.join()
    consolidate(site.nodes[3])
    ledger.check(site.s3)
    assert run_to_end(site.node, "scrub")["unrecoverable_blobs"] == 0


@pytest.mark.heavy
def test_space_returns_on_drives_that_are_full(volume, deploy):
    volumes = [volume() for _ in range(3)]
    site = deploy(drives=1, meta=3, flags=[*QUICK, "--profile", "2+1"], start=False)
    site.node.drives = [each.folder("drive") for each in volumes]
    site.start()
    ledger = Ledger(site.new_bucket())
    assert all(ledger.put(site.s3, f"{number:02}", MIB) for number in range(60))
    consolidate(site.node)
    wait_for_packed_space(site, {"all": bytes(60 * MIB)})
    for each in volumes:
        each.fill(leave=64 * MIB)  # The reserve of such a volume.
    wait_until(lambda: not site.node.status()["writable"], "the drives count as full")

    assert all(ledger.delete(site.s3, f"{number:02}") for number in range(0, 60, 3))
    assert consolidate(site.node)["extents_rewritten"] == 1
    wait_for_packed_space(site, {"all": bytes(40 * MIB)})
    wait_until(lambda: ledger.put(site.s3, "again", MIB), "the space can be used")
    ledger.check(site.s3)
