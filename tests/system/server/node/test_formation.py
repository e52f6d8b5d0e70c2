"""Starting: first formation, folders that are not what they were, wrong options, and trouble with etcd."""

import shutil
import subprocess
from contextlib import closing

import pytest

from harness.deployment import empty_folder, new_bucket_name
from harness.objects import get, outcome, payload, put, refused
from harness.ports import free_port
from harness.proxy import Proxy
from harness.users import User
from harness.waiting import race, wait_until

DATA = payload(700_000)


@pytest.fixture
def trio(deploy):
    return deploy(nodes=3, drives=1, meta=1)


class LossyProxy(Proxy):
    """Passes calls on to etcd, and loses the request or the reply of the transactions in `losses`."""

    losses = ()

    def serve(self, request):
        loss = self.losses.pop() if request.path.endswith("/txn") and self.losses else None
        reply = None if loss == "request" else super().serve(request)
        return None if loss else reply


@pytest.fixture
def proxy():
    with closing(LossyProxy()) as proxy:
        yield proxy


def set_flag(node, flag, value):
    node.flags[node.flags.index(flag) + 1] = value


def expect_refusal(node, *phrases):
    node.mark_log()
    node.start(wait=False)
    assert node.wait_exit() > 0
    for phrase in phrases:
        assert phrase in node.recent_log()


def wait_for_log(node, phrase):
    wait_until(lambda: node.check() or phrase in node.recent_log(), f"{node.name} logs '{phrase}'")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def bucket_with_data(deployment):
    bucket = deployment.new_bucket()
    put(deployment.s3, bucket, "key", DATA)
    return bucket


def bucket_names(node):
    return {bucket["Name"] for bucket in node.s3.list_buckets()["Buckets"]}


def online_drives(node):
    return {drive["path"] for each in node.status()["nodes"] for drive in each["drives"] if drive["online"]}


def test_a_first_start_refuses_bad_folders_and_leaves_them_all_alone(deploy):
    node = deploy(start=False).node
    drives = node.drives
    alias = drives[0].with_name("alias")
    alias.symlink_to(drives[0])
    (drives[5] / "thesis.txt").write_text("the only copy")
    for node.drives, phrase in [
        ([*drives[:2], f"{drives[0]}/"], "given twice"),
        ([*drives[:2], alias], "given twice"),
        ([drives[0] / "new", drives[0] / "other/../new"], "given twice"),
        ([drives[0], drives[0] / "inner"], "inside"),
        (drives, str(drives[5])),
    ]:
        expect_refusal(node, phrase)
    node.drives = drives[:5]
    node.flags += ["--profile", "4+2"]
    expect_refusal(node, "4+2 needs 6 drives", "3+2")
    assert [path.name for drive in drives for path in drive.iterdir()] == ["thesis.txt"]


def test_a_later_start_refuses_what_does_not_match(deploy):
    single, second = deploy(env={"TARN_CLUSTER_SECRET": "the first cluster secret"}), deploy(start=False).node
    node, bucket = single.node, bucket_with_data(single)
    second.drives = node.drives
    expect_refusal(second, "in use by another process")
    node.stop()

    flags, env = list(node.flags), dict(node.env)
    node.env["TARN_CLUSTER_SECRET"] = "another cluster secret"
    expect_refusal(node, "cluster secret is wrong")
    node.env = env
    node.flags = [*flags, "--profile", "8+4"]
    expect_refusal(node, "8+4 needs 12 drives")
    node.flags = [*flags, "--etcd", f"http://127.0.0.1:{free_port()}", "--node", "a", "--nodes", 1]
    node.flags += ["--peer-listen", f"127.0.0.1:{free_port()}"]
    expect_refusal(node, "belong to a single node")
    node.flags = flags
    node.start()
    assert get(node.s3, bucket, "key") == DATA


def test_drives_may_move_and_defaults_may_change(deploy):
    single = deploy(start=False)
    node = single.node
    node.drives = [drive / "not-yet" for drive in node.drives]
    node.start()
    bucket = bucket_with_data(single)
    node.stop()
    node.drives = [drive.rename(drive.with_name("moved")) for drive in reversed(node.drives)]
    node.flags += ["--profile", "3+3"]
    node.start()
    assert get(node.s3, bucket, "key") == DATA
    assert online_drives(node) == set(map(str, node.drives))
    assert "profile 3+3" in node.log()


