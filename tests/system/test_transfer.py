"""stage, archive, restore and pack."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from harness.environment import BINARY, child_environment
from harness.objects import KIB, MIB, Upload, get, keys, payload, put, put_multipart
from harness.ports import free_port
from harness.transfers import (
    SLOWLY,
    has_partial_bytes,
    has_parts,
    put_all,
    read_tree,
    run,
    running,
    states,
    unpack,
    uploads,
    write_tree,
)
from harness.waiting import PATIENCE_S, race, wait_until

pytestmark = pytest.mark.on("node")

BIG = payload(40 * MIB)


def test_stage_follows_the_lake(node, s3, bucket, tmp_path):
    files = {"a": b"1", "d/b c+%": b"22", "d/empty": b"", "gone": b"x"}
    put_all(s3, bucket, "set/", files | {"marker/": b""})
    put(s3, bucket, "set2/other", b"x")
    stage = ("stage", f"s3://{bucket}/set", tmp_path / "w")
    assert len(run(node, *stage, "--dry-run")["plan"]) == 4 and not (tmp_path / "w").exists()
    assert sum(result["staged"] for result in race(lambda _: run(node, *stage), 3)) == 4
    assert read_tree(tmp_path / "w") == files

    put(s3, bucket, "set/a", b"9")
    s3.delete_object(Bucket=bucket, Key="set/gone")
    (tmp_path / "w/d/empty").write_bytes(b"edited")
    result = run(node, *stage)
    assert (result["staged"], result["unchanged"], result["removed"]) == (2, 1, 1)
    assert read_tree(tmp_path / "w") == {"a": b"9", "d/b c+%": b"22", "d/empty": b""}
    assert list(read_tree(tmp_path / "w/.tarn/displaced").values()) == [b"edited"]


def test_stage_writes_only_its_own_files_inside_the_folder(node, s3, bucket, tmp_path):
    unfit = ["../x", "/x", "a//b", ".tarn/x", "n", "link/x", "mine", "y" * 300]
    put_all(s3, bucket, "p/", dict.fromkeys([*unfit, "n/c"], b"lake"))
    folder = write_tree(tmp_path / "w", {"mine": b"user"})
    (folder / "link").symlink_to(tmp_path)
    result = run(node, "stage", f"s3://{bucket}/p", folder, status=1)
    assert sorted(problem["key"] for problem in result["problems"]) == sorted(f"p/{key}" for key in unfit)
    assert os.listdir(tmp_path) == ["w"]
    assert ((folder / "mine").read_bytes(), (folder / "n/c").read_bytes()) == (b"user", b"lake")


def test_stage_splits_by_bytes_and_evicts_the_least_recently_used(node, s3, bucket, tmp_path):
    put_all(s3, bucket, "", {"a.tar": b"a" * 300, **{f"{n}.tar": b"b" * 100 for n in "bcd"}, "e.txt": b"e"})
    for rank, names in enumerate([["a.tar"], ["b.tar", "c.tar", "d.tar"]]):
        run(
            node,
            "stage",
            f"s3://{bucket}",
            tmp_path / str(rank),
            "--exclude",
            "*.txt",
            "--rank",
            rank,
            "--world",
            2,
        )
        assert sorted(read_tree(tmp_path / str(rank))) == names
    folder = write_tree(tmp_path / "1", {"mine": b"m" * 999})
    run(node, "stage", f"s3://{bucket}", folder, "--include", "b*")
    run(node, "stage", f"s3://{bucket}", folder, "--include", "a*", "--max-size", 400)
    run(node, "stage", f"s3://{bucket}", folder, "--max-size", 400, status=6)
    assert sorted(os.listdir(folder)) == [".tarn", "a.tar", "b.tar", "mine"]


@pytest.mark.parametrize("sizes", [(9, 9), (5, 12, 1), (5, 1)])
def test_stage_verifies_multipart_objects(node, s3, bucket, tmp_path, sizes):
    parts = [BIG[i : i + size * MIB] for i, size in enumerate(sizes)]
    put_multipart(s3, bucket, "m", parts)
    assert run(node, "stage", f"s3://{bucket}", tmp_path)["unverified"] == 0
    assert read_tree(tmp_path) == {"m": b"".join(parts)}


@pytest.mark.parametrize("algorithm", ["CRC32", "SHA256"])
@pytest.mark.parametrize(
    "sizes", [(9 * MIB, 9 * MIB), (6 * MIB + 1, 6 * MIB + 1, 5 * MIB), (5 * MIB, 12 * MIB)]
)
def test_stage_verifies_composite_checksums(node, s3, bucket, tmp_path, algorithm, sizes):
    parts = [BIG[i : i + size] for i, size in enumerate(sizes)]
    upload, field = Upload(s3, bucket, "m", ChecksumAlgorithm=algorithm), f"Checksum{algorithm}"
    for number, part in enumerate(parts, 1):
        checksum = upload.send(number, part, ChecksumAlgorithm=algorithm)[field]
        upload.parts[number][field] = checksum
    assert upload.complete()[field].endswith(f"-{len(parts)}")
    assert run(node, "stage", f"s3://{bucket}", tmp_path)["unverified"] == 0
    assert read_tree(tmp_path) == {"m": b"".join(parts)}


def test_large_files_of_any_length_arrive_exactly(node, s3, bucket, tmp_path):
    files = {str(size): BIG[:size] for size in (4 * MIB, 4 * MIB + 1, 16 * MIB + 1, 17 * MIB - 1)}
    put_all(s3, bucket, "", files)
    run(node, "stage", f"s3://{bucket}", tmp_path)
    assert read_tree(tmp_path) == files


def test_runs_that_share_a_folder_fetch_each_of_many_files_once(node, s3, bucket, tmp_path):
    files = {f"{n % 7}/{n}": payload(100, n) for n in range(300)}
    run(node, "archive", write_tree(tmp_path / "c", files), f"s3://{bucket}")
    results = race(lambda n: run(node, "stage", f"s3://{bucket}/c", tmp_path / "w", "--jobs", 1 + 4 * n), 3)
    assert sum(result["transferred_bytes"] for result in results) == 100 * len(files)
    assert read_tree(tmp_path / "w") == files and not os.listdir(tmp_path / "w/.tarn/partial")


def test_stage_resumes_inside_a_file(node, s3, bucket, tmp_path):
    put(s3, bucket, "big", BIG)
    stage = ("stage", f"s3://{bucket}", tmp_path)
    with running(node, *stage, *SLOWLY, until=lambda: has_partial_bytes(tmp_path, 17 * MIB)):
        pass
    assert read_tree(tmp_path) == {}
    assert run(node, *stage)["resumed_bytes"] >= 16 * MIB
    assert read_tree(tmp_path) == {"big": BIG}


def test_stage_starts_over_when_an_object_is_replaced_midway(node, s3, bucket, tmp_path):
    put(s3, bucket, "big", BIG)
    with running(
        node, "stage", f"s3://{bucket}", tmp_path, *SLOWLY, until=lambda: has_partial_bytes(tmp_path, MIB)
    ) as process:
        put(s3, bucket, "big", b"new")
        assert process.wait(PATIENCE_S) == 0
    assert read_tree(tmp_path) == {"big": b"new"}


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


def test_an_outdated_copy_goes_when_its_successor_has_no_room(node, s3, bucket, tmp_path):
    put_all(s3, bucket, "", {"a": b"old", "b": b"same"})
    run(node, "stage", f"s3://{bucket}", tmp_path)
    put(s3, bucket, "a", b"new" * 100)
    run(node, "stage", f"s3://{bucket}", tmp_path, "--max-size", 100, status=6)
    assert read_tree(tmp_path) == {"b": b"same"}


def test_a_checkpoint_can_be_staged_and_packed(node, bucket, tmp_path):
    run(node, "archive", write_tree(tmp_path / "c", {"f.bin": b"1"}), f"s3://{bucket}")
    assert run(node, "stage", f"s3://{bucket}/c", tmp_path / "w")["files"] == 1
    assert run(node, "pack", f"s3://{bucket}/c", f"s3://{bucket}/p")["files"] == 1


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


def test_pack_keeps_samples_together_in_a_seeded_order(node, s3, bucket, tmp_path):
    stems = ["a", "a-b", "d.x/é", "n" * 96, "n" * 97, "l" * 200, *map(str, range(10))]
    files = {f"{stem}.{kind}": payload(700, stem + kind) for stem in stems for kind in ["cls", "seg.png"]}
    put_all(s3, bucket, "src/", files)
    run(node, "pack", write_tree(tmp_path, files), f"s3://{bucket}/x", "--shard-size", "4k")
    for source, prefix in [(tmp_path, "x"), (f"s3://{bucket}/src", "y")]:
        assert (
            run(node, "pack", source, f"s3://{bucket}/{prefix}", "--shard-size", "16k", "--seed", 7)[
                "samples"
            ]
            == 16
        )
    shards = unpack(s3, bucket, "x")
    names = [name for shard in shards for name in shard]
    assert shards == unpack(s3, bucket, "y") and names != sorted(names)
    assert {name: content for shard in shards for name, content in shard.items()} == files
    assert [name.removesuffix("cls") + "seg.png" for name in names[::2]] == names[1::2]
    assert (
        all(len(shard) % 2 == 0 for shard in shards) and len(keys(s3, bucket, Prefix="x/")) == len(shards) + 2
    )
    last = json.loads(get(s3, bucket, "x/index.members.jsonl").splitlines()[-1])
    assert get(s3, bucket, f"x/{last['shard']}")[last["offset"] :][: last["size"]] == files[last["path"]]


def test_pack_resumes(node, s3, bucket, tmp_path):
    files = {"a.bin": b"a", "b.bin": BIG}
    pack = ("pack", write_tree(tmp_path, files), f"s3://{bucket}/p", "--shard-size", "1M")
    with running(node, *pack, *SLOWLY, until=lambda: uploads(s3, bucket)):
        pass
    assert keys(s3, bucket) == ["p/shard-000000.tar"]
    assert (run(node, *pack)["unchanged"], uploads(s3, bucket)) == (1, [])
    assert unpack(s3, bucket, "p") == [{"a.bin": b"a"}, {"b.bin": BIG}]


@pytest.mark.parametrize("name", ["shard-000000.tar", "index.json", "index.members.jsonl"])
def test_pack_replaces_nothing_that_it_did_not_write(node, s3, bucket, tmp_path, name):
    put(s3, bucket, name, b"mine")
    assert (
        name in run(node, "pack", write_tree(tmp_path, {"a.bin": b"a"}), f"s3://{bucket}", status=1)["error"]
    )
    assert (keys(s3, bucket), get(s3, bucket, name)) == ([name], b"mine")


def test_pack_withdraws_both_indexes_while_shards_change(node, s3, bucket, tmp_path):
    pack = ("pack", write_tree(tmp_path, {"a.bin": b"a"}), f"s3://{bucket}")
    run(node, *pack)
    write_tree(tmp_path, {"0.bin": BIG})
    with running(node, *pack, "--bandwidth", "64k", until=lambda: uploads(s3, bucket)):
        assert keys(s3, bucket) == ["shard-000000.tar"]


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


def run_python(clients, program, *arguments):
    subprocess.run([clients / "bin/python", "-c", program, *arguments], check=True, timeout=4 * PATIENCE_S)


@pytest.mark.clients
def test_a_torch_checkpoint_comes_back(node, bucket, tmp_path, clients):
    start = "import sys, torch, torch.distributed.checkpoint as dcp; w = torch.arange(5e6); "
    run_python(clients, start + "dcp.save({'w': w}, checkpoint_id=sys.argv[1])", tmp_path / "c/step-1")
    node.tarn("archive", tmp_path / "c", f"s3://{bucket}", "--watch", "--once")
    shutil.rmtree(tmp_path / "c")
    node.tarn("restore", f"s3://{bucket}", tmp_path / "c", "--latest")
    load = "s = {'w': torch.zeros_like(w)}; dcp.load(s, checkpoint_id=sys.argv[1]); assert s['w'].equal(w)"
    run_python(clients, start + load, tmp_path / "c")


@pytest.mark.clients
def test_webdataset_reads_what_pack_wrote(node, bucket, tmp_path, clients):
    files = {f"d/{n}.{kind}": f"{kind}{n}".encode() for n in range(50) for kind in ["txt", "x.bin"]}
    node.tarn("pack", write_tree(tmp_path / "s", files), f"s3://{bucket}", "--shard-size", "32k", "--shuffle")
    node.tarn("stage", f"s3://{bucket}", tmp_path / "w", "--include", "*.tar")
    program = """import sys, webdataset
samples = webdataset.WebDataset(sys.argv[1:], shardshuffle=False)
found = [(s['__key__'], s['txt'], s['x.bin']) for s in samples]
assert sorted(found) == sorted((f'd/{n}', b'txt%d' % n, b'x.bin%d' % n) for n in range(50))"""
    run_python(clients, program, *(tmp_path / "w").glob("*.tar"))
