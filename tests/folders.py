#!/usr/bin/env python3
"""Where the tests of a folder of the product are. Usage: tests/folders.py check|unit|system [FOLDER...]

Those of server/gc are in tests/system/server/gc and tests/unit/gc: tests/unit leaves out a leading server/ or
tools/. A folder's tests include those of the folders inside it.

  check    fails if tests lie where no folder of the product leads, or if a FOLDER has no tests
  unit     prints the folders of their unit tests
  system   prints the folders of their system tests
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRODUCT = ("deploy", "docs", "erasure", "metadata", "server", "tools")


def product_folders(tops):
    """A folder counts only while it holds a file, for a move may leave an empty one behind."""
    files = (path.relative_to(ROOT) for top in tops for path in (ROOT / top).rglob("*") if path.is_file())
    return {str(folder) for file in files for folder in file.parents if any(map(folder.is_relative_to, tops))}


def mirror(kind, folder):
    return f"tests/{kind}/" + (re.sub(r"^(server|tools)/", "", folder) if kind == "unit" else folder)


def folders_with_tests(kind):
    tests = (ROOT / "tests" / kind).rglob("*.c" if kind == "unit" else "test_*.py")
    return {str(test.parent.relative_to(ROOT)) for test in tests}


def tests_of(kind, tops):
    return sorted(folders_with_tests(kind) & {mirror(kind, folder) for folder in product_folders(tops)})


def find_problems(folders):
    for kind in ("unit", "system"):
        # What belongs to the suite itself lies at the top.
        for astray in sorted(folders_with_tests(kind) - {*tests_of(kind, PRODUCT), f"tests/{kind}"}):
            yield f"{astray} mirrors no folder of the product: move its tests to where their code is now"
    for folder in folders:
        if not tests_of("unit", [folder]) and not tests_of("system", [folder]):
            yield f"{folder} has no tests of its own: name a folder that uses it, or the one above it"


def main(command=None, *folders):
    if command == "check":
        return "\n".join(find_problems(folders)) or 0
    if command not in ("unit", "system"):
        return __doc__
    for folder in tests_of(command, folders):
        print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
