"""Checkpoints that were saved at a chosen time, and runs of tarn that are killed at a chosen request."""

import itertools
import json
import os
import subprocess
import time

from harness.environment import BINARY, child_environment
from harness.gate import DROP
from harness.objects import get, keys
from harness.transfers import read_tree, run, write_tree
from harness.waiting import PATIENCE_S

MINUTE, HOUR, DAY = 60, 3600, 86400


def save(folder, files, age=0):
    """Writes the files as if `age` seconds ago."""
    write_tree(folder, files)
    for name in files if age else ():
        os.utime(folder / name, (time.time() - age,) * 2)
    return folder


def marked(text):
    """The files of a small, finished checkpoint."""
    return {"model": f"model {text}".encode(), "optimizer": f"optimizer {text}".encode(), ".metadata": b"m"}


def latest(node, lake):
    return run(node, "restore", lake, "/nonexistent", "--latest", "--dry-run")["name"]


def restored(node, lake, folder, *flags):
    run(node, "restore", lake, folder, *(flags or ["--latest"]))
    return read_tree(folder)


def objects(s3, bucket, prefix):
    """What any S3 client finds under a checkpoint's prefix, but for the documents that describe it."""
    found = (
        key for key in keys(s3, bucket, Prefix=prefix) if not (".tarn/" in key and key.endswith(".json"))
    )
    return {key.removeprefix(prefix): get(s3, bucket, key) for key in found}


def watch_once(node, folder, lake, *flags, status=0):
    """Returns the result for each checkpoint, and the notes."""
    done = node.tarn("archive", folder, lake, "--watch", "--once", "--json", *flags, check=False)
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')], done.stderr


def run_until(gate, *arguments, kills):
    """Kills tarn at the first request for which `kills(number)` holds. Returns the ended process."""
    command = [BINARY, *map(str, arguments), "--jobs", "1"]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    numbers = itertools.count()

    def judge(_):
        if not kills(next(numbers)):
            return None
        process.kill()
        return DROP

    with gate.lock:
        process = subprocess.Popen(command, env=child_environment(gate.client_environment()), **options)
        gate.judge = judge
    try:
        process.notes = process.communicate(timeout=PATIENCE_S)[1]
    finally:
        process.kill()
        gate.judge = lambda _: None
    return process
