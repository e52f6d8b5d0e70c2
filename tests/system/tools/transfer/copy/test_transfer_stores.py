"""stage, archive, restore, pack and bench over TLS, and against stores other than tarn."""

from contextlib import closing

import pytest

from harness.checkpoints import objects
from harness.objects import MIB, payload, put, put_multipart
from harness.other_stores import running_minio
from harness.plain_store import PlainStore
from harness.transfers import SLOWLY, read_tree, run, running, states, unpack, uploads, write_tree

BIG = payload(17 * MIB)
FILES = {".metadata": b"m", "d/big.bin": BIG, "d/odd é+%&.txt": b"1", "empty.txt": b""}


def use_every_command(store, s3, bucket, folder):
    lake = f"s3://{bucket}"
    run(store, "archive", write_tree(folder / "old", {"f": b"0"}), f"{lake}/run")
    run(store, "archive", write_tree(folder / "new", dict.fromkeys(FILES, b"earlier")), f"{lake}/run")
    run(store, "archive", write_tree(folder / "new", FILES), f"{lake}/run", "--keep", 1)
    assert objects(s3, bucket, "run/new/") == FILES
    assert states(store, f"{lake}/run") == {"new": "confirmed"}
    assert run(store, "archive", folder / "new", f"{lake}/run")["uploaded"] == 0
    run(store, "restore", f"{lake}/run", folder / "restored", "--latest")
    assert run(store, "stage", f"{lake}/run/new", folder / "staged")["unverified"] == 0
    assert read_tree(folder / "restored") == read_tree(folder / "staged") == FILES
    for uploaded in (1, 0):
        assert run(store, "pack", f"{lake}/run/new", f"{lake}/packed")["uploaded"] == uploaded
    assert unpack(s3, bucket, "packed") == [FILES] and not uploads(s3, bucket)


@pytest.mark.on("tls_node")
def test_over_tls(node, s3, bucket, tmp_path):
    use_every_command(node, s3, bucket, tmp_path)
    untrusting = run(node, "stage", f"s3://{bucket}", tmp_path / "w", env={"AWS_CA_BUNDLE": None}, status=4)
    assert "certificate" in untrusting["error"] and untrusting["retries"] == 0


@pytest.fixture(params=["ignores", "refuses"])
def plain_store(request, node):
    with closing(PlainStore(node, refuses_checksums=request.param == "refuses")) as store:
        yield store


@pytest.mark.on("node")
def test_against_a_store_that_knows_only_md5(plain_store, s3, bucket, tmp_path):
    use_every_command(plain_store, s3, bucket, tmp_path)


@pytest.mark.on("node")
@pytest.mark.parametrize("size", [1, len(BIG)])
def test_md5_catches_an_upload_that_is_damaged(plain_store, bucket, tmp_path, size):
    plain_store.damages = "victim"
    folder = write_tree(tmp_path / "c", {"victim": BIG[:size]})
    assert "BadDigest" in run(plain_store, "archive", folder, f"s3://{bucket}", status=1)["error"]
    assert states(plain_store, f"s3://{bucket}") == {"c": "incomplete"}


@pytest.mark.on("node")
def test_the_etag_catches_a_download_that_is_damaged(node, s3, bucket, tmp_path):
    put(s3, bucket, "sound", b"1")
    put(s3, bucket, "victim-large", BIG)
    put_multipart(s3, bucket, "victim-parts", [BIG[: 9 * MIB], BIG[9 * MIB :]])
    put(s3, bucket, "victim-small", b"1")
    with closing(PlainStore(node, refuses_checksums=False)) as store:
        store.damages = "victim"
        problems = run(store, "stage", f"s3://{bucket}", tmp_path, status=1)["problems"]
    assert ["do not match" in problem["reason"] for problem in problems] == [True] * 3
    assert read_tree(tmp_path) == {"sound": b"1"}


@pytest.fixture
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as store:
        store.s3.create_bucket(Bucket="lake")
        yield store


@pytest.mark.clients
def test_against_minio(minio, tmp_path):
    use_every_command(minio, minio.s3, "lake", tmp_path)


@pytest.mark.clients
def test_an_upload_to_minio_resumes(minio, tmp_path):
    archive = ("archive", write_tree(tmp_path / "c", {"big": BIG * 3}), "s3://lake")

    def has_a_part():
        found = minio.s3.list_multipart_uploads(Bucket="lake", Prefix="c/big").get("Uploads", [])
        return any(
            minio.s3.list_parts(Bucket="lake", Key="c/big", UploadId=each["UploadId"]).get("Parts")
            for each in found
        )

    with running(minio, *archive, *SLOWLY, until=has_a_part):
        pass
    assert run(minio, *archive)["resumed_bytes"] >= 16 * MIB
    run(minio, "restore", "s3://lake", tmp_path / "out", "--latest")
    assert read_tree(tmp_path / "out") == {"big": BIG * 3}


@pytest.mark.clients
def test_bench_leaves_no_version_in_minio(minio):
    minio.s3.put_bucket_versioning(Bucket="lake", VersioningConfiguration={"Status": "Enabled"})
    minio.tarn("bench", "small", "s3://lake", "--objects", 600, "--requests", 5)
    assert not {"Versions", "DeleteMarkers"} & minio.s3.list_object_versions(Bucket="lake").keys()
