"""Each system call that changes a drive or a store fails, or is the server's last, in turn.

With one drive and one store nothing can cover for an error that was swallowed.
"""

import errno
import itertools
import signal

import pytest

from harness.deployment import empty_folder
from harness.faults import Call, Faults
from harness.ledger import Ledger
from harness.objects import KIB, SIZE_CLASSES
from harness.space import let_reclaim_pass
from harness.waiting import wait_until

soak = [pytest.mark.soak, pytest.mark.timeout(1800)]
BARE = {"drives": 1, "meta": 1}
REDUNDANT = {"drives": 3}


def one_put(ledger, s3):
    ledger.put(s3, "key", SIZE_CLASSES["striped"])


def every_change(ledger, s3):
    ledger.copy(s3, "copy", "source")
    for name, size in SIZE_CLASSES.items():
        ledger.put(s3, name, size)
    ledger.put_multipart(s3, "key", 300 * KIB)
    ledger.delete(s3, "copy")


class Rig:
    def __init__(self, deploy, shape):
        self.site = deploy(**shape, flags=["--reclaim-grace", "200ms"], start=False)
        self.node = self.site.node
        self.folder = self.node.log_path.parent
        self.faults = Faults(self.node)

    def start(self):
        self.site.start()
        self.ledger = Ledger(self.site.new_bucket())
        assert self.ledger.put(self.node.s3, "source", 20 * KIB)
        self.crash()

    def crash(self):
        """The node may be dead already."""
        self.node.child.kill()
        assert self.node.wait_exit() == -signal.SIGKILL
        self.node.start()

    def each_call_in_turn(self, make_rule, workload):
        """Returns the number of calls. Every turn begins on a fresh start, so it makes the same ones."""
        self.start()
        for nth in itertools.count(1):
            with make_rule(nth) as rule:
                workload(self.ledger, self.node.s3)
            self.crash()
            print("call", nth, self.ledger.errors)
            self.ledger.check(self.node.s3)
            if not rule.fired:
                break
        let_reclaim_pass(self.site, self.site.new_bucket())
        self.ledger.check(self.node.s3)
        return nth - 1


@pytest.mark.parametrize(
    ("shape", "workload", "error"),
    [
        (BARE, one_put, errno.EIO),
        pytest.param(BARE, one_put, errno.ENOSPC, marks=pytest.mark.heavy),
        *(
            pytest.param(shape, every_change, error, marks=soak)
            for shape in (BARE, REDUNDANT)
            for error in (errno.EIO, errno.ENOSPC)
        ),
    ],
)
def test_a_failed_call_gives_an_error_or_a_durable_object(deploy, shape, workload, error):
    rig = Rig(deploy, shape)
    calls = rig.each_call_in_turn(lambda nth: rig.faults.fail(rig.folder, Call.CHANGE, error, nth), workload)
    assert calls >= 6
    assert rig.ledger.errors or shape is REDUNDANT


@pytest.mark.parametrize(
    ("shape", "workload"),
    [
        pytest.param(BARE, one_put, marks=pytest.mark.heavy),
        pytest.param(BARE, every_change, marks=soak),
        pytest.param(REDUNDANT, every_change, marks=soak),
    ],
)
def test_a_crash_at_any_step_leaves_the_old_state_or_the_new(deploy, shape, workload):
    rig = Rig(deploy, shape)
    assert rig.each_call_in_turn(lambda nth: rig.faults.kill(rig.folder, nth=nth), workload) >= 6
    assert rig.ledger.errors


@pytest.mark.parametrize("first", [pytest.param(True, marks=soak), pytest.param(False, marks=soak)])
def test_a_crash_at_any_step_of_a_start_needs_no_repair(deploy, first):
    rig = Rig(deploy, {"drives": 2})
    node = rig.node
    rig.start()
    for nth in itertools.count(1):
        node.kill()
        for drive in node.drives if first else []:
            empty_folder(drive)
        with rig.faults.kill(rig.folder, nth=nth) as rule:
            node.start(wait=False)
            wait_until(lambda: not node.running or node.health() == 200, "the node starts or dies")
        print("call", nth)
        rig.crash()
        if first:
            rig.ledger = Ledger(rig.site.new_bucket())
        rig.ledger.check(node.s3)
        assert rig.ledger.put(node.s3, "key", 20 * KIB)
        status = node.status()["nodes"][0]
        assert all(device["online"] for device in status["drives"] + status["stores"])
        if not rule.fired:
            break
    assert nth > 10


@pytest.mark.heavy
def test_writes_resume_without_a_restart_once_the_errors_end(deploy):
    rig = Rig(deploy, BARE)
    rig.start()
    ledger, s3 = rig.ledger, rig.node.s3
    with rig.faults.fail(rig.folder, Call.SYNC):
        assert not ledger.put(s3, "striped", SIZE_CLASSES["striped"])
        assert not ledger.put(s3, "inline", SIZE_CLASSES["inline"])
    wait_until(lambda: ledger.put(s3, "key", SIZE_CLASSES["striped"]), "a write succeeds")
    ledger.check(s3)
    rig.crash()
    ledger.check(s3)
