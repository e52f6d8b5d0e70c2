"""`tarn` itself: help, usage errors, and how its clients find the server."""

import json

import pytest

from harness.deployment import empty_folder
from harness.environment import ACCESS_KEY, SECRET_KEY
from harness.ports import free_port
from harness.process import run_tarn
from harness.waiting import wait_until

pytestmark = pytest.mark.sanitized

NO_ACCOUNT = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def test_version_and_help():
    assert run_tarn("--version").stdout.startswith("tarn 0.")
    listing = run_tarn("--help").stdout
    for command in ("server", "status", "bucket show", "bucket set"):
        assert f"  {command} " in listing
        assert run_tarn(*command.split(), "--help").stdout.startswith(f"Usage: tarn {command} ")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["stauts"], "did you mean 'status'"),
        (["bucket", "sett", "b"], "did you mean 'bucket set'"),
        (["server", "--listn", "x"], "did you mean --listen"),
        (["server", "--listen"], "--listen needs a value"),
        (["server", "--listen", "a:1", "--listen=b:1"], "given twice"),
        (["server", "--memory", "lots"], "'lots' is not a size"),
        (["server", "--secret-key", "hunter22"], "list of processes"),
        (["status", "extra"], "unexpected argument 'extra'"),
        (["bucket", "show"], "too few arguments"),
    ],
)
def test_usage_errors_name_the_cause(words, complaint):
    result = run_tarn(*words, check=False)
    assert result.returncode == 2
    assert complaint in result.stderr
    assert "hunter22" not in result.stderr


@pytest.mark.on("cluster")
def test_status_gives_members_capacity_and_tolerance(node):
    status = node.status()
    assert [len(peer["drives"]) for peer in status["nodes"]] == [3, 3, 3, 3]
    assert status["tolerance"]["nodes"] == 1
    assert status["capacity"]["usable_bytes"] == pytest.approx(status["capacity"]["raw_bytes"] * 8 / 12)
    printed = json.loads(node.tarn("status", "--json").stdout)
    assert (printed.keys(), printed["tolerance"]) == (status.keys(), status["tolerance"])
    text = node.tarn("status").stdout
    assert "4 of 4 nodes, 12 of 12 drives" in text
    assert "Can lose:  1 node" in text
    assert str(node.drives[0]) in text


@pytest.mark.heavy
def test_status_of_many_drives_lists_the_ailing_and_warns_of_too_few_stores(deploy):
    node = deploy(drives=65, meta=3).node
    empty_folder(node.stores[0])
    empty_folder(node.drives[7])
    wait_until(lambda: "64 of 65 drives, 2 of 3" in node.tarn("status").stdout, "both are offline")
    text = node.tarn("status").stdout
    drives = [line for line in text.splitlines() if line.startswith("  drive ")]
    assert any(line.endswith(str(node.drives[7])) for line in drives)
    assert not [line for line in drives if line.split()[2] == "online"]
    assert ", but no store\n" in text
    assert node.tarn("status", "--all").stdout.count("\n  drive ") == 65


@pytest.mark.on("tls_node")
def test_clients_read_aws_profiles(node, tmp_path):
    (tmp_path / "credentials").write_text(
        f"[default]\naws_access_key_id = wrong\naws_secret_access_key = wrong\n"
        f"[lake]\r\naws_access_key_id={ACCESS_KEY}\r\naws_secret_access_key={SECRET_KEY}\r\n"
    )
    (tmp_path / "config").write_text(
        f"[profile lake]\nservices = mine\nca_bundle = {node.ca}\n"
        f"[services mine]\nsqs =\n  endpoint_url = http://127.0.0.1:1\ns3 =\n  endpoint_url = {node.url}\n"
    )
    files = NO_ACCOUNT | {
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
    }
    assert json.loads(run_tarn("status", "--json", env=files | {"AWS_PROFILE": "lake"}).stdout)["readable"]
    assert json.loads(run_tarn("status", "--json", "--aws-profile", "lake", env=files).stdout)["readable"]
    missing = run_tarn("status", "--endpoint-url", node.url, env=files | {"AWS_PROFILE": "sea"}, check=False)
    assert "profile 'sea'" in missing.stderr


def test_exit_codes_tell_access_from_network(node):
    denied = node.tarn("status", env={"AWS_SECRET_ACCESS_KEY": "wrong"}, check=False)
    assert (denied.returncode, "SignatureDoesNotMatch" in denied.stderr) == (3, True)
    nameless = node.tarn("status", env=NO_ACCOUNT, check=False)
    assert (nameless.returncode, "AWS_ACCESS_KEY_ID" in nameless.stderr) == (3, True)
    away = node.tarn("status", "--endpoint-url", f"http://127.0.0.1:{free_port()}", check=False)
    assert (away.returncode, "cannot reach" in away.stderr) == (4, True)


def test_the_admin_api_needs_a_signature_and_known_members(node, bucket):
    target = f"/-/admin/v1/bucket?name={bucket}"
    assert node.request("GET", "/-/admin/v1/status", signed=False).status == 403
    assert node.request("POST", target, body=b'{"preset": "latency"}', signed=False).status == 403
    for body in (b'{"presett": "latency"}', b"[]", b"{", b'{"inline_max": -1}', b'{"profile": 4}'):
        assert node.request("POST", target, body=body).status == 400, body
    assert json.loads(node.request("GET", target).body)["preset"] == "balanced"