def test_a_foreign_or_missing_drive_is_offline_and_untouched(deploy):
    single, other = deploy(), deploy()
    node, bucket = single.node, bucket_with_data(single)
    node.stop()
    other.node.stop()
    foreign, missing = other.drives[0], node.drives[1]
    node.drives[0] = foreign
    shutil.rmtree(missing)
    before = contents(foreign)

    node.start()
    put(node.s3, single.new_bucket(), "new", DATA)
    assert get(node.s3, bucket, "key") == DATA
    assert online_drives(node) == set(map(str, node.drives[2:]))
    assert f"'{foreign}' is offline, and stays untouched: it belongs to another cluster" in node.log()
    assert f"'{missing}' is offline, and stays untouched: the folder is missing" in node.log()
    assert contents(foreign) == before and not missing.exists()


def test_a_single_node_without_its_store_does_not_start_afresh(deploy):
    node = deploy(drives=1, meta=1).node
    node.stop()
    empty_folder(node.stores[0])
    expect_refusal(node, "none of its stores is here", "--meta")
    assert not contents(node.stores[0])


def test_forming_waits_for_etcd_and_for_nodes_that_agree(deploy):
    cluster = deploy(nodes=3, drives=1, start=False)
    first, second, third = cluster.nodes
    first.start(wait=False)
    wait_for_log(first, "cannot reach etcd")
    assert not contents(first.drives[0])
    first.stop()

    cluster.etcd.start()
    first.start(wait=False)
    wait_for_log(first, "1 of 3 nodes have registered")
    flags, env = list(second.flags), dict(second.env)
    second.env["TARN_CLUSTER_SECRET"] = "another cluster secret"
    expect_refusal(second, "another cluster secret")
    second.env = env
    for flag, value, phrase in [("--nodes", 2, "--nodes 3, not 2"), ("--node", first.name, "its own --node")]:
        set_flag(second, flag, value)
        expect_refusal(second, phrase)
        second.flags = list(flags)

    second.start(wait=False)
    third.start()
    first.wait_ready()
    assert get(first.s3, bucket_with_data(cluster), "key") == DATA


def test_a_member_keeps_its_name_and_no_other_machine_may_take_it(trio):
    node = trio.nodes[2]
    node.stop()
    set_flag(node, "--node", "renamed")
    expect_refusal(node, "belong to node 'node3', not 'renamed'")

    fresh = trio.folder / "fresh"
    node.drives = [fresh / "drive"]
    set_flag(node, "--meta", fresh / "meta")
    set_flag(node, "--node", "node1")
    expect_refusal(node, "none of these folders is its")
    assert not fresh.exists()


def test_a_member_starts_without_its_store_and_without_any_folder(trio):
    node, bucket = trio.nodes[2], bucket_with_data(trio)
    for folder in [*node.stores, *node.drives]:
        node.stop()
        empty_folder(folder)
        node.start()
        assert get(node.s3, bucket, "key") == DATA
        node.s3.create_bucket(Bucket=new_bucket_name())
        assert f"'{folder}' is offline" in node.log()
        assert not contents(folder)


def test_a_new_peer_address_is_published(trio):
    first, second, moved = trio.nodes
    bucket, address = bucket_with_data(trio), f"127.0.0.1:{free_port()}"
    moved.stop()
    set_flag(moved, "--peer-listen", address)
    trio.start_nodes()
    assert first.status()["nodes"][2]["peer_address"] == address
    second.kill()
    assert get(first.s3, bucket, "key") == DATA


def test_racing_changes_all_hold_at_once_and_a_frozen_node_catches_up(trio):
    *live, frozen = trio.nodes
    names = [new_bucket_name() for _ in range(8)]
    clients = [node.s3 for node in live]

    def create_and_use(index):
        clients[index % 2].create_bucket(Bucket=names[index])
        put(clients[1 - index % 2], names[index], "key", b"at once")

    frozen.freeze()
    race(create_and_use, len(names))
    trio.etcd.kill()
    frozen.thaw()
    assert bucket_names(frozen) == set(names)


