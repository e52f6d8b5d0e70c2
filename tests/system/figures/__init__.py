"""The benchmarks in bench/ that break things, and so use the harness."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from harness import environment
from harness.deployment import Deployment


@contextmanager
def temporary_deployment(nodes, drives, **options):
    """Not started yet."""
    environment.isolate()
    with (
        tempfile.TemporaryDirectory(prefix="tarn-bench-") as folder,
        closing(Deployment(Path(folder), nodes, drives, **options)) as site,
    ):
        yield site
