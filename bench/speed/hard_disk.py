"""Streams, checkpoints and small reads on MODELLED hard disks: one head, 8 ms a seek, 200 MB/s, no cache.

A small machine cannot keep twelve such drives busy. So the default is three, at 2+1, with parts cut down so
that each drive gets the shards that 50 MiB parts make at 8+4. The model is tests/faults/hard_disk.c.
Exits with 1 if a target is missed.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.faults import Faults, Rule
from harness.objects import KIB, MIB

from .load import Corpus, Result
from .output import number, print_table, verdict, warn_if_busy
from .stores import Tarn, scratch_folder

SHARD_BYTES = 50 * MIB // 8
PARTS = 8
STREAMS = 16
READ_TARGET_MB_PER_S, WRITE_TARGET_MB_PER_S = 150, 120
STARVED_MS = 1000


def beside(load: Callable[[], object], probe: Callable[[], Result]) -> Result:
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(load)
        result = probe()
        running.result()
    return result


def rate_row(
    name: str,
    load: Callable[[], object],
    disks: Sequence[Rule],
    megabytes: float,
    raw_factor: float,
    target: int,
) -> list[str]:
    """Only useful bytes count, and the time in which a drive works on anything."""
    before_us, start = sum(disk.amount for disk in disks), time.monotonic()
    load()
    seconds, busy_s = time.monotonic() - start, (sum(disk.amount for disk in disks) - before_us) / 1e6
    rate = megabytes * raw_factor / busy_s
    figures = [number(megabytes / seconds), f"{busy_s / seconds:.1f} of {len(disks)}", number(rate)]
    return [name, *figures, str(target), verdict(rate >= target)]


def print_probes(probes: dict[str, Result]) -> bool:
    print_table(
        ["Modelled: GET 200 KiB", "p50, ms", "p99, ms", f"p99 under {STARVED_MS:,} ms"],
        [
            [name, number(result.p50_ms), number(result.p99_ms), verdict(result.p99_ms < STARVED_MS)]
            for name, result in probes.items()
        ],
    )
    return all(result.p99_ms < STARVED_MS for result in probes.values())


def main() -> int:
    parser = argparse.ArgumentParser("bench/hard-disk", description=__doc__)
    parser.add_argument(
        "--profile",
        default="2+1",
        choices=["2+1", "4+2", "8+4"],
        help="of one node with that many drives",
    )
    options = parser.parse_args()
    data, parity = map(int, options.profile.split("+"))
    size, part_size = PARTS * data * SHARD_BYTES, data * SHARD_BYTES
    warn_if_busy()
    with scratch_folder() as folder:
        store = Tarn(folder, nodes=1, drives=data + parity, flags=["--profile", options.profile])
        faults, at = Faults(store.site.node), store.endpoints
        with store:
            # Unlike the profile `checkpoint`, this reads nothing back, so the drives do nothing but write.
            write = partial(Corpus, at, STREAMS, size, part_size=part_size, clients=STREAMS)
            shards, small = write(), Corpus(at, 200, 200 * KIB)
            disks = [faults.hard_disk(drive) for drive in store.drives]
            # Whole objects: a stream that is cut off has read ahead in vain.
            stream = partial(shards.measure, at, "dataset", clients=STREAMS, requests=STREAMS, duration="10m")
            probe = partial(small.measure, at, "dataset", clients=1, duration="3s")
            megabytes = STREAMS * size / 1e6
            rows = [
                rate_row(f"{STREAMS} streams", stream, disks, megabytes, 1, READ_TARGET_MB_PER_S),
                rate_row(
                    f"{STREAMS} writers", write, disks, megabytes, 1 + parity / data, WRITE_TARGET_MB_PER_S
                ),
            ]
            header = ["Modelled", "MB/s of objects", "Busy drives", "Raw MB/s per busy drive", "Target", ""]
            print_table(header, rows)
            probes = {
                "alone": probe(),
                "beside the streams": beside(stream, probe),
                "beside the writers": beside(write, probe),
            }
    return 0 if print_probes(probes) and all(row[-1] == verdict(True) for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
