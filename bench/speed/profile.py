"""CPU time per request in the cases of bench/compare, for tarn alone. A busy machine distorts this far less
than it does rates. With --perf, each case also leaves a profile of the nodes."""

import argparse
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from .compare import CASES, WARM_UP, Loads
from .output import number, print_table
from .stores import Tarn, scratch_folder

PERF_START_S = 2


@contextmanager
def recording(store: Tarn, file: Path) -> Iterator[None]:
    pids = ",".join(str(node.child.pid) for node in store.site.nodes if node.child)
    command = ["perf", "record", "--quiet", "-g", "--freq=2000", "--pid", pids, "--output", str(file)]
    with subprocess.Popen(command) as perf:
        try:
            time.sleep(PERF_START_S)
            yield
        finally:
            perf.send_signal(signal.SIGINT)


def main() -> None:
    cases = {case.key: case for case in CASES}
    parser = argparse.ArgumentParser("bench/profile", description=__doc__)
    parser.add_argument("--case", action="append", choices=cases, help="may be repeated; default all")
    parser.add_argument("--duration", default="2s", help="of each case")
    parser.add_argument("--perf", type=Path, metavar="FOLDER", help="write CASE.data there")
    options = parser.parse_args()
    rows = []
    with scratch_folder() as folder:
        store = Tarn(folder)
        with store:
            loads = Loads(store)
            for case in (cases[key] for key in options.case or cases):
                os.sync()
                loads.run(case, WARM_UP)
                with recording(store, options.perf / f"{case.key}.data") if options.perf else nullcontext():
                    before = store.cpu_seconds()
                    result = loads.run(case, options.duration)
                    seconds = (store.cpu_seconds() - before, result.client_cores * result.seconds)
                costs = (number(each * 1e6 / result.requests) for each in seconds)
                rows.append([case.title, number(case.rate(result)), *costs, number(store.peak_memory_mib())])
    print_table(["", "Rate", "Nodes' CPU, µs each", "Client's CPU, µs each", "Peak memory, MiB"], rows)


if __name__ == "__main__":
    main()
