"""deploy/quickstart, as a new user meets it."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness.endpoint import Endpoint
from harness.environment import BINARY, ROOT, child_environment
from harness.objects import get, put
from harness.ports import free_port, is_listening
from harness.process import Process
from harness.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.heavy


class Quickstart(Process):
    def __init__(self, folder, nodes):
        super().__init__("quickstart", folder / "output")
        self.data = folder / "my data"
        self.nodes = nodes
        self.choose_ports()

    def choose_ports(self):
        count = 1 if self.nodes == 1 else 2 * self.nodes + 2
        first = free_port(count)
        self.ports = range(first, first + count)

    def begin(self, *extra, env=None):
        self.mark_log()
        options = ["--nodes", self.nodes, "--port", self.ports[0], f"--data={self.data}", *extra]
        # A shell cannot trap a signal that was ignored when it started, as SIGINT is in a background job.
        command = ["env", "--default-signal=INT", ROOT / "deploy/quickstart", *options]
        self.launch(command, {"TARN_BINARY": BINARY, **(env or {})})

    def start(self):
        self.begin()
        wait_until(lambda: self.check() or "Ready." in self.recent_log(), "quickstart is ready")

    def failure(self, *extra, env=None):
        self.begin(*extra, env=env)
        assert self.wait_exit() == 1
        return self.recent_log()

    def press_ctrl_c(self):
        os.killpg(self.child.pid, signal.SIGINT)
        assert self.wait_exit() == 0

    @property
    def lines_to_paste(self):
        return "\n".join(line for line in self.recent_log().splitlines() if line.startswith("    "))

    @property
    def credentials(self):
        return re.findall(r"AWS_(?:ACCESS_KEY_ID|SECRET_ACCESS_KEY)=(\S+)", self.lines_to_paste)

    def client(self, index=0):
        return Endpoint(self.ports[index]).client(*self.credentials)

    @property
    def open_ports(self):
        return [port for port in self.ports if is_listening(port)]


@pytest.fixture
def quickstart(request, tmp_path):
    made = Quickstart(tmp_path, getattr(request, "param", 1))
    yield made
    if made.child:
        made.stop()


one_node_and_four = pytest.mark.parametrize("quickstart", [1, 4], indirect=True)


@one_node_and_four
def test_the_printed_lines_work_and_a_second_start_keeps_everything(quickstart, tmp_path):
    quickstart.start()
    pasted = subprocess.run(
        ["bash", "-e", "-o", "pipefail"],
        input=quickstart.lines_to_paste,
        env=child_environment({"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
    )
    assert pasted.returncode == 0, pasted.stderr
    assert "hello.txt" in pasted.stdout and "hello from tarn" in pasted.stdout
    assert ("4+2" if quickstart.nodes == 1 else "8+4") in pasted.stdout
    assert quickstart.open_ports == list(quickstart.ports)
    credentials = quickstart.credentials

    quickstart.press_ctrl_c()
    assert quickstart.open_ports == []
    assert (quickstart.data / "secret-key").stat().st_mode & 0o077 == 0
    assert not any(credentials[1] in log.read_text() for log in quickstart.data.glob("*/*.log"))

    quickstart.choose_ports()
    quickstart.start()
    assert quickstart.credentials == credentials
    assert get(quickstart.client(quickstart.nodes - 1), "demo", "hello.txt") == b"hello from tarn\n"


@pytest.mark.parametrize("quickstart", [4], indirect=True)
def test_the_cluster_outlives_a_node_but_not_the_script(quickstart):
    quickstart.start()
    s3 = quickstart.client()
    s3.create_bucket(Bucket="demo")
    os.kill(int(re.search(r"node4 .*process (\d+)", quickstart.recent_log())[1]), signal.SIGKILL)
    wait_until(lambda: "node4 has stopped" in quickstart.recent_log(), "quickstart reports the loss")
    put(s3, "demo", "key", b"body")

    quickstart.kill()
    wait_until(lambda: not quickstart.open_ports, "the servers have gone")


@one_node_and_four
def test_a_busy_port_is_named(quickstart):
    with socket.create_server(("127.0.0.1", quickstart.ports[-1])):
        output = quickstart.failure()
    assert f"port {quickstart.ports[-1]} is in use" in output and "--port" in output
    assert quickstart.open_ports == []


@one_node_and_four
def test_a_server_that_cannot_start_is_heard_and_nothing_is_left_running(quickstart):
    output = quickstart.failure(env={"TARN_PRESET": "nonsense"})
    assert "did not start" in output and "nonsense" in output
    assert quickstart.open_ports == []


def test_a_second_quickstart_on_the_same_folder_is_refused(quickstart, tmp_path):
    quickstart.start()
    (tmp_path / "second").mkdir()
    second = Quickstart(tmp_path / "second", 1)
    second.data = quickstart.data
    assert "another quickstart is using" in second.failure()
    assert quickstart.client().list_buckets()["Buckets"] == []


@pytest.mark.parametrize(
    "options",
    [["--nodes", "0"], ["--nodes", "four"], ["--port", "70000"], ["--port"], ["--colour"]],
    ids=" ".join,
)
def test_a_bad_option_is_named_and_creates_nothing(quickstart, options):
    assert options[0] in quickstart.failure(*options)
    assert not quickstart.data.exists()
