"""What happens on a connection: trailers, Expect, uploads that break off, and malformed requests."""

import hashlib
import socket
import zlib
from base64 import b64encode
from contextlib import suppress

import pytest

from harness.objects import MIB, SIZE_CLASSES, Upload, get, head, keys, payload, put, refused
from harness.wire import Reply

pytestmark = pytest.mark.sanitized


def put_with_trailer(node, target, body, crc):
    chunks = [body[start : start + 65536] for start in range(0, len(body), 65536)]
    encoded = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)
    encoded += b"0\r\nx-amz-checksum-crc32:%s\r\n\r\n" % b64encode(crc.to_bytes(4))
    headers = {
        "content-encoding": "aws-chunked",
        "x-amz-content-sha256": "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
        "x-amz-decoded-content-length": len(body),
        "x-amz-trailer": "x-amz-checksum-crc32",
    }
    return node.request("PUT", target, headers, encoded)


@pytest.mark.on("tls_node")
@pytest.mark.parametrize("size", [0, 12, *SIZE_CLASSES.values()])
def test_a_trailer_is_checked_and_never_stored(node, s3, bucket, size):
    body = payload(size)
    assert put_with_trailer(node, f"/{bucket}/key", body, zlib.crc32(body)).status == 200

    other, upload = payload(size, "other"), Upload(s3, bucket, "key")
    for target in ("key", "new", f"key?partNumber=1&uploadId={upload.id}"):
        reply = put_with_trailer(node, f"/{bucket}/{target}", other, zlib.crc32(other) ^ 1)
        assert (reply.status, reply.code) == (400, "BadDigest")
    assert get(s3, bucket, "key") == body
    assert keys(s3, bucket) == ["key"]
    assert "Parts" not in s3.list_parts(**upload.where)


@pytest.mark.on("node", "tls_node")
def test_empty_puts_with_expect_do_not_stall_the_connection(node, s3, bucket):
    connection, bodies = node.connect(), [b"", b"after an empty one", b"", b"", b"last"]
    connection.connect()
    opened = connection.sock
    for number, body in enumerate(bodies):
        headers = {"content-length": len(body), "expect": "100-continue"}
        node.begin_request("PUT", f"/{bucket}/{number}", headers, connection)
        # botocore waits for this line, and misreads the next reply if it does not come.
        interim = b""
        while not interim.endswith(b"\r\n\r\n"):
            interim += connection.sock.recv(1) or pytest.fail("the server hung up")
        assert interim.startswith(b"HTTP/1.1 100 ") or not body
        if interim.startswith(b"HTTP/1.1 100 "):
            connection.send(body)
            assert Reply.read(connection.getresponse()).status == 200
            assert connection.sock is opened
        else:
            assert interim.startswith(b"HTTP/1.1 200 ") and b"connection: close" in interim.lower()
            connection = node.connect()
            connection.connect()
            opened = connection.sock
    connection.close()
    assert [get(s3, bucket, str(number)) for number in range(len(bodies))] == bodies

    for body in bodies:
        put(s3, bucket, "boto3", body)
        assert get(s3, bucket, "boto3") == body


def test_a_doomed_upload_is_refused_before_its_body(node):
    headers = {"content-length": 100 * MIB, "expect": "100-continue"}
    connection = node.begin_request("PUT", "/no-such-bucket/key", headers)
    assert connection.sock.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 404"
    assert Reply.read(connection.getresponse()).code == "NoSuchBucket"
    connection.close()


def test_replies_without_a_body_leave_the_connection_usable(node, s3, bucket):
    etag = put(s3, bucket, "key", b"body")["ETag"]
    steps = [
        ("HEAD", "key", {}, 200),
        ("GET", "key", {"if-none-match": etag}, 304),
        ("HEAD", "missing", {}, 404),
        ("DELETE", "missing", {}, 204),
        ("GET", "missing", {}, 404),
        ("GET", "key", {}, 200),
    ]
    connection = node.connect()
    for method, key, headers, status in steps:
        reply = Reply.read(node.begin_request(method, f"/{bucket}/{key}", headers, connection).getresponse())
        assert reply.status == status and connection.sock, (method, key)
    assert reply.body == b"body"
    connection.close()


