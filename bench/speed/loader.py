"""Small objects a second in one Python process: tarnfs beside s3fs, and its data set beside the one of
s3torchconnector, on four nodes. The readers take turns, and each figure is the median of the rounds."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

from harness.environment import ROOT, child_environment

from .load import BUCKET, Corpus
from .output import number, print_table, say, verdict, warn_if_busy
from .stores import Tarn, scratch_folder

TARGET = 10
PAIRS = {
    "`cat` of many keys, beside s3fs": ("tarnfs_cat", "s3fs_cat"),
    "`get` of a folder, beside s3fs": ("tarnfs_get", "s3fs_get"),
    "A shuffled epoch, beside s3torchconnector": ("tarnfs_epoch", "connector_epoch"),
}


def main() -> None:
    parser = argparse.ArgumentParser("bench/loader", description=__doc__)
    parser.add_argument("--objects", type=int, default=5000)
    parser.add_argument("--size", type=int, default=10_000, help="of each object, in bytes")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python = Path(subprocess.check_output([ROOT / "tests/clients"], text=True).strip()) / "bin/python"
    warn_if_busy()
    with scratch_folder() as folder:
        store = Tarn(folder)
        with store:
            store.endpoints[0].s3.delete_object(Bucket=BUCKET, Key="probe")
            say("Writing the objects")
            Corpus(store.endpoints, options.objects, options.size)
            readers = [name for pair in PAIRS.values() for name in pair]
            program = Path(__file__).with_name("readers.py")
            command = [str(python), str(program), BUCKET, *readers * options.rounds]
            variables = {
                "AWS_ENDPOINT_URL": ",".join(endpoint.url for endpoint in store.endpoints),
                "PYTHONPATH": ROOT / "tools/python",
            }
            environment = child_environment(store.endpoints[0].client_environment(), variables)
            rates = json.loads(subprocess.check_output(command, env=environment, cwd=folder))
    medians = {name: statistics.median(rates[name]) for name in readers}
    ratios = {case: medians[ours] / medians[theirs] for case, (ours, theirs) in PAIRS.items()}
    print_table(
        ["Objects a second", "tarnfs", "The other", "Ratio"],
        [
            [case, *(number(medians[it]) for it in pair), f"{ratios[case]:.1f}x"]
            for case, pair in PAIRS.items()
        ],
    )
    print(f"{TARGET} times s3fs's `cat`: {verdict(next(iter(ratios.values())) >= TARGET)}")


if __name__ == "__main__":
    main()
