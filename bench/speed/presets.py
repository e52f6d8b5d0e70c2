"""What a small object costs in each preset: in time, for one client on MODELLED hard disks, and in space."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from harness.faults import Faults
from harness.objects import KIB, MIB

from .load import Corpus, measure
from .output import number, print_table, warn_if_busy
from .stores import Tarn, scratch_folder

PRESETS = ("capacity", "balanced", "latency")
SIZES = {"8 KiB": 8 * KIB, "100 KiB": 100 * KIB, "1 MiB": MIB}
OBJECTS = 100


def bytes_in(folders: Sequence[Path]) -> int:
    """The lesser of size and blocks leaves out holes, and also what is set aside past a file's end."""
    files = [file.stat() for folder in folders for file in folder.rglob("*") if file.is_file()]
    return sum(min(file.st_size, file.st_blocks * 512) for file in files)


def measure_size(store: Tarn, faults: Sequence[Faults], bucket: str, size: int) -> list[str]:
    at, stores = store.endpoints, [node.stores[0] for node in store.site.nodes]
    before = bytes_in(store.drives), bytes_in(stores)
    corpus = Corpus(at, OBJECTS, size, bucket)
    grown = bytes_in(store.drives) - before[0], bytes_in(stores) - before[1]
    with ExitStack() as rules:
        for board, node in zip(faults, store.site.nodes, strict=True):
            for drive in node.drives:
                rules.enter_context(board.hard_disk(drive))
        get = corpus.measure(at, "dataset", clients=1, requests=OBJECTS, duration="2s")
        put = measure(at, "checkpoint", bucket, size=size, clients=1, requests=OBJECTS, duration="2s")
    return [number(get.p50_ms), number(put.p50_ms), *(f"{each / OBJECTS / size:.2f}x" for each in grown)]


def main() -> None:
    argparse.ArgumentParser("bench/presets", description=__doc__).parse_args()
    warn_if_busy()
    with scratch_folder() as folder:
        store = Tarn(folder, flags=["--reclaim-grace", "1h"])  # So that the drives only grow.
        faults = [Faults(node) for node in store.site.nodes]
        rows = []
        with store:
            for preset in PRESETS:
                store.site.s3.create_bucket(Bucket=preset)
                store.site.node.tarn("bucket", "set", preset, "--preset", preset)
            for name, size in SIZES.items():
                rows += [[name, preset, *measure_size(store, faults, preset, size)] for preset in PRESETS]
    header = [
        "Object",
        "Preset",
        "GET p50, ms (modelled)",
        "PUT p50, ms (modelled)",
        "On drives",
        "In stores",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
