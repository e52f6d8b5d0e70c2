"""tarn:// gives what s3fs gives, in few requests, from whichever nodes answer."""

import asyncio
import os
import pickle
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
from fsspec.callbacks import Callback

from harness.endpoint import Endpoint
from harness.environment import ROOT, child_environment
from harness.objects import MIB, payload, put
from harness.ports import free_port
from harness.proxy import Proxy, refusal
from harness.tarnfs import file_system
from harness.transfers import put_all, read_tree
from harness.users import User
from tarnfs import TarnFileSystem

FILES = {
    "empty": b"",
    "large": payload(3 * MIB + 1),
    "a b+c&d%41 ü/日本.json": b"{}",
    "line\nbreak": b"1",
    "x.tarn-error": b"not an error",
    "/".join(["long" * 50] * 4): b"long",
    **{f"samples/{number}": payload(500 + number, number) for number in range(40)},
}


class Watcher(Proxy):
    """Notes each request. `spoil(status, headers, body)` may change the reply to a batch."""

    def __init__(self, node):
        self.seen, self.spoil = [], lambda *reply: reply
        super().__init__(node.address)

    def serve(self, request):
        self.seen.append((request.command, request.path))
        reply = super().serve(request)
        request.close_connection = True
        reply[1]["Connection"] = "close"
        return self.spoil(*reply) if "?batch" in request.path else reply


@pytest.fixture
def watchers(deployment):
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Watcher(node))) for node in deployment.nodes[:2]]


@pytest.fixture
def paths(s3, bucket):
    put_all(s3, bucket, "data/", FILES)
    return {f"{bucket}/data/{name}": content for name, content in FILES.items()}


def reads_of_objects(watcher):
    return [path for method, path in watcher.seen if method == "GET" and "?" not in path]


@pytest.mark.on("cluster", "tls_node")
def test_cat_gives_what_s3fs_gives(deployment, node, bucket, paths):
    fs, plain = file_system(*deployment.nodes), node.s3fs()
    assert fs.cat([f"tarn://{path}" for path in paths]) == paths
    for arguments, options in [
        ([f"{bucket}/data/large"], {}),
        ([[f"{bucket}/data/large"]], {}),
        ([f"{bucket}/data/samples/1*"], {}),
        ([f"{bucket}/data/samples/1*"], {"start": 3, "end": 9}),
        ([f"{bucket}/data"], {"recursive": True, "on_error": "omit"}),
    ]:
        assert fs.cat(*arguments, **options) == plain.cat(*arguments, **options)


def test_ranges_are_slices(node, bucket, paths, rng):
    limits = [None, 0, 1, 7, 499, 505, 10**7, -1, -7, -499]
    ranges = [(rng.choice(list(paths)), rng.choice(limits), rng.choice(limits)) for _ in range(600)]
    ranges += [(path, -(10**7), 2) for path in list(paths)[:3]]
    pieces = file_system(node).cat_ranges(*map(list, zip(*ranges, strict=True)), on_error="raise")
    assert pieces == [paths[path][start:end] for path, start, end in ranges]


def test_a_single_range_is_a_slice_too(node, bucket, paths):
    fs, path = file_system(node), f"{bucket}/data/samples/1"
    for start, end in [(5, 5), (9, 3), (0, 0), (10**7, None), (3, -3)]:
        assert fs.cat_ranges([path], [start], [end]) == [paths[path][start:end]]


def test_many_objects_take_few_requests_on_all_nodes(watchers, bucket, paths, tmp_path):
    fs = file_system(*watchers)
    many = list(paths)[2:] * 100
    assert fs.cat_ranges(many, None, None) == [paths[path] for path in many]
    assert all(0 < len(watcher.seen) < 10 for watcher in watchers)

    progress = Callback()
    fs.get(f"{bucket}/data", tmp_path / "copy", recursive=True, callback=progress)
    assert read_tree(tmp_path / "copy") == FILES
    assert progress.value == progress.size == len(FILES)
    assert not reads_of_objects(watchers[0]) + reads_of_objects(watchers[1])


def test_each_error_is_the_one_that_s3fs_raises(deployment, node, bucket, paths, tmp_path):
    user = User(node)
    user.allow(f"{bucket}/data/samples/", "--read")
    keys = {"key": user.access_key, "secret": user.secret_key}
    good = f"{bucket}/data/samples/1"
    bad = [f"{bucket}/data/samples/none", "no-such-bucket/a", f"{bucket}/{'x' * 1025}"]
    for fs, wrong in [(file_system(node), bad), (file_system(node, **keys), [f"{bucket}/data/large"])]:
        found = fs.cat([good, *wrong], on_error="return")
        assert found.pop(good) == paths[good]
        for path, error in found.items():
            with pytest.raises(type(error)):
                fs.cat_file(path)
        assert fs.cat([good, *wrong], on_error="omit") == {good: paths[good]}
    with pytest.raises(FileNotFoundError, match="samples/none"):
        file_system(node).get([good, bad[0]], [str(tmp_path / "good"), str(tmp_path / "bad")])
    assert os.listdir(tmp_path) == ["good"]
    with pytest.raises(PermissionError):
        file_system(node, secret="wrong").cat(list(paths))


def test_versions_and_several_buckets(deployment, s3, bucket):
    other = deployment.new_bucket()
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    old = put(s3, bucket, "a", b"old")["VersionId"]
    put(s3, bucket, "a", b"new")
    put(s3, other, "a", b"other")
    wanted = [f"{bucket}/a?versionId={old}", f"{other}/a", f"{bucket}/a"]
    fs = file_system(deployment.node, version_aware=True)
    assert fs.cat_ranges(wanted, None, None) == [b"old", b"other", b"new"]


