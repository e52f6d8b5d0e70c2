"""Extents on MODELLED hard disks (tests/faults/hard_disk.c): one head, 8 ms a seek, 200 MB/s, no cache.

The time for which the drives work depends little on the machine, unlike the time on the clock.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from harness.faults import Faults
from harness.healing import bytes_used, lose
from harness.objects import MIB, get
from harness.waiting import in_parallel

from .extent_counts import FLAGS, SAMPLE_BYTES
from .load import Corpus, Result
from .output import number, print_table, verdict
from .stores import DRIVES, Tarn, scratch_folder

SEEK_S, BYTES_PER_S = 0.008, 200e6
AWS_CLI_PART_BYTES = 8 * MIB
STREAMS = 8
STREAM_TARGET_MB_PER_S = 170
SLOWDOWN_MAX = 2
REBUILD_SPEEDUP_MIN = 10


@dataclass(frozen=True)
class Times:
    clock_s: float
    busy_s: float  # Summed over the drives.


class Lake:
    """Four nodes, whose drives are as fast as the machine's except while they are modelled."""

    def __init__(self, store: Tarn) -> None:
        self.store, self.at = store, store.endpoints
        self._faults = [(Faults(node), node) for node in store.site.nodes]

    def corpus(self, bucket: str, objects: int, size: int, **options: object) -> Corpus:
        self.store.site.s3.create_bucket(Bucket=bucket)
        return Corpus(self.at, objects, size, bucket, clients=4, **options)

    @contextmanager
    def modelled(self) -> Iterator[Callable[[], float]]:
        """Yields a function that tells for how long the drives have worked."""
        with ExitStack() as rules:
            drives = [(faults, drive) for faults, node in self._faults for drive in node.drives]
            disks = [rules.enter_context(faults.hard_disk(drive)) for faults, drive in drives]
            yield lambda: sum(disk.amount for disk in disks) / 1e6

    def time(self, work: Callable[[], object]) -> Times:
        with self.modelled() as busy_s:
            start = time.monotonic()
            work()
            return Times(time.monotonic() - start, busy_s())

    def read_in_order(self, corpus: Corpus, keys: list[str], clients: int) -> None:
        s3s = [endpoint.s3 for endpoint in self.at]
        in_parallel(lambda n: len(get(s3s[n % len(s3s)], corpus.bucket, keys[n])), range(len(keys)), clients)


@contextmanager
def running_lake(drives: int = DRIVES) -> Iterator[Lake]:
    with scratch_folder() as folder:
        lake = Lake(Tarn(folder, drives=drives, flags=FLAGS))
        with lake.store:
            yield lake


