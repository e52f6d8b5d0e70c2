"""deploy/four-nodes as it is, on four machines made of namespaces, with each service under its own user."""

import json
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack

import pytest
from botocore.exceptions import ClientError

from harness import peer_port
from harness.endpoint import Endpoint
from harness.environment import BINARY, ROOT
from harness.machines import machines, shell
from harness.process import Process
from harness.waiting import PATIENCE_S, wait_until

EXAMPLE = ROOT / "deploy/four-nodes"
S3_PORT, PEER_PORT, ETCD_PORT = 9000, 9001, 2379
CONFIG = ["--config", "/etc/tarn/tarn.ini"]
PREPARE = """
    for user in tarn etcd; do getent passwd $user || useradd --system --no-log-init --user-group $user; done
    rm -rf /etc/tarn /etc/etcd
    install -d -o tarn /srv/tarn/disk1 /srv/tarn/disk2 /srv/tarn/disk3 /srv/tarn/ssd1
    mkdir /srv/lib && mount --bind /srv/lib /var/lib
    install -d -o etcd /var/lib/etcd
    touch /mnt/tarn && mount --bind "$0" /mnt/tarn
"""


class Host:
    def __init__(self, machine, site):
        self.machine, self.bundle, self.ca = machine, site / machine.name, site / "ca.pem"
        self.tarn = Process(machine.name, machine.folder / "tarn.log")
        self.etcd = Process(f"{machine.name}'s etcd", machine.folder / "etcd.log")
        self.secret = (site / "secret-key").read_text().strip()
        self.cluster_secret = (site / "cluster-secret").read_text().strip()
        self.endpoint = Endpoint(S3_PORT, self.ca, machine.address)
        self.s3 = self.endpoint.client("admin", self.secret)
        machine.run(PREPARE, BINARY)
        self.install()

    def install(self):
        self.machine.run('"$0/install"', self.bundle)

    def start_etcd(self):
        self.etcd.launch([*self.machine.as_user("etcd"), "sh", "-ac", ". /etc/default/etcd; exec etcd"])

    def start_tarn(self):
        self.tarn.launch([*self.machine.as_user("tarn"), "/mnt/tarn", "server", *CONFIG])

    def status(self):
        self.tarn.check()
        keys = {"AWS_ACCESS_KEY_ID": "admin", "AWS_SECRET_ACCESS_KEY": self.secret}
        return json.loads(self.endpoint.tarn("status", "--json", env=keys, check=False).stdout or "null")

    def sees_online(self):
        status = self.status()
        return sum(node["online"] for node in status["nodes"]) if status else 0

    def doctor(self, check):
        command = [*self.machine.as_user("tarn"), "/mnt/tarn", "doctor", "--json", *CONFIG]
        output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, timeout=PATIENCE_S).stdout
        return [it["verdict"] for it in json.loads(output)["findings"] if it["check"] == check]

    def connect(self, port):
        plain = socket.create_connection((self.machine.address, port), PATIENCE_S)
        if port == PEER_PORT:
            cluster_id = bytes.fromhex(self.status()["cluster_id"])
            plain.sendall(peer_port.hello(self.cluster_secret, cluster_id, peer_port.CERTIFICATES))
            peer_port.receive(plain, peer_port.HELLO_BYTES)
        return ssl.create_default_context(cafile=self.ca).wrap_socket(
            plain, server_hostname=self.machine.address
        )

    def serves(self, port, name):
        """Whether the port shows the certificate that is in the bundle now."""
        with self.connect(port) as connection:
            shown = connection.getpeercert(binary_form=True)
        return shown == ssl.PEM_cert_to_DER_cert((self.bundle / f"tarn/{name}.pem").read_text())

    def halt(self):
        for process in (self.tarn, self.etcd):
            print(f"--- {process.name}\n{process.recent_log()[-2000:]}")
            if process.child:
                process.kill()


