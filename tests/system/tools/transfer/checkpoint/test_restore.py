"""tarn restore."""

import itertools
import json
import os
from contextlib import closing

import pytest

from harness.checkpoints import DAY, HOUR, marked, objects, restored, run_until, save, watch_once
from harness.gate import Gate
from harness.objects import MIB, Upload, get, keys, payload, put
from harness.transfers import put_all, read_tree, run, states, write_tree

pytestmark = pytest.mark.on("node")


def copy_as_another_tool(s3, bucket, key, content):
    """With another ETag, and a checksum that says nothing of the manifest's."""
    upload = Upload(s3, bucket, key, ChecksumAlgorithm="SHA256")
    checksum = upload.send(1, content, ChecksumAlgorithm="SHA256")["ChecksumSHA256"]
    upload.parts[1]["ChecksumSHA256"] = checksum
    upload.complete()


def test_a_second_restore_removes_the_files_of_the_first_and_no_others(node, bucket, tmp_path):
    lake, out = f"s3://{bucket}", tmp_path / "out"
    first = {"model.safetensors": b"old", "notes": b"1", "a": b"file", "b/c": b"below", "d/e": b"1"}
    second = {"model-1-of-2.safetensors": b"new", "a/b": b"below", "b": b"file"}
    (write_tree(tmp_path / "s1", first) / "empty/inner").mkdir(parents=True)
    run(node, "archive", tmp_path / "s1", lake)
    run(node, "archive", write_tree(tmp_path / "s2", second), lake)
    assert restored(node, lake, out, "--name", "s1") == first and (out / "empty/inner").is_dir()
    mine = {"mine": b"user", "d/mine": b"user"}
    write_tree(out, mine | {"notes": b"edited"})
    plan = run(node, "restore", lake, out, "--latest", "--dry-run")["plan"]
    assert {step["path"] for step in plan if step["action"] == "remove"} == first.keys()
    assert restored(node, lake, out) == second | mine and not (out / "empty").exists()
    assert list(read_tree(out / ".tarn/displaced").values()) == [b"edited"]


def test_a_restore_that_is_killed_never_shows_a_mixture(node, bucket, tmp_path):
    lake, out = f"s3://{bucket}", tmp_path / "out"
    saves = {
        name: {"shared": name.encode(), name: b"1", "trainer_state.json": name.encode()} for name in "abc"
    }
    for name, files in saves.items():
        run(node, "archive", write_tree(tmp_path / name, files), lake)
    with closing(Gate(node)) as gate:
        for last in itertools.count():
            assert restored(node, lake, out, "--name", "a") == saves["a"]
            if run_until(gate, "restore", lake, out, "--name", "b", kills=last.__eq__).returncode == 0:
                break
            assert read_tree(out).items() <= saves["a"].items()
            assert restored(node, lake, out, "--name", "c") == saves["c"]
    assert last > 3 and read_tree(out) == saves["b"]


def test_executable_bits_come_back(node, bucket, tmp_path):
    lake, folder, out = f"s3://{bucket}", write_tree(tmp_path / "c", {"a": b"1", "b": b"2"}), tmp_path / "out"
    for name in "ab":
        for other in "ab":
            (folder / other).chmod(0o755 if other == name else 0o644)
        assert run(node, "archive", folder, lake)["committed"]
        restored(node, lake, out)
        assert [other for other in "ab" if (out / other).stat().st_mode & 0o111] == [name]


