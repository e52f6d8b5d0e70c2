"""tarn archive --watch."""

import io
import os
import select
import shutil
import time
import zipfile
from contextlib import closing

import pytest

from harness.checkpoints import DAY, HOUR, latest, marked, objects, restored, run_until, save, watch_once
from harness.gate import DENIED, Gate, deletes
from harness.objects import MIB
from harness.transfers import read_tree, run, running, states, write_tree
from harness.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.on("node")


def zipped(text):
    """What torch.save writes is a zip file."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data.pkl"), text)
    return content.getvalue()


@pytest.mark.parametrize("newcomer", [{}, {"eval.json": b"{}"}, {".nfs0001": b"model a"}])
def test_the_remains_of_a_rotation_do_not_replace_the_checkpoint(node, bucket, tmp_path, newcomer):
    lake, folder = f"s3://{bucket}", save(tmp_path / "c/step-1", marked("a"), HOUR)
    watch_once(node, folder.parent, lake)
    (folder / "model").unlink()
    write_tree(folder, newcomer)
    assert "it has lost 'model'" in watch_once(node, folder.parent, lake)[1]
    assert restored(node, lake, tmp_path / "out") == marked("a")


def test_the_remains_of_a_save_whose_upload_was_cut_off_are_not_confirmed(node, s3, bucket, tmp_path):
    lake, folder = f"s3://{bucket}", save(tmp_path / "step-1", marked("a"), HOUR)
    with closing(Gate(node)) as gate:
        run_until(gate, "archive", folder, lake, kills=lambda _: objects(s3, bucket, "step-1/"))
    (folder / "optimizer").unlink()
    watch_once(node, tmp_path, lake)
    assert states(node, lake) == {"step-1": "incomplete"}


@pytest.mark.parametrize("first", ["model", "state.json"])
def test_a_save_that_overwrites_the_last_one_is_shipped_only_once_it_ends(node, bucket, tmp_path, first):
    old, new = (marked(text) | {"state.json": text.encode()} for text in "ab")
    lake, folder = f"s3://{bucket}", save(tmp_path / "c/last", {"state.json": b"a"} | old, HOUR)
    watch_once(node, folder.parent, lake)
    save(folder, {first: new[first]})
    watch_once(node, folder.parent, lake)
    assert restored(node, lake, tmp_path / "out") == old
    save(folder, new)
    watch_once(node, folder.parent, lake)
    assert restored(node, lake, tmp_path / "out") == new


def test_a_node_with_an_old_disk_does_not_undo_a_later_save(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    watch_once(node, save(tmp_path / "new/last", marked("new"), HOUR).parent, lake)
    notes = watch_once(node, save(tmp_path / "old/last", marked("old"), DAY).parent, lake)[1]
    assert "a later save" in notes and restored(node, lake, tmp_path / "out") == marked("new")


def test_a_running_watcher_ships_what_an_evaluation_adds_and_keeps_the_order(node, s3, bucket, tmp_path):
    lake = f"s3://{bucket}"
    save(tmp_path / "step-200", marked(200), 2 * HOUR)
    save(tmp_path / "step-300", marked(300), HOUR)
    watch = ("archive", tmp_path, lake, "--watch", "--keep", 2, "--interval", "50ms")
    with running(node, *watch, until=lambda: states(node, lake).get("step-300") == "confirmed"):
        for report in (b"[1]", b"[1, 2]"):
            files = marked(200) | {"eval.json": report}
            save(tmp_path / "step-200", {"eval.json": report})
            wait_until(
                lambda files=files: restored(node, lake, tmp_path / ".out", "--name", "step-200") == files,
                "it has come",
            )
        assert latest(node, lake) == "step-300"
        save(tmp_path / "step-400", marked(400))
        wait_until(lambda: list(states(node, lake)) == ["step-300", "step-400"], "step-200 is pruned")


def test_a_refused_prune_stops_no_later_checkpoint(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    for step in (1, 2, 3):
        save(tmp_path / f"step-{step}", marked(step), (5 - step) * HOUR)
    with closing(Gate(node)) as gate:
        gate.judge = lambda request: DENIED if deletes(request) else None
        results, notes = watch_once(gate, tmp_path, lake, "--keep", 1, status=3)
        assert ["prune_error" in result for result in results] == [False, True, True]
        assert "'step-1' could not be pruned" in notes
        watch = ("archive", tmp_path, lake, "--watch", "--keep", 1, "--interval", "50ms")
        with running(gate, *watch, until=lambda: True):
            for step in (4, 5):
                save(tmp_path / f"step-{step}", marked(step))
                wait_until(lambda step=step: latest(node, lake) == f"step-{step}", "it is shipped")
    assert list(states(node, lake).values()) == ["confirmed"] * 5
    watch_once(node, tmp_path, lake, "--keep", 1)
    assert states(node, lake) == {"step-5": "confirmed"}


def test_single_files_are_checkpoints(node, s3, bucket, tmp_path):
    lake, folder = f"s3://{bucket}", tmp_path / "c"
    for step in (100, 200):
        save(
            folder,
            {f"{kind}-{step}.pt": zipped(f"{kind}{step}") for kind in ("optimizer", "model")},
            DAY - 10 * step,
        )
    save(folder, {"model-300.pt": zipped("torn")[:-5], "train.log": b"loss"}, HOUR)
    notes = watch_once(node, folder, lake, "--keep", 1)[1]
    assert "'model-300.pt' is passed over" in notes and "train.log" not in notes
    assert states(node, folder, lake) == {
        "model-100.pt": "local",
        "optimizer-100.pt": "local",
        "model-200.pt": "confirmed",
        "optimizer-200.pt": "confirmed",
        "model-300.pt": "local",
    }
    assert objects(s3, bucket, "model-200.pt/") == {"model-200.pt": zipped("model200")}
    restored(node, lake, tmp_path / "out", "--name", "model-200.pt")
    run(node, "archive", save(folder, {"model-300.pt": b"whole"}) / "model-300.pt", lake)
    assert restored(node, lake, tmp_path / "out") == {"model-300.pt": b"whole"}


def test_a_file_that_does_not_show_its_end_waits_for_its_writer(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    with open(tmp_path / "model-1.pkl", "wb", buffering=0) as file:
        file.write(b"half")
        os.utime(file.name, (0, 0))
        assert "still writing" in watch_once(node, tmp_path, lake)[1] and states(node, lake) == {}
    save(tmp_path, {"model-1.pkl": b"half and half"}, age=4)
    watch_once(node, tmp_path, lake)
    assert restored(node, lake, tmp_path / "out") == {"model-1.pkl": b"half and half"}


def test_a_quiet_folder_that_is_not_recognised_is_reported_once(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    save(tmp_path / "step-1", {"weights": b"1"}, DAY)
    (tmp_path / "step-1/dangling").symlink_to("nowhere")
    with running(
        node, "archive", tmp_path, lake, "--watch", "--interval", "50ms", until=lambda: True
    ) as process:
        assert select.select([process.stderr], [], [], PATIENCE_S)[0]
        assert "'step-1' is passed over" in (note := process.stderr.readline()) and "--marker" in note
        save(tmp_path / "step-2", marked(2))
        wait_until(lambda: states(node, lake) == {"step-2": "confirmed"}, "step-2 is shipped")
        process.terminate()
        assert "step-1" not in process.stderr.read()


def test_a_marker_of_the_users_own_comes_back_last(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    save(tmp_path / "c/step-1", {"weights": b"1", "DONE": b""}, HOUR)
    save(tmp_path / "c/step-2", marked(2))
    watch_once(node, tmp_path / "c", lake, "--marker", "DONE")
    assert states(node, lake) == {"step-1": "confirmed"}
    write_tree(tmp_path / "out", {"weights": b"0", "DONE": b""})
    with closing(Gate(node)) as gate:
        restore = ("restore", lake, tmp_path / "out", "--latest")
        run_until(gate, *restore, kills=lambda _: (tmp_path / "out/.tarn").exists())
    assert read_tree(tmp_path / "out") == {"weights": b"0"}


def test_a_restored_checkpoint_does_not_pass_for_a_new_one(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    run(node, "archive", save(tmp_path / "step-1", marked(1), DAY), lake)
    run(node, "restore", lake, tmp_path / "c", "--latest", "--subfolder")
    run(node, "archive", save(tmp_path / "step-2", marked(2), HOUR), lake, "--keep", 1)
    shutil.rmtree(tmp_path / "step-2")
    watch_once(node, tmp_path / "c", lake, "--keep", 1)
    assert states(node, lake) == {"step-2": "confirmed"}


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
        node.tarn(*watch(rank), "--once", "--interval", "10ms")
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


@pytest.mark.parametrize("in_time", [True, False])
def test_a_file_that_a_script_writes_after_the_marker_follows_each_save(node, bucket, tmp_path, in_time):
    lake, folder = f"s3://{bucket}", tmp_path / "c/last"
    for step, age in ((1, DAY), (2, HOUR), (3, HOUR / 2)):
        files, extra = marked(step) | {"model": b"%d" % step * 1000}, {"loader.pt": b"%d" % step}
        save(folder, files, age)
        if not in_time:
            watch_once(node, folder.parent, lake)
        save(folder, extra, age - 30)
        watch_once(node, folder.parent, lake)
        assert restored(node, lake, tmp_path / "out") == files | extra


def test_a_watcher_that_is_far_behind_starts_with_the_latest(node, bucket, tmp_path):
    os.truncate(save(tmp_path / "step-1", marked(1), DAY) / "model", 300 * MIB)
    save(tmp_path / "step-2", marked(2), HOUR)
    results = watch_once(node, tmp_path, f"s3://{bucket}", "--keep", 1)[0]
    assert [result["name"] for result in results] == ["step-2"]


def test_watching_a_checkpoint_instead_of_its_run_is_reported(node, bucket, tmp_path):
    assert "the folder above" in watch_once(node, save(tmp_path, marked(1)), f"s3://{bucket}")[1]


def test_a_follower_does_not_ship_a_share_that_has_lost_files(node, bucket, tmp_path):
    lake = f"s3://{bucket}"
    save(tmp_path / "1/step-1", {"part-1": b"1", "part-2": b"2"})
    save(tmp_path / "0/step-1", marked(1))
    (tmp_path / "1/step-1/part-2").unlink()
    os.utime(tmp_path / "1/step-1", (time.time() + HOUR,) * 2)
    for rank in range(2):
        watch_once(node, tmp_path / str(rank), lake, "--rank", rank, "--world", 2)
    assert states(node, lake) == {"step-1": "incomplete"}


def test_old_checkpoints_on_the_disk_cost_no_requests_each(node, bucket, tmp_path):
    for step in range(100):
        save(tmp_path / f"step-{step}", marked(step), DAY - 100 * step)
    with closing(Gate(node)) as gate:
        watch = ("archive", tmp_path, f"s3://{bucket}", "--watch", "--once", "--keep", 1)
        assert run_until(gate, *watch, kills=lambda number: number > 60).returncode == 0
    assert states(node, f"s3://{bucket}") == {"step-99": "confirmed"}
