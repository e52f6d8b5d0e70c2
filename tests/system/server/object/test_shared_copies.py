"""Copies share their source's bytes: they write none, stay true, outlive it, and give all space back."""

import base64
import hashlib
import json
import subprocess
import zlib

import pytest
from boto3.s3.transfer import TransferConfig

from harness.environment import ROOT
from harness.healing import lose, run_to_end
from harness.holdings import set_versioning, usage
from harness.objects import (
    KIB,
    MIB,
    PART_MIN,
    Upload,
    etag_of,
    get,
    head,
    keys,
    multipart_etag_of,
    payload,
    put,
    put_multipart,
    refused,
)
from harness.space import data_bytes, let_reclaim_pass, used, wait_for_space
from harness.waiting import in_parallel, wait_until

pytestmark = pytest.mark.sanitized

# Together they are more than a multipart source that is read for its MD5.
PARTS = [payload(9 * MIB, 1), payload(8 * MIB, 2), payload(100 * KIB, 3)]
WHOLE = b"".join(PARTS)


@pytest.fixture
def site(deploy, request):
    """One node, unless the test asks for more."""
    return deploy(nodes=getattr(request, "param", 1), flags=["--reclaim-grace", "200ms"])


class Meter:
    """Counts the shard bytes that the drives read and write from now on."""

    def __init__(self, site):
        run_to_end(site.node, "repair")  # On a busy machine, an upload may have left a slow shard out.
        self.site = site
        self.start = {verb: self.total(verb) for verb in ("read", "written")}

    def total(self, verb):
        pages = [node.request("GET", "/-/metrics").body.decode() for node in self.site.live_nodes]
        samples = [
            line
            for page in pages
            for line in page.splitlines()
            if line.startswith(f"tarn_drive_{verb}_bytes_total")
        ]
        assert samples
        return sum(float(line.split()[-1]) for line in samples)

    @property
    def read(self):
        return self.total("read") - self.start["read"]

    @property
    def written(self):
        return self.total("written") - self.start["written"]


def copy(s3, source, target, **options):
    """Both are BUCKET/KEY."""
    bucket, key = target.split("/", 1)
    return s3.copy_object(Bucket=bucket, Key=key, CopySource=source, **options)["CopyObjectResult"]


def span(first, size):
    return {"CopySourceRange": f"bytes={first}-{first + size - 1}"}


def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()


def sha256(data):
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


def checksums(s3, bucket, key):
    reply = head(s3, bucket, key, ChecksumMode="ENABLED")
    return {name: value for name, value in reply.items() if name.startswith("Checksum")}


def delete_all(s3, *buckets):
    for bucket in buckets:
        listed = s3.list_object_versions(Bucket=bucket)
        for entry in listed.get("Versions", []) + listed.get("DeleteMarkers", []):
            s3.delete_object(Bucket=bucket, Key=entry["Key"], VersionId=entry["VersionId"])


@pytest.mark.parametrize("site", [1, 4], indirect=True, ids=["node", "cluster"])
def test_copies_of_copies_touch_no_drive_and_outlive_their_sources_and_buckets(site):
    body, source, bucket = payload(3 * MIB), site.new_bucket(), site.new_bucket()
    put(site.s3, source, "plain", body)
    put_multipart(site.s3, source, "parts", PARTS)
    meter = Meter(site)
    for key in ("plain", "parts"):
        copy(site.s3, f"{source}/{key}", f"{source}/{key} 2")
        copy(site.nodes[-1].s3, f"{source}/{key} 2", f"{bucket}/{key}")
        for seen in (head, checksums):
            ours, theirs = seen(site.s3, bucket, key), seen(site.s3, source, key)
            for varying in ("ResponseMetadata", "LastModified"):
                ours.pop(varying, None), theirs.pop(varying, None)
            assert ours == theirs
    assert (meter.read, meter.written) == (0, 0)
    assert get(site.s3, source, "parts") == WHOLE

    delete_all(site.s3, source)
    site.s3.delete_bucket(Bucket=source)
    run_to_end(site.node, "scrub")
    let_reclaim_pass(site, bucket)
    assert get(site.s3, bucket, "plain") == body
    assert get(site.s3, bucket, "parts") == WHOLE
    assert get(site.s3, bucket, "parts", PartNumber=2) == PARTS[1]
    assert head(site.s3, bucket, "parts")["ETag"] == multipart_etag_of(PARTS)
    delete_all(site.s3, bucket)
    wait_for_space(site.drives)


