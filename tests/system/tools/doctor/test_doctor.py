"""`tarn doctor` against real folders, file systems, limits, certificates and clusters."""

import json
import resource
import subprocess
from functools import partial

import pytest

from harness.certificates import Certificates
from harness.environment import ACCESS_KEY, SECRET_KEY
from harness.faults import Call, Faults
from harness.ports import free_port
from harness.process import run_tarn

pytestmark = [pytest.mark.sanitized, pytest.mark.disk]

KEYS = {"TARN_ACCESS_KEY": ACCESS_KEY, "TARN_SECRET_KEY": SECRET_KEY}


def doctor(*arguments, env=None, **options):
    """Maps each check and subject to its verdict and detail."""
    result = run_tarn("doctor", "--json", *arguments, env=KEYS | (env or {}), check=False, **options)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    verdicts = [finding["verdict"] for finding in report["findings"]]
    assert (report["failures"], report["warnings"]) == (verdicts.count("failure"), verdicts.count("warning"))
    assert result.returncode == ("failure" in verdicts)
    assert all(bool(finding["fix"]) == (finding["verdict"] != "ok") for finding in report["findings"])
    return {(it["check"], it["subject"]): f"{it['verdict']}: {it['detail']}" for it in report["findings"]}


def examine(node, *arguments, env=None):
    return doctor(*node.flags, *arguments, *node.drives, env=node.env | (env or {}))


def test_disks_of_their_own_pass_and_stay_empty(volume):
    disks = [volume().path, volume().path]
    found = doctor(*disks)
    assert not [text for text in found.values() if text.startswith("failure")]
    for disk in disks:
        for check in ("mount", "root-disk", "shared-device", "writable", "hole-punching"):
            assert found[check, str(disk)].startswith("ok")
        assert not list(disk.iterdir())


def test_a_read_only_disk_and_one_in_memory_fail(volume):
    read_only, in_memory = volume().path, volume()
    subprocess.run(["mount", "-o", "remount,ro", read_only], check=True)
    in_memory.unmount()
    subprocess.run(["mount", "-t", "ramfs", "none", in_memory.path], check=True)
    found = doctor(read_only, in_memory.path)
    assert found["writable", str(read_only)] == "failure: cannot create a file: Read-only file system"
    assert found["mount", str(in_memory.path)].startswith("failure: it is in memory")
    assert found["hole-punching", str(in_memory.path)].startswith("failure: cannot punch")


def test_missing_and_shared_folders_and_the_root_disk(tmp_path):
    first, second, store, missing = (tmp_path / name for name in ("first", "second", "store", "missing"))
    for folder in (first, second, store):
        folder.mkdir()
    found = doctor("--meta", store, first, second, missing)
    assert found["mount", str(missing)] == "failure: No such file or directory"
    assert found["shared-device", str(first)].startswith("ok")
    assert found["shared-device", str(second)].startswith("failure")
    assert found["shared-device", str(store)].startswith("warning")
    assert sorted(tmp_path.rglob("*")) == [first, second, store]
    assert doctor("/")["root-disk", "/"].startswith("failure: on the root file system")


def test_a_single_node_with_too_few_stores(deploy):
    for count, verdict in ((1, "warning"), (2, "warning"), (3, "ok")):
        node = deploy(drives=3, meta=count, start=False).node
        assert examine(node)["store-count", "this node"].startswith(verdict)


def test_slow_and_failing_syncs(deploy):
    node = deploy(drives=2, start=False).node
    faults = Faults(node)
    with faults.slow(node.drives[0], 0.3, Call.SYNC), faults.fail(node.drives[1], Call.SYNC):
        found = examine(node)
    assert found["sync", str(node.drives[0])].startswith("warning: a sync takes")
    assert found["sync", str(node.drives[1])] == "failure: cannot write and sync: Input/output error"


def test_the_file_limit_is_measured_against_the_connections(tmp_path):
    limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (2048, 2048))
    for connections, verdict in ((4096, "failure"), (100, "warning")):
        found = doctor("--connections", connections, tmp_path, preexec_fn=limit)
        assert found["file-limit", "this process"].startswith(verdict)


def test_certificates(tmp_path, certificates):
    def tls(certificate, key):
        return doctor("--tls-cert", certificate, "--tls-key", key, tmp_path)

    ours, key, other = certificates.certificate, certificates.key, Certificates(tmp_path).key
    assert tls(ours, key)["certificate", str(ours)].startswith("warning: it expires within")
    assert tls(ours, other)["certificate", str(other)] == "failure: it is another certificate's key"
    assert tls(key, key)["certificate", str(key)] == "failure: it holds no certificate"


def test_it_reads_the_servers_file_and_prints_fixes(tmp_path):
    config = tmp_path / "tarn.ini"
    config.write_text(f"drives = {tmp_path}/gone\n")
    result = run_tarn("doctor", "--config", config, env=KEYS, check=False)
    lines = result.stdout.splitlines()
    assert result.returncode == 1
    assert lines[0].split()[:3] == ["failure", "mount", f"{tmp_path}/gone:"] and "fix:" in lines[1]

    config.write_text(f"drives = {tmp_path}\njson = true\n")
    assert run_tarn("doctor", "--config", config, env=KEYS, check=False).returncode == 2


def test_a_cluster_before_and_after_it_forms(deploy):
    site = deploy(nodes=3, drives=2, start=False)
    node, late, down = site.nodes
    etcd, address = ("etcd", site.etcd.url), f"127.0.0.1:{free_port()}"
    assert examine(node)[etcd].startswith("failure")

    site.etcd.start()
    found = examine(node, "--peer", address)
    assert found[etcd] == "ok: answers; no cluster has formed yet"
    assert found["peer", address].startswith("ok: the machine answers")
    assert not any(list(drive.iterdir()) for drive in node.drives)

    clock = Faults(late)
    site.start()
    found = examine(node, "--peer", late.address)
    assert found[etcd] == "ok: holds a cluster of 3 nodes"
    assert all(
        found[check, peer.name].startswith("ok") for check in ("peer", "clock") for peer in (late, down)
    )
    assert found["peer", late.address].startswith("failure: it answers in HTTP")
    assert "peer-encryption = off" in examine(node, "--peer-encryption", "off")["peer", late.name]
    assert examine(node, env={"TARN_CLUSTER_SECRET": "another secret"})[etcd].startswith("failure")

    down.kill()
    clock.skew_clock(-300)
    found = examine(late)
    assert found["peer", down.name].startswith("failure")
    assert all("ahead of" in found["clock", other] for other in (node.name, site.etcd.url))
    assert found["clock", node.name].startswith("failure")
