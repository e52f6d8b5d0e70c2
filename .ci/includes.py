#!/usr/bin/env python3
"""Checks that includes point one way: from a folder to itself, or to one that Makefile.am lists earlier.

A file belongs to the folder whose Makefile.inc names it. That goes for the headers in include/ too.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRODUCT = ("erasure", "include", "metadata", "server", "tools")


def read(name: str) -> str:
    return (ROOT / name).read_text()


def find_problems() -> list[str]:
    folders: list[str] = re.findall(r"^include (\S+)/Makefile\.inc$", read("Makefile.am"), re.MULTILINE)
    owners = {
        name: folder
        for folder in folders
        if folder.startswith(PRODUCT)
        for name in re.findall(r"[\w/]+\.[ch]\b", read(f"{folder}/Makefile.inc"))
    }
    problems = []
    for path in sorted(path for top in PRODUCT for path in (ROOT / top).rglob("*.[ch]")):
        name = str(path.relative_to(ROOT))
        if name not in owners:
            problems.append(f"{name}: no Makefile.inc lists it")
            continue
        for included in re.findall(r'^#include "(.+)"', read(name), re.MULTILINE):
            owner = owners.get(included) or owners.get(f"include/{included}")
            if owner and folders.index(owner) > folders.index(owners[name]):
                problems.append(f"{name}: {owners[name]} includes {included} of {owner}, which comes later")
    return problems


if __name__ == "__main__":
    found = find_problems()
    print(*found, sep="\n", end="\n" if found else "")
    sys.exit(bool(found))
