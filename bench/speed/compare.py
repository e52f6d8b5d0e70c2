"""Runs the same loads on tarn, MinIO and SeaweedFS in turn, and prints the medians against tarn's targets.

Four nodes of three drives, on loopback; a warm cache. tarn runs both with and without encryption between
its nodes, and MinIO with and without direct I/O, of which the faster counts. Exits with 1 if a target is
missed.
"""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from harness.objects import MIB
from harness.waiting import wait_until

from . import chart
from .cases import CASES, CLEAR_FLAGS, Case, Loads, Sample, duration
from .output import number, print_table, say, verdict, warn_if_busy
from .stores import Minio, Seaweed, Store, Tarn, scratch_folder

MEMORY_TARGET_MIB = 400
NODE_DOWN_TARGET = 0.7
NODE_DOWN_CASE = CASES["get-large"]
# A MinIO that reaches less of the other's rate in the first round is left out of that case's later rounds.
OUTRUN = 0.7

CLEAR, ENCRYPTED, DIRECT = Tarn.name, "tarn, encrypted", "MinIO, direct I/O"
MAKERS: dict[str, Callable[[Path], Store]] = {
    CLEAR: partial(Tarn, flags=CLEAR_FLAGS),
    Minio.name: Minio,
    ENCRYPTED: Tarn,
    Seaweed.name: Seaweed,
    DIRECT: partial(Minio, direct_io=True),
}
PEERS = (Minio.name, Seaweed.name)
COLUMNS = (CLEAR, ENCRYPTED, *PEERS)
RIVALS = {Minio.name: DIRECT, DIRECT: Minio.name}


class Figures:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.samples: dict[tuple[str, Case], list[Sample]] = defaultdict(list)
        self.memory_mib: dict[str, float] = defaultdict(float)
        self.node_down_mb_per_s = 0.0

    def _rates(self, name: str, case: Case) -> list[float]:
        return [case.rate(sample.result) for sample in self.samples[name, case]]

    def is_wanted(self, name: str, case: Case) -> bool:
        own, rival = self._rates(name, case), self._rates(RIVALS.get(name, name), case)
        return not own or not rival or own[0] >= OUTRUN * rival[0]

    def measure(self, name: str, loads: Loads, case: Case) -> None:
        if not self.is_wanted(name, case):
            return
        loads.warm_up(case)
        self.samples[name, case].append(loads.run(case, self.seconds))
        self.memory_mib[name] = max(self.memory_mib[name], loads.store.peak_memory_mib())
        say(f"  {case.title}, {name}: {number(self._rates(name, case)[-1])}")

    def median(self, name: str, case: Case, figure: Callable[[Sample], float]) -> float:
        best = max(name, RIVALS.get(name, name), key=lambda each: median(self._rates(each, case)))
        return median(map(figure, self.samples[best, case]))

    def rate(self, name: str, case: Case) -> float:
        return self.median(name, case, lambda sample: case.rate(sample.result))


@contextmanager
def started(name: str) -> Iterator[Loads]:
    with scratch_folder() as folder:
        store = MAKERS[name](folder)
        with store:
            yield Loads(store)


def read_with_a_node_down(loads: Loads, seconds: float) -> float:
    assert isinstance(loads.store, Tarn)
    lost, *others = loads.store.site.nodes
    lost.kill()
    wait_until(
        lambda: not any(all(node["online"] for node in each.status()["nodes"]) for each in others),
        "the others miss the node",
    )
    case = NODE_DOWN_CASE
    corpus = loads.corpus(case)
    return corpus.measure(others, case.profile, clients=case.clients, duration=duration(seconds)).mb_per_s


def run_reads(cases: Sequence[Case], rounds: int, figures: Figures) -> None:
    """Reads leave no work behind, so all the stores stay up, and each is filled once."""
    with ExitStack() as stack:
        stores = {name: stack.enter_context(started(name)) for name in MAKERS}
        for case in cases:
            for loads in stores.values():
                loads.corpus(case)
        for round_number in range(rounds):
            say(f"Reads, round {round_number + 1} of {rounds}")
            for case in cases:
                for name, loads in stores.items():
                    figures.measure(name, loads, case)
        if NODE_DOWN_CASE in cases:
            figures.node_down_mb_per_s = read_with_a_node_down(stores[ENCRYPTED], figures.seconds)


def run_writes(cases: Sequence[Case], rounds: int, figures: Figures) -> None:
    """Each store starts empty and alone, so that none pays for another's background work."""
    for round_number in range(rounds):
        say(f"Writes, round {round_number + 1} of {rounds}")
        for name in MAKERS:
            with started(name) as loads:
                for case in cases:
                    figures.measure(name, loads, case)


