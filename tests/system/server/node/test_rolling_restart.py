"""Nodes restart one at a time, as for maintenance or an upgrade within a feature level."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.objects import SIZE_CLASSES, get, payload, put


@pytest.mark.heavy
def test_nodes_restart_one_by_one_under_load(deploy):
    cluster = deploy(nodes=4, meta=1, flags=["--profile", "8+4"])
    bucket = cluster.new_bucket()
    written = {}

    def work(s3, done):
        for size in itertools.islice(itertools.cycle(SIZE_CLASSES.values()), 300):
            key = f"k{len(written)}"
            put(s3, bucket, key, payload(size, key))
            written[key] = size
            assert get(s3, bucket, key) == payload(size, key)
            if done.wait(0.05):
                return

    for node, other in zip(cluster.nodes, cluster.nodes[1:] + cluster.nodes[:1], strict=True):
        done = threading.Event()
        with ThreadPoolExecutor() as pool:
            client = pool.submit(work, other.s3, done)
            try:
                node.stop()
                cluster.start_nodes()
            finally:
                done.set()
            client.result()
        node.tarn("repair", "--wait")
        assert node.status()["tolerance"]["nodes"] == 1

    for key, size in written.items():
        assert get(cluster.s3, bucket, key) == payload(size, key)
