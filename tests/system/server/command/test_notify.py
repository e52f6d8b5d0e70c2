"""What the server tells a service manager through NOTIFY_SOCKET."""

import os
import signal
import socket

import pytest

from harness.waiting import PATIENCE_S, wait_until

pytestmark = pytest.mark.sanitized


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path):
    name = str(tmp_path / "n") if request.param == "path" else f"@tarn-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("\0" + name[1:] if name.startswith("@") else name)
        listener.settimeout(PATIENCE_S)
        yield name, lambda: dict(line.split("=", 1) for line in listener.recv(4096).decode().splitlines())


def test_ready_reloading_and_stopping(deploy, manager):
    name, receive = manager
    node = deploy(start=False, env={"NOTIFY_SOCKET": name}).node
    node.start(wait=False)
    assert list(receive()) == ["STATUS"]
    assert receive()["READY"] == "1"
    assert node.s3.list_buckets()["Buckets"] == []

    node.child.send_signal(signal.SIGHUP)
    assert list(receive()) == ["RELOADING", "MONOTONIC_USEC"]
    assert receive()["READY"] == "1"
    node.stop()
    assert receive()["STOPPING"] == "1"


@pytest.mark.parametrize("manager", ["abstract"], indirect=True)
def test_a_node_that_waits_for_its_cluster_is_not_ready(deploy, manager):
    name, receive = manager
    node = deploy(nodes=2, start=False, env={"NOTIFY_SOCKET": name}).node
    node.start(wait=False)
    wait_until(lambda: "waiting" in node.log(), "it waits for etcd")
    node.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(b"END=1", "\0" + name[1:])
    assert [list(receive()), list(receive())] == [["STATUS"], ["END"]]


def test_a_missing_socket_does_not_stop_it(deploy, tmp_path):
    node = deploy(env={"NOTIFY_SOCKET": tmp_path / "gone"}).node
    assert "cannot notify the service manager" in node.log()
