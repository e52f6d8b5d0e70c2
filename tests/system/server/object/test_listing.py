"""ListObjects V1 and V2 and ListObjectVersions, by example and against a model."""

import pytest

from harness.holdings import set_versioning
from harness.metrics import calls_made
from harness.objects import etag_of, get, keys, put
from harness.waiting import in_parallel, wait_until

pytestmark = pytest.mark.sanitized

# Neighbours of the delimiter in byte order, text that needs escaping, and code points that UTF-16 orders
# differently from UTF-8.
PIECES = ["a", "a", "b", "ab", "/", "/", "/", ".", "0", "-", "+", " ", "%", "&", "é", "\uff5e", "\U0001f600"]
DELIMITERS = ["", "/", "/", "/", "a", "ab", "//", "+", "é"]

# For each API: the operation, where it lists keys, its first marker, and how a page names the next.
APIS = {
    "v1": ("list_objects", "Contents", "Marker", ("Marker", "NextMarker")),
    "v2": ("list_objects_v2", "Contents", "StartAfter", ("ContinuationToken", "NextContinuationToken")),
    "versions": ("list_object_versions", "Versions", "KeyMarker", ("KeyMarker", "NextKeyMarker")),
}

every_api = pytest.mark.parametrize("api", APIS)


def model_listing(names, prefix, delimiter, after):
    """(name, is_prefix) in order. Python orders strings as UTF-8 orders their bytes."""
    entries = set()
    for name in names:
        if name.startswith(prefix) and name > after:
            cut = name.find(delimiter, len(prefix)) if delimiter else -1
            entries.add((name, False) if cut < 0 else (name[: cut + len(delimiter)], True))
    return sorted(entry for entry in entries if entry[0] > after)


def real_listing(clients, bucket, api, prefix="", delimiter="", after="", page_size=1000):
    """Follows the pages to the end, asking each client in turn."""
    operation, field, first_marker, (marker, next_marker) = APIS[api]
    request = {"Bucket": bucket, "Prefix": prefix, "Delimiter": delimiter, "MaxKeys": page_size}
    request |= {first_marker: after} if after else {}
    entries = []
    for turn in range(1000):
        reply = getattr(clients[turn % len(clients)], operation)(**request)
        names = [(entry["Key"], False) for entry in reply.get(field, [])]
        prefixes = [(entry["Prefix"], True) for entry in reply.get("CommonPrefixes", [])]
        assert names == sorted(names) and prefixes == sorted(prefixes)
        page = sorted(names + prefixes)
        assert len(page) <= page_size and reply.get("KeyCount", len(page)) == len(page)
        entries += page
        if not reply["IsTruncated"]:
            return entries
        assert len(page) == page_size
        request[marker] = page[-1][0] if api == "v1" and not delimiter else reply[next_marker]
    raise AssertionError("the listing does not end")


def put_all(s3, bucket, names):
    in_parallel(lambda name: put(s3, bucket, name), names)


@pytest.mark.on("node", "cluster")
@pytest.mark.parametrize("rounds", [3, pytest.param(60, marks=pytest.mark.soak)])
def test_listing_agrees_with_a_model(deployment, bucket, rng, rounds):
    clients, names = [node.s3 for node in deployment.nodes], set()

    def text():
        return "".join(rng.choices(PIECES, k=rng.randint(1, 5)))

    def start_of_a_name():
        name = rng.choice(sorted(names))
        return name[: rng.randint(1, len(name))]

    for _ in range(rounds):
        added = {text() for _ in range(40)}
        put_all(rng.choice(clients), bucket, added)
        names |= added
        removed = rng.sample(sorted(names), len(names) // 3)
        rng.choice(clients).delete_objects(
            Bucket=bucket, Delete={"Objects": [{"Key": key} for key in removed]}
        )
        names -= set(removed)

        for _ in range(25):
            query = {
                "prefix": rng.choice(["", "", start_of_a_name(), start_of_a_name()[:1], text()]),
                "delimiter": rng.choice(DELIMITERS),
                "after": rng.choice(["", "", start_of_a_name(), text()]),
            }
            api, size = rng.choice(list(APIS)), rng.choice([1, 2, 3, 7, 20, 1000])
            listed = real_listing(clients, bucket, api, page_size=size, **query)
            assert listed == model_listing(names, **query), (api, size, query)


@every_api
def test_a_prefix_that_ends_inside_a_name_lists_each_key_once(s3, bucket, api):
    names = ["data/a", "data/a-x", "data/a/1", "data/a/2", "data/a0", "data/ab/3", "data/b"]
    put_all(s3, bucket, names)
    flat = real_listing([s3], bucket, api, "data/a", page_size=1)
    assert [name for name, _ in flat] == names[:-1]
    grouped = real_listing([s3], bucket, api, "data/a", "/", page_size=1)
    assert [name for name, _ in grouped] == ["data/a", "data/a-x", "data/a/", "data/a0", "data/ab/"]


@every_api
def test_a_prefix_vanishes_with_its_last_key(deployment, s3, bucket, api):
    put_all(s3, bucket, ["t/k", "t/deep/er/k", "u/k"])
    s3.create_multipart_upload(Bucket=bucket, Key="t/unfinished")
    s3.delete_object(Bucket=bucket, Key="t/deep/er/k")
    assert real_listing([s3], bucket, api, "t/", "/") == [("t/k", False)]
    s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "t/k"}]})
    for node in deployment.nodes:
        assert real_listing([node.s3], bucket, api, delimiter="/", page_size=1) == [("u/", True)]


