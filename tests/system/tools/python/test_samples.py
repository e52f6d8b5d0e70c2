"""The samples of a prefix and of a pack, and the order of an epoch."""

import pytest

from harness.objects import payload, put
from harness.tarnfs import options_for
from harness.transfers import put_all, write_tree
from tarnfs import Samples
from tarnfs.order import Shuffle


def pack(node, bucket, folder, files, *flags):
    write_tree(folder, files)
    node.tarn("pack", folder, f"s3://{bucket}/pack", "--shard-size", "64K", *flags)


def test_a_prefix_has_a_sample_for_each_object(deployment, s3, bucket, rng):
    files = {f"{number % 7}/{number} +%ü": payload(number % 50, number) for number in range(1100)}
    put_all(s3, bucket, "a b/", files | {"index.json": b"{}", "shard-000000.tar": b"foreign", "folder/": b""})
    put(s3, bucket, "a bc/outside")
    files |= {"index.json": b"{}", "shard-000000.tar": b"foreign"}
    samples = Samples(f"tarn://{bucket}/a b", **options_for(*deployment.nodes))
    numbers = rng.sample(range(len(files)), len(files))
    assert list(samples.read(numbers)) == [sorted(files.items())[number] for number in numbers]

    s3.delete_object(Bucket=bucket, Key="a b/index.json")
    with pytest.raises(FileNotFoundError, match="index.json"):
        list(samples.read(numbers))
    assert Samples(f"s3://{bucket}/a b/", **options_for(deployment.node)).fingerprint != samples.fingerprint
    with pytest.raises(FileNotFoundError, match="no samples"):
        Samples(f"tarn://{bucket}/typo", **options_for(deployment.node))


def test_a_pack_has_the_samples_that_were_packed(node, s3, bucket, tmp_path):
    wanted = {
        f"v1.0/{'é' * (number % 70)}{number}": {"jpg": payload(3000, number), "seg.png": b"", "cls": b"7"}
        for number in range(200)
    }
    files = {f"{key}.{kind}": content for key, sample in wanted.items() for kind, content in sample.items()}
    pack(node, bucket, tmp_path, files | {"README": b"no sample", "v1.0/.hidden": b"none"}, "--seed", "3")
    samples = Samples(f"tarn://{bucket}/pack/", **options_for(node))
    assert len(samples) == len(wanted)
    assert dict(samples.read(range(len(samples)))) == wanted

    pack(node, bucket, tmp_path, {"v1.0/0.cls": b"8" * 600}, "--seed", "4")
    with pytest.raises(OSError, match="PreconditionFailed"):
        list(samples.read(range(len(samples))))
    s3.delete_object(Bucket=bucket, Key="pack/index.json")
    with pytest.raises(FileNotFoundError, match="has not finished"):
        Samples(f"tarn://{bucket}/pack", **options_for(node))


def order(count, seed=0, epoch=0):
    shuffle = Shuffle(count, seed, epoch)
    return [shuffle[position] for position in range(count)]


def test_a_shuffle_is_a_permutation_that_mixes_and_never_changes():
    for count in [1, 2, 3, 255, 256, 257, 5000]:
        assert sorted(order(count)) == list(range(count))
    assert len({tuple(order(50, seed, epoch)) for seed in range(9) for epoch in range(9)}) == 81
    # Each tenth of the order draws evenly from each tenth of the samples: 100 each, give or take 10.
    cells = [0] * 100
    for position, number in enumerate(order(10_000)):
        cells[position // 1000 * 10 + number // 1000] += 1
    assert min(cells) > 60 and max(cells) < 140
    assert order(10, seed=7, epoch=1) == [5, 0, 7, 4, 3, 8, 9, 2, 1, 6]
