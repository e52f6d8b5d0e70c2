"""A staged pack is one whole version, and a pack holds what its sources held."""

import json
import signal

import pytest

from harness.objects import MIB, get, keys, payload, put
from harness.plain_store import PlainStore
from harness.transfers import SLOWLY, has_partial_bytes, read_tree, run, running, unpack, uploads, write_tree
from harness.waiting import PATIENCE_S

pytestmark = pytest.mark.on("node")


class Lake:
    def __init__(self, node, s3, bucket, folder):
        self.node, self.s3, self.bucket, self.folder = node, s3, bucket, folder
        self.staged = folder / "staged"

    def packing(self, version, count=3, size=1000, prefix="p"):
        files = {f"{i}.bin": payload(size, f"{version}{i}") for i in range(count)}
        source = write_tree(self.folder / version, files)
        return "pack", source, f"s3://{self.bucket}/{prefix}", "--shard-size", "1k"

    def pack(self, version, prefix="p", **options):
        run(self.node, *self.packing(version, prefix=prefix, **options))
        return self.objects(prefix)

    def objects(self, prefix="p"):
        names = keys(self.s3, self.bucket, Prefix=f"{prefix}/")
        return {name.removeprefix(f"{prefix}/"): get(self.s3, self.bucket, name) for name in names}

    def staging(self, prefix="p"):
        return "stage", f"s3://{self.bucket}/{prefix}", self.staged

    def stage(self, *flags, prefix="p"):
        return run(self.node, *self.staging(prefix), *flags)

    def refusal(self, *flags, prefix="p"):
        result = self.node.tarn(*self.staging(prefix), *flags, check=False)
        assert result.returncode == 1
        return result.stderr

    def make_index_as_released(self):
        index = json.loads(get(self.s3, self.bucket, "p/index.json"))
        index.pop("members_object", None)
        for shard in index["shards"]:
            shard.pop("crc64nvme", None)
        put(self.s3, self.bucket, "p/index.json", json.dumps(index).encode())


@pytest.fixture
def lake(node, s3, bucket, tmp_path):
    return Lake(node, s3, bucket, tmp_path)


@pytest.mark.parametrize("flags", [(), ("--include", "*.tar", "--rank", 0, "--world", 3)])
@pytest.mark.parametrize(
    ("name", "body"),
    [("shard-000001.tar", None), ("shard-000001.tar", b"short"), ("index.json", None), ("index.json", b"{")],
)
def test_a_pack_that_is_not_whole_is_refused_and_the_staged_one_stays(lake, s3, bucket, flags, name, body):
    old = lake.pack("old")
    lake.stage()
    lake.pack("new")
    if body:
        put(s3, bucket, f"p/{name}", body)
    else:
        s3.delete_object(Bucket=bucket, Key=f"p/{name}")
    assert f"is not whole: '{name}'" in lake.refusal(*flags)
    assert read_tree(lake.staged) == old


def test_packs_below_the_prefix_are_checked_as_far_as_they_are_selected(lake, s3, bucket):
    lake.pack("a", prefix="p/train")
    lake.pack("b", prefix="p/val", count=1)
    s3.delete_object(Bucket=bucket, Key="p/val/shard-000000.tar")
    assert "p/val/ is not whole" in lake.refusal("--include", "*.tar")
    assert lake.stage("--include", "train/*")["staged"] == 5
    s3.delete_object(Bucket=bucket, Key="p/val/index.json")
    assert lake.stage("--exclude", "val/*")["unchanged"] == 5


def test_shards_of_other_tools_need_no_index(lake, s3, bucket):
    put(s3, bucket, "p/shard-000001.tar", b"theirs")
    assert lake.stage()["staged"] == 1
    put(s3, bucket, "p/index.json", b'{"shards": []}')
    assert lake.stage()["staged"] == 1


