"""The data set and its loader, with real torch. The checks that need torch are in trainer.py."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.environment import ROOT, child_environment
from harness.transfers import put_all, read_tree

pytestmark = [pytest.mark.clients, pytest.mark.heavy]


def fill(site, count):
    bucket = site.new_bucket()
    put_all(site.s3, bucket, "train/", {str(number): str(number).encode() * 200 for number in range(count)})
    return f"tarn://{bucket}/train"


@pytest.fixture
def trainer(clients):
    with ExitStack() as stack:

        def start(site, *arguments):
            variables = {
                "AWS_ENDPOINT_URL": ",".join(node.url for node in site.nodes),
                "PYTHONPATH": ROOT / "tools/python",
                "GLOO_SOCKET_IFNAME": "lo",
            }
            process = subprocess.Popen(
                [clients / "bin/python", Path(__file__).with_name("trainer.py"), *map(str, arguments)],
                env=child_environment(site.node.client_environment(), variables),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.mark.parametrize("check", ["orders", "resuming", "copies", "lightning", "accelerate"])
def test_each_sample_comes_once(deployment, trainer, check):
    assert trainer(deployment, check, fill(deployment, 200), 200).wait() == 0


def test_two_ranks_train_on_each_sample_once_while_a_node_is_killed(deploy, trainer, tmp_path):
    site, count = deploy(nodes=4), 6000
    url = fill(site, count)
    ranks = [trainer(site, "train", url, tmp_path, rank) for rank in range(2)]
    assert [rank.stdout.readline() for rank in ranks] == ["waiting\n"] * 2
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    site.nodes[0].kill()
    reports = [json.loads(rank.communicate()[0]) for rank in ranks]
    assert sorted(reports[0]["seen"] + reports[1]["seen"]) == list(range(count))
    assert all(report["loss"] < 0.2 for report in reports)


def test_the_manual_holds_after_pip_installs_from_git(clients, deployment, bucket, tmp_path):
    """The repository is a fresh one, since a tarball has none."""
    repository, python = tmp_path / "repository", clients / "bin/python"
    shutil.copytree(ROOT / "tools/python", repository / "tools/python")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init"], ["add", "."], ["commit", "--message", "package"]:
        subprocess.run([*git, *command], check=True)
    url = f"git+file://{repository}#subdirectory=tools/python"
    subprocess.run(
        [python, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", url], check=True
    )

    images = {f"{number}.jpg": b"x" * number for number in range(30)}
    put_all(deployment.s3, bucket, "images/", images)
    environment = child_environment(deployment.node.client_environment(), {"PYTHONPATH": tmp_path / "site"})
    files, training = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/using/python.md").read_text(), re.DOTALL
    )
    for example in files, training, training + "assert dataset.epoch == 2 and 'keys' not in globals()":
        program = example.replace("lake/", f"{bucket}/")
        subprocess.run([python, "-c", program], cwd=tmp_path, env=environment, check=True)
    assert read_tree(tmp_path / "images") == images
