"""Streams, checkpoints and small reads on MODELLED hard disks: one head, 8 ms a seek, 200 MB/s, no cache.

The model is tests/faults/hard_disk.c. Exits with 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.faults import Faults
from harness.objects import KIB, MIB

from .load import Corpus, Result, measure
from .output import number, print_table, verdict, warn_if_busy
from .stores import Tarn, scratch_folder

PART_BYTES = 50 * MIB
STREAMS = 16
READ_TARGET_MB_PER_S, WRITE_TARGET_MB_PER_S = 150, 120
STARVED_MS = 1000


def beside(load: Callable[[], Result], probe: Callable[[], Result]) -> Result:
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(load)
        result = probe()
        running.result()
    return result


def print_rates(streams: Result, writes: Result, data: int, parity: int) -> bool:
    """A reader keeps all the drives busy, since each holds data shards of some parts."""
    read_rate, write_rate = streams.mb_per_s / (data + parity), writes.mb_per_s / data
    rows = [
        (f"{STREAMS} streams over 50 MiB parts", streams, read_rate, READ_TARGET_MB_PER_S),
        (f"{STREAMS} checkpoint writers, with parity", writes, write_rate, WRITE_TARGET_MB_PER_S),
    ]
    print_table(
        ["Modelled", "MB/s to clients", "MB/s per drive", "Target"],
        [
            [name, number(result.mb_per_s), number(rate), f"{target}, {verdict(rate >= target)}"]
            for name, result, rate, target in rows
        ],
    )
    return all(rate >= target for _, _, rate, target in rows)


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
    parser.add_argument("--duration", default="10s", help="of each case")
    parser.add_argument(
        "--profile",
        default="2+1",
        choices=["2+1", "4+2", "8+4"],
        help="of one node with that many drives; few drives, so that they and not the CPU are the limit",
    )
    options = parser.parse_args()
    data, parity = map(int, options.profile.split("+"))
    warn_if_busy()
    with scratch_folder() as folder:
        store = Tarn(folder, nodes=1, drives=data + parity, flags=["--profile", options.profile])
        faults, at = Faults(store.site.node), store.endpoints
        with store:
            shards = Corpus(at, STREAMS, 2 * PART_BYTES, part_size=PART_BYTES, clients=4)
            small = Corpus(at, 200, 200 * KIB)
            for drive in store.drives:
                faults.hard_disk(drive)
            common = {"clients": STREAMS, "duration": options.duration}
            stream = partial(shards.measure, at, "dataset", **common)
            write = partial(measure, at, "checkpoint", size=2 * PART_BYTES, part_size=PART_BYTES, **common)
            probe = partial(small.measure, at, "dataset", clients=1, duration=options.duration)
            rates_met = print_rates(stream(), write(), data, parity)
            probes = {
                "alone": probe(),
                "beside the streams": beside(stream, probe),
                "beside the writers": beside(write, probe),
            }
    return 0 if print_probes(probes) and rates_met else 1


if __name__ == "__main__":
    sys.exit(main())
