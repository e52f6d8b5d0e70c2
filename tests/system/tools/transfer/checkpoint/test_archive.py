"""tarn archive, for one checkpoint at a time."""

import itertools
import os
import shutil
from contextlib import closing

import pytest

from harness.checkpoints import DAY, HOUR, MINUTE, latest, marked, objects, restored, run_until, save
from harness.gate import DENIED, Gate, deletes
from harness.objects import MIB, get, keys, payload, put
from harness.transfers import (
    SLOWLY,
    has_partial_bytes,
    has_parts,
    read_tree,
    run,
    run_python,
    running,
    states,
    uploads,
    write_tree,
)
from harness.waiting import PATIENCE_S

pytestmark = pytest.mark.on("node")

BIG = payload(40 * MIB)


@pytest.mark.sanitized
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
    assert read_tree(out) == files | {"mine": b"user"} and os.listdir(out / ".tarn") == ["restored.json"]
    assert (tmp_path / "outside").read_bytes() == b"o"


def test_a_file_that_changes_fails_the_run_and_leaves_the_old_checkpoint(node, s3, bucket, tmp_path):
    folder, lake = write_tree(tmp_path / "c", {"old": b"1"}), f"s3://{bucket}"
    run(node, "archive", folder, lake)
    (folder / "old").unlink()
    write_tree(folder, {"big": BIG})
    with running(node, "archive", folder, lake, *SLOWLY, until=lambda: uploads(s3, bucket)) as process:
        write_tree(folder, {"big": b"new"})
        assert process.wait(PATIENCE_S) == 1 and "'big' changed" in process.stderr.read()
    assert (states(node, lake), uploads(s3, bucket)) == ({"c": "confirmed"}, [])
    assert objects(s3, bucket, "c/") == {"old": b"1"}
    run(node, "archive", folder, lake)
    assert keys(s3, bucket) == ["c/.tarn/manifest.json", "c/.tarn/rank-0.json", "c/big"]


@pytest.mark.sanitized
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
    assert restored(node, f"s3://{bucket}", tmp_path / "out") == {"part-0": b"b", "part-1": b"b"}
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


@pytest.mark.sanitized
def test_keep_prunes_only_older_complete_checkpoints(node, s3, bucket, tmp_path):
    lake = f"s3://{bucket}/run"
    for name in ["s1", "s2", "s10", "half"]:
        write_tree(tmp_path / name, {"f": name.encode()})
    run(node, "archive", tmp_path / "s1", lake)
    run(node, "archive", tmp_path / "half", lake, "--rank", 0, "--world", 2, "--keep", 1)
    run(node, "archive", tmp_path / "s10", lake)
    assert run(node, "archive", tmp_path / "s1", lake, "--keep", 1)["pruned"] == []
    assert run(node, "archive", tmp_path / "s2", lake, "--keep", 2)["pruned"] == ["s1"]
    assert states(node, lake) == {"half": "incomplete", "s10": "confirmed", "s2": "confirmed"}
    assert run(node, "restore", lake, tmp_path / "out", "--latest")["name"] == "s10"
    put(s3, bucket, "run/s10/f", b"xxx")
    assert run(node, "archive", tmp_path / "s1", lake, "--keep", 1)["pruned"] == []
    assert run(node, "restore", lake, tmp_path / "out", "--latest")["name"] == "s2"


def test_a_replacement_that_is_killed_at_any_request_leaves_the_old_or_the_new(node, s3, bucket, tmp_path):
    old, new = {"same": b"1", "changed": b"a", "gone": b"x"}, {"same": b"1", "changed": b"b", "d/é +": b""}
    save(tmp_path / "old/last", old, HOUR)
    save(tmp_path / "new/last", new)
    seen = []
    with closing(Gate(node)) as gate:
        for last in itertools.count():
            lake = f"s3://{bucket}/{last}"
            run(node, "archive", tmp_path / "old/last", lake)
            if run_until(gate, "archive", tmp_path / "new/last", lake, kills=last.__eq__).returncode == 0:
                break
            seen.append([old, new].index(restored(node, lake, tmp_path / "out")))
            if seen[-1] == 0:
                assert old.items() <= objects(s3, bucket, f"{last}/last/").items()
            # Once it is committed, the next checkpoint's run finishes the job too.
            again = save(tmp_path / "other", {"f": b""}) if seen[-1] and last % 2 else tmp_path / "new/last"
            run(node, "archive", again, lake)
            assert objects(s3, bucket, f"{last}/last/") == new
    assert seen == sorted(seen) and set(seen) == {0, 1}


@pytest.mark.parametrize("store", ["copies", "cannot copy", "cannot delete"])
def test_a_replaced_checkpoint_ends_at_its_own_keys(node, s3, bucket, tmp_path, store):
    lake, new, copies = f"s3://{bucket}", {"big": BIG[: 17 * MIB], "small": b"2"}, []

    def judge(request):
        if "x-amz-copy-source" in request.headers:
            copies.append(request.path)
            return (501, "NotImplemented") if store == "cannot copy" else None
        return DENIED if store == "cannot delete" and deletes(request) else None

    run(node, "archive", save(tmp_path / "last", {"big": b"1", "small": b"1"}), lake)
    with closing(Gate(node)) as gate:
        gate.judge = judge
        sent = run(gate, "archive", save(tmp_path / "last", new), lake)["transferred_bytes"]
    found = objects(s3, bucket, "last/")
    assert copies and (sent > 18 * MIB) == (store == "cannot copy")
    assert new.items() <= found.items() and (found == new or store == "cannot delete")
    assert restored(node, lake, tmp_path / "out") == new


