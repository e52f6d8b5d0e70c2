"""The tarball, the unit file, the man page and completion. test_systemd.py runs the Debian package."""

import os
import re
import shutil
import subprocess
import tarfile

import pytest

from harness.environment import BINARY, ROOT, child_environment
from harness.process import run_tarn
from harness.volumes import TOOLS_PATH

DEBIAN = ROOT / "deploy/debian"
BUILD_TIMEOUT_S = 1800
QUICK_BUILD = ["CFLAGS=-O0", *(["CC=ccache gcc"] if shutil.which("ccache") else [])]
EXPOSURE_MAX = 20  # Of 100. A unit with no hardening has 96.


def run(*command, env=None, **options):
    environment = child_environment({"PATH": TOOLS_PATH}, env)
    result = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, **options
    )
    assert result.returncode == 0, f"{command}:\n{result.stdout[-4000:]}{result.stderr[-4000:]}"
    return result.stdout


def need(program):
    if not shutil.which(program, path=TOOLS_PATH):
        pytest.skip(f"{program} is missing")


@pytest.fixture(scope="module")
def options():
    """Each command's flags, by the binary's own word."""
    names = re.findall(r"^  (\S+(?: [a-z]\S*)?) +[A-Z]", run_tarn("--help").stdout, re.MULTILINE)
    assert len(names) == run_tarn("--help").stdout.count("\n  ")
    return {
        name: re.findall(r"^  (--\S+)", run_tarn(*name.split(), "--help").stdout, re.MULTILINE)
        for name in names
    }


@pytest.mark.heavy
def test_the_man_page_has_every_command_and_option(options):
    page = run(ROOT / "deploy/manual/man-page", BINARY).replace("\\-", "-")
    sections = dict(section.split("\n", 1) for section in page.split("\n.SS tarn ")[1:])
    assert {
        name: re.findall(r"^\.TP\n\\fB(--[\w-]+)", text, re.MULTILINE) for name, text in sections.items()
    } == options


@pytest.mark.heavy
def test_completion_knows_every_command_and_option(options):
    def complete(*words):
        script = '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _tarn; echo "${COMPREPLY[@]}"'
        return run("bash", "-c", script, ROOT / "deploy/manual/tarn", BINARY, *words).split()

    assert set(complete("")) == {name.split()[0] for name in options} | {"--help", "--version"}
    assert complete("bucket", "s") == ["show", "set"]
    assert complete("server", "/srv", "--peer-l") == ["--peer-listen"]
    assert complete("server", "/sr") == complete("nonsense", "x", "--") == []
    for name in ("doctor", "key create"):
        assert complete(*name.split(), "--") == [*options[name], "--help"]


@pytest.mark.heavy
def test_the_unit_is_sound_and_waits_for_its_mounts(tmp_path):
    need("systemd-analyze")
    unit, fstab = tmp_path / "tarn.service", tmp_path / "fstab"
    unit.write_text((DEBIAN / "tarn.service").read_text().replace("/usr/bin/tarn", str(BINARY)))
    fstab.write_text(
        "/dev/a / ext4 defaults\n/dev/b /srv/tarn/disk-1 xfs nofail\n/dev/c /srv/tarnish xfs defaults\n"
    )
    run(DEBIAN / "tarn-mounts", tmp_path, env={"SYSTEMD_FSTAB": fstab})
    assert (
        tmp_path / "tarn.service.d/mounts.conf"
    ).read_text() == "[Unit]\nAfter=srv-tarn-disk\\x2d1.mount\n"
    run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit)
    run("systemd-analyze", "security", "--offline=true", f"--threshold={EXPOSURE_MAX}", unit)


@pytest.fixture
def checkout(tmp_path):
    """A clone by URL, so with nothing but what is committed."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run("git", "clone", "--quiet", ROOT.as_uri(), tmp_path / "clone")
    run("autoreconf", "--install", cwd=tmp_path / "clone")
    run("./configure", f"--prefix={tmp_path}/prefix", *QUICK_BUILD, cwd=tmp_path / "clone")
    return tmp_path / "clone"


@pytest.mark.soak
@pytest.mark.heavy
@pytest.mark.timeout(BUILD_TIMEOUT_S)
def test_a_clone_builds_and_installs(checkout, tmp_path):
    run("make", f"-j{os.cpu_count()}", "install", cwd=checkout)
    assert run(tmp_path / "prefix/bin/tarn", "--version") == run_tarn("--version").stdout
    assert ".SS tarn doctor" in (tmp_path / "prefix/share/man/man1/tarn.1").read_text()
    assert (tmp_path / "prefix/share/bash-completion/completions/tarn").exists()


@pytest.mark.soak
@pytest.mark.heavy
def test_the_tarball_holds_every_tracked_file(checkout):
    run("make", "dist", cwd=checkout)
    with tarfile.open(next(checkout.glob("tarn-*.tar.gz"))) as tarball:
        packed = {member.name.partition("/")[2]: bool(member.mode & 0o100) for member in tarball}
    tracked = {
        name: os.access(checkout / name, os.X_OK)
        for name in run("git", "ls-files", cwd=checkout).splitlines()
    }
    assert "docs/operating/install.md" in tracked
    assert {name: packed.get(name) for name in tracked} == tracked


@pytest.mark.soak
@pytest.mark.heavy
@pytest.mark.timeout(BUILD_TIMEOUT_S)
def test_distcheck(checkout):
    flags = " ".join(f"'{flag}'" for flag in QUICK_BUILD)
    run("make", f"-j{os.cpu_count()}", "distcheck", f"DISTCHECK_CONFIGURE_FLAGS={flags}", cwd=checkout)
