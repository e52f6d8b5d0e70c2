"""Who may send a replica, and what must not pass for copied or for whole."""

import time
import urllib.error
import urllib.request

import pytest

from harness.gate import DENIED
from harness.holdings import set_versioning
from harness.objects import keys, put, refused
from harness.replication import replicate, status, wait_for
from harness.users import User, anonymous, set_policy, statement
from harness.waiting import in_parallel


def as_replicas(s3, written_ms=1):
    def add_origin(request, **_):
        request.headers["x-tarn-origin"] = f"1-1-{written_ms}"

    s3.meta.events.register("before-sign.s3", add_origin)
    return s3


def test_leave_to_put_is_no_leave_to_send_a_replica(deploy):
    site = deploy(drives=3)
    node, bucket = site.node, site.new_bucket()
    set_versioning(site.s3, bucket)
    stranger, barred = User(node), User(node).allow(bucket, "--write")
    set_policy(
        site.s3,
        bucket,
        statement("Allow", "*", ["s3:PutObject", "s3:DeleteObject"], f"{bucket}/*"),
        statement("Deny", barred, "s3:Replicate*", f"{bucket}/*"),
    )
    for s3 in (anonymous(node), stranger.s3, barred.s3):
        s3.put_object(Bucket=bucket, Key="plain")
        as_replicas(s3)
        for call in (s3.put_object, s3.create_multipart_upload, s3.delete_object):
            with refused(403, "AccessDenied"):
                call(Bucket=bucket, Key="forged")

    url = site.s3.generate_presigned_url("put_object", {"Bucket": bucket, "Key": "forged"})
    with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
        urllib.request.urlopen(urllib.request.Request(url, None, {"x-tarn-origin": "1-1-1"}, method="PUT"))
    assert b"a replica needs" in refusal.value.read()

    sender = User(node).allow(bucket, "--write")
    tomorrow_ms = int(time.time() + 86400) * 1000
    with refused(400, "InvalidArgument"):
        as_replicas(sender.client(node), tomorrow_ms).put_object(Bucket=bucket, Key="late")
    as_replicas(sender.s3).put_object(Bucket=bucket, Key="replica")
    assert keys(site.s3, bucket) == ["plain", "replica"] and status(site.s3, bucket, "replica") == "REPLICA"


def test_a_marker_that_was_copied_before_its_shards_still_waits_for_them(linked):
    near, far, gate, bucket = linked
    put(near.s3, bucket, "step/.metadata", b"x")
    time.sleep(2.1)  # Longer than the nodes' clocks may differ.
    put(near.s3, bucket, "step/shard", b"x")
    gate.judge = lambda request: DENIED if request.path.endswith("/shard") else None
    replicate(near, bucket, f"far/{bucket}")
    for key in ("z1", "z2", "z3"):  # Whole passes lie between these.
        put(near.s3, bucket, key, b"x")
        wait_for(near.s3, bucket, key)
    assert keys(far.s3, bucket) == ["z1", "z2", "z3"]
    gate.judge = lambda _: None
    wait_for(near.s3, bucket, "step/.metadata")


def test_many_refused_keys_do_not_keep_the_next_from_its_turn(linked):
    near, _, gate, bucket = linked
    in_parallel(lambda key: put(near.s3, bucket, key, b"x"), [f"bad{number}" for number in range(200)])
    put(near.s3, bucket, "good", b"x")
    gate.judge = lambda request: DENIED if "/bad" in request.path else None
    replicate(near, bucket, f"far/{bucket}")
    wait_for(near.s3, bucket, "good")
