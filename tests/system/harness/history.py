"""Clients that fight over a few keys through every node, and write down what they saw."""

import http.client
import itertools
import math
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from .linearizability import ABSENT, ANY, Operation, is_linearizable
from .objects import KIB, etag_of
from .wire import Reply

OPERATIONS_PER_KEY = 60  # Then the clients move on, which keeps each search short.
KEYS_AT_ONCE = 2
TIMEOUT_S = 1.5
SIZES = (100, 100, 100, 20 * KIB, 300 * KIB)
KINDS = ("get", "get", "head", "list", "put", "put", "create", "replace", "replace", "delete", "delete-if")


def _read_state(kind, reply):
    if reply.status == 404:
        return ABSENT
    if kind == "list":
        return next(iter(reply.texts("ETag")), ABSENT)
    assert kind == "head" or etag_of(reply.body) == reply.headers["ETag"], "a body differs from its ETag"
    return reply.headers["ETag"]


def _meaning(status, needs, writes):
    """What a write's answer says about the key."""
    if status == 412:
        return {"excludes": (needs,)}
    if status == 404:
        return {"needs": ABSENT}
    assert status in (200, 204), status
    return {"needs": needs, "writes": writes, "or_absent": writes is ABSENT}


class History:
    """Runs its clients for the length of a `with`. `nodes` may grow meanwhile."""

    def __init__(self, nodes, bucket, rng, clients=8):
        self.nodes = nodes
        self.bucket = bucket
        self.operations = defaultdict(list)
        self.answers = Counter()
        self._last_seen = {}
        self._serial = itertools.count()
        self._seeds = [rng.random() for _ in range(clients)]
        self._stopping = False

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._seeds))
        self._clients = [self._pool.submit(self._client, random.Random(seed)) for seed in self._seeds]
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._pool.shutdown()
        for client in self._clients:
            client.result()

    def _client(self, rng):
        while not self._stopping:
            generation = next(self._serial) // (OPERATIONS_PER_KEY * KEYS_AT_ONCE)
            key = f"{generation:06}-{rng.randrange(KEYS_AT_ONCE)}"
            node, kind = rng.choice(self.nodes), rng.choice(KINDS)
            try:
                if kind in ("get", "head", "list"):
                    self.read(node, key, kind)
                else:
                    self._write(node, key, kind, rng.randbytes(rng.choice(SIZES)))
            except ConnectionRefusedError:
                time.sleep(0.01)

    def _send(self, node, method, target, headers=None, body=b""):
        """None if the outcome is unknown."""
        with closing(http.client.HTTPConnection(node.address, timeout=TIMEOUT_S)) as connection:
            try:
                connection.request(method, target, body, node.signed_headers(method, target, headers, body))
                reply = Reply.read(connection.getresponse())
            except ConnectionRefusedError:
                raise
            except (OSError, http.client.HTTPException):
                return None
        assert reply.status != 500, reply.body
        return None if reply.status == 503 else reply

    def read(self, node, key, kind="get"):
        """True if it was answered."""
        target = f"/{self.bucket}?list-type=2&prefix={key}" if kind == "list" else f"/{self.bucket}/{key}"
        start = time.monotonic()
        reply = self._send(node, "HEAD" if kind == "head" else "GET", target)
        end = time.monotonic()
        self.answers[kind, reply and reply.status] += 1
        if reply:
            assert reply.status in (200, 404), reply.body
            self._last_seen[key] = state = _read_state(kind, reply)
            self.operations[key].append(Operation(start, end, needs=state, note=f"{kind} at {node.name}"))
        return bool(reply)

    def _write(self, node, key, kind, body):
        method, body, writes = ("DELETE", b"", ABSENT) if "delete" in kind else ("PUT", body, etag_of(body))
        needs, headers = ANY, {}
        if kind == "create":
            needs, headers = ABSENT, {"If-None-Match": "*"}
        elif kind in ("replace", "delete-if"):
            needs = self._last_seen.get(key) or etag_of(b"never written")
            headers = {"If-Match": needs}
        start = time.monotonic()
        reply = self._send(node, method, f"/{self.bucket}/{key}", headers, body)
        end = time.monotonic()
        status = reply and reply.status
        self.answers[kind, status] += 1
        note = f"{kind} at {node.name}: {status}"
        if not reply:
            self.operations[key].append(Operation(start, math.inf, needs=needs, writes=writes, note=note))
        elif status != 409:  # A conflict promises that nothing happened; a read of its value would show.
            self.operations[key].append(Operation(start, end, **_meaning(status, needs, writes), note=note))

    def check(self):
        for key, operations in self.operations.items():
            if not is_linearizable(operations):
                lines = "\n".join(map(str, sorted(operations, key=lambda each: each.start)))
                raise AssertionError(f"the history of {key} is not linearizable:\n{lines}")
