"""Every node loses power at once, in the middle of writes. Whatever was acknowledged is still there."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness.faults import Faults
from harness.ledger import Ledger
from harness.objects import KIB, MIB, PART_MIN, SIZE_CLASSES
from harness.space import let_reclaim_pass
from harness.waiting import in_parallel, race, wait_until

WRITERS = 4
# Between cuts the nodes live for a second, which leaves reclaim no time to free what was overwritten.
DRIVE_VOLUME_BYTES = 1024 * MIB


def build(deploy, volume, nodes):
    """Drives and stores are on different file systems, so that a sync of one cannot cover for the other."""
    site = deploy(nodes=nodes, flags=["--reclaim-grace", "200ms"], start=False)
    site.drive_volume, site.store_volume = volume(DRIVE_VOLUME_BYTES), volume()
    for node in site.nodes:
        node.drives = [site.drive_volume.folder(f"{node.name}-{drive.name}") for drive in node.drives]
        node.flags += ["--meta", site.store_volume.folder(node.name)]
    if site.etcd:
        site.etcd.data = site.store_volume.path / "etcd"
    return site


def cut_power(site):
    volumes = [site.drive_volume, site.store_volume]
    for process in site.processes:
        process.freeze()
    race(lambda index: volumes[index].cut_power(), len(volumes))
    for process in site.processes:
        process.kill()
    for volume in volumes:
        volume.restore_power()


@contextmanager
def writing(site, ledger, rng, changes):
    """Enters once that many changes are acknowledged, while more are under way."""
    stopping, acknowledged = threading.Event(), []

    def write(index, rng):
        s3 = site.nodes[index % len(site.nodes)].s3
        while not stopping.is_set():
            key = f"writer{index}/{rng.randrange(5)}"
            size = rng.choice([None, *SIZE_CLASSES.values()])
            if ledger.put(s3, key, size) if size else ledger.delete(s3, key):
                acknowledged.append(key)
            else:
                stopping.wait(0.2)

    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write, index, random.Random(rng.random())) for index in range(WRITERS)]
        try:
            wait_until(lambda: len(acknowledged) >= changes, "the writers are under way")
            yield
        finally:
            stopping.set()
    for writer in writers:
        writer.result()


def write_every_kind(site, ledger):
    assert ledger.put_multipart(site.s3, "parts", PART_MIN, 300 * KIB)
    assert all(in_parallel(lambda name: ledger.put(site.s3, name, SIZE_CLASSES[name]), SIZE_CLASSES))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("nodes", "cuts"),
    [(4, 1), pytest.param(1, 10, marks=pytest.mark.soak), pytest.param(4, 10, marks=pytest.mark.soak)],
)
def test_a_power_cut_loses_nothing_that_was_acknowledged(volume, deploy, rng, nodes, cuts):
    site = build(deploy, volume, nodes)
    site.start()
    ledger = Ledger(site.new_bucket())
    for _ in range(cuts):
        with writing(site, ledger, rng, changes=30):
            write_every_kind(site, ledger)
            cut_power(site)
        site.start()
        ledger.check(site.nodes[-1].s3)
    let_reclaim_pass(site, site.new_bucket())
    ledger.check(site.s3)


@pytest.mark.soak
@pytest.mark.parametrize("unsynced", ["drive_volume", "store_volume"])
def test_the_power_cut_does_lose_what_was_not_synced(volume, deploy, unsynced):
    site = build(deploy, volume, nodes=1)
    faults = Faults(site.node)
    site.start()
    ledger = Ledger(site.new_bucket())
    with faults.drop_syncs(getattr(site, unsynced).path):
        write_every_kind(site, ledger)
        cut_power(site)
    site.start()
    with pytest.raises(Exception, match="lost or wrong|GetObject"):
        ledger.check(site.s3)
