"""aws-cli, s3fs and pyarrow at their real jobs."""

import zlib
from base64 import b64decode

import pytest

from harness.objects import MIB, PART_MIN, get, head, keys, payload, put
from harness.workloads import Checkpoint, Shard, Table

over_http_and_https = pytest.mark.on("cluster", "tls_cluster")


@over_http_and_https
def test_aws_cli_syncs_a_checkpoint(deployment, bucket, tmp_path):
    checkpoint = Checkpoint(bucket, tmp_path)
    checkpoint.write(deployment.nodes[0])
    for node in deployment.nodes:
        assert keys(node.s3, bucket) == sorted(f"{checkpoint.name}/{path}" for path in checkpoint.files)
    checkpoint.check(deployment.nodes[1])


@over_http_and_https
def test_s3fs_streams_and_seeks_in_tar_shards(deployment, bucket):
    shard = Shard(bucket)
    shard.write(deployment.nodes[1])
    shard.check(deployment.nodes[2])


@over_http_and_https
def test_pyarrow_writes_and_reads_parquet(deployment, bucket):
    table = Table(bucket)
    table.write(deployment.nodes[2])
    table.check(deployment.nodes[3])


@pytest.mark.heavy
def test_aws_cli_syncs_only_changes_copies_in_parts_and_removes(node, s3, bucket, tmp_path):
    checkpoint = Checkpoint(bucket, tmp_path)
    checkpoint.write(node)
    (checkpoint.folder / "config.json").write_bytes(b"changed")
    lines = node.aws("s3", "sync", "--no-progress", checkpoint.folder, checkpoint.url).stdout.splitlines()
    assert len(lines) == 1 and lines[0].endswith("config.json")

    node.aws("s3", "mv", f"{checkpoint.url}/model/weights.bin", f"s3://{bucket}/moved")
    assert get(s3, bucket, "moved") == checkpoint.files["model/weights.bin"]
    node.aws("s3", "rb", "--force", f"s3://{bucket}")
    assert bucket not in [entry["Name"] for entry in s3.list_buckets()["Buckets"]]


def test_s3fs_as_a_file_system(node, bucket):
    fs = node.s3fs()
    fs.pipe({f"{bucket}/dir/a": b"0123456789", f"{bucket}/dir/sub/b": b"b"})
    assert fs.ls(f"{bucket}/dir") == [f"{bucket}/dir/a", f"{bucket}/dir/sub"]
    assert fs.isdir(f"{bucket}/dir/sub") and not fs.exists(f"{bucket}/di")
    assert fs.du(bucket) == 11
    assert fs.cat_ranges([f"{bucket}/dir/a"] * 3, [2, -3, 8], [4, None, 99]) == [b"23", b"789", b"89"]

    fs.setxattr(f"{bucket}/dir/a", epoch="3")
    fs.mv(f"{bucket}/dir/a", f"{bucket}/moved")
    assert fs.getxattr(f"{bucket}/moved", "epoch") == "3"
    with pytest.raises(FileExistsError), fs.open(f"{bucket}/moved", "xb") as file:
        file.write(b"second")

    fs.rm(bucket, recursive=True)
    assert not fs.exists(bucket)


@pytest.mark.parametrize("size", [10, PART_MIN + MIB])
def test_s3fs_appends(node, s3, bucket, size):
    put(s3, bucket, "log", payload(size))
    with node.s3fs().open(f"{bucket}/log", "ab") as file:
        file.write(b"more")
    assert get(s3, bucket, "log") == payload(size) + b"more"


def test_multipart_objects_of_s3fs_and_copies_of_aws_cli_have_a_checksum(node, s3, bucket):
    body = payload(2 * PART_MIN + 1)
    with node.s3fs().open(f"{bucket}/written", "wb", block_size=PART_MIN) as file:
        file.write(body)
    node.aws("s3", "cp", f"s3://{bucket}/written", f"s3://{bucket}/copied")
    for key in ("written", "copied"):
        reply = head(s3, bucket, key, ChecksumMode="ENABLED")
        assert "-" in reply["ETag"]
        assert b64decode(reply["ChecksumCRC32"]) == zlib.crc32(body).to_bytes(4, "big")


def test_s3fs_creates_exclusively_in_parts_too(node, s3, bucket):
    put(s3, bucket, "taken", b"first")
    with pytest.raises(FileExistsError), node.s3fs().open(f"{bucket}/taken", "xb", PART_MIN) as file:
        file.write(payload(PART_MIN + 1))
    assert get(s3, bucket, "taken") == b"first"


def test_s3fs_notices_an_object_replaced_under_a_reader(node, s3, bucket):
    from s3fs.utils import FileExpired

    put(s3, bucket, "key", b"first version")
    with node.s3fs().open(f"{bucket}/key", cache_type="none") as file:
        assert file.read(5) == b"first"
        put(s3, bucket, "key", b"other content")
        with pytest.raises(FileExpired):
            file.read(5)


def test_pyarrow_partitions_a_data_set_and_deletes_it(node, s3, bucket):
    import pyarrow
    from pyarrow import parquet

    fs, table = node.arrow(), pyarrow.table({"id": range(6), "split": ["test", "train"] * 3})
    parquet.write_to_dataset(table, f"{bucket}/set", partition_cols=["split"], filesystem=fs)
    train = parquet.read_table(f"{bucket}/set", filesystem=fs, filters=[("split", "=", "train")])
    assert train["id"].to_pylist() == [1, 3, 5]
    fs.delete_dir(f"{bucket}/set")
    assert keys(s3, bucket) == []
