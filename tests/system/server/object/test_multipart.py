"""Multipart uploads."""

import pytest

from harness.metrics import calls_made
from harness.objects import (
    MIB,
    PART_MIN,
    Upload,
    etag_of,
    get,
    head,
    keys,
    multipart_etag_of,
    outcome,
    payload,
    put,
    refused,
)
from harness.waiting import race, wait_until

pytestmark = pytest.mark.sanitized


def open_uploads(s3, bucket, **options):
    pages = s3.get_paginator("list_multipart_uploads").paginate(Bucket=bucket, **options)
    return [(entry["Key"], entry["UploadId"]) for page in pages for entry in page.get("Uploads", [])]


@pytest.mark.on("node", "cluster")
def test_parts_arrive_in_any_order_through_any_node(deployment, s3, bucket):
    put(s3, bucket, "key", b"old")
    clients = [node.s3 for node in deployment.nodes] * 4
    parts = {1: payload(PART_MIN), 7: payload(PART_MIN + 1), 10000: b"tail"}
    upload = Upload(s3, bucket, "key", Metadata={"epoch": "3"}, ContentType="x/checkpoint")
    upload.send(7, b"to be replaced")
    upload.send(5, b"to be left out")
    for client, number in zip(clients[1:], (10000, 7, 1), strict=False):
        assert upload.send(number, parts[number], via=client)["ETag"] == etag_of(parts[number])
    assert get(s3, bucket, "key") == b"old"

    etag = multipart_etag_of(parts.values())
    assert upload.complete([upload.parts[number] for number in parts], via=clients[2])["ETag"] == etag
    reply = s3.get_object(Bucket=bucket, Key="key")
    assert (reply["ETag"], reply["Metadata"], reply["ContentType"]) == (etag, {"epoch": "3"}, "x/checkpoint")
    assert reply["Body"].read() == b"".join(parts.values())
    assert open_uploads(s3, bucket) == []


@pytest.mark.parametrize("body", [b"", b"tiny"])
def test_a_single_part_may_be_small(s3, bucket, body):
    upload = Upload(s3, bucket, "key")
    upload.send(1, body)
    assert keys(s3, bucket) == []
    assert upload.complete()["ETag"] == multipart_etag_of([body])
    assert get(s3, bucket, "key") == body


def test_complete_can_be_repeated_and_never_applies_twice(deployment, s3, bucket):
    upload = Upload(s3, bucket, "key")
    upload.send(1, b"part")
    etag = upload.complete(IfNoneMatch="*")["ETag"]
    for node in deployment.nodes:
        assert upload.complete(via=node.s3, IfNoneMatch="*")["ETag"] == etag

    put(s3, bucket, "key", b"newer")
    assert outcome(upload.complete) in (200, 404)
    assert get(s3, bucket, "key") == b"newer"


def test_racing_completes_of_one_upload_agree(deployment, s3, bucket):
    clients = [node.s3 for node in deployment.nodes]
    upload = Upload(s3, bucket, "key")
    upload.send(1, b"part")
    etags = race(lambda index: upload.complete(via=clients[index % len(clients)])["ETag"], 4)
    assert set(etags) == {multipart_etag_of([b"part"])}
    assert get(s3, bucket, "key") == b"part"


def test_complete_racing_abort_leaves_the_object_whole_or_absent(s3, bucket):
    for number in range(8):
        key, body = f"key{number}", payload(100_000, number)
        upload = Upload(s3, bucket, key)
        upload.send(1, body)
        calls = [upload.complete, upload.abort]
        completed, _ = race(lambda index, calls=calls: outcome(calls[index]), 2)
        if completed == 200:
            assert get(s3, bucket, key) == body
        else:
            assert (completed, keys(s3, bucket, Prefix=key)) == (404, [])


def test_a_refused_complete_leaves_the_upload_usable(s3, bucket):
    upload = Upload(s3, bucket, "key")
    for number, body in enumerate([payload(PART_MIN), payload(PART_MIN - 1), b"tail"], 1):
        upload.send(number, body)
    first, short, tail = upload.parts.values()
    cases = [
        ([first, short, tail], "EntityTooSmall"),
        ([tail, first], "InvalidPartOrder"),
        ([first, first], "InvalidPartOrder"),
        ([first, tail | {"ETag": etag_of(b"other")}], "InvalidPart"),
        ([first, tail | {"PartNumber": 4}], "InvalidPart"),
        ([], "MalformedXML"),
    ]
    for parts, code in cases:
        with refused(400, code):
            upload.complete(parts)
    assert keys(s3, bucket) == []
    upload.complete([first, tail])
    assert head(s3, bucket, "key")["ContentLength"] == PART_MIN + 4


@pytest.mark.parametrize(
    "template",
    [
        "<CompleteMultipartUpload><Part><ETag>{}</ETag><PartNumber>1</PartNumber></Part></CompleteMultipartUpload>",
        '<?xml version="1.0"?>\n<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">\n'
        " <Part>\n  <PartNumber>1</PartNumber>\n  <ETag>&#34;{}&#34;</ETag>\n </Part>\n"
        "</CompleteMultipartUpload>",
    ],
    ids=["bare", "dressed"],
)
def test_complete_reads_every_clients_xml(node, s3, bucket, template):
    upload = Upload(s3, bucket, "key")
    body = template.format(upload.send(1, b"part")["ETag"].strip('"')).encode()
    reply = node.request("POST", f"/{bucket}/key?uploadId={upload.id}", body=body)
    assert reply.texts("ETag") == [multipart_etag_of([b"part"])]


