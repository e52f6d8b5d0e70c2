"""Policies and the access log behind a real HAProxy, with the settings in deploy/haproxy.

Every party has a loopback address of its own. The proxies lie in the network that the policy allows."""

import http.client
import json
import os
import re
import shutil
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from harness.endpoint import Endpoint
from harness.environment import ROOT
from harness.objects import MIB, get, payload, put
from harness.ports import free_port, is_listening
from harness.process import Process, run_tarn
from harness.users import set_policy, statement
from harness.waiting import PATIENCE_S, wait_until

HAPROXY = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
INSIDE_NETWORK = "127.10.0.0/16"
PROXY, OTHER_PROXY, INSIDE, OUTSIDE = "127.10.0.1", "127.10.0.2", "127.10.7.7", "127.66.0.1"
TRUSTING = ["--trusted-proxies", PROXY]
WITH_PROTOCOL = [*TRUSTING, "--proxy-protocol"]


@pytest.fixture
def haproxy(tmp_path, certificates, request):
    """Starts one of the examples in front of `targets`. `edits` are pairs of a pattern and its new text."""
    both = tmp_path / "s3.pem"
    both.write_bytes(certificates.certificate.read_bytes() + certificates.key.read_bytes())

    def start(example, targets, *edits, source=PROXY, tls=True):
        port = free_port()
        servers = "".join(f"    server to{it.port} {it.address} source {source}\n" for it in targets)
        settings = (ROOT / "deploy/haproxy" / example).read_text()
        for pattern, text in [
            *edits,
            (r"    maxconn .*\n    user .*\n    group .*\n", "    maxconn 200\n"),
            (":443", f"127.0.0.1:{port}"),
            (r"(    server .*\n)+", servers),
        ]:
            settings, count = re.subn(pattern, text, settings)
            assert count == 1, pattern
        settings = settings.replace("/etc/haproxy/tarn-ca.pem", str(certificates.ca))
        path = tmp_path / f"{port}.cfg"
        path.write_text(settings.replace("/etc/haproxy/s3.pem", str(both)))
        process = Process("haproxy", tmp_path / f"{port}.log")
        process.launch([HAPROXY, "-db", "-f", path])
        request.addfinalizer(process.kill)
        wait_until(lambda: process.check() or is_listening(port), "HAProxy listens")
        endpoint = Endpoint(port, certificates.ca if tls else None)
        endpoint.process = process
        return endpoint

    return start


PLAIN_FRONT = (r" ssl crt \S+", "")
PLAIN_BACK = (r" (check-)?ssl verify .*", "")


def guarded_bucket(site):
    """Anyone may read `inside` from that network, `not-outside` from any but OUTSIDE, and `tls` over TLS."""
    bucket = site.new_bucket()
    for key in "inside", "not-outside", "tls":
        put(site.s3, bucket, key, b"x")

    def rule(effect, key, **condition):
        return statement(effect, "*", "s3:GetObject", f"{bucket}/{key}", Condition=condition)

    set_policy(
        site.s3,
        bucket,
        rule("Allow", "inside", IpAddress={"aws:SourceIp": [INSIDE_NETWORK, "2001:db8::/32"]}),
        rule("Allow", "not-outside"),
        rule("Deny", "not-outside", IpAddress={"aws:SourceIp": OUTSIDE}),
        rule("Allow", "tls"),
        rule("Deny", "tls", Bool={"aws:SecureTransport": "false"}),
    )
    return bucket


def connect(endpoint, source, first_bytes=b""):
    raw = socket.create_connection(("127.0.0.1", endpoint.port), PATIENCE_S, (source, 0))
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    raw.sendall(first_bytes)
    return raw


def readable_over(raw, endpoint, bucket, headers=None):
    connection = endpoint.connect()
    connection.sock = raw
    if endpoint.ca:
        context = ssl.create_default_context(cafile=endpoint.ca)
        connection.sock = context.wrap_socket(raw, server_hostname="127.0.0.1")
    keys = set()
    with closing(connection):
        for key in "inside", "not-outside", "tls":
            connection.request("GET", f"/{bucket}/{key}", headers=headers or {})
            reply = connection.getresponse()
            reply.read()
            assert reply.status in (200, 403)
            keys |= {key} if reply.status == 200 else set()
    return keys


