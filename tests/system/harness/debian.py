"""Boots a minimal Debian on a machine made of namespaces, with systemd as its first process."""

import errno
import os
import re
import shutil
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from .machines import machines, shell
from .process import Process
from .volumes import TOOLS_PATH
from .waiting import wait_until

BOOTSTRAP_TIMEOUT_S = 900
BASE_PACKAGES = ["systemd-sysv", "openssl", "etcd-server"]
ROOT_FILE_SYSTEM = """
    mkdir "$1/upper" "$1/work" "$1/root"
    mount -t overlay none "$1/root" -o "lowerdir=$0,upperdir=$1/upper,workdir=$1/work"
    echo 127.0.0.1 localhost >"$1/root/etc/hosts"
    sed -i 's/^hosts:.*/hosts: files/' "$1/root/etc/nsswitch.conf"
    mount -t tmpfs none /run
"""
# systemd-nspawn keeps the guest within the control group that it is started in.
BOOT = """
    echo $$ >"$0/cgroup.procs"
    exec unshare --mount sh -ec 'mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' - \
        systemd-nspawn --boot --quiet --register=no --keep-unit --console=pipe --settings=no \
        --link-journal=no --resolv-conf=off --timezone=off "$@"
"""


def own_cgroup():
    mounts = shell("findmnt --types cgroup2 --noheadings --output TARGET || true").split()
    path = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if not mounts or not path or not os.access(Path(mounts[0], path[1]), os.W_OK):
        pytest.skip("systemd needs a control group of its own, and none can be made here")
    return Path(mounts[0], path[1])


def make_root(folder, package):
    """Fetches Debian 12 with what `package` depends on, but not the package."""
    for program in ("mmdebstrap", "systemd-nspawn"):
        if not shutil.which(program, path=TOOLS_PATH):
            pytest.skip(f"{program} is missing: apt-get install mmdebstrap systemd-container")
    own_cgroup()
    depends = [item.split()[0] for item in shell('dpkg-deb --field "$0" Depends', package).split(",")]
    shell(
        'unshare --mount mmdebstrap --quiet --variant=apt --include="$1" bookworm "$0"',
        folder,
        ",".join(BASE_PACKAGES + depends),
        timeout_s=BOOTSTRAP_TIMEOUT_S,
    )
    return folder


def remove_cgroup(cgroup):
    """False while a process is left in it."""
    try:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    return not cgroup.exists()


class Debian(Process):
    """What it writes lasts over a reboot. `shared` is its /shared, read-only, and `disks` its /disks."""

    def __init__(self, machine, root, shared):
        super().__init__(machine.name, machine.folder / "console.log")
        self.machine, self.shared, self.disks = machine, shared, machine.folder / "disks"
        self.disks.mkdir()
        machine.run(ROOT_FILE_SYSTEM, root, machine.folder)

    def boot(self):
        """Returns once systemd takes commands, which is before the services have started."""
        self.cgroup = Path(tempfile.mkdtemp(prefix="tarn-", dir=own_cgroup()))
        self.cgroup.chmod(0o755)
        options = [f"--machine={self.name}", f"--directory={self.machine.folder}/root"]
        options += [f"--bind-ro={self.shared}:/shared", f"--bind={self.disks}:/disks"]
        self.launch([*self.machine.inside, "sh", "-ec", BOOT, self.cgroup, *options], {"PATH": TOOLS_PATH})
        first = self.cgroup / "payload/init.scope/cgroup.procs"
        pids = wait_until(lambda: self.check() or (first.exists() and first.read_text()), "systemd runs")
        self.inside = ["nsenter", "--all", "--target", next(filter(is_first_process, pids.split()))]
        wait_until(lambda: self.run("systemctl show --property=Version 2>/dev/null || true"), "it answers")

    def run(self, script, *arguments):
        return shell(script, *arguments, prefix=self.inside)

    def property(self, unit, name):
        return self.run('systemctl show --value --property "$1" "$0"', unit, name).strip()

    def journal(self, unit):
        return self.run('journalctl --sync; journalctl --boot --output=cat --unit "$0"', unit)

    def shut_down(self):
        self.child.terminate()
        self.wait_exit()
        self.cut_power()

    def cut_power(self):
        (self.cgroup / "cgroup.kill").write_text("1")
        if self.child:
            self.wait_exit()
        wait_until(lambda: remove_cgroup(self.cgroup), f"nothing runs on {self.name}")

    def close(self):
        try:
            if self.running:
                print(f"--- {self.name}\n{self.journal('tarn')[-4000:]}")
        finally:
            if self.cgroup.exists():
                self.cut_power()


def is_first_process(pid):
    return re.search(r"^NSpid:.*\t1$", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)


@contextmanager
def debians(folder, addresses, root, shared):
    with machines(folder, addresses, "10.0.0.1") as made, ExitStack() as stack:
        hosts = [Debian(machine, root, shared) for machine in made]
        for host in hosts:
            stack.callback(host.close)
            host.boot()
        yield hosts
