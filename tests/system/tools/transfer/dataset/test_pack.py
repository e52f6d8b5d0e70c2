"""tarn pack."""

import json

import pytest

from harness.objects import MIB, get, keys, payload, put
from harness.transfers import (
    SLOWLY,
    put_all,
    run,
    run_python,
    running,
    unpack,
    uploads,
    write_tree,
)

pytestmark = [pytest.mark.on("node"), pytest.mark.sanitized]

BIG = payload(40 * MIB)


def test_pack_keeps_samples_together_in_a_seeded_order(node, s3, bucket, tmp_path):
    stems = ["a", "a-b", "d.x/é", "n" * 96, "n" * 97, "l" * 200, *map(str, range(10))]
    files = {f"{stem}.{kind}": payload(700, stem + kind) for stem in stems for kind in ["cls", "seg.png"]}
    put_all(s3, bucket, "src/", files)
    run(node, "pack", write_tree(tmp_path, files), f"s3://{bucket}/x", "--shard-size", "4k")
    for source, prefix in [(tmp_path, "x"), (f"s3://{bucket}/src", "y")]:
        assert (
            run(node, "pack", source, f"s3://{bucket}/{prefix}", "--shard-size", "16k", "--seed", 7)[
                "samples"
            ]
            == 16
        )
    shards = unpack(s3, bucket, "x")
    names = [name for shard in shards for name in shard]
    assert shards == unpack(s3, bucket, "y") and names != sorted(names)
    assert {name: content for shard in shards for name, content in shard.items()} == files
    assert [name.removesuffix("cls") + "seg.png" for name in names[::2]] == names[1::2]
    assert (
        all(len(shard) % 2 == 0 for shard in shards) and len(keys(s3, bucket, Prefix="x/")) == len(shards) + 2
    )
    last = json.loads(get(s3, bucket, "x/index.members.jsonl").splitlines()[-1])
    assert get(s3, bucket, f"x/{last['shard']}")[last["offset"] :][: last["size"]] == files[last["path"]]


def test_pack_resumes(node, s3, bucket, tmp_path):
    files = {"a.bin": b"a", "b.bin": BIG}
    pack = ("pack", write_tree(tmp_path, files), f"s3://{bucket}/p", "--shard-size", "1M")
    with running(node, *pack, *SLOWLY, until=lambda: uploads(s3, bucket)):
        pass
    assert keys(s3, bucket) == ["p/shard-000000.tar"]
    assert (run(node, *pack)["unchanged"], uploads(s3, bucket)) == (1, [])
    assert unpack(s3, bucket, "p") == [{"a.bin": b"a"}, {"b.bin": BIG}]


@pytest.mark.parametrize("name", ["shard-000000.tar", "index.json", "index.members.jsonl"])
def test_pack_replaces_nothing_that_it_did_not_write(node, s3, bucket, tmp_path, name):
    put(s3, bucket, name, b"mine")
    assert (
        name in run(node, "pack", write_tree(tmp_path, {"a.bin": b"a"}), f"s3://{bucket}", status=1)["error"]
    )
    assert (keys(s3, bucket), get(s3, bucket, name)) == ([name], b"mine")


def test_pack_withdraws_both_indexes_while_shards_change(node, s3, bucket, tmp_path):
    pack = ("pack", write_tree(tmp_path, {"a.bin": b"a"}), f"s3://{bucket}")
    run(node, *pack)
    write_tree(tmp_path, {"0.bin": BIG})
    with running(node, *pack, "--bandwidth", "64k", until=lambda: uploads(s3, bucket)):
        assert keys(s3, bucket) == ["shard-000000.tar"]


@pytest.mark.clients
def test_webdataset_reads_what_pack_wrote(node, bucket, tmp_path, clients):
    files = {f"d/{n}.{kind}": f"{kind}{n}".encode() for n in range(50) for kind in ["txt", "x.bin"]}
    node.tarn("pack", write_tree(tmp_path / "s", files), f"s3://{bucket}", "--shard-size", "32k", "--shuffle")
    node.tarn("stage", f"s3://{bucket}", tmp_path / "w", "--include", "*.tar")
    program = """import sys, webdataset
samples = webdataset.WebDataset(sys.argv[1:], shardshuffle=False)
found = [(s['__key__'], s['txt'], s['x.bin']) for s in samples]
assert sorted(found) == sorted((f'd/{n}', b'txt%d' % n, b'x.bin%d' % n) for n in range(50))"""
    run_python(clients, program, *(tmp_path / "w").glob("*.tar"))
