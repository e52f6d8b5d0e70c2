"""One node, losing drives or finding wrong bytes on them."""

import shutil
from contextlib import contextmanager
from itertools import combinations

import pytest
from botocore.exceptions import BotoCoreError, ClientError, IncompleteReadError, ResponseStreamingError

from harness.corpus import Corpus
from harness.deployment import empty_folder
from harness.objects import KIB, MIB, SIZE_CLASSES, get, outcome, payload, put, status_of
from harness.waiting import wait_until

heavy = pytest.mark.heavy


@contextmanager
def running_without(node, drives):
    """Runs a stopped node with those drives unmounted."""
    for drive in drives:
        drive.rename(drive.with_suffix(".away"))
        drive.mkdir()
    node.start()
    yield
    node.stop()
    for drive in drives:
        drive.rmdir()  # Fails if the node wrote there.
        drive.with_suffix(".away").rename(drive)


@pytest.mark.parametrize(
    ("k", "m"), [(2, 1), (1, 2), pytest.param(2, 3, marks=heavy), pytest.param(4, 2, marks=heavy)]
)
def test_every_loss_of_up_to_m_drives_decodes(deploy, k, m):
    single = deploy(drives=k + m, meta=5 if m > 2 else 3, flags=["--profile", f"{k}+{m}"])
    node, corpus = single.node, Corpus(single.new_bucket())
    for size in {edge + step for edge in (16 * KIB, 256 * KIB, k * MIB) for step in (-1, 0, 1)}:
        corpus.add(node.s3, str(size), size)
    node.stop()

    for count in range(1, m + 1):
        for lost in combinations(node.drives, count):
            print("without", [drive.name for drive in lost])
            with running_without(node, lost):
                corpus.check(node.s3)


@pytest.mark.parametrize(
    "pairs",
    [[(0, 1), (4, 5)], pytest.param(list(combinations(range(6), 2)), marks=heavy)],
    ids=["some", "all"],
)
def test_six_drives_without_meta_lose_any_two_and_serve_everything(deploy, pairs):
    single = deploy(drives=6)
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add_every_kind(node.s3, "before")
    node.stop()
    stored = corpus.objects
    for drive in node.drives:
        shutil.copytree(drive, drive.with_suffix(".saved"))

    for pair in pairs:
        print("without drives", pair)
        for index in pair:
            empty_folder(node.drives[index])
        node.start()
        corpus.objects = dict(stored)
        for name, size in SIZE_CLASSES.items():
            corpus.add(node.s3, f"after/{name}", size)
        corpus.check(node.s3)
        node.stop()
        for drive in node.drives:
            shutil.rmtree(drive)
            shutil.copytree(drive.with_suffix(".saved"), drive)


def test_a_loss_beyond_the_profile_is_an_error_and_heals_when_the_drives_return(deploy):
    single = deploy(drives=6, meta=3, flags=["--profile", "4+2"])
    node, corpus = single.node, Corpus(single.new_bucket())
    corpus.add(node.s3, "key", 4 * MIB)
    node.stop()
    for drive in node.drives[:3]:
        drive.rename(drive.with_suffix(".away"))
        drive.mkdir()
    node.start(wait=False)
    node.wait_ready("live")
    # The first piece may lie on a drive that is there. Then the reply has begun, and is cut off.
    with pytest.raises((ClientError, BotoCoreError)) as failure:
        get(node.s3, corpus.bucket, "key")
    is_cut_off = failure.type in (IncompleteReadError, ResponseStreamingError)
    assert is_cut_off or status_of(failure.value.response) in (500, 503)
    node.stop()
    for drive in node.drives[:3]:
        drive.with_suffix(".away").replace(drive)
    node.start()
    corpus.check(node.s3)


