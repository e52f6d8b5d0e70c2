"""Batched reads of the files in a pack's shards."""

import json

import pytest

from harness.batches import ask_batch, entries_of, read_batch
from harness.objects import get, payload, put
from harness.transfers import run, write_tree
from harness.users import User, set_policy, statement
from harness.wire import refusal

pytestmark = pytest.mark.sanitized

INDEX = "pack/index.members.jsonl"
SHARD = "pack/shard-000000.tar"
INVALID = (400, "InvalidRequest")


def pack(node, bucket, folder, files, *flags):
    """Returns each file's item."""
    write_tree(folder, files)
    run(node, "pack", folder, f"s3://{bucket}/pack", *flags)
    lines = map(json.loads, get(node.s3, bucket, INDEX).splitlines())
    return {line["path"]: {"key": f"pack/{line['shard']}", "member": line["path"]} for line in lines}


def test_members_are_found_in_an_index_of_many_shards(node, s3, bucket, tmp_path, rng):
    files = {f"{'é' * (number % 70)}x/{number}.bin": payload(number % 900, number) for number in range(1500)}
    files |= {"n" * 96 + ".bin": b"fills the field", "large.bin": payload(5_000_000)}
    items = pack(node, bucket, tmp_path, files, "--shard-size", "300K", "--shuffle")
    assert len(get(s3, bucket, INDEX)) > 200_000, "it takes bisection"
    paths = rng.sample(list(files), len(files))

    entries = entries_of(ask_batch(node, bucket, [items[path] for path in paths]))
    assert entries == [(f"{items[path]['key']}/{path}", files[path]) for path in paths]
    ranges = [items[path] | {"offset": -20, "length": 500} for path in paths]
    assert read_batch(node, bucket, ranges) == [files[path][-20:] for path in paths]

    elsewhere = next(item for item in items.values() if item["key"] != SHARD) | {"key": SHARD}
    reply = ask_batch(node, bucket, [elsewhere])
    assert (refusal(reply), reply.texts("Member")) == ((404, "NoSuchKey"), [elsewhere["member"]])


def test_an_outdated_index_never_gives_other_bytes(node, s3, bucket, tmp_path):
    items = pack(node, bucket, tmp_path / "1", {"a.bin": b"1111", "b.bin": b"2222"})
    old_index = get(s3, bucket, INDEX)
    assert read_batch(node, bucket, items.values()) == [b"1111", b"2222"]
    pack(node, bucket, tmp_path / "2", {"b.bin": b"3333", "c.bin": b"4444"})
    assert read_batch(node, bucket, [items["b.bin"]]) == [b"3333"]

    put(s3, bucket, INDEX, old_index)
    for item in items.values():
        reply = ask_batch(node, bucket, [item])
        assert (refusal(reply), reply.texts("Key")) == (INVALID, [SHARD])

    beyond = {"path": "a.bin", "shard": "shard-000000.tar", "offset": 2**63 - 1, "size": 2**63 - 1}
    for index in (
        b"\0" * 100_000,
        b"{}\n",
        json.dumps(beyond),
        json.dumps(beyond | {"offset": 0, "size": 1}),
    ):
        put(s3, bucket, INDEX, index)
        assert read_batch(node, bucket, [items["a.bin"]], on_error="entry") == [INVALID]
    s3.delete_object(Bucket=bucket, Key=INDEX)
    assert "no index.members.jsonl" in ask_batch(node, bucket, [items["a.bin"]]).texts("Message")[0]


def test_a_member_takes_the_right_to_its_shard_and_to_the_index(node, s3, bucket, tmp_path):
    items = list(pack(node, bucket, tmp_path, {"a.bin": b"a"}).values())
    user = User(node)
    assert read_batch(node, bucket, items) == [b"a"]
    for keys, wanted in (([SHARD], 403), ([INDEX], 403), ([SHARD, INDEX], 200)):
        set_policy(s3, bucket, statement("Allow", user, "s3:GetObject", *(f"{bucket}/{key}" for key in keys)))
        assert ask_batch(node, bucket, items, user.signer()).status == wanted
