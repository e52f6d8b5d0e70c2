"""What batched reads cost, and how they fail."""

import hashlib
import http.client
import io
import json
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.batches import ask_batch, batch_body, read_batch
from harness.healing import segments
from harness.holdings import set_versioning
from harness.metrics import calls_made, samples
from harness.objects import KIB, MIB, payload, put
from harness.waiting import wait_until
from harness.wire import refusal


def put_many(node, bucket, count, size):
    objects = {f"{size}/{number}": payload(size, number) for number in range(count)}
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda key: node.request("PUT", f"/{bucket}/{key}", body=objects[key]), objects)
        assert {reply.status for reply in replies} == {200}
    return objects


def begin_batch(node, bucket, items):
    body = batch_body(items)
    connection = node.begin_request("POST", f"/{bucket}?batch", {"content-length": len(body)})
    connection.send(body)
    return connection


def assert_cut_short(response):
    """For HTTP, and also for one who pipes the body on and hears nothing of HTTP."""
    with pytest.raises(http.client.IncompleteRead) as caught:
        response.read()
    received = caught.value.partial
    result = subprocess.run(["tar", "-t"], input=received, capture_output=True, check=False)
    assert result.returncode != 0
    assert b"Unexpected EOF" in result.stderr
    with pytest.raises(tarfile.ReadError), tarfile.open(fileobj=io.BytesIO(received), mode="r:") as tar:
        tar.getmembers()


@pytest.mark.sanitized
def test_records_and_neighbours_share_calls_and_outlast_a_node(deploy):
    site = deploy(nodes=4)
    node, bucket = site.node, site.new_bucket()
    objects = put_many(node, bucket, 250, 1000)
    large = payload(2 * MIB)
    put(site.s3, bucket, "large", large)
    starts = range(len(large) - 4096, -1, -4096)
    ranges = [{"key": "large", "offset": start, "length": 1000} for start in starts]

    def fewest_calls(kind, items, wanted, at_most):
        """A busy machine adds hedges, and background jobs make calls too."""
        before = calls_made(node, kind)
        of_a_scrape = calls_made(node, kind) - before
        assert read_batch(node, bucket, items) == wanted
        return calls_made(node, kind) - before - 2 * of_a_scrape <= at_most

    wait_until(lambda: fewest_calls("record", objects, list(objects.values()), 4), "each store is asked once")
    wanted = [large[start : start + 1000] for start in starts]
    wait_until(lambda: fewest_calls("shard", ranges, wanted, 8), "each shard is asked once")

    objects |= put_many(node, bucket, 20, 100 * KIB)
    site.nodes[1].kill()
    assert read_batch(node, bucket, [*objects, *ranges]) == [*objects.values(), *wanted]
    rewritten = dict.fromkeys(list(objects)[::3], b"new")
    for key, data in rewritten.items():
        put(site.s3, bucket, key, data)
    site.nodes[1].start()
    site.nodes[2].freeze()
    assert read_batch(site.nodes[1], bucket, objects) == list((objects | rewritten).values())
    site.nodes[2].thaw()


@pytest.mark.sanitized
def test_neighbours_in_an_extent_share_reads(deploy):
    site = deploy()
    node, bucket = site.node, site.new_bucket()
    objects = put_many(node, bucket, 90, 20 * KIB)
    node.tarn("consolidate", "--wait")

    def takes_few_reads():
        before = calls_made(node, "shard")
        assert read_batch(node, bucket, objects) == list(objects.values())
        return calls_made(node, "shard") - before <= len(site.drives)

    wait_until(takes_few_reads, "each data shard is read once")


@pytest.mark.sanitized
def test_a_failure_is_never_a_whole_tar(deploy):
    site = deploy(drives=1)
    node, bucket = site.node, site.new_bucket()
    put(site.s3, bucket, "inline", payload(15 * KIB))
    put(site.s3, bucket, "lost", payload(MIB))
    put(site.s3, bucket, "empty")
    for path in segments(site.drives[0]):
        path.write_bytes(bytes(path.stat().st_size))

    assert ask_batch(node, bucket, ["inline", "lost"], on_error="entry").status in (500, 503)
    for last in (["lost"], ["empty"] * 1100 + ["lost"]):
        with closing(begin_batch(node, bucket, ["inline"] * 300 + last)) as connection:
            assert_cut_short(connection.getresponse())


