"""After a restore, shards that no record names may be the only copies."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.deployment import empty_folder
from harness.healing import bytes_used, run_to_end
from harness.members import refusal, wait_settled
from harness.objects import MIB, get, payload, put
from harness.space import wait_for_space
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized


def test_a_drive_stays_until_the_shards_that_moved_there_after_the_backup_are_found(deploy, tmp_path):
    site = deploy(drives=4, meta=3, flags=["--reclaim-grace", "100ms", "--profile", "2+1"])
    node, bucket, backup = site.node, site.new_bucket(), tmp_path / "backup"
    put(node.s3, bucket, "key", payload(MIB))
    node.tarn("store", "backup", backup)
    target, source = sorted(node.drives, key=bytes_used)[:2]
    node.tarn("drive", "drain", source, "--wait")
    wait_for_space([source])

    node.kill()
    for store in node.stores:
        empty_folder(store)
    node.flags += ["--restore-catalog", backup]
    node.start()
    wait_settled(node)
    node.tarn("store", "restore", backup)
    node.tarn("partitions", "resume", "--yes")
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(refusal, node, "drive", "remove", target, "--wait")
        wait_until(lambda: removal.done() or "'key' lacks shards" in node.log(), "the removal is held up")
        node.tarn("drive", "drain", target, "--cancel")  # Or it would wait some more.
        removal.result()
    assert "is still needed: 'key' lacks shards" in node.log()

    node.tarn("drive", "drain", target)
    run_to_end(node, "scrub")
    node.tarn("drive", "remove", target, "--wait")
    assert get(node.s3, bucket, "key") == payload(MIB)
