"""Batched reads: their entries, ranges, errors and permissions."""

import codecs
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.batches import ask_batch, batch_body, entries_of, read_batch
from harness.environment import ACCESS_KEY, SECRET_KEY
from harness.holdings import set_versioning
from harness.objects import MIB, PART_MIN, SIZE_CLASSES, etag_of, payload, put, put_multipart
from harness.transfers import read_tree
from harness.users import User, set_policy, statement
from harness.wire import refusal, target_of

pytestmark = pytest.mark.sanitized

MISSING, DENIED = (404, "NoSuchKey"), (403, "AccessDenied")


def untar(reply, folder):
    return subprocess.run(["tar", "-xC", folder], input=reply.body, capture_output=True, check=False)


@pytest.mark.on("node", "cluster")
def test_items_are_python_slices_of_their_objects(node, s3, bucket, rng):
    objects = {name: payload(size) for name, size in (SIZE_CLASSES | {"empty": 0, "block": 512}).items()}
    for key, data in objects.items():
        put(s3, bucket, key, data)
    parts = [payload(PART_MIN), payload(1000)]
    put_multipart(s3, bucket, "parts", parts)
    objects["parts"] = b"".join(parts)

    def near(size):
        return rng.choice([0, 1, size - 1, size, size + 1, size - 1001, rng.randint(0, size), 2**63 - 1])

    assert entries_of(ask_batch(node, bucket, list(objects))) == list(objects.items())
    for count in (0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 60):
        items = []
        for key in rng.choices(list(objects), k=count):
            offset = rng.choice([None, near(len(objects[key])), -near(len(objects[key]))])
            length = rng.choice([None, abs(near(len(objects[key]))), rng.randrange(70_000)])
            items.append({"key": key, "offset": offset, "length": length})
        wanted = [objects[item["key"]][item["offset"] :][: item["length"]] for item in items]
        assert read_batch(node, bucket, items) == wanted, items


def test_gnu_tar_and_tarfile_read_every_name(node, s3, bucket, tmp_path):
    plain = ["a", "é/猫 +%20&<\n'\".jpg", "x" * 100, "d" * 155 + "/" + "n" * 100]
    long = ["y" * 101, "e" * 156 + "/n", "/".join(["猫" * 68] * 5)]
    long += [("z" * 200 + "/") * 4 + "z" * size for size in range(183, 189)]  # Records of about 1000 bytes.
    for key in plain + long:
        put(s3, bucket, key, key.encode()[:512])

    reply = ask_batch(node, bucket, plain + long)
    assert reply.headers["content-type"] == "application/x-tar"
    assert entries_of(reply) == [(key, key.encode()[:512]) for key in plain + long]
    result = untar(reply, tmp_path)
    assert (result.returncode, result.stderr) == (0, b"")
    assert read_tree(tmp_path) == dict(entries_of(reply))
    assert len(ask_batch(node, bucket, plain).body) == 1024 * len(plain) + 1024, "one header each"


def test_bytes_under_a_folders_name_are_not_taken_for_headers(node, s3, bucket, tmp_path):
    put(s3, bucket, "planted", b"x")
    archive = ask_batch(node, bucket, ["planted"]).body
    put(s3, bucket, "empty/")
    put(s3, bucket, "full/", archive)

    assert untar(ask_batch(node, bucket, ["empty/", "full/"]), tmp_path).returncode == 0
    assert read_tree(tmp_path) == {"full/.tarn-data": archive}
    assert (tmp_path / "empty").is_dir()


def test_curl_signs_a_batch(node, s3, bucket):
    put(s3, bucket, "a", b"a")
    command = [
        "curl",
        "--fail",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "--user",
        f"{ACCESS_KEY}:{SECRET_KEY}",
    ]
    command += ["--data", batch_body(["a"]), f"{node.url}/{bucket}?batch="]
    assert (
        subprocess.run(command, capture_output=True, check=True).stdout == ask_batch(node, bucket, ["a"]).body
    )


def test_the_first_missing_key_fails_the_request_by_name(node, s3, bucket):
    put(s3, bucket, "a", b"a")
    reply = ask_batch(node, bucket, ["a"] * 600 + ["<gone>", "a", "gone too"])
    assert (refusal(reply), reply.texts("Key"), reply.texts("Item")) == (MISSING, ["<gone>"], ["600"])
    assert refusal(ask_batch(node, f"{bucket}-not", ["a"], on_error="entry")) == (404, "NoSuchBucket")


