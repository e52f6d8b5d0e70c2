"""Running stage, archive, restore and pack, and catching them midway."""

import contextlib
import io
import json
import os
import subprocess
import tarfile

from harness.environment import BINARY, child_environment
from harness.objects import get, put
from harness.waiting import PATIENCE_S, in_parallel, wait_until

# One request at a time, slowly enough that a test can step in.
SLOWLY = ("--jobs", "1", "--bandwidth", "12M")


def run(node, *arguments, status=0, env=None):
    result = node.tarn(*arguments, "--json", env=env, check=False)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


@contextlib.contextmanager
def running(node, *arguments, until, env=None):
    """Yields the process once `until()` holds, and kills it afterwards."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [BINARY, *map(str, arguments)]
    environment = child_environment(node.client_environment(), env)
    with subprocess.Popen(command, env=environment, **options) as process:
        try:
            wait_until(lambda: process.poll() is not None or until(), "the command is under way")
            assert process.poll() is None, process.communicate()
            yield process
        finally:
            process.kill()


def run_python(clients, program, *arguments):
    subprocess.run([clients / "bin/python", "-c", program, *arguments], check=True, timeout=4 * PATIENCE_S)


def put_all(s3, bucket, prefix, files):
    in_parallel(lambda name: put(s3, bucket, prefix + name, files[name]), files)


def states(node, *arguments):
    return {row["name"]: row["state"] for row in run(node, "archive", "--list", *arguments)["checkpoints"]}


def unpack(s3, bucket, prefix):
    shards = json.loads(get(s3, bucket, f"{prefix}/index.json"))["shards"]
    tars = [
        tarfile.TarFile(fileobj=io.BytesIO(get(s3, bucket, f"{prefix}/{shard['name']}"))) for shard in shards
    ]
    return [{member.name: tar.extractfile(member).read() for member in tar} for tar in tars]


def write_tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_tree(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path): (folder / path).read_bytes() for path in paths if path.parts[0] != ".tarn"}


def has_partial_bytes(folder, count):
    """Whether a download of random bytes has come that far. Its size and blocks do not tell."""
    for path in folder.glob(".tarn/*/*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), path.open("rb", buffering=0) as file:
            if any(os.pread(file.fileno(), 16, count)):
                return True
    return False


def uploads(s3, bucket):
    return s3.list_multipart_uploads(Bucket=bucket).get("Uploads", [])


def has_parts(s3, bucket):
    return any(
        s3.list_parts(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"]).get("Parts")
        for upload in uploads(s3, bucket)
    )
