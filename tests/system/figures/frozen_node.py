"""One node of four is frozen, and then killed, under load through the other three.

Exits with 1 if a request fails or takes over a second.
"""

import argparse
import http.client
import itertools
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from harness.objects import KIB, MIB, payload, put

from . import temporary_deployment

LIMIT_S = 1
KEYS = 8
SIZES = {"8 KiB": 8 * KIB, "128 KiB": 128 * KIB, "16 MiB": 16 * MIB}
BODIES = {name: payload(size) for name, size in SIZES.items()}
CASES = [*itertools.product(("GET", "PUT"), SIZES), ("HEAD", "8 KiB"), ("LIST", "8 KiB")]


def request(node, connection, bucket, verb, size, number):
    """True if the answer is right."""
    folder, body = SIZES[size], BODIES[size]
    if verb == "PUT":
        target = f"/{bucket}/written/{folder}/{number % KEYS}"
        node.begin_request("PUT", target, {"content-length": len(body)}, connection).send(body)
    elif verb == "LIST":
        node.begin_request("GET", f"/{bucket}?list-type=2", {}, connection)
    else:
        node.begin_request(verb, f"/{bucket}/{folder}/{number % KEYS}", {}, connection)
    response = connection.getresponse()
    received = response.read()
    return response.status == 200 and (verb != "GET" or received == body)


def load(nodes, bucket, case, stopping):
    """Returns (start, end, succeeded) for each request."""
    connections, samples = [node.connect() for node in nodes], []
    for number in itertools.count():
        if stopping.wait(0.005):
            break
        turn, start = number % len(nodes), time.monotonic()
        try:
            succeeded = request(nodes[turn], connections[turn], bucket, *case, number)
        except (OSError, http.client.HTTPException):
            succeeded = False
            connections[turn].close()
        samples.append((start, time.monotonic(), succeeded))
    for connection in connections:
        connection.close()
    return samples


def run_phases(site, rounds):
    """Returns when each phase began."""
    victim, phases = site.nodes[-1], []

    def phase(name, action, seconds):
        phases.append((time.monotonic(), name))
        action()
        time.sleep(seconds)

    for _ in range(rounds):
        phase("healthy", lambda: None, 4)
        phase("frozen", victim.freeze, 12)
        phase("killed", victim.kill, 4)
        phase("returning", site.start, 1)
    return phases


def report(results, phases):
    names = list(dict.fromkeys(name for _, name in phases))
    print(f"{'Slowest, in ms':16}{''.join(f'{name:>11}' for name in names)}{'requests':>11}{'failed':>8}")
    for (verb, size), samples in zip(CASES, results, strict=True):
        slowest = defaultdict(float)
        for start, end, _ in samples:
            name = max(phase for phase in [(0, names[0]), *phases] if phase[0] <= end)[1]
            slowest[name] = max(slowest[name], end - start)
        cells = "".join(f"{slowest[name] * 1000:11.0f}" for name in names)
        label = f"{verb} {size}" if verb in ("GET", "PUT") else verb
        print(f"{label:16}{cells}{len(samples):11}{sum(not sample[2] for sample in samples):8}")


def main():
    parser = argparse.ArgumentParser("bench/frozen-node", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with temporary_deployment(4, 3, flags=["--profile", "8+4", "--reclaim-grace", "1s"]) as site:
        site.start()
        bucket, stopping = site.new_bucket(), threading.Event()
        for (name, size), number in itertools.product(SIZES.items(), range(KEYS)):
            put(site.s3, bucket, f"{size}/{number}", BODIES[name])
        with ThreadPoolExecutor(len(CASES)) as pool:
            clients = [pool.submit(load, site.nodes[:-1], bucket, case, stopping) for case in CASES]
            try:
                phases = run_phases(site, rounds)
            finally:
                stopping.set()
    results = [client.result() for client in clients]
    print("Four nodes of three drives at 8+4; one client for each row.")
    report(results, phases)
    return not all(ok and end - start <= LIMIT_S for samples in results for start, end, ok in samples)


sys.exit(main())
