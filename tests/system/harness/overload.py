"""More connections and uploads than a node has memory for."""

import http.client
import resource
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from .objects import KIB, MIB, payload
from .wire import Reply

BROKEN = (OSError, http.client.HTTPException)


def _verdict(reply):
    return "200" if reply.status == 200 else f"{reply.status} {reply.code}"


class Crowd(ExitStack):
    """Open connections. Of each twenty, one stalls in a head, one in an upload and one in a download."""

    def __init__(self, node, bucket, small_key, large_key):
        super().__init__()
        self.node, self.bucket, self.small_key, self.large_key = node, bucket, small_key, large_key
        self.answers = Counter()
        files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))

    def gather(self, count):
        self._connect(
            count, [self._stall_head, self._stall_upload, self._stall_download] + [self._ask_once] * 17
        )

    def gather_idle(self, count):
        self._connect(count, [self._ask_once])

    def _connect(self, count, kinds):
        for number in range(count):
            connection = self.enter_context(closing(self.node.connect()))
            try:
                kinds[number % len(kinds)](connection)
            except BROKEN:
                self.answers["closed"] += 1

    def _stall_head(self, connection):
        connection.send(b"GET /" + b"x" * (24 * KIB))

    def _stall_upload(self, connection):
        self.node.begin_request("PUT", f"/{self.bucket}/stalled", {"content-length": 64 * MIB}, connection)
        connection.sock.setblocking(False)
        connection.sock.send(bytes(256 * KIB))

    def _stall_download(self, connection):
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KIB)
        self.node.begin_request("GET", f"/{self.bucket}/{self.large_key}", {}, connection)

    def _ask_once(self, connection):
        self.node.begin_request("GET", f"/{self.bucket}/{self.small_key}", {}, connection)
        self.answers[_verdict(Reply.read(connection.getresponse()))] += 1


def _upload(node, target, body):
    with closing(node.connect()) as connection:
        try:
            node.begin_request("PUT", target, {"content-length": len(body)}, connection)
            with suppress(OSError):  # A refusal does not wait for the body.
                connection.send(body)
            return _verdict(Reply.read(connection.getresponse()))
        except BROKEN as error:
            return type(error).__name__


def upload_all_at_once(node, bucket, count, size, patience_s):
    """Each uploader tries again until it succeeds or runs out of patience. Counts all the answers."""
    body, answers, lock = payload(size), Counter(), threading.Lock()
    deadline = time.monotonic() + patience_s

    def upload(number):
        while True:
            verdict = _upload(node, f"/{bucket}/upload/{number}", body)
            with lock:
                answers[verdict] += 1
            if verdict == "200" or time.monotonic() > deadline:
                return
            time.sleep(1)

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(upload, range(count)))
    return answers
