"""Changing a deployment's members, and clients that keep working meanwhile."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from .deployment import Node
from .environment import CLUSTER_SECRET
from .ledger import Ledger
from .objects import SIZE_CLASSES
from .ports import free_port
from .waiting import in_parallel, wait_until


def ask(node, *arguments):
    return json.loads(node.tarn(*arguments, "--json").stdout)


def refusal(node, *arguments):
    result = node.tarn(*arguments, check=False)
    assert result.returncode == 1, result
    return result.stderr


def make_member(site, node):
    """Gives a server the settings of a node of the site's cluster."""
    node.peer_port = free_port()
    node.flags += ["--etcd", site.etcd.url, "--node", node.name]
    node.flags += ["--peer-listen", f"127.0.0.1:{node.peer_port}"]
    node.env["TARN_CLUSTER_SECRET"] = CLUSTER_SECRET


def start_newcomer(site, name, drives=3, meta=0, flags=()):
    """Returns once it waits for `tarn node add`."""
    node = Node(site.folder / name, drives, meta, None, flags, {})
    make_member(site, node)
    site.nodes.append(node)
    node.start(wait=False)
    wait_until(lambda: node.check() or f"tarn node add {name}" in node.log(), f"{name} waits to be admitted")
    return node


def devices(node, kind):
    """The cluster's "drives" or "stores", as status lists them."""
    return [device for member in node.status()["nodes"] for device in member[kind]]


def wait_settled(node):
    """Until no partition has anywhere to go, and every store that is left is online."""

    def settled():
        state = node.report("partitions")
        return state["moving"] + state["to_move"] == 0 and all(s["online"] for s in state["stores"]) and state

    return wait_until(settled, "the partitions have settled")


def stock(site, small=40):
    """A ledger of objects in every size class, a multipart one, and some that were deleted."""
    ledger, s3 = Ledger(site.new_bucket()), site.s3
    sizes = {f"small/{i}": 1000 for i in range(small)}
    sizes |= {f"{name}/{i}": size for name, size in SIZE_CLASSES.items() for i in range(4)}
    assert all(in_parallel(lambda key: ledger.put(s3, key, sizes[key]), sizes, threads=4))
    assert ledger.put_multipart(s3, "multipart", 300_000)
    assert all(ledger.delete(s3, f"small/{i}") for i in range(0, small, 4))
    return ledger


@contextmanager
def under_load(ledger, *nodes, seed=1):
    """A client of each node overwrites and deletes its own keys. None of its requests may fail."""
    stop = threading.Event()

    def work(node, s3):
        rng = random.Random(f"{seed}/{node.name}")
        while True:
            key = f"load/{node.name}/{rng.randrange(20)}"
            if rng.random() < 0.3:
                ledger.delete(s3, key)
            else:
                ledger.put(s3, key, rng.choice([1000, 1000, 20_000, 300_000]))
            if stop.wait(0.03):
                return

    with ThreadPoolExecutor(len(nodes)) as pool:
        clients = [pool.submit(work, node, node.s3) for node in nodes]
        try:
            yield
        finally:
            stop.set()
        for client in clients:
            client.result()
    assert not ledger.errors
