"""A one-member etcd on ports of its own."""

import base64
import json
import signal
import urllib.request

from .ports import free_port
from .process import Process
from .waiting import wait_until


class Etcd(Process):
    clean_exits = (0, -signal.SIGTERM)  # It raises the signal again once it has shut down.

    def __init__(self, folder):
        super().__init__("etcd", folder / "etcd.log")
        self.data = folder / "etcd"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.flags = {}  # More of them, for the next start.
        self.token = None

    def start(self):
        flags = {
            "name": "test",
            "data-dir": self.data,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": f"test={self.peer_url}",
            "heartbeat-interval": 20,
            "election-timeout": 100,
            "logger": "zap",
            "log-level": "error",
        }
        self.launch(["etcd", *(f"--{name}={value}" for name, value in (flags | self.flags).items())])
        wait_until(self._healthy, "etcd is healthy")

    def call(self, path, **request):
        """One call of the JSON gateway. Bytes go as base64."""
        body = json.dumps(request, default=lambda data: base64.b64encode(data).decode()).encode()
        headers = {"Authorization": self.token} if self.token else {}
        with urllib.request.urlopen(urllib.request.Request(f"{self.url}/v3/{path}", body, headers)) as reply:
            return json.load(reply)

    def keys(self, folder):
        found = self.call("kv/range", key=folder, range_end=folder[:-1] + b"0", keys_only=True)
        return [base64.b64decode(pair["key"]) for pair in found.get("kvs", [])]

    def compact(self):
        self.call(
            "kv/compaction", revision=self.call("kv/range", key=b"any")["header"]["revision"], physical=True
        )

    def _healthy(self):
        self.check()
        try:
            with urllib.request.urlopen(f"{self.url}/health", timeout=5) as reply:
                return b"true" in reply.read()
        except OSError:
            return False
