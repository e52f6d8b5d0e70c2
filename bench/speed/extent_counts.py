"""Device reads, space and the bytes that a copy writes, as the kernel counts them. Each drive is XFS."""

import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.objects import MIB, get

from .device_reads import cost_so_far, empty_caches, on_volumes
from .load import BUCKET, Corpus
from .output import print_table, say, verdict
from .stores import Minio, Seaweed, Store, Tarn, scratch_folder

# Consolidation waits for the command, and the former blobs go at once.
FLAGS = ["--consolidate-after", "24h", "--reclaim-grace", "1s"]
SAMPLE_BYTES = 323_000

# The size and the number of objects.
MIX = {
    "110 KB": (110_000, 1600),
    "323 KB": (SAMPLE_BYTES, 1600),
    "1 MiB": (MIB, 400),
    "4 MiB": (4 * MIB, 160),
}
READ = ("323 KB", "1 MiB", "4 MiB")
REQUESTS = 100
COPY_BYTES = 256 * MIB
READS_MAX, DRIVES_MAX, SPACE_MAX, COPIED_MAX = 1.2, 1.2, 1.6, 0.02


@dataclass(frozen=True)
class ReadCost:
    reads: float
    drives: float
    kib: float

    def __str__(self) -> str:
        return f"{self.reads:.2f} reads on {self.drives:.2f} drives, {self.kib:,.0f} KiB"


@dataclass(frozen=True)
class Counts:
    reads: dict[str, ReadCost]
    space: float
    copied: float


def cold_read_cost(store: Store, corpus: Corpus) -> ReadCost:
    """Of objects drawn at random, each read once."""
    keys = random.Random(0).sample(corpus.keys(store.endpoints[0]), REQUESTS)
    costs = []
    for number, key in enumerate(keys):
        before = [cost_so_far([drive]) for drive in store.drives]
        get(store.endpoints[number % len(store.endpoints)].s3, corpus.bucket, key)
        after = [cost_so_far([drive]) for drive in store.drives]
        costs += [
            (new[0] - old[0], new[1] - old[1]) for old, new in zip(before, after, strict=True) if new != old
        ]
    reads, kib = (sum(cost[column] for cost in costs) for column in (0, 1))
    return ReadCost(reads / REQUESTS, len(costs) / REQUESTS, kib / REQUESTS)


def bytes_taken(drives: Sequence[Path]) -> int:
    return sum(shutil.disk_usage(drive).used for drive in drives)


def bytes_written(store: Store) -> int:
    """By the servers, to any disk: records count too."""
    files = [Path(f"/proc/{process.child.pid}/io") for process in store.processes if process.child]
    return sum(int(file.read_text().partition("\nwrite_bytes:")[2].split()[0]) for file in files)


def share_written_by_a_copy(store: Store) -> float:
    s3, before = store.endpoints[0].s3, bytes_written(store)
    [key] = Corpus(store.endpoints, 1, COPY_BYTES).keys(store.endpoints[0])
    uploaded = bytes_written(store)
    if uploaded - before < COPY_BYTES:
        raise RuntimeError("the kernel does not count the servers' writes: put TMPDIR on a disk")
    s3.copy_object(Bucket=BUCKET, Key="copy", CopySource={"Bucket": BUCKET, "Key": key})
    return (bytes_written(store) - uploaded) / COPY_BYTES


def count_store(store: Store) -> dict[str, Counts]:
    """One column, and for tarn a second once it has consolidated."""
    with on_volumes(store) as volumes:
        empty = bytes_taken(store.drives)
        with store:
            mix = {
                name: Corpus(store.endpoints, count, size, clients=4) for name, (size, count) in MIX.items()
            }

        def measure() -> tuple[dict[str, ReadCost], float]:
            empty_caches(volumes)
            with store:
                reads = {name: cold_read_cost(store, mix[name]) for name in READ}
                return reads, (bytes_taken(store.drives) - empty) / sum(each.bytes for each in mix.values())

        columns = {store.name: measure()}
        if isinstance(store, Tarn):
            with store:
                store.consolidate()
            columns["tarn, consolidated"] = measure()
        with store:
            copied = share_written_by_a_copy(store)
    return {name: Counts(*column, copied) for name, column in columns.items()}


def count(with_peers: bool) -> bool:
    makers: list[Callable[[Path], Store]] = [lambda folder: Tarn(folder, flags=FLAGS)]
    columns: dict[str, Counts] = {}
    for make in [*makers, Minio, Seaweed] if with_peers else makers:
        with scratch_folder() as folder:
            store = make(folder)
            say(store.name)
            columns |= count_store(store)
    ours, rows = columns["tarn, consolidated"], []

    def add_row(name: str, cells: Sequence[object], target: str, met: bool) -> None:
        rows.append([name, *map(str, cells), target, verdict(met)])

    for name in READ:
        cost, cells = ours.reads[name], [each.reads[name] for each in columns.values()]
        if MIX[name][0] < MIB:
            add_row(f"Cold GET of {name}", cells, f"{READS_MAX} reads", cost.reads <= READS_MAX)
        else:
            add_row(f"Cold GET of {name}", cells, f"{DRIVES_MAX} drives", cost.drives <= DRIVES_MAX)
    spaces = [f"{each.space:.2f}x" for each in columns.values()]
    add_row("Space for the mix", spaces, f"{SPACE_MAX}x", ours.space <= SPACE_MAX)
    copies = [f"{each.copied:.2%}" for each in columns.values()]
    add_row("Written by a copy of 256 MiB", copies, f"{COPIED_MAX:.0%}", ours.copied < COPIED_MAX)
    print_table(["", *columns, "Target", ""], rows)
    return all(row[-1] == verdict(True) for row in rows)
