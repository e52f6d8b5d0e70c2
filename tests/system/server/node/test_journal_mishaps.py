"""Journals on drives that are slow or full, and recoveries that start from the wrong things."""

import shutil
import time

import pytest

from harness.deployment import empty_folder, remove_folder
from harness.disasters import journals, recover
from harness.faults import Call, Faults
from harness.objects import KIB, get, keys, payload, put
from harness.waiting import wait_until

pytestmark = pytest.mark.heavy


def stop_and_lose_stores(site):
    site.stop_nodes()
    for node in site.nodes:
        empty_folder(node.stores[0])


def test_removing_old_copies_does_not_hold_up_the_journal(deploy):
    site = deploy(drives=4, meta=3, start=False)
    node, faults = site.node, Faults(site.node)
    site.start()
    node.stop()
    lanes = {path.name[:18] for drive in node.drives for path in drive.glob("journal/*")}
    folder = node.drives[0] / "journal"
    old = [folder / f"{lane}-{serial:016x}.new" for lane in lanes for serial in range(1, 500)]
    for path in old:
        path.touch()
    with faults.slow(folder, 0.1, Call.UNLINK):
        node.start()
        wait_until(lambda: all(it["copies"] == 2 for it in journals(node)), "the journals are whole")
        bucket = site.new_bucket()
        put(site.s3, bucket, "key", b"a body to look for")
        whole = [path for drive in node.drives for path in drive.glob("journal/*[0-9a-f]")]
        wait_until(
            lambda: any(path.exists() and b"to look for" in path.read_bytes() for path in whole),
            "the write is journalled",
        )
        assert any(path.exists() for path in old)
    node.stop()


def test_the_gc_of_all_nodes_leaves_a_journals_drive_mostly_idle(deploy):
    site = deploy(4, meta=1, flags=["--reclaim-grace", "100ms"], start=False)
    faults = Faults(site.node)
    site.start()
    bucket, body, sync_s = site.new_bucket(), payload(200 * KIB), 0.05
    wait_until(lambda: all(it["copies"] == 2 for it in journals(site.node)), "the journals are whole")
    began = time.monotonic()
    rules = [faults.slow(drive / "journal", sync_s, Call.SYNC) for drive in site.node.drives]
    while max(rule.seen for rule in rules) < 20:
        for node in site.nodes:
            put(node.s3, bucket, node.name, body)
    assert 18 * sync_s / (time.monotonic() - began) < 0.2


@pytest.mark.soak
def test_a_checkpoint_that_keeps_failing_leaves_its_drive_mostly_idle(deploy):
    site = deploy(drives=1, meta=1, start=False)
    node, faults = site.node, Faults(site.node)
    site.start()
    node.kill()
    folder = node.drives[0] / "journal"
    began = time.monotonic()
    with faults.slow(folder, 1, Call.SYNC), faults.fail(folder, Call.RENAME) as renames:
        node.start()
        wait_until(lambda: renames.seen >= 5, "one lane has failed three times")
    # A checkpoint syncs twice. Each pause is two seconds, and the second is longer by four attempts.
    assert time.monotonic() - began > 3 * 2 + 2 * 2 + 4 * 2


@pytest.mark.parametrize("nodes", [1, 3])
def test_an_old_copy_of_a_store_does_not_replace_its_journal(deploy, nodes):
    site = deploy(nodes, meta=3 if nodes == 1 else 1)
    bucket, stores = site.new_bucket(), [store for node in site.nodes for store in node.stores]
    put(site.s3, bucket, "deleted", b"old")
    site.stop_nodes()
    for store in stores:
        shutil.copytree(store, store.with_suffix(".old"))
    site.start_nodes()
    put(site.s3, bucket, "written", b"new")
    site.s3.delete_object(Bucket=bucket, Key="deleted")
    site.stop_nodes()
    for store in stores:
        remove_folder(store)
        store.with_suffix(".old").rename(store)
    recover(site, wait=False)
    for node in site.nodes:
        assert node.wait_exit() == 1
        assert "is older than its journal" in node.log()
    for store in stores:
        empty_folder(store)
    recover(site)
    assert keys(site.s3, bucket) == ["written"]


def test_nodes_that_come_without_their_journals_are_waited_for(deploy):
    site = deploy(3, meta=1)
    bucket, first = site.new_bucket(), site.nodes[0]
    first.stop()
    put(site.nodes[1].s3, bucket, "key", b"body")
    stop_and_lose_stores(site)
    drives = [drive for node in site.nodes[1:] for drive in node.drives]
    for drive in drives:
        (drive / "journal").rename(drive / "elsewhere")
    recover(site, wait=False)
    for node in site.nodes[1:]:
        wait_until(lambda node=node: "leads the recovery" in node.log(), "it has made its offer")
    first.kill()
    seen = len(first.log())
    first.start(wait=False)
    wait_until(lambda: "--recover-without node2,node3" in first.log()[seen:], "it names both")
    for node in site.nodes[1:]:
        node.kill()
    for drive in drives:
        remove_folder(drive / "journal")
        (drive / "elsewhere").rename(drive / "journal")
    for node in site.nodes[1:]:
        node.start(wait=False)
    for node in site.nodes:
        node.wait_ready()
    assert get(site.s3, bucket, "key") == b"body"


@pytest.mark.soak
def test_a_node_is_waited_for_however_long_a_step_of_its_rebuilding_takes(deploy):
    site = deploy(3, meta=1, start=False)
    slow, faults = site.nodes[2], Faults(site.nodes[2])
    site.start()
    stop_and_lose_stores(site)
    with faults.hang(slow.stores[0], Call.SYNC):
        recover(site, wait=False)
        time.sleep(35)  # more than an offer's lease and the wait for a late node
        assert not any("going on without" in node.log() for node in site.nodes)
    for node in site.nodes:
        node.wait_ready()
    assert len(journals(site.node)) == 3


@pytest.mark.soak
def test_the_move_after_a_recovery_goes_on_without_a_node_that_dies(deploy):
    site = deploy(3, meta=1, start=False)
    dying, faults = site.nodes[1], Faults(site.nodes[1])
    site.start()
    bucket, names = site.new_bucket(), [f"key{n}" for n in range(10)]
    for name in names:
        put(site.s3, bucket, name, b"body")
    stop_and_lose_stores(site)
    for drive in dying.drives:
        faults.fail(drive / "journal", Call.WRITE)  # so the move cannot end
    recover(site)
    dying.kill()
    wait_until(lambda: site.node.report("partitions")["moving"] == 0, "the move has ended", timeout_s=90)
    assert keys(site.s3, bucket) == names