def readable(endpoint, bucket, source, headers=None):
    return readable_over(connect(endpoint, source), endpoint, bucket, headers)


def is_closed_unanswered(raw):
    with raw, suppress(ConnectionResetError):
        return raw.recv(1) == b""
    return True


def test_a_proxy_that_is_not_trusted_lets_nobody_in(deploy, haproxy):
    site = deploy(drives=1, tls=True)
    bucket, front = guarded_bucket(site), haproxy("end-tls.cfg", site.nodes, PLAIN_FRONT, tls=False)
    assert readable(front, bucket, OUTSIDE) == readable(front, bucket, INSIDE) == set()
    assert b"trusted-proxies" in front.request("GET", f"/{bucket}/inside", signed=False).body

    assert readable(site.node, bucket, INSIDE) == {"inside", "not-outside", "tls"}
    for name in "X-Forwarded-For", "X-Forwarded-Proto", "Forwarded", "X-Real-IP":
        assert readable(site.node, bucket, INSIDE, {name: INSIDE}) == set()
    put(front.s3, bucket, "with no condition", b"it still works")


@pytest.mark.parametrize(
    ("example", "flags", "edits", "node_tls", "client_tls"),
    [
        ("end-tls.cfg", TRUSTING, [], True, True),
        ("end-tls.cfg", TRUSTING, [PLAIN_FRONT], True, False),
        ("end-tls.cfg", TRUSTING, [PLAIN_BACK], False, True),
        ("pass-tls.cfg", WITH_PROTOCOL, [], True, True),
        ("pass-tls.cfg", WITH_PROTOCOL, [("send-proxy-v2", "send-proxy")], True, True),
        ("pass-tls.cfg", WITH_PROTOCOL, [("send-proxy-v2", "send-proxy"), PLAIN_BACK], False, False),
        (
            "pass-tls.cfg",
            WITH_PROTOCOL,
            [("-v2", "-v2-ssl proxy-v2-options crc32c"), PLAIN_BACK],
            False,
            False,
        ),
        (
            "pass-tls.cfg",
            WITH_PROTOCOL,
            [("-v2", "-v2-ssl"), PLAIN_BACK, (":443", ":443 ssl crt /etc/haproxy/s3.pem")],
            False,
            True,
        ),
    ],
)
def test_policies_and_the_log_see_the_true_client(
    deploy, haproxy, tmp_path, example, flags, edits, node_tls, client_tls
):
    log = tmp_path / "access.log"
    site = deploy(drives=1, tls=node_tls, flags=[*flags, "--access-log", log])
    bucket, front = guarded_bucket(site), haproxy(example, site.nodes, *edits, tls=client_tls)
    by_scheme = {"tls"} if client_tls else set()

    assert readable(front, bucket, INSIDE) == {"inside", "not-outside"} | by_scheme
    assert readable(front, bucket, OUTSIDE) == by_scheme
    forged = {"X-Forwarded-For": INSIDE, "X-Forwarded-Proto": "https"}
    assert readable(front, bucket, OUTSIDE, forged) == set()

    def reads():
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        return [line for line in lines if line.get("operation") == "GetObject"]

    wait_until(lambda: len(reads()) == 9, "all reads are logged")
    seen = {(line["client"], line["proxy"], line.get("client_in_doubt")) for line in reads()}
    assert seen == {(INSIDE, PROXY, None), (OUTSIDE, PROXY, None), (OUTSIDE, PROXY, True)}

    data = payload(3 * MIB)
    put(front.s3, bucket, "a b//../c+", data)
    assert get(front.s3, bucket, "a b//../c+") == data
    assert "closed a connection" not in site.node.log()


