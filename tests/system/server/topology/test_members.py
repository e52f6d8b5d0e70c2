"""The runbooks of docs/operating/members.md that add, drain and remove members."""

import shutil

import pytest

from harness.corpus import Corpus
from harness.deployment import empty_folder
from harness.etcd import Etcd
from harness.healing import lose, repair_state
from harness.members import (
    ask,
    devices,
    make_member,
    refusal,
    start_newcomer,
    stock,
    under_load,
    wait_settled,
)
from harness.objects import get
from harness.space import used
from harness.users import User
from harness.volumes import VOLUME_BYTES
from harness.waiting import wait_until


def new_folder(node, name):
    folder = node.log_path.parent / name
    folder.mkdir()
    return folder


def wait_offline(node, kind, count=1):
    def offline():
        found = [device for device in devices(node, kind) if not device["online"]]
        return len(found) == count and found

    return wait_until(offline, f"{count} {kind} are offline")


def test_a_drive_is_added_and_another_removed_under_load(deploy):
    site = deploy(drives=6)
    node, ledger = site.node, stock(site)
    old, new = node.drives[0], new_folder(node, "added")
    assert "not the present profile 4+2" in refusal(node, "drive", "drain", old)

    with under_load(ledger, node):
        node.tarn("drive", "add", new, "--wait")
        node.tarn("drive", "drain", node.drives[5])
        node.tarn("drive", "drain", node.drives[5], "--cancel")
        node.tarn("drive", "remove", old, "--wait")
    assert {drive["state"] for drive in devices(node, "drives")} == {"active"}
    assert used([new]) > 0

    # The old command line names the drive that went, and not the one that came.
    shutil.rmtree(old)
    node.restart()
    assert [drive["path"] for drive in devices(node, "drives")] == [*map(str, node.drives[1:]), str(new)]
    assert node.status()["tolerance"]["drives"] == 2
    node.stop()
    for lost in node.drives[1:3]:
        empty_folder(lost)
    node.start()
    ledger.check(node.s3)


def test_a_drive_that_works_is_not_given_up_in_place_of_one_that_is_offline(deploy):
    node = deploy(drives=4, meta=3, flags=["--profile", "2+1"]).node
    lose(node, node.drives[0])
    assert "left online do not fit 2+1" in refusal(node, "drive", "drain", node.drives[1])
    node.tarn("drive", "remove", node.drives[0], "--wait")


@pytest.mark.heavy
def test_drives_of_mixed_sizes_end_up_equally_full(volume, deploy):
    small, large = volume(), volume(3 * VOLUME_BYTES)
    site = deploy(drives=1, meta=1, flags=["--profile", "1+0", "--reclaim-grace", "100ms"], start=False)
    node = site.node
    node.drives = [small.folder("drive")]
    site.start()
    corpus = Corpus(site.new_bucket())
    for number in range(80):
        corpus.add(node.s3, f"key{number}", 300_000)

    node.tarn("drive", "add", large.folder("drive"), "--wait")
    sizes = [drive["total_bytes"] for drive in devices(node, "drives")]
    fair = 80 * sizes[1] / sum(sizes)
    wait_until(lambda: repair_state(node)["shards_moved"] >= 0.9 * fair, "the large drive has its part")
    assert repair_state(node)["shards_moved"] <= fair + 2
    corpus.check(node.s3)


@pytest.mark.sanitized
def test_folders_that_cannot_be_added_stay_as_they_were(deploy):
    node = deploy(drives=2).node
    occupied = new_folder(node, "occupied")
    (occupied / "thesis.tex").touch()
    for path, reason in [
        ("relative", "absolute path"),
        (occupied.parent / "missing", "no such folder"),
        (occupied, "occupied"),
        (node.drives[0], "in service already"),
        (node.drives[0] / "segments", "lies inside"),
    ]:
        assert reason in refusal(node, "drive", "add", path)
        assert reason.replace("in service already", "given twice") in refusal(node, "store", "add", path)
    assert [path.name for path in occupied.iterdir()] == ["thesis.tex"]
    assert "no drive '99'" in refusal(node, "drive", "remove", 99)
    assert "--grow" in refusal(node, "node", "add", "other")
    assert "survive fewer failures" in refusal(node, "node", "drain", "local")
    assert len(devices(node, "drives")) == 2


