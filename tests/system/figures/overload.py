"""Thousands of connections, some stalled, beside 64 large uploads, all through one node of four.

Exits with 1 if a node outgrows --memory, refuses with anything but 503 SlowDown, or starves an upload.
"""

import argparse
import sys
import time

from harness.objects import KIB, MIB, keys, payload, put
from harness.overload import Crowd, upload_all_at_once
from harness.space import used
from harness.waiting import wait_until

from . import temporary_deployment

UPLOADS = 64
GRACE_S = 1


def delete_everything(site, bucket):
    before, start = used(site.drives), time.monotonic()
    site.s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys(site.s3, bucket)]})
    try:
        wait_until(lambda: used(site.drives) < before / 1000, "the drives are nearly empty", timeout_s=30)
    finally:
        print(
            f"After deleting everything, the drives went from {before / MIB:.0f} MiB to "
            f"{used(site.drives) / MIB:.1f} MiB in {time.monotonic() - start:.1f} s, {GRACE_S} s of it grace"
        )


def main():
    parser = argparse.ArgumentParser("bench/overload", description=__doc__)
    parser.add_argument("--memory", type=int, default=1024, help="of each node, in MiB")
    parser.add_argument("--connections", type=int, default=2000)
    parser.add_argument("--size", type=int, default=48, help="of each upload, in MiB")
    options = parser.parse_args()
    flags = ["--profile", "8+4", "--memory", f"{options.memory}m", "--reclaim-grace", GRACE_S]
    with temporary_deployment(4, 3, flags=flags) as site:
        site.start()
        bucket = site.new_bucket()
        put(site.s3, bucket, "small", payload(100 * KIB))
        put(site.s3, bucket, "large", payload(64 * MIB))
        with Crowd(site.node, bucket, "small", "large") as crowd:
            start = time.monotonic()
            crowd.gather(options.connections)
            print(
                f"{options.connections} connections, 15% stalled, in {time.monotonic() - start:.0f} s.",
                end=" ",
            )
            print(f"The others' GETs: {dict(crowd.answers)}")
            start = time.monotonic()
            answers = upload_all_at_once(site.node, bucket, UPLOADS, options.size * MIB, patience_s=45)
            seconds = time.monotonic() - start
            print(f"{UPLOADS} uploads of {options.size} MiB, retried, in {seconds:.0f} s: {dict(answers)}")
        peaks = [node.peak_memory_bytes() // MIB for node in site.nodes]
        print(f"Peak resident memory of each node: {peaks} MiB, with --memory {options.memory} MiB")
        delete_everything(site, bucket)
    polite = set(answers + crowd.answers) <= {"200", "503 SlowDown"}
    return max(peaks) > options.memory or not polite or answers["200"] < UPLOADS


sys.exit(main())