def test_an_error_entry_never_has_the_keys_name(node, s3, bucket, tmp_path):
    put(s3, bucket, "a", b"a")
    reply = ask_batch(node, bucket, ["gone", "a", "x" * 200], on_error="entry")
    assert entries_of(reply) == [
        ("gone.tarn-error", MISSING),
        ("a", b"a"),
        ("x" * 200 + ".tarn-error", MISSING),
    ]

    assert b"TARN.code" in untar(reply, tmp_path).stderr
    files = read_tree(tmp_path)
    assert sorted(files) == ["a", "gone.tarn-error", "x" * 200 + ".tarn-error"]
    assert files["gone.tarn-error"].startswith(b"404 NoSuchKey: ")


def test_versions_and_etags(node, s3, bucket):
    set_versioning(s3, bucket)
    old, new = (put(s3, bucket, "a", data)["VersionId"] for data in (b"old", b"new"))
    kept = put(s3, bucket, "deleted", b"kept")["VersionId"]
    marker = s3.delete_object(Bucket=bucket, Key="deleted")["VersionId"]
    cases = [
        ({"key": "a", "version_id": old}, b"old"),
        ({"key": "a", "version_id": new, "offset": 1}, b"ew"),
        ({"key": "a", "etag": etag_of(b"new")}, b"new"),
        ({"key": "a", "etag": etag_of(b"new").strip('"')}, b"new"),
        ({"key": "a", "etag": etag_of(b"old")}, (412, "PreconditionFailed")),
        ({"key": "a", "version_id": kept}, (404, "NoSuchVersion")),
        ({"key": "a", "version_id": "nonsense"}, (400, "InvalidArgument")),
        ({"key": "deleted"}, MISSING),
        ({"key": "deleted", "version_id": kept}, b"kept"),
        ({"key": "deleted", "version_id": marker}, (405, "MethodNotAllowed")),
    ]
    assert read_batch(node, bucket, [item for item, _ in cases], on_error="entry") == [it for _, it in cases]
    for item, wanted in cases:
        if isinstance(wanted, tuple):
            assert refusal(ask_batch(node, bucket, [item])) == wanted


def test_each_item_is_answered_as_its_get(deployment, s3, bucket):
    """The batch goes to another node than the permissions did."""
    node = deployment.nodes[-1]
    set_versioning(s3, bucket)
    items = []
    for folder in ("in", "out", "public", "in/denied"):
        for name, options in (("plain", {}), ("secret", {"Tagging": "class=secret"})):
            version = put(s3, bucket, f"{folder}/{name}", name.encode(), **options)["VersionId"]
            items += [{"key": f"{folder}/{name}"}, {"key": f"{folder}/{name}", "version_id": version}]
        marker = s3.delete_object(Bucket=bucket, Key=f"{folder}/deleted")["VersionId"]
        items += [{"key": f"{folder}/deleted", "version_id": marker}, {"key": f"{folder}/missing"}]
    put(s3, bucket, "out/by-acl", b"acl", ACL="public-read")
    items += [{"key": "out/by-acl"}, {"key": "out/plain", "etag": "other"}]
    reader = User(deployment.node).allow(f"{bucket}/in/", "--read")
    historian, stranger = User(deployment.node), User(deployment.node)
    secret = {"StringEquals": {"s3:ExistingObjectTag/class": "secret"}}
    elsewhere = {"IpAddress": {"aws:SourceIp": "192.0.2.0/24"}}
    set_policy(
        s3,
        bucket,
        statement("Allow", "*", "s3:GetObject", f"{bucket}/public/*"),
        statement("Allow", "*", "s3:GetObject", f"{bucket}/*", Condition=elsewhere),
        statement("Allow", historian, "s3:GetObjectVersion", f"{bucket}/*"),
        statement("Deny", "*", "s3:GetObject", f"{bucket}/*", Condition=secret),
        statement("Deny", reader, "s3:GetObject", f"{bucket}/in/denied/*"),
    )

    def as_get(item, **who):
        query = f"versionId={item['version_id']}" if "version_id" in item else ""
        headers = {"if-match": item["etag"]} if "etag" in item else {}
        reply = node.request("GET", target_of(bucket, item["key"], query), headers, **who)
        return reply.body if reply.status == 200 else refusal(reply)

    seen = set()
    for who in [{"signer": user.signer()} for user in (reader, historian, stranger)] + [{"signed": False}]:
        answers = read_batch(node, bucket, items, on_error="entry", **who)
        assert answers == [as_get(item, **who) for item in items]
        first = next(index for index, answer in enumerate(answers) if isinstance(answer, tuple))
        reply = ask_batch(node, bucket, items, **who)
        assert (refusal(reply), reply.texts("Key")) == (answers[first], [items[first]["key"]])
        seen |= set(answers)
    assert seen >= {b"plain", b"secret", b"acl", MISSING, DENIED, (405, "MethodNotAllowed")}

    def told_of(key):
        return ask_batch(node, bucket, [key], stranger.signer(), on_error="entry").body

    while_missing = told_of("out/later")
    put(s3, bucket, "out/later", b"later")
    assert told_of("out/later") == while_missing, "nothing tells whether the key exists"


