"""Asking for repairs and scrubs, and looking at what is on the drives."""

import json

from .deployment import empty_folder
from .waiting import wait_until


def run_to_end(node, command, succeeds=True):
    """`tarn repair` or `tarn scrub` with --wait. Returns its report."""
    result = node.tarn(command, "--wait", "--json", check=False)
    assert result.returncode == (0 if succeeds else 1), result.stdout + result.stderr
    return json.loads(result.stdout)


def repair_state(node):
    return node.status()["repair"]


def wait_for_state(node, state, **at_least):
    def reached():
        report = repair_state(node)
        fits = report["state"] == state and all(report[name] >= least for name, least in at_least.items())
        return report if fits and report["surveyed"] else None

    return wait_until(reached, f"the data is {state} with {at_least}")


def drive_status(node, path):
    drives = [drive for member in node.status()["nodes"] for drive in member["drives"]]
    return next(drive for drive in drives if drive["path"] == str(path))


def lose(node, *drives):
    """Empties drives of a running server, and waits until `node` knows."""
    for drive in drives:
        unmount(drive)
        empty_folder(drive.with_suffix(".away"))
    wait_until(lambda: not any(drive_status(node, drive)["online"] for drive in drives), "they are offline")


def unmount(drive):
    drive.rename(drive.with_suffix(".away"))
    drive.mkdir()


def remount(drive):
    drive.with_suffix(".away").replace(drive)


def segments(drive):
    return sorted((drive / "segments").iterdir())


def bytes_used(drive):
    def used(path):
        try:
            return path.stat().st_blocks * 512
        except FileNotFoundError:
            return 0

    return sum(map(used, segments(drive)))