def seeks() -> bool:
    """the seeks of whole objects, read at random and in a row, and the rate of streams"""
    with running_lake() as lake:
        samples = lake.corpus("samples", 1600, SAMPLE_BYTES)
        parts = lake.corpus("parts", STREAMS, 128 * MIB, part_size=AWS_CLI_PART_BYTES)
        scattered = {
            "323 KB": (samples, SAMPLE_BYTES),
            "1 MiB": (lake.corpus("medium", 400, MIB), MIB),
            "4 MiB": (lake.corpus("large", 160, 4 * MIB), 4 * MIB),
        }
        in_a_row = samples.keys(lake.at[0])
        idle = lake.time(partial(time.sleep, 5))

        def seeks_each(work: Callable[[], object], count: int, size: int) -> float:
            """Time that neither the objects' bytes nor an idle node's writes explain counts as seeking."""
            times = lake.time(work)
            busy_s = times.busy_s - times.clock_s * idle.busy_s / idle.clock_s
            return (busy_s / count - size / BYTES_PER_S) / SEEK_S

        def measure() -> dict[str, float]:
            figures = {}
            for name, (corpus, size) in scattered.items():
                count = min(corpus.bytes // size // 4, 200)  # So few that they make no rows by chance.
                read = partial(corpus.measure, lake.at, "dataset", clients=1, requests=count, duration="10m")
                figures[f"Seeks for {name}, at random"] = seeks_each(read, count, size)
            for clients, keys in ((1, in_a_row[:800]), (8, in_a_row[800:])):
                row = f"Seeks for 323 KB, in a row, {clients} at a time"
                figures[row] = seeks_each(
                    partial(lake.read_in_order, samples, keys, clients), 800, SAMPLE_BYTES
                )
            stream = partial(
                parts.measure, lake.at, "dataset", clients=STREAMS, requests=STREAMS, duration="10m"
            )
            figures["Streams of 8 MiB parts, MB/s per busy drive"] = (
                parts.bytes / 1e6 / lake.time(stream).busy_s
            )
            return figures

        before = measure()
        lake.store.consolidate()
        after = measure()
    print_table(
        ["Modelled", "As written", "Consolidated"],
        [[name, number(before[name]), number(after[name])] for name in before],
    )
    met = list(after.values())[-1] >= STREAM_TARGET_MB_PER_S
    print(f"The streams' target is {STREAM_TARGET_MB_PER_S} MB/s: {verdict(met)}")
    return met


def latency() -> bool:
    """what consolidation costs the readers of other objects"""
    rows = []
    with running_lake() as lake:
        # Enough to lie on every drive. Being consolidated, these have the least latency to begin with.
        read = lake.corpus("read", 3200, SAMPLE_BYTES)
        lake.store.consolidate()
        for clients in (1, 16):
            due = [
                lake.corpus(f"samples{clients}", 1600, SAMPLE_BYTES),
                lake.corpus(f"parts{clients}", 4, 128 * MIB, part_size=AWS_CLI_PART_BYTES),
            ]
            probe = partial(read.measure, lake.at, "dataset", clients=clients)
            with lake.modelled(), ThreadPoolExecutor(1) as pool:
                idle, start = probe(duration="15s"), time.monotonic()
                consolidation = pool.submit(lake.store.run, "consolidate", "--wait")
                during: list[Result] = []
                while not consolidation.done():
                    during.append(probe(duration="15s"))
                consolidation.result()
                rate = sum(each.bytes for each in due) / 1e6 / (time.monotonic() - start)
            lake.store.consolidate()
            worst = max(during, key=lambda result: result.p99_ms)
            figures = [
                idle.p50_ms,
                worst.p50_ms,
                idle.p99_ms,
                worst.p99_ms,
                idle.requests_per_s,
                worst.requests_per_s,
            ]
            pairs = [f"{number(a)} to {number(b)}" for a, b in zip(figures[::2], figures[1::2], strict=True)]
            rows.append(
                [str(clients), *pairs, number(rate), verdict(worst.p99_ms <= SLOWDOWN_MAX * idle.p99_ms)]
            )
        print(f"Peak memory of a node: {lake.store.peak_memory_mib():.0f} MiB")
    header = ["Modelled: clients", "p50, ms", "p99, ms", "GETs a second", "Consolidated, MB/s at least"]
    print_table([*header, f"p99 within {SLOWDOWN_MAX}x"], rows)
    return all(row[-1] == verdict(True) for row in rows)


def rebuild() -> bool:
    """the repair of a lost drive of 323 KB objects"""
    with running_lake(DRIVES + 1) as lake:
        site = lake.store.site
        samples = lake.corpus("samples", 6400, SAMPLE_BYTES)

        def lose_a_drive(index: int) -> list[float]:
            drive = max(site.nodes[index].drives, key=bytes_used)
            before = site.node.status()["repair"]["bytes_written"]
            lose(site.node, drive)
            lake.store.drives.remove(drive)
            times = lake.time(partial(lake.store.run, "repair", "--wait"))
            megabytes = (site.node.status()["repair"]["bytes_written"] - before) / 1e6
            return [megabytes, times.clock_s, megabytes / times.clock_s, 1000 * times.busy_s / megabytes]

        before = lose_a_drive(0)
        lake.store.consolidate()
        after = lose_a_drive(1)
        samples.measure(lake.at, "dataset", clients=4, requests=6400, duration="10m")  # It verifies them.
    names = ["MB rebuilt", "Seconds", "MB/s", "Drives' work for each MB, ms"]
    print_table(
        ["Modelled", "As written", "Consolidated"],
        [[name, number(old), number(new)] for name, old, new in zip(names, before, after, strict=True)],
    )
    by_clock, by_work = after[2] / before[2], before[3] / after[3]
    met = by_clock >= REBUILD_SPEEDUP_MIN
    print(f"It is {by_clock:.1f}x as fast, and takes {by_work:.1f}x less of the drives' time.")
    print(f"The target is {REBUILD_SPEEDUP_MIN}x as fast: {verdict(met)}")
    return met


PARTS: dict[str, Callable[[], bool]] = {"seeks": seeks, "latency": latency, "rebuild": rebuild}
