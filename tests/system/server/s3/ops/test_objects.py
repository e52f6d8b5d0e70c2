"""PUT, GET, HEAD and DELETE of single objects, their keys and their metadata."""

import socket
from datetime import UTC, datetime, timedelta

import pytest

from harness.environment import DOMAIN
from harness.objects import KIB, MIB, SIZE_CLASSES, etag_of, get, head, keys, payload, put, refused, status_of
from harness.wire import target_of

pytestmark = pytest.mark.sanitized

STORED_HEADERS = {
    "ContentType": "text/csv; charset=utf-8",
    "CacheControl": "max-age=60",
    "ContentDisposition": 'attachment; filename="a b.csv"',
    "ContentEncoding": "gzip",
    "ContentLanguage": "de",
}

AWKWARD_KEYS = {
    "escapes": [
        "a+b",
        "a b",
        "100%.csv",
        "a%20b",
        "a%2Bb",
        "a%2Fb",
        "a/b",
        "%",
        "%zz",
        "a%00b",
        "+",
        " ",
        "a ",
    ],
    "url": ["a?b", "a#b", "a&b=c", "a;b", "a:b@c", "a\\b", "a~b", "a*b", "a,b", "$a", "a=", "?uploads"],
    "xml": ["<a>", "a&amp;b", "]]>", 'a"b', "a'b", "a\tb", "a\nb", "a\rb", "<!--"],
    "unicode": ["\u00e9", "e\u0301", "日本語/データ", "\U0001f600", "\uff5e", "A", "a"],
    "paths": ["/a", "a//b", "a/b", "a/b/", ".", "..", "a/../b", "b", "a/./b", "./a", "a", "a/", "/", "//"],
    "outside": ["../../escaped", "../drive1/escaped", "-/health/live"],
    "long": ["k" * 1024, "k" * 1023, "d/" * 512, "\u00e9" * 512, "s" * 300 + "/t"],
}


@pytest.mark.on("node", "cluster")
def test_sizes_around_each_class_boundary_read_back(s3, bucket):
    for size in [0, 1, *(edge + step for edge in (16 * KIB, 256 * KIB, MIB) for step in (-1, 0, 1))]:
        body = payload(size)
        assert put(s3, bucket, str(size), body)["ETag"] == etag_of(body)
        reply = s3.get_object(Bucket=bucket, Key=str(size))
        assert reply["Body"].read() == body
        assert (reply["ContentLength"], reply["ETag"]) == (size, etag_of(body))


@pytest.mark.on("cluster")
def test_each_write_is_at_once_seen_through_every_node(deployment, bucket):
    for turn, size in enumerate([*SIZE_CLASSES.values(), 0, 5]):
        body = payload(size)
        put(deployment.nodes[turn % 4].s3, bucket, "key", body)
        for node in deployment.nodes:
            listed = node.s3.list_objects_v2(Bucket=bucket)["Contents"]
            assert [(entry["Size"], entry["ETag"]) for entry in listed] == [(size, etag_of(body))]
            assert get(node.s3, bucket, "key") == body

    deployment.nodes[2].s3.delete_object(Bucket=bucket, Key="key")
    for node in deployment.nodes:
        assert keys(node.s3, bucket) == []
        with refused(404, "NoSuchKey"):
            get(node.s3, bucket, "key")


def test_headers_and_metadata_come_back_and_an_overwrite_drops_them(s3, bucket):
    metadata = {"epoch": "7", "note": "two  spaces, <b> & %20", "mtime": "1700000000.5"}
    put(s3, bucket, "key", b"body", Metadata=metadata, **STORED_HEADERS)
    for reply in (head(s3, bucket, "key"), s3.get_object(Bucket=bucket, Key="key")):
        assert {name: reply[name] for name in STORED_HEADERS} == STORED_HEADERS
        assert reply["Metadata"] == metadata
        assert reply["AcceptRanges"] == "bytes"
        assert abs(reply["LastModified"] - datetime.now(UTC)) < timedelta(minutes=10)

    put(s3, bucket, "key", b"plain")
    reply = head(s3, bucket, "key")
    assert reply["Metadata"] == {}
    assert "CacheControl" not in reply
    assert reply["ContentType"].endswith("/octet-stream")


def test_metadata_names_are_lowercased_and_limited_in_size(s3, bucket):
    put(s3, bucket, "key", Metadata={"MixedCase": "Value", "large": "x" * 1900})
    assert head(s3, bucket, "key")["Metadata"] == {"mixedcase": "Value", "large": "x" * 1900}
    with refused(400, "MetadataTooLarge"):
        put(s3, bucket, "key", Metadata={"large": "x" * 2100})


def test_response_overrides_change_only_that_reply(s3, bucket):
    put(s3, bucket, "key", b"body", ContentType="text/plain")
    overrides = {f"Response{name}": value for name, value in STORED_HEADERS.items()}
    reply = s3.get_object(Bucket=bucket, Key="key", **overrides)
    assert {name: reply[name] for name in STORED_HEADERS} == STORED_HEADERS
    assert head(s3, bucket, "key")["ContentType"] == "text/plain"


