"""What stage, archive, restore and pack share."""

import os
import pty
import subprocess

import pytest

from harness.environment import BINARY, child_environment
from harness.objects import KIB, MIB, keys, payload, put
from harness.ports import free_port
from harness.transfers import (
    read_tree,
    run,
    uploads,
    write_tree,
)

pytestmark = pytest.mark.on("node")

BIG = payload(40 * MIB)


def test_a_checkpoint_can_be_staged_and_packed(node, bucket, tmp_path):
    run(node, "archive", write_tree(tmp_path / "c", {"f.bin": b"1"}), f"s3://{bucket}")
    assert run(node, "stage", f"s3://{bucket}/c", tmp_path / "w")["files"] == 1
    assert run(node, "pack", f"s3://{bucket}/c", f"s3://{bucket}/p")["files"] == 1


def test_a_dry_run_of_restore_or_pack_changes_nothing(node, s3, bucket, tmp_path):
    folder = write_tree(tmp_path / "c", {"a.bin": b"a"})
    run(node, "archive", folder, f"s3://{bucket}")
    before = keys(s3, bucket)
    restore = run(node, "restore", f"s3://{bucket}", tmp_path / "out", "--latest", "--dry-run")
    pack = run(node, "pack", folder, f"s3://{bucket}/p", "--dry-run")
    assert restore["plan"] == [{"action": "restore", "path": "a.bin"}]
    assert pack["plan"] == [{"action": "write", "path": "shard-000000.tar"}]
    assert (keys(s3, bucket), os.listdir(tmp_path)) == (before, ["c"])


def test_no_command_outruns_its_bandwidth(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    folder = write_tree(tmp_path / "c", {f"{n}.bin": BIG[: 64 * KIB] for n in range(4)})
    for command in [
        ("archive", folder, lake),
        ("restore", lake, tmp_path / "out", "--latest"),
        ("stage", f"{lake}/c", tmp_path / "w"),
        ("pack", folder, f"{lake}/p"),
    ]:
        # A quarter of a second, less the burst that is allowed.
        assert run(node, *command, "--bandwidth", "1M")["elapsed_ms"] >= 180


def test_max_files_bounds_what_a_run_holds_in_memory(node, s3, bucket, tmp_path):
    lake, folder = f"s3://{bucket}", write_tree(tmp_path / "c", {f"{n}.bin": b"1" for n in range(9)})
    run(node, "archive", folder, lake)
    for command in [
        ("archive", folder, f"{lake}/other"),
        ("restore", lake, tmp_path / "out", "--latest"),
        ("stage", f"{lake}/c", tmp_path / "w"),
        ("pack", folder, f"{lake}/p"),
        ("pack", f"{lake}/c", f"{lake}/p"),
    ]:
        assert "--max-files" in run(node, *command, "--max-files", 8, status=1)["error"]
    assert (
        run(node, "stage", f"{lake}/c", tmp_path / "w", "--include", "[12]*", "--max-files", 2)["staged"] == 2
    )
    s3.delete_object(Bucket=bucket, Key="c/1.bin")
    run(node, "stage", f"{lake}/c", tmp_path / "w", "--include", "3*", "--max-files", 2)
    assert sorted(read_tree(tmp_path / "w")) == ["2.bin", "3.bin"]
    assert run(node, "stage", f"{lake}/c", tmp_path / "w", "--include", "none")["files"] == 0


def test_exit_codes_tell_failures_apart(node, s3, bucket, tmp_path):
    put(s3, bucket, "f", b"1")
    stage, dead = ("stage", f"s3://{bucket}", tmp_path / "w"), f"http://127.0.0.1:{free_port()}"
    run(node, *stage, "--rank", 1, status=2)
    run(node, *stage, env={"AWS_SECRET_ACCESS_KEY": "wrong"}, status=3)
    run(node, *stage, "--endpoint-url", dead, "--retries", 1, status=4)
    assert run(node, *stage, "--endpoint-url", dead, "--endpoint-url", node.url)["retries"] > 0
    node.tarn("bucket", "set", bucket, "--quota", "1MiB")
    run(node, "archive", write_tree(tmp_path / "c", {"big": BIG}), f"s3://{bucket}", status=5)
    assert uploads(s3, bucket) == []
    run(node, "stage", f"s3://{bucket}", tmp_path / "w/f/below", status=6)
    assert (
        "root file system"
        in run(
            node, "stage", f"s3://{bucket}", "/tarn-unmounted/w", "--require-mount", "--dry-run", status=6
        )["error"]
    )


def test_a_terminal_gets_a_bar(node, s3, bucket, tmp_path):
    put(s3, bucket, "f", b"1")
    assert "\r" not in node.tarn("stage", f"s3://{bucket}", tmp_path / "plain").stderr
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        environment = child_environment(node.client_environment(), {"TERM": "xterm"})
        subprocess.run(
            [BINARY, "stage", f"s3://{bucket}", tmp_path / "w"], stderr=terminal, env=environment, check=True
        )
        assert b"staging [" in screen.read(4096)
