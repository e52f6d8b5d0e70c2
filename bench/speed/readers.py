"""The readers that bench/loader times, in the environment that has torch. Usage: readers.py BUCKET READER...

Each is prepared, with its listing, before the clock starts, and returns the bytes that it read."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from s3fs import S3FileSystem
from s3torchconnector import S3ClientConfig, S3MapDataset
from torch.utils.data import DataLoader, default_collate

from tarnfs import TarnFileSystem
from tarnfs.torch import TarnDataset, TarnLoader

BATCH_SIZE = 64
Reader = Callable[[], int]


def cat(fs: Any, bucket: str) -> Reader:
    paths = fs.find(bucket)
    return lambda: sum(map(len, fs.cat(paths).values()))


def get(fs: Any, bucket: str) -> Reader:
    paths, folder = fs.find(bucket), tempfile.mkdtemp(dir=".")
    files = [f"{folder}/{number}" for number in range(len(paths))]

    def read() -> int:
        fs.get(paths, files)
        return sum(Path(file).stat().st_size for file in files)

    return read


def epoch(loader: Any) -> Reader:
    return lambda: sum(int(sizes.sum()) for sizes in loader)


def tarnfs_epoch(bucket: str) -> Reader:
    return epoch(TarnLoader(TarnDataset(f"tarn://{bucket}", transform=lambda it: len(it.data)), BATCH_SIZE))


def connector_epoch(url: str, bucket: str) -> Reader:
    """Only its map-style data set shuffles. A batch's reads are started together, to favour it."""
    config = S3ClientConfig(force_path_style=True)
    objects = S3MapDataset.from_prefix(
        f"s3://{bucket}", region="us-east-1", endpoint=url, s3client_config=config
    )

    def read(batch: list[Any]) -> Any:
        for each in batch:
            each.prefetch()
        return default_collate([len(each.read()) for each in batch])

    return epoch(DataLoader(objects, BATCH_SIZE, shuffle=True, collate_fn=read))


def main(bucket: str, *names: str) -> None:
    first_url = os.environ["AWS_ENDPOINT_URL"].split(",")[0]
    ours, theirs = TarnFileSystem(), S3FileSystem(endpoint_url=first_url)
    readers: dict[str, Callable[[str], Reader]] = {
        "tarnfs_cat": partial(cat, ours),
        "s3fs_cat": partial(cat, theirs),
        "tarnfs_get": partial(get, ours),
        "s3fs_get": partial(get, theirs),
        "tarnfs_epoch": tarnfs_epoch,
        "connector_epoch": partial(connector_epoch, first_url),
    }
    sizes = theirs.du(bucket, total=False)
    rates: dict[str, list[float]] = {}
    for name in names:
        read, start = readers[name](bucket), time.monotonic()
        if read() != sum(sizes.values()):
            raise SystemExit(f"{name} did not read every byte")
        rates.setdefault(name, []).append(len(sizes) / (time.monotonic() - start))
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