def test_a_response_override_cannot_add_a_header(node, s3, bucket):
    put(s3, bucket, "key", b"body")
    reply = node.request("GET", f"/{bucket}/key?response-content-type=a%0D%0AX-Added%3A%201")
    assert reply.status in (200, 400)
    assert "X-Added" not in reply.headers


@pytest.mark.parametrize("kind", AWKWARD_KEYS)
def test_awkward_keys_are_distinct_and_literal(deployment, node, s3, bucket, kind):
    names = sorted(AWKWARD_KEYS[kind])
    for name in names:
        put(s3, bucket, name, name.encode())
    assert [get(s3, bucket, name).decode() for name in names] == names
    assert not list(deployment.folder.parent.rglob("escaped"))

    # boto3 asks for encoding-type=url. Pages of two send each kind of key back as a marker.
    assert keys(s3, bucket, PaginationConfig={"PageSize": 2}) == names
    pages = s3.get_paginator("list_objects").paginate(Bucket=bucket, PaginationConfig={"PageSize": 2})
    assert [entry["Key"] for page in pages for entry in page["Contents"]] == names
    for query in ("", "list-type=2", "versions"):
        assert node.request("GET", target_of(bucket, query=query)).texts("Key") == names

    for name in names:
        s3.copy_object(Bucket=bucket, Key="copy", CopySource={"Bucket": bucket, "Key": name})
        assert get(s3, bucket, "copy").decode() == name

    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": name} for name in names]})
    assert sorted(entry["Key"] for entry in reply["Deleted"]) == names
    assert keys(s3, bucket) == ["copy"]


@pytest.mark.parametrize("key", ["k" * 1025, "\u00e9" * 513], ids=["ascii", "two-byte"])
def test_a_key_over_1024_bytes_is_refused(s3, bucket, key):
    with refused(400, "KeyTooLongError"):
        put(s3, bucket, key)
    assert keys(s3, bucket) == []


def test_a_missing_key_is_404_but_may_be_deleted(node, s3, bucket):
    key = "<missing> & gone"
    with refused(404):
        head(s3, bucket, key)
    reply = node.request("GET", target_of(bucket, key))
    assert (reply.status, reply.code) == (404, "NoSuchKey")
    assert reply.texts("RequestId") == [reply.headers["x-amz-request-id"]]
    assert status_of(s3.delete_object(Bucket=bucket, Key=key)) == 204


@pytest.mark.parametrize("algorithm", ["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"])
def test_bulk_delete_needs_no_content_md5(s3, bucket, algorithm):
    for key in ("a", "b", "kept"):
        put(s3, bucket, key)
    objects = [{"Key": key} for key in ("a", "b", "never/was")]
    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": objects}, ChecksumAlgorithm=algorithm)
    assert sorted(entry["Key"] for entry in reply["Deleted"]) == ["a", "b", "never/was"]
    assert "Errors" not in reply
    assert keys(s3, bucket) == ["kept"]


def test_bulk_delete_with_a_wrong_checksum_deletes_nothing(node, s3, bucket):
    put(s3, bucket, "key")
    body = b"<Delete><Object><Key>key</Key></Object></Delete>"
    for headers in ({"x-amz-checksum-crc32": "AAAAAA=="}, {"content-md5": "A" * 22 + "=="}):
        reply = node.request("POST", f"/{bucket}?delete", headers, body)
        assert (reply.status, reply.code) == (400, "BadDigest")
    assert keys(s3, bucket) == ["key"]


def test_bulk_delete_takes_a_thousand_keys_and_no_more(s3, bucket):
    objects = [{"Key": f"key{number}"} for number in range(1001)]
    put(s3, bucket, "key999")
    with refused(400, "MalformedXML"):
        s3.delete_objects(Bucket=bucket, Delete={"Objects": objects})
    assert keys(s3, bucket) == ["key999"]

    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": objects[:1000], "Quiet": True})
    assert "Deleted" not in reply and "Errors" not in reply
    assert keys(s3, bucket) == []


@pytest.mark.on("node", "tls_node")
def test_virtual_host_addressing_reaches_the_same_objects(node, s3, bucket, monkeypatch):
    hosts = set()
    resolve = socket.getaddrinfo

    def resolve_to_loopback(host, *arguments, **options):
        hosts.add(host)
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_to_loopback)
    virtual = node.client(url=node.url.replace("127.0.0.1", DOMAIN), s3={"addressing_style": "virtual"})
    names = ["-/health/live", "/slash", f"{bucket}/key"]
    for name in names:
        put(virtual, bucket, name, name.encode())
        assert get(virtual, bucket, name) == name.encode()
    assert keys(virtual, bucket) == names
    assert hosts == {f"{bucket}.{DOMAIN}"}

    assert keys(s3, bucket) == names
    assert bucket in [entry["Name"] for entry in virtual.list_buckets()["Buckets"]]