def test_a_frozen_etcd_fails_only_changes(trio):
    node, bucket, name = trio.node, bucket_with_data(trio), new_bucket_name()
    trio.etcd.freeze()
    with refused(503):
        node.s3.create_bucket(Bucket=name)
    node.restart()
    assert get(node.s3, bucket, "key") == DATA
    assert not node.status()["catalog"]["online"]
    trio.etcd.thaw()
    wait_until(lambda: outcome(node.s3.create_bucket, Bucket=name) == 200, "changes work again")


def test_a_change_whose_outcome_is_unknown_is_applied_once(proxy, deploy):
    cluster = deploy(nodes=2, drives=1, start=False)
    proxy.upstream = cluster.etcd.url.removeprefix("http://")
    for node in cluster.nodes:
        set_flag(node, "--etcd", proxy.url)
    proxy.losses = ["reply", "request"]
    cluster.start()
    for losses in [["reply"], ["request"], ["reply", "reply", "request"]]:
        proxy.losses = losses
        revision = cluster.node.status()["catalog"]["revision"]
        bucket = cluster.new_bucket()
        assert not losses
        assert cluster.node.status()["catalog"]["revision"] == revision + 1
        proxy.losses = ["reply"]
        cluster.s3.delete_bucket(Bucket=bucket)
    assert bucket_names(cluster.nodes[1]) == set()

    # Unlike those, these edits give another answer when they meet their own result.
    proxy.losses = ["reply"]
    user = User(cluster.node)
    revision = cluster.node.status()["catalog"]["revision"]
    proxy.losses = ["reply"]
    user.rotate()
    assert not proxy.losses and cluster.node.status()["catalog"]["revision"] == revision + 1
    user.client(cluster.nodes[1]).list_buckets()


def test_an_older_empty_or_foreign_etcd_is_refused(trio, deploy):
    etcd, node = trio.etcd, trio.node
    old, latest = trio.folder / "etcd-old", trio.folder / "etcd-latest"
    etcd.stop()
    subprocess.run(["cp", "-a", "--sparse=always", etcd.data, old], check=True)
    etcd.start()
    bucket = bucket_with_data(trio)
    etcd.stop()
    etcd.data = etcd.data.rename(latest)

    def expect_refused(phrase):
        with refused(503):
            node.s3.create_bucket(Bucket=new_bucket_name())
        wait_for_log(node, phrase)
        assert get(node.s3, bucket, "key") == DATA

    etcd.data = old
    etcd.start()
    expect_refused("is older than the nodes")
    etcd.stop()
    shutil.rmtree(old)
    etcd.start()
    expect_refused("holds no catalog")

    stranger = deploy(drives=1, start=False).node
    stranger.flags += [
        "--etcd",
        etcd.url,
        "--node",
        "a",
        "--nodes",
        1,
        "--peer-listen",
        f"127.0.0.1:{free_port()}",
    ]
    stranger.env = node.env
    stranger.start()
    node.restart()
    expect_refused("another cluster's catalog")

    etcd.stop()
    shutil.rmtree(old)
    etcd.data = latest.rename(trio.folder / "etcd")
    etcd.start()
    trio.new_bucket()


def test_etcd_is_found_over_tls_past_a_dead_url_and_a_proxy_setting(deploy, certificates):
    cluster = deploy(nodes=2, drives=1, start=False)
    dead, secure = f"http://127.0.0.1:{free_port()}", f"https://127.0.0.1:{free_port()}"
    launch = cluster.etcd.launch
    tls = [f"--listen-client-urls={cluster.etcd.url},{secure}"]
    tls += [f"--cert-file={certificates.certificate}", f"--key-file={certificates.key}"]
    cluster.etcd.launch = lambda command: launch([*command, *tls])
    cluster.etcd.start()
    node = cluster.node
    for each in cluster.nodes:
        set_flag(each, "--etcd", f"{dead.replace('http', 'https')},{secure}")
        each.env |= {
            "http_proxy": dead,
            "https_proxy": dead,
            "ALL_PROXY": dead,
            "no_proxy": None,
            "NO_PROXY": None,
        }
    set_flag(node, "--etcd", secure)
    node.start(wait=False)
    wait_for_log(node, "certificate")
    node.stop()

    for each in cluster.nodes:
        each.flags += ["--etcd-tls-ca", certificates.ca]
    cluster.start()
    bucket = new_bucket_name()
    cluster.nodes[1].s3.create_bucket(Bucket=bucket)
    assert bucket_names(node) == {bucket}
