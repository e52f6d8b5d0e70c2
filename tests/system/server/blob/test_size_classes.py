"""`tarn bucket set` and `show`, checked against what lands on the drives."""

import json

import pytest

from harness.objects import KIB, MIB, get, payload, put


def show(node, bucket):
    return json.loads(node.tarn("bucket", "show", bucket, "--json").stdout)


def drives_holding(deployment, start):
    """How many drives have these bytes in a segment."""

    def holds(drive):
        return any(start in path.read_bytes() for path in drive.glob("segments/*"))

    return sum(map(holds, deployment.drives))


def test_settings_take_effect_at_once_on_every_node(deploy):
    cluster = deploy(nodes=4, flags=["--profile", "8+4"])
    bucket = cluster.new_bucket()
    steps = [
        ([], 16 * KIB, 0),
        ([], 16 * KIB + 1, 3),
        ([], 256 * KIB, 3),
        ([], 256 * KIB + 1, 1),
        (["--preset", "latency"], 128 * KIB, 0),
        ([], 2 * MIB, 3),
        (["--preset", "capacity"], 4 * KIB + 1, 3),
        ([], 64 * KIB + 1, 1),
        (["--inline-max", "32 KiB", "--copies-max", "1m"], 32 * KIB, 0),
        ([], MIB, 3),
        (["--profile", "1+1"], MIB + 1, 2),
    ]
    stored = {}
    for index, (settings, size, expected_drives) in enumerate(steps):
        if settings:
            cluster.nodes[index % 4].tarn("bucket", "set", bucket, *settings)
        stored[f"k{index}"] = data = payload(size, index)
        put(cluster.nodes[(index + 1) % 4].s3, bucket, f"k{index}", data)
        # A striped object starts on one drive; each copy has its start too.
        assert drives_holding(cluster, data[:64]) == expected_drives, (settings, size)
    for key, data in stored.items():
        assert get(cluster.s3, bucket, key) == data


@pytest.mark.on("cluster")
def test_show_gives_what_each_class_costs_and_survives(node, bucket):
    classes = show(node, f"s3://{bucket}/")["classes"]
    assert [(each["name"], each["up_to_bytes"], each["space_factor"]) for each in classes] == [
        ("inline", 16 * KIB, 3),
        ("copies", 256 * KIB, 3),
        ("striped", None, 1.5),
    ]
    assert [each["survives"]["nodes"] for each in classes] == [1, 1, 1]
    text = node.tarn("bucket", "show", bucket).stdout
    assert "8+4 shards" in text and "1.50x" in text and "up to 16 KiB" in text


def test_a_preset_replaces_sizes_and_default_restores_them(node, bucket):
    original = show(node, bucket)
    node.tarn("bucket", "set", bucket, "--inline-max", "1k", "--profile", "2+1")
    node.tarn("bucket", "set", bucket, "--preset", "Latency")
    assert (show(node, bucket)["inline_max"], show(node, bucket)["profile"]) == (128 * KIB, "2+1")
    node.tarn("bucket", "set", bucket, "--preset", "default", "--profile", "default")
    assert show(node, bucket) == original


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["--preset", "fastest"], "capacity"),
        (["--profile", "20+4"], "drives"),
        (["--profile", "4x2"], "4x2"),
        (["--inline-max", "1g"], "inline"),
        (["--copies-max", "big"], "not a size"),
        ([], "nothing to set"),
    ],
)
def test_bad_settings_are_refused_and_change_nothing(node, bucket, settings, complaint):
    before = show(node, bucket)
    result = node.tarn("bucket", "set", bucket, *settings, check=False)
    assert result.returncode != 0 and complaint in result.stderr
    assert show(node, bucket) == before


def test_a_missing_bucket_is_named(node):
    result = node.tarn("bucket", "show", "no-such-bucket", check=False)
    assert result.returncode == 1 and "no-such-bucket" in result.stderr