@pytest.fixture
def hosts(tmp_path):
    lines = [line.split() for line in (EXAMPLE / "hosts").read_text().splitlines() if line[0] != "#"]
    shell('"$0/make-bundles" "$1"', EXAMPLE, tmp_path / "site")
    with (
        machines(tmp_path, {name: address for name, address, *_ in lines}, "10.0.0.1") as made,
        ExitStack() as stack,
    ):
        hosts = [Host(machine, tmp_path / "site") for machine in made]
        for host in hosts:
            stack.callback(host.halt)
            if (host.bundle / "etcd").exists():
                host.start_etcd()
            host.start_tarn()
        yield hosts


def create_bucket(host, name):
    """etcd may be choosing a leader."""

    def created():
        try:
            return host.s3.create_bucket(Bucket=name)
        except ClientError as error:
            return error.response["Error"]["Code"] == "BucketAlreadyOwnedByYou"

    wait_until(created, f"bucket {name} is made")


def renew_certificates(hosts):
    ports = {"s3": S3_PORT, "peer": PEER_PORT}
    assert all(host.serves(port, name) for host in hosts for name, port in ports.items())
    shell('"$0/make-certificates" "$1"', EXAMPLE, hosts[0].bundle.parent)
    for host in hosts:
        host.install()
        assert not any(host.serves(port, name) for name, port in ports.items())

    # One broken file keeps its old certificate in use, and does not hold up the other.
    first = hosts[0]
    first.machine.run("echo broken >/etc/tarn/s3.key")
    first.tarn.child.send_signal(signal.SIGHUP)
    wait_until(lambda: first.serves(PEER_PORT, "peer"), "the peer certificate is reloaded")
    assert not first.serves(S3_PORT, "s3")
    first.install()

    for host in hosts:
        host.tarn.child.send_signal(signal.SIGHUP)
    wait_until(
        lambda: all(host.serves(port, name) for host in hosts for name, port in ports.items()),
        "every port has its new certificate",
    )
    assert first.serves(ETCD_PORT, "../etcd/etcd")


@pytest.mark.heavy
def test_the_example_serves_over_tls_through_failures_and_renewal(hosts, rng):
    first, second, third, last = hosts
    body = rng.randbytes(9 << 20)
    wait_until(lambda: all(host.sees_online() == 4 for host in hosts), "all see all")
    create_bucket(first, "before")
    first.s3.put_object(Bucket="before", Key="large", Body=body)
    assert last.s3.get_object(Bucket="before", Key="large")["Body"].read() == body
    assert (last.doctor("peer"), last.doctor("certificate")) == (["ok"] * 3, ["ok"] * 5)

    with first.connect(ETCD_PORT) as without_certificate, pytest.raises((ssl.SSLError, ConnectionError)):
        without_certificate.sendall(b"GET /version HTTP/1.0\r\n\r\n")
        without_certificate.recv(1)

    renew_certificates(hosts)

    first.etcd.kill()
    second.tarn.kill()
    create_bucket(last, "during")
    third.s3.put_object(Bucket="during", Key="large", Body=body[::-1])
    assert third.s3.get_object(Bucket="before", Key="large")["Body"].read() == body
    assert (last.doctor("etcd"), last.doctor("peer")) == (["failure", "ok", "ok"], ["ok", "failure", "ok"])

    first.start_etcd()
    second.start_tarn()
    wait_until(lambda: all(host.sees_online() == 4 for host in hosts), "the node is back")
    assert second.s3.get_object(Bucket="during", Key="large")["Body"].read() == body[::-1]
    wait_until(lambda: second.doctor("etcd") == ["ok"] * 3, "the etcd member is back")
    for host in hosts:
        host.tarn.stop()


@pytest.mark.heavy
def test_a_second_run_keeps_the_secrets_and_the_authority(tmp_path):
    def run():
        shell('"$0/make-bundles" "$1"', EXAMPLE, tmp_path)
        return [
            (tmp_path / name).read_bytes() for name in ("ca.key", "node4/tarn/cluster-secret", "secret-key")
        ]

    assert run() == run()
    assert not [path for path in tmp_path.rglob("*") if path.stat().st_mode & 0o077]
    assert not list(tmp_path.glob("*/**/ca.key"))
