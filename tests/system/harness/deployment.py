"""tarn servers: one alone, or a cluster with its etcd."""

import itertools
import shutil
from contextlib import ExitStack

from .endpoint import Endpoint
from .environment import ACCESS_KEY, BINARY, CLUSTER_SECRET, SECRET_KEY
from .etcd import Etcd
from .ports import free_port
from .process import Process, run_tarn
from .waiting import wait_until

_bucket_numbers = itertools.count(1)


def new_bucket_name():
    return f"bucket-{next(_bucket_numbers):04}"


def remove_folder(folder):
    """Retries, since a running store may add and delete files meanwhile."""
    wait_until(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists(), f"{folder} is gone")


def empty_folder(folder):
    """Leaves what an unmounted or replaced drive leaves."""
    remove_folder(folder)
    folder.mkdir()


class Node(Process, Endpoint):
    """One server. `binary`, `drives`, `flags` and `env` may be changed before the next start."""

    def __init__(self, folder, drives, meta, certificates, flags, env):
        folder.mkdir()
        Process.__init__(self, folder.name, folder / "log")
        Endpoint.__init__(self, free_port(), certificates.ca if certificates else None)
        self.binary = BINARY
        self.drives = [folder / f"drive{number}" for number in range(1, drives + 1)]
        self.stores = [folder / f"meta{number}" for number in range(1, meta + 1)]
        self.flags = ["--listen", self.address, *flags]
        self.env = {"TARN_ACCESS_KEY": ACCESS_KEY, "TARN_SECRET_KEY": SECRET_KEY, **env}
        for path in self.drives + self.stores:
            path.mkdir()
        for store in self.stores:
            self.flags += ["--meta", store]
        if certificates:
            self.flags += ["--tls-cert", certificates.certificate, "--tls-key", certificates.key]

    def start(self, wait=True):
        self.launch([self.binary, "server", *self.flags, *self.drives], self.env)
        if wait:
            self.wait_ready()

    def tarn(self, *arguments, env=None, check=True):
        """The command is of the node's own release."""
        environment = self.client_environment() | (env or {})
        return run_tarn(*arguments, env=environment, check=check, executable=self.binary)

    def wait_ready(self, route="ready"):
        def answers():
            self.check()
            return self.health(route) == 200

        wait_until(answers, f"{self.name} is {route}")

    def restart(self):
        self.stop()
        self.start()


class Deployment:
    """`nodes` servers, with etcd if there are several. `meta` is the number of --meta folders of each."""

    def __init__(self, folder, nodes, drives, meta=0, certificates=None, flags=(), env=None):
        self.folder = folder
        self.etcd = Etcd(folder) if nodes > 1 else None
        self.nodes = [
            Node(folder / f"node{number}", drives, meta, certificates, flags, env or {})
            for number in range(1, nodes + 1)
        ]
        for node in self.nodes if self.etcd else []:
            node.peer_port = free_port()
            node.flags += ["--etcd", self.etcd.url, "--node", node.name, "--nodes", nodes]
            node.flags += ["--peer-listen", f"127.0.0.1:{node.peer_port}"]
            node.env.setdefault("TARN_CLUSTER_SECRET", CLUSTER_SECRET)

    @property
    def processes(self):
        return [*self.nodes, self.etcd] if self.etcd else self.nodes

    @property
    def live_nodes(self):
        return [node for node in self.nodes if node.running]

    @property
    def node(self):
        """The first node that runs, or else the first."""
        return (self.live_nodes or self.nodes)[0]

    @property
    def s3(self):
        return self.node.s3

    @property
    def drives(self):
        return [drive for node in self.nodes for drive in node.drives]

    def new_bucket(self):
        name = new_bucket_name()
        self.s3.create_bucket(Bucket=name)
        return name

    def start(self):
        """Starts whatever is down, and waits until each node sees all the others."""
        if self.etcd and not self.etcd.child:
            self.etcd.start()
        self.start_nodes()

    def start_nodes(self):
        down = [node for node in self.nodes if not node.child]
        for node in down:
            node.start(wait=False)
        for node in down:
            node.wait_ready()
        if down and self.etcd:
            wait_until(self._all_see_all, "every node sees every other online")

    def _all_see_all(self):
        return all(peer["online"] for node in self.nodes for peer in node.status()["nodes"])

    def check(self):
        with ExitStack() as each:
            for process in self.processes:
                each.callback(process.check)

    def stop_nodes(self):
        with ExitStack() as each:
            for node in self.nodes:
                if node.child:
                    node.ask_to_stop()
                    each.callback(node.wait_stopped)

    def close(self):
        """Stops everything, fails on any unclean exit, and removes the data. The logs stay."""
        try:
            self.stop_nodes()
        finally:
            if self.etcd and self.etcd.child:
                self.etcd.kill()
            for data in [self.folder / "etcd", *self.folder.glob("node*/*/")]:
                shutil.rmtree(data, ignore_errors=True)
