"""Nodes whose clocks are minutes apart."""

from datetime import UTC, datetime, timedelta

import pytest

from harness.faults import Faults
from harness.ledger import Ledger
from harness.objects import SIZE_CLASSES, Upload, get, payload
from harness.space import let_reclaim_pass
from harness.waiting import wait_until
from harness.wire import Signer

MINUTE_S = 60


@pytest.mark.heavy
def test_the_later_write_wins_whatever_the_clocks_say(deploy):
    site = deploy(nodes=3, drives=1, flags=["--reclaim-grace", "200ms"], start=False)
    ahead, right, behind = site.nodes
    clocks = {node: Faults(node) for node in (ahead, behind)}
    clocks[ahead].skew_clock(10 * MINUTE_S)
    clocks[behind].skew_clock(-10 * MINUTE_S)
    site.start()
    ledger = Ledger(site.new_bucket())

    def write_in_turn():
        for node in (ahead, behind, right, behind):
            for name, size in SIZE_CLASSES.items():
                assert ledger.put(node.s3, name, size), ledger.errors
            assert ledger.delete(node.s3, "gone") if node is behind else ledger.put(node.s3, "gone", 1)
            ledger.check(right.s3)

    def offsets_s():
        return [abs(entry["clock_offset_ms"]) / 1000 for entry in right.status()["nodes"]]

    write_in_turn()
    wait_until(lambda: sum(offset > 9 * MINUTE_S for offset in offsets_s()) == 2, "status shows the skew")
    upload = Upload(ahead.s3, site.new_bucket(), "key")
    upload.send(1, payload(SIZE_CLASSES["striped"], "first"), via=ahead.s3)
    upload.send(1, payload(SIZE_CLASSES["striped"]), via=behind.s3)
    upload.complete(via=behind.s3)

    # One clock steps back while its node runs, and the other while its node is down.
    clocks[behind].skew_clock(-14 * MINUTE_S)
    ahead.kill()
    clocks[ahead].skew_clock(-5 * MINUTE_S)
    site.start()
    write_in_turn()
    let_reclaim_pass(site, site.new_bucket())
    ledger.check(behind.s3)
    assert get(right.s3, upload.where["Bucket"], "key") == payload(SIZE_CLASSES["striped"])

    late = Signer(when=datetime.now(UTC) - timedelta(minutes=20))
    reply = right.request("GET", f"/{ledger.bucket}/inline", signer=late)
    assert (reply.status, reply.code) == (403, "RequestTimeTooSkewed")


@pytest.mark.heavy
def test_a_clock_that_was_a_day_ahead_does_no_lasting_harm(deploy):
    site = deploy(drives=3, flags=["--reclaim-grace", "200ms"], start=False)
    clock = Faults(site.node)
    site.start()
    ledger = Ledger(site.new_bucket())
    clock.skew_clock(24 * 60 * MINUTE_S)
    tomorrow = Signer(when=datetime.now(UTC) + timedelta(days=1))
    assert site.node.request("PUT", f"/{ledger.bucket}/striped", body=b"x", signer=tomorrow).status == 200
    clock.skew_clock(0)
    for _ in range(2):
        for name, size in SIZE_CLASSES.items():
            assert ledger.put(site.s3, name, size), ledger.errors
        let_reclaim_pass(site, ledger.bucket)
        ledger.check(site.s3)
        site.node.restart()
