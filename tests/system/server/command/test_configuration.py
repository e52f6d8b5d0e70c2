"""The server's settings: flags, variables, and the file as people type it."""

import json

import pytest

from harness.environment import ACCESS_KEY, SECRET_KEY
from harness.objects import KIB, MIB
from harness.ports import free_port
from harness.process import run_tarn

pytestmark = pytest.mark.sanitized

CREDENTIALS = {"TARN_ACCESS_KEY": ACCESS_KEY, "TARN_SECRET_KEY": SECRET_KEY}


def defaults_of(deployment):
    return json.loads(deployment.node.tarn("bucket", "show", deployment.new_bucket(), "--json").stdout)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_typed_on_windows(deploy, tmp_path, encoding):
    deployment = deploy(drives=3, start=False)
    node = deployment.node
    (tmp_path / "secret").write_bytes(f"{SECRET_KEY}\u00a0\r\n".encode(encoding))
    lines = [
        "; the lake",
        "[Server]",
        "Inline_Max = 8k   # small",
        "    copies max: 512 KiB",
        'PROFILE = "2+1"',
        f"TARN_SECRET_KEY_FILE={tmp_path / 'secret'}",
        f"drives = {node.drives[0]}, {node.drives[1]},",
        f"drives\u00a0=\u00a0{node.drives[2]}\u00a0# pasted from a web page",
    ]
    (tmp_path / "tarn.ini").write_bytes("\r\n".join(lines).encode(encoding))
    node.drives = []
    node.env |= {"TARN_SECRET_KEY": None, "TARN_CONFIG": str(tmp_path / "tarn.ini")}
    deployment.start()

    shown = defaults_of(deployment)
    assert (shown["inline_max"], shown["copies_max"], shown["profile"]) == (8 * KIB, 512 * KIB, "2+1")
    assert len(node.status()["nodes"][0]["drives"]) == 3


def test_flags_beat_variables_which_beat_the_file(deploy, tmp_path):
    (tmp_path / "tarn.ini").write_text("inline-max = 1k\ncopies-max = 100k\nprofile = 1+1\n")
    deployment = deploy(
        drives=3,
        flags=["--config", tmp_path / "tarn.ini", "--inline-max", "3k"],
        env={"TARN_INLINE_MAX": "2k", "TARN_COPIES_MAX": "1M", "TARN_SERVICE_HOST": "set by Kubernetes"},
    )
    shown = defaults_of(deployment)
    assert (shown["inline_max"], shown["copies_max"], shown["profile"]) == (3 * KIB, MIB, "1+1")
    assert "TARN_SERVICE_HOST is not one of tarn's settings" in deployment.node.log()


def refusal(tmp_path, *flags, env=None):
    """What a server says when it refuses to start, which it must do before it touches a drive."""
    drive = tmp_path / "drive"
    words = ["server", "--listen", f"127.0.0.1:{free_port()}", *flags, drive]
    result = run_tarn(*words, env=CREDENTIALS | (env or {}), check=False)
    assert result.returncode != 0
    assert not drive.exists()
    return result.stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\n\nprofil = 4+2", "line 3: unknown setting 'profil'; did you mean 'profile'?"),
        ("secret-key-fiel = x", "did you mean 'secret-key-file'?"),
        ("inline-max = 4,096", "line 1: inline-max: '4,096' is not a size"),
        ("preset = fastest", "fastest"),
        ("memory = 1g\nMEMORY = 2g", "line 2: MEMORY: it is given twice"),
        ("[storage]\nprofile = 4+2", "unknown section [storage]"),
        ("region =", "the value is empty"),
        ("secret-key hunter22", "line 1: expected 'name = value'"),
        ("a\0b", "not text"),
    ],
)
def test_a_faulty_file_is_refused_by_line(tmp_path, text, complaint):
    (tmp_path / "tarn.ini").write_text(text)
    said = refusal(tmp_path, "--config", tmp_path / "tarn.ini")
    assert complaint in said
    assert "hunter22" not in said


@pytest.mark.parametrize(
    ("flags", "env", "complaint"),
    [
        ([], {"TARN_SECRET_KEY": None}, "no built-in credentials"),
        ([], {"TARN_SECRET_KEY": "short"}, "at least 8 characters"),
        ([], {"TARN_SECRET_KEY": None, "TARN_SECRET_KEY_FILE": "/nonexistent"}, "cannot open '/nonexistent'"),
        ([], {"TARN_PROFIL": "4+2"}, "did you mean TARN_PROFILE?"),
        (["--config", "/nonexistent"], {}, "cannot open '/nonexistent'"),
        (["--node", "a"], {}, "add --etcd"),
        (["--etcd", "http://127.0.0.1:1", "--node", "a"], {}, "needs --peer-listen"),
        (
            ["--etcd", "http://127.0.0.1:1", "--node", "a", "--peer-listen", "127.0.0.1:1"],
            {},
            "CLUSTER_SECRET",
        ),
        (["--tls-cert", "/nonexistent"], {}, "both --tls-cert and --tls-key"),
        (["--memory", "1m"], {}, "at least 128 MiB"),
    ],
)
def test_start_up_errors_name_the_fix(tmp_path, flags, env, complaint):
    assert complaint in refusal(tmp_path, *flags, env=env)


def test_a_busy_port_is_refused_before_any_drive_is_formatted(node, tmp_path):
    result = run_tarn("server", "--listen", node.address, tmp_path / "drive", env=CREDENTIALS, check=False)
    assert "--listen" in result.stderr and node.address in result.stderr
    assert not (tmp_path / "drive").exists()
