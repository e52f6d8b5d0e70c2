"""tests/run finds a folder's tests by their place, so each has to lie where a folder of the product leads."""

import shutil
import subprocess
import sys

from harness.environment import ROOT
from harness.transfers import write_tree


def folders(root, *arguments):
    command = [sys.executable, root / "tests/folders.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_folder_of_tests_mirrors_one_of_the_product():
    result = folders(ROOT, "check")
    assert result.returncode == 0, result.stderr


def test_tests_are_found_by_folder_and_noticed_when_left_behind(tmp_path):
    code = ["server/s3/service.c", "server/s3/auth/key.c", "server/gc/gc.c", "tools/cli/main.c"]
    tests = ["unit/s3/test_a.c", "unit/s3/auth/test_b.c", "system/server/gc/test_c.py"]
    write_tree(tmp_path, dict.fromkeys([*code, *(f"tests/{test}" for test in tests)], b""))
    shutil.copy(ROOT / "tests/folders.py", tmp_path / "tests")
    assert folders(tmp_path, "unit", "server/s3").stdout.split() == ["tests/unit/s3", "tests/unit/s3/auth"]
    assert folders(tmp_path, "unit", "server/s3/auth").stdout.split() == ["tests/unit/s3/auth"]
    assert folders(tmp_path, "system", "server").stdout.split() == ["tests/system/server/gc"]
    assert folders(tmp_path, "check", "server/gc").returncode == 0
    assert "tools/cli has no tests" in folders(tmp_path, "check", "tools/cli").stderr

    (tmp_path / "server/gc/gc.c").rename(tmp_path / "server/s3/gc.c")
    result = folders(tmp_path, "check")
    assert result.returncode == 1 and "tests/system/server/gc mirrors no folder" in result.stderr
