"""The examples of docs/using/clients.md, taken from that page and run with the real clients."""

import io
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from harness.environment import ROOT, child_environment
from harness.objects import MIB, get, head, keys, payload, put
from harness.waiting import PATIENCE_S, race
from harness.workloads import read_tree

pytestmark = [pytest.mark.clients, pytest.mark.heavy]

# Large enough for each client to use parts; rclone is told to, in its test.
FILES = {
    "model/weights.bin": payload(56 * MIB + 1),
    "model/a b+c ü.json": b"{}",
    "empty": b"",
    **{f"samples/{number}.txt": payload(100 + number) for number in range(20)},
}


class User:
    """Someone with an empty home folder, the documented variables and the page."""

    def __init__(self, clients, home, node, bucket):
        self.home, self.node, self.bucket = home, node, bucket
        self.variables = {
            "PATH": f"{clients / 'bin'}:{os.defpath}",
            "HOME": home,
            "XDG_CONFIG_HOME": None,
            "AWS_CONFIG_FILE": None,
            "GLOO_SOCKET_IFNAME": "lo",
            "LANG": "C.UTF-8",
        }

    def example(self, heading):
        page = (ROOT / "docs/using/clients.md").read_text()
        section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
        (code,) = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
        return re.sub(r"\blake\b", self.bucket, code)

    def run(self, *command, node=None):
        result = subprocess.run(
            command,
            cwd=self.home,
            env=child_environment((node or self.node).client_environment(), self.variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
        )
        assert result.returncode == 0, f"{command}:\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def shell(self, script):
        return self.run("bash", "-euc", script)

    def script(self, heading, more):
        path = self.home / "job.py"
        path.write_text(self.example(heading) + more)
        return path


@pytest.fixture
def user(clients, tmp_path, node, bucket):
    return User(clients, tmp_path, node, bucket)


def round_trip(user, deployment, heading):
    """Runs an example that copies data/ to the bucket and back to restored/."""
    for name, body in FILES.items():
        path = user.home / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body)
    user.shell(user.example(heading))

    other = deployment.nodes[-1].s3
    assert keys(other, user.bucket) == sorted(f"data/{name}" for name in FILES)
    assert get(other, user.bucket, "data/model/weights.bin") == FILES["model/weights.bin"]
    assert "-" in head(other, user.bucket, "data/model/weights.bin")["ETag"]
    assert read_tree(user.home / "restored") == FILES


def mirror_changes(user, heading):
    (user.home / "data/samples/1.txt").unlink()
    (user.home / "data/samples/2.txt").write_bytes(b"changed")
    shutil.rmtree(user.home / "restored")
    user.shell(user.example(heading))
    assert read_tree(user.home / "restored") == read_tree(user.home / "data")


def test_aws_cli_v2(user, deployment, s3, bucket):
    assert user.shell("aws --version").startswith("aws-cli/2.")
    round_trip(user, deployment, "aws-cli")
    assert user.shell(f"aws s3 sync data s3://{bucket}/data") == ""

    user.shell(f"aws s3 cp s3://{bucket}/data/model/weights.bin s3://{bucket}/copy")
    source, copy = (
        head(s3, bucket, key, ChecksumMode="ENABLED") for key in ("data/model/weights.bin", "copy")
    )
    assert "-" in copy["ETag"] and copy["ChecksumCRC64NVME"] == source["ChecksumCRC64NVME"]


def test_aws_cli_v2_with_crt(user, deployment, bucket):
    round_trip(user, deployment, "aws-cli with CRT")
    log = user.shell(f'aws --debug --endpoint-url "$AWS_ENDPOINT_URL" s3 cp data/empty s3://{bucket}/ 2>&1')
    assert "s3transfer.crt" in log or "CRTTransfer" in log


def test_s5cmd(user, deployment, s3, bucket):
    round_trip(user, deployment, "s5cmd")
    user.shell(f"S3_ENDPOINT_URL=$AWS_ENDPOINT_URL s5cmd rm 's3://{bucket}/data/*'")
    assert keys(s3, bucket) == []


