"""What extents save: seeks, space, copying and repair, before and after consolidation, all at 8+4.

Exits with 1 if a target is missed.
"""

import argparse
import os
import sys

from . import extent_counts, extent_models
from .output import warn_if_busy


def main() -> int:
    parser = argparse.ArgumentParser("bench/extents", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    counts = parts.add_parser("counts", help="device reads, space and bytes copied, on XFS; needs root")
    counts.add_argument("--peers", action="store_true", help="count MinIO's and SeaweedFS's too")
    for name, measure in extent_models.PARTS.items():
        parts.add_parser(name, help=measure.__doc__)
    options = parser.parse_args()
    if options.part != "counts":
        warn_if_busy()
        return 0 if extent_models.PARTS[options.part]() else 1
    if os.geteuid() != 0:
        parser.error("loop devices need root")
    return 0 if extent_counts.count(options.peers) else 1


if __name__ == "__main__":
    sys.exit(main())
