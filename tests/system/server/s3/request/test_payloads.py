"""Every way to send a body, and bodies that break the promises of their headers."""

import base64
import hashlib
import http.client
import zlib
from contextlib import closing

import pytest

from harness.objects import KIB, MIB, etag_of, get, head, payload, put
from harness.wire import Reply, Signer, refusal

pytestmark = pytest.mark.sanitized

SIGNED = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
SIGNED_TRAILER = f"{SIGNED}-TRAILER"
UNSIGNED_TRAILER = "STREAMING-UNSIGNED-PAYLOAD-TRAILER"
MODES = [SIGNED, SIGNED_TRAILER, UNSIGNED_TRAILER]
DATA = b"0123456789" * 2000


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def aws_chunked(node, target, data, mode, chunk_size=8 * KIB, **headers):
    """The signed headers and the framed body of a PUT."""
    signer = Signer()
    headers = {
        "x-amz-content-sha256": mode,
        "x-amz-decoded-content-length": len(data),
        **({} if mode == SIGNED else {"x-amz-trailer": "x-amz-checksum-crc32"}),
        **{name.replace("_", "-"): value for name, value in headers.items()},
    }
    headers = {name: value for name, value in headers.items() if value is not None}
    headers = node.signed_headers("PUT", target, headers, signer=signer)
    signature = headers["authorization"][-64:]

    body = bytearray()
    for chunk in [*pieces(data, chunk_size), b""]:
        signature = signer.sign("AWS4-HMAC-SHA256-PAYLOAD", signature, sha256(b""), sha256(chunk))
        extension = "" if mode == UNSIGNED_TRAILER else f";chunk-signature={signature}"
        body += f"{len(chunk):x}{extension}\r\n".encode() + (chunk and chunk + b"\r\n")
    trailer = f"x-amz-checksum-crc32:{crc32(data)}"
    if mode != SIGNED:
        body += f"{trailer}\r\n".encode()
    if mode == SIGNED_TRAILER:
        signature = signer.sign("AWS4-HMAC-SHA256-TRAILER", signature, sha256(f"{trailer}\n".encode()))
        body += f"x-amz-trailer-signature:{signature}\r\n".encode()
    return headers, bytes(body + b"\r\n")


@pytest.fixture
def target(s3, bucket):
    """An object that must be as it was when the test ends."""
    put(s3, bucket, "key", b"old")
    yield f"/{bucket}/key"
    assert get(s3, bucket, "key") == b"old"


@pytest.mark.on("node", "tls_node")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [0, 12, MIB + 1])
def test_chunks_arrive_whole_however_they_are_framed(node, s3, bucket, rng, mode, size):
    data = payload(size)
    for key in ("sized", "nested"):
        chunk_size = rng.randint(1, 1 + size // 3)
        headers, body = aws_chunked(node, f"/{bucket}/{key}", data, mode, chunk_size)
        if key == "nested":  # http.client sends each item as an HTTP chunk.
            body = iter(pieces(body, rng.randint(1 + size // 500, 2 + size // 5)))
        reply = node.request("PUT", f"/{bucket}/{key}", headers, body, signed=False)
        assert (reply.status, reply.headers["ETag"]) == (200, etag_of(data))
        assert mode == SIGNED or reply.headers["x-amz-checksum-crc32"] == crc32(data)
        assert get(s3, bucket, key) == data


@pytest.mark.parametrize(("sent", "stored"), [("aws-chunked", None), ("gzip, aws-chunked", "gzip")])
def test_the_framing_is_not_stored_as_an_encoding(node, s3, bucket, sent, stored):
    headers, body = aws_chunked(node, f"/{bucket}/key", DATA, UNSIGNED_TRAILER, content_encoding=sent)
    assert node.request("PUT", f"/{bucket}/key", headers, body, signed=False).status == 200
    assert head(s3, bucket, "key").get("ContentEncoding") == stored


@pytest.mark.on("node", "tls_node")
@pytest.mark.parametrize(
    ("mode", "old", "new", "expected"),
    [
        (SIGNED, b"0123456789", b"0123456780", (403, "SignatureDoesNotMatch")),
        (SIGNED, b";chunk-signature=", b";chunk-signature=0", (400, "InvalidRequest")),
        (SIGNED_TRAILER, crc32(DATA).encode(), b"AAAAAA==", (403, "SignatureDoesNotMatch")),
        (SIGNED_TRAILER, b"x-amz-trailer-signature", b"x-amz-other", (400, "MalformedTrailerError")),
        (UNSIGNED_TRAILER, b"0123456789", b"0123456780", (400, "BadDigest")),
        (UNSIGNED_TRAILER, crc32(DATA).encode(), b"not base64", (400, "InvalidRequest")),
        (UNSIGNED_TRAILER, b"crc32:", b"crc32c:", (400, "MalformedTrailerError")),
        (
            UNSIGNED_TRAILER,
            f"x-amz-checksum-crc32:{crc32(DATA)}".encode(),
            b"",
            (400, "MalformedTrailerError"),
        ),
        (UNSIGNED_TRAILER, b"2000\r\n", b"1fff\r\n", (400, "InvalidRequest")),
        (UNSIGNED_TRAILER, b"2000\r\n", b"-2000\r\n", (400, "InvalidRequest")),
        (UNSIGNED_TRAILER, b"2000\r\n", b"10000000000002000\r\n", (400, "InvalidRequest")),
        (UNSIGNED_TRAILER, b"2000\r\n", b"ffffffffffffffff\r\n", (400, "IncompleteBody")),
        (UNSIGNED_TRAILER, b"2000\r\n", b"2000;" + b"x" * 300 + b"\r\n", (400, "InvalidRequest")),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else None,
)
def test_damaged_chunks_store_nothing(node, target, mode, old, new, expected):
    headers, body = aws_chunked(node, target, DATA, mode)
    assert refusal(node.request("PUT", target, headers, body.replace(old, new, 1), signed=False)) == expected


@pytest.mark.parametrize("mode", MODES)
def test_chunks_must_add_up_to_the_declared_length(node, target, mode):
    for length, expected in [
        (len(DATA) - 1, (400, "IncompleteBody")),
        (len(DATA) + 1, (400, "IncompleteBody")),
        ("-1", (400, "InvalidArgument")),
        (2**64 - 1, (400, "EntityTooLarge")),
        (None, (411, "MissingContentLength")),
    ]:
        headers, body = aws_chunked(node, target, DATA, mode, x_amz_decoded_content_length=length)
        assert refusal(node.request("PUT", target, headers, body, signed=False)) == expected

    headers, body = aws_chunked(node, target, DATA, mode)
    without_last_chunk = body[: body.rindex(b"\r\n0") + 2]
    reply = node.request("PUT", target, headers, without_last_chunk, signed=False)
    assert refusal(reply) == (400, "IncompleteBody")


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"x-amz-content-sha256": sha256(b"other")}, (400, "XAmzContentSHA256Mismatch")),
        ({"x-amz-content-sha256": "nonsense"}, (400, "InvalidArgument")),
        ({"content-md5": base64.b64encode(bytes(16)).decode()}, (400, "BadDigest")),
        ({"content-md5": "c2hvcnQ="}, (400, "InvalidDigest")),
        ({"content-md5": ""}, (400, "InvalidDigest")),
        ({"x-amz-checksum-crc32": crc32(b"other")}, (400, "BadDigest")),
        ({"x-amz-checksum-sha256": base64.b64encode(bytes(32)).decode()}, (400, "BadDigest")),
        ({"x-amz-checksum-sha1": crc32(DATA)}, (400, "InvalidRequest")),
        ({"x-amz-checksum-crc32": crc32(DATA), "x-amz-checksum-crc32c": "AAAAAA=="}, (400, "InvalidRequest")),
        ({"x-amz-trailer": "x-amz-checksum-crc32"}, (400, "InvalidRequest")),
    ],
)
def test_a_plain_body_must_match_its_headers(node, target, headers, expected):
    assert refusal(node.request("PUT", target, headers, DATA)) == expected


def test_an_xml_body_is_verified_before_it_is_acted_on(node, bucket, target):
    body = b"<Delete><Object><Key>key</Key></Object></Delete>"
    for headers in ({"x-amz-checksum-crc32": crc32(b"other")}, {"x-amz-content-sha256": sha256(b"other")}):
        assert node.request("POST", f"/{bucket}?delete", headers, body).status == 400


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"content-length": 5 * 1024 * MIB + 1}, (400, "EntityTooLarge")),
        ({"transfer-encoding": "chunked"}, (411, "MissingContentLength")),
        ({}, (411, "MissingContentLength")),
        ({"content-length": MIB, "x-amz-meta-big": "x" * 20 * KIB}, (400, "RequestHeaderSectionTooLarge")),
    ],
)
def test_a_hopeless_upload_is_refused_unread(node, target, headers, expected):
    with closing(node.begin_request("PUT", target, headers)) as connection:
        assert refusal(Reply.read(connection.getresponse())) == expected


