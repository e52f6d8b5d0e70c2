"""Reads of part of an object: by Range and by partNumber."""

import pytest

from harness.objects import (
    KIB,
    MIB,
    PART_MIN,
    SIZE_CLASSES,
    get,
    head,
    payload,
    put,
    put_multipart,
    refused,
    status_of,
)

pytestmark = pytest.mark.sanitized


def check_range(s3, bucket, body, text, first, last):
    reply = s3.get_object(Bucket=bucket, Key="key", Range=f"bytes={text}")
    assert (status_of(reply), reply["ContentRange"]) == (206, f"bytes {first}-{last}/{len(body)}")
    assert reply["Body"].read() == body[first : last + 1], text


def check_ranges_around(s3, bucket, body, edges):
    for edge in edges:
        for first, last in [(edge - 1, edge - 1), (edge, edge), (edge - 3, edge + 2)]:
            check_range(s3, bucket, body, f"{first}-{last}", first, last)


@pytest.mark.parametrize("size", SIZE_CLASSES.values(), ids=SIZE_CLASSES)
def test_every_form_of_range(s3, bucket, size):
    body = payload(size)
    put(s3, bucket, "key", body)
    end = size - 1
    forms = {
        "0-0": (0, 0),
        "10-19": (10, 19),
        "10-": (10, end),
        "-8": (size - 8, end),
        f"{end}-": (end, end),
        f"0-{end}": (0, end),
        f"5-{size}": (5, end),
        "0-52428799": (0, end),
        f"-{size + 1}": (0, end),
    }
    for text, (first, last) in forms.items():
        check_range(s3, bucket, body, text, first, last)
    assert head(s3, bucket, "key", Range="bytes=10-19")["ContentLength"] == 10


@pytest.mark.on("node", "cluster")
def test_ranges_across_blocks_units_and_stripes(s3, bucket, rng):
    body = payload(9 * MIB + 777)
    put(s3, bucket, "key", body)
    check_ranges_around(s3, bucket, body, [32 * KIB, MIB, 4 * MIB, 8 * MIB, 9 * MIB])
    for _ in range(20):
        first = rng.randrange(len(body))
        last = min(first + rng.randrange(2 ** rng.randrange(23)), len(body) - 1)
        check_range(s3, bucket, body, f"{first}-{last}", first, last)


@pytest.mark.parametrize(
    ("size", "text"), [(10, "10-"), (10, "10-20"), (10, "-0"), (0, "0-"), (0, "0-52428799")]
)
def test_a_range_past_the_end_is_416(s3, bucket, size, text):
    put(s3, bucket, "key", payload(size))
    with refused(416, "InvalidRange"):
        get(s3, bucket, "key", Range=f"bytes={text}")


@pytest.mark.parametrize("text", ["5-4", "a-b", ""])
def test_a_senseless_range_is_416_since_s3fs_would_take_the_whole_object_for_it(s3, bucket, text):
    put(s3, bucket, "key", b"0123456789")
    with refused(416, "InvalidRange"):
        get(s3, bucket, "key", Range=f"bytes={text}")


@pytest.mark.parametrize("text", ["lines=1-2", "bytes=0-1,4-5"])
def test_other_units_and_several_ranges_are_ignored(s3, bucket, text):
    put(s3, bucket, "key", b"0123456789")
    reply = s3.get_object(Bucket=bucket, Key="key", Range=text)
    assert (status_of(reply), reply["Body"].read()) == (200, b"0123456789")


def test_parts_and_ranges_of_a_multipart_object(s3, bucket):
    parts = [payload(PART_MIN + 1), payload(PART_MIN), payload(100)]
    body = b"".join(parts)
    put_multipart(s3, bucket, "key", parts)
    check_ranges_around(s3, bucket, body, [PART_MIN + 1, 2 * PART_MIN + 1])
    check_range(s3, bucket, body, f"{PART_MIN}-", PART_MIN, len(body) - 1)

    first = 0
    for number, part in enumerate(parts, 1):
        reply = s3.get_object(Bucket=bucket, Key="key", PartNumber=number)
        assert (status_of(reply), reply["PartsCount"]) == (206, 3)
        assert reply["ContentRange"] == f"bytes {first}-{first + len(part) - 1}/{len(body)}"
        assert reply["Body"].read() == part
        assert head(s3, bucket, "key", PartNumber=number)["ContentLength"] == len(part)
        first += len(part)
    with refused(416, "InvalidPartNumber"):
        get(s3, bucket, "key", PartNumber=4)


def test_a_plain_object_is_its_own_first_part(s3, bucket):
    put(s3, bucket, "key", b"whole")
    assert get(s3, bucket, "key", PartNumber=1) == b"whole"
    with refused(416, "InvalidPartNumber"):
        get(s3, bucket, "key", PartNumber=2)
    with refused(400, "InvalidRequest"):
        get(s3, bucket, "key", PartNumber=1, Range="bytes=0-1")
