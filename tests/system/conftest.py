"""Fixtures. Tests share long-lived deployments and get a fresh bucket; only fault tests start their own."""

import random
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import environment  # noqa: E402
from harness.certificates import Certificates  # noqa: E402
from harness.deployment import Deployment  # noqa: E402
from harness.relay import Network  # noqa: E402
from harness.shared import SharedDeployments  # noqa: E402
from harness.volumes import VOLUME_BYTES, Volume  # noqa: E402

OPT_IN_MARKERS = ("soak", "clients")
IN_USE = pytest.StashKey[list]()


def pytest_addoption(parser):
    for marker in OPT_IN_MARKERS:
        parser.addoption(f"--{marker}", action="store_true", help=f"also run the tests marked {marker}")
    parser.addoption("--sanitized", action="store_true", help="leave out the tests marked heavy")
    parser.addoption(
        "--once",
        action="store_true",
        help="share the tests between two runs: with --sanitized those so marked, without it the rest",
    )
    parser.addoption("--memory-folder", help="a folder on tmpfs, for the servers of tests not marked disk")
    parser.addoption("--seed", type=int, default=1, help="seed of the random tests")
    parser.addoption("--on", default="cluster", help="shared deployment for the tests that name none")


def pytest_configure():
    environment.isolate()


def is_wanted(config, item):
    marks = {mark.name for mark in item.iter_markers()}
    sanitized = config.getoption("sanitized")
    if any(marker in marks and not config.getoption(marker) for marker in OPT_IN_MARKERS):
        return False
    if "heavy" in marks:
        return not sanitized
    return not config.getoption("once") or ("sanitized" in marks) == sanitized


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(config, item)])
    items[:] = [item for item in items if is_wanted(config, item)]


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("on"):
        metafunc.parametrize("deployment", marker.args, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for deployment in item.stash.get(IN_USE, []):
            for process in deployment.processes:
                if log := process.recent_log():
                    report.sections.append((f"{process.name} log ({process.log_path})", log))
    return report


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def clients():
    """The folder whose bin/ has the large third-party clients, for tests marked `clients`."""
    return Path(subprocess.check_output([environment.ROOT / "tests/clients"], text=True).strip())


@pytest.fixture(scope="session")
def new_memory_folder(pytestconfig, tmp_path_factory):
    """Makes folders in memory, where syncs cost nothing. Without --memory-folder they are on the disk."""
    if not (memory := pytestconfig.getoption("memory_folder")):
        return tmp_path_factory.mktemp
    own = tempfile.mkdtemp(dir=memory)
    return lambda name: Path(tempfile.mkdtemp(prefix=f"{name}-", dir=own))


@pytest.fixture
def new_folder(request, tmp_path_factory, new_memory_folder):
    """Makes folders for servers: in memory, unless the test is marked `disk`."""
    return tmp_path_factory.mktemp if request.node.get_closest_marker("disk") else new_memory_folder


@pytest.fixture(scope="session")
def shared_deployments(new_memory_folder, certificates):
    with closing(SharedDeployments(new_memory_folder, certificates)) as shared:
        yield shared


@pytest.fixture(autouse=True)
def close_idle_deployments(shared_deployments):
    yield
    shared_deployments.close_idle()


@pytest.fixture
def borrow(request, shared_deployments):
    """Lends a shared deployment to one test, which fails if a server crashes meanwhile."""

    def lend(name):
        deployment = shared_deployments.take(name)
        request.addfinalizer(lambda: shared_deployments.give_back(name))
        request.node.stash.setdefault(IN_USE, []).append(deployment)
        request.addfinalizer(deployment.check)
        for process in deployment.processes:
            process.mark_log()
        deployment.start()
        return deployment

    return lend


@pytest.fixture
def deployment(request, borrow):
    """The shared cluster, or each deployment that the test's `on` marker names."""
    return borrow(getattr(request, "param", request.config.getoption("on")))


@pytest.fixture
def node(deployment):
    return deployment.node


@pytest.fixture
def s3(deployment):
    return deployment.s3


@pytest.fixture
def bucket(deployment):
    return deployment.new_bucket()


@pytest.fixture
def deploy(request, new_folder, certificates):
    """Makes deployments that this test alone uses, and may break."""

    def make(nodes=1, drives=None, tls=False, start=True, **options):
        made = Deployment(
            new_folder("private"),
            nodes,
            drives or (6 if nodes == 1 else 3),
            certificates=certificates if tls else None,
            **options,
        )
        request.node.stash.setdefault(IN_USE, []).append(made)
        request.addfinalizer(made.close)
        if start:
            made.start()
        return made

    return make


@pytest.fixture
def network():
    with closing(Network()) as network:
        yield network


@pytest.fixture
def volume(request, new_folder):
    """Makes file systems, or skips the test. Name it before `deploy`, to outlast the servers."""

    def make(size=VOLUME_BYTES, kind="xfs"):
        made = Volume(new_folder("volume") / "xfs")
        request.addfinalizer(made.destroy)
        made.create(size, kind)
        return made

    return make


@pytest.fixture
def rng(request):
    seed = request.config.getoption("seed")
    print(f"replay with --seed {seed}")
    return random.Random(f"{seed}/{request.node.name}")