def test_a_shard_that_the_index_does_not_list_is_left_out(lake, s3, bucket):
    whole = lake.pack("a")
    put(s3, bucket, "p/shard-000003.tar", b"left over")
    assert "index does not list it" in lake.refusal()
    assert read_tree(lake.staged) == whole


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("algorithm", ["CRC64NVME", "SHA256"])
def test_a_copy_with_other_etags_is_judged_by_its_bytes(lake, s3, bucket, is_released, algorithm):
    lake.pack("a", count=2, size=9 * MIB)
    if is_released:
        lake.make_index_as_released()
    whole = lake.objects()
    assert lake.stage()["staged"] == 4

    def copy(name, body):
        checksum = {"ChecksumAlgorithm": algorithm}
        if algorithm == "SHA256":
            s3.put_object(Bucket=bucket, Key=f"copy/{name}", Body=body, **checksum)
        else:
            s3.put_object(Bucket=bucket, Key="scratch", Body=body)
            s3.copy_object(Bucket=bucket, Key=f"copy/{name}", CopySource=f"{bucket}/scratch", **checksum)

    for name, body in whole.items():
        copy(name, body)
    lake.stage(prefix="copy")
    assert lake.stage(prefix="copy")["unchanged"] == 4 and read_tree(lake.staged) == whole
    copy("shard-000001.tar", whole["shard-000000.tar"])
    assert "index describes" in lake.refusal(prefix="copy")
    assert read_tree(lake.staged).items() <= whole.items()


def test_a_pack_that_was_killed_is_not_staged(lake, node, s3, bucket):
    lake.pack("old", count=2, size=9 * MIB)
    before = lake.objects()["shard-000000.tar"]
    again = lake.packing("new", count=2, size=9 * MIB)

    def is_half_done():
        return [upload["Key"] for upload in uploads(s3, bucket)] == ["p/shard-000001.tar"]

    with running(node, *again, *SLOWLY, until=is_half_done):
        pass
    assert lake.objects()["shard-000000.tar"] != before
    assert "'index.json' is missing" in lake.refusal() and not read_tree(lake.staged)
    run(node, *again)
    lake.stage()
    assert read_tree(lake.staged) == lake.objects()


@pytest.mark.parametrize("prefix", ["p", "other"])
def test_no_shard_of_an_older_pack_outlasts_the_first_of_a_newer(lake, node, prefix):
    lake.pack("old", count=4)
    lake.stage()
    (lake.staged / "notes.txt").write_bytes(b"mine")
    new = lake.pack("new", count=2, size=9 * MIB, prefix=prefix) | {"notes.txt": b"mine"}

    def has_begun():
        return any(path.stat().st_size > MIB for path in lake.staged.glob("shard-000000.tar"))

    with running(
        node,
        *lake.staging(prefix),
        *SLOWLY,
        until=lambda: has_partial_bytes(lake.staged, MIB) and has_begun(),
    ):
        pass
    assert read_tree(lake.staged).items() < new.items()
    lake.stage(prefix=prefix)
    assert read_tree(lake.staged) == new


@pytest.mark.parametrize("has_company", [False, True])
def test_a_pack_that_is_replaced_during_a_stage_arrives_as_one_version(lake, node, has_company):
    lake.pack("old", count=3, size=6 * MIB)
    with running(node, *lake.staging(), *SLOWLY, until=(lake.staged / "shard-000000.tar").exists) as first:
        first.send_signal(signal.SIGSTOP)
        new = lake.pack("new", count=1)
        if has_company:
            with running(node, *lake.staging(), until=lambda: True) as second:
                first.send_signal(signal.SIGCONT)
                assert second.wait(PATIENCE_S) == 0
        first.send_signal(signal.SIGCONT)
        assert first.wait(PATIENCE_S) == 0
    assert read_tree(lake.staged) == new


@pytest.mark.parametrize("size", [MIB, 20 * MIB])
def test_pack_verifies_sources_of_any_size(node, s3, bucket, size):
    files = {"a.txt": b"a", "large.bin": payload(size)}
    for name, body in files.items():
        put(s3, bucket, f"source/{name}", body)
    pack = ("pack", f"s3://{bucket}/source", f"s3://{bucket}/p")
    store = PlainStore(node, refuses_checksums=False)
    try:
        store.damages = "large.bin"
        assert "do not match its checksum" in store.tarn(*pack, check=False).stderr
        assert keys(s3, bucket, Prefix="p/") == [] and not uploads(s3, bucket)
        store.damages = None
        assert store.tarn(*pack).stderr.count("no checksum") == 0
    finally:
        store.close()
    s3.copy_object(
        Bucket=bucket,
        Key="source/large.bin",
        CopySource=f"{bucket}/source/large.bin",
        ChecksumAlgorithm="CRC64NVME",
        MetadataDirective="REPLACE",
    )
    assert "no checksum" not in node.tarn(*pack[:2], f"s3://{bucket}/q").stderr
    assert unpack(s3, bucket, "p") == unpack(s3, bucket, "q") == [files]
