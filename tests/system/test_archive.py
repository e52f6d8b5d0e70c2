"""tarn archive and tarn restore."""

import json
import os
import shutil

import pytest

from harness.objects import MIB, get, keys, payload, put
from harness.transfers import (
    SLOWLY,
    has_partial_bytes,
    has_parts,
    put_all,
    read_tree,
    run,
    run_python,
    running,
    states,
    uploads,
    write_tree,
)
from harness.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.on("node")

BIG = payload(40 * MIB)


def test_archive_and_restore_resume(node, s3, bucket, tmp_path):
    files = {".metadata": b"m", "d/big": BIG, "empty": b""}
    folder, lake, out = write_tree(tmp_path / "c/step-1", files), f"s3://{bucket}/run", tmp_path / "out"
    run(node, "archive", folder, lake, "--dry-run")
    assert states(node, folder.parent, lake) == {"step-1": "local"}
    with running(node, "archive", folder, lake, *SLOWLY, until=lambda: has_parts(s3, bucket)) as process:
        assert states(node, lake) == {"step-1": "transferring"}
        process.kill()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        assert states(node, folder, lake) == {"step-1": "incomplete"}
    run(node, "restore", lake, out, "--latest", status=1)
    assert run(node, "archive", folder, lake)["resumed_bytes"] >= 16 * MIB
    assert (states(node, lake), uploads(s3, bucket)) == ({"step-1": "confirmed"}, [])
    assert get(s3, bucket, "run/step-1/d/big") == BIG
    assert not run(node, "archive", folder, lake)["committed"]

    write_tree(out, {".metadata": b"old", "mine": b"user"})
    (out / "empty").symlink_to(write_tree(tmp_path, {"outside": b"o"}) / "outside")
    with running(
        node, "restore", lake, out, "--latest", *SLOWLY, until=lambda: has_partial_bytes(out, 17 * MIB)
    ):
        pass
    assert not (out / ".metadata").exists()
    assert run(node, "restore", lake, out, "--name", "step-1")["resumed_bytes"] >= 16 * MIB
    assert read_tree(out) == files | {"mine": b"user"} and not (out / ".tarn").exists()
    assert (tmp_path / "outside").read_bytes() == b"o"


def test_archiving_other_content_withdraws_the_manifest_and_notices_changes(node, s3, bucket, tmp_path):
    folder, lake = write_tree(tmp_path / "c", {"old": b"1"}), f"s3://{bucket}"
    run(node, "archive", folder, lake)
    (folder / "old").unlink()
    write_tree(folder, {"big": BIG})
    with running(node, "archive", folder, lake, *SLOWLY, until=lambda: uploads(s3, bucket)) as process:
        write_tree(folder, {"big": b"new"})
        assert process.wait(PATIENCE_S) == 1 and "'big' changed" in process.stderr.read()
    assert (states(node, lake), uploads(s3, bucket)) == ({"c": "incomplete"}, [])
    run(node, "archive", folder, lake)
    assert keys(s3, bucket) == ["c/.tarn/manifest.json", "c/.tarn/rank-0.json", "c/big"]


def test_ranks_of_different_saves_are_never_mixed(node, bucket, tmp_path):
    def add(rank, content, *flags, world=2):
        folder = write_tree(tmp_path / f"{rank}/c", {f"part-{rank}": content})
        return run(node, "archive", folder, f"s3://{bucket}", "--rank", rank, "--world", world, *flags)[
            "waiting_for"
        ]

    assert add(2, b"a", world=3) == [0, 1]
    assert add(1, b"a", "--attempt", "earlier") == [0]
    assert (add(0, b"b"), add(1, b"b")) == ([1], [])
    assert add(1, b"cc") == [0]
    assert states(node, f"s3://{bucket}") == {"c": "incomplete"}
    assert add(0, b"cc") == []
    run(node, "restore", f"s3://{bucket}", tmp_path / "out", "--latest")
    assert read_tree(tmp_path / "out") == {"part-0": b"cc", "part-1": b"cc"}


@pytest.mark.parametrize(("again", "world"), [("next/c", 2), ("next/c", 3), ("0/c", 1)])
def test_archiving_files_that_a_checkpoint_has_leaves_it_whole(node, bucket, tmp_path, again, world):
    lake = f"s3://{bucket}"
    for rank in range(2):
        folder = write_tree(tmp_path / f"{rank}/c", {f"f{rank}": b"1"})
        run(node, "archive", folder, lake, "--rank", rank, "--world", 2)
    run(node, "restore", lake, tmp_path / "next/c", "--latest")
    run(node, "archive", tmp_path / again, lake, "--rank", 0, "--world", world, "--attempt", "next")
    assert run(node, "restore", lake, tmp_path / "out", "--latest")["files"] == 2


def test_a_file_that_left_a_checkpoint_leaves_the_lake(node, s3, bucket, tmp_path):
    folder = write_tree(tmp_path / "c", {"a": b"1", "b": b"2"})
    run(node, "archive", folder, f"s3://{bucket}")
    (folder / "b").unlink()
    assert run(node, "archive", folder, f"s3://{bucket}")["committed"]
    assert [key for key in keys(s3, bucket) if ".tarn" not in key] == ["c/a"]
    assert states(node, f"s3://{bucket}") == {"c": "confirmed"}


