"""Machines made of namespaces: each has an address, and its own /etc, /srv and /mnt. The caller joins
their network, and nothing else is on it. All of it vanishes with its processes."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from .process import Process
from .volumes import TOOLS_PATH
from .waiting import PATIENCE_S, wait_until

CLONE_NEWNET = 0x40000000
PRIVATE_FOLDERS = """
    mount -t tmpfs none /mnt
    mount --bind "$0/srv" /srv
"""
OVERLAY = """
    mkdir -p "/mnt$0/upper" "/mnt$0/work"
    mount -t overlay none "$0" -o "lowerdir=$0,upperdir=/mnt$0/upper,workdir=/mnt$0/work"
"""


def shell(script, *arguments, prefix=(), timeout_s=PATIENCE_S):
    """The script sees the arguments from $0 on."""
    command = list(map(str, [*prefix, "sh", "-ec", script, *arguments]))
    result = subprocess.run(
        command, env={"PATH": TOOLS_PATH}, capture_output=True, text=True, timeout=timeout_s
    )
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
    return result.stdout


class Machine(Process):
    def __init__(self, folder, address):
        (folder / "srv").mkdir(parents=True)
        super().__init__(folder.name, folder / "machine.log")
        self.folder, self.address = folder, address

    def boot(self):
        self.launch(["unshare", "--net", "--mount", "sh", "-c", "echo up; exec sleep infinity"])
        wait_until(self.log, f"{self.name} has its namespaces")
        self.inside = ["nsenter", "--net", "--mount", "--target", self.child.pid]
        try:
            self.run(PRIVATE_FOLDERS, self.folder)
            self.overlay("/etc")
            shell('ip link add "$0" master hub up type veth peer eth0 netns "$1"', self.name, self.child.pid)
        except AssertionError as error:
            pytest.skip(f"overlay mounts or veth devices are not allowed here: {error}")
        self.run("sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf")
        self.run('ip address add "$0/24" dev eth0; ip link set eth0 up; ip link set lo up', self.address)

    def run(self, script, *arguments):
        return shell(script, *arguments, prefix=self.inside)

    def overlay(self, *folders):
        """From now on, changes under these stay on this machine."""
        for folder in folders:
            self.run(OVERLAY, folder)

    def as_user(self, user):
        """Goes before a command. A change of user clears the signal that a dying parent sends."""
        identity = ["--reuid", user, "--regid", user, "--init-groups"]
        return [*self.inside, "setpriv", *identity, "--pdeathsig", "KILL"]


@contextmanager
def own_network():
    """Moves this thread, and what it starts, to an empty network. Skips the test if that is refused."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip(f"network namespaces are not allowed here: {os.strerror(ctypes.get_errno())}")
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


@contextmanager
def machines(folder, addresses, own_address):
    """`addresses` maps names to addresses in one /24."""
    with own_network(), ExitStack() as stack:
        try:
            shell(
                'ip link set lo up; ip link add hub up type bridge; ip address add "$0/24" dev hub',
                own_address,
            )
        except AssertionError as error:
            pytest.skip(f"cannot make a bridge here: {error}")
        made = [Machine(folder / name, address) for name, address in addresses.items()]
        for machine in made:
            stack.callback(lambda machine=machine: machine.child and machine.kill())
            machine.boot()
        yield made
