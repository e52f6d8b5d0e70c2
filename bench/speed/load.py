"""Load from `tarn bench`."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.endpoint import Endpoint
from harness.environment import BINARY, child_environment
from harness.objects import keys

BUCKET = "figures"


@dataclass(frozen=True)
class Result:
    """A row of the report."""

    operation: str
    clients: int
    requests: int
    bytes: int
    seconds: float
    requests_per_s: float
    mb_per_s: float
    p50_ms: float
    p99_ms: float
    client_cores: float


def bench(endpoints: Sequence[Endpoint], profile: str, bucket: str = BUCKET, **options: object) -> Any:
    """Each option becomes a flag. Returns the report."""
    command = [str(BINARY), "bench", profile, f"s3://{bucket}", "--json"]
    command += ["--endpoint-url", ",".join(endpoint.url for endpoint in endpoints)]
    for name, value in options.items():
        command += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    environment = child_environment(endpoints[0].client_environment())
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return json.loads(done.stdout)


def measure(endpoints: Sequence[Endpoint], profile: str, bucket: str = BUCKET, **options: object) -> Result:
    """For a run of one step."""
    [row] = bench(endpoints, profile, bucket, **options)["results"]
    return Result(**row)


class Corpus:
    """Objects that are written once, and stay for any number of measurements."""

    def __init__(
        self, endpoints: Sequence[Endpoint], objects: int, size: int, bucket: str = BUCKET, **options: object
    ) -> None:
        self.bucket = bucket
        self.bytes = objects * size
        self._options = {"objects": objects, "size": size, "keep": True}
        report = bench(endpoints, "dataset", bucket, duration=0, **self._options, **options)
        self._options["reuse"] = report["id"]

    def keys(self, endpoint: Endpoint) -> list[str]:
        """In order."""
        return [key for key in keys(endpoint.s3, self.bucket) if f"{self._options['reuse']}/corpus/" in key]

    def measure(self, endpoints: Sequence[Endpoint], profile: str, **options: object) -> Result:
        return measure(endpoints, profile, self.bucket, **self._options, **options)