@pytest.mark.heavy
def test_a_lost_drive_is_replaced_at_its_path_only_by_command(deploy):
    site = deploy(drives=3)
    node, ledger = site.node, stock(site)
    empty_folder(node.drives[0])
    node.stop()
    node.start()
    (lost,) = wait_offline(node, "drives")
    assert not any(node.drives[0].iterdir())

    added = ask(node, "drive", "add", node.drives[0], "--wait")
    assert added["leaving"] == lost["id"] != added["id"]
    assert [store["partitions"] for store in wait_settled(node)["stores"]] == [1024] * 3
    empty_folder(node.drives[1])
    node.restart()
    ledger.check(node.s3)


@pytest.mark.heavy
def test_a_drive_that_was_away_at_the_start_comes_back(deploy):
    node = deploy(drives=3).node
    node.stop()
    away = node.drives[0].rename(node.drives[0].with_name("away"))
    node.start()
    wait_offline(node, "drives")
    away.rename(node.drives[0])
    wait_until(lambda: node.status()["tolerance"]["drives"] == 1, "the drive and its store are back")


@pytest.mark.heavy
def test_the_profile_and_the_stores_follow_the_drives(deploy):
    site = deploy(drives=1)
    node, ledger = site.node, stock(site)
    profiles = [ask(node, "drive", "add", new_folder(node, name))["profile"] for name in "ab"]
    assert profiles == ["1+1", "2+1"]
    wait_until(lambda: node.status()["tolerance"]["stores"] == 1, "there are three replicas")
    node.restart()
    assert node.status()["tolerance"]["stores"] == 1
    ledger.check(node.s3)


@pytest.mark.heavy
def test_the_only_store_is_replaced_while_it_serves(deploy):
    site = deploy(drives=1, meta=1)
    node, ledger = site.node, stock(site, small=200)
    new = new_folder(node, "ssd")
    with under_load(ledger, node):
        node.tarn("store", "replace", node.stores[0], new, "--wait")
    assert [store["path"] for store in devices(node, "stores")] == [str(new)]
    node.stop()
    shutil.rmtree(node.stores[0])
    node.flags[node.flags.index("--meta") + 1] = new
    node.start()
    ledger.check(node.s3)


@pytest.mark.sanitized
def test_a_store_on_a_lost_drive_is_replaced_by_itself(deploy):
    site = deploy(drives=5, flags=["--profile", "2+1", "--rebuild-after", "1s"])
    node, ledger = site.node, stock(site)
    empty_folder(node.drives[0])
    wait_until(lambda: (node.drives[3] / "store").exists(), "a new store is made")
    wait_settled(node)
    node.tarn("repair", "--wait")
    empty_folder(node.drives[1])
    node.restart()
    ledger.check(node.s3)
    site.new_bucket()


@pytest.mark.heavy
def test_a_node_is_added_and_another_removed_under_load(deploy):
    site = deploy(nodes=3, drives=2, flags=["--profile", "4+2"])
    first, second, third = site.nodes
    ledger = stock(site, small=200)
    assert "only 2 of 3 nodes" in refusal(second, "node", "drain", "node3")

    fourth = start_newcomer(site, "node4", drives=2)
    assert fourth.health() == 503
    assert "these are: 'node4'" in refusal(second, "node", "add", "node5")
    with under_load(ledger, second, third):
        second.tarn("node", "add", "node4", "--wait")
        assert [store["partitions"] for store in wait_settled(second)["stores"]] == [768] * 4
        second.tarn("drive", "add", new_folder(third, "added"), "--node", "node3")
        second.tarn("node", "remove", "node1", "--wait")
    assert first.wait_exit() == 0
    first.start(wait=False)
    assert first.wait_exit() == 1 and "no longer a member" in first.log()

    third.restart()
    assert all(drive["online"] for drive in third.status()["nodes"][1]["drives"])
    second.kill()
    ledger.check(fourth.s3)


