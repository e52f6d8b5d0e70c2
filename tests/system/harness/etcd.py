"""A one-member etcd on ports of its own."""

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
        self.launch(["etcd", *(f"--{name}={value}" for name, value in flags.items())])
        wait_until(self._healthy, "etcd is healthy")

    def _healthy(self):
        self.check()
        try:
            with urllib.request.urlopen(f"{self.url}/health", timeout=5) as reply:
                return b"true" in reply.read()
        except OSError:
            return False
