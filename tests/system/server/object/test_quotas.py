"""Quotas, and the usage counters that they rest on."""

import json
import re

import pytest

from harness.holdings import history, open_uploads, set_versioning, usage
from harness.objects import KIB, MIB, SIZE_CLASSES, Upload, get, keys, outcome, payload, put, refused
from harness.waiting import race, wait_until
from harness.wire import Reply

pytestmark = pytest.mark.sanitized


def over_quota():
    return refused(403, "QuotaExceeded")


def test_a_lone_writer_is_stopped_exactly_through_any_node(deployment, node, s3, bucket):
    node.tarn("bucket", "set", bucket, "--quota", "1MiB")
    clients = [each.s3 for each in deployment.nodes] * 8
    for number in range(7):
        put(clients[number], bucket, f"{number}", bytes(128 * KIB))
    with over_quota() as caught:
        put(clients[7], bucket, "7", bytes(128 * KIB + 1))
    message = caught.value.response["Error"]["Message"]
    assert re.search(rf"'{bucket}' has a quota of .*1048576 bytes.* holds .*917504 bytes", message)
    put(clients[7], bucket, "7", bytes(128 * KIB))
    with over_quota():
        put(clients[0], bucket, "8", b"x")
    with over_quota():
        s3.copy_object(Bucket=bucket, Key="8", CopySource=f"{bucket}/0")

    put(s3, bucket, "0", payload(128 * KIB))
    with over_quota():
        put(s3, bucket, "0", bytes(128 * KIB + 1))
    assert get(s3, bucket, "0") == payload(128 * KIB)
    clients[1].delete_object(Bucket=bucket, Key="1")
    clients[2].copy_object(Bucket=bucket, Key="8", CopySource=f"{bucket}/0")

    node.tarn("bucket", "set", bucket, "--quota", "none")
    put(clients[3], bucket, "9", b"x")


def test_the_refusal_comes_before_the_body_and_is_not_retried(node, bucket):
    node.tarn("bucket", "set", bucket, "--quota", "1KiB")
    upload = Upload(node.s3, bucket, "big")
    for query in ("", f"?partNumber=1&uploadId={upload.id}"):
        headers = {"content-length": 1024 * MIB, "expect": "100-continue"}
        connection = node.begin_request("PUT", f"/{bucket}/big{query}", headers)
        assert Reply.read(connection.getresponse()).code == "QuotaExceeded"
        connection.close()
    with over_quota() as caught:
        put(node.client(retries={"mode": "standard", "total_max_attempts": 5}), bucket, "big", bytes(2 * KIB))
    assert caught.value.response["ResponseMetadata"]["RetryAttempts"] == 0
    with pytest.raises(OSError, match="has a quota of 1 KiB"):
        node.s3fs().pipe(f"{bucket}/big", bytes(2 * KIB))


def test_a_quota_that_is_set_during_an_upload_stops_it_at_the_commit(deployment, node, s3, bucket):
    headers = {"content-length": MIB, "expect": "100-continue"}
    connection = deployment.nodes[-1].begin_request("PUT", f"/{bucket}/slow", headers)
    assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
    node.tarn("bucket", "set", bucket, "--quota", "1KiB")
    connection.send(bytes(MIB))
    assert Reply.read(connection.getresponse()).code == "QuotaExceeded"
    connection.close()
    assert keys(s3, bucket) == []


def test_parts_count_once_and_an_abort_frees_them_at_once(node, s3, bucket):
    node.tarn("bucket", "set", bucket, "--quota", "1000")
    waiting = Upload(s3, bucket, "waiting")
    waiting.send(1, bytes(100))
    aborted = Upload(s3, bucket, "aborted")
    for number in range(1, 31):
        aborted.send(number, bytes(30))
    aborted.send(30, bytes(30))
    with over_quota():
        aborted.send(31, b"x")
    aborted.abort()

    done = Upload(s3, bucket, "done")
    done.send(1, bytes(600))
    done.complete()
    put(s3, bucket, "rest", bytes(300))
    with over_quota():
        waiting.copy(2, f"{bucket}/rest")
    waiting.complete()


def test_old_versions_count_and_deleting_is_never_refused(node, s3, bucket):
    set_versioning(s3, bucket)
    node.tarn("bucket", "set", bucket, "--quota-objects", "3")
    upload = Upload(s3, bucket, "parts")
    upload.send(1, b"part")
    first = put(s3, bucket, "key", b"1")["VersionId"]
    put(s3, bucket, "key", b"2")
    put(s3, bucket, "key", b"3")
    s3.delete_object(Bucket=bucket, Key="key")
    with over_quota() as caught:
        put(s3, bucket, "key")
    assert "quota of 3 objects and holds 3" in caught.value.response["Error"]["Message"]
    with over_quota():
        s3.copy_object(Bucket=bucket, Key="key", CopySource=f"{bucket}/key?versionId={first}")
    with over_quota():
        Upload(s3, bucket, "more")
    with over_quota():
        upload.complete()

    s3.delete_object(Bucket=bucket, Key="key", VersionId=first)
    upload.complete()
    assert get(s3, bucket, "parts") == b"part"