@pytest.mark.parametrize(("example", "flags"), [("end-tls.cfg", TRUSTING), ("pass-tls.cfg", WITH_PROTOCOL)])
def test_the_examples_pass_their_health_checks_and_leave_out_a_stopped_node(deploy, haproxy, example, flags):
    site = deploy(nodes=4, drives=1, tls=True, flags=flags)
    bucket = guarded_bucket(site)
    site.nodes[3].stop()
    # One check of each node, at once. A check times out after the interval, so a short one fails busy nodes.
    front = haproxy(
        example,
        site.nodes,
        ("global\n", "global\n    max-spread-checks 1\n"),
        ("timeout connect 5s", f"timeout connect {PATIENCE_S}s\n    option log-health-checks"),
        ("default-server", f"default-server inter {PATIENCE_S}s"),
    )
    verdicts = [f"to{node.port} succeeded" for node in site.nodes[:3]] + [f"to{site.nodes[3].port} is DOWN"]
    wait_until(lambda: all(it in front.process.log() for it in verdicts), "HAProxy has checked every node")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda source: readable(front, bucket, source), [INSIDE, OUTSIDE] * 20))
    assert results == [{"inside", "not-outside", "tls"}, {"tls"}] * 20
    assert front.process.log().count("is DOWN") == 1


@pytest.mark.parametrize("trusted", [[PROXY], [PROXY, OTHER_PROXY]])
def test_every_hop_must_be_trusted(deploy, haproxy, trusted):
    site = deploy(drives=1, tls=True, flags=["--trusted-proxies", ", ".join(trusted)])
    bucket = guarded_bucket(site)
    front = haproxy("end-tls.cfg", [haproxy("end-tls.cfg", site.nodes)], source=OTHER_PROXY)
    expected = [{"inside", "not-outside", "tls"}, {"tls"}] if OTHER_PROXY in trusted else [set(), set()]
    assert [readable(front, bucket, source) for source in (INSIDE, OUTSIDE)] == expected


def test_an_outer_proxy_that_names_no_client_does_not_pass_for_one(deploy, haproxy):
    site = deploy(drives=1, tls=True, flags=["--trusted-proxies", f"{PROXY}, {OTHER_PROXY}"])
    bucket, inner = guarded_bucket(site), haproxy("end-tls.cfg", site.nodes)
    front = haproxy("end-tls.cfg", [inner], (r"    option forwardfor\n", ""), source=OTHER_PROXY)
    assert readable(front, bucket, OUTSIDE) == set()


def test_only_a_trusted_proxy_may_send_a_proxy_header_and_it_must(deploy):
    site = deploy(drives=1, flags=WITH_PROTOCOL)
    node, bucket = site.node, guarded_bucket(site)
    line = b"PROXY TCP6 2001:db8::7 ::1 4711 443\r\n"
    request = f"GET /{bucket}/inside HTTP/1.1\r\nHost: h\r\n\r\n".encode()

    with ExitStack() as stack:
        late = [stack.enter_context(connect(node, PROXY, line[:size])) for size in range(len(line))]
        assert readable(node, bucket, INSIDE) == {"inside", "not-outside"}, "nobody waits for those"

        with connect(node, PROXY, line + request) as raw:
            assert raw.recv(12) == b"HTTP/1.1 200"
        raw = connect(node, PROXY)
        for byte in line:
            raw.sendall(bytes([byte]))
            time.sleep(0.002)
        assert readable_over(raw, node, bucket) == {"inside", "not-outside"}
        assert readable_over(connect(node, PROXY, b"PROXY UNKNOWN\r\n"), node, bucket) == set()
        assert readable(node, bucket, OUTSIDE) == set(), "a socket's number is used again, but not its header"

        with pytest.raises((AssertionError, OSError, http.client.HTTPException)):
            readable_over(connect(node, OUTSIDE, line), node, bucket)
        for start in request, b"PROXY " + b"x" * 200, b"\r\n\r\n\0\r\nQUIT\n\x21\x11\xff\xff":
            assert is_closed_unanswered(connect(node, PROXY, start))
        assert "does not begin with a PROXY header" in node.log()
        assert all(is_closed_unanswered(raw) for raw in late)

        stack.enter_context(connect(node, PROXY, line[:9]))
        node.stop()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--trusted-proxies", "lb.example.com"], "'lb.example.com' is not an IP address"),
        (["--trusted-proxies", "10.0.0.1,10.0.0.0/33"], "'10.0.0.0/33' is not"),
        (["--trusted-proxies", "0.0.0.0/0"], "every client"),
        (["--proxy-protocol"], "needs --trusted-proxies"),
    ],
)
def test_wrong_settings_are_refused_by_name(tmp_path, flags, cause):
    result = run_tarn("server", *flags, tmp_path, check=False)
    assert result.returncode == 2 and cause in result.stderr