def test_real_clients_copy_and_move_without_writing(site, tmp_path):
    node, bucket, other = site.node, site.new_bucket(), site.new_bucket()
    body = payload(43 * MIB)
    (tmp_path / "file").write_bytes(body)
    node.aws("s3", "cp", tmp_path / "file", f"s3://{bucket}/uploaded")
    etag = head(site.s3, bucket, "uploaded")["ETag"]
    meter = Meter(site)
    node.aws("s3", "cp", f"s3://{bucket}/uploaded", f"s3://{bucket}/copied")
    node.aws("s3", "mv", f"s3://{bucket}/uploaded", f"s3://{other}/moved")
    node.s3fs().mv(f"{other}/moved", f"{other}/renamed")
    site.s3.copy({"Bucket": other, "Key": "renamed"}, other, "managed")
    assert (meter.read, meter.written) == (0, 0)
    assert head(site.s3, other, "managed")["ETag"] == etag

    # Parts of another size have MD5s that are not known yet.
    other_parts = TransferConfig(multipart_chunksize=7 * MIB + 1)
    site.s3.copy({"Bucket": bucket, "Key": "copied"}, bucket, "cut anew", Config=other_parts)
    assert meter.read >= len(body) and meter.written < len(body) * 0.04  # The last part is just under 1 MiB.
    pieces = [body[start : start + 7 * MIB + 1] for start in range(0, len(body), 7 * MIB + 1)]
    assert head(site.s3, bucket, "cut anew")["ETag"] == multipart_etag_of(pieces)

    assert (keys(site.s3, bucket), keys(site.s3, other)) == (["copied", "cut anew"], ["managed", "renamed"])
    for where in (bucket, other):
        for key in keys(site.s3, where):
            assert get(site.s3, where, key, ChecksumMode="ENABLED") == body
    delete_all(site.s3, bucket, other)
    wait_for_space(site.drives)


@pytest.mark.soak
def test_s3fs_renames_a_checkpoint_in_parts_without_writing(site):
    fs, bucket, body = site.node.s3fs(), site.new_bucket(), payload(170 * MIB)
    fs.pipe(f"{bucket}/whole", body)
    with fs.open(f"{bucket}/streamed", "wb") as file:
        file.write(body)
    meter = Meter(site)
    fs.mv(f"{bucket}/whole", f"{bucket}/first")
    assert meter.read == 0
    fs.mv(f"{bucket}/streamed", f"{bucket}/second")
    assert meter.written == 0
    assert fs.cat(f"{bucket}/first") == fs.cat(f"{bucket}/second") == body
    delete_all(site.s3, bucket)
    wait_for_space(site.drives)


def test_a_consolidated_source_is_shared_and_only_the_copied_part_of_it_stays(site):
    s3, bucket = site.s3, site.new_bucket()
    parts = [payload(8 * MIB, number) for number in range(5)]
    put_multipart(s3, bucket, "source", parts)
    whole = data_bytes(site.drives)
    site.node.tarn("consolidate", "--wait")
    meter = Meter(site)
    copy(s3, f"{bucket}/source", f"{bucket}/copy")
    upload = Upload(s3, bucket, "piece")
    assert upload.copy(1, f"{bucket}/copy", **span(8 * MIB, 8 * MIB))["ETag"] == etag_of(parts[1])
    upload.complete()
    site.node.tarn("consolidate", "--wait")
    assert (meter.read, meter.written) == (0, 0)

    for key in ("source", "copy"):
        s3.delete_object(Bucket=bucket, Key=key)
    wait_until(
        lambda: site.node.tarn("consolidate", "--wait") and data_bytes(site.drives) < whole / 4,
        "the rest of the source has gone",
    )
    assert get(s3, bucket, "piece") == parts[1]


def test_a_new_checksum_is_computed_from_the_bytes_and_writes_none(site):
    s3, bucket = site.s3, site.new_bucket()
    upload = Upload(s3, bucket, "source", ChecksumAlgorithm="SHA256")
    for number, part in enumerate(PARTS, 1):
        upload.send(number, part, ChecksumAlgorithm="SHA256")
    composite = upload.complete()["ChecksumSHA256"]
    put_multipart(s3, bucket, "small", [payload(PART_MIN), payload(MIB)])
    meter = Meter(site)

    assert copy(s3, f"{bucket}/source", f"{bucket}/same")["ChecksumSHA256"] == composite
    assert meter.read == 0
    for key, algorithm, expected in [("sha", "SHA256", sha256(WHOLE)), ("source", "CRC32", crc32(WHOLE))]:
        result = copy(s3, f"{bucket}/source", f"{bucket}/{key}", ChecksumAlgorithm=algorithm)
        assert (result["ETag"], result[f"Checksum{algorithm}"]) == (etag_of(WHOLE), expected)
        assert checksums(s3, bucket, key) == {f"Checksum{algorithm}": expected, "ChecksumType": "FULL_OBJECT"}
        assert get(s3, bucket, key) == WHOLE
    assert copy(s3, f"{bucket}/small", f"{bucket}/plain")["ETag"] == etag_of(get(s3, bucket, "small"))

    upload = Upload(s3, bucket, "parts", ChecksumAlgorithm="CRC32")
    result = upload.copy(1, f"{bucket}/same", **span(0, len(PARTS[0])))
    assert (result["ETag"], result["ChecksumCRC32"]) == (etag_of(PARTS[0]), crc32(PARTS[0]))
    assert meter.written == 0