def test_a_resumed_pruning_spares_what_was_written_since(node, s3, bucket, tmp_path):
    run(node, "archive", write_tree(tmp_path / "old", {"a": b"1", "b": b"2"}), f"s3://{bucket}")
    put(s3, bucket, "old/.tarn/pruning.json", get(s3, bucket, "old/.tarn/manifest.json"))
    s3.delete_object(Bucket=bucket, Key="old/.tarn/manifest.json")
    put(s3, bucket, "old/b", b"3")
    run(node, "archive", write_tree(tmp_path / "new", {"a": b"4"}), f"s3://{bucket}", "--keep", 1)
    assert keys(s3, bucket, Prefix="old/") == ["old/b"]


def test_keep_prunes_only_older_complete_checkpoints(node, s3, bucket, tmp_path):
    lake = f"s3://{bucket}/run"
    for name in ["s1", "s10", "s2", "half"]:
        write_tree(tmp_path / name, {"f": name.encode()})
    run(node, "archive", tmp_path / "s1", lake)
    run(node, "archive", tmp_path / "half", lake, "--rank", 0, "--world", 2, "--keep", 1)
    run(node, "archive", tmp_path / "s10", lake)
    assert run(node, "archive", tmp_path / "s1", lake, "--keep", 1)["pruned"] == []
    assert run(node, "archive", tmp_path / "s2", lake, "--keep", 2)["pruned"] == ["s1"]
    assert states(node, lake) == {"half": "incomplete", "s10": "confirmed", "s2": "confirmed"}
    assert run(node, "restore", lake, tmp_path / "out", "--latest")["name"] == "s2"
    put(s3, bucket, "run/s2/f", b"xx")
    assert run(node, "restore", lake, tmp_path / "out", "--latest")["name"] == "s10"


@pytest.mark.parametrize("edit", [{"path": "../f"}, {"crc64nvme": "AAAAAAAAAAA="}])
def test_restore_refuses_what_does_not_match_its_manifest(node, s3, bucket, tmp_path, edit):
    run(node, "archive", write_tree(tmp_path / "c", {"f": b"1"}), f"s3://{bucket}")
    manifest = json.loads(get(s3, bucket, "c/.tarn/manifest.json"))
    manifest["files"][0] |= edit
    put_all(s3, bucket, "c/", {".tarn/manifest.json": json.dumps(manifest), "../f": b"1"})
    run(node, "restore", f"s3://{bucket}", tmp_path / "o/out", "--name", "c", status=1)
    assert not (tmp_path / "o/f").exists() and not (tmp_path / "o/out/f").exists()


def test_watch_ships_marked_checkpoints_once(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    watch = ("archive", tmp_path, lake, "--watch", "--keep", 1, "--interval", "50ms")
    write_tree(tmp_path, {"a/.metadata": b"a", "b/f": b"b"})
    with running(
        node, *watch, until=lambda: states(node, tmp_path, lake) == {"a": "confirmed", "b": "local"}
    ) as process:
        write_tree(tmp_path, {"b/.metadata": b"b"})
        wait_until(lambda: states(node, lake) == {"b": "confirmed"}, "b has replaced a")
        process.terminate()
        assert process.wait(PATIENCE_S) == 0
    node.tarn(*watch, "--once")
    assert states(node, lake) == {"b": "confirmed"}


def test_watchers_without_the_marker_follow_rank_0(node, bucket, tmp_path):
    lake = f"s3://{bucket}"

    def watch(rank):
        return ("archive", tmp_path / str(rank), lake, "--watch", "--keep", 1, "--rank", rank, "--world", 2)

    def save(name):
        for rank in (1, 0):
            write_tree(tmp_path / f"{rank}/{name}", {f"part-{rank}": name.encode()})

    save("a")
    for rank in range(2):
        node.tarn(*watch(rank), "--once")
    assert states(node, lake) == {}
    with (
        running(node, *watch(0), "--interval", "50ms", until=lambda: True),
        running(node, *watch(1), "--interval", "50ms", until=lambda: True),
    ):
        write_tree(tmp_path, {"0/a/.metadata": b"m"})
        wait_until(lambda: states(node, lake) == {"a": "confirmed"}, "both ranks have shipped a")
        save("b")
        write_tree(tmp_path, {"0/b/.metadata": b"m"})
        wait_until(lambda: states(node, lake) == {"b": "confirmed"}, "b has replaced a")
    run(node, "restore", lake, tmp_path / "out", "--latest")
    assert read_tree(tmp_path / "out") == {".metadata": b"m", "part-0": b"b", "part-1": b"b"}


@pytest.mark.clients
def test_a_torch_checkpoint_comes_back(node, bucket, tmp_path, clients):
    start = "import sys, torch, torch.distributed.checkpoint as dcp; w = torch.arange(5e6); "
    run_python(clients, start + "dcp.save({'w': w}, checkpoint_id=sys.argv[1])", tmp_path / "c/step-1")
    node.tarn("archive", tmp_path / "c", f"s3://{bucket}", "--watch", "--once")
    shutil.rmtree(tmp_path / "c")
    node.tarn("restore", f"s3://{bucket}", tmp_path / "c", "--latest")
    load = "s = {'w': torch.zeros_like(w)}; dcp.load(s, checkpoint_id=sys.argv[1]); assert s['w'].equal(w)"
    run_python(clients, start + load, tmp_path / "c")
