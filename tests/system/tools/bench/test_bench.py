"""`tarn bench`: what it reports, what it notices, and what it leaves behind."""

import json
import re
import signal
import subprocess

import pytest

from harness.environment import BINARY, child_environment
from harness.objects import KIB, MIB, get, keys, payload, put
from harness.ports import free_port
from harness.transfers import uploads
from harness.waiting import PATIENCE_S, wait_until

pytestmark = [pytest.mark.on("node"), pytest.mark.sanitized]

QUICK = ["--duration", "100ms", "--clients", 3]


def report_of(node, *arguments):
    return json.loads(node.tarn("bench", *arguments, "--json").stdout)


@pytest.mark.parametrize(
    ("profile", "flags", "operations"),
    [
        ("dataset", ["--objects", 2, "--size", "6M", "--part-size", "5M"], ["read"]),
        ("shuffle", ["--objects", 2, "--size", "2M"], ["range"]),
        ("checkpoint", ["--size", "11M", "--part-size", "5M"], ["write"]),
        ("mixed", ["--objects", 2, "--size", "1M"], ["read", "range", "write"]),
        ("small", ["--objects", 20], ["get", "head", "put"]),
        ("list", ["--objects", 1010], ["page"]),
    ],
)
def test_a_profile_reports_and_leaves_only_what_was_there(node, s3, bucket, profile, flags, operations):
    put(s3, bucket, "runs/tarn-bench-notes", b"mine")
    report = report_of(node, profile, f"s3://{bucket}/runs", *flags, *QUICK)
    assert [row["operation"] for row in report["results"]] == operations
    for row in report["results"]:
        assert row["requests"] > 0 and 0 < row["p50_ms"] <= row["p99_ms"]
        assert row["requests_per_s"] == pytest.approx(row["requests"] / row["seconds"], rel=0.02)
        assert (row["bytes"] > 0) == (row["operation"] not in ("head", "page"))
    assert keys(s3, bucket) == ["runs/tarn-bench-notes"] and not uploads(s3, bucket)


@pytest.mark.parametrize(("status", "count"), [("Enabled", 1010), ("Suspended", 3)])
def test_a_versioned_bucket_keeps_no_trace(node, s3, bucket, status, count):
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": status})
    place = ["list", f"s3://{bucket}", "--objects", count]
    kept = report_of(node, *place, "--duration", 0, "--keep")["id"]
    mine = f"{keys(s3, bucket)[-1]}-copy"
    put(s3, bucket, mine)
    s3.delete_object(Bucket=bucket, Key=mine)
    report_of(node, *place, "--reuse", kept, "--duration", 0)
    report_of(node, "small", f"s3://{bucket}", "--only", "put", "--requests", 5)
    left = s3.list_object_versions(Bucket=bucket)
    assert {row["Key"] for row in left.get("Versions", []) + left["DeleteMarkers"]} == {mine}


def test_it_makes_and_removes_its_own_bucket_and_prints_a_table(node, s3):
    result = node.tarn("bench", "small", "--objects", 5, *QUICK)
    assert re.search(r"^OPERATION .* MB/S +P50 MS +P99 MS", result.stdout) and "could fit" in result.stdout
    assert re.search(r"^get: .* requests", result.stderr, re.MULTILINE)
    made = re.search(r"s3://(tarn-bench-\w+)/", result.stderr)[1]
    assert made not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]


def test_kept_objects_are_read_again_and_a_wrong_byte_is_found(node, s3, bucket):
    place = ["dataset", f"s3://{bucket}", "--objects", 1, "--size", "300k"]
    kept = ["--reuse", report_of(node, *place, "--duration", 0, "--keep")["id"]]
    report = report_of(node, *place, *kept, "--keep", "--requests", 7, "--cache-size", "299k")
    assert (report["results"][0]["requests"], report["results"][0]["bytes"]) == (7, 7 * 300 * KIB)
    assert not report["cache"]["could_fit"]

    [key] = keys(s3, bucket)
    body = bytearray(get(s3, bucket, key))
    body[200_000] ^= 1
    put(s3, bucket, key, bytes(body))
    put(s3, bucket, f"{key}-copy", b"mine")
    result = node.tarn("bench", *place, *kept, check=False)
    assert result.returncode == 1 and "wrong byte at offset 200000" in result.stderr
    assert keys(s3, bucket) == [f"{key}-copy"]


def test_a_key_missing_from_the_listing_is_found(node, s3, bucket):
    place = ["list", f"s3://{bucket}", "--objects", 5]
    kept = report_of(node, *place, "--duration", 0, "--keep")["id"]
    s3.delete_object(Bucket=bucket, Key=keys(s3, bucket)[-1])
    result = node.tarn("bench", *place, "--reuse", kept, check=False)
    assert result.returncode == 1 and "has 4 keys, not 5" in result.stderr


def test_ctrl_c_cleans_up(node, s3, bucket):
    put(s3, bucket, "mine", payload(KIB))
    command = [BINARY, "bench", "checkpoint", f"s3://{bucket}", "--duration=5m", "--clients=2"]
    command += ["--size=1G", "--part-size=5M"]
    environment = child_environment(node.client_environment())
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as child:
        try:
            wait_until(lambda: uploads(s3, bucket), "an upload has begun")
            child.send_signal(signal.SIGINT)
            assert "interrupted" in child.communicate(timeout=PATIENCE_S)[1] and child.returncode == 1
        finally:
            child.kill()
    assert keys(s3, bucket) == ["mine"] and not uploads(s3, bucket)


def test_it_spreads_over_endpoints_and_warns_of_one_that_is_down(node, bucket):
    endpoints = f"{node.url},http://127.0.0.1:{free_port()}"
    report = report_of(node, "small", f"s3://{bucket}", "--endpoint-url", endpoints, "--objects", 5, *QUICK)
    assert report["retries"] > 0 and any("sent again" in line for line in report["warnings"])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["smal"], "there are dataset, shuffle"),
        (["small", "bucket"], "must look like s3://BUCKET"),
        (["small", "--only", "read"], "only get, head, put"),
        (["small", "--clients", 0], "--clients must be more than 0"),
        (["mixed", "--clients", 2], "needs --clients 3"),
        (["shuffle", "--size", KIB], "--range-size is larger"),
        (["checkpoint", "--part-size", MIB], "from 5 MiB"),
        (["checkpoint", "--keep"], "do not apply"),
        (["dataset", "--reuse", "../x"], "16 hex digits"),
    ],
)
def test_bad_settings_are_named(node, arguments, complaint):
    result = node.tarn("bench", *arguments, check=False)
    assert result.returncode == 2 and complaint in result.stderr