@pytest.mark.parametrize("flaw", ["it has lost 'model'", "a later save", "pinned"])
def test_only_replace_puts_something_worse_in_a_checkpoints_place(node, bucket, tmp_path, flaw):
    lake, folder = f"s3://{bucket}", save(tmp_path / "step-1", marked("good"), HOUR)
    run(node, "archive", folder, lake, "--pin", "step-1")
    if "lost" in flaw:
        (folder / "model").unlink()
    else:
        save(folder, marked("other"), 0 if flaw == "pinned" else DAY)
    assert flaw in run(node, "archive", folder, lake, status=1)["error"]
    assert restored(node, lake, tmp_path / "out") == marked("good")
    run(node, "archive", folder, lake, "--replace")
    assert restored(node, lake, tmp_path / "out") == read_tree(folder)


@pytest.mark.parametrize("env", [{}, {"SLURM_JOB_ID": "7"}])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_rank_from_a_failed_start_is_left_out(node, bucket, tmp_path, env, order):
    def add(rank, content, age):
        folder = save(tmp_path / f"{rank}/c", {f"part-{rank}": content}, age)
        return run(node, "archive", folder, f"s3://{bucket}", "--rank", rank, "--world", 2, env=env)["state"]

    add(1, b"stale", DAY)
    assert [add(rank, b"new", 0) for rank in order] == ["incomplete", "confirmed"]
    assert restored(node, f"s3://{bucket}", tmp_path / "out") == {"part-0": b"new", "part-1": b"new"}


def test_a_rank_that_missed_the_new_save_does_not_complete_it(node, bucket, tmp_path):
    def add(rank):
        flags = ("--rank", rank, "--world", 2, "--attempt", "one")
        return run(node, "archive", tmp_path / f"{rank}/last", f"s3://{bucket}", *flags)["committed"]

    for rank in range(2):
        save(tmp_path / f"{rank}/last", {f"part-{rank}": b"old"}, (rank + 1) * HOUR)
    assert [add(0), add(1)] == [False, True]
    save(tmp_path / "0/last", {"part-0": b"new"})
    assert [add(0), add(1)] == [False, False]
    save(tmp_path / "1/last", {"part-1": b"new"})
    assert [add(1), add(0)] == [False, True]


# The names with their ages, in the order of archiving; then what --keep 1 leaves, the latest last.
ORDERS = {
    "numbers are not text": ({"step-9": 2, "step-10": 1}, ["step-10"], False),
    "an old one comes late": ({"step-300": HOUR, "step-100": DAY}, ["step-100", "step-300"], False),
    "a copied run": ({"step-1000": 12, "step-900": 10}, ["step-900", "step-1000"], True),
    "a slow copy": (
        {"s1000": 200, "s700": 150, "s800": 100, "s900": 50},
        ["s700", "s800", "s900", "s1000"],
        True,
    ),
    "a rollback": (
        {"s500": 3 * HOUR, "s900": 2 * HOUR, "s600": HOUR, "s700": MINUTE},
        ["s900", "s700"],
        True,
    ),
    "the rollback catches up": ({"s900": 2 * HOUR, "s600": HOUR, "s1000": MINUTE}, ["s1000"], False),
    "scores": (
        {"loss=0.9-epoch=1-step=90": 2, "loss=0.5-epoch=2-step=10": 1},
        ["loss=0.5-epoch=2-step=10"],
        False,
    ),
    "another series": ({"pretrain-900": 2, "tune-100": 1}, ["tune-100"], False),
    "no numbers": ({"b": 2, "a": 1}, ["a"], False),
    "the best": ({"step-300": HOUR, "best": MINUTE}, ["best", "step-300"], False),
    "a clock that is ahead": ({"a": -DAY, "b": 0}, ["b"], False),
}


@pytest.mark.parametrize("case", ORDERS)
def test_the_latest_is_the_one_to_resume_from(node, bucket, tmp_path, case):
    lake, (ages, left, conflicts) = f"s3://{bucket}", ORDERS[case]
    for name, age in ages.items():
        done = node.tarn("archive", save(tmp_path / name, marked(name), age), lake, "--keep", 1)
    assert (list(states(node, lake)), latest(node, lake)) == (left, left[-1])
    assert ("in conflict" in done.stderr) == conflicts


