"""Runs the same load on tarn, MinIO and SeaweedFS in turn, and prints the ratios against tarn's targets.

Four nodes of three drives, on loopback; a warm cache. Exits with 1 if a target is missed.
"""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.objects import KIB, MIB
from harness.waiting import wait_until

from . import chart
from .load import Corpus, Result, measure
from .output import number, print_table, say, verdict, warn_if_busy
from .stores import Minio, Seaweed, Store, Tarn, scratch_folder

MEMORY_TARGET_MIB = 400
NODE_DOWN_TARGET = 0.7
WARM_UP = "500ms"


@dataclass(frozen=True)
class Case:
    key: str
    name: str
    in_megabytes: bool
    targets: tuple[float, float]  # Over MinIO, and over SeaweedFS.

    @property
    def title(self) -> str:
        return f"{self.name}, {'MB/s' if self.in_megabytes else 'per s'}"

    def rate(self, result: Result) -> float:
        return result.mb_per_s if self.in_megabytes else result.requests_per_s


GET_SMALL = Case("get", "GET 8 KiB", False, (15, 2))
HEAD = Case("head", "HEAD", False, (8, 1.2))
RANGE = Case("range", "Random 256 KiB range", False, (10, 1.5))
GET_LARGE = Case("get-large", "GET 32 MiB", True, (1.75, 1.25))
PUT_SMALL = Case("put", "PUT 8 KiB", False, (10, 1.2))
PUT_LARGE = Case("put-large", "PUT 8 MiB", True, (2, 2))
CASES = (GET_SMALL, HEAD, RANGE, GET_LARGE, PUT_SMALL, PUT_LARGE)
PEERS = (Minio.name, Seaweed.name)


@dataclass
class Figures:
    """Of several rounds, the best counts."""

    results: dict[Case, Result] = field(default_factory=dict)
    memory_mib: float = 0
    node_down_mb_per_s: float = 0

    def add(self, case: Case, result: Result) -> None:
        self.results[case] = max(result, self.results.get(case, result), key=lambda it: it.requests_per_s)

    def rate(self, case: Case) -> float:
        return case.rate(self.results[case])


class Loads:
    """Writes what the cases read."""

    def __init__(self, store: Store) -> None:
        at = store.endpoints
        small, large = Corpus(at, 1000, 8 * KIB), Corpus(at, 16, 32 * MIB, clients=4)
        self.large = large
        self._loads: dict[Case, Callable[..., Result]] = {
            GET_SMALL: partial(small.measure, at, "small", only="get"),
            HEAD: partial(small.measure, at, "small", only="head"),
            RANGE: partial(large.measure, at, "shuffle"),
            GET_LARGE: partial(large.measure, at, "dataset", clients=4),
            PUT_SMALL: partial(measure, at, "small", only="put", size=8 * KIB),
            PUT_LARGE: partial(measure, at, "checkpoint", size=8 * MIB),
        }

    def run(self, case: Case, duration: str) -> Result:
        return self._loads[case](duration=duration)


def read_with_a_node_down(store: Tarn, large: Corpus, duration: str) -> float:
    lost, *others = store.site.nodes
    lost.kill()
    wait_until(
        lambda: not any(all(node["online"] for node in each.status()["nodes"]) for each in others),
        "the others miss the node",
    )
    return large.measure(others, "dataset", clients=4, duration=duration).mb_per_s


def run_cases(store: Store, duration: str, figures: Figures) -> None:
    loads = Loads(store)
    for case in CASES:
        os.sync()  # So that no case pays for the writes of the last.
        if case not in (PUT_SMALL, PUT_LARGE):
            loads.run(case, WARM_UP)
        figures.add(case, loads.run(case, duration))
        say(f"  {case.title}: {number(figures.rate(case))}")
    figures.memory_mib = max(figures.memory_mib, store.peak_memory_mib())
    if isinstance(store, Tarn):
        rate = read_with_a_node_down(store, loads.large, duration)
        figures.node_down_mb_per_s = max(figures.node_down_mb_per_s, rate)


def run_stores(duration: str, rounds: int) -> dict[str, Figures]:
    makers: list[Callable[[Path], Store]] = [Tarn, Minio, partial(Minio, direct_io=True), Seaweed]
    figures = {name: Figures() for name in (Tarn.name, *PEERS)}
    for make in makers * rounds:
        with scratch_folder() as folder:
            store = make(folder)
            say(store.name)
            with store:
                run_cases(store, duration, figures[store.name])
    return figures


def print_rates(figures: dict[str, Figures]) -> bool:
    rows, all_met = [], True
    for case in CASES:
        row = [case.title, *(number(each.rate(case)) for each in figures.values())]
        for peer, target in zip(PEERS, case.targets, strict=True):
            ratio = figures[Tarn.name].rate(case) / figures[peer].rate(case)
            row.append(f"{ratio:.2f}x ({target}x, {verdict(ratio >= target)})")
            all_met &= ratio >= target
        rows.append(row)
    rows.append(
        ["Peak memory of a node, MiB", *(number(each.memory_mib) for each in figures.values()), "", ""]
    )
    print_table(["", *figures, *(f"over {peer} (target)" for peer in PEERS)], rows)
    return all_met


def print_times(figures: dict[str, Figures]) -> None:
    def times(result: Result) -> str:
        return f"{number(result.p50_ms)} / {number(result.p99_ms)}"

    rows = [[case.name, *(times(each.results[case]) for each in figures.values())] for case in CASES]
    print_table(["p50 / p99, ms", *figures], rows)


def print_limits(tarn: Figures) -> bool:
    kept = tarn.node_down_mb_per_s / tarn.rate(GET_LARGE)
    is_small, is_steady = tarn.memory_mib < MEMORY_TARGET_MIB, kept >= NODE_DOWN_TARGET
    print(f"A node peaks at {tarn.memory_mib:.0f} MiB (under {MEMORY_TARGET_MIB}, {verdict(is_small)}).")
    print(
        f"With one node down, {GET_LARGE.name} runs at {number(tarn.node_down_mb_per_s)} MB/s: "
        f"{kept:.0%} of its rate ({NODE_DOWN_TARGET:.0%}, {verdict(is_steady)})."
    )
    return is_small and is_steady


def main() -> int:
    parser = argparse.ArgumentParser("bench/compare", description=__doc__)
    parser.add_argument("--duration", default="3s", help="of each case")
    parser.add_argument("--rounds", type=int, default=1, choices=range(1, 10), help="the best counts")
    parser.add_argument("--chart", type=Path, default=Path("comparison.svg"), help="where to write it")
    options = parser.parse_args()
    warn_if_busy()
    figures = run_stores(options.duration, options.rounds)
    rates_met = print_rates(figures)
    print_times(figures)
    limits_met = print_limits(figures[Tarn.name])
    panels = {case.title: {name: each.rate(case) for name, each in figures.items()} for case in CASES}
    caption = f"Four nodes of three drives and the load, all on one machine of {os.cpu_count()} cores."
    options.chart.write_text(chart.draw(panels, caption))
    say(f"The chart is in {options.chart}")
    return 0 if rates_met and limits_met else 1


if __name__ == "__main__":
    sys.exit(main())
