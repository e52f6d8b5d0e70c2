"""Fixtures. Tests share long-lived deployments and get a fresh bucket; only fault tests start their own."""

import random
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import environment  # noqa: E402
from harness.certificates import Certificates  # noqa: E402
from harness.deployment import Deployment  # noqa: E402
from harness.relay import Network  # noqa: E402
from harness.volumes import VOLUME_BYTES, Volume  # noqa: E402

SHARED = {
    "node": {"nodes": 1, "drives": 6, "profile": "4+2"},
    "cluster": {"nodes": 4, "drives": 3, "profile": "8+4"},
}
OPT_IN_MARKERS = ("soak", "clients")
IN_USE = pytest.StashKey[list]()


def pytest_addoption(parser):
    for marker in OPT_IN_MARKERS:
        parser.addoption(f"--{marker}", action="store_true", help=f"also run the tests marked {marker}")
    parser.addoption("--sanitized", action="store_true", help="leave out the tests marked heavy")
    parser.addoption("--seed", type=int, default=1, help="seed of the random tests")
    parser.addoption("--on", default="cluster", help="shared deployment for the tests that name none")


def pytest_configure():
    environment.isolate()


def pytest_collection_modifyitems(config, items):
    unwanted = {marker for marker in OPT_IN_MARKERS if not config.getoption(marker)}
    if config.getoption("sanitized"):
        unwanted.add("heavy")
    dropped = [item for item in items if any(item.get_closest_marker(name) for name in unwanted)]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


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
def shared_deployments(tmp_path_factory, certificates):
    """A function from a name to its deployment, which is made on first use."""
    made = {}

    def find(name):
        if name not in made:
            shape = SHARED[name.removeprefix("tls_")]
            made[name] = Deployment(
                tmp_path_factory.mktemp(name),
                shape["nodes"],
                shape["drives"],
                certificates=certificates if name.startswith("tls_") else None,
                flags=["--profile", shape["profile"], "--domain", environment.DOMAIN],
            )
            cleanup.callback(made[name].close)
        return made[name]

    with ExitStack() as cleanup:
        yield find


@pytest.fixture
def borrow(request, shared_deployments):
    """Lends a shared deployment to one test, which fails if a server crashes meanwhile."""

    def lend(name):
        deployment = shared_deployments(name)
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
def deploy(request, tmp_path_factory, certificates):
    """Makes deployments that this test alone uses, and may break."""

    def make(nodes=1, drives=None, tls=False, start=True, **options):
        made = Deployment(
            tmp_path_factory.mktemp("private"),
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
def volume(request, tmp_path_factory):
    """Makes file systems, or skips the test. Name it before `deploy`, to outlast the servers."""

    def make(size=VOLUME_BYTES, kind="xfs"):
        made = Volume(tmp_path_factory.mktemp("volume") / "xfs")
        request.addfinalizer(made.destroy)
        made.create(size, kind)
        return made

    return make


@pytest.fixture
def rng(request):
    seed = request.config.getoption("seed")
    print(f"replay with --seed {seed}")
    return random.Random(f"{seed}/{request.node.name}")