DAMAGES = {
    "a file is gone": lambda s3, bucket, at: s3.delete_object(Bucket=bucket, Key=f"{at}/model"),
    "a file is changed": lambda s3, bucket, at: put(s3, bucket, f"{at}/model", b"model X"),
    "the manifest is torn": lambda s3, bucket, at: put(s3, bucket, f"{at}/.tarn/manifest.json", b"{"),
    "the manifest is gone": lambda s3, bucket, at: s3.delete_object(
        Bucket=bucket, Key=f"{at}/.tarn/manifest.json"
    ),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_is_not_none_and_falling_back_is_loud(node, s3, bucket, tmp_path, damage):
    lake = f"s3://{bucket}"
    restore = ("restore", lake, tmp_path / "out", "--latest", "--allow-none")
    assert run(node, *restore)["name"] is None
    run(node, "archive", save(tmp_path / "step-2", marked(2), HOUR), lake)
    DAMAGES[damage](s3, bucket, "step-2")
    assert "'step-2' is damaged" in run(node, *restore, status=1)["error"]
    run(node, "archive", save(tmp_path / "step-1", marked(1), DAY), lake)
    done = node.tarn(*restore, "--json")
    assert "WARNING: falling back to 'step-1'" in done.stderr
    assert [entry["name"] for entry in json.loads(done.stdout)["damaged"]] == ["step-2"]
    assert read_tree(tmp_path / "out") == marked(1)
    run(node, "archive", tmp_path / "step-2", lake)
    assert restored(node, lake, tmp_path / "out") == marked(2)


def test_a_first_upload_that_was_cut_off_is_none(node, bucket, tmp_path):
    folder = save(tmp_path / "step-1", marked(1))
    with closing(Gate(node)) as gate:
        for last in itertools.count():
            lake = f"s3://{bucket}/{last}"
            run_until(gate, "archive", folder, lake, kills=last.__eq__)
            if run(node, "restore", lake, tmp_path / "out", "--latest", "--allow-none")["name"]:
                break
    assert last > 5


def test_a_copy_by_another_tool_restores_and_is_pruned(node, s3, bucket, tmp_path):
    run(node, "archive", save(tmp_path / "step-1", marked(1), DAY), f"s3://{bucket}/run")
    for key in keys(s3, bucket):
        copy_as_another_tool(s3, bucket, key.replace("run/", "copy/"), get(s3, bucket, key))
    lake = f"s3://{bucket}/copy"
    assert states(node, lake) == {"step-1": "confirmed"}
    assert restored(node, lake, tmp_path / "out") == marked(1)
    assert run(node, "archive", save(tmp_path / "step-2", marked(2)), lake, "--keep", 1)["pruned"] == [
        "step-1"
    ]
    assert keys(s3, bucket, Prefix="copy/step-1") == []


@pytest.mark.heavy
def test_a_large_copy_is_trusted_only_once_its_bytes_are_checked(node, s3, bucket, tmp_path):
    lake, out, big = f"s3://{bucket}", tmp_path / "out", payload(65 * MIB)
    run(node, "archive", save(tmp_path / "step-1", marked(1), DAY), lake)
    run(node, "archive", save(tmp_path / "step-2", marked(2) | {"model": big}, HOUR), lake)
    copy_as_another_tool(s3, bucket, "step-2/model", big[::-1])
    assert (
        run(node, "archive", save(tmp_path / "step-0", marked(0), 2 * DAY), lake, "--keep", 1)["pruned"] == []
    )
    assert restored(node, lake, out) == marked(1)
    run(node, "restore", lake, out, "--name", "step-2", status=1)
    assert read_tree(out) == marked(1) and os.listdir(out / ".tarn") == ["restored.json"]
    copy_as_another_tool(s3, bucket, "step-2/model", big)
    assert restored(node, lake, out) == marked(2) | {"model": big}
    result = run(node, "archive", tmp_path / "step-2", lake, "--keep", 1)
    assert (result["uploaded"], sorted(result["pruned"])) == (0, ["step-0", "step-1"])


@pytest.mark.parametrize(
    ("name", "file", "pointer", "text"),
    [
        ("global_step20", "mp_rank_00_model_states.pt", "latest", b"global_step20"),
        ("iter_0000020", "mp_rank_00/model_optim_rng.pt", "latest_checkpointed_iteration.txt", b"20"),
    ],
)
def test_a_subfolder_comes_with_the_pointer_that_its_trainer_reads(
    node, bucket, tmp_path, name, file, pointer, text
):
    lake, files = f"s3://{bucket}", {f"{name}/{file}": b"weights", pointer: text}
    watch_once(node, save(tmp_path / "c", files, HOUR), lake)
    write_tree(tmp_path / "out", {pointer: b"something later"})
    found = restored(node, lake, tmp_path / "out", "--latest", "--subfolder")
    assert found.pop(f"{name}/.tarn/restored.json") and found == files
    assert "--subfolder" in node.tarn("restore", lake, tmp_path / "flat", "--latest").stderr


def released_checkpoint(content, crc, etag, saved_ms):
    """As release 0.1.0 wrote it."""
    shared = {"version": 1, "world": 1, "saved_ms": saved_ms}
    shared["files"] = [{"path": "f", "size": len(content), "crc64nvme": crc, "etag": etag}]
    whole = {"format": "tarn-checkpoint", "committed_ms": saved_ms + 9, "order": saved_ms + 9}
    rank = {"format": "tarn-checkpoint-rank", "rank": 0, "attempt": "", "generation": 1}
    rank |= {"fingerprint": "5c0ba2b1f0a0c1de", "finished": True, "obsolete": []}
    return {
        "f": content,
        ".tarn/manifest.json": json.dumps(shared | whole),
        ".tarn/rank-0.json": json.dumps(shared | rank),
    }


def test_released_checkpoints_restore_and_are_replaced_and_pruned(node, s3, bucket, tmp_path):
    lake, facts = f"s3://{bucket}", (b"123456789", "rosUhgp5mIg=", "25f9e794323b453885f5181f1b624d0b")
    put_all(s3, bucket, "step-1/", released_checkpoint(*facts, 1_700_000_000_000))
    put_all(s3, bucket, "last/", released_checkpoint(*facts, 1_700_000_500_000))
    assert list(states(node, lake).items()) == [("step-1", "confirmed"), ("last", "confirmed")]
    assert restored(node, lake, tmp_path / "out") == {"f": b"123456789"}
    assert run(node, "archive", save(tmp_path / "last", {"g": b"new"}), lake, "--keep", 1)["pruned"] == [
        "step-1"
    ]
    assert objects(s3, bucket, "") == {"last/g": b"new"}


@pytest.mark.parametrize("edit", [{"path": "../f"}, {"crc64nvme": "AAAAAAAAAAA="}])
def test_restore_refuses_what_does_not_match_its_manifest(node, s3, bucket, tmp_path, edit):
    run(node, "archive", write_tree(tmp_path / "c", {"f": b"1"}), f"s3://{bucket}")
    manifest = json.loads(get(s3, bucket, "c/.tarn/manifest.json"))
    manifest["files"][0] |= edit
    put_all(s3, bucket, "c/", {".tarn/manifest.json": json.dumps(manifest), "../f": b"1"})
    run(node, "restore", f"s3://{bucket}", tmp_path / "o/out", "--name", "c", status=1)
    assert not (tmp_path / "o/f").exists() and not (tmp_path / "o/out/f").exists()
