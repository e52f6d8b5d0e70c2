"""The whole disk under a store fails while the node serves, so RocksDB's own log fails with it."""

import errno
import subprocess

import pytest

from harness.corpus import Corpus
from harness.faults import Call, Faults
from harness.objects import KIB
from harness.waiting import wait_until


def filled(site):
    site.start()
    corpus = Corpus(site.new_bucket())
    corpus.add(site.s3, "before", 300 * KIB)
    return corpus


def stores_online(site):
    site.check()
    return sum(store["online"] for store in site.node.status()["nodes"][0]["stores"])


def test_the_node_outlives_a_file_system_that_shuts_down_and_lets_go_of_it(volume, deploy):
    site, disk = deploy(drives=5, flags=["--profile", "2+2"], start=False), volume()
    site.node.drives[0] = disk.path
    corpus = filled(site)

    disk.cut_power()
    corpus.add(site.s3, "after", 300 * KIB)

    def unmounts():
        site.check()
        return subprocess.run(["umount", disk.path], capture_output=True).returncode == 0

    wait_until(unmounts, "the dead disk can be unmounted")
    corpus.check(site.s3)
    disk.mount()
    wait_until(lambda: stores_online(site) == 5, "its store is back")


@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSPC])
def test_the_node_outlives_a_store_that_takes_no_writes(deploy, error):
    site = deploy(drives=3, meta=3, start=False)
    faults = Faults(site.node)
    corpus = filled(site)

    with faults.fail(site.node.stores[0], Call.WRITE, error):
        corpus.add(site.s3, "after", 300 * KIB)
        wait_until(lambda: stores_online(site) == 2, "the store is offline")
        site.node.restart()
        corpus.check(site.s3)
    wait_until(lambda: stores_online(site) == 3, "the store is back")
