"""Which folders and files `archive --watch` takes for finished checkpoints.

The layouts are written here in their trainers' order; test_trainers.py runs the real ones.
"""

import io
import json
import os
import pickle
import shutil
import struct
import time
import zipfile

import pytest

from harness.transfers import states, write_tree

pytestmark = pytest.mark.on("node")


def torch_file(**members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(members, protocol=2))
        archive.writestr("archive/data/0", b"weights" * 100)
    return out.getvalue()


def safetensors(size=1000):
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return struct.pack("<Q", len(header)) + header + b"w" * size


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def dcp(*keys):
    shards = {"__0_0.distcp": TENSORS, "__1_0.distcp": TENSORS}
    return shards | {".metadata": pickle.dumps([*keys, *shards], protocol=4)}


def zero(stage, tag):
    model = torch_file(optimizer=None, dp_world_size=2, mp_world_size=1)
    ranks = [f"zero_pp_rank_{rank}_mp_rank_00" for rank in range(2)]
    models = {f"{rank}_model_states.pt": model for rank in (ranks if stage == 3 else ["mp_rank_00"])}
    optimizers = {f"bf16_{rank}_optim_states.pt": TENSORS for rank in ranks}
    return under(tag, models | optimizers) | {"latest": tag.encode()}


def arguments(ranks=1, only_model=False):
    return {"training_args.bin": torch_file(save_only_model=only_model, num_processes=ranks)}


TENSORS = torch_file()
WEIGHTS = {"model.safetensors": safetensors()}
SHARDS = {f"model-0000{i}-of-00002.safetensors": safetensors() for i in (1, 2)}
INDEX = {
    "model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))}, indent=2).encode()
}
OPTIMIZER = {"optimizer.pt": TENSORS, "scheduler.pt": TENSORS}
ONE_RANK = {"rng_state.pth": TENSORS}
TWO_RANKS = {"rng_state_0.pth": TENSORS, "rng_state_1.pth": TENSORS}
STATE = {"trainer_state.json": json.dumps({"log_history": [{"loss": float("nan")}]}, indent=2).encode()}
FSDP = under("pytorch_model_fsdp_0", dcp()) | under("optimizer_0", dcp()) | {"scheduler.pt": TENSORS}
TRACKER = {"latest_checkpointed_iteration.txt": b"20"}

# The files below the watched folder, in the order of writing. The first is in the checkpoint.
LAYOUTS = {
    "dcp": under("step-20", dcp()),
    "trainer": under("checkpoint-20", WEIGHTS | arguments() | OPTIMIZER | ONE_RANK | STATE),
    "trainer, sharded": under("checkpoint-20", SHARDS | INDEX | arguments(2) | OPTIMIZER | TWO_RANKS | STATE),
    "trainer, only an adapter": under(
        "checkpoint-20", {"adapter_model.safetensors": safetensors()} | arguments(only_model=True) | STATE
    ),
    "trainer, FSDP": under("checkpoint-20", FSDP | TWO_RANKS | STATE),
    "trainer, DeepSpeed": under("checkpoint-20", arguments(2) | zero(3, "global_step20") | TWO_RANKS | STATE),
    "lightning": {"epoch=1-step=20.ckpt": TENSORS},
    "lightning, FSDP": under("last.ckpt", dcp("optimizer_0.state") | {"meta.pt": TENSORS}),
    "lightning, DeepSpeed": under("last.ckpt", zero(2, "checkpoint")),
    "deepspeed 2": zero(2, "global_step20"),
    "deepspeed 3": zero(3, "global_step20"),
    "megatron": {"iter_0000020/mp_rank_00/model_optim_rng.pt": TENSORS} | TRACKER,
    "megatron, distributed": under(
        "iter_0000020",
        {"common.pt": TENSORS} | dcp() | {"metadata.json": b'{"sharded_backend": "torch_dist"}'},
    ),
    "orbax": under(
        "20",
        {
            "default/_METADATA": b"{}",
            "_CHECKPOINT_METADATA": b'{"item_handlers": {"default": ""}, "commit_timestamp_nsecs": 1}',
        },
    ),
    "safetensors": {"model-20.safetensors": safetensors()},
}


@pytest.fixture
def watch(node, bucket, tmp_path):
    """Writes the files, if any, to a folder, and returns what one look ships from it and what it says."""
    looks = iter(range(1000))

    def look(files, folder=None):
        number = next(looks)
        folder = write_tree(folder or tmp_path / str(number), files)
        lake = f"s3://{bucket}/{number}"
        said = node.tarn("archive", folder, lake, "--watch", "--once").stderr
        return [name for name, state in states(node, folder, lake).items() if state == "confirmed"], said

    return look


