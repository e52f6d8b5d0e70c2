"""A large catalog, and changes that touch many of its entries."""

import base64
import http.client
import json
import re
import shutil
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from harness.catalog import (
    add_buckets_with_policies,
    add_keys,
    expect,
    grant,
    grant_count,
    largest_policy,
    set_large_cors,
    set_largest_policy,
)
from harness.disasters import journals
from harness.members import start_newcomer
from harness.proxy import Proxy
from harness.waiting import in_parallel, wait_until

# Together they are larger than a message between nodes.
BUCKETS = [f"bucket-{number:04}" for number in range(450)]


def expect_policies(node, names):
    assert node.request("GET", "/").texts("Name") == names
    for name in names[::20]:
        assert node.request("GET", f"/{name}?policy").body == largest_policy(name)


def written_bytes(node):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{node.child.pid}/io").read_text())[1])


def wait_for_journals(node):
    wait_until(lambda: all(it["lag_ms"] == 0 for it in journals(node)), "the journals have caught up")


def add_drive(node):
    folder = node.drives[0].with_name("added")
    folder.mkdir()
    node.tarn("drive", "add", folder)


def test_a_single_node_takes_many_policies_and_writes_only_what_changes(deploy):
    node = deploy(drives=3).node
    add_buckets_with_policies(node, BUCKETS)
    wait_for_journals(node)
    before = written_bytes(node)
    expect(204, node.request("DELETE", f"/{BUCKETS[-1]}"))
    add_drive(node)
    wait_for_journals(node)
    assert written_bytes(node) - before < 2 << 20
    node.kill()
    node.start()
    expect_policies(node, BUCKETS[:-1])


@pytest.mark.heavy
def test_a_large_catalog_reaches_a_node_that_was_away_a_new_etcd_and_a_new_node(deploy):
    site = deploy(nodes=3, drives=1)
    node, _, absent = site.nodes
    add_buckets_with_policies(node, ["bucket-0000", "gone"])
    absent.stop()
    expect(204, node.request("DELETE", "/gone"))
    add_buckets_with_policies(node, BUCKETS[1:])
    site.etcd.kill()
    absent.start()
    wait_until(lambda: absent.request("HEAD", f"/{BUCKETS[-1]}").status == 200, "it has caught up")
    expect_policies(absent, BUCKETS)

    shutil.rmtree(site.etcd.data)
    site.etcd.start()
    absent.tarn("catalog", "reseed")
    newcomer = start_newcomer(site, "node4", drives=1)
    node.tarn("node", "add", "node4")
    newcomer.wait_ready()
    expect_policies(newcomer, BUCKETS)


def test_a_bucket_that_is_granted_to_130_keys_is_deleted_while_others_change_the_catalog(deploy):
    site = deploy(nodes=2, drives=1)
    node, other = site.nodes
    shared, busy, keys = site.new_bucket(), site.new_bucket(), [f"key-{number}" for number in range(130)]
    add_keys(node, keys)
    grant(node, keys, shared)
    deleted = threading.Event()

    def keep_changing():
        for number in range(1000):
            expect(204, set_largest_policy(other, busy, number))
            assert grant_count(other) in (0, len(keys))
            if deleted.is_set():
                return

    def delete():
        try:
            expect(204, node.request("DELETE", f"/{shared}"))
        finally:
            deleted.set()

    in_parallel(lambda work: work(), [keep_changing, delete])
    other.s3.create_bucket(Bucket=shared)
    assert grant_count(other) == 0
    assert site.etcd.keys(b"/tarn/change/") == []


class FailingProxy(Proxy):
    """Passes calls on to etcd, until it has applied a transaction whose keys satisfy `is_last`."""

    def __init__(self):
        self.cut, self.is_last = threading.Event(), lambda _: False
        super().__init__()

    def serve(self, request):
        if self.cut.is_set():
            return None
        status, headers, body = super().serve(request)
        puts = [
            it["request_put"] for it in json.loads(request.body).get("success", []) if "request_put" in it
        ]
        keys = [base64.b64decode(put["key"]).decode().removeprefix("/tarn/") for put in puts]
        if b'"succeeded"' in body and self.is_last(keys):
            self.cut.set()
            return None
        return status, headers, body


@pytest.fixture
def proxy():
    with closing(FailingProxy()) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("is_last", "is_committed"),
    [
        pytest.param(lambda keys: any("/key/" in key for key in keys), False, id="staging"),
        pytest.param(lambda keys: keys == ["catalog/head"], True, id="committing"),
        pytest.param(lambda keys: any(key.startswith("catalog/key/") for key in keys), True, id="moving"),
    ],
)
def test_a_crash_in_a_large_change_leaves_all_of_it_or_none(deploy, proxy, is_last, is_committed):
    site = deploy(nodes=3, drives=1, start=False)
    site.etcd.flags["max-txn-ops"] = 8
    proxy.upstream = site.etcd.url.removeprefix("http://")
    author, other, _ = site.nodes
    author.flags[author.flags.index("--etcd") + 1] = proxy.url
    site.start()
    bucket, keys = site.new_bucket(), [f"key-{number}" for number in range(20)]
    add_keys(other, keys)
    grant(other, keys, bucket)
    proxy.is_last = is_last

    def delete():
        with suppress(OSError, http.client.HTTPException):
            author.request("DELETE", f"/{bucket}")

    deleter = threading.Thread(target=delete)
    deleter.start()
    wait_until(proxy.cut.is_set, "the change has got that far")
    author.kill()
    deleter.join()
    assert site.etcd.keys(b"/tarn/change/")
    # It reads everything from etcd, and checks it against the head.
    assert (
        "holds a cluster of 3 nodes"
        in other.tarn("doctor", "--json", *other.flags, *other.drives, env=other.env, check=False).stdout
    )

    other.s3.create_bucket(Bucket="unrelated")
    assert site.etcd.keys(b"/tarn/change/") == []
    assert grant_count(other) == (0 if is_committed else len(keys))
    expect(404 if is_committed else 204, other.request("DELETE", f"/{bucket}"))
    other.s3.create_bucket(Bucket=bucket)
    proxy.is_last = lambda _: False
    proxy.cut.clear()
    author.start()
    assert grant_count(author) == 0


@pytest.mark.soak
@pytest.mark.heavy
def test_large_documents_use_up_only_what_is_beyond_the_allowances(deploy):
    node = deploy(drives=1, flags=["--memory", "256m"]).node
    for number in range(1500):
        expect(200, node.request("PUT", f"/large-{number}"))
        if (reply := set_large_cors(node, f"large-{number}")).status != 200:
            break
    assert number > 1100 and b"is used up" in expect(400, reply).body
    node.mark_log()
    assert set(
        in_parallel(lambda _: node.request("GET", "/large-0?cors").status, range(400), threads=16)
    ) == {200}
    assert "memory is short" not in node.recent_log()
    add_buckets_with_policies(node, BUCKETS[:20])
    add_keys(node, ["key"])
    grant(node, ["key"], BUCKETS[0])
    add_drive(node)
    expect(204, node.request("DELETE", "/large-0"))
    expect(200, set_large_cors(node, f"large-{number}"))