@pytest.mark.on("node", "tls_node")
def test_a_bad_chunk_is_refused_without_waiting_for_the_rest(node, target):
    headers = {
        "x-amz-content-sha256": UNSIGNED_TRAILER,
        "x-amz-decoded-content-length": 20 * MIB,
        "content-length": 21 * MIB,
    }
    for rest in (b"", bytes(20 * MIB)):  # Some clients read nothing until they have sent all.
        with closing(node.begin_request("PUT", target, headers)) as connection:
            connection.send(b"not a size\r\n" + rest)
            assert refusal(Reply.read(connection.getresponse())) == (400, "InvalidRequest")


def test_xml_of_no_declared_length_is_cut_off_at_the_limit(node, bucket):
    with closing(
        node.begin_request("PUT", f"/{bucket}?tagging", {"transfer-encoding": "chunked"})
    ) as connection:
        connection.send(b"100000\r\n" + b" " * MIB + b"\r\n")
        assert refusal(Reply.read(connection.getresponse())) == (400, "MaxMessageLengthExceeded")


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"transfer-encoding": "gzip"}, b"", 501),
        ({"transfer-encoding": "chunked", "content-length": 3}, b"3\r\nnew\r\n0\r\n\r\n", 400),
        ({"content-length": "three"}, b"new", 400),
    ],
)
def test_doubtful_http_framing_is_refused(node, target, headers, body, status):
    with closing(node.begin_request("PUT", target, headers)) as connection:
        connection.send(body)
        assert connection.getresponse().status == status


def test_a_malformed_http_chunk_ends_the_upload(node, target):
    headers = {
        "x-amz-content-sha256": UNSIGNED_TRAILER,
        "x-amz-decoded-content-length": 3,
        "transfer-encoding": "chunked",
    }
    with closing(node.begin_request("PUT", target, headers)) as connection:
        connection.send(b"d\r\n3\r\nnew\r\n0\r\n\r\n\r\nnot a size\r\n")
        assert connection.getresponse().status == http.client.BAD_REQUEST


@pytest.mark.parametrize(
    ("key", "code"),
    [("%zz", "InvalidURI"), ("%ff", "InvalidURI"), ("a%00b", "InvalidURI"), ("k" * 1025, "KeyTooLongError")],
    ids=["escape", "encoding", "nul", "length"],
)
def test_a_malformed_key_is_refused(node, bucket, key, code):
    assert refusal(node.request("PUT", f"/{bucket}/{key}", body=b"value")) == (400, code)