@pytest.mark.parametrize("size", [*SIZE_CLASSES.values(), 9 * MIB])
def test_an_upload_that_breaks_off_leaves_the_old_object(node, s3, bucket, size):
    put(s3, bucket, "key", b"old")
    for key, sent in (("key", size // 2), ("key", size - 1), ("new", size - 1)):
        connection = node.begin_request("PUT", f"/{bucket}/{key}", {"content-length": size})
        connection.send(payload(size)[:sent])
        assert get(s3, bucket, "key") == b"old"
        connection.sock.shutdown(socket.SHUT_WR)
        with connection.sock.makefile("rb") as rest:
            assert not rest.read().startswith(b"HTTP/1.1 2")  # Returns when the server is done with it.
        connection.close()
    assert get(s3, bucket, "key") == b"old"
    assert keys(s3, bucket) == ["key"]


@pytest.mark.parametrize("size", SIZE_CLASSES.values(), ids=SIZE_CLASSES)
def test_a_body_that_does_not_match_its_md5_leaves_the_old_object(s3, bucket, size):
    body = payload(size)
    md5 = b64encode(hashlib.md5(body).digest()).decode()
    etag = put(s3, bucket, "key", body, ContentMD5=md5)["ETag"]
    with refused(400, "BadDigest"):
        put(s3, bucket, "key", payload(size, "other"), ContentMD5=md5)
    with refused(400, "InvalidDigest"):
        put(s3, bucket, "key", b"other", ContentMD5="not base64")
    assert head(s3, bucket, "key")["ETag"] == etag


def test_a_running_read_keeps_its_version_when_the_key_is_replaced(s3, bucket):
    body = payload(20 * MIB)
    put(s3, bucket, "key", body)
    stream = s3.get_object(Bucket=bucket, Key="key")["Body"]
    start = stream.read(1000)
    put(s3, bucket, "key", b"newer")
    assert start + stream.read() == body


def test_a_reader_that_hangs_up_harms_nobody(node, s3, bucket):
    body = payload(20 * MIB)
    put(s3, bucket, "key", body)
    for _ in range(5):
        connection = node.begin_request("GET", f"/{bucket}/key", {})
        with connection.getresponse() as response:
            assert response.read(10) == body[:10]
        connection.close()
    assert get(s3, bucket, "key") == body


MALFORMED_XML = {
    "empty": b"",
    "text": b"not xml",
    "unclosed": b"<Delete><Object><Key>key</Key></Object>",
    "wrong-root": b"<Other><Object><Key>key</Key></Object></Other>",
    "entity": b'<!DOCTYPE Delete [<!ENTITY k "key">]><Delete><Object><Key>&k;</Key></Object></Delete>',
    "deep": b"<Delete>" + b"<a>" * 5000 + b"</a>" * 5000 + b"</Delete>",
    "not-utf-8": b"<Delete><Object><Key>\xff</Key></Object></Delete>",
}


@pytest.mark.parametrize("body", MALFORMED_XML.values(), ids=MALFORMED_XML)
def test_malformed_xml_is_refused_by_every_call_that_takes_xml(node, s3, bucket, body):
    put(s3, bucket, "key", b"old")
    upload = Upload(s3, bucket, "key")
    headers = {"content-md5": b64encode(hashlib.md5(body).digest()).decode()}
    for method, target in [
        ("POST", "?delete"),
        ("PUT", "/key?tagging"),
        ("POST", f"/key?uploadId={upload.id}"),
    ]:
        reply = node.request(method, f"/{bucket}{target}", headers, body)
        assert reply.status == 400 and (reply.code == "MalformedXML" or not body), target
    assert get(s3, bucket, "key") == b"old"


def test_oversized_xml_is_refused_unread(node, bucket):
    headers = {"content-length": 1024 * MIB, "expect": "100-continue", "content-md5": "A" * 22 + "=="}
    connection = node.begin_request("POST", f"/{bucket}?delete", headers)
    assert connection.getresponse().status in (400, 413)
    connection.close()


def test_oversized_headers_are_refused(node, s3, bucket):
    # The refusal closes a socket with unread input, so a reset can overtake it.
    with suppress(ConnectionError):
        assert node.request("PUT", f"/{bucket}/key", {"x-filler": "x" * 70_000}).status in (400, 413, 431)
    assert keys(s3, bucket) == []
