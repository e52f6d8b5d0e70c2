"""The cases of bench/compare and bench/profile, with their targets."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from harness.objects import KIB, MIB

from .load import Corpus, Result, measure
from .stores import Store

WARM_UP_S = 0.5  # Long enough for the nodes to connect to each other.
CLIENT_START_S = 0.2
CLEAR_FLAGS = ("--peer-encryption", "off")


@dataclass(frozen=True)
class Case:
    key: str
    name: str
    targets: tuple[float, float]  # Over MinIO, and over SeaweedFS.
    kept_target: float  # Of the rate in the clear, when nodes encrypt.
    profile: str
    size: int  # Of an object.
    objects: int = 0  # That it reads; 0 if it writes.
    clients: int = 16
    only: str = ""

    @property
    def in_megabytes(self) -> bool:
        return self.size >= MIB and self.profile != "shuffle"

    @property
    def title(self) -> str:
        return f"{self.name}, {'MB/s' if self.in_megabytes else 'per s'}"

    def rate(self, result: Result) -> float:
        return result.mb_per_s if self.in_megabytes else result.requests_per_s


CASES = {
    case.key: case
    for case in (
        Case("get", "GET 8 KiB", (20, 4), 0.85, "small", 8 * KIB, 1000, only="get"),
        Case("head", "HEAD", (12, 2.2), 0.85, "small", 8 * KIB, 1000, only="head"),
        Case("range", "Random 256 KiB range", (15, 2.5), 0.65, "shuffle", 32 * MIB, 16),
        Case("get-medium", "GET 1 MiB", (5, 1.5), 0.6, "dataset", MIB, 200),
        Case("get-large", "GET 32 MiB", (1.75, 1.9), 0.55, "dataset", 32 * MIB, 16, clients=4),
        Case("put", "PUT 8 KiB", (15, 3), 0.85, "small", 8 * KIB, only="put"),
        Case("put-large", "PUT 8 MiB", (1.6, 2.7), 0.75, "checkpoint", 8 * MIB),
        Case("put-single", "PUT 64 MiB, one client", (1.3, 2.5), 0.75, "checkpoint", 64 * MIB, clients=1),
    )
}


@dataclass(frozen=True)
class Sample:
    result: Result
    server_us: float  # The CPU time of all the store's processes, for each request.

    @property
    def client_us(self) -> float:
        return self.result.client_cores * self.result.seconds * 1e6 / self.result.requests


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms"


class Loads:
    """Runs cases on a store that has started."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._corpora: dict[tuple[int, int], Corpus] = {}

    def corpus(self, case: Case) -> Corpus:
        shape = (case.objects, case.size)
        if shape not in self._corpora:
            self._corpora[shape] = Corpus(self.store.endpoints, *shape, clients=4)
        return self._corpora[shape]

    def _measure(self, case: Case, seconds: float) -> Result:
        at = self.store.endpoints
        options: dict[str, Any] = {"duration": duration(seconds), "clients": case.clients}
        if case.only:
            options["only"] = case.only
        if case.objects:
            return self.corpus(case).measure(at, case.profile, **options)
        return measure(at, case.profile, size=case.size, part_size=64 * MIB, **options)

    def warm_up(self, case: Case) -> None:
        self._measure(case, WARM_UP_S)
        os.sync()  # So that no case pays for earlier writes.

    def run(self, case: Case, seconds: float) -> Sample:
        """CPU time is read while the load is steady, since the client then checks and deletes its writes."""
        with ThreadPoolExecutor() as threads:
            running = threads.submit(self._measure, case, seconds)
            time.sleep(CLIENT_START_S)
            began, before = time.monotonic(), self.store.cpu_seconds()
            time.sleep(seconds - CLIENT_START_S)
            cores = (self.store.cpu_seconds() - before) / (time.monotonic() - began)
            result = running.result()
        return Sample(result, cores * 1e6 / result.requests_per_s)
