"""etcd's own limits: the size of a request, its quota and history, and a login."""

import time
from urllib.error import HTTPError

import pytest

from harness.catalog import expect, set_large_cors
from harness.members import refusal
from harness.waiting import wait_until

QUOTA_BYTES = 16 << 20
# Of 250 kB each: together more than the quota.
REWRITES = 80
PASSWORD = 'a pass"word\\ with ünusual characters'


def start_pair(deploy, **etcd_flags):
    site = deploy(nodes=2, drives=1, start=False)
    site.etcd.flags = {name.replace("_", "-"): value for name, value in etcd_flags.items()}
    site.start()
    return site


def doctor(node, **env):
    return node.tarn("doctor", "--json", *node.flags, *node.drives, env=node.env | env, check=False).stdout


def add_drive(node, name):
    folder = node.drives[0].with_name(name)
    folder.mkdir(exist_ok=True)
    return "drive", "add", folder, "--node", node.name


def fill_until_the_alarm(etcd):
    with pytest.raises(HTTPError) as refused:
        for _ in range(1000):
            etcd.call("kv/put", key=b"/other/key", value=bytes(500_000))
    assert b"database space exceeded" in refused.value.read()
    wait_until(lambda: alarms(etcd), "etcd has raised its alarm")


def alarms(etcd):
    return etcd.call("maintenance/alarm", action="GET").get("alarms", [])


def test_an_entry_that_etcd_finds_too_large_is_refused_by_name_and_jams_nothing(deploy):
    site = start_pair(deploy, max_request_bytes=100_000)
    bucket = site.new_bucket()
    assert b"--max-request-bytes" in expect(400, set_large_cors(site.node, bucket)).body
    assert site.etcd.keys(b"/tarn/change/") == []
    expect(200, set_large_cors(site.nodes[1], bucket, size=50_000))


def test_the_history_of_an_etcd_that_is_tarns_alone_is_compacted(deploy):
    site = start_pair(deploy, quota_backend_bytes=QUOTA_BYTES)
    bucket = site.new_bucket()
    for number in range(REWRITES):
        expect(200, set_large_cors(site.nodes[number % 2], bucket, number))
    assert not alarms(site.etcd) and all("was full" not in node.log() for node in site.nodes)
    assert "tarn compacts its history" in doctor(site.node)


def test_a_shared_etcd_keeps_its_history_and_room_for_deletes_and_members(deploy):
    site = start_pair(deploy, quota_backend_bytes=QUOTA_BYTES)
    etcd, node, bucket, doomed = site.etcd, site.node, site.new_bucket(), site.new_bucket()
    first = etcd.call("kv/put", key=b"/other/key", value=b"old")["header"]["revision"]
    etcd.call("kv/put", key=b"/other/key", value=b"new")
    replies = (set_large_cors(node, bucket, number) for number in range(REWRITES))
    assert b"etcd" in expect(507, next(reply for reply in replies if reply.status != 200)).body
    assert "etcdctl compact" in node.log()
    for number in range(REWRITES):
        set_large_cors(node, bucket, number)

    node.s3.delete_bucket(Bucket=doomed)
    node.s3.delete_bucket_cors(Bucket=bucket)
    node.tarn(*add_drive(node, "added"))
    assert etcd.call("kv/range", key=b"/other/key", revision=first)["kvs"]
    etcd.call("kv/put", key=b"/other/key", value=bytes(500_000))
    wait_until(lambda: "only deletes and changes members" in doctor(node), "the doctor sees it")
    etcd.compact()
    wait_until(lambda: set_large_cors(node, bucket).status == 200, "there is room again")


def test_a_full_etcd_is_named_with_the_way_out_and_cleared_once_it_is_tarns_alone(deploy):
    site = start_pair(deploy, quota_backend_bytes=QUOTA_BYTES)
    etcd, (node, other), bucket = site.etcd, site.nodes, site.new_bucket()
    fill_until_the_alarm(etcd)
    expect(507, node.request("DELETE", f"/{bucket}"))
    assert "etcdctl alarm disarm" in refusal(node, *add_drive(node, "added"))
    assert "NOSPACE" in doctor(node)
    node.s3.put_object(Bucket=bucket, Key="key", Body=b"served all the same")

    etcd.compact()
    etcd.call("maintenance/defragment")
    for alarm in alarms(etcd):
        etcd.call("maintenance/alarm", action="DEACTIVATE", **alarm)
    node.tarn(*add_drive(node, "added"))

    fill_until_the_alarm(etcd)
    etcd.call("kv/deleterange", key=b"/other/key")
    other.s3.create_bucket(Bucket="after-the-alarm")
    assert not alarms(etcd)


def demand_login(etcd):
    for name, password in [("root", "root's password"), ("tarn", PASSWORD), ("guest", PASSWORD)]:
        etcd.call("auth/user/add", name=name, password=password)
        etcd.call("auth/role/add", name=name)
        etcd.call("auth/user/grant", user=name, role=name)
    etcd.call(
        "auth/role/grant",
        name="tarn",
        perm={"permType": "READWRITE", "key": b"/tarn/", "range_end": b"/tarn0"},
    )
    etcd.call("auth/enable")


def test_an_etcd_that_demands_a_login_and_lets_tokens_expire(deploy):
    site = deploy(nodes=2, drives=1, start=False)
    etcd, node = site.etcd, site.node
    etcd.flags = {"auth-token-ttl": 1, "bcrypt-cost": 4}
    etcd.start()
    demand_login(etcd)
    flags = list(node.flags)
    for more, password, phrase in [
        ([], None, "demands a login"),
        (["--etcd-user", "tarn"], None, "needs both"),
        (["--etcd-user", "tarn", "--etcd-password", PASSWORD], None, "--etcd-password-file"),
        (["--etcd-user", "tarn"], "wrong", "refuses the login"),
        (["--etcd-user", "guest"], PASSWORD, "grant its role readwrite"),
    ]:
        node.flags, node.env["TARN_ETCD_PASSWORD"] = flags + more, password
        node.mark_log()
        node.start(wait=False)
        assert node.wait_exit() > 0 and phrase in node.recent_log()
    assert "grant its role readwrite" in doctor(node)

    (site.folder / "password").write_text(f"{PASSWORD}\r\n")
    node.flags = [*flags, "--etcd-user", "tarn", "--log-level", "debug"]
    site.nodes[1].flags += ["--etcd-user", "tarn", "--etcd-password-file", site.folder / "password"]
    site.start()
    site.new_bucket()
    assert "holds a cluster of 2 nodes" in doctor(node)

    # Each use renews a token, and the nodes poll.
    for each in site.nodes:
        each.freeze()
    token = etcd.call("auth/authenticate", name="tarn", password=PASSWORD)["token"]
    time.sleep(3.5)
    etcd.token = token
    with pytest.raises(HTTPError, match="401"):
        etcd.keys(b"/tarn/")
    for each in site.nodes:
        each.thaw()
    wait_until(lambda: node.request("PUT", "/after-the-expiry").status == 200, "changes go on")
    site.nodes[1].s3.delete_bucket(Bucket="after-the-expiry")
    assert all("token" not in each.log() and "ünusual" not in each.log() for each in site.nodes)
