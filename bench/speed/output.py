"""Tables in Markdown, ready for docs/operating/performance.md, and notes on the side."""

import os
import sys
from collections.abc import Sequence

QUIET_LOAD = 0.75


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def number(value: float) -> str:
    """About three significant digits."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print(flush=True)


def warn_if_busy() -> None:
    if (load := os.getloadavg()[0]) > QUIET_LOAD * (os.cpu_count() or 1):
        say(f"The load average is {load:.1f}. Other work on this machine distorts rates and times.")
