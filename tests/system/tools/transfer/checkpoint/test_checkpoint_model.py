"""A seeded trainer saves, rotates, renames, rolls back and crashes, beside watchers that are killed.

The trainer moves one file operation at a time, also between a watcher's requests. Its clock is simulated, in
the files' times. After every step the latest checkpoint must restore to exactly one finished save, and never
to an earlier save than before.
"""

import io
import os
import random
import shutil
import time
import zipfile
from contextlib import closing
from dataclasses import dataclass, field

import pytest

from harness.checkpoints import DAY, MINUTE, objects, run_until
from harness.gate import Gate
from harness.transfers import read_tree, run, states, uploads, write_tree

pytestmark = pytest.mark.on("node")

STYLES = ["folders", "last", "files", "ranks"]
MARKER, SCRIPT, REPORT = ".metadata", "resume.sh", "eval.json"
USERS_FILE = {"notes.txt": b"mine"}


@dataclass
class Save:
    serial: int
    step: int
    name: str
    files: dict = field(default_factory=dict)


class Trainer:
    """Each action is a generator, which yields after every change to the disk. A crash abandons it."""

    def __init__(self, rng, root, style, is_confirmed):
        self.rng, self.style, self.is_confirmed = rng, style, is_confirmed
        self.disks = [root / f"rank-{rank}" for rank in range(2 if style == "ranks" else 1)]
        self.now, self.step, self.serial = time.time() - 300 * DAY, 0, 0
        self.finished = []
        self.intact = {}  # by name, the finished saves that are whole on the disk
        self.action = iter(())

    def advance(self):
        while next(self.action, "ended") == "ended":
            self.action = self.rng.choice(
                [self.save] * 4 + [self.rotate] * 2 + [self.evaluate, self.rename]
            )()

    def crash(self):
        """It starts again from one of its last saves."""
        self.action = iter(())
        self.step = self.rng.choice([save.step for save in self.finished[-4:]] or [0])
        self.now += 20 * MINUTE

    def lose_disks(self):
        for disk in self.disks:
            shutil.rmtree(disk, ignore_errors=True)
        self.intact = {}
        self.crash()

    def place(self, name, file):
        if self.style == "files":
            return self.disks[0] / name
        return self.disks[-1 if file == "__1_0.distcp" else 0] / name / file

    def write(self, path, content):
        """In two halves."""
        path.parent.mkdir(parents=True, exist_ok=True)
        for part in (content[: len(content) // 2], content)[path.name in (MARKER, REPORT) :]:
            path.write_bytes(part)
            path.chmod(0o755 if path.name == SCRIPT else 0o644)
            self.now += 0.5
            os.utime(path, (self.now, self.now))
            yield

    def content_for(self, save):
        def weights():
            content = io.BytesIO()
            with zipfile.ZipFile(content, "w") as archive:
                archive.writestr(zipfile.ZipInfo("data.pkl"), self.rng.randbytes(self.rng.choice([9, 9, 99])))
            return content.getvalue()

        if self.style == "files":
            return {save.name: weights()}
        shards = ["__0_0.distcp", "__1_0.distcp", "__0_1.distcp"][: self.rng.choice([2, 3])]
        script = b"#!/bin/sh\n# %d" % self.rng.choice([0, save.serial])
        return {shard: weights() for shard in shards} | {SCRIPT: script, MARKER: " ".join(shards).encode()}

    def save(self):
        self.serial, self.step = self.serial + 1, self.step + 100
        self.now += self.rng.choice([20, 10 * MINUTE])
        name = {"last": "last", "files": f"model-{self.step}.pt"}.get(self.style, f"step-{self.step}")
        save = Save(self.serial, self.step, name)
        save.files = self.content_for(save)
        self.intact.pop(name, None)
        # Times that are set back hide from the file system that a file was overwritten. So only the lake
        # can tell that an old marker is stale.
        if self.style != "files" and not (self.is_confirmed(name) and self.rng.random() < 0.7):
            yield from self.remove(name)
        target = f"tmp-{name}" if self.style == "folders" and self.rng.random() < 0.3 else name
        if target != name:
            yield from self.remove(target)
        for file in ("__0_1.distcp", REPORT) if self.style != "files" else ():
            if file not in save.files:
                self.place(target, file).unlink(missing_ok=True)
        for file, content in save.files.items():
            for _ in self.write(self.place(target, file), content):
                if target == name and (file, content) == (
                    list(save.files)[-1],
                    self.place(name, file).read_bytes(),
                ):
                    self.finish(save)
                yield
        if target != name:
            yield from self.remove(name)
            (self.disks[0] / target).rename(self.disks[0] / name)
            self.finish(save)
            yield

    def finish(self, save):
        self.finished.append(save)
        self.intact[save.name] = save

    def remove(self, name):
        self.intact.pop(name, None)
        if self.style == "files":
            self.place(name, name).unlink(missing_ok=True)
            yield
            return
        paths = sorted(path for disk in self.disks for path in (disk / name).glob("*"))
        self.rng.shuffle(paths)
        # Nothing but the lake can tell that the script is missing.
        if not self.is_confirmed(name, self.finished):
            paths.sort(
                key=lambda path: path.name != MARKER and path.parts[-3] == "rank-0" and path.name == SCRIPT
            )
            paths.sort(key=lambda path: path.parts[-3])
        for path in paths:
            path.unlink()
            yield
        for disk in self.disks:
            shutil.rmtree(disk / name, ignore_errors=True)

    def rotate(self):
        limit = self.rng.choice([1, 2, 3])
        while len(self.intact) > limit:
            yield from self.remove(min(self.intact.values(), key=lambda save: save.serial).name)

    def evaluate(self):
        if self.intact and self.style != "files":
            yield from self.write(
                self.place(self.rng.choice(sorted(self.intact)), REPORT), b"[%d]" % self.now
            )

    def rename(self):
        """As a person does, to keep a checkpoint from the rotation."""
        if self.intact and self.style == "folders":
            save = self.intact.pop(self.rng.choice(sorted(self.intact)))
            name = f"kept-{self.rng.randbytes(8).hex().translate(str.maketrans('0123456789', 'ghijklmnop'))}"
            (self.disks[0] / save.name).rename(self.disks[0] / name)
            self.intact[name] = Save(save.serial, save.step, name, save.files)
            yield


class Model:
    def __init__(self, rng, node, gate, lake, root, style):
        self.rng, self.node, self.gate, self.lake = rng, node, gate, lake
        self.trainer = Trainer(rng, root, style, self.is_confirmed)
        self.keep, self.out = rng.choice([1, 1, 2]), write_tree(root / "out", USERS_FILE)
        self.latest, self.latest_name, self.pinned = None, None, None

    def is_confirmed(self, name, saves=None):
        """Whether it is the latest in the lake, and none of `saves` has had its name since."""
        later = (save for save in saves or () if save.name == name and save.serial > self.latest.serial)
        return name == self.latest_name and not any(later)

    def watch(self, rank, kills=lambda _: False):
        disks = self.trainer.disks
        flags = ("--watch", "--once", "--keep", self.keep, "--rank", rank, "--world", len(disks))
        flags += ("--interval", "1ms")  # Ranks take turns here, so waiting for rank 0 is in vain.
        process = run_until(self.gate, "archive", disks[rank], self.lake, *flags, kills=kills)
        print(f"rank {rank} ended with {process.returncode}:\n{process.notes}")
        return process.returncode

    def watch_beside_trainer(self):
        last = self.rng.choice([self.rng.randrange(30), self.rng.randrange(90), -1])
        pace = self.rng.choice([0, 0.05, 0.5])

        def kills(number):
            if self.rng.random() < pace:
                self.trainer.advance()
            return number == last

        assert self.watch(self.rng.randrange(len(self.trainer.disks)), kills) in (0, 1, -9, 6)

    def catch_up(self):
        """With nothing in their way, the watchers must ship the last save."""
        for rank in [*range(len(self.trainer.disks))] * len(self.trainer.disks):
            assert self.watch(rank) == 0
        self.check()
        for save in self.trainer.intact.values():
            assert self.latest and self.latest.serial >= save.serial, save.name

    def train(self):
        for _ in range(self.rng.randrange(1, 25)):
            self.trainer.advance()

    def pin(self):
        if self.pinned:
            run(self.node, "archive", self.lake, "--unpin", self.pinned[0])
            self.pinned = None
        elif self.latest and self.latest_name.startswith("kept-"):
            run(self.node, "archive", self.lake, "--pin", self.latest_name)
            self.pinned = (self.latest_name, self.latest)

    def restore(self, *flags):
        """Returns the name, and the finished save that the folder now holds."""
        result = run(self.node, "restore", self.lake, self.out, *flags)
        assert not result.get("damaged")
        if result["name"] is None:
            return None, None
        found = read_tree(self.out)
        found.pop(REPORT, None)
        saves = [save for save in self.trainer.finished if save.files | USERS_FILE == found]
        assert saves, f"{result['name']} is no finished save: {sorted(found)}"
        assert [name for name in found if (self.out / name).stat().st_mode & 0o100] == [SCRIPT] * (
            SCRIPT in found
        )
        return result["name"], saves[0]

    def check(self):
        name, save = self.restore("--latest", "--allow-none")
        assert not self.latest or (save and save.serial >= self.latest.serial), (name, self.latest_name)
        self.latest_name, self.latest = name, save
        if self.pinned:
            assert self.restore("--name", self.pinned[0]) == self.pinned

    def step(self):
        trainer = self.trainer
        steps = (
            [self.train] * 8 + [self.watch_beside_trainer] * 10 + [self.catch_up, trainer.crash, self.pin] * 2
        )
        step = self.rng.choice([*steps, trainer.lose_disks])
        print(f"{step.__name__}, with {sorted(trainer.intact)} on the disk and {self.latest_name} the latest")
        step()
        self.check()


def drive(node, s3, bucket, root, style, seed, steps):
    print(f"{style}: seed {seed}")
    with closing(Gate(node)) as gate:
        model = Model(random.Random(seed), node, gate, f"s3://{bucket}", root, style)
        for _ in range(steps):
            model.step()
        model.trainer.crash()
        model.trainer.step = 100 * (model.trainer.serial + 1)
        list(model.trainer.save())
        model.catch_up()
    # Once a save is beyond all others, no conflict holds up the pruning.
    confirmed = [name for name, state in states(node, model.lake).items() if state == "confirmed"]
    assert model.latest is model.trainer.finished[-1] and not uploads(s3, bucket)
    assert len(confirmed) <= model.keep + bool(model.pinned)
    assert objects(s3, bucket, f"{model.latest_name}/") == model.latest.files


@pytest.mark.parametrize("style", STYLES)
def test_the_latest_checkpoint_always_restores(node, s3, bucket, tmp_path, rng, style):
    drive(node, s3, bucket, tmp_path, style, rng.getrandbits(32), steps=30)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("style", STYLES)
def test_the_latest_checkpoint_always_restores_in_long_runs(node, s3, bucket, tmp_path, style, seed):
    drive(node, s3, bucket, tmp_path, style, seed, steps=150)
