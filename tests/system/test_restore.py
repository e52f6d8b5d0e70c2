"""What a restore may and may not bring back."""

from harness.faults import Faults
from harness.objects import get, keys, put
from test_recovery import SKEW_S, restore, start_from_catalog


def test_a_record_from_a_clock_that_ran_ahead_beats_no_later_write(deploy, tmp_path):
    site = deploy(drives=3, meta=1, start=False)
    node, faults = site.node, Faults(site.node)
    faults.skew_clock(SKEW_S)
    site.start()
    bucket = site.new_bucket()
    for key in ("deleted", "kept", "replaced"):
        put(node.s3, bucket, key, b"old")
    node.tarn("store", "backup", tmp_path / "backup")

    faults.skew_clock(0)
    start_from_catalog(node, tmp_path / "backup")
    put(node.s3, bucket, "replaced", b"new")
    node.s3.delete_object(Bucket=bucket, Key="deleted")
    restore(node, tmp_path / "backup")
    assert {key: get(node.s3, bucket, key) for key in keys(node.s3, bucket)} == {
        "kept": b"old",
        "replaced": b"new",
    }
