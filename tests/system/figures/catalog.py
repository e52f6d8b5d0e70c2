"""What a change of the catalog costs as buckets with 20 KiB policies add up, and what all the limits cost."""

import argparse
import os
import re
import shutil
import statistics
import time
from pathlib import Path

from harness.catalog import add_buckets_with_policies, add_keys, expect, grant, set_largest_policy
from harness.members import start_newcomer

from . import temporary_deployment

SAMPLES = 200
MIB = 1 << 20


def number_in(process, file, name):
    return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{process.child.pid}/{file}").read_text())[1])


def cpu_ms(process):
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 1000 / os.sysconf("SC_CLK_TCK")


def used(nodes):
    """A mean over the nodes: CPU, and KiB written to files and sockets."""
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


def measure_the_limits(site, names, key_count):
    node, keys = site.node, [f"key-{number}" for number in range(key_count)]
    timed(f"Creating {key_count} keys", lambda: add_keys(node, keys))
    timed("Granting one bucket to each", lambda: grant(node, keys, names[0]))
    timed("Deleting that bucket", lambda: expect(204, node.request("DELETE", f"/{names[0]}")))
    timed("Restarting a node", site.nodes[1].restart)
    print(f"{'Its peak memory':50}{site.nodes[1].peak_memory_bytes() / MIB:8.0f} MiB")
    print(f"{'The database of etcd':50}{(site.etcd.data / 'member/snap/db').stat().st_size / MIB:8.0f} MiB")
    site.etcd.kill()
    shutil.rmtree(site.etcd.data)
    site.etcd.start()
    timed("Reseeding an empty etcd", lambda: node.tarn("catalog", "reseed"))
    timed("A new node reading it all from etcd", lambda: start_newcomer(site, "newcomer", drives=1))
    node.tarn("node", "add", "newcomer")
    site.nodes[-1].wait_ready()


def main():
    parser = argparse.ArgumentParser("bench/catalog", description=__doc__)
    parser.add_argument("--buckets", type=int, default=10_000)
    parser.add_argument("--keys", type=int, default=10_000)
    options = parser.parse_args()
    names = [f"bucket-{number:05}" for number in range(options.buckets)]
    with temporary_deployment(3, 1) as site:
        site.start()
        print(f"{'Buckets':>8}{'Median ms':>12}{'CPU ms':>12}{'Written KiB':>14}{'Memory MiB':>14}")
        for first, end in ((0, len(names) // 10), (len(names) // 10, len(names))):
            add_buckets_with_policies(site.node, names[first:end])
            measure_a_change(site, names[:end])
        measure_the_limits(site, names, options.keys)


if __name__ == "__main__":
    main()