def print_disk() -> None:
    """Nothing is printed for a file system without direct I/O."""
    with scratch_folder() as folder:
        began = time.monotonic()
        flags = ["bs=8M", "count=128", "oflag=direct", "conv=fdatasync"]
        if subprocess.run(["dd", "if=/dev/zero", f"of={folder}/dd", *flags], capture_output=True).returncode:
            return
        rate = 1024 * MIB / 1e6 / (time.monotonic() - began)
    print(f"dd writes {number(rate)} MB/s directly, which is {number(rate * 8 / 12)} MB/s of objects at 8+4.")


def print_targets(cases: Sequence[Case], figures: Figures) -> bool:
    """Misses are in bold."""
    rows, all_met = [], True
    for case in cases:
        own = figures.rate(CLEAR, case)
        ratios = [own / figures.rate(peer, case) for peer in PEERS]
        cells = [(ratio, target, ".3g") for ratio, target in zip(ratios, case.targets, strict=True)]
        cells.append((figures.rate(ENCRYPTED, case) / own, case.kept_target, ".0%"))
        rows.append([case.name])
        for value, target, style in cells:
            mark = "" if value >= target else "**"
            rows[-1].append(f"{mark}{value:{style}}{mark} ({target:{style}})")
            all_met &= value >= target
    header = [f"Over {peer} (target)" for peer in PEERS] + ["Kept when encrypted (target)"]
    print_table(["Four nodes, 8+4, synced", *header], rows)
    return all_met


def print_figures(cases: Sequence[Case], figures: Figures) -> None:
    def medians(case: Case, figure: Callable[[Sample], float]) -> list[str]:
        return [number(figures.median(name, case, figure)) for name in COLUMNS]

    rates = [[case.title, *(number(figures.rate(name, case)) for name in COLUMNS)] for case in cases]
    peaks = [max(figures.memory_mib[name], figures.memory_mib[RIVALS.get(name, name)]) for name in COLUMNS]
    print_table(["Rate", *COLUMNS], [*rates, ["Peak memory of a node, MiB", *map(number, peaks)]])
    costs = [
        [case.name, *medians(case, lambda it: it.server_us), medians(case, lambda it: it.client_us)[0]]
        for case in cases
    ]
    print_table(["CPU time a request, µs", *COLUMNS, "The client, with tarn"], costs)
    times = [[case.name, *medians(case, lambda it: it.result.p99_ms)] for case in cases]
    print_table(["P99, ms", *COLUMNS], times)


def print_limits(figures: Figures) -> bool:
    peak_mib = max(figures.memory_mib[CLEAR], figures.memory_mib[ENCRYPTED])
    is_small, is_steady = peak_mib < MEMORY_TARGET_MIB, True
    print(f"A node peaks at {peak_mib:.0f} MiB (under {MEMORY_TARGET_MIB}, {verdict(is_small)}).")
    if figures.node_down_mb_per_s:
        kept = figures.node_down_mb_per_s / figures.rate(ENCRYPTED, NODE_DOWN_CASE)
        is_steady = kept >= NODE_DOWN_TARGET
        print(
            f"With one node down, an encrypted {NODE_DOWN_CASE.name} keeps {kept:.0%} of its rate "
            f"({NODE_DOWN_TARGET:.0%}, {verdict(is_steady)})."
        )
    return is_small and is_steady


def main() -> int:
    parser = argparse.ArgumentParser("bench/compare", description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="may be repeated; default all")
    parser.add_argument("--seconds", type=int, default=2, help="of each case in each round")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 10), help="the median counts")
    parser.add_argument("--chart", type=Path, default=Path("comparison.svg"), help="where to write it")
    options = parser.parse_args()
    warn_if_busy()
    cases = [CASES[key] for key in options.case or CASES]
    figures = Figures(options.seconds)
    if reads := [case for case in cases if case.objects]:
        run_reads(reads, options.rounds, figures)
    if writes := [case for case in cases if not case.objects]:
        run_writes(writes, options.rounds, figures)
    rates_met = print_targets(cases, figures)
    print_figures(cases, figures)
    limits_met = print_limits(figures)
    print_disk()
    panels = {case.title: {name: figures.rate(name, case) for name in COLUMNS} for case in cases}
    caption = f"Four nodes of three drives and the load, all on one machine of {os.cpu_count()} cores."
    options.chart.write_text(chart.draw(panels, caption))
    say(f"The chart is in {options.chart}")
    return 0 if rates_met and limits_met else 1


if __name__ == "__main__":
    sys.exit(main())
