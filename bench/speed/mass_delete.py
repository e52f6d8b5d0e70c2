"""Deletes all but the last page of many keys, and times the listing's first page before, meanwhile and after.

`bench/growth objects` ends with the same measurement.
"""

import argparse
import base64
import hashlib
import re
import statistics
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from harness.endpoint import Endpoint
from harness.holdings import set_versioning

from .load import BUCKET, Corpus
from .output import number, print_table, say, warn_if_busy
from .stores import NODES, Tarn, scratch_folder

PAGE_KEYS = 1000
LOOP_PAGES_MAX = 20
DELETERS = 4
TRIES = 5
REPEATS = 9
TOMBSTONES_KEPT_S = 16
QUIET_S, QUIET_CORES, QUIET_WAIT_S = 3, 0.1, 600


def list_page(node: Endpoint, after: bytes = b"") -> tuple[list[bytes], float]:
    """The keys, and the milliseconds that they took."""
    start = time.monotonic()
    reply = node.request("GET", f"/{BUCKET}?list-type=2&start-after={after.decode().replace('/', '%2F')}")
    elapsed_ms = (time.monotonic() - start) * 1000
    keys = re.findall(rb"<Key>(.*?)</Key>", reply.body)
    if len(keys) != PAGE_KEYS:
        raise RuntimeError(f"a page has {len(keys)} keys: {reply.body[:500]!r}")
    return keys, elapsed_ms


def first_page_ms(node: Endpoint) -> float:
    return statistics.median(list_page(node)[1] for _ in range(REPEATS))


def wait_for_quiet(store: Tarn) -> None:
    """Until the stores have dropped their tombstones and compacted, which takes the clients' cores."""
    start = time.monotonic()
    time.sleep(TOMBSTONES_KEPT_S)
    while time.monotonic() - start < QUIET_WAIT_S:
        before = store.cpu_seconds()
        time.sleep(QUIET_S)
        if store.cpu_seconds() - before < QUIET_S * QUIET_CORES:
            break
    say(f"Waited {time.monotonic() - start:.0f} s for the servers to be idle")


def delete(node: Endpoint, keys: list[bytes]) -> None:
    objects = b"".join(b"<Object><Key>%s</Key></Object>" % key for key in keys)
    body = b"<Delete><Quiet>true</Quiet>%s</Delete>" % objects
    digest = base64.b64encode(hashlib.md5(body).digest()).decode()
    for _ in range(TRIES):
        reply = node.request("POST", f"/{BUCKET}?delete", {"content-md5": digest}, body)
        if reply.status == 200 and b"<Error>" not in reply.body:
            return
        say(f"A delete failed with {reply.code}")
    raise RuntimeError(f"a delete keeps failing: {reply.body[:500]!r}")


def delete_first_page(node: Endpoint) -> float:
    keys, elapsed_ms = list_page(node)
    delete(node, keys)
    return elapsed_ms


def delete_at_full_speed(store: Tarn, pages: int) -> None:
    running: deque[Future[None]] = deque()
    keys = [b""]
    with ThreadPoolExecutor(DELETERS) as pool:
        for page in range(pages):
            node = store.endpoints[page % len(store.endpoints)]
            keys, _ = list_page(node, keys[-1])
            running.append(pool.submit(delete, node, keys))
            if len(running) > DELETERS:
                running.popleft().result()
        for future in running:
            future.result()


def measure_mass_delete(store: Tarn, pages: int) -> dict[str, float]:
    """Deletes that many pages of keys, and gives the first page's milliseconds. One more must be left."""
    node = store.endpoints[0]
    times = {"before": first_page_ms(node)}
    say(f"Deleting {pages * PAGE_KEYS:,} objects")
    loop = [delete_first_page(node) for _ in range(min(pages // 2, LOOP_PAGES_MAX))]
    times["in a loop that lists and deletes it"] = statistics.median(loop)
    start = time.monotonic()
    delete_at_full_speed(store, pages - len(loop))
    end = time.monotonic()
    times["as the last delete returns"] = list_page(node)[1]
    say(f"{(pages - len(loop)) * PAGE_KEYS / (end - start):,.0f} deletes a second")
    time.sleep(1)
    times["a second later"] = first_page_ms(node)
    wait_for_quiet(store)
    times["once the servers are idle"] = first_page_ms(node)
    return times


def main() -> None:
    parser = argparse.ArgumentParser("bench/mass-delete", description=__doc__)
    parser.add_argument("--keys", type=int, default=200_000)
    parser.add_argument("--nodes", type=int, choices=(1, NODES), default=1)
    parser.add_argument("--versioned", action="store_true", help="the deletes leave delete markers")
    options = parser.parse_args()
    if options.keys < 3 * PAGE_KEYS:
        parser.error(f"--keys must be at least {3 * PAGE_KEYS}")
    warn_if_busy()
    with scratch_folder() as folder:
        store = Tarn(folder, options.nodes)
        with store:
            say(f"Writing {options.keys:,} objects")
            Corpus(store.endpoints, options.keys, size=1, clients=64)
            if options.versioned:
                set_versioning(store.endpoints[0].s3, BUCKET)
            times = measure_mass_delete(store, options.keys // PAGE_KEYS - 1)
    print_table(
        [f"First page of {options.keys:,} keys", "ms"], [[when, number(ms)] for when, ms in times.items()]
    )


if __name__ == "__main__":
    main()
