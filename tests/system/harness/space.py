"""How much the drives hold."""

from contextlib import suppress

from .objects import KIB, MIB, payload, put
from .waiting import wait_until

# What a file system may keep for a file that is all holes.
SLACK = 64 * KIB


def used(drives):
    total = 0
    for segment in (path for drive in drives for path in drive.glob("segments/[0-9]*")):
        with suppress(FileNotFoundError):
            total += segment.stat().st_blocks * 512
    return total


def wait_for_space(drives, at_most=0):
    wait_until(lambda: used(drives) <= at_most + SLACK, f"the drives hold at most {at_most} bytes")


def let_reclaim_pass(site, bucket):
    """Returns once reclaim has dealt with all that was released through site.node until now."""
    for _ in range(2):
        before = used(site.drives)
        put(site.s3, bucket, "witness", payload(MIB))
        site.s3.delete_object(Bucket=bucket, Key="witness")
        wait_for_space(site.drives, before)
