"""The fault library does what other tests rely on. A small Python program stands in for the server."""

import errno
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from harness.environment import child_environment
from harness.faults import Call, Faults

# Through ctypes, because Python itself calls the *64 twins of these functions, which the server does not.
PRELUDE = """
import ctypes, os, time
libc, room = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(4096)
file = os.open("file", os.O_RDWR | os.O_CREAT)
def errno_of(result): return ctypes.get_errno() if result < 0 else 0
"""


@pytest.fixture
def program(tmp_path):
    program = SimpleNamespace(log_path=tmp_path / "log", env={})
    program.faults = Faults(program)
    program.run = lambda code: subprocess.run(
        [sys.executable, "-c", PRELUDE + code],
        cwd=tmp_path,
        env=child_environment(program.env),
        capture_output=True,
        text=True,
    )
    return program


def test_only_the_nth_sync_fails_and_it_loses_its_writes(program, tmp_path):
    rule = program.faults.fail(tmp_path, Call.SYNC, errno.ENOSPC, nth=2)
    result = program.run(
        "for byte in b'a', b'b', b'c': os.write(file, byte); print(errno_of(libc.fsync(file)))"
    )
    assert result.stdout.split() == ["0", str(errno.ENOSPC), "0"]
    assert (tmp_path / "file").read_bytes() == b"a\0c"
    assert rule.seen == 3


def test_a_kill_comes_before_its_call_and_only_under_its_folder(program, tmp_path):
    program.faults.kill(tmp_path / "fil")
    program.faults.kill(tmp_path, Call.WRITE, nth=2)
    assert program.run("os.write(file, b'a'); os.write(file, b'b')").returncode == -signal.SIGKILL
    assert (tmp_path / "file").read_bytes() == b"a"


def test_the_clock_can_be_skewed(program):
    program.faults.skew_clock(-3600)
    before = time.time()
    assert before <= float(program.run("print(time.time())").stdout) + 3600 <= time.time()


def test_a_cached_read_that_misses_keeps_a_hard_disk_busy(program, tmp_path):
    disk = program.faults.hard_disk(tmp_path)
    result = program.run(
        "runs = (ctypes.c_size_t * 2)(ctypes.addressof(room), 4000)\n"
        "print(errno_of(libc.preadv2(file, runs, 1, ctypes.c_long(8192), os.RWF_NOWAIT)))"
    )
    assert (int(result.stdout), disk.amount) == (errno.EAGAIN, 8000 + 4000 // 200)


def test_a_hard_disk_seeks_for_every_scattered_read(program, tmp_path):
    program.faults.hard_disk(tmp_path)
    result = program.run(
        "start = time.monotonic()\n"
        "for _ in range(25): libc.pread(file, room, ctypes.c_long(4096), ctypes.c_long(0))\n"
        "print(time.monotonic() - start)"
    )
    assert float(result.stdout) >= 25 * 0.008
