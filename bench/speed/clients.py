"""Real clients with their default settings, on tarn and on MinIO: aws-cli uploads a checkpoint, and s3fs
reads it as a data loader reads a shard."""

import argparse
import os
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.objects import KIB, MIB

from .load import BUCKET
from .output import number, print_table, say, warn_if_busy
from .stores import Minio, Store, Tarn, scratch_folder

KEY = "checkpoint"
REPEATS = 3
RANGES, RANGE_BYTES = 200, 256 * KIB


def upload(store: Store, file: Path) -> int:
    store.endpoints[0].aws("s3", "cp", "--only-show-errors", file, f"s3://{BUCKET}/{KEY}")
    return file.stat().st_size


def read_through(store: Store, expected: bytes) -> int:
    with store.endpoints[0].s3fs().open(f"{BUCKET}/{KEY}") as shard:
        for offset in range(0, len(expected), MIB):
            if shard.read(MIB) != expected[offset : offset + MIB]:
                raise SystemExit(f"{store.name} returned wrong bytes near offset {offset}")
    return len(expected)


def read_ranges(store: Store, expected: bytes) -> int:
    starts = random.sample(range(len(expected) - RANGE_BYTES), RANGES)
    ends = [start + RANGE_BYTES for start in starts]
    pieces = store.endpoints[0].s3fs().cat_ranges([f"{BUCKET}/{KEY}"] * RANGES, starts, ends, batch_size=16)
    if pieces != [expected[start:end] for start, end in zip(starts, ends, strict=True)]:
        raise SystemExit(f"{store.name} returned a wrong range")
    return RANGES * RANGE_BYTES


def best_mb_per_s(transfer: Callable[[], int]) -> float:
    rates = []
    for _ in range(REPEATS):
        os.sync()
        start = time.monotonic()
        rates.append(transfer() / 1e6 / (time.monotonic() - start))
    return max(rates)


def run_cases(make: Callable[[Path], Store], content: bytes) -> dict[str, float]:
    with scratch_folder() as folder:
        file = folder / KEY
        file.write_bytes(content)
        store = make(folder)
        say(store.name)
        with store:
            return {
                "aws s3 cp of a checkpoint": best_mb_per_s(partial(upload, store, file)),
                "s3fs reading it through": best_mb_per_s(partial(read_through, store, content)),
                "s3fs reading 256 KiB ranges": best_mb_per_s(partial(read_ranges, store, content)),
            }


def main() -> None:
    parser = argparse.ArgumentParser("bench/clients", description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="of the checkpoint, in MiB")
    content = os.urandom(parser.parse_args().size * MIB)
    warn_if_busy()
    tarn = run_cases(Tarn, content)
    minios = [run_cases(partial(Minio, direct_io=direct_io), content) for direct_io in (False, True)]
    rows = []
    for name, rate in tarn.items():
        minio = max(each[name] for each in minios)
        rows.append([name, number(rate), number(minio), f"{rate / minio:.2f}x"])
    print_table(["MB/s", Tarn.name, Minio.name, "Ratio"], rows)


if __name__ == "__main__":
    main()