def test_an_option_that_a_batch_cannot_honour_is_not_dropped(node, paths):
    fs = file_system(node, s3_additional_kwargs={"IfMatch": '"other"'})
    assert all(isinstance(it, OSError) for it in fs.cat_ranges(list(paths)[-3:], 0, 5))


def test_a_reply_that_breaks_anywhere_is_taken_up_elsewhere(watchers, bucket, paths, rng, tmp_path):
    def cut(status, headers, body):
        return status, headers, body[: rng.choice([rng.randrange(len(body)), rng.randrange(2) * 1024])]

    fs = file_system(*watchers)
    fs.retries = 12
    for number, spoil in enumerate([cut, cut, lambda *_: None, lambda *_: refusal(503, "SlowDown")]):
        watchers[0].spoil = spoil
        assert fs.cat(list(paths)) == paths
        fs.get(f"{bucket}/data/", f"{tmp_path}/{number}", recursive=True)
        assert read_tree(tmp_path / str(number)) == FILES


def test_a_file_that_cannot_be_completed_is_an_error_and_is_removed(watchers, bucket, paths, tmp_path):
    watchers[0].spoil = lambda status, headers, body: (status, headers, body[:MIB])
    fs = file_system(watchers[0])
    fs.retries = 2
    with pytest.raises(OSError, match="data/large"):
        fs.get([f"{bucket}/data/empty", f"{bucket}/data/large"], [f"{tmp_path}/empty", f"{tmp_path}/large"])
    assert os.listdir(tmp_path) == ["empty"]


def test_every_call_avoids_a_node_that_is_down(node, bucket):
    fs = file_system(Endpoint(free_port()), node, Endpoint(free_port()))
    with fs.open(f"{bucket}/a", "wb") as file:
        file.write(b"a")
    fs.copy(f"{bucket}/a", f"{bucket}/b")
    assert fs.cat(fs.ls(bucket)) == {f"{bucket}/a": b"a", f"{bucket}/b": b"a"}


def test_a_frozen_node_seldom_costs_a_timeout(node, paths, monkeypatch):
    clock = SimpleNamespace(now=0, lost=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("tarnfs.nodes.time", clock)

    class Frozen(Proxy):
        def serve(self, request):
            clock.now += TarnFileSystem.read_timeout
            clock.lost += TarnFileSystem.read_timeout

    with closing(Frozen()) as frozen:
        fs = file_system(frozen, node)
        while clock.now < 1000:
            assert fs.cat(list(paths)[-2:])
            clock.now += 20
    assert TarnFileSystem.read_timeout < clock.lost < 50


FORKING = """
import asyncio, gc, os, sys
from fsspec.asyn import sync
from tarnfs import TarnFileSystem

def cat():
    return TarnFileSystem().cat(sys.argv[1:])

def watched():
    epoll = TarnFileSystem().loop._selector.fileno()
    return open(f"/proc/self/fdinfo/{epoll}").read().count("tfd:")

async def collect():
    gc.collect()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

gc.disable()
wanted = cat()
TarnFileSystem().loop.call_soon_threadsafe(os.read, 0, 1)  # So the parent closes nothing itself.
before = watched()
if os.fork() == 0:
    same = cat() == wanted
    sync(TarnFileSystem().loop, collect)
    os._exit(not same)
print(os.wait()[1], before - watched(), flush=True)
"""


def test_a_forked_worker_leaves_its_parents_connections_alone(node, paths):
    """They share one epoll instance. The parent would wait in vain on a connection that was taken off it."""
    variables = {"AWS_ENDPOINT_URL": node.url, "PYTHONPATH": ROOT / "tools/python"}
    environment = child_environment(node.client_environment(), variables)
    command = [sys.executable, "-c", FORKING, *list(paths)[-2:]]
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"0 0\n"


def test_it_pickles_signs_and_runs_in_the_callers_loop(deployment, paths):
    fs, path = pickle.loads(pickle.dumps(file_system(*deployment.nodes))), list(paths)[-1]
    with urlopen(fs.sign(path)) as reply:
        assert reply.read() == paths[path]

    async def cat():
        fs = file_system(*deployment.nodes, asynchronous=True)
        found = await fs._cat(list(paths))
        await fs.s3.close()
        return found

    assert asyncio.run(cat()) == paths


@pytest.mark.parametrize("url", [None, "lake1:9000", "http://127.0.0.1:1,https://127.0.0.1:2", " , "])
def test_an_endpoint_that_is_missing_or_unclear_is_refused(url):
    with pytest.raises(ValueError, match="endpoint"):
        TarnFileSystem(endpoint_url=url, key="a", secret="b")


def test_the_wheel_registers_the_protocol(deployment, node, paths, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT / "tools/python"], check=True)
    subprocess.run([*pip, "install", *offline, "--target", tmp_path, *tmp_path.glob("*.whl")], check=True)
    assert (tmp_path / "tarnfs/py.typed").exists()
    assert f"tarnfs-{node.tarn('--version').stdout.split()[1]}-" in next(tmp_path.glob("*.whl")).name

    path = list(paths)[-1]
    program = f"import fsspec, sys; sys.stdout.buffer.write(fsspec.open('tarn://{path}').open().read())"
    urls = {"AWS_ENDPOINT_URL": ", ".join(each.url for each in deployment.nodes), "PYTHONPATH": tmp_path}
    environment = child_environment(node.client_environment(), urls)
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == paths[path]
