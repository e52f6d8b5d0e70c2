"""stage and restore when the local disk fails, fills up or loses power."""

import errno
import itertools
import os
import resource
import signal
from types import SimpleNamespace

import pytest

from harness.faults import Call, Faults
from harness.objects import KIB, MIB, payload, put
from harness.process import run_tarn
from harness.transfers import put_all, read_tree, run, running, write_tree
from harness.waiting import PATIENCE_S

pytestmark = pytest.mark.on("node")

BIG = payload(20 * MIB)


def small_files(count, seed):
    return {f"{n % 3}/{n}": payload(8 * KIB, f"{seed}{n}") for n in range(count)}


def client_faults(folder):
    """The rules, and the environment of a command that obeys them."""
    client = SimpleNamespace(log_path=folder / "log", env={})
    return Faults(client), client.env


def test_a_failed_write_leaves_nothing_behind(node, s3, bucket, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))

    put(s3, bucket, "big", BIG[: 2 * MIB])
    options = {"env": node.client_environment(), "check": False, "preexec_fn": limit_file_size}
    assert run_tarn("stage", f"s3://{bucket}", tmp_path, **options).returncode == 6
    assert (read_tree(tmp_path), os.listdir(tmp_path / ".tarn/partial")) == ({}, [])


def test_a_file_that_could_not_be_synced_gets_no_name(node, s3, bucket, tmp_path):
    put_all(s3, bucket, "", small_files(40, "a") | {"big": BIG})
    faults, env = client_faults(tmp_path)
    for pattern in ["*/*", "big"]:
        with faults.fail(tmp_path / "w/.tarn/partial", Call.SYNC):
            run(node, "stage", f"s3://{bucket}", tmp_path / "w", "--include", pattern, env=env, status=6)
        assert (read_tree(tmp_path / "w"), os.listdir(tmp_path / "w/.tarn/partial")) == ({}, [])


def test_stage_recovers_from_each_failing_call(node, s3, bucket, tmp_path):
    files = small_files(9, "a")
    put_all(s3, bucket, "", files)
    faults, env = client_faults(tmp_path)
    for nth in itertools.count(1):
        stage = ("stage", f"s3://{bucket}", folder := tmp_path / str(nth))
        with faults.fail(folder, Call.CHANGE, errno.EIO, nth=nth) as rule:
            assert node.tarn(*stage, env=env, check=False).returncode in (0, 6)
        assert read_tree(folder).items() <= files.items()
        run(node, *stage)
        assert read_tree(folder) == files
        if not rule.fired:
            break
    assert nth > 2 * len(files)


@pytest.mark.parametrize("midway", [True, False])
def test_after_a_power_cut_each_file_is_whole_and_known(volume, node, s3, bucket, midway):
    disk, files = volume(), small_files(150, "a")
    stage = ("stage", f"s3://{bucket}", folder := disk.folder("w"))
    if midway:
        put_all(s3, bucket, "", files | {"z": BIG})
        with running(
            node, *stage, "--jobs", 1, "--bandwidth", "1M", until=lambda: read_tree(folder)
        ) as process:
            process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            # Commits the journal, and with it the names, but no file's content.
            with (disk.path / "other").open("wb") as other:
                os.fsync(other)
            disk.cut_power()
    else:
        files["z"] = BIG
        put_all(s3, bucket, "", files)
        run(node, *stage)
        disk.cut_power()
    disk.restore_power()
    found = read_tree(folder)
    assert found and found.items() <= files.items() and (midway or found == files)

    files = small_files(150, "b") | {"z": b"z"}
    put_all(s3, bucket, "", files)
    run(node, *stage)
    assert read_tree(folder) == files and not (folder / ".tarn/displaced").exists()


def test_a_power_cut_does_not_bring_a_stale_file_back(volume, node, s3, bucket):
    disk = volume()
    stage = ("stage", f"s3://{bucket}", folder := disk.folder("w"))
    put_all(s3, bucket, "", {"d/gone": b"1", "kept": b"2"})
    run(node, *stage)
    s3.delete_object(Bucket=bucket, Key="d/gone")
    run(node, *stage)
    disk.cut_power()
    disk.restore_power()
    assert read_tree(folder) == {"kept": b"2"}


@pytest.mark.parametrize("command", ["stage", "restore"])
def test_a_full_disk_is_named_and_a_file_can_be_replaced_on_a_tight_one(
    volume, node, bucket, tmp_path, command
):
    disk, lake = volume(), f"s3://{bucket}"
    folder = disk.folder("w")
    fetch = ("stage", f"{lake}/c", folder) if command == "stage" else ("restore", lake, folder, "--latest")
    run(node, "archive", write_tree(tmp_path / "c", {"big": BIG}), lake)
    disk.fill(leave=8 * MIB)
    assert "too full" in run(node, *fetch, status=6)["error"]
    os.truncate(disk.ballast, 0)
    run(node, *fetch)

    disk.fill(leave=8 * MIB)
    run(node, "archive", write_tree(tmp_path / "c", {"big": BIG[::-1]}), lake)
    run(node, *fetch)
    assert read_tree(folder) == {"big": BIG[::-1]}


def test_a_disk_that_fills_up_midway_keeps_only_whole_files(volume, node, s3, bucket, tmp_path):
    disk, files = volume(), {"a": BIG[:MIB], "b": BIG}
    put_all(s3, bucket, "", files)
    stage = ("stage", f"s3://{bucket}", folder := disk.folder("w"))
    faults, env = client_faults(tmp_path)
    rule = faults.hang(folder, Call.ALLOCATE)
    with running(node, *stage, "--jobs", 1, env=env, until=lambda: rule.fired) as process:
        disk.fill(leave=4 * MIB)
        rule.lift()
        assert process.wait(PATIENCE_S) == 6 and "No space left" in process.stderr.read()
    assert (read_tree(folder), os.listdir(folder / ".tarn/partial")) == ({"a": files["a"]}, [])


def test_max_size_also_holds_while_a_file_is_replaced(node, s3, bucket, tmp_path):
    stage = ("stage", f"s3://{bucket}", tmp_path / "w", "--max-size", 5)
    put(s3, bucket, "f", b"old")
    run(node, *stage)
    put(s3, bucket, "f", b"new")
    faults, env = client_faults(tmp_path)
    rule = faults.hang(tmp_path / "w/.tarn/partial", Call.WRITE)
    with running(node, *stage, env=env, until=lambda: rule.fired):
        assert read_tree(tmp_path / "w") == {}


def test_a_restore_outlasts_the_tidying_of_another(node, bucket, tmp_path):
    files = {".metadata": b"m", "f": b"1"}
    run(node, "archive", write_tree(tmp_path / "c", files), f"s3://{bucket}")
    restore = ("restore", f"s3://{bucket}", tmp_path / "out", "--latest")
    faults, env = client_faults(tmp_path)
    rule = faults.hang(tmp_path / "out", Call.CREATE)
    with running(node, *restore, env=env, until=lambda: rule.fired) as second:
        run(node, *restore)
        rule.lift()
        assert second.wait(PATIENCE_S) == 0, second.stderr.read()
    assert read_tree(tmp_path / "out") == files and not (tmp_path / "out/.tarn/restoring").exists()
