"""Measures what the stores' journals cost small PUTs, and how long a recovery from them takes."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness.disasters import journals, lose_all_stores, recover
from harness.environment import BINARY
from harness.holdings import usage
from harness.members import ask
from harness.objects import KIB

from .cases import CLIENT_START_S, duration
from .load import BUCKET, Corpus, measure
from .output import number, print_table, say, warn_if_busy
from .stores import NODES, Tarn, scratch_folder

POLL_S = 0.1
# Under a load of inline objects, the drives' threads have nothing else to do.
JOURNAL_THREADS = ("journal", "drive")


def journal_cpu_seconds(store: Tarn) -> float:
    nanoseconds = 0
    for pid in [node.child.pid for node in store.site.nodes if node.child]:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):  # The thread may have ended.
                if (thread / "comm").read_text().strip() in JOURNAL_THREADS:
                    nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def put_round(binary: Path, options: argparse.Namespace) -> tuple[float, float, float]:
    """PUTs a second, the servers' CPU microseconds for each, and the journal threads' share of those."""
    with scratch_folder() as folder:
        store = Tarn(folder, options.nodes)
        for node in store.site.nodes:
            node.binary = binary
        with store, ThreadPoolExecutor() as threads:
            load = {"only": "put", "size": 8 * KIB, "duration": duration(options.seconds)}
            running = threads.submit(measure, store.endpoints, "small", BUCKET, **load)
            time.sleep(CLIENT_START_S)
            began, total, own = time.monotonic(), store.cpu_seconds(), journal_cpu_seconds(store)
            time.sleep(options.seconds - CLIENT_START_S)
            total, own = store.cpu_seconds() - total, journal_cpu_seconds(store) - own
            cores = total / (time.monotonic() - began)
            rate = running.result().requests_per_s
    return rate, cores * 1e6 / rate, own / total


def puts(options: argparse.Namespace) -> None:
    binaries = {"this build": BINARY} | ({"--against": options.against} if options.against else {})
    rounds: dict[str, list[tuple[float, float, float]]] = {name: [] for name in binaries}
    for _ in range(options.rounds):
        for name, binary in binaries.items():
            rounds[name].append(put_round(binary, options))
    rows = []
    for name, samples in rounds.items():
        rate, cpu_us, share = map(statistics.median, zip(*samples, strict=True))
        rows.append([name, number(rate), number(cpu_us), f"{share:.1%}"])
    print_table(
        ["PUT 8 KiB, medians", "Requests/s", "CPU µs each", "Of that, in the journal's threads"], rows
    )


def wait_for(holds: Callable[[], bool]) -> None:
    while not holds():
        time.sleep(POLL_S)


def recovery(options: argparse.Namespace) -> None:
    with scratch_folder() as folder, (store := Tarn(folder, options.nodes)):
        site = store.site
        say(f"Writing {options.objects} objects of {options.size} bytes")
        corpus = Corpus(store.endpoints, options.objects, options.size)
        objects = usage(site.node, BUCKET)["live_objects"]
        time.sleep(2)
        lag_ms = max(journal["lag_ms"] for journal in journals(site.node))
        for node in site.nodes:
            lose_all_stores(node)
        size = sum(path.stat().st_size for drive in site.drives for path in drive.glob("journal/*"))

        began = time.monotonic()
        recover(site, wait=False)
        wait_for(lambda: all(node.check() or node.health("ready") == 200 for node in site.nodes))
        rows = [["Every node serves", f"{time.monotonic() - began:.1f}"]]
        wait_for(lambda: ask(site.node, "partitions", "show")["moving"] == 0)
        rows.append(["The stores are levelled", f"{time.monotonic() - began:.1f}"])
        wait_for(lambda: any("relinked" in node.log() for node in site.nodes))
        rows.append(["The keys are relinked", f"{time.monotonic() - began:.1f}"])

        if usage(site.node, BUCKET)["live_objects"] != objects:
            raise RuntimeError("the count of objects has changed")
        corpus.measure(store.endpoints, "dataset", duration="2s")
        say(f"The journals took {size / 2**20:.0f} MiB, and lagged by {lag_ms} ms at the kill")
        print_table([f"Recovery of {options.objects} objects", "Seconds from the start"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("bench/journal", description=__doc__)
    parser.add_argument("what", choices=["puts", "recovery"])
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--objects", type=int, default=1_000_000, help="to recover")
    parser.add_argument(
        "--size", type=int, default=256, help="of each of those; small ones lie in the journals"
    )
    parser.add_argument("--against", type=Path, help="a build that keeps no journal, for the PUTs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=8, help="of each round")
    options = parser.parse_args()
    warn_if_busy()
    (puts if options.what == "puts" else recovery)(options)


if __name__ == "__main__":
    main()
