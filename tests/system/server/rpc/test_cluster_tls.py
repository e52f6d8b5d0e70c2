"""Mistakes in the TLS settings for peers and etcd must be named. test_four_nodes.py has the working case."""

import pytest

from harness.certificates import Certificates
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


@pytest.mark.parametrize(
    ("scheme", "flags", "complaint"),
    [
        ("http", "--etcd-tls-ca {ca}", "must start with https://"),
        ("https", "--etcd-tls-key {key}", "needs both --etcd-tls-cert and --etcd-tls-key"),
        ("https", "--etcd-tls-cert {certificate} --etcd-tls-key {key}.gone", "cannot read the TLS file"),
        ("http", "--peer-tls-cert {certificate} --peer-tls-key {key} --peer-tls-ca {ca}.gone", "ca.pem.gone"),
        ("http", "--peer-tls-cert {certificate}", "needs both --peer-tls-cert and --peer-tls-key"),
        ("http", "--peer-tls-cert {certificate} --peer-tls-key {key} --peer-encryption off", "leave out one"),
        ("http", "--peer-encryption maybe", "write on or off"),
    ],
)
def test_settings_that_cannot_work_stop_the_start(deploy, certificates, scheme, flags, complaint):
    site = deploy(nodes=2, start=False)
    node = site.node
    node.flags[node.flags.index(site.etcd.url)] = site.etcd.url.replace("http", scheme)
    node.flags += [flag.format(**vars(certificates)) for flag in flags.split()]
    node.start(wait=False)
    assert node.wait_exit() != 0
    assert complaint in node.log()
    assert not any(list(drive.iterdir()) for drive in node.drives)


@pytest.mark.parametrize("mistake", ["authority", "address"])
def test_a_peer_with_the_wrong_certificate_is_refused_and_named(deploy, certificates, tmp_path, mistake):
    site = deploy(nodes=3, drives=2, start=False)
    site.etcd.start()
    third = Certificates(tmp_path) if mistake == "authority" else certificates
    if mistake == "address":
        flags = site.nodes[2].flags
        flags[flags.index("--peer-listen") + 1] = f"127.0.0.2:{site.nodes[2].peer_port}"
    for node, own in zip(site.nodes, (certificates, certificates, third), strict=True):
        node.flags += ["--peer-tls-cert", own.certificate, "--peer-tls-key", own.key]
        node.flags += ["--peer-tls-ca", certificates.ca]
        node.start(wait=False)
    first = site.nodes[0]
    wait_until(lambda: "certificate" in first.log(), "the log names the cause")
    first.wait_ready()
    assert "node3" in next(line for line in first.log().splitlines() if "certificate" in line)
