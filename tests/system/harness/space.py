"""How much the drives hold."""

import os
from contextlib import suppress

from .objects import KIB, MIB, payload, put
from .waiting import wait_until

# What a file system may keep for a file that is all holes.
SLACK = 64 * KIB


def _segments(drives):
    return [path for drive in drives for path in drive.glob("segments/[0-9]*")]


def used(drives):
    total = 0
    for segment in _segments(drives):
        with suppress(FileNotFoundError):
            total += segment.stat().st_blocks * 512
    return total


def wait_for_space(drives, at_most=0):
    wait_until(lambda: used(drives) <= at_most + SLACK, f"the drives hold at most {at_most} bytes")


def data_bytes(drives):
    """Unlike used(), this leaves out space that is set aside and not yet written."""
    total = 0
    for segment in _segments(drives):
        with suppress(OSError), segment.open("rb") as file:  # Seeking fails after the last data.
            end = 0
            while True:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
                end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
                total += end - start
    return total


def let_reclaim_pass(site, bucket):
    """Returns once reclaim has dealt with all that was released through site.node until now."""
    for _ in range(2):
        before = data_bytes(site.drives)
        put(site.s3, bucket, "witness", payload(MIB))
        site.s3.delete_object(Bucket=bucket, Key="witness")
        wait_until(lambda most=before + SLACK: data_bytes(site.drives) <= most, "the witness is reclaimed")
