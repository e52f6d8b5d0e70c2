"""The deployments that the tests of one pytest process share."""

import time
from contextlib import ExitStack

from .deployment import Deployment
from .environment import DOMAIN

SHAPES = {
    "node": {"nodes": 1, "drives": 6, "profile": "4+2"},
    "cluster": {"nodes": 4, "drives": 3, "profile": "8+4"},
}

# A cluster that idles for this long has taken as much CPU time as it takes to form a new one.
IDLE_S = 15


class SharedDeployments:
    def __init__(self, new_folder, certificates):
        self._new_folder, self._certificates = new_folder, certificates
        self._made, self._returned = {}, {}

    def take(self, name):
        """Makes it if need be, but does not start it."""
        if name not in self._made:
            shape = SHAPES[name.removeprefix("tls_")]
            self._made[name] = Deployment(
                self._new_folder(name),
                shape["nodes"],
                shape["drives"],
                certificates=self._certificates if name.startswith("tls_") else None,
                flags=["--profile", shape["profile"], "--domain", DOMAIN],
            )
        self._returned.pop(name, None)
        return self._made[name]

    def give_back(self, name):
        self._returned[name] = time.monotonic()

    def close_idle(self):
        self._close([name for name, since in self._returned.items() if time.monotonic() - since > IDLE_S])

    def close(self):
        self._close(list(self._made))

    def _close(self, names):
        with ExitStack() as each:
            for name in names:
                self._returned.pop(name, None)
                each.callback(self._made.pop(name).close)
