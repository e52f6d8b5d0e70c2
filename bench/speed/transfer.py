"""Times `tarn archive` and `tarn stage` against s5cmd, in turns, through one node of one local cluster.

tarn syncs and verifies each file that it stages. s5cmd does neither, so it is timed both alone and with
the `sync` that would make its files as safe.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from harness.environment import BINARY, ROOT, child_environment

from .load import BUCKET
from .output import number, print_table, verdict, warn_if_busy
from .stores import Tarn, scratch_folder

# Files, and the bytes of each.
SHAPES = {"4 x 128 MiB": (4, 128 << 20), "2000 x 64 KiB": (2000, 64 << 10)}


def find_s5cmd() -> str:
    if found := shutil.which("s5cmd"):
        return found
    return subprocess.check_output([ROOT / "tests/clients"], text=True).strip() + "/bin/s5cmd"


def seconds(command: list[str], environment: dict[str, str]) -> float:
    started = time.monotonic()
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command} failed:\n{result.stderr}")
    return time.monotonic() - started


def measure(source: Path, rounds: int, environment: dict[str, str]) -> dict[str, float]:
    s5cmd = [find_s5cmd(), "--log", "error", "--endpoint-url", environment["AWS_ENDPOINT_URL"]]
    lake, copy = f"s3://{BUCKET}/{source.name}", source.with_name("copy")
    settle = ["sync", "--file-system", str(source)]
    times = defaultdict(list)
    for turn in range(rounds):
        shipped = f"{lake}/tarn{turn}/{source.name}"
        commands = {
            "tarn up": [str(BINARY), "archive", str(source), f"{lake}/tarn{turn}"],
            "s5cmd up": [*s5cmd, "cp", f"{source}/*", f"{lake}/s5cmd{turn}/"],
            "tarn down": [str(BINARY), "stage", shipped, str(copy), "--include", "*.bin"],
            "s5cmd down": [*s5cmd, "cp", f"{shipped}/*.bin", f"{copy}/"],
        }
        for name, command in commands.items():
            # Memory that was just freed is far cheaper to fill on a virtual machine. Without a first, untimed
            # download, whichever came second would gain from the other's.
            if name.endswith("down"):
                seconds(command, environment)
                shutil.rmtree(copy)
            seconds(settle, environment)
            times[name].append(seconds(command, environment))
            times[f"{name}, synced"].append(times[name][-1] + seconds(settle, environment))
            if name.endswith("down"):
                for path in source.iterdir():
                    if (copy / path.name).read_bytes() != path.read_bytes():
                        raise SystemExit(f"{name}: {path.name} differs")
                shutil.rmtree(copy)
    return {name: statistics.median(values) for name, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/transfer", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the median counts; default 3")
    rounds = parser.parse_args().rounds
    warn_if_busy()
    rows = []
    with scratch_folder() as folder:
        store = Tarn(folder)
        with store:
            environment = child_environment(store.site.node.client_environment())
            for shape, (count, size) in SHAPES.items():
                source = folder / f"set{count}"
                source.mkdir()
                for index in range(count):
                    (source / f"{index}.bin").write_bytes(os.urandom(size))
                taken = measure(source, rounds, environment)
                rate = {name: count * size / 2**20 / value for name, value in taken.items()}
                for command, way in [("archive", "up"), ("stage", "down")]:
                    ours, theirs = rate[f"tarn {way}"], rate[f"s5cmd {way}"]
                    synced = number(rate["s5cmd down, synced"]) if way == "down" else "-"
                    rows.append(
                        [command, shape, number(ours), number(theirs), synced, verdict(ours >= theirs)]
                    )
    print_table(["Command", "Files", "tarn MiB/s", "s5cmd MiB/s", "s5cmd and sync", "At least s5cmd"], rows)


if __name__ == "__main__":
    main()
