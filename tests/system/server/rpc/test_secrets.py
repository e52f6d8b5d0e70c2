"""No secret reaches a log, etcd, or the wire between nodes even when that is not encrypted."""

import base64
import re
import urllib.request

import pytest

from harness.environment import CLUSTER_SECRET, SECRET_KEY
from harness.ledger import Ledger
from harness.objects import SIZE_CLASSES, outcome
from harness.users import User
from harness.waiting import wait_until
from harness.wire import Signer

pytestmark = pytest.mark.sanitized

WRONG_SECRET = "another-secret-0123456789abcdefghijklmnopq"


@pytest.fixture
def site(network, deploy):
    site = deploy(nodes=3, drives=1, flags=["--log-level", "debug", "--peer-encryption", "off"], start=False)
    network.is_recording = True
    for node in site.nodes:
        network.attach(node)
        node.flags += ["--access-log", node.log_path.with_name("access.log")]
    site.start()
    site.ledger = Ledger(site.new_bucket())
    for name, size in SIZE_CLASSES.items():
        assert site.ledger.put(site.s3, name, size)
    return site


def spellings(secret):
    return [
        secret[:16],
        secret[-16:],
        secret.encode().hex()[:32],
        base64.b64encode(secret.encode()).decode()[:20],
    ]


def test_no_secret_reaches_a_log_or_the_wire(network, site):
    node, stranger, bucket = site.node, site.nodes[-1], site.ledger.bucket
    user = User(node)
    secrets = [SECRET_KEY, CLUSTER_SECRET, WRONG_SECRET, user.secret_key]
    user.rotate()
    secrets.append(user.secret_key)
    assert outcome(user.client(stranger).list_buckets) == 200
    printed = [node.tarn("status").stdout, node.tarn("status", "--json").stdout]

    # Whoever has a signature can repeat its request, so those count too.
    signatures = []
    for version in ("s3", "s3v4"):
        presigner = node.client(signature_version=version)
        url = presigner.generate_presigned_url("get_object", {"Bucket": bucket, "Key": "inline"})
        urllib.request.urlopen(url).close()
        assert node.request("DELETE", url.removeprefix(node.url), signed=False).status == 403
        signatures.append(re.search(r"Signature=([^&]+)", url)[1])
    assert node.request("GET", f"/{bucket}", signer=Signer(secret_key=WRONG_SECRET)).status == 403
    assert outcome(node.client(access_key=SECRET_KEY).list_buckets) == 403  # The two, swapped by mistake.
    printed.append(node.tarn("status", env={"AWS_SECRET_ACCESS_KEY": WRONG_SECRET}, check=False).stderr)

    stranger.stop()
    stranger.env["TARN_CLUSTER_SECRET"] = WRONG_SECRET
    stranger.start(wait=False)
    wait_until(lambda: "secret" in stranger.log(), "the wrong secret is noticed")
    assert stranger.wait_exit() != 0
    site.nodes[1].kill()
    headers = node.signed_headers("GET", f"/{bucket}/striped")
    assert node.request("GET", f"/{bucket}/striped", headers, signed=False).status == 503
    signatures.append(headers["authorization"][-64:])
    site.stop_nodes()

    printed += [each.log_path.with_name("access.log").read_text() for each in site.nodes]
    assert bucket in printed[-len(site.nodes)]
    assert "debug" in node.log().lower()
    wire = network.recorded_bytes().decode("latin-1")
    stored = b"".join(path.read_bytes()[: 1 << 20] for path in site.etcd.data.rglob("*.wal")).decode(
        "latin-1"
    )
    for text in [*printed, wire, stored, *(process.log() for process in site.processes)]:
        for word in [*signatures, *(spelling for secret in secrets for spelling in spellings(secret))]:
            assert word not in text