@pytest.mark.parametrize("addition", ["eval.json", "predictions.npy", "a copy"])
def test_what_happens_to_an_old_checkpoint_does_not_make_it_the_latest(node, bucket, tmp_path, addition):
    lake, folder = f"s3://{bucket}", tmp_path / "step-200"
    for step, age in ((200, DAY), (300, HOUR)):
        run(node, "archive", save(tmp_path / f"step-{step}", {"weights": b"%d" % step}, age), lake)
    if addition == "a copy":
        folder = save(tmp_path / "good", read_tree(folder))
    else:
        save(folder, {addition: b"0.93"})
    assert run(node, "archive", folder, lake)["committed"] and latest(node, lake) == "step-300"
    run(node, "archive", save(tmp_path / "step-400", {"weights": b"400"}), lake, "--keep", 2)
    assert list(states(node, lake)) == ["step-300", "step-400"]


def test_nothing_is_pruned_for_what_a_crash_left(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    run(node, "archive", save(tmp_path / "step-1", {"__0_0.distcp": b"1", ".metadata": b"m"}, HOUR), lake)
    done = node.tarn("archive", save(tmp_path / "step-2", {"__0_0.distcp": b"2"}), lake, "--keep", 1)
    assert "does not look finished" in done.stderr and states(node, lake)["step-1"] == "confirmed"


def test_a_pinned_checkpoint_is_kept_until_it_is_unpinned(node, s3, bucket, tmp_path):
    lake = f"s3://{bucket}"

    def archive(step, *flags):
        return run(node, "archive", save(tmp_path / f"s{step}", marked(step)), lake, "--keep", 1, *flags)[
            "pruned"
        ]

    archive(1)
    assert "no checkpoint 's9'" in run(node, "archive", lake, "--pin", "s9", status=1)["error"]
    assert run(node, "archive", lake, "--pin", "s1")["pinned"] == "s1"
    assert (archive(2), archive(3, "--dry-run"), archive(3, "--pin", "s3"), archive(4)) == (
        [],
        ["s2"],
        ["s2"],
        [],
    )
    rows = run(node, "archive", "--list", lake)["checkpoints"]
    assert [(row.get("pinned"), row.get("latest")) for row in rows] == [
        (True, None),
        (True, None),
        (None, True),
    ]
    assert run(node, "stage", f"{lake}/s1", tmp_path / "staged")["files"] == 3
    run(node, "archive", lake, "--unpin", "s1")
    assert archive(5) == ["s4", "s1"] and keys(s3, bucket, Prefix="s1/") == []


def test_a_pin_that_comes_during_a_pruning_holds(node, bucket, tmp_path):
    lake = f"s3://{bucket}"

    def judge(request):
        if request.command == "PUT" and "pruning.json" in request.path:
            run(node, "archive", lake, "--pin", "s1")

    run(node, "archive", save(tmp_path / "s1", marked(1)), lake)
    with closing(Gate(node)) as gate:
        gate.judge = judge
        run(gate, "archive", save(tmp_path / "s2", marked(2)), lake, "--keep", 1)
    assert states(node, lake) == {"s1": "confirmed", "s2": "confirmed"}


def test_max_files_is_met_or_refused_before_any_upload(node, s3, bucket, tmp_path):
    lake, files = f"s3://{bucket}", {str(n): b"1" for n in range(8)}
    run(node, "archive", save(tmp_path / "c", files), lake, "--max-files", 7, status=1)
    assert keys(s3, bucket) == []
    for content in (b"1", b"2"):
        folder = save(tmp_path / "c", dict.fromkeys(files, content))
        assert run(node, "archive", folder, lake, "--max-files", 8, "--keep", 1)["committed"]
    ranks = ("--world", 2, "--max-files", 8)
    run(node, "archive", save(tmp_path / "0/d", files), lake, "--rank", 0, *ranks)
    run(node, "archive", save(tmp_path / "1/d", {"more": b"1"}), lake, "--rank", 1, *ranks, status=1)
    assert objects(s3, bucket, "d/") == files


@pytest.mark.heavy
def test_files_that_no_manifest_can_hold_are_refused_before_any_upload(node, s3, bucket, new_folder):
    top = new_folder("links")
    # JSON takes six bytes for each of these characters.
    folder = write_tree(top / "c", {"first": b""}).joinpath(*["\x01" * 250] * 3)
    folder.mkdir(parents=True)
    for number in range(45_000):
        os.link(top / "c/first", folder / ("\x01" * 240 + str(number)))
    assert "too many files" in run(node, "archive", top / "c", f"s3://{bucket}", status=1)["error"]
    assert keys(s3, bucket) == []


@pytest.mark.clients
def test_a_torch_checkpoint_comes_back(node, bucket, tmp_path, clients):
    start = "import sys, torch, torch.distributed.checkpoint as dcp; w = torch.arange(5e6); "
    run_python(clients, start + "dcp.save({'w': w}, checkpoint_id=sys.argv[1])", tmp_path / "c/step-1")
    node.tarn("archive", tmp_path / "c", f"s3://{bucket}", "--watch", "--once")
    shutil.rmtree(tmp_path / "c")
    node.tarn("restore", f"s3://{bucket}", tmp_path / "c", "--latest")
    load = "s = {'w': torch.zeros_like(w)}; dcp.load(s, checkpoint_id=sys.argv[1]); assert s['w'].equal(w)"
    run_python(clients, start + load, tmp_path / "c")
