"""More work than a node has memory for."""

from contextlib import ExitStack, closing, suppress

import pytest

from harness.objects import KIB, MIB, get, payload, put
from harness.overload import Crowd, upload_all_at_once
from harness.waiting import PATIENCE_S, wait_until

MEMORY = 160 * MIB


@pytest.fixture
def site(deploy):
    return deploy(flags=["--memory", MEMORY])


def test_stalled_uploads_do_not_keep_memory_from_the_others(site):
    bucket = site.new_bucket()
    with ExitStack() as stalled:
        connections = [
            stalled.enter_context(
                closing(site.node.begin_request("PUT", f"/{bucket}/slow", {"content-length": 64 * MIB}))
            )
            for _ in range(20)
        ]

        def upload_while_they_trickle():
            for connection in connections:
                with suppress(OSError):
                    connection.send(b"x")
            return upload_all_at_once(site.node, bucket, 1, 8 * MIB, patience_s=0)["200"]

        wait_until(upload_while_they_trickle, "an upload gets through")


@pytest.mark.heavy
def test_a_crowd_gets_slow_down_and_memory_stays_within_its_bound(site):
    node, bucket = site.node, site.new_bucket()
    put(node.s3, bucket, "small", payload(100 * KIB))
    put(node.s3, bucket, "large", payload(24 * MIB))
    with Crowd(node, bucket, "small", "large") as crowd:
        crowd.gather(200)
        crowd.gather_idle(2000)
        assert set(crowd.answers) <= {"200", "503 SlowDown", "closed"}
    wait_until(lambda: node.health() == 200, "the node lets connections in again")
    answers = upload_all_at_once(node, bucket, 32, 8 * MIB, PATIENCE_S)
    assert answers["200"] == 32 and set(answers) <= {"200", "503 SlowDown"}
    assert get(node.s3, bucket, "upload/31") == payload(8 * MIB)
    assert node.peak_memory_bytes() <= MEMORY
