"""Counts what cold reads cost the data drives: each is XFS on a loop device, remounted before the reads.

Needs root. The counts are the kernel's, and do not depend on the load. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.objects import KIB, MIB
from harness.volumes import Volume

from .load import Corpus
from .output import print_table, say, verdict
from .stores import Minio, Seaweed, Store, Tarn, scratch_folder

DRIVE_BYTES = 4096 * MIB
SECTOR_BYTES = 512


@dataclass(frozen=True)
class Case:
    name: str
    profile: str
    objects: int
    size: int
    requests: int  # Few enough that they rarely meet what an earlier one brought into the cache.
    reads_max: float
    kib_max: float | None = None


CASES = (
    Case("256 KiB range", "shuffle", 32, 32 * MIB, 200, 1.5, 330),
    Case("200 KiB object", "dataset", 400, 200 * KIB, 200, 1.5),
    Case("8 KiB object", "dataset", 400, 8 * KIB, 200, 0),
)

Cost = tuple[float, float]  # Reads and KiB.


def cost_so_far(drives: Sequence[Path]) -> Cost:
    reads = sectors = 0
    for drive in drives:
        device = drive.stat().st_dev
        fields = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()
        reads, sectors = reads + int(fields[0]), sectors + int(fields[2])
    return reads, sectors * SECTOR_BYTES / KIB


def cost_of(case: Case, corpus: Corpus, store: Store) -> Cost:
    before = cost_so_far(store.drives)
    result = corpus.measure(store.endpoints, case.profile, clients=1, requests=case.requests, duration="1m")
    reads, kib = cost_so_far(store.drives)
    return (reads - before[0]) / result.requests, (kib - before[1]) / result.requests


@contextmanager
def on_volumes(store: Store) -> Iterator[list[Volume]]:
    volumes = [Volume(drive) for drive in store.drives]
    with ExitStack() as stack:
        for volume in volumes:
            volume.path.rmdir()
            stack.callback(volume.destroy)
            volume.create(DRIVE_BYTES)
        yield volumes


def empty_caches(volumes: Sequence[Volume]) -> None:
    for volume in volumes:
        volume.restore_power()


def run_cases(store: Store) -> list[Cost]:
    with on_volumes(store) as volumes:
        with store:
            corpora = [Corpus(store.endpoints, case.objects, case.size, clients=4) for case in CASES]
        empty_caches(volumes)
        with store:
            return [cost_of(case, corpus, store) for case, corpus in zip(CASES, corpora, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser("bench/device-reads", description=__doc__)
    parser.add_argument("--peers", action="store_true", help="count MinIO's and SeaweedFS's too")
    makers: list[Callable[[Path], Store]] = [Tarn, Minio, Seaweed] if parser.parse_args().peers else [Tarn]
    if os.geteuid() != 0:
        parser.error("loop devices need root")
    costs = {}
    for make in makers:
        with scratch_folder() as folder:
            store = make(folder)
            say(store.name)
            costs[store.name] = run_cases(store)
    rows, all_met = [], True
    for index, case in enumerate(CASES):
        reads, kib = costs[Tarn.name][index]
        met = reads <= case.reads_max and (case.kib_max is None or kib <= case.kib_max)
        target = f"{case.reads_max} reads" + (f", {case.kib_max} KiB" if case.kib_max else "")
        cells = ["{:.2f} reads, {:,.0f} KiB".format(*each[index]) for each in costs.values()]
        rows.append([case.name, *cells, f"{target}, {verdict(met)}"])
        all_met &= met
    print_table(["One cold read of a", *costs, "Target"], rows)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