def test_a_key_and_a_folder_may_share_a_name(s3, bucket):
    for name in ("n", "n/", "n/c"):
        put(s3, bucket, name, name.encode())
    assert keys(s3, bucket) == ["n", "n/", "n/c"]
    assert real_listing([s3], bucket, "v2", delimiter="/") == [("n", False), ("n/", True)]
    assert get(s3, bucket, "n/c") == b"n/c"


def test_entries_describe_their_objects(s3, bucket):
    put(s3, bucket, "key", b"body")
    modified = s3.head_object(Bucket=bucket, Key="key")["LastModified"]
    (entry,) = s3.list_objects_v2(Bucket=bucket)["Contents"]
    assert (entry["Size"], entry["ETag"], entry["StorageClass"]) == (4, etag_of(b"body"), "STANDARD")
    assert entry["LastModified"].replace(microsecond=0) == modified
    assert "Owner" not in entry
    assert s3.list_objects_v2(Bucket=bucket, FetchOwner=True)["Contents"][0]["Owner"]["ID"]
    assert s3.list_objects(Bucket=bucket)["Contents"][0]["Owner"]["ID"]


def test_a_reply_repeats_its_request(s3, bucket):
    asked = {"Prefix": "a+ %/", "Delimiter": "+", "MaxKeys": 7}
    for call, marker in ((s3.list_objects, "Marker"), (s3.list_objects_v2, "StartAfter")):
        request = asked | {marker: "b+ %"}
        reply = call(Bucket=bucket, **request)
        # botocore does not decode the Prefix of a V1 reply.
        assert all(reply[name] == request[name] for name in ("Delimiter", "MaxKeys", marker))
        assert (reply["Name"], reply["IsTruncated"]) == (bucket, False)
    assert (reply["Prefix"], reply["KeyCount"]) == (asked["Prefix"], 0)


def test_zero_keys_may_be_asked_for(s3, bucket):
    put(s3, bucket, "key")
    reply = s3.list_objects_v2(Bucket=bucket, MaxKeys=0)
    assert (reply["KeyCount"], reply["IsTruncated"]) == (0, False)


@pytest.mark.heavy
def test_a_page_holds_at_most_a_thousand_keys(s3, bucket):
    names = [f"{number:04}" for number in range(1003)]
    put_all(s3, bucket, names)
    for options in ({}, {"MaxKeys": 5000}):
        reply = s3.list_objects_v2(Bucket=bucket, **options)
        assert (reply["KeyCount"], reply["IsTruncated"]) == (1000, True)
    assert keys(s3, bucket) == names

    s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": name} for name in names[:1000]]})
    assert real_listing([s3], bucket, "v2", page_size=2) == [(name, False) for name in names[1000:]]


@pytest.mark.parametrize(
    "query", ["max-keys=x", "max-keys=-1", "encoding-type=x", "list-type=2&continuation-token=%21"]
)
def test_a_bad_parameter_is_refused(node, bucket, query):
    reply = node.request("GET", f"/{bucket}?{query}")
    assert (reply.status, reply.code) == (400, "InvalidArgument")


def test_a_page_of_versions_takes_a_few_calls_however_many_keys_it_has(deploy):
    site = deploy(nodes=4)
    node, bucket = site.node, site.new_bucket()
    set_versioning(site.s3, bucket)
    names = [f"{number:03}{'/below' * (number % 5 == 0)}" for number in range(60)]
    for name in names * 3:
        assert node.request("PUT", f"/{bucket}/{name}", body=b"x").status == 200

    def takes_few_calls():
        """A busy machine adds hedges, and background jobs make calls too."""
        before = calls_made(node, "record")
        of_a_scrape = calls_made(node, "record") - before
        page = site.s3.list_object_versions(Bucket=bucket, Delimiter="/")
        assert (len(page["Versions"]), len(page["CommonPrefixes"])) == (48 * 3, 12)
        return calls_made(node, "record") - before - 2 * of_a_scrape <= 8

    wait_until(takes_few_calls, "each store is asked once for rows, and once for pages")
