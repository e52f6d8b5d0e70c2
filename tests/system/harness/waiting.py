"""Polling and racing."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

# Generous, because a loaded machine under sanitizers is slow. A passing test never waits this long.
PATIENCE_S = 90


def wait_until(condition, what, timeout_s=PATIENCE_S):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout_s} s in vain until {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, 0.5)
    return value


def in_parallel(function, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def race(function, count):
    """Calls function(0) to function(count - 1), all released at the same moment."""
    start = threading.Barrier(count)

    def run(index):
        start.wait(PATIENCE_S)
        return function(index)

    return in_parallel(run, range(count), threads=count)
