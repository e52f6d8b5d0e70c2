"""docs/operating/racks.md, on nine nodes of two drives in three racks at 8+4."""

import json
from contextlib import ExitStack

import pytest

from harness.healing import repair_state, run_to_end
from harness.members import ask, refusal, stock, wait_settled
from harness.metrics import samples
from harness.objects import MIB, SIZE_CLASSES, payload, put
from harness.waiting import wait_until

RACKS = {"a": slice(0, 3), "b": slice(3, 6), "c": slice(6, 9)}


def label(site):
    for name, members in RACKS.items():
        for node in site.nodes[members]:
            node.flags += ["--rack", name]


def wait_safe(site):
    """Until every blob and record is where it belongs."""

    def safe():
        status = site.node.status()
        repair = status["repair"]
        return (
            status["tolerance"]["racks"] == 1
            and repair["state"] == "healthy"
            and not repair["misplaced_blobs"]
        )

    wait_until(safe, "a rack can be lost")


def switch_off(site, rack):
    for node in site.nodes[RACKS[rack]]:
        node.kill()


def wait_noticed(site):
    def noticed():
        return all(sum(peer["online"] for peer in node.status()["nodes"]) == 6 for node in site.live_nodes)

    wait_until(noticed, "every node misses the rack")


def write_each_class(site, ledger, prefix):
    for name, size in SIZE_CLASSES.items():
        assert ledger.put(site.s3, f"{prefix}/{name}", size), ledger.errors


@pytest.mark.heavy
def test_nine_nodes_read_and_write_with_any_rack_off(deploy):
    site = deploy(nodes=9, drives=2, meta=1, start=False)
    label(site)
    site.start()
    ledger = stock(site, small=12)
    site.node.tarn("consolidate", "--wait")
    wait_safe(site)
    printed = site.node.tarn("status").stdout
    assert (
        "Can lose:  1 rack, or 2 nodes, or 4 drives" in printed
        and "Racks:     a (3 of 3 nodes online)" in printed
    )
    assert site.node.status()["profile"] == "8+4"
    assert samples(site.node)['tarn_cluster_tolerated_failures{kind="rack"}'] == 1
    shown = ask(site.node, "bucket", "show", ledger.bucket)
    assert [each["survives"]["racks"] for each in shown["classes"]] == [1, 1, 1]

    for rack in RACKS:
        switch_off(site, rack)
        write_each_class(site, ledger, f"as {rack} fails")
        wait_noticed(site)
        write_each_class(site, ledger, f"without {rack}")
        ledger.check(site.s3)
        status = site.node.status()
        assert status["readable"] and status["writable"] and status["tolerance"]["racks"] == 0
        assert ask(site.node, "bucket", "show", ledger.bucket)["tolerance"]["racks"] == 0
        site.start()
        wait_safe(site)


@pytest.mark.heavy
def test_labelling_moves_what_is_stored_and_repair_keeps_it_safe(deploy):
    site = deploy(nodes=9, drives=2, meta=1)
    ledger = stock(site, small=12)
    site.node.tarn("consolidate", "--wait")
    assert all(ledger.put(site.s3, f"striped/{i}", 300_000) for i in range(20))
    assert site.node.status()["tolerance"]["racks"] == 0

    label(site)
    for node in site.nodes:
        node.restart()
        if node is site.nodes[0]:
            wait_until(lambda: "8 without --rack" in site.node.tarn("status").stdout, "the first label shows")
    wait_settled(site.node)
    wait_safe(site)
    assert repair_state(site.node)["shards_moved"] > 0

    switch_off(site, "b")
    wait_noticed(site)
    ledger.check(site.s3)
    assert "--rebuild-node-after" in run_to_end(site.node, "repair", succeeds=False)["problem"]
    assert repair_state(site.node)["bytes_left"] == 0
    assert site.node.report("partitions")["to_move"] == 0
    site.start()
    wait_safe(site)

    site.node.tarn("node", "drain", "node9")
    assert "loss of a rack" in refusal(site.node, "node", "drain", "node8")


@pytest.mark.heavy
def test_a_rack_that_was_rebuilt_elsewhere_takes_its_share_back(deploy):
    site = deploy(nodes=9, drives=2, meta=1, start=False, flags=["--rebuild-node-after", "1s"])
    label(site)
    site.start()
    ledger = stock(site, small=12)

    switch_off(site, "a")

    def rebuilt():
        status = site.node.status()
        return status["repair"]["crowded_blobs"] and status["tolerance"]["drives"] == 4 and status

    assert wait_until(rebuilt, "two racks hold everything")["tolerance"]["racks"] == 0
    site.start()
    wait_safe(site)
    switch_off(site, "c")
    ledger.check(site.s3)


@pytest.mark.heavy
def test_writes_go_on_when_a_rack_falls_silent(deploy):
    site = deploy(nodes=9, drives=2, meta=1, start=False)
    label(site)
    site.start()
    ledger = stock(site, small=4)
    with ExitStack() as frozen:
        for node in site.nodes[RACKS["c"]]:
            node.freeze()
            frozen.callback(node.thaw)
        write_each_class(site, ledger, "meanwhile")
        ledger.check(site.s3)
    wait_safe(site)
    switch_off(site, "a")
    ledger.check(site.s3)


def test_with_room_in_one_rack_alone_none_is_promised_and_nothing_is_consolidated(volume, deploy):
    volumes = [volume(), volume()]
    site = deploy(nodes=5, drives=1, meta=1, start=False, flags=["--profile", "2+1"])
    for node, rack in zip(site.nodes, "aaabc", strict=True):
        node.flags += ["--rack", rack]
    for node, each in zip(site.nodes[3:], volumes, strict=True):
        node.drives = [each.folder("drive")]
    site.start()
    bucket = site.new_bucket()
    for number in range(4):
        put(site.s3, bucket, f"safe/{number}", payload(MIB, number))
    wait_safe(site)

    def are_full(node):
        return sum(drive["full"] for peer in node.status()["nodes"] for drive in peer["drives"]) == 2

    for each in volumes:
        each.fill(leave=32 * MIB)
    wait_until(lambda: all(map(are_full, site.nodes)), "two racks are full")
    report = json.loads(site.node.tarn("consolidate", "--wait", "--json", check=False).stdout)
    put(site.s3, bucket, "crowded", payload(MIB))
    assert (report["extents_made"], site.node.status()["tolerance"]["racks"]) == (0, 0)


def test_a_label_stays_until_it_is_changed_or_taken_off(deploy):
    site = deploy(nodes=3, drives=1, flags=["--rack", "old"])
    kept, changed, bare = site.nodes
    for node, flags in [(kept, []), (changed, ["--rack", "new"]), (bare, ["--rack", "none"])]:
        at = node.flags.index("--rack")
        node.flags[at : at + 2] = flags
        node.restart()
    wait_until(lambda: [node["rack"] for node in kept.status()["nodes"]] == ["old", "new", None], "they show")


@pytest.mark.parametrize(
    ("nodes", "name", "message"),
    [(1, "a", "--rack is for a node of a cluster"), (3, "row 1", "--rack takes 1 to")],
)
def test_a_label_that_cannot_be_used_is_refused(deploy, nodes, name, message):
    node = deploy(nodes=nodes, start=False, flags=["--rack", name]).node
    node.start(wait=False)
    assert node.wait_exit() != 0 and message in node.log()
