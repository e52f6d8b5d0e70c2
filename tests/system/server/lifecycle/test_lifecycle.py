"""Lifecycle rules: the API, and the job that applies them. A pass goes in key order, so once a key that sorts
last has gone, the others have been judged."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

import pytest

from harness.faults import Faults
from harness.holdings import history, open_uploads, rule, set_rules, set_versioning, usage
from harness.objects import SIZE_CLASSES, Upload, get, head, keys, payload, put, put_multipart, refused
from harness.waiting import in_parallel, wait_until

pytestmark = pytest.mark.sanitized

ONE_DAY = {"Days": 1}
LONG_AGO = {"Date": datetime(2020, 1, 1, tzinfo=UTC)}
FAR_OFF = {"Date": datetime(2200, 1, 1, tzinfo=UTC)}
SCRATCH = {"Key": "kind", "Value": "scratch"}


@pytest.fixture
def hasty(node, bucket):
    """A bucket whose days are short."""
    node.tarn("bucket", "set", bucket, "--lifecycle-day", "200ms")
    return bucket


def test_rules_read_back_as_written_through_any_node(deployment, s3, bucket):
    every = {"Prefix": "<ü>/", "Tags": [SCRATCH], "ObjectSizeGreaterThan": 0, "ObjectSizeLessThan": 9}
    rules = [
        {"ID": "old form", "Prefix": "", "Status": "Disabled", "Expiration": {"Days": 2**31 - 1}},
        rule("and", {"And": every}, Expiration=FAR_OFF),
        rule("empty prefix", {"Prefix": ""}, Expiration={"ExpiredObjectDeleteMarker": False}),
        rule("tag", {"Tag": {"Key": "k", "Value": ""}}, NoncurrentVersionExpiration={"NoncurrentDays": 3}),
        rule("count", NoncurrentVersionExpiration={"NoncurrentDays": 1, "NewerNoncurrentVersions": 100}),
        rule("alone", AbortIncompleteMultipartUpload={"DaysAfterInitiation": 7}),
    ]
    rules += [rule(f"run-{n}", {"Prefix": f"runs/{n}/"}, Expiration=ONE_DAY) for n in range(994)]
    other = deployment.nodes[-1].s3
    set_rules(s3, bucket, *rules)
    with refused(400, "InvalidRequest"):
        set_rules(s3, bucket, *rules, rule("one too many", Expiration=ONE_DAY))
    assert other.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"] == rules

    other.delete_bucket_lifecycle(Bucket=bucket)
    with refused(404, "NoSuchLifecycleConfiguration"):
        s3.get_bucket_lifecycle_configuration(Bucket=bucket)


def test_a_rule_that_could_be_misread_is_refused(node, s3, bucket):
    days = "<Expiration><Days>1</Days></Expiration>"
    tag = "<Tag><Key>k</Key><Value>v</Value></Tag>"
    abort = "<AbortIncompleteMultipartUpload><DaysAfterInitiation>1</DaysAfterInitiation>"
    sizes = "<ObjectSizeGreaterThan>5</ObjectSizeGreaterThan><ObjectSizeLessThan>5</ObjectSizeLessThan>"
    cases = {
        days: "MalformedXML",
        f"<Filter>logs/</Filter>{days}": "MalformedXML",
        f"<Filter><prefix>logs/</prefix></Filter>{days}": "MalformedXML",
        f"<Filter><Prefix><Value>logs/</Value></Prefix></Filter>{days}": "MalformedXML",
        f"<Filter><Prefix>a</Prefix>{tag}</Filter>{days}": "MalformedXML",
        f"<Filter><And><Prefix>a</Prefix><Prefix>b</Prefix></And></Filter>{days}": "MalformedXML",
        f"<Filter><And/></Filter>{days}": "MalformedXML",
        f"<Filter/><Prefix>a</Prefix>{days}": "MalformedXML",
        f"<Filter><And>{tag}{tag}</And></Filter>{days}": "InvalidTag",
        f"<Filter><And>{sizes}</And></Filter>{days}": "InvalidArgument",
        f"<Filter>{tag}</Filter>{abort}</AbortIncompleteMultipartUpload>": "InvalidRequest",
        "<Filter/>": "InvalidRequest",
        "<Filter/><Expiration/>": "MalformedXML",
        "<Filter/><Expiration><Days>0</Days></Expiration>": "InvalidArgument",
        "<Filter/><Expiration><Days>-1</Days></Expiration>": "InvalidArgument",
        "<Filter/><Expiration><Days>4294967297</Days></Expiration>": "InvalidArgument",
        "<Filter/><Expiration><Days>1.5</Days></Expiration>": "MalformedXML",
        "<Filter/><Expiration><Date>2030-01-01T01:00:00Z</Date></Expiration>": "InvalidArgument",
        "<Filter/><Expiration><Days>1</Days><Date>2030-01-01T00:00:00Z</Date></Expiration>": "MalformedXML",
        "<Filter/><NoncurrentVersionExpiration/>": "MalformedXML",
        f"<Filter/>{days}<Transition><Days>1</Days></Transition>": "NotImplemented",
    }
    for body, code in cases.items():
        xml = f"<LifecycleConfiguration><Rule><Status>Enabled</Status>{body}</Rule></LifecycleConfiguration>"
        assert node.request("PUT", f"/{bucket}?lifecycle", body=xml.encode()).code == code, body
    with refused(400, "InvalidArgument"):
        set_rules(s3, bucket, rule(Expiration=ONE_DAY), rule(Expiration=FAR_OFF))
    with refused(404, "NoSuchLifecycleConfiguration"):
        s3.get_bucket_lifecycle_configuration(Bucket=bucket)


def midnight_after(moment, days):
    return datetime.combine(moment.date() + timedelta(days + 1), datetime.min.time(), UTC)


def test_replies_tell_when_the_earliest_rule_acts(s3, bucket):
    set_versioning(s3, bucket)
    set_rules(
        s3,
        bucket,
        rule("later", {"Prefix": "tmp/"}, Expiration={"Days": 30}),
        rule("off", status="Disabled", Expiration=ONE_DAY),
        rule('a "b"', {"Prefix": "tmp/"}, Expiration={"Days": 3}),
        rule("parts", {"Prefix": "tmp/"}, AbortIncompleteMultipartUpload={"DaysAfterInitiation": 2}),
    )
    written = put(s3, bucket, "tmp/key")
    seen = head(s3, bucket, "tmp/key")
    date, name = seen["Expiration"].removeprefix('expiry-date="').split('", rule-id=')
    assert (parsedate_to_datetime(date), name) == (midnight_after(seen["LastModified"], 3), '"a%20%22b%22"')
    assert written["Expiration"] == seen["Expiration"]
    assert "Expiration" not in put(s3, bucket, "kept")
    put(s3, bucket, "tmp/key")
    assert "Expiration" not in head(s3, bucket, "tmp/key", VersionId=written["VersionId"])

    created = s3.create_multipart_upload(Bucket=bucket, Key="tmp/big")
    due = midnight_after(s3.list_multipart_uploads(Bucket=bucket)["Uploads"][0]["Initiated"], 2)
    for reply in (created, s3.list_parts(Bucket=bucket, Key="tmp/big", UploadId=created["UploadId"])):
        assert (reply["AbortDate"], reply["AbortRuleId"]) == (due, "parts")


def test_objects_expire_by_age_date_prefix_tag_and_size(node, s3, hasty):
    kept = ["age", "aged", "both/no-tag", "far/x", "off/x", "size/10", "size/20", "tag/other", "young/x"]
    gone = ["age/x", "age/deep/x", "both/x", "date/x", "size/11", "size/19", "tag/x", "zz"]
    tags = {
        "both/x": "a=1&kind=scratch",
        "both/no-tag": "a=1",
        "tag/x": "kind=scratch",
        "tag/other": "kind=x",
    }
    for key in kept + gone:
        size = int(key[5:]) if key.startswith("size/") else 1
        put(s3, hasty, key, bytes(size), Tagging=tags.get(key, ""))
    for name, size in SIZE_CLASSES.items():
        put(s3, hasty, f"age/{name}", payload(size))
    put_multipart(s3, hasty, "age/parts", [b"part"])
    put(s3, hasty, "zz")
    sized = {"Prefix": "size/", "ObjectSizeGreaterThan": 10, "ObjectSizeLessThan": 20}
    set_rules(
        s3,
        hasty,
        rule("nested", {"Prefix": "age/deep/"}, Expiration={"Days": 100_000}),
        rule("age", {"Prefix": "age/"}, Expiration=ONE_DAY),
        rule("young", {"Prefix": "young/"}, Expiration={"Days": 100_000}),
        rule("date", {"Prefix": "date/"}, Expiration=LONG_AGO),
        rule("far", {"Prefix": "far/"}, Expiration=FAR_OFF),
        rule("off", {"Prefix": "off/"}, "Disabled", Expiration=ONE_DAY),
        rule("tag", {"And": {"Prefix": "tag/", "Tags": [SCRATCH]}}, Expiration=ONE_DAY),
        rule(
            "both",
            {"And": {"Prefix": "b", "Tags": [SCRATCH, {"Key": "a", "Value": "1"}]}},
            Expiration=ONE_DAY,
        ),
        rule("size", {"And": sized}, Expiration=ONE_DAY),
        rule("last", {"Prefix": "zz"}, Expiration=ONE_DAY),
    )
    wait_until(lambda: set(keys(s3, hasty)) <= set(kept), "all that is due has expired")
    assert keys(s3, hasty) == kept
    assert usage(node, hasty)["live_objects"] == len(kept)


def test_expiry_in_a_versioned_bucket_hides_and_only_further_rules_remove(s3, hasty):
    set_versioning(s3, hasty)
    version = put(s3, hasty, "key", b"data")["VersionId"]
    put(s3, hasty, "lone")
    s3.delete_object(Bucket=hasty, Key="lone")
    s3.delete_object(Bucket=hasty, Key="lone", VersionId=history(s3, hasty)[1][1])
    set_rules(s3, hasty, rule(Expiration=ONE_DAY))
    wait_until(
        lambda: [key for key, _ in history(s3, hasty, "DeleteMarkers")] == ["key"],
        "the object is hidden, and the lone marker has gone",
    )
    assert get(s3, hasty, "key", VersionId=version) == b"data"

    cleanup = rule(
        Expiration={"ExpiredObjectDeleteMarker": True}, NoncurrentVersionExpiration={"NoncurrentDays": 1}
    )
    set_rules(s3, hasty, cleanup)
    live = put(s3, hasty, "live")["VersionId"]
    wait_until(lambda: not history(s3, hasty, "DeleteMarkers"), "the marker has gone")
    assert history(s3, hasty) == [("live", live)]


def test_the_newest_noncurrent_versions_are_kept(s3, hasty):
    set_versioning(s3, hasty)
    written = [("key", put(s3, hasty, "key", b"%d" % n)["VersionId"]) for n in range(40)]
    for _ in range(3):
        s3.delete_object(Bucket=hasty, Key="key")
    recent = [("aged", put(s3, hasty, "aged")["VersionId"]) for _ in range(4)]
    old = {"NoncurrentDays": 100_000, "NewerNoncurrentVersions": 1}
    set_rules(
        s3,
        hasty,
        rule("count", {"Prefix": "key"}, NoncurrentVersionExpiration={"NewerNoncurrentVersions": 2}),
        rule("count and age", {"Prefix": "aged"}, NoncurrentVersionExpiration=old),
    )
    wait_until(lambda: written[0] not in history(s3, hasty), "the oldest version has gone")
    assert history(s3, hasty) == [*reversed(recent), written[-1], written[-2]]
    assert get(s3, hasty, "key", VersionId=written[-2][1]) == b"38"


def test_a_rule_of_its_own_aborts_old_uploads_and_nothing_else(node, s3, hasty):
    put_multipart(s3, hasty, "tmp/done", [b"whole"])
    kept, old = Upload(s3, hasty, "kept"), Upload(s3, hasty, "tmp/old")
    kept.send(1, b"kept")
    old.send(1, payload(SIZE_CLASSES["striped"]))
    set_rules(
        s3, hasty, rule(where={"Prefix": "tmp/"}, AbortIncompleteMultipartUpload={"DaysAfterInitiation": 1})
    )
    wait_until(lambda: usage(node, hasty)["upload_bytes"] == 4, "the old upload's parts have gone")
    assert open_uploads(s3, hasty) == ["kept"]
    with refused(404, "NoSuchUpload"):
        old.complete()
    kept.complete()
    assert [get(s3, hasty, key) for key in ("kept", "tmp/done")] == [b"kept", b"whole"]


def await_passes(s3, buckets):
    """Returns once a pass that began after this call has been through each bucket."""
    mark = rule(f"mark-{time.time_ns()}", {"Prefix": "zz"}, Expiration=LONG_AGO)
    for bucket in buckets:
        put(s3, bucket, "zz")
        set_rules(s3, bucket, rule(Expiration={"Days": 2}), mark)
    wait_until(lambda: not any("zz" in keys(s3, bucket) for bucket in buckets), "every bucket had a pass")


@pytest.mark.heavy
def test_one_wrong_clock_expires_nothing_early_and_a_dead_node_s_buckets_are_taken_over(deploy):
    site = deploy(nodes=3, drives=2, start=False)
    clocks = [Faults(node) for node in site.nodes]
    site.start()
    odd, sound, _ = site.nodes
    buckets = [site.new_bucket() for _ in range(12)]
    in_parallel(lambda bucket: put(sound.s3, bucket, "key"), buckets)

    clocks[0].skew_clock(30 * 86400)
    await_passes(sound.s3, buckets)
    assert all(keys(sound.s3, bucket) == ["key"] for bucket in buckets)

    # A node whose clock is behind must not date what it writes into the past.
    clocks[0].skew_clock(-600)
    put(odd.s3, buckets[0], "key")
    assert datetime.now(UTC) - head(sound.s3, buckets[0], "key")["LastModified"] < timedelta(minutes=5)

    odd.kill()
    await_passes(sound.s3, buckets)
