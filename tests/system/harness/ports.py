"""Loopback ports that no other test run on this machine will pick."""

import os
import socket

# Below the kernel's ephemeral range, so no outgoing connection takes a port while its server restarts.
FIRST, COUNT = 12000, 20000

_claims = []  # Held until this process ends.
_next = os.getpid() * 211 % COUNT


def _claim(port):
    # A name in the abstract socket namespace is a machine-wide lock that leaves nothing behind.
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0tarn-test-port-{port}")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
    except OSError:
        lock.close()
        return False
    _claims.append(lock)
    return True


def free_port(count=1):
    """Returns the first of `count` consecutive free ports."""
    global _next
    for _ in range(COUNT // count):
        first = FIRST + _next
        _next = (_next + count) % COUNT
        if all(_claim(port) for port in range(first, first + count)):
            return first
    raise RuntimeError("no free loopback port")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