def test_concurrent_writers_overshoot_by_one_write_each_at_most(deployment, node, bucket):
    writers, size, room = 8, 20 * KIB, 20
    node.tarn("bucket", "set", bucket, "--quota", str(room * size))

    def write_until_refused(writer):
        s3 = deployment.nodes[writer % len(deployment.nodes)].s3
        for turn in range(room + 1):
            if (status := outcome(put, s3, bucket, f"{writer}/{turn}", bytes(size))) != 200:
                return status

    assert race(write_until_refused, writers) == [403] * writers
    assert room <= len(keys(node.s3, bucket)) <= room + writers - 1


def test_the_commands_show_quotas_and_refuse_doubtful_ones(node, s3, bucket):
    put(s3, bucket, "key", bytes(2 * KIB))
    shown = node.tarn("bucket", "set", bucket, "--quota", "2TiB", "--quota-objects", "5000000").stdout
    assert "Quota:       2 TiB, 5000000 objects" in shown and "Live:        2 KiB in 1 objects" in shown
    put(s3, bucket, "far from the limit")
    for flag, value in [
        ("--quota", "0"),
        ("--quota", "much"),
        ("--quota-objects", "-1"),
        ("--lifecycle-day", "25h"),
    ]:
        assert node.tarn("bucket", "set", bucket, f"{flag}={value}", check=False).returncode != 0

    listed = {
        each["name"]: each for each in json.loads(node.tarn("bucket", "list", "--json").stdout)["buckets"]
    }
    assert list(listed) == [each["Name"] for each in s3.list_buckets()["Buckets"]]
    assert (listed[bucket]["quota_bytes"], listed[bucket]["usage"]) == (2 << 40, usage(node, bucket))
    assert re.search(rf"{bucket} .* 2 KiB +2 .*2 TiB, 5000000 objects", node.tarn("bucket", "list").stdout)


class Model:
    """A bucket's versions and uploads, changed at random along with the real one."""

    def __init__(self, bucket, rng):
        self.bucket, self.rng = bucket, rng
        self.versioning = None
        self.versions = {}  # By key: (id, size or None for a marker), oldest first.
        self.uploads = []

    def push(self, key, reply, size):
        version = reply.get("VersionId", "null")
        older = [each for each in self.versions.get(key, []) if each[0] != version]
        self.versions[key] = [*older, (version, size)]

    def step(self, s3):
        rng, key = self.rng, f"key-{self.rng.randrange(6)}"
        where, size = {"Bucket": self.bucket, "Key": key}, rng.randrange(rng.choice([*SIZE_CLASSES.values()]))
        action = rng.choice(["put", "put", "delete", "drop", "begin", "part", "complete", "abort"])
        if action == "put":
            self.push(key, s3.put_object(**where, Body=bytes(size)), size)
        elif action == "delete":
            self.push(key, s3.delete_object(**where), None)
            if not self.versioning:
                del self.versions[key]
        elif action == "drop" and self.versions.get(key):
            versions = self.versions[key]
            s3.delete_object(**where, VersionId=versions.pop(rng.randrange(len(versions)))[0])
        elif action == "begin" or not self.uploads:
            self.uploads.append([Upload(s3, self.bucket, key), size])
            self.uploads[-1][0].send(1, bytes(size))
        elif action == "part":
            self.uploads[0][0].send(1, bytes(size), via=s3)
            self.uploads[0][1] = size
        elif action == "complete":
            upload, size = self.uploads.pop(0)
            self.push(upload.where["Key"], upload.complete(via=s3), size)
        elif action == "abort":
            s3.abort_multipart_upload(**self.uploads.pop(0)[0].where)

    def usage(self):
        live = [size for each in self.versions.values() for _, size in each[-1:] if size is not None]
        old = [size for each in self.versions.values() for _, size in each[:-1] if size is not None]
        return {
            "live_objects": len(live),
            "live_bytes": sum(live),
            "noncurrent_objects": len(old),
            "noncurrent_bytes": sum(old),
            "uploads": len(self.uploads),
            "upload_bytes": sum(size for _, size in self.uploads),
        }


@pytest.mark.heavy
def test_the_counters_follow_a_model_through_restarts_and_a_node_s_absence(deploy, rng):
    site = deploy(nodes=3, drives=2, flags=["--profile", "4+2"])
    model = Model(site.new_bucket(), rng)

    def work_and_check(versioning):
        if versioning:
            set_versioning(site.s3, model.bucket, versioning)
            model.versioning = versioning
        for _ in range(40):
            model.step(rng.choice(site.live_nodes).s3)
        for node in site.live_nodes:
            wait_until(
                lambda n=node: model.usage().items() <= usage(n, model.bucket).items(), "the counts agree"
            )

    work_and_check(None)
    site.nodes[0].kill()
    work_and_check("Enabled")
    site.start()
    work_and_check("Suspended")
    site.stop_nodes()
    site.start()
    site.nodes[1].kill()
    work_and_check("Enabled")

    s3 = site.s3
    for key, version in history(s3, model.bucket):
        s3.delete_object(Bucket=model.bucket, Key=key, VersionId=version)
    for upload, _ in model.uploads:
        s3.abort_multipart_upload(**upload.where)
    assert open_uploads(s3, model.bucket) == []
    wait_until(lambda: not any(usage(site.node, model.bucket).values()), "every counter is 0")


def test_raw_space_takes_in_the_parity(node, s3, bucket):
    put(s3, bucket, "key", bytes(8 * MIB))
    assert 12 * MIB <= usage(node, bucket)["raw_bytes"] < 12.1 * MIB
