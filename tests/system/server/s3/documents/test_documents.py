"""Bodies that are parsed, XML and JSON, on a node with the least --memory."""

import base64
import hashlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.objects import MIB, get, put
from harness.users import statement
from harness.waiting import PATIENCE_S, wait_until
from harness.wire import Signer, refusal

pytestmark = pytest.mark.heavy

MEMORY = 128 * MIB
ONE_KEY = "<Object><Key>kept</Key></Object>"


@pytest.fixture
def site(deploy):
    # With as many heaps as malloc would make on 32 cores.
    site = deploy(drives=1, flags=["--memory", MEMORY], env={"MALLOC_ARENA_MAX": "256"})
    yield site
    print("peak MiB:", site.node.peak_memory_bytes() // MIB)
    assert site.node.peak_memory_bytes() <= MEMORY


def send_at_once(node, count, method, target, text):
    """As a client does, each tries again after SlowDown. All must be answered within PATIENCE_S."""
    body, deadline = text.encode(), time.monotonic() + PATIENCE_S
    md5 = base64.b64encode(hashlib.md5(body).digest()).decode()
    headers = node.signed_headers(method, target, {"content-md5": md5}, body)

    def send(_):
        while (reply := node.request(method, target, headers, body, signed=False)).status == 503:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return reply

    with ThreadPoolExecutor(count) as pool:
        replies = list(pool.map(send, range(count)))
    assert time.monotonic() < deadline
    return replies


def each(pattern, count):
    return "".join(pattern.format(number) for number in range(count))


# The root's attributes, what it holds beside one key, and the cause of the refusal.
ODD_DELETES = {
    "attributes": lambda: (each(" a{}=''", 700_000), "", "too long"),
    "spread attributes": lambda: (
        "",
        ("<Object" + each(" a{}=''", 700) + "><Key>k</Key></Object>") * 999,
        "attributes",
    ),
    "namespaces": lambda: (each(" xmlns:n{}='u'", 400_000), "", "too long"),
    "prefixes": lambda: ("", each("<Quiet xmlns:n{}='u'/>", 90_000), "too many names"),
    "comment": lambda: ("", f"<!--{'c' * 8_000_000}-->", "too long"),
    "text": lambda: ("", f"<Quiet>{'t' * 8_000_000}</Quiet>", "text is too long"),
    "elements": lambda: ("", "<a/>" * 2_000_000, "too many elements"),
    "long names": lambda: ("", f"<{'a' * 80}/>" * 99_000, "more than any request"),
    "keys to echo": lambda: ("", f"<Object><Key>{chr(34) * 8000}</Key></Object>" * 999, "far too long"),
}


@pytest.mark.parametrize("shape", ODD_DELETES)
def test_what_no_request_holds_is_refused(site, shape):
    bucket = site.new_bucket()
    put(site.s3, bucket, "kept", b"x")
    attributes, more, cause = ODD_DELETES[shape]()
    text = f"<Delete{attributes}>{ONE_KEY}{more}</Delete>"
    for reply in send_at_once(site.node, 8, "POST", f"/{bucket}?delete", text):
        assert reply.texts("Code") == ["MalformedXML"] and cause in reply.texts("Message")[0]
    assert get(site.s3, bucket, "kept") == b"x"


def test_the_largest_deletes_pass_at_once(site):
    bucket = site.new_bucket()
    keys = [f"{number:04}" + '"' * 1020 for number in range(1000)]
    put(site.s3, bucket, keys[-1], b"x")
    escaped = ("".join(f"&#x{ord(letter):X};" for letter in key) for key in keys)
    text = "".join(f"<Object><Key>{key}</Key><VersionId>null</VersionId></Object>" for key in escaped)
    for reply in send_at_once(site.node, 8, "POST", f"/{bucket}?delete", f"<Delete>{text}</Delete>"):
        assert reply.texts("Key") == keys and len(reply.texts("Deleted")) == 1000
    assert site.s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 0
    idle = b"\ntarn_transfer_memory_used_bytes 0\n"
    wait_until(lambda: idle in site.node.request("GET", "/-/metrics").body, "all room is given back")


def test_the_longest_lists_of_parts_are_read_at_once(site):
    bucket = site.new_bucket()
    upload = site.s3.create_multipart_upload(Bucket=bucket, Key="k", ChecksumAlgorithm="SHA256")
    unset = "<ChecksumCRC32/><ChecksumCRC32C/><ChecksumCRC64NVME/><ChecksumSHA1/>"
    fields = f"<ETag>&quot;{'e' * 32}&quot;</ETag>{unset}<ChecksumSHA256>{'A' * 43}=</ChecksumSHA256>"
    parts = "".join(f"\n  <Part>{fields}<PartNumber>{n}</PartNumber></Part>" for n in range(1, 10_001))
    text = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
    for reply in send_at_once(site.node, 32, "POST", f"/{bucket}/k?uploadId={upload['UploadId']}", text):
        assert reply.code == "InvalidPart", "all was read, and the first part looked for"


def test_json_for_the_admin_api_is_bounded(site):
    text = json.dumps({"names": [{}] * 340_000}, separators=(",", ":"))
    for reply in send_at_once(site.node, 8, "POST", "/-/admin/v1/node/add", text):
        assert refusal(reply) == (400, "InvalidArgument") and b"too many values" in reply.body


def test_bodies_that_wait_for_their_signature_are_bounded(site):
    node, bucket, body = site.node, site.new_bucket(), bytes(8 * MIB)
    target = f"/{bucket}/key"

    def send(signer):
        digest = hashlib.sha256(body).hexdigest()
        headers = signer.authorize("PUT", target, {"host": node.address}, payload_hash=digest)
        return node.request("PUT", target, headers, body, signed=False).status

    with ThreadPoolExecutor(32) as pool:
        assert set(pool.map(send, [Signer(secret_key="wrong")] * 32)) <= {403, 503}
    wait_until(lambda: send(Signer()) == 200, "their room is given back")


def test_parsed_policies_are_not_all_kept(site):
    buckets = [site.new_bucket() for _ in range(100)]
    for bucket in buckets:
        condition = {"NumericEquals": {"s3:max-keys": [7] * 10_000}}
        rule = statement("Allow", "*", "s3:ListBucket", bucket, Condition=condition)
        site.s3.put_bucket_policy(
            Bucket=bucket, Policy=json.dumps({"Statement": rule}, separators=(",", ":"))
        )

    def listed(target):
        return site.node.request("GET", target, signed=False).status

    with ThreadPoolExecutor(32) as pool:
        targets = [f"/{bucket}?max-keys={count}" for count in (7, 8) for bucket in buckets]
        assert list(pool.map(listed, targets)) == [200] * len(buckets) + [403] * len(buckets)
