"""At 4+2 on twelve drives: lose two, repair with no replacement, lose two more, and read everything.

Prints the rebuild rate, and the clients' latency before and during the repair.
"""

import argparse
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness.healing import lose, run_to_end
from harness.objects import KIB, MIB, get, payload, put
from harness.waiting import in_parallel

from . import temporary_deployment

OBJECT_BYTES = 16 * MIB
RANGE_BYTES = 256 * KIB
BODY = payload(OBJECT_BYTES)
QUIET_S = 5


def body_of(number):
    return BODY[number:] + BODY[:number]


def load(node, bucket, count, verb, stopping):
    """Returns (start, seconds) for each request. A wrong answer ends the run."""
    connection, rng, samples = node.connect(), random.Random(verb), []
    while not stopping.wait(0.005):
        number, first = rng.randrange(count), rng.randrange(OBJECT_BYTES - RANGE_BYTES - count)
        start = time.monotonic()
        if verb == "GET":
            span = {"range": f"bytes={first}-{first + RANGE_BYTES - 1}"}
            node.begin_request("GET", f"/{bucket}/{number}", span, connection)
        else:
            target = f"/{bucket}/written/{number % 8}"
            node.begin_request("PUT", target, {"content-length": MIB}, connection).send(BODY[:MIB])
        response = connection.getresponse()
        received = response.read()
        samples.append((start, time.monotonic() - start))
        assert response.status in (200, 206), received
        assert verb == "PUT" or received == BODY[first + number :][:RANGE_BYTES]
    connection.close()
    return samples


def timed_repair(node):
    """Returns when it began and ended, and the bytes that it wrote."""
    before, began = node.status()["repair"]["bytes_written"], time.monotonic()
    written = run_to_end(node, "repair")["bytes_written"] - before
    return began, time.monotonic(), written


def print_rate(label, began, ended, written):
    seconds, mib = ended - began, written / MIB
    print(f"Rebuild {label}: {mib:.0f} MiB of shards in {seconds:.1f} s, {mib / seconds:.0f} MiB/s")


def print_latency(label, samples, began, ended):
    times = sorted(seconds * 1000 for start, seconds in samples if began <= start < ended)
    p50, p99 = (times[int(len(times) * share)] for share in (0.5, 0.99))
    print(f"{label:28} p50 {p50:6.1f} ms   p99 {p99:6.1f} ms   ({len(times)} requests)")


def run(count, with_clients):
    with temporary_deployment(1, 12, meta=3, flags=["--profile", "4+2", "--reclaim-grace", "1s"]) as site:
        site.start()
        node, bucket, stopping = site.node, site.new_bucket(), threading.Event()
        in_parallel(lambda number: put(node.s3, bucket, str(number), body_of(number)), range(count), 2)
        with ThreadPoolExecutor(2) as pool:
            verbs = ("GET", "PUT") if with_clients else ()
            clients = {verb: pool.submit(load, node, bucket, count, verb, stopping) for verb in verbs}
            try:
                quiet = time.monotonic()
                time.sleep(QUIET_S if with_clients else 0)
                lose(node, *node.drives[:2])
                began, ended, written = timed_repair(node)
            finally:
                stopping.set()
        print_rate("beside clients" if with_clients else "alone", began, ended, written)
        for verb, client in clients.items():
            label = "256 KiB range GET" if verb == "GET" else "1 MiB PUT"
            print_latency(f"  {label}, before", client.result(), quiet, quiet + QUIET_S)
            print_latency(f"  {label}, during", client.result(), began, ended)
        lose(node, *node.drives[2:4])
        for number in range(count):
            assert get(node.s3, bucket, str(number)) == body_of(number), number
        print(f"  With two more drives lost, all {count} objects read back.")


def main():
    parser = argparse.ArgumentParser("bench/rebuild", description=__doc__)
    parser.add_argument("--objects", type=int, default=256, help="of 16 MiB each")
    count = parser.parse_args().objects
    print(
        f"One node, twelve drives at 4+2, {count} objects of 16 MiB. Times are those of 'tarn repair --wait'."
    )
    for with_clients in (False, True):
        run(count, with_clients)


main()
