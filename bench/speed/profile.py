"""CPU time per request in the cases of bench/compare, for tarn alone. A busy machine distorts this far less
than it does rates. With --perf, each case also leaves a profile of the nodes."""

import argparse
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from .cases import CASES, CLEAR_FLAGS, Loads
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
    parser = argparse.ArgumentParser("bench/profile", description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="may be repeated; default all")
    parser.add_argument("--seconds", type=int, default=2, help="of each case")
    parser.add_argument("--perf", type=Path, metavar="FOLDER", help="write CASE.data there")
    parser.add_argument("--clear", action="store_true", help="with --peer-encryption off")
    options = parser.parse_args()
    rows = []
    with scratch_folder() as folder:
        store = Tarn(folder, flags=CLEAR_FLAGS if options.clear else ())
        with store:
            loads = Loads(store)
            for case in (CASES[key] for key in options.case or CASES):
                loads.warm_up(case)
                with recording(store, options.perf / f"{case.key}.data") if options.perf else nullcontext():
                    sample = loads.run(case, options.seconds)
                figures = (case.rate(sample.result), sample.server_us, sample.client_us)
                rows.append([case.title, *map(number, figures), number(store.peak_memory_mib())])
    print_table(["", "Rate", "Nodes' CPU, µs each", "Client's CPU, µs each", "Peak memory, MiB"], rows)


if __name__ == "__main__":
    main()
