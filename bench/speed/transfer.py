"""Times `tarn archive` and `tarn stage` against s5cmd, in turns, through one node of one local cluster.

tarn verifies and syncs the files that it stages. s5cmd does neither, so it is timed twice: until it ends,
when its files may still be only in memory, and until a `sync` has made them as durable. For large files, dd
shows what the disk can take.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness.environment import BINARY, ROOT, child_environment

from .load import BUCKET
from .output import number, print_table, verdict, warn_if_busy
from .stores import Tarn, scratch_folder

DD_MODES = (["conv=fsync"], ["conv=fsync", "oflag=direct"])


@dataclass(frozen=True)
class Shape:
    title: str
    files: int
    file_bytes: int
    with_dd: bool

    def rate(self, times: list[float]) -> float:
        return self.files * self.file_bytes / 2**20 / statistics.median(times)


SHAPES = {
    "large": Shape("4 of 128 MiB", 4, 128 << 20, with_dd=True),
    "small": Shape("2,000 of 64 KiB", 2000, 64 << 10, with_dd=False),
}


def find_s5cmd() -> str:
    if found := shutil.which("s5cmd"):
        return found
    return subprocess.check_output([ROOT / "tests/clients"], text=True).strip() + "/bin/s5cmd"


class Contest:
    """One set of files, and the commands that move it."""

    def __init__(self, shape: Shape, source: Path, environment: dict[str, str], rounds: int) -> None:
        self.shape, self.source, self.environment, self.rounds = shape, source, environment, rounds
        self.copy = source.with_name("copy")
        self.lake = f"s3://{BUCKET}/{source.name}"
        self.s5cmd = [find_s5cmd(), "--log", "error", "--endpoint-url", environment["AWS_ENDPOINT_URL"]]
        source.mkdir()
        for index in range(shape.files):
            (source / f"{index}.bin").write_bytes(os.urandom(shape.file_bytes))

    def seconds(self, *commands: list[str]) -> float:
        """Runs them side by side."""
        started = time.monotonic()
        children = [
            subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            for command in commands
        ]
        for child in children:
            complaint = child.communicate()[1]
            if child.returncode != 0:
                raise SystemExit(f"{child.args!r} failed:\n{complaint.decode(errors='replace')}")
        return time.monotonic() - started

    def sync(self) -> float:
        return self.seconds(["sync", "--file-system", str(self.source)])

    def archive(self) -> list[str]:
        times = defaultdict(list)
        for turn in range(self.rounds):
            for name, command in {
                "tarn": [str(BINARY), "archive", str(self.source), f"{self.lake}/tarn{turn}"],
                "s5cmd": [*self.s5cmd, "cp", f"{self.source}/*", f"{self.lake}/s5cmd{turn}/"],
            }.items():
                self.sync()
                times[name].append(self.seconds(command))
        ours, theirs = (self.shape.rate(times[name]) for name in ("tarn", "s5cmd"))
        return [self.shape.title, number(ours), against(ours, theirs)]

    def fill_copy(self, *commands: list[str]) -> tuple[float, float]:
        """The seconds until the commands end, and until their files are durable."""
        # Memory that was just freed is far cheaper to fill on a virtual machine. Without a first, untimed
        # run, whichever came second would gain from the other's.
        self.copy.mkdir()
        self.seconds(*commands)
        shutil.rmtree(self.copy)
        self.copy.mkdir()
        self.sync()
        ended = self.seconds(*commands)
        durable = ended + self.sync()
        for path in self.source.iterdir():
            if (self.copy / path.name).read_bytes() != path.read_bytes():
                raise SystemExit(f"{commands[0][0]}: {path.name} differs")
        shutil.rmtree(self.copy)
        return ended, durable

    def dd_commands(self, mode: list[str]) -> list[list[str]]:
        return [
            ["dd", f"if={path}", f"of={self.copy / path.name}", "bs=4M", *mode]
            for path in self.source.iterdir()
        ]

    def stage(self) -> list[str]:
        shipped = f"{self.lake}/{self.source.name}"
        self.seconds([str(BINARY), "archive", str(self.source), self.lake])
        contestants = {
            "tarn": [[str(BINARY), "stage", shipped, str(self.copy)]],
            "s5cmd": [[*self.s5cmd, "cp", f"{shipped}/*.bin", f"{self.copy}/"]],
        }
        if self.shape.with_dd:
            contestants |= {f"dd {mode}": self.dd_commands(mode) for mode in DD_MODES}
        ended, durable = defaultdict(list), defaultdict(list)
        for _ in range(self.rounds):
            for name, commands in contestants.items():
                first, second = self.fill_copy(*commands)
                ended[name].append(first)
                durable[name].append(second)
        ours = self.shape.rate(durable["tarn"])
        disk = [self.shape.rate(times) for name, times in durable.items() if name.startswith("dd")]
        theirs = (against(ours, self.shape.rate(times["s5cmd"])) for times in (durable, ended))
        return [self.shape.title, number(ours), *theirs, number(max(disk)) if disk else ""]


def against(ours: float, theirs: float) -> str:
    return f"{number(theirs)} ({verdict(ours >= theirs)})"


def main() -> None:
    commands = {
        "archive": (Contest.archive, ["s5cmd"]),
        "stage": (Contest.stage, ["s5cmd, then sync", "s5cmd alone", "dd, synced"]),
    }
    parser = argparse.ArgumentParser(prog="bench/transfer", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="the median counts; default 3")
    parser.add_argument("--command", action="append", choices=commands, help="may be repeated; default both")
    parser.add_argument("--files", action="append", choices=SHAPES, help="may be repeated; default both")
    options = parser.parse_args()
    warn_if_busy()
    with scratch_folder() as folder:
        store = Tarn(folder)
        with store:
            environment = child_environment(store.site.node.client_environment())
            contests = [
                Contest(SHAPES[name], folder / name, environment, options.rounds)
                for name in options.files or SHAPES
            ]
            for name in options.command or commands:
                measure, columns = commands[name]
                print_table([f"`{name}`, MiB/s", "tarn", *columns], [measure(each) for each in contests])


if __name__ == "__main__":
    main()