@pytest.mark.sanitized
def test_damage_is_read_around_and_repaired(deploy):
    site = deploy()
    node, bucket = site.node, site.new_bucket()
    data = payload(MIB)
    put(site.s3, bucket, "key", data)
    segment = next(
        path for drive in site.drives for path in segments(drive) if data[:64] in path.read_bytes()
    )
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(data[:64]))
        file.write(bytes(64))

    def is_rebuilt():
        return any(data[:64] in path.read_bytes() for drive in site.drives for path in segments(drive))

    assert read_batch(node, bucket, ["key"]) == [data]
    wait_until(is_rebuilt, "the shard is rebuilt")


@pytest.mark.heavy
def test_memory_is_bounded_whatever_is_asked(deploy):
    site = deploy(drives=1, flags=["--memory", "128M", "--inline-max", "256K"])
    node, bucket = site.node, site.new_bucket()
    objects = put_many(node, bucket, 160, 250 * KIB) | put_many(node, bucket, 1, 20 * MIB)
    *inline, large = objects
    longest = [{"key": f"{number:0300}", "offset": 0, "length": 1, "etag": "e"} for number in range(10_000)]
    digests = {key: hashlib.sha1(data).digest() for key, data in objects.items()}

    def stream(keys):
        with closing(begin_batch(node, bucket, keys)) as connection:
            response = connection.getresponse()
            if response.status == 503:
                return False
            with tarfile.open(fileobj=response, mode="r|", bufsize=256 * KIB) as tar:
                got = [hashlib.sha1(tar.extractfile(entry).read()).digest() for entry in tar]
        assert got == [digests[key] for key in keys]
        return True

    def ask_for_missing(_):
        reply = ask_batch(node, bucket, longest, on_error="entry")
        return reply.status == 200 and reply.body.count(b"TARN.code=NoSuchKey") == len(longest)

    def ask_for_trees(_):
        return node.request("POST", f"/{bucket}?batch", body=b"[" + b"{}," * MIB).status == 400

    tasks = [(stream, inline)] * 6 + [(stream, [large] * 4), (ask_for_missing, 0), (ask_for_trees, 0)] * 2
    with ThreadPoolExecutor(len(tasks)) as pool:
        list(pool.map(lambda task: wait_until(lambda: task[0](task[1]), "the batch is served"), tasks))
    assert node.peak_memory_bytes() < 128 * MIB


@pytest.mark.sanitized
def test_what_a_large_batch_could_not_hold_is_still_the_version_that_it_found(deploy):
    site = deploy(drives=1, flags=["--inline-max", "256K"])
    node, bucket = site.node, site.new_bucket()
    set_versioning(site.s3, bucket)
    objects = put_many(node, bucket, 280, 250 * KIB)
    last = list(objects)[-1]
    with closing(begin_batch(node, bucket, objects)) as connection:
        response = connection.getresponse()
        version = put(site.s3, bucket, last, payload(250 * KIB, "other"))["VersionId"]
        with tarfile.open(fileobj=io.BytesIO(response.read())) as tar:
            assert {entry.name: tar.extractfile(entry).read() for entry in tar} == objects
    with closing(begin_batch(node, bucket, objects)) as connection:
        response = connection.getresponse()
        site.s3.delete_object(Bucket=bucket, Key=last, VersionId=version)
        assert_cut_short(response)


@pytest.mark.sanitized
def test_batches_are_logged_and_counted(deploy, tmp_path):
    path = tmp_path / "access.log"
    site = deploy(flags=["--access-log", str(path)])
    node, bucket = site.node, site.new_bucket()
    put(site.s3, bucket, "a", b"a")
    served = ask_batch(node, bucket, ["a", "b", "a"], on_error="entry")
    assert refusal(ask_batch(node, bucket, ["a", "b"])) == (404, "NoSuchKey")

    def lines():
        return [json.loads(line) for line in path.read_text().split("\n")[:-1] if "GetBatch" in line]

    wait_until(lambda: len(lines()) == 2, "both are logged")
    first, second = sorted(lines(), key=lambda line: line["status"])
    assert first.items() >= {"items": 3, "error_entries": 1, "bytes_out": len(served.body)}.items()
    assert second.items() >= {"items": 2, "key": "b", "error": "NoSuchKey"}.items()
    seen = samples(node)
    assert (seen["tarn_s3_batch_items_total"], seen["tarn_s3_batch_error_entries_total"]) == (5, 1)