def name_of(files):
    return next(iter(files)).partition("/")[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_checkpoint_ships_only_once_its_last_byte_is_written(watch, layout):
    files = LAYOUTS[layout]
    written = {"latest": b"global_step9"} if "latest" in files else {}
    for path, content in files.items():
        # An empty .metadata is how people mark a folder of their own.
        for part in [content[:-2]] if path.endswith(".metadata") else [content[:-2], b""]:
            assert not watch(written | {path: part})[0], f"with {len(part)} bytes of {path}"
        written[path] = content
        if written != files:
            shipped, said = watch(written)
            assert not shipped and f"'{name_of(files)}' is passed over" in said, f"after {path}"
    assert watch(files)[0] == [name_of(files)]


@pytest.mark.parametrize("layout", [name for name, files in LAYOUTS.items() if len(files) > 2])
def test_a_checkpoint_that_has_lost_a_file_does_not_ship(watch, layout):
    files = LAYOUTS[layout]
    # Training resumes without these.
    spared = ("training_args.bin", "common.pt") + ("scheduler.pt",) * ("FSDP" in layout)
    for lost in files:
        if "/" in lost and not lost.endswith(spared):
            assert not watch({path: files[path] for path in files if path != lost})[0], lost


@pytest.mark.parametrize("layout", ["dcp", "trainer", "lightning, DeepSpeed"])
def test_an_old_marker_does_not_vouch_for_a_save_under_the_same_name(watch, tmp_path, layout):
    files, folder = LAYOUTS[layout], tmp_path / "run"
    for path in files:
        write_tree(folder, {path: files[path]})
        time.sleep(0.02)
    first = folder / next(iter(files))
    os.utime(first, (time.time() + 10,) * 2)
    shipped, said = watch({}, folder)
    assert not shipped and "was written again" in said


@pytest.mark.parametrize("layout", ["dcp", "trainer, DeepSpeed", "deepspeed 2", "megatron"])
def test_a_copy_ships_in_whatever_order_it_was_made(watch, tmp_path, layout):
    files, folder = LAYOUTS[layout], tmp_path / "copy"
    for path in sorted(files, key=lambda path: not path.endswith((".metadata", ".json", "latest", ".txt"))):
        write_tree(folder, {path: files[path]})
        time.sleep(0.02)
    assert watch({}, folder)[0] == [name_of(files)]


def test_older_checkpoints_ship_once_the_pointer_has_passed_them(watch):
    crashed = dict(list(zero(2, "global_step10").items())[:2])
    shipped, said = watch(
        zero(2, "global_step9") | crashed | zero(2, "global_step30") | zero(2, "global_step20")
    )
    assert set(shipped) == {"global_step9", "global_step20"} and "lacks the optimizer states" in said
    saves = {f"iter_{step:07}/mp_rank_00/model_optim_rng.pt": TENSORS for step in (9, 20, 100)}
    assert set(watch(saves | TRACKER)[0]) == {"iter_0000009", "iter_0000020"}


def test_what_only_looks_like_a_checkpoint_does_not_ship(watch, tmp_path):
    trainer = WEIGHTS | arguments() | OPTIMIZER | ONE_RANK | STATE
    orbax = {"_CHECKPOINT_METADATA": b'{"commit_timestamp_nsecs": null}'}
    files = (
        under("tmp-checkpoint-1", trainer)
        | under("checkpoint-2", trainer | {"checkpoint-is-incomplete.txt": b"started"})
        | {"3.orbax-checkpoint-tmp/_CHECKPOINT_METADATA": b'{"commit_timestamp_nsecs": 1}'}
        | under("4", orbax)
        | under("another-run/step-5", dcp())
        | {"model-6.tmp.pt": TENSORS, "train.log": b"loss", "config.json": b"{}"}
        | WEIGHTS
        | arguments()
    )
    folder = write_tree(tmp_path / "run", files)
    with (folder / "model-7.safetensors").open("wb") as sized_first:
        sized_first.write(safetensors(1 << 20)[:4096])
        sized_first.truncate(len(safetensors(1 << 20)))
    shipped, said = watch({}, folder)
    assert not shipped and "train.log" not in said
    assert "'another-run' is passed over: it has the layout of no trainer" in said


def test_layouts_that_nothing_ends_ship_once_they_are_quiet(watch, tmp_path):
    by_rank = {"__0_0.distcp": TENSORS, "__0.metadata": pickle.dumps(["__0_0.distcp"])}
    files = under("step-1/model", dcp()) | under("step-1/optimizer", dcp()) | under("step-2", by_rank)
    folder = write_tree(tmp_path / "run", files | {"state-3.pkl": pickle.dumps(3), "step-4/.metadata": b""})
    shutil.copytree(folder / "step-1", folder / "step-5")
    (folder / "step-5/optimizer/.metadata").unlink()
    assert set(watch({}, folder)[0]) == {"step-1", "step-2", "state-3.pkl", "step-4"}