BAD_BODIES = [
    (b"", "not JSON"),
    (b'{"items": [{"key": "a"},]}', "line 1"),
    ('{"items": []}'.encode("utf-16"), "UTF-8"),
    (b'{"items": [{"key": "\xe9"}]}', "UTF-8"),
    (b'{"items": [{"key": "a", "key": "b"}]}', "duplicate"),
    (b"[]", '"items"'),
    (b'{"items": [], "onerror": "entry"}', '"onerror"'),
    (b'{"items": [], "on_error": true}', '"on_error"'),
    (b'{"items": ["a"]}', "Item 0"),
    (batch_body(["a", {"key": "a", "size": 1}]), 'Item 1: "size"'),
    (batch_body([""]), '"key"'),
    (batch_body([{"key": 7}]), '"key"'),
    (batch_body(["a\0b"]), "NUL"),
    (batch_body(["k" * 1025]), "1024 bytes"),
    (batch_body([{"key": "a", "offset": "5"}]), '"offset"'),
    (batch_body([{"key": "a", "offset": 1.5}]), '"offset"'),
    (batch_body([{"key": "a", "offset": 2**64}]), "too big"),
    (batch_body([{"key": "a", "length": -1}]), '"length"'),
    (batch_body([{"key": "a", "version_id": ""}]), '"version_id"'),
    (batch_body(["a"] * 10_001), "10000 items"),
    (b"[" * MIB, "10000 items"),
    (b" " * (4 * MIB + 1), ""),
]


def test_a_malformed_batch_is_told_why(node, s3, bucket):
    for body, cause in BAD_BODIES:
        reply = node.request("POST", f"/{bucket}?batch", body=body)
        assert reply.status == 400, body[:80]
        assert cause in reply.texts("Message")[0], body[:80]

    put(s3, bucket, "é", b"a")
    text = json.dumps({"on_error": None, "items": [{"key": "é"}]}, indent=2, ensure_ascii=False)
    saved = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode() + b"\r\n"
    assert entries_of(node.request("POST", f"/{bucket}?batch=", body=saved)) == [("é", b"a")]
    assert node.request("POST", f"/{bucket}?batch", {"if-match": "*"}, saved).status == 501


def test_a_batch_shows_every_write_that_has_returned(deployment, bucket):
    keys = [f"key-{number}" for number in range(6)]
    written, stop = dict.fromkeys(keys, 0), threading.Event()

    def body(count):
        return b"%08d" % count * (10, 1000, 5000)[count % 3]

    def write(key, s3):
        while not stop.is_set():
            put(s3, bucket, key, body(written[key] + 1))
            written[key] += 1

    for key in keys:
        put(deployment.s3, bucket, key, body(0))
    with ThreadPoolExecutor(len(keys)) as pool:
        writers = [pool.submit(write, key, deployment.nodes[i % 4].s3) for i, key in enumerate(keys)]
        try:
            for turn in range(80):
                least = dict(written)
                for key, data in entries_of(ask_batch(deployment.nodes[turn % 4], bucket, keys)):
                    assert data == body(int(data[:8]))
                    assert least[key] <= int(data[:8]) <= written[key] + 1
        finally:
            stop.set()
    for writer in writers:
        writer.result()
