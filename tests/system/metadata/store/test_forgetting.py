"""Stores that forget: every answer is right or a 503, and what can heal does so with no operator."""

import shutil
import struct

import pytest
from botocore.exceptions import ClientError

from harness.faults import FOR_EVER, Call, Faults
from harness.ledger import Ledger
from harness.members import ask, devices, wait_settled
from harness.objects import etag_of, get, keys, status_of
from harness.waiting import in_parallel, wait_until

LOG_BLOCK_BYTES = 32768
RECORD_HEAD_BYTES = 7
KEYS = [f"key/{number}" for number in range(40)]


def filled(site):
    ledger = Ledger(site.new_bucket())
    assert all(in_parallel(lambda key: ledger.put(site.s3, key, 100), KEYS, threads=4))
    return ledger


def change_all(ledger, s3):
    """Deletes three keys in four and overwrites the others, where a quorum allows."""
    for number, key in enumerate(KEYS):
        ledger.delete(s3, key) if number % 4 else ledger.put(s3, key, 100)


def copy_of(folder):
    return shutil.copytree(folder, folder.with_name(f"{folder.name}.{len(list(folder.parent.iterdir()))}"))


def put_back(copy, folder):
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)


def newest_log(store):
    return max(store.glob("*.log"))


def record_offsets(log):
    data, offset, found = log.read_bytes(), 0, []
    while offset + RECORD_HEAD_BYTES <= len(data):
        found.append(offset)
        offset += RECORD_HEAD_BYTES + struct.unpack_from("<H", data, offset + 4)[0]
        if -offset % LOG_BLOCK_BYTES < RECORD_HEAD_BYTES:
            offset += -offset % LOG_BLOCK_BYTES
    return found


def flip(log, offset, bit):
    data = bytearray(log.read_bytes())
    data[offset] ^= bit
    log.write_bytes(data)


def flip_a_length(store, _):
    """The record now seems to run past the end of the file, as a torn one does."""
    log = newest_log(store)
    offsets = record_offsets(log)
    flip(log, offsets[-min(30, len(offsets) - 1)] + 5, 0x40)


