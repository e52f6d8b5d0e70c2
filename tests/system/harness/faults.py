"""Faults in a server's files and clock, switched while it runs. tests/faults is the other half.

site = deploy(start=False)
faults = Faults(site.node)
site.start()
with faults.fail(site.drives[0], Call.SYNC, errno.EIO, nth=3) as rule:
    ...
"""

import ctypes
import enum
import errno
import mmap
import os

from .environment import BINARY

LIBRARY = BINARY.parent / "libfaults.so"
RULES_MAX = 64
FOR_EVER = 2**62


class Call(enum.IntFlag):
    WRITE = 1
    SYNC = 2
    ALLOCATE = 4
    CREATE = 8
    RENAME = 16
    READ = 32
    UNLINK = 64
    READ_AHEAD = 256
    WRITE_BACK = 512
    CHANGE = WRITE | SYNC | ALLOCATE | CREATE | RENAME | UNLINK
    ANY = CHANGE | READ


Action = enum.IntEnum("Action", "COUNT FAIL KILL DELAY HANG DROP HARD_DISK", start=0)


class Rule(ctypes.Structure):
    """In force until lift(), or the end of a `with`. `seen` counts the calls that it matched."""

    _fields_ = [
        *((name, ctypes.c_int64) for name in ("calls", "seen", "first", "last", "action", "amount")),
        ("folder", ctypes.c_char * 512),
    ]

    @property
    def fired(self):
        return self.seen >= self.first

    def lift(self):
        self.calls = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lift()


class Board(ctypes.Structure):
    _fields_ = [
        ("clock_skew_us", ctypes.c_int64),
        ("rule_count", ctypes.c_int64),
        ("rules", Rule * RULES_MAX),
    ]


class Faults:
    """Make it before the node starts. Rules outlast restarts.

    A rule covers everything under its folder. It acts on every matching call or, with `nth`, on that one.
    """

    def __init__(self, node):
        assert LIBRARY.exists(), f"{LIBRARY} is missing: run make"
        path = node.log_path.with_name("faults")
        with path.open("w+b") as file:
            file.truncate(ctypes.sizeof(Board))
            self._board = Board.from_buffer(mmap.mmap(file.fileno(), 0))
        self._added = 0
        asan_options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        node.env.update(LD_PRELOAD=LIBRARY, FAULTS_BOARD=path, ASAN_OPTIONS=asan_options)

    def _add(self, folder, calls, action, amount=0, nth=None):
        # In rotation, so that a call that hangs on a lifted rule does not meet a new one in its place.
        slots = ((self._added + step) % RULES_MAX for step in range(RULES_MAX))
        slot = next(slot for slot in slots if not self._board.rules[slot].calls)
        self._added = slot + 1
        rule = self._board.rules[slot]
        rule.seen, rule.first, rule.last = 0, nth or 1, nth or FOR_EVER
        rule.action, rule.amount, rule.folder = action, amount, os.fsencode(os.path.realpath(folder))
        rule.calls = calls
        self._board.rule_count = max(self._board.rule_count, slot + 1)
        return rule

    def count(self, folder, calls):
        return self._add(folder, calls, Action.COUNT)

    def fail(self, folder, calls=Call.ANY, error=errno.EIO, nth=None):
        """A failed sync also wipes what was written to that file, under this rule, since its last sync."""
        return self._add(folder, calls, Action.FAIL, error, nth)

    def kill(self, folder, calls=Call.CHANGE, nth=1):
        """SIGKILL, just before the call."""
        return self._add(folder, calls, Action.KILL, nth=nth)

    def slow(self, folder, seconds, calls=Call.ANY):
        return self._add(folder, calls, Action.DELAY, round(seconds * 1e6))

    def hang(self, folder, calls=Call.ANY):
        return self._add(folder, calls, Action.HANG)

    def drop_syncs(self, folder):
        return self._add(folder, Call.SYNC, Action.DROP)

    def hard_disk(self, folder):
        """One head: 8 ms a seek, 200 MB/s, and no page cache but for explicit read-ahead.

        The rule's `amount` is how many microseconds the disk has worked.
        """
        calls = Call.READ | Call.READ_AHEAD | Call.WRITE | Call.WRITE_BACK | Call.SYNC
        return self._add(folder, calls, Action.HARD_DISK)

    def skew_clock(self, seconds):
        """Moves the wall clock only."""
        self._board.clock_skew_us = round(seconds * 1e6)
