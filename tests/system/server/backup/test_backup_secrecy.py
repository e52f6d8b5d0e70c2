"""A backup is useless without a secret, and that secret is one which the operator has."""

import json
import lzma
import shutil
import struct
import subprocess

import pytest

from harness.disasters import lose_all_stores, restore, start_from_catalog
from harness.environment import ROOT, SECRET_KEY
from harness.members import ask, refusal
from harness.objects import get, put
from server.node.test_released_stores import check_objects, check_settings
from server.node.test_setup import wait_for_stores

OTHER_SECRET = "another-secret-0123456789"
DRIVE_KEY = "tarn-backup-key"


def back_up(site, path):
    bucket = site.new_bucket()
    for key in ("first-name", "other-name"):
        put(site.s3, bucket, key, b"inline bytes")
    return bucket, ask(site.node, "store", "backup", path)


def refused_start(node, backup):
    node.flags += ["--restore-catalog", backup]
    node.start(wait=False)
    assert node.wait_exit() != 0
    return node.log()


def frames_of(data):
    frames, at = [], 0
    while at < len(data) - 8:
        frames.append(data[at : at + 4 + struct.unpack_from("<I", data, at)[0]])
        at += len(frames[-1])
    return frames


@pytest.mark.parametrize("kept", ["drive key", "root key"])
def test_a_single_nodes_backup_opens_with_its_drives_or_its_root_key(deploy, tmp_path, kept):
    site = deploy(drives=3, meta=1)
    node, backup = site.node, tmp_path / "backup"
    key = ask(node, "key", "create", "loader", "--admin")
    bucket, reply = back_up(site, backup)
    assert reply["secret"] == "TARN_SECRET_KEY"
    for clear in (b"inline bytes", b"first-name", bucket.encode(), key["access_key"].encode()):
        assert clear not in backup.read_bytes()

    lose_all_stores(node)
    for drive in node.drives:
        (drive / DRIVE_KEY).rename(site.folder / DRIVE_KEY)
    node.env["TARN_SECRET_KEY"] = OTHER_SECRET
    assert "opens only with the drives, or with the TARN_SECRET_KEY" in refused_start(node, backup)

    if kept == "root key":
        node.env["TARN_SECRET_KEY"] = SECRET_KEY
    else:
        (site.folder / DRIVE_KEY).rename(node.drives[-1] / DRIVE_KEY)
    node.start()
    loader = {"AWS_ACCESS_KEY_ID": key["access_key"], "AWS_SECRET_ACCESS_KEY": key["secret_key"]}
    restore(node, backup, env=loader)
    assert get(node.client(key["access_key"], key["secret_key"]), bucket, "first-name") == b"inline bytes"


def test_with_a_cluster_secret_only_that_opens_it(deploy, tmp_path):
    site = deploy(drives=3, meta=1, env={"TARN_CLUSTER_SECRET": OTHER_SECRET})
    node, backup = site.node, tmp_path / "backup"
    bucket, reply = back_up(site, backup)
    assert reply["secret"] == "TARN_CLUSTER_SECRET" and b"inline bytes" not in backup.read_bytes()
    assert not (node.drives[0] / DRIVE_KEY).exists()

    lose_all_stores(node)
    node.env["TARN_CLUSTER_SECRET"] = OTHER_SECRET + "?"
    assert "opens only with the TARN_CLUSTER_SECRET" in refused_start(node, backup)
    node.env["TARN_CLUSTER_SECRET"] = OTHER_SECRET
    node.start()
    restore(node, backup)
    assert get(node.s3, bucket, "first-name") == b"inline bytes"


@pytest.mark.sanitized
def test_no_frame_can_be_moved_dropped_or_taken_from_another_backup(deploy, tmp_path):
    site = deploy(drives=3, meta=1)
    back_up(site, tmp_path / "backup")
    site.node.tarn("store", "backup", tmp_path / "other")
    whole = (tmp_path / "backup").read_bytes()
    head, record, page, next_record, next_page, *rest = frames_of(whole)
    forgeries = {
        "swapped": [head, next_record, next_page, record, page, *rest],
        "repeated": [head, record, page, record, page, *rest],
        "dropped": [head, next_record, next_page, *rest],
        "cut": [head, record, page],
        "mixed": [head, *frames_of((tmp_path / "other").read_bytes())[1:3], next_record, next_page, *rest],
    }
    start_from_catalog(site.node, tmp_path / "backup")
    restore(site.node, tmp_path / "backup")
    wait_for_stores(site.node, 3)  # While partitions move, a restore is refused for that reason.
    for name, frames in forgeries.items():
        (tmp_path / name).write_bytes(b"".join(frames) + struct.pack("<Q", sum(map(len, frames[:-1]))))
        assert "damaged or cut short" in refusal(site.node, "store", "restore", tmp_path / name), name


def test_a_backup_of_the_first_release_restores(deploy, tmp_path):
    """That release made it, of the store beside it."""
    site = deploy(drives=3, start=False)
    node, kept, backup = site.node, ROOT / "tests/system/stores", tmp_path / "backup"
    backup.write_bytes(lzma.decompress((kept / "0.1.0.backup.xz").read_bytes()))
    tar = ["tar", "--extract", "--no-same-owner", "--file", kept / "0.1.0.tar.xz"]
    subprocess.run(tar, cwd=site.folder / "node1", check=True)
    for drive in node.drives:
        shutil.rmtree(drive / "store")
    node.flags += ["--restore-catalog", backup]
    site.start()
    restore(node, backup)
    chosen = json.loads((site.folder / "node1" / "chosen.json").read_text())
    check_objects(node.s3, chosen)
    check_settings(node, chosen)
