"""A drive that is slow, or hangs, is flagged and left alone until it recovers."""

import itertools

import pytest

from harness.corpus import Corpus
from harness.faults import Call, Faults
from harness.healing import drive_status, run_to_end
from harness.objects import KIB
from harness.waiting import wait_until

pytestmark = pytest.mark.disk


@pytest.mark.heavy
@pytest.mark.parametrize("trouble", ["slow", "hung"])
def test_a_drive_in_trouble_gets_no_writes_until_it_recovers(deploy, trouble):
    single = deploy(drives=4, meta=3, flags=["--profile", "2+1"], start=False)
    node, faults = single.node, Faults(single.node)
    single.start()
    corpus, drive, numbers = Corpus(single.new_bucket()), node.drives[0], itertools.count()

    def write():
        corpus.add(node.s3, f"key{next(numbers)}", 260 * KIB)

    def is_flagged_after_a_write():
        write()
        status = drive_status(node, drive)
        return status["slow"] or not status["online"]

    with faults.slow(drive, 0.15) if trouble == "slow" else faults.hang(drive, Call.CHANGE):
        wait_until(is_flagged_after_a_write, "the drive is flagged")
        for _ in range(20):  # What was on its way to the drive may still arrive.
            write()
        with faults.count(drive / "segments", Call.WRITE) as writes:
            for _ in range(20):
                write()
        assert writes.seen == 0
        assert drive_status(node, drive)["slow"]
        corpus.check(node.s3)

    wait_until(lambda: not drive_status(node, drive)["slow"], "it has recovered")
    with faults.count(drive / "segments", Call.WRITE) as writes:
        wait_until(lambda: write() or writes.seen > 0, "it is written to again")
    run_to_end(node, "repair")


@pytest.mark.heavy
def test_a_drive_that_is_slow_only_at_reading_stays_flagged(deploy):
    single = deploy(drives=3, meta=3, flags=["--profile", "2+1"], start=False)
    node, faults = single.node, Faults(single.node)
    single.start()
    corpus, drive = Corpus(single.new_bucket()), node.drives[0]
    for number in range(24):
        corpus.add(node.s3, f"key{number}", 260 * KIB)

    def is_flagged():
        return drive_status(node, drive)["slow"]

    with faults.slow(drive / "segments", 0.06, Call.READ):
        wait_until(lambda: corpus.check(node.s3) or is_flagged(), "the drive is flagged")
        with faults.count(drive / "probe", Call.SYNC) as probes:
            wait_until(
                lambda: probes.seen > 5 or not is_flagged(), "it has been probed often enough to recover"
            )
        assert is_flagged()
    wait_until(lambda: not is_flagged(), "it has recovered")
