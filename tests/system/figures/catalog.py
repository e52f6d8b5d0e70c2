"""What a change of the catalog costs as buckets with 20 KiB policies add up, and what all the limits cost."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from harness.catalog import add_keys, expect, largest_policy, set_largest_policy
from harness.environment import CLUSTER_SECRET
from harness.members import start_newcomer
from harness.waiting import wait_until

from . import temporary_deployment

SAMPLES = 150
MIB = 1 << 20
BUILD = Path(__file__).parents[3] / "build"
FILLER = "tests/unit/catalog/fill_catalog"


def number_in(process, file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{process.child.pid}/{file}").read_text())[1])


def cpu_ms(process):
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def used(nodes):
    """A mean over the nodes: CPU, and KiB written to files."""
    return (
        statistics.mean(cpu_ms(node) for node in nodes),
        statistics.mean(number_in(node, "io", "wchar") for node in nodes) / 1024,
    )


def measure_a_change(site, names):
    before, times = used(site.nodes), []
    for number in range(SAMPLES):
        start = time.monotonic()
        expect(204, set_largest_policy(site.node, names[number * len(names) // SAMPLES], len(names)))
        times.append((time.monotonic() - start) * 1000)
    cpu, written = ((now - then) / SAMPLES for now, then in zip(used(site.nodes), before, strict=True))
    memory = max(number_in(node, "status", "VmRSS") for node in site.nodes) / 1024
    print(
        f"{len(names):8}{statistics.median(times):12.1f}{cpu:12.1f}{written:14.1f}{memory:14.0f}", flush=True
    )


def timed(what, work):
    start = time.monotonic()
    work()
    print(f"{what:50}{time.monotonic() - start:8.1f} s", flush=True)


def fill(site, names, keys):
    arguments = [site.etcd.url, str(len(names)), str(keys), largest_policy("*")]
    subprocess.run([BUILD / FILLER, *arguments], env={"TARN_CLUSTER_SECRET": CLUSTER_SECRET}, check=True)
    for node in site.nodes:
        wait_until(lambda node=node: node.request("HEAD", f"/{names[-1]}").status == 200, "it has them", 300)
    wait_until(lambda: set_largest_policy(site.node, names[0]).status == 204, "the stores have them")


def measure_the_limits(site, names):
    node = site.node
    timed(
        "Deleting a bucket that every key has a grant on",
        lambda: expect(204, node.request("DELETE", f"/{names[0]}")),
    )
    timed("Revoking one key", lambda: node.tarn("key", "revoke", "key-1"))
    timed("Creating one", lambda: add_keys(node, ["another"]))
    timed("Listing the keys", lambda: node.tarn("key", "list"))
    timed("Restarting a node", site.nodes[1].restart)
    print(f"{'Its peak memory':50}{site.nodes[1].peak_memory_bytes() / MIB:8.0f} MiB")
    print(f"{'The database of etcd':50}{(site.etcd.data / 'member/snap/db').stat().st_size / MIB:8.0f} MiB")
    site.etcd.kill()
    shutil.rmtree(site.etcd.data)
    site.etcd.start()
    timed("Reseeding an empty etcd", lambda: node.tarn("catalog", "reseed"))
    timed("A new node reading it all from etcd", lambda: start_newcomer(site, "newcomer", drives=1))


def main():
    parser = argparse.ArgumentParser("bench/catalog", description=__doc__)
    parser.add_argument("--buckets", type=int, default=10_000)
    parser.add_argument("--keys", type=int, default=10_000)
    options = parser.parse_args()
    names = [f"bucket-{number:05}" for number in range(options.buckets)]
    subprocess.run(["make", "-s", "-C", BUILD, FILLER], check=True)
    with temporary_deployment(3, 1) as site:
        site.start()
        print(f"{'Buckets':>8}{'Median ms':>12}{'CPU ms':>12}{'Written KiB':>14}{'Memory MiB':>14}")
        for part in (10, 1):
            fill(site, names[: len(names) // part], options.keys // part)
            measure_a_change(site, names[: len(names) // part])
        measure_the_limits(site, names)


if __name__ == "__main__":
    main()