def test_copied_parts_that_are_resent_left_out_or_aborted_give_their_space_back(site):
    s3, bucket = site.s3, site.new_bucket()
    bodies = {name: payload(6 * MIB, name) for name in ("replaced", "left out", "aborted", "kept")}
    for name, body in bodies.items():
        put(s3, bucket, name, body)
    one = used(site.drives) / len(bodies)

    upload, aborted = Upload(s3, bucket, "mixed"), Upload(s3, bucket, "never")
    aborted.copy(1, f"{bucket}/aborted")
    upload.copy(1, f"{bucket}/replaced")
    upload.send(1, bodies["replaced"][::-1])
    upload.send(2, payload(PART_MIN))
    upload.copy(2, f"{bucket}/kept", **span(7, PART_MIN))
    upload.copy(3, f"{bucket}/left out")
    delete_all(s3, bucket)
    run_to_end(site.node, "scrub")
    let_reclaim_pass(site, bucket)
    upload.complete([upload.parts[1], upload.parts[2]])
    aborted.abort()
    wait_for_space(site.drives, 2.1 * one)

    # It now owns one part, and shares the other.
    copy(s3, f"{bucket}/mixed", f"{bucket}/copy")
    s3.delete_object(Bucket=bucket, Key="mixed")
    let_reclaim_pass(site, bucket)
    assert get(s3, bucket, "copy") == bodies["replaced"][::-1] + bodies["kept"][7 : 7 + PART_MIN]
    delete_all(s3, bucket)
    wait_for_space(site.drives)


@pytest.mark.parametrize("site", [4], indirect=True)
def test_many_nodes_copy_old_versions_that_share_a_body_at_once(site):
    s3, bucket, body = site.s3, site.new_bucket(), payload(2 * MIB)
    set_versioning(s3, bucket)
    versions = [put(s3, bucket, "key", body)["VersionId"]]
    again = s3.copy_object(Bucket=bucket, Key="key", CopySource=f"{bucket}/key", MetadataDirective="REPLACE")
    versions.append(again["VersionId"])
    put(s3, bucket, "key", b"newer")
    meter = Meter(site)

    def copy_version(number):
        source = {"Bucket": bucket, "Key": "key", "VersionId": versions[number % 2]}
        copy(site.nodes[number % 4].s3, source, f"{bucket}/copy {number}")

    in_parallel(copy_version, range(8))
    assert meter.written == 0
    assert all(get(s3, bucket, f"copy {number}") == body for number in range(8))
    assert all(get(s3, bucket, "key", VersionId=version) == body for version in versions)
    delete_all(s3, bucket)
    wait_for_space(site.drives)


def test_usage_and_quotas_count_a_copy_in_full(site):
    s3, source, bucket = site.s3, site.new_bucket(), site.new_bucket()
    put(s3, source, "key", payload(2 * MIB))
    site.node.tarn("bucket", "set", bucket, "--quota", "5m")
    copy(s3, f"{source}/key", f"{bucket}/first")
    assert usage(site.node, bucket) == usage(site.node, source)
    assert usage(site.node, bucket)["live_bytes"] == 2 * MIB
    upload = Upload(s3, bucket, "parts")
    upload.copy(1, f"{source}/key")
    with refused(403, "QuotaExceeded"):
        copy(s3, f"{source}/key", f"{bucket}/second")
    with refused(403, "QuotaExceeded"):
        upload.copy(2, f"{source}/key")