def places_of(drives, body, offset):
    """Where on the drives the byte at `offset` lies. Data shards hold users' bytes as they are."""
    needle = body[offset : offset + 16]
    files = [path for drive in drives for path in drive.glob("segments/[0-9]*")]
    found = [(path, path.read_bytes().find(needle)) for path in files]
    places = [(path, position) for path, position in found if position >= 0]
    assert places, f"offset {offset} is on no drive"
    return places


def flip(path, position):
    with path.open("r+b") as file:
        file.seek(position)
        (byte,) = file.read(1)
        file.seek(position)
        file.write(bytes([byte ^ 0x10]))


def bytes_served_before_failing(s3, bucket, key, **options):
    served = b""
    with pytest.raises((ClientError, BotoCoreError)):
        for chunk in s3.get_object(Bucket=bucket, Key=key, **options)["Body"].iter_chunks(4096):
            served += chunk
    return served


@pytest.mark.parametrize(("nodes", "k", "m"), [(1, 4, 2), (4, 8, 4)])
def test_a_flipped_byte_is_never_served(deploy, nodes, k, m):
    deployment = deploy(nodes=nodes, meta=1, flags=["--profile", f"{k}+{m}"])
    bucket = deployment.new_bucket()
    # The client must not be the one who notices.
    clients = [node.client(response_checksum_validation="when_required") for node in deployment.nodes]
    for key in ("mendable", "ruined"):
        put(clients[0], bucket, key, payload(k * MIB, key))

    # The same block of m + 1 units, so that parity cannot mend them all.
    offsets = [unit * MIB + 40_000 for unit in range(k - 1, k - 2 - m, -1)]
    body = payload(k * MIB, "mendable")
    for turn, offset in enumerate(offsets[:m]):
        flip(*places_of(deployment.drives, body, offset)[0])
        s3 = clients[turn % nodes]
        assert get(s3, bucket, "mendable", Range=f"bytes={offset}-{offset}") == body[offset : offset + 1]
        assert get(s3, bucket, "mendable") == body

    body = payload(k * MIB, "ruined")
    for offset in offsets:
        flip(*places_of(deployment.drives, body, offset)[0])
    s3 = clients[-1]
    assert body.startswith(bytes_served_before_failing(s3, bucket, "ruined"))
    assert bytes_served_before_failing(s3, bucket, "ruined", Range=f"bytes={offsets[0]}-{offsets[0]}") == b""
    with pytest.raises(ClientError):
        s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/ruined", ChecksumAlgorithm="SHA256")
    assert outcome(s3.head_object, Bucket=bucket, Key="copy") == 404
    # A copy with no checksum to compute reads nothing. It shares the damage, and must not hide it.
    s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/ruined")
    assert bytes_served_before_failing(s3, bucket, "copy", Range=f"bytes={offsets[0]}-{offsets[0]}") == b""


def test_a_flipped_byte_in_a_whole_copy_is_never_served(deploy):
    single = deploy(meta=3, flags=["--profile", "4+2"])
    bucket, s3 = single.new_bucket(), single.node.client(response_checksum_validation="when_required")
    for intact in range(4):
        key = f"key{intact}"
        body = payload(SIZE_CLASSES["copies"], key)
        put(s3, bucket, key, body)
        places = places_of(single.drives, body, len(body) - 16)
        assert len(places) == 3
        for index, place in enumerate(places):
            if index != intact:
                flip(*place)
        if intact < len(places):
            assert get(s3, bucket, key) == body
        else:
            assert body.startswith(bytes_served_before_failing(s3, bucket, key))


def test_a_node_stays_ready_while_most_drives_are_in_reach(deploy):
    node = deploy(drives=12, meta=3, flags=["--profile", "2+1"]).node

    def offline():
        return sum(not drive["online"] for drive in node.status()["nodes"][0]["drives"])

    def lose(count):
        for drive in node.drives[:count]:
            empty_folder(drive)
        wait_until(lambda: offline() == count, "they are offline")

    lose(3)
    assert (node.status()["readable"], node.health()) == (False, 200)
    lose(4)
    assert node.health() == 503
