"""Real trainers die beside a watcher, lose their local disk, and resume from the lake to the same weights."""

import os
import re
import shutil
import subprocess

import pytest

from harness.environment import ROOT, child_environment
from harness.ports import free_port
from harness.transfers import read_tree, run, running, states
from harness.waiting import wait_until

PROGRAMS = ROOT / "tests/system/trainers"
TRAINING_S = 600  # DeepSpeed compiles an extension on its first run

pytestmark = [pytest.mark.on("node"), pytest.mark.clients, pytest.mark.timeout(3 * TRAINING_S)]

# Each saves at every third of 12 steps. Its program, ranks and flags; then its checkpoint of step 9.
TRAINERS = {
    "Trainer, sharded weights": (("hugging_face.py", 1, "--shard-size", "10KB"), "checkpoint-9"),
    "Trainer, two ranks": (("hugging_face.py", 2), "checkpoint-9"),
    "Trainer with DeepSpeed": (("hugging_face.py", 2, "--deepspeed", "2"), "checkpoint-9"),
    "torch.distributed.checkpoint": (("distributed.py", 2), "step-9"),
    "Lightning": (("lit.py", 1), "epoch=2-step=9.ckpt"),
    "DeepSpeed": (("zero.py", 2, "--stage", "3"), "global_step9"),
    "Orbax": (("jax_orbax.py", 1), "9"),
}


def train(clients, trainer, *arguments):
    """Returns the digest of the final weights, or None if the run was told to die."""
    program, ranks, *flags = trainer
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    launcher = [*launcher, f"--master-port={free_port()}"] if ranks > 1 else []
    variables = {
        "PATH": f"{clients / 'bin'}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "DS_ACCELERATOR": "cpu",
        "JAX_PLATFORMS": "cpu",
    }
    result = subprocess.run(
        [clients / "bin/python", *launcher, PROGRAMS / program, *flags, *arguments],
        env=child_environment(variables),
        capture_output=True,
        text=True,
        timeout=TRAINING_S,
        check=False,
    )
    weights = re.search(r"^weights (\w+)$", result.stdout, re.MULTILINE)
    assert weights or "dying" in result.stdout, result.stderr
    return weights and weights[1]


@pytest.mark.parametrize("name", TRAINERS)
def test_a_run_that_loses_its_disk_resumes_to_the_same_weights(node, bucket, clients, tmp_path, name):
    trainer, last = TRAINERS[name]
    disk, lake = tmp_path / "disk", f"s3://{bucket}/run"
    saves, resume = disk / "saves", disk / "resume"
    expected = train(clients, trainer, tmp_path / "undisturbed")

    with running(node, "archive", saves, lake, "--watch", "--keep", 2, until=saves.exists):
        assert train(clients, trainer, saves, "--die-after", "11") is None
        wait_until(lambda: states(node, saves, lake).get(last) == "confirmed", "step 9 is in the lake")
    is_file = (saves / last).is_file()
    saved = {last: (saves / last).read_bytes()} if is_file else read_tree(saves / last)
    shutil.rmtree(disk)

    # DeepSpeed loads from the folder above the checkpoint.
    flags = ["--subfolder"] if name == "DeepSpeed" else []
    assert run(node, "restore", lake, resume, "--latest", *flags)["name"] == last
    assert read_tree(resume / last if flags else resume) == saved
    # A run that started over would reach the same weights, but would save step 9 again.
    assert train(clients, trainer, saves, "--resume", resume / last if is_file else resume) == expected
    assert not (saves / last).exists()
