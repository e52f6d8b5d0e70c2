"""tarn, MinIO and SeaweedFS on one layout: nodes of three drives each, on loopback."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from harness import environment
from harness.deployment import Deployment
from harness.endpoint import Endpoint
from harness.healing import bytes_used
from harness.other_stores import MINIO_SETTINGS, peer_program
from harness.ports import free_port
from harness.process import Process
from harness.waiting import wait_until

from .load import BUCKET

NODES, DRIVES = 4, 3
SETTLE_S = 5


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Under TMPDIR, which so chooses the disk."""
    environment.isolate()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="tarn-bench-") as folder:
        yield Path(folder)


class Store(ABC):
    """Its drives are empty folders until it first starts. It can be stopped and started again."""

    name: str
    drives: list[Path]
    endpoints: Sequence[Endpoint]
    processes: Sequence[Process]

    @abstractmethod
    def launch(self) -> None: ...

    def start(self) -> None:
        self.launch()
        for endpoint in self.endpoints:
            wait_until(lambda at=endpoint: self._takes_writes(at), f"{self.name} takes writes")

    def stop(self) -> None:
        for process in self.processes:
            if process.child:
                process.kill()

    def __enter__(self) -> None:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _takes_writes(self, endpoint: Endpoint) -> bool:
        for process in self.processes:
            process.check()
        try:
            if BUCKET not in [bucket["Name"] for bucket in endpoint.s3.list_buckets()["Buckets"]]:
                endpoint.s3.create_bucket(Bucket=BUCKET)
            endpoint.s3.put_object(Bucket=BUCKET, Key="probe", Body=bytes(4096))
        except (BotoCoreError, ClientError):
            return False
        return True

    def peak_memory_mib(self) -> float:
        """Of the largest process."""
        return float(max(each.peak_memory_bytes() for each in self.processes if each.running)) / 2**20

    def cpu_seconds(self) -> float:
        """Of all its processes, so far."""
        ticks = 0
        for process in self.processes:
            if process.child:
                fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
                ticks += int(fields[11]) + int(fields[12])
        return ticks / os.sysconf("SC_CLK_TCK")


class Tarn(Store):
    """With default settings, and enough --meta folders to keep the stores off the drives."""

    name = "tarn"

    def __init__(self, folder: Path, nodes: int = NODES, drives: int = DRIVES, flags: Sequence[str] = ()):
        meta = 3 if nodes == 1 and drives > 1 else 1
        self.site = Deployment(folder, nodes, drives, meta=meta, flags=flags)
        self.drives = self.site.drives
        self.endpoints = self.site.nodes
        self.processes = self.site.processes

    def launch(self) -> None:
        self.site.start()

    def run(self, *arguments: str) -> None:
        """A command that may take minutes."""
        settings = environment.child_environment(self.site.node.client_environment())
        done = subprocess.run([environment.BINARY, *arguments], env=settings, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"tarn {' '.join(arguments)} failed:\n{done.stdout}{done.stderr}")

    def consolidate(self, *scope: str) -> None:
        """Returns once the former blobs are freed too, which takes a short --reclaim-grace."""
        self.run("consolidate", *scope, "--wait")
        before = None
        while before != (before := sum(map(bytes_used, self.drives))):
            time.sleep(SETTLE_S)


def _make_drives(folder: Path) -> list[Path]:
    drives = [folder / f"node{node}/drive{drive}" for node in range(NODES) for drive in range(DRIVES)]
    for drive in drives:
        drive.mkdir(parents=True)
    return drives


class Minio(Store):
    """8+4, and it syncs its files."""

    name = "MinIO"

    def __init__(self, folder: Path, direct_io: bool = False) -> None:
        self._program = peer_program("minio")
        self._folder = folder
        self._direct_io = direct_io
        self.drives = _make_drives(folder)
        self.endpoints = [Endpoint(free_port()) for _ in range(NODES)]
        self.processes = [Process(f"minio{node}", folder / f"node{node}/log") for node in range(NODES)]

    def launch(self) -> None:
        urls = [f"{self.endpoints[index // DRIVES].url}{drive}" for index, drive in enumerate(self.drives)]
        settings = MINIO_SETTINGS | {
            "HOME": self._folder,
            "MINIO_STORAGE_CLASS_STANDARD": "EC:4",
            "MINIO_API_ODIRECT": "on" if self._direct_io else "off",
        }
        for process, endpoint in zip(self.processes, self.endpoints, strict=True):
            command = [self._program, "server", "--quiet", "--address", endpoint.address, *urls]
            process.launch(command, settings | {"_MINIO_SERVER_LOCAL": endpoint.address})


def _filer_ports() -> tuple[int, int]:
    """The gateway looks for the filer's gRPC port 10,000 above its HTTP port, whatever it is told."""
    while True:
        grpc_port = free_port()
        with suppress(OSError), socket.create_server(("127.0.0.1", grpc_port - 10_000)):
            return grpc_port - 10_000, grpc_port


class Seaweed(Store):
    """Two copies, no syncing, and one gateway."""

    name = "SeaweedFS"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.drives = _make_drives(folder)
        self.endpoints = [Endpoint(free_port())]
        self._master_ports = (free_port(), free_port())
        self._commands = [self._master(), *map(self._volume_server, range(NODES)), self._filer()]
        self.processes = [Process(f"weed{n}", folder / f"weed{n}.log") for n in range(len(self._commands))]

    def _command(self, role: str, ports: tuple[int, int], flags: dict[str, object]) -> list[str]:
        flags |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "port": ports[0], "port.grpc": ports[1]}
        if role != "master":
            flags["master"] = "127.0.0.1:{}.{}".format(*self._master_ports)
        return [str(peer_program("weed")), role, *(f"-{name}={value}" for name, value in flags.items())]

    def _master(self) -> list[str]:
        flags = {"mdir": self._folder, "peers": "none", "defaultReplication": "001", "telemetry": "false"}
        return self._command("master", self._master_ports, flags)

    def _volume_server(self, node: int) -> list[str]:
        drives = ",".join(map(str, self.drives[node * DRIVES : (node + 1) * DRIVES]))
        return self._command("volume", (free_port(), free_port()), {"dir": drives})

    def _filer(self) -> list[str]:
        keys = {"accessKey": environment.ACCESS_KEY, "secretKey": environment.SECRET_KEY}
        user = {"name": "bench", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = {
            "defaultStoreDir": self._folder,
            "localSocket": self._folder / "filer.sock",
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.localSocket": self._folder / "s3.sock",
            "s3.port": self.endpoints[0].port,
            "s3.port.grpc": free_port(),
            "s3.port.iceberg": 0,
        }
        return self._command("filer", _filer_ports(), flags)

    def launch(self) -> None:
        for process, command in zip(self.processes, self._commands, strict=True):
            process.launch(command, {"HOME": self._folder, "TMPDIR": self._folder})
