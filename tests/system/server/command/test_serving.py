"""A server over its life: stopping, starting again, and the memory that it takes."""

import hashlib
import signal

import pytest

from harness.corpus import Corpus
from harness.objects import MIB, Upload, get, keys, payload
from harness.wire import Reply


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda s: s.name)
def test_objects_and_open_uploads_outlast_a_stop(deploy, stop_signal):
    single = deploy()
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add_every_kind(node.s3, "before", each=1)
    corpus.remove(node.s3, "before/copies0")
    upload = Upload(node.s3, corpus.bucket, "open")
    upload.send(1, payload(MIB))

    node.child.send_signal(stop_signal)
    assert node.wait_exit() == (-signal.SIGKILL if stop_signal == signal.SIGKILL else 0)
    node.start()

    upload.complete()
    corpus.objects["open"] = payload(MIB)
    corpus.add_every_kind(node.s3, "after", each=1)
    corpus.check(node.s3)


def begin_upload(node, bucket, key, size):
    """Returns once the server has taken the request up."""
    connection = node.begin_request(
        "PUT", f"/{bucket}/{key}", {"content-length": size, "expect": "100-continue"}
    )
    assert connection.sock.recv(100).startswith(b"HTTP/1.1 100 ")
    return connection


def test_sigterm_lets_a_running_upload_finish(deploy):
    single = deploy()
    node, bucket, body = single.node, single.new_bucket(), payload(2 * MIB)
    connection = begin_upload(node, bucket, "key", len(body))
    connection.send(body[:MIB])
    node.ask_to_stop()
    connection.send(body[MIB:])
    assert Reply.read(connection.getresponse()).status == 200
    node.wait_stopped()
    connection.close()
    node.start()
    assert get(node.s3, bucket, "key") == body


@pytest.mark.heavy
def test_sigterm_does_not_wait_for_ever_for_idle_or_stalled_clients(deploy):
    single = deploy()
    node, bucket = single.node, single.new_bucket()
    idle = node.connect()
    idle.connect()
    stalled = begin_upload(node, bucket, "key", 2 * MIB)
    stalled.send(payload(MIB))
    node.restart()
    assert keys(node.s3, bucket) == []
    idle.close()
    stalled.close()


def stream_through(node, bucket, key, mebibytes):
    """Writes, copies and reads an object that this process never holds whole."""
    block, md5 = payload(MIB), hashlib.md5()
    connection = node.begin_request("PUT", f"/{bucket}/{key}", {"content-length": mebibytes * MIB})
    for number in range(mebibytes):
        numbered = number.to_bytes(4) + block[4:]
        md5.update(numbered)
        connection.send(numbered)
    assert Reply.read(connection.getresponse()).headers["ETag"] == f'"{md5.hexdigest()}"'
    connection.close()

    node.s3.copy_object(Bucket=bucket, Key=f"{key}-copy", CopySource=f"{bucket}/{key}")
    stream = node.s3.get_object(Bucket=bucket, Key=f"{key}-copy")["Body"]
    for number in range(mebibytes):
        assert stream.read(MIB) == number.to_bytes(4) + block[4:]


@pytest.mark.heavy
@pytest.mark.parametrize("nodes", [1, 4])
def test_memory_does_not_grow_with_object_size(deploy, nodes):
    deployment = deploy(nodes=nodes)
    bucket = deployment.new_bucket()
    stream_through(deployment.node, bucket, "small", 64)
    before = [node.peak_memory_bytes() for node in deployment.nodes]
    stream_through(deployment.node, bucket, "large", 448)
    growth = [node.peak_memory_bytes() - peak for node, peak in zip(deployment.nodes, before, strict=True)]
    # Holding the object would add 384 MiB, and holding one node's shards of it 144 MiB.
    assert max(growth) < 64 * MIB
