"""Real file systems, XFS unless another is named, on loop devices, which can fill up and lose power."""

import ctypes
import os
import shutil
import subprocess
from contextlib import suppress
from functools import cache

import pytest

from .objects import KIB, MIB

VOLUME_BYTES = 320 * MIB  # mkfs.xfs makes none under 300 MiB.
CLONE_NEWNS = 0x20000
TOOLS_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def _run(*command):
    subprocess.run(
        list(map(str, command)), env={"PATH": TOOLS_PATH}, check=True, capture_output=True, text=True
    )


@cache
def _own_mounts():
    """In a mount namespace of its own, even a killed test leaves no mount, and so no loop device."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        pytest.skip(f"mounting is not allowed here: {os.strerror(ctypes.get_errno())}")
    _run("mount", "--make-rslave", "/")


class Volume:
    def __init__(self, path):
        self.path = path
        self.image = path.with_suffix(".img")
        self.ballast = path / "ballast"

    def create(self, size=VOLUME_BYTES, kind="xfs"):
        """Skips the test where this cannot be done."""
        if not shutil.which(f"mkfs.{kind}", path=TOOLS_PATH):
            pytest.skip(f"mkfs.{kind} is missing: install xfsprogs and e2fsprogs")
        self.path.mkdir()
        with self.image.open("wb") as image:
            image.truncate(size)
        try:
            _own_mounts()
            _run(f"mkfs.{kind}", "-q", self.image)
            self.mount()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"{kind} on a loop device is not allowed here: {error.stderr.strip()}")

    def mount(self):
        _run("mount", "-o", "loop", self.image, self.path)

    def unmount(self):
        """Open files keep working, and the loop device goes with the last of them."""
        _run("umount", "--lazy", self.path)

    def destroy(self):
        with suppress(subprocess.CalledProcessError):
            self.unmount()
        self.image.unlink(missing_ok=True)

    def cut_power(self):
        """Drops everything that was not synced, the journal's tail too."""
        _run("xfs_io", "-x", "-c", "shutdown", self.path)

    def restore_power(self):
        _run("umount", self.path)
        self.mount()

    def folder(self, name):
        (self.path / name).mkdir()
        return self.path / name

    @property
    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self, leave=0):
        """Takes the free space, as another program might."""
        with self.ballast.open("ab") as file:
            for step in (16 * MIB, MIB, 4 * KIB):
                with suppress(OSError):
                    while self.free_bytes >= leave + step:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)
