"""Conditional reads, and conditional writes that are atomic through any node."""

from datetime import timedelta

import pytest

from harness.objects import SIZE_CLASSES, Upload, etag_of, get, head, keys, outcome, payload, put, refused
from harness.waiting import race

pytestmark = pytest.mark.sanitized

OTHER_ETAG = etag_of(b"something else")
RACERS = 16


# Each way to write prepares what it needs, and returns the one call that commits.
def by_put(s3, bucket, key, body):
    return lambda **condition: put(s3, bucket, key, body, **condition)


def by_complete(s3, bucket, key, body):
    upload = Upload(s3, bucket, key)
    upload.send(1, body)
    return upload.complete


def by_copy(s3, bucket, key, body):
    source = "source-" + etag_of(body).strip('"')
    put(s3, bucket, source, body)
    return lambda **condition: s3.copy_object(
        Bucket=bucket, Key=key, CopySource=f"{bucket}/{source}", **condition
    )


every_write = pytest.mark.parametrize("write", [by_put, by_complete, by_copy])


def test_conditional_reads(s3, bucket):
    etag = put(s3, bucket, "key", b"body")["ETag"]
    modified = head(s3, bucket, "key")["LastModified"]
    before = modified - timedelta(seconds=1)
    cases = [
        ({"IfMatch": etag}, 200),
        ({"IfMatch": etag.strip('"')}, 200),
        ({"IfMatch": "*"}, 200),
        ({"IfMatch": f"{OTHER_ETAG}, {etag}"}, 200),
        ({"IfMatch": OTHER_ETAG}, 412),
        ({"IfMatch": OTHER_ETAG, "Range": "bytes=0-1"}, 412),
        ({"IfNoneMatch": etag}, 304),
        ({"IfNoneMatch": "*"}, 304),
        ({"IfNoneMatch": OTHER_ETAG}, 200),
        ({"IfModifiedSince": before}, 200),
        ({"IfModifiedSince": modified}, 304),
        ({"IfUnmodifiedSince": before}, 412),
        ({"IfUnmodifiedSince": modified}, 200),
        ({"IfMatch": etag, "IfUnmodifiedSince": before}, 200),
        ({"IfNoneMatch": etag, "IfModifiedSince": before}, 304),
    ]
    for condition, status in cases:
        for read in (s3.get_object, s3.head_object):
            assert outcome(read, Bucket=bucket, Key="key", **condition) == status, condition


@every_write
def test_create_only(deployment, s3, bucket, write):
    write(s3, bucket, "key", b"first")(IfNoneMatch="*")
    for node in deployment.nodes:
        with refused(412, "PreconditionFailed") as caught:
            write(node.s3, bucket, "key", b"second")(IfNoneMatch="*")
        # s3fs tells the kinds of 412 apart by these two.
        assert caught.value.response["Error"]["Condition"] == "If-None-Match"
        assert "pre-conditions" in caught.value.response["Error"]["Message"]
    assert get(s3, bucket, "key") == b"first"

    s3.delete_object(Bucket=bucket, Key="key")
    write(s3, bucket, "key", b"third")(IfNoneMatch="*")
    assert get(s3, bucket, "key") == b"third"


@every_write
def test_replace_only_what_was_read(deployment, s3, bucket, write):
    with refused(404, "NoSuchKey"):
        write(s3, bucket, "key", b"new")(IfMatch=OTHER_ETAG)
    assert keys(s3, bucket, Prefix="key") == []

    put(s3, bucket, "key", b"start")
    for node in deployment.nodes:
        etag = head(s3, bucket, "key")["ETag"]
        write(node.s3, bucket, "key", node.name.encode())(IfMatch=etag)
        with refused(412, "PreconditionFailed"):
            write(s3, bucket, "key", b"stale")(IfMatch=etag)
        assert get(s3, bucket, "key") == node.name.encode()


def test_conditional_delete(deployment, s3, bucket):
    for node in deployment.nodes:
        etag = put(s3, bucket, "key", b"body")["ETag"]
        with refused(412, "PreconditionFailed"):
            node.s3.delete_object(Bucket=bucket, Key="key", IfMatch=OTHER_ETAG)
        assert get(s3, bucket, "key") == b"body"
        node.s3.delete_object(Bucket=bucket, Key="key", IfMatch=etag)
        assert keys(s3, bucket) == []


def race_writes(deployment, bucket, key, write, size, **condition):
    """Checks that one of the racers, spread over the nodes, wins, and that every node serves its bytes."""
    bodies = [payload(size, seed=f"{key}/{index}") for index in range(RACERS)]
    nodes = deployment.nodes
    commits = [write(nodes[index % len(nodes)].s3, bucket, key, body) for index, body in enumerate(bodies)]
    statuses = race(lambda index: outcome(commits[index], **condition), RACERS)
    assert statuses.count(200) == 1 and set(statuses) <= {200, 409, 412}, statuses
    for node in nodes:
        assert get(node.s3, bucket, key) == bodies[statuses.index(200)]


@pytest.mark.on("node", "cluster")
@pytest.mark.parametrize(("size_class", "rounds"), [("inline", 10), ("copies", 2), ("striped", 1)])
def test_sixteen_create_only_puts_have_one_winner(deployment, bucket, size_class, rounds):
    for number in range(rounds):
        race_writes(deployment, bucket, f"key{number}", by_put, SIZE_CLASSES[size_class], IfNoneMatch="*")


@pytest.mark.parametrize("write", [by_complete, by_copy])
def test_sixteen_create_only_completes_or_copies_have_one_winner(deployment, bucket, write):
    race_writes(deployment, bucket, "key", write, 100, IfNoneMatch="*")


@every_write
def test_sixteen_replacements_of_one_version_have_one_winner(deployment, s3, bucket, write):
    etag = put(s3, bucket, "key", b"start")["ETag"]
    race_writes(deployment, bucket, "key", write, 100, IfMatch=etag)


def test_a_conditional_delete_and_a_conditional_put_never_both_win(deployment, s3, bucket):
    other = deployment.nodes[-1].s3
    for number in range(10):
        where = {"Bucket": bucket, "Key": f"key{number}"}
        etag = s3.put_object(**where, Body=b"old")["ETag"]
        calls = [(s3.delete_object, where), (other.put_object, where | {"Body": b"new"})]
        deleted, written = race(lambda index: outcome(calls[index][0], **calls[index][1], IfMatch=etag), 2)  # noqa: B023
        if written == 200:
            assert deleted in (409, 412)
            assert get(s3, bucket, where["Key"]) == b"new"
        else:
            assert (deleted, outcome(s3.head_object, **where)) == (204, 404)


def test_a_counter_kept_by_if_match_loses_no_increment(deployment, s3, bucket):
    put(s3, bucket, "counter", b"0")
    clients = [node.s3 for node in deployment.nodes]

    def try_increments(index):
        client, won = clients[index % len(clients)], 0
        for _ in range(15):
            old = get(client, bucket, "counter")
            status = outcome(put, client, bucket, "counter", b"%d" % (int(old) + 1), IfMatch=etag_of(old))
            assert status in (200, 409, 412)
            won += status == 200
        return won

    wins = sum(race(try_increments, 4))
    assert int(get(s3, bucket, "counter")) == wins > 0