def flip_a_byte_in_the_middle(store, _):
    log = newest_log(store)
    offsets = record_offsets(log)
    flip(log, offsets[len(offsets) // 2] + RECORD_HEAD_BYTES, 1)


def delete_the_logs(store, _):
    for log in store.glob("*.log"):
        log.unlink()


def put_the_old_copy_back(store, copy):
    put_back(copy, store)


def roll_back_the_whole_machine(store, copy):
    """Its drives know nothing either, so only other nodes can tell."""
    put_back(copy, store)
    for marks in store.parent.glob("drive*/tarn-marks"):
        marks.unlink()


ACCIDENTS = [put_the_old_copy_back, flip_a_length, flip_a_byte_in_the_middle, delete_the_logs]


def count_right_answers(ledger, s3):
    """Any other answer must be a 503."""

    def is_answered(key):
        try:
            digest = etag_of(get(s3, ledger.bucket, key))
        except ClientError as error:
            if status_of(error.response) == 503:
                return False
            assert error.response["Error"]["Code"] == "NoSuchKey"
            digest = None
        assert digest in ledger.allowed[key], f"{key} has gone back"
        return True

    return sum(in_parallel(is_answered, KEYS, threads=20))


def store_ids(node):
    return {store["id"] for store in devices(node, "stores")}


def wait_renewed(node, before):
    def renewed():
        now = store_ids(node)
        return len(now) == len(before) and len(now - before) == 1

    wait_until(renewed, "the store has taken a new id, and the old one is gone")
    wait_settled(node)


@pytest.mark.parametrize("accident", [*ACCIDENTS, roll_back_the_whole_machine])
def test_a_store_that_forgot_does_not_vote_and_is_refilled(deploy, accident):
    site = deploy(nodes=3, drives=2, meta=1)
    victim, laggard, keeper = site.nodes
    ledger, before = filled(site), store_ids(victim)
    victim.stop()
    copy = copy_of(victim.stores[0])
    victim.start()
    laggard.stop()
    change_all(ledger, victim.s3)
    assert not ledger.errors
    victim.kill()
    accident(victim.stores[0], copy)
    if accident is roll_back_the_whole_machine:
        victim.start(wait=False)
        wait_until(lambda: "has forgotten" in victim.log(), "the other node has told")
        victim.stop()
    keeper.stop()

    for node in (victim, laggard):
        node.start(wait=False)
    for node in (victim, laggard):
        wait_until(lambda node=node: node.health("ready") in (200, 503), "it answers")
        wait_until(lambda node=node: node.log().count("serves S3") > 1, "it serves")
    wait_until(lambda: victim.log().count(" is up: ") == victim.log().count("serves S3"), "it serves")
    assert count_right_answers(ledger, laggard.s3) == 0
    assert [store["forgotten"] for store in laggard.status()["nodes"][0]["stores"]] == [True]

    keeper.start()
    wait_renewed(keeper, before)
    keeper.stop()
    ledger.check(victim.s3)


@pytest.mark.parametrize("accident", ACCIDENTS)
@pytest.mark.parametrize("stores", [2, 3])
def test_a_single_node_refills_a_store_that_forgot(deploy, accident, stores):
    site = deploy(drives=stores, start=True)
    node, store = site.node, site.drives[0] / "store"
    ledger, before = filled(site), store_ids(node)
    node.stop()
    copy = shutil.copytree(store, site.folder / "copy")
    node.start()
    change_all(ledger, node.s3)
    later_bucket = site.new_bucket()
    node.kill()
    accident(store, copy)

    node.start()
    wait_renewed(node, before)
    ledger.check(node.s3)
    assert keys(node.s3, later_bucket) == []
    assert ask(node, "partitions", "show")["reclaim_suspended"] == 0


def test_a_copy_from_before_the_new_id_is_caught_too(deploy):
    site = deploy(drives=3, meta=3)
    node, ledger = site.node, filled(site)
    node.stop()
    copy = copy_of(node.stores[0])
    node.start()
    for _ in range(2):
        change_all(ledger, node.s3)
        before = store_ids(node)
        node.stop()
        put_back(copy, node.stores[0])
        node.start()
        wait_renewed(node, before)
        ledger.check(node.s3)


@pytest.mark.parametrize("nodes", [1, 3])
def test_stores_that_all_forgot_wait_intact_for_their_folders_or_for_reforming(deploy, nodes):
    site = deploy(nodes=nodes, drives=3, meta=3 if nodes == 1 else 1)
    folders = [store for node in site.nodes for store in node.stores]
    ledger, ids = filled(site), store_ids(site.node)
    as_it_was = dict(ledger.allowed)

    def swap_in(copies):
        site.stop_nodes()
        replaced = [copy_of(folder) for folder in folders]
        for copy, folder in zip(copies or [], folders, strict=False):
            put_back(copy, folder)
        for node in site.nodes:
            node.mark_log()
            node.start(wait=False)
        wait_until(lambda: all("serves S3" in node.recent_log() for node in site.nodes), "all serve")
        return replaced

    def all_wait():
        return all("waits with its records kept" in node.recent_log() for node in site.nodes)

    old = swap_in(None)
    site.node.wait_ready()
    change_all(ledger, site.s3)
    newest = swap_in(old)
    wait_until(all_wait, "the stores say that they wait")
    assert count_right_answers(ledger, site.s3) == 0

    swap_in(newest)
    site.node.wait_ready()
    ledger.check(site.s3)
    assert store_ids(site.node) == ids

    swap_in(old)
    wait_until(all_wait, "the stores say that they wait")
    site.node.tarn("partitions", "reform", "--abandon", ",".join(map(str, ids)))
    wait_settled(site.node)
    ledger.allowed = as_it_was
    ledger.check(site.s3)
    assert ask(site.node, "partitions", "show")["reclaim_suspended"] == 1024
    assert "NOT FINISHED" in site.node.tarn("status").stdout


def test_reforming_keeps_what_only_one_of_the_forgetful_stores_still_knows(deploy):
    site = deploy(drives=3, meta=3)
    node, ledger, ids = site.node, filled(site), store_ids(site.node)
    node.stop()
    copies = [copy_of(store) for store in node.stores[:2]]
    node.start()
    assert all(ledger.put(node.s3, key, 100) for key in KEYS)
    node.stop()
    copies.append(copy_of(node.stores[2]))
    node.start()
    node.stop()
    for copy, store in zip(copies, node.stores, strict=True):
        put_back(copy, store)

    node.mark_log()
    node.start(wait=False)
    wait_until(lambda: "waits with its records kept" in node.recent_log(), "the stores wait")
    node.tarn("partitions", "reform", "--abandon", ",".join(map(str, sorted(ids))))
    wait_settled(node)
    ledger.check(node.s3)


@pytest.mark.parametrize("nodes", [1, 3])
def test_reforming_takes_what_a_lagging_survivor_missed_from_the_stores_that_forgot(deploy, nodes):
    site = deploy(nodes=nodes, drives=3, meta=3 if nodes == 1 else 1)
    *forgetful, survivor = [store for node in site.nodes for store in node.stores]
    ledger = filled(site)
    site.stop_nodes()
    away = survivor.rename(survivor.with_suffix(".away"))
    survivor.mkdir()

    def start(nodes):
        for node in nodes:
            node.mark_log()
            node.start(wait=False)
        wait_until(lambda: all("serves S3" in node.recent_log() for node in nodes), "they serve")

    def run_without_the_survivor(work):
        start(site.nodes[:2])
        site.node.wait_ready()
        work()
        for node in site.nodes[:2]:
            node.stop()

    def change_and_add():
        change_all(ledger, site.s3)
        assert all(ledger.put(site.s3, f"new/{key}", 100) for key in KEYS)

    run_without_the_survivor(change_and_add)
    copies = [copy_of(store) for store in forgetful]
    run_without_the_survivor(site.new_bucket)
    for copy, store in zip(copies, forgetful, strict=True):
        put_back(copy, store)
    away.rename(survivor)
    start(site.nodes)

    def forgotten():
        return [store["id"] for store in devices(site.node, "stores") if store["forgotten"]]

    wait_until(lambda: len(forgotten()) == 2, "both are found out")
    wait_until(lambda: any(store["online"] for store in devices(site.node, "stores")), "the third is back")
    site.node.tarn("partitions", "reform", "--abandon", ",".join(map(str, forgotten())))
    wait_settled(site.node)
    assert not ledger.errors
    ledger.check(site.s3)


@pytest.mark.parametrize(
    "tail",
    [
        struct.pack("<IHB", 0x12345678, 200, 1) + b"torn" * 10 + bytes(8192),
        bytes(300) + b"a later block reached the disk first" * 100,
        struct.pack("<IHB", 0x12345678, 20, 1)[:5],
    ],
    ids=["torn and zeros", "a hole", "half a header"],
)
def test_damage_beyond_the_mark_is_a_torn_write(deploy, tail):
    site = deploy(drives=1)
    node, ledger, before = site.node, filled(site), store_ids(site.node)
    node.kill()
    with newest_log(site.drives[0] / "store").open("ab") as log:
        log.write(tail)

    node.start()
    ledger.check(node.s3)
    assert store_ids(node) == before


def test_the_only_store_keeps_the_records_after_damage_for_reforming(deploy):
    site = deploy(drives=1)
    node, ledger, (store,) = site.node, filled(site), store_ids(site.node)
    node.kill()
    flip_a_byte_in_the_middle(site.drives[0] / "store", None)

    node.mark_log()
    node.start(wait=False)
    wait_until(lambda: "waits with its records kept" in node.recent_log(), "the store waits")
    assert count_right_answers(ledger, node.s3) == 0
    node.tarn("partitions", "reform", "--abandon", store)
    wait_settled(node)
    assert 0 < len(keys(node.s3, ledger.bucket)) < len(KEYS)


def test_after_a_clean_stop_nothing_rests_on_the_log(deploy):
    site = deploy(drives=1)
    node, ledger, before = site.node, filled(site), store_ids(site.node)
    node.stop()
    delete_the_logs(site.drives[0] / "store", None)

    node.start()
    ledger.check(node.s3)
    assert store_ids(node) == before


@pytest.mark.heavy
@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.soak)])
def test_a_disk_that_fails_while_its_store_opens_takes_only_the_store(deploy, stride):
    site = deploy(drives=3, meta=3, start=False)
    node, faults = site.node, Faults(site.node)
    site.start()
    ledger, before = filled(site), store_ids(node)

    # The first changes are those of RocksDB's info log, where a failure can abort the process.
    for nth in [*range(2, 7), *range(7, 1000, stride)]:
        assert ledger.put(node.s3, "latest", 100)
        node.kill()
        with faults.fail(node.stores[0], Call.CHANGE, nth=nth) as rule:
            rule.last = FOR_EVER
            node.start()
            if not rule.fired:
                break
    wait_settled(node)
    ledger.check(node.s3)
    assert nth > 10 and store_ids(node) == before


def test_a_single_node_that_starts_without_a_majority_of_its_stores_needs_no_restart(deploy):
    site = deploy(drives=3, meta=3)
    node, ledger = site.node, filled(site)

    def unmount(folder):
        hidden = folder.rename(folder.with_suffix(".away"))
        folder.mkdir()
        return lambda: hidden.rename(folder)

    node.stop()
    mount_first = unmount(node.stores[0])
    node.start()
    missed = site.new_bucket()
    change_all(ledger, node.s3)
    node.stop()
    mount_first()
    late = [unmount(store) for store in node.stores[1:]]

    node.mark_log()
    node.start(wait=False)
    wait_until(lambda: "serves S3" in node.recent_log(), "it serves")
    assert count_right_answers(ledger, node.s3) == 0
    late[0]()
    node.wait_ready()
    wait_until(lambda: node.status()["catalog"]["online"], "the catalog can change")
    assert keys(node.s3, missed) == []
    newest = site.new_bucket()
    ledger.check(node.s3)
    late[1]()
    wait_settled(node)
    node.restart()
    assert keys(node.s3, newest) == []
