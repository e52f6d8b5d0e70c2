"""What deploy/bootstrap asks of the system. Stand-ins take the place of the tools that would change it."""

import shutil
import subprocess

import pytest

from harness.environment import ROOT

pytestmark = pytest.mark.heavy


@pytest.fixture
def bootstrap(tmp_path):
    """Runs it on a machine that lacks the given packages. Returns the result and the privileged calls."""
    tools, calls, absent = tmp_path / "bin", tmp_path / "calls", tmp_path / "absent"
    tools.mkdir()
    for real in ("bash", "sh", "env", "dirname", "readlink", "grep", "cat"):
        (tools / real).symlink_to(shutil.which(real))

    def stand_in(name, script):
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)

    def run(missing, *options, user=0, sudo=True):
        calls.write_text("")
        absent.write_text("".join(f"{package}\n" for package in missing))
        record = f'echo "${{0##*/}} $*" >>{calls}'
        stand_in("id", f"echo {user}")
        stand_in("dpkg-query", f'grep -qxF "$3" {absent} || echo installed')
        stand_in("apt-get", f'{record}; [ "$1" = update ] || : >{absent}')
        stand_in("invoke-rc.d", record)
        stand_in("update-rc.d", record)
        if sudo:
            stand_in("sudo", f'echo sudo >>{calls}; exec "$@"')
        stand_in("prometheus", "")
        if "etcd-server" not in missing:
            stand_in("etcd", "")
        command = [ROOT / "deploy/bootstrap", "--no-build", *options]
        result = subprocess.run(command, env={"PATH": tools}, cwd=tmp_path, capture_output=True, text=True)
        return result, calls.read_text().splitlines()

    return run


def test_with_nothing_missing_it_needs_no_privilege(bootstrap):
    result, calls = bootstrap([], "--with-tests", user=1000)
    assert (result.returncode, calls) == (0, [])


@pytest.mark.parametrize("user", [0, 1000])
def test_it_announces_and_installs_only_what_is_missing(bootstrap, user):
    result, calls = bootstrap(["libisal-dev", "etcd-server", "libcmocka-dev"], user=user)
    assert result.returncode == 0 and "Installing with apt-get: libisal-dev\n" in result.stderr
    assert calls[-1].endswith("--no-install-recommends libisal-dev")
    assert ("sudo" in calls) == (user != 0)


def test_without_root_or_sudo_it_prints_the_command(bootstrap):
    result, calls = bootstrap(["libisal-dev"], user=1000, sudo=False)
    assert (result.returncode, calls) == (1, [])
    assert "apt-get install libisal-dev" in result.stderr


def test_the_etcd_service_that_comes_with_the_package_is_turned_off(bootstrap):
    result, calls = bootstrap(["etcd-server"], "--with-etcd")
    assert result.returncode == 0
    assert calls[-2:] == ["invoke-rc.d etcd stop", "update-rc.d etcd disable"]


def test_so_is_the_haproxy_service(bootstrap):
    result, calls = bootstrap(["haproxy"], "--with-tests")
    assert result.returncode == 0
    assert calls[-2:] == ["invoke-rc.d haproxy stop", "update-rc.d haproxy disable"]