def test_part_numbers_and_sizes_have_s3s_limits(node, s3, bucket):
    upload = Upload(s3, bucket, "key")
    for number in (0, 10001, -1):
        with refused(400, "InvalidArgument"):
            upload.send(number, b"part")
    for query in ("", f"?partNumber=1&uploadId={upload.id}"):
        headers = {"content-length": 5 * 1024 * MIB + 1, "expect": "100-continue"}
        connection = node.begin_request("PUT", f"/{bucket}/key{query}", headers)
        assert b"<Code>EntityTooLarge</Code>" in connection.getresponse().read()
        connection.close()


def test_an_aborted_unknown_or_foreign_upload_is_no_such_upload(s3, bucket):
    aborted, alive = Upload(s3, bucket, "key"), Upload(s3, bucket, "other")
    aborted.send(1, b"part")
    aborted.abort()
    for upload_id in (aborted.id, "made-up", alive.id):
        aborted.where["UploadId"] = upload_id
        for call in (
            lambda: aborted.send(1, b"part"),
            aborted.complete,
            lambda: s3.list_parts(**aborted.where),
        ):
            with refused(404, "NoSuchUpload"):
                call()
    assert open_uploads(s3, bucket) == [("other", alive.id)]
    assert keys(s3, bucket) == []


def test_parts_are_listed_in_numeric_order_by_pages(deployment, s3, bucket):
    upload, numbers = Upload(s3, bucket, "key"), [1, 2, 10, 255, 256, 9999]
    for number in reversed(numbers):
        upload.send(number, payload(number))
    paginator = deployment.nodes[-1].s3.get_paginator("list_parts")
    pages = list(paginator.paginate(**upload.where, PaginationConfig={"PageSize": 4}))
    assert [len(page["Parts"]) for page in pages] == [4, 2]
    listed = [(part["PartNumber"], part["Size"], part["ETag"]) for page in pages for part in page["Parts"]]
    assert listed == [(number, number, etag_of(payload(number))) for number in numbers]


def test_uploads_are_listed_by_prefix_delimiter_and_pages(s3, bucket):
    names = ["a", "run/1/x", "run/1/x", "run/1/x", "run/2/y", "run/top", "runner"]
    made = [(name, Upload(s3, bucket, name).id) for name in names]
    listed = open_uploads(s3, bucket)
    assert [key for key, _ in listed] == names and sorted(listed) == sorted(made)
    for size in (1, 2):
        assert open_uploads(s3, bucket, PaginationConfig={"PageSize": size}) == listed
    assert open_uploads(s3, bucket, Prefix="run/") == listed[1:6]
    assert open_uploads(s3, bucket, KeyMarker="run/1/x") == listed[4:]

    reply = s3.list_multipart_uploads(Bucket=bucket, Prefix="run/", Delimiter="/")
    assert [entry["Key"] for entry in reply["Uploads"]] == ["run/top"]
    assert [entry["Prefix"] for entry in reply["CommonPrefixes"]] == ["run/1/", "run/2/"]


def test_parts_can_be_copied_whole_or_by_range(s3, bucket):
    body, source = payload(PART_MIN + 100), f"{bucket}/source"
    etag = put(s3, bucket, "source", body)["ETag"]
    upload = Upload(s3, bucket, "key")
    with refused(412, "PreconditionFailed"):
        upload.copy(1, source, CopySourceIfMatch=etag_of(b"other"))
    for bad in ("bytes=5-", "bytes=9-5", "0-5", f"bytes=0-{len(body)}"):
        assert outcome(upload.copy, 1, source, CopySourceRange=bad) in (400, 416), bad

    assert upload.copy(1, source, CopySourceIfMatch=etag)["ETag"] == etag
    piece = body[MIB - 5 : MIB + 5]
    assert upload.copy(2, source, CopySourceRange=f"bytes={MIB - 5}-{MIB + 4}")["ETag"] == etag_of(piece)
    s3.delete_object(Bucket=bucket, Key="source")
    upload.complete()
    assert get(s3, bucket, "key") == body + piece


def test_a_range_among_many_parts_takes_no_more_calls_than_among_few(deploy):
    site = deploy()
    node, s3, bucket = site.node, site.s3, site.new_bucket()
    part = payload(PART_MIN)
    put(s3, bucket, "part", part)
    for key, count in (("few", 2), ("many", 130)):
        upload = Upload(s3, bucket, key)
        for number in range(1, count + 1):
            upload.copy(number, f"{bucket}/part")
        upload.complete()

    def calls_for(key):
        before = calls_made(node, "record")
        for _ in range(20):
            assert get(s3, bucket, key, Range="bytes=-9") == part[-9:]
        return calls_made(node, "record") - before

    wait_until(lambda: calls_for("many") < calls_for("few") + 10, "the list of parts is cached")
