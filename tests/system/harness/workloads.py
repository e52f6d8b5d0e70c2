"""What a training cluster does with its lake, through the real clients. Each can be written, then checked."""

import io
import os
import tarfile
import time

from .objects import KIB, MIB, head, payload


def read_tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Checkpoint:
    """A folder synced by aws-cli. Its weights are large enough to go as a multipart upload."""

    def __init__(self, bucket, scratch, name="step-100"):
        self.bucket, self.scratch, self.name = bucket, scratch, name
        self.url = f"s3://{bucket}/{name}"
        sizes = {
            "model/weights.bin": 9 * MIB + 17,
            "optimizer state+1.pt": 200 * KIB,
            "config.json": 300,
            ".done": 0,
        }
        self.files = {path: payload(size, name) for path, size in sizes.items()}
        self.folder = scratch / name

    def write(self, node):
        for path, data in self.files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(data)
            # S3's times are whole seconds, so a file uploaded in the second of its writing looks newer.
            os.utime(self.folder / path, (time.time() - 60,) * 2)
        node.aws("s3", "sync", self.folder, self.url)
        assert head(node.s3, self.bucket, f"{self.name}/model/weights.bin")["ETag"].endswith('-2"')

    def check(self, node):
        restored = self.scratch / f"restored-{len(list(self.scratch.iterdir()))}"
        node.aws("s3", "sync", self.url, restored)
        assert read_tree(restored) == self.files


class Shard:
    """A tar of samples that s3fs writes in parts, and reads as a stream and by seeking."""

    def __init__(self, bucket, name="shard-000.tar"):
        self.path = f"{bucket}/shards/{name}"
        self.samples = {f"{number:04}.jpg": payload(150 * KIB + number, name) for number in range(40)}

    def write(self, node):
        with (
            node.s3fs().open(self.path, "wb", block_size=5 * MIB) as file,
            tarfile.open(fileobj=file, mode="w|") as tar,
        ):
            for name, data in self.samples.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))

    def check(self, node):
        fs, places, found = node.s3fs(), {}, {}
        with fs.open(self.path, block_size=MIB) as file, tarfile.open(fileobj=file, mode="r|") as tar:
            for member in tar:
                found[member.name] = tar.extractfile(member).read()
                places[member.name] = member.offset_data
        assert found == self.samples

        with fs.open(self.path, cache_type="none") as file:
            for name in list(self.samples)[::-3]:
                file.seek(places[name])
                assert file.read(len(self.samples[name])) == self.samples[name]


class Table:
    """Parquet, by pyarrow's own S3 client."""

    def __init__(self, bucket, name="train.parquet"):
        import pyarrow  # Slow to import, and few tests need it.

        self.path = f"{bucket}/tables/{name}"
        rows = range(4000)
        self.table = pyarrow.table({"id": list(rows), "embedding": [payload(256, row) for row in rows]})

    def write(self, node):
        from pyarrow import parquet

        parquet.write_table(self.table, self.path, filesystem=node.arrow(), row_group_size=1000)

    def check(self, node):
        from pyarrow import parquet

        fs = node.arrow()
        assert parquet.read_table(self.path, filesystem=fs).equals(self.table)
        with parquet.ParquetFile(self.path, filesystem=fs) as file:
            assert file.read_row_group(2, columns=["id"])["id"].to_pylist() == list(range(2000, 3000))
