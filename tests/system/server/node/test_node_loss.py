"""Four nodes of three drives at 8+4, losing nodes, drives and etcd."""

from xml.etree import ElementTree

import pytest

from harness.corpus import Corpus
from harness.deployment import empty_folder, new_bucket_name
from harness.objects import SIZE_CLASSES, Upload, etag_of, get, keys, outcome, payload, put, refused
from harness.waiting import wait_until
from harness.workloads import Checkpoint, Shard, Table


@pytest.fixture
def cluster(deploy):
    return deploy(nodes=4, flags=["--profile", "8+4"])


@pytest.fixture
def corpus(cluster):
    corpus = Corpus(cluster.new_bucket())
    corpus.add_every_kind(cluster.s3, "before")
    return corpus


# Without --meta the first drive holds the node's store too, and a node and a store are two of three votes.
@pytest.mark.parametrize(
    ("meta", "drive", "tls"), [(0, 1, False), pytest.param(1, 0, True, marks=pytest.mark.heavy)]
)
def test_everything_reads_back_without_a_node_and_one_more_drive(deploy, tmp_path, meta, drive, tls):
    cluster = deploy(nodes=4, meta=meta, tls=tls, flags=["--profile", "8+4"])
    killed, damaged, *healthy = cluster.nodes
    corpus = Corpus(cluster.new_bucket())
    corpus.add_every_kind(killed.s3, "before", each=6)
    bucket = cluster.new_bucket()
    workloads = [Checkpoint(bucket, tmp_path), Shard(bucket), Table(bucket)]
    for workload in workloads:
        workload.write(killed)

    killed.kill()
    empty_folder(damaged.drives[drive])
    corpus.check(healthy[0].s3)

    damaged.restart()  # Until now it could read the deleted files that it had open.
    for node, workload in zip(cluster.live_nodes, workloads, strict=True):
        corpus.check(node.s3)
        workload.check(node)
    assert list(damaged.drives[drive].iterdir()) == []


def test_writes_go_on_without_a_node_and_it_serves_them_on_its_return(cluster, corpus):
    first, second, third, absent = cluster.nodes
    upload = Upload(absent.s3, corpus.bucket, "interrupted")
    upload.send(1, payload(SIZE_CLASSES["striped"]))

    absent.kill()
    corpus.add_every_kind(first.s3, "during")
    corpus.add(second.s3, "before/striped0", 77)
    corpus.remove(second.s3, "before/inline0")
    upload.complete(via=second.s3)
    corpus.objects["interrupted"] = payload(SIZE_CLASSES["striped"])
    other_bucket = cluster.new_bucket()
    corpus.check(third.s3)

    cluster.start()
    corpus.check(absent.s3)
    assert keys(absent.s3, other_bucket) == []


def test_a_frozen_node_stops_neither_reads_nor_writes(cluster, corpus):
    first, second, _, frozen = cluster.nodes
    frozen.freeze()
    for name, size in SIZE_CLASSES.items():
        corpus.add(first.s3, f"before/{name}0", size + 100)
    corpus.check(second.s3)
    frozen.thaw()
    corpus.check(frozen.s3)


def test_a_complete_that_has_to_wait_keeps_its_connection_alive(cluster):
    node, bucket = cluster.node, cluster.new_bucket()
    upload = Upload(node.s3, bucket, "key")
    part = f"<Part><PartNumber>1</PartNumber><ETag>{upload.send(1, b'part')['ETag']}</ETag></Part>"
    request = f"<CompleteMultipartUpload>{part}</CompleteMultipartUpload>".encode()
    for other in cluster.nodes[1:]:
        other.freeze()
    connection = node.begin_request(
        "POST", f"/{bucket}/key?uploadId={upload.id}", {"content-length": len(request)}
    )
    connection.send(request)
    response = connection.getresponse()
    # botocore takes padding before the declaration for a failure.
    assert (response.status, response.read(5)) == (200, b"<?xml")
    for other in cluster.nodes[1:]:
        other.thaw()
    ElementTree.fromstring(b"<?xml" + response.read())
    connection.close()

    # The call may have run out of time, and then the client's retry finishes the job.
    wait_until(lambda: outcome(upload.complete) == 200, "the upload completes")
    assert get(node.s3, bucket, "key") == b"part"


def test_reads_writes_and_restarts_go_on_without_etcd(cluster, corpus):
    cluster.etcd.stop()
    corpus.add_every_kind(cluster.nodes[1].s3, "during")
    corpus.remove(cluster.nodes[2].s3, "before/copies0")
    cluster.nodes[3].restart()
    corpus.check(cluster.nodes[3].s3)

    name = new_bucket_name()
    with refused(503):
        cluster.s3.create_bucket(Bucket=name)
    cluster.etcd.start()
    cluster.s3.create_bucket(Bucket=name)
    put(cluster.nodes[3].s3, name, "key")


def test_acknowledged_writes_survive_killing_every_process(cluster, corpus):
    corpus.remove(cluster.s3, "before/inline0")
    for process in cluster.processes:
        process.kill()
    cluster.start()
    corpus.check(cluster.nodes[2].s3)


def test_without_a_quorum_a_conditional_put_is_503_and_changes_nothing(cluster):
    bucket, survivor = cluster.new_bucket(), cluster.nodes[0]
    etag = put(survivor.s3, bucket, "key", b"old")["ETag"]
    for node in cluster.nodes[1:]:
        node.kill()

    for condition in ({"IfMatch": etag}, {"IfMatch": etag_of(b"other")}, {"IfNoneMatch": "*"}):
        assert outcome(put, survivor.s3, bucket, "key", b"new", **condition) == 503, condition
    assert outcome(put, survivor.s3, bucket, "absent", b"new", IfNoneMatch="*") == 503
    assert outcome(survivor.s3.delete_object, Bucket=bucket, Key="key", IfMatch=etag) == 503
    # Not knowing must never look like "not there".
    assert outcome(survivor.s3.head_object, Bucket=bucket, Key="absent") == 503
    assert outcome(survivor.s3.list_objects_v2, Bucket=bucket) == 503
    assert survivor.health("live") == 200

    cluster.start()
    for node in cluster.nodes:
        assert keys(node.s3, bucket) == ["key"]
        assert get(node.s3, bucket, "key") == b"old"