def test_small_bodies_and_those_for_another_profile_get_bytes_of_their_own(deploy):
    site = deploy(drives=4, flags=["--profile", "3+1"])
    s3, bucket, safer, body = site.s3, site.new_bucket(), site.new_bucket(), payload(2 * MIB)
    site.node.tarn("bucket", "set", safer, "--profile", "2+2")
    put(s3, bucket, "small", payload(500 * KIB))
    put(s3, bucket, "large", body)

    def written_by(source, target):
        meter = Meter(site)
        copy(s3, source, target)
        return meter.written

    assert written_by(f"{bucket}/small", f"{bucket}/small 2") >= 500 * KIB
    assert written_by(f"{bucket}/large", f"{safer}/owned") >= 2 * len(body)
    assert written_by(f"{bucket}/large", f"{bucket}/large 2") == 0
    assert written_by(f"{bucket}/large", f"{safer}/shared") >= 2 * len(body)
    site.node.tarn("bucket", "set", bucket, "--profile", "2+2")
    assert written_by(f"{bucket}/large", f"{bucket}/large 3") >= 2 * len(body)
    assert get(s3, safer, "shared") == body


def test_a_copy_gets_its_buckets_parity_although_its_source_was_shared_with_less(deploy):
    site = deploy(drives=4, meta=3, flags=["--profile", "1+1"])
    s3, bucket, other, body = site.s3, site.new_bucket(), site.new_bucket(), payload(2 * MIB)
    put(s3, bucket, "old", body)
    holders = [drive for drive in site.drives if data_bytes([drive]) > MIB]
    site.node.tarn("bucket", "set", bucket, "--profile", "2+2")
    copy(s3, f"{bucket}/old", f"{other}/mirrored")
    copy(s3, f"{bucket}/old", f"{bucket}/new")
    assert len(holders) == 2
    lose(site.node, *holders)
    assert get(s3, bucket, "new") == body


@pytest.mark.parametrize("shared", [False, True], ids=["owned", "shared"])
def test_a_copy_of_lost_bytes_fails_and_replaces_nothing(deploy, shared):
    site = deploy(drives=6, meta=3, flags=["--profile", "2+1"])
    s3, bucket, body = site.s3, site.new_bucket(), payload(2 * MIB, "good")
    put(s3, bucket, "lost", payload(2 * MIB))
    if shared:
        copy(s3, f"{bucket}/lost", f"{bucket}/lost too")
    lose(site.node, *[drive for drive in site.drives if data_bytes([drive]) > 500 * KIB][:2])
    put(s3, bucket, "good", body)
    with refused(503):
        copy(s3, f"{bucket}/lost", f"{bucket}/good")
    assert get(s3, bucket, "good") == body
    with refused(503):
        Upload(s3, bucket, "good").copy(1, f"{bucket}/lost")


def test_shared_bytes_are_repaired_once_for_all_copies(deploy):
    site = deploy(drives=4, flags=["--profile", "2+1"])
    s3, bucket = site.s3, site.new_bucket()
    put_multipart(s3, bucket, "source", PARTS)
    for number in range(5):
        copy(s3, f"{bucket}/source", f"{bucket}/copy {number}")
    meter = Meter(site)
    lose(site.node, site.drives[-1])
    site.node.tarn("drive", "remove", str(site.drives[-1]), "--wait")
    run_to_end(site.node, "repair")
    assert meter.written < len(WHOLE)
    assert all(get(s3, bucket, key) == WHOLE for key in keys(s3, bucket))


def test_what_the_first_release_stored_is_shared_as_it_lies(deploy):
    site = deploy(drives=3, start=False, flags=["--reclaim-grace", "200ms", "--consolidate-after", "off"])
    archive = ROOT / "tests/system/stores/0.1.0.tar.xz"
    subprocess.run(
        ["tar", "--extract", "--no-same-owner", "--file", archive], cwd=site.folder / "node1", check=True
    )
    site.start()
    s3, bucket = site.s3, site.new_bucket()
    bodies = {key: get(s3, "data", key) for key in ("striped", "multipart")}
    meter = Meter(site)
    for key, body in bodies.items():
        assert copy(s3, f"data/{key}", f"{bucket}/{key}")["ETag"] == etag_of(body)
    assert meter.written == 0

    chosen = json.loads((site.folder / "node1" / "chosen.json").read_text())
    s3.abort_multipart_upload(Bucket="data", Key="unfinished", UploadId=chosen["upload"])
    delete_all(s3, "data", "history")
    s3.delete_bucket(Bucket="data")
    # The shards' headers still name the old keys, and have expired long ago.
    scrub = run_to_end(site.node, "scrub")["scrub"]
    assert (scrub["damaged"], scrub["missing"]) == (0, 0)
    let_reclaim_pass(site, bucket)
    assert {key: get(s3, bucket, key) for key in bodies} == bodies
    delete_all(s3, bucket)
    wait_for_space(site.drives)