@pytest.mark.soak
def test_two_nodes_that_cannot_see_each_other_both_move_partitions(deploy, network):
    """Each is the first node that it finds online, and only it can reach itself as a joiner."""
    site = deploy(nodes=4, drives=1, meta=1, flags=["--profile", "2+1"], start=False)
    first, second, third, fourth = site.nodes
    for node in site.nodes:
        network.attach(node)
    site.start()
    network.learn_ids(first)
    site.stop_nodes()  # Links that were opened before the ids were known cannot be cut.
    site.start()
    ledger = stock(site, small=100)
    network.split([first], [second])
    wait_offline(first, "stores")
    wait_offline(second, "stores")

    with under_load(ledger, third):
        third.tarn("node", "drain", fourth.name)
        wait_until(lambda: ask(third, "partitions", "show")["stores"][3]["partitions"] == 0, "all have left")
    wait_until(
        lambda: all("the partitions have moved" in node.log() for node in (first, second)), "both say so"
    )
    network.mend()
    assert [store["partitions"] for store in wait_settled(third)["stores"]] == [1024, 1024, 1024, 0]
    fourth.kill()
    ledger.check(third.s3)


@pytest.mark.soak
def test_a_lost_store_is_replaced_though_the_mover_dies(deploy):
    site = deploy(nodes=4, drives=1, meta=1)
    first, second, third, fourth = site.nodes
    ledger = stock(site, small=100)
    empty_folder(fourth.stores[0])
    (lost,) = wait_offline(first, "stores")
    assert ask(second, "store", "replace", lost["id"])["id"] != lost["id"]
    wait_until(lambda: "moving 768 partitions" in first.log(), "the move has begun")
    first.kill()
    first.start()
    assert [store["partitions"] for store in wait_settled(second)["stores"]] == [768] * 4

    third.kill()
    ledger.check(fourth.s3)


@pytest.mark.soak
def test_a_cluster_replaces_a_store_by_itself_and_a_dead_node_by_command(deploy):
    site = deploy(nodes=3, drives=3, flags=["--profile", "2+1"])
    first, second, third = site.nodes
    ledger = stock(site)
    empty_folder(second.drives[0])
    wait_offline(first, "stores")
    with under_load(ledger, first, second):
        first.tarn("repair", "--wait")
        assert wait_settled(first)["stores"][-1]["path"] == str(second.drives[1] / "store")
    third.kill()
    wait_offline(first, "stores")
    assert "only 2 of 3 nodes" in refusal(first, "node", "remove", "node3")

    fourth = start_newcomer(site, "node4")
    first.tarn("node", "add", "node4", "--replaces", "node3", "--wait")
    assert [node["name"] for node in first.status()["nodes"]] == ["node1", "node2", "node4"]
    first.kill()
    ledger.check(fourth.s3)


@pytest.mark.heavy
def test_a_single_node_grows_into_a_cluster(deploy):
    site = deploy(drives=3)
    first, ledger = site.node, stock(site)
    user = User(first, "--admin")

    first.stop()
    site.etcd = Etcd(site.folder)
    site.etcd.start()
    make_member(site, first)
    first.start(wait=False)
    assert first.wait_exit() == 1 and "with --grow" in first.log()
    first.flags.append("--grow")
    first.start()
    others = [start_newcomer(site, name) for name in ("node2", "node3")]
    with under_load(ledger, first):
        assert ask(first, "node", "add", "node2", "node3", "--wait")["profile"] == "6+3"

    assert first.status()["tolerance"]["nodes"] == 1
    first.kill()
    ledger.check(others[0].s3)
    assert len(get(user.client(others[1]), ledger.bucket, "small/1")) == 1000
