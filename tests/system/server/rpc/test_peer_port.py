"""Calls between nodes: encrypted with no set-up, safe from replay, and closed to whoever lacks the secret."""

import os
import re
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import peer_port
from harness.environment import CLUSTER_SECRET
from harness.ledger import Ledger
from harness.objects import MIB, SIZE_CLASSES, get, keys, payload, put
from harness.peer_port import HELLO_BYTES, MAC_BYTES
from harness.waiting import PATIENCE_S, wait_until

PLAIN = ["--peer-encryption", "off"]
HANDSHAKES_MAX = 256
HANDSHAKE_S_MAX = 5


@pytest.fixture
def watched(network, deploy, certificates):
    """Starts three nodes whose calls all pass through relays that record them."""

    def start(mode):
        own = ["--peer-tls-cert", certificates.certificate, "--peer-tls-key", certificates.key]
        flags = {"default": [], "off": PLAIN, "certificates": [*own, "--peer-tls-ca", certificates.ca]}
        site = deploy(nodes=3, drives=1, flags=flags[mode], start=False)
        network.is_recording = True
        for node in site.nodes:
            network.attach(node)
        site.start()
        return site

    return start


@pytest.mark.parametrize("mode", ["default", "certificates", "off"])
def test_names_and_bytes_show_on_the_wire_only_with_encryption_off(network, watched, mode):
    site = watched(mode)
    bucket = site.new_bucket()
    words = {f"name-of-{name}": f"bytes of {name}.".encode() for name in SIZE_CLASSES}
    for (key, word), size in zip(words.items(), SIZE_CLASSES.values(), strict=True):
        put(site.s3, bucket, key, word * (size // len(word)))
        assert all(word in get(node.s3, bucket, key) for node in site.nodes)
    assert keys(site.s3, bucket) == sorted(words)

    wire = network.recorded_bytes()
    assert len(wire) > MIB
    for word in [bucket.encode(), *map(str.encode, words), *words.values()]:
        assert (word in wire) == (mode == "off"), word


@pytest.mark.parametrize("mode", ["default", "off"])
@pytest.mark.sanitized
def test_recorded_calls_do_nothing_when_they_are_replayed(network, watched, mode):
    site = watched(mode)
    ledger = Ledger(site.new_bucket())
    for name, size in SIZE_CLASSES.items():
        assert ledger.put(site.s3, name, size) and ledger.delete(site.s3, name)
    recordings = [(it.node, bytes(it.there), bytes(it.back)) for it in list(network.recordings)]
    assert sum(len(there) for _, there, _ in recordings) > SIZE_CLASSES["striped"] // 2

    # A call that ran would be answered. The hello is, and then at most a TLS alert follows.
    for node, there, back in recordings:
        answer = peer_port.exchange(node.peer_port, there)
        assert len(answer) < HELLO_BYTES + MAC_BYTES and answer[:HELLO_BYTES] != back[:HELLO_BYTES]
    ledger.check(site.s3)


@pytest.mark.sanitized
def test_only_the_secret_opens_the_port(deploy, rng):
    site = deploy(nodes=2, drives=1, flags=PLAIN)
    node, cluster_id = site.node, bytes.fromhex(site.node.status()["cluster_id"])

    def is_admitted(hello, prover_secret):
        with socket.create_connection(("127.0.0.1", node.peer_port), PATIENCE_S) as connection:
            connection.sendall(hello)
            hellos = hello + peer_port.receive(connection, HELLO_BYTES)
            connection.sendall(peer_port.proof_in_the_clear(prover_secret, hellos, "caller"))
            theirs = peer_port.receive(connection, MAC_BYTES)
        assert theirs in (b"", peer_port.proof_in_the_clear(CLUSTER_SECRET, hellos, "callee"))
        return theirs != b""

    good = peer_port.hello(CLUSTER_SECRET, cluster_id, peer_port.CLEAR)
    assert is_admitted(good, CLUSTER_SECRET)
    assert not is_admitted(good, "another secret")
    assert not is_admitted(peer_port.hello(CLUSTER_SECRET, bytes(16), peer_port.CLEAR), CLUSTER_SECRET)

    # A stranger gets neither the cluster's id nor a MAC to test guesses against.
    for secret in ("", "another secret"):
        answer = peer_port.exchange(node.peer_port, peer_port.hello(secret, cluster_id, peer_port.CLEAR))
        assert len(answer) == HELLO_BYTES and answer.endswith(bytes(MAC_BYTES)) and cluster_id not in answer
    for data in (b"GET /-/metrics HTTP/1.1\r\nHost: x\r\n\r\n", good[:-1], rng.randbytes(5000)):
        assert peer_port.exchange(node.peer_port, data) == b""


def test_connections_without_a_proof_get_no_thread_and_little_time(deploy):
    site = deploy(nodes=3, drives=1)
    node, other, bucket = *site.nodes[:2], site.new_bucket()
    process, cluster_id = Path(f"/proc/{node.child.pid}"), bytes.fromhex(node.status()["cluster_id"])
    threads, files = (len(os.listdir(process / name)) for name in ("task", "fd"))
    peak = node.peak_memory_bytes()

    # A hello as it can be recorded, which starts TLS; and a hello that never ends.
    recorded = peer_port.hello(CLUSTER_SECRET, cluster_id, peer_port.SECRET)
    with ExitStack() as stack:
        held = []
        for data in [recorded] * (HANDSHAKES_MAX + 50) + [recorded[:5]] * 400:
            held.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", node.peer_port), PATIENCE_S))
            )
            held[-1].sendall(data)
        assert len(peer_port.receive(held[HANDSHAKES_MAX + 49], HELLO_BYTES)) == HELLO_BYTES
        assert len(os.listdir(process / "task")) < threads + 20
        assert len(os.listdir(process / "fd")) < files + HANDSHAKES_MAX + 40
        if "asan" not in (process / "maps").read_text():
            assert node.peak_memory_bytes() < peak + 32 * MIB

        # A node that starts meanwhile gets in.
        other.stop()
        site.start_nodes()
        put(other.s3, bucket, "key", payload(MIB))
        assert get(node.s3, bucket, "key") == payload(MIB)
        began = time.monotonic()
        for connection in held:
            assert len(peer_port.receive(connection, MIB)) <= HELLO_BYTES
        assert time.monotonic() - began < 4 * HANDSHAKE_S_MAX


@pytest.mark.parametrize("odd_one", ["off", "certificates"])
def test_a_node_with_another_setting_is_named_and_never_followed(deploy, certificates, odd_one):
    site = deploy(nodes=3, drives=1)
    first, _, odd = site.nodes
    own = ["--peer-tls-cert", certificates.certificate, "--peer-tls-key", certificates.key]
    odd.stop()
    odd.flags += PLAIN if odd_one == "off" else own
    odd.start(wait=False)

    setting = "peer-encryption = off" if odd_one == "off" else "peer-tls-cert"
    wait_until(
        lambda: f"it has {setting}, and this node has peer-encryption = on" in first.log(), "it is named"
    )
    named = re.compile(f"cannot reach node 'node1'.*this node has {setting}")
    wait_until(lambda: named.search(odd.log()), "it names the others")
    wait_until(lambda: [it["online"] for it in first.status()["nodes"]] == [True, True, False], "it is out")
    assert odd.health() == 503