def test_rclone(user, deployment):
    user.variables["RCLONE_S3_UPLOAD_CUTOFF"] = "16M"
    round_trip(user, deployment, "rclone")
    mirror_changes(user, "rclone")


def test_mc(user, deployment):
    round_trip(user, deployment, "mc")
    mirror_changes(user, "mc")


def test_s3cmd(user, deployment, s3, bucket):
    round_trip(user, deployment, "s3cmd")
    user.shell(f"s3cmd cp s3://{bucket}/data/samples/0.txt s3://{bucket}/copy; s3cmd info s3://{bucket}/copy")
    assert get(s3, bucket, "copy") == FILES["samples/0.txt"]


def test_s3fs(user, s3, bucket):
    more = f"""
try:
    with fs.open("{bucket}/run/log", "xb") as file:
        file.write(b"again")
except FileExistsError:
    print("exists")
"""
    assert user.run("python", user.script("s3fs", more)) == "exists\n"
    assert get(s3, bucket, "run/log") == b"started\nstep 1\n"


def shard_of(samples):
    shard = io.BytesIO()
    with tarfile.open(fileobj=shard, mode="w") as tar:
        for name, body in samples.items():
            member = tarfile.TarInfo(f"{name}.bin")
            member.size = len(body)
            tar.addfile(member, io.BytesIO(body))
    return shard.getvalue()


def test_webdataset_in_a_data_loader_with_workers(user, s3, bucket):
    expected = []
    for shard in range(8):
        samples = {f"{shard}-{number}": payload(20_000, f"{shard}-{number}") for number in range(25)}
        put(s3, bucket, f"shards/{shard:04}.tar", shard_of(samples))
        expected += [f"{name} {body.hex()}" for name, body in samples.items()]
    more = """
s3fs.S3FileSystem().ls("")  # The parent has a file system of its own when the workers fork.
for sample in loader:
    print(sample["__key__"], sample["bin"].hex())
"""
    assert sorted(user.run("python", user.script("WebDataset", more)).splitlines()) == sorted(expected)


def test_torch_saves_and_loads_a_distributed_checkpoint(user, deployment, s3, bucket):
    more = """
import os, sys, torch

def new_model(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4)))

meeting = f"file://{os.getcwd()}/ranks"
torch.distributed.init_process_group("gloo", meeting, rank=int(sys.argv[1]), world_size=2)
saved, loaded = new_model(1), new_model(2)
save(saved, 100)
load(loaded, 100)
print(all(map(torch.equal, saved.parameters(), loaded.parameters())))
torch.distributed.destroy_process_group()
"""
    script = user.script("torch.distributed.checkpoint", more)
    results = race(lambda rank: user.run("python", script, str(rank), node=deployment.nodes[-rank]), 2)
    assert results == ["True\n"] * 2
    names = [".metadata", "__0_0.distcp", "__1_0.distcp"]
    assert keys(s3, bucket) == [f"checkpoints/100/{name}" for name in names]


def test_delta_rs_loses_no_commit_of_concurrent_writers(user, deployment):
    more = """
import os, sys, time
import pyarrow

if sys.argv[1] == "read":
    rows = pyarrow.table(QueryBuilder().register("t", table()).execute("select id from t").read_all())
    print(table().version(), sorted(rows["id"].to_pylist()))
elif sys.argv[1] == "create":
    append(pyarrow.table({"id": [0]}))
else:
    open(f"ready-{sys.argv[1]}", "w").close()
    while sum(name.startswith("ready-") for name in os.listdir()) < 4:
        time.sleep(0.01)
    for turn in range(3):
        append(pyarrow.table({"id": [1 + 3 * int(sys.argv[1]) + turn]}))
"""
    script = user.script("delta-rs", "from deltalake import QueryBuilder\n" + more)
    nodes = deployment.nodes
    user.run("python", script, "create")
    race(lambda writer: user.run("python", script, str(writer), node=nodes[writer % len(nodes)]), 4)
    assert user.run("python", script, "read") == f"12 {list(range(13))}\n"
