"""Drives and stores that are slow, or hang. A hang lasts until every request has been answered."""

import pytest

from harness.faults import Call, Faults
from harness.healing import segments
from harness.ledger import Ledger
from harness.objects import KIB, MIB, SIZE_CLASSES, etag_of, get, payload
from harness.waiting import in_parallel

pytestmark = pytest.mark.disk


@pytest.mark.heavy
@pytest.mark.parametrize("size", [96 * MIB, pytest.param(1024 * MIB, marks=pytest.mark.soak)])
def test_aws_cli_copies_onto_slow_drives_without_one_refusal(deploy, tmp_path, monkeypatch, size):
    site = deploy(start=False)
    faults = Faults(site.node)
    site.start()
    bucket, source = site.new_bucket(), tmp_path / "checkpoint"
    with source.open("wb") as file:
        for number in range(size // (8 * MIB)):
            file.write(payload(8 * MIB, number))
    for drive in site.drives:
        faults.hard_disk(drive)
        faults.slow(drive, 0.04, Call.WRITE | Call.SYNC)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    site.node.aws("s3", "cp", source, f"s3://{bucket}/key")
    assert etag_of(get(site.s3, bucket, "key")) == etag_of(source.read_bytes())


@pytest.mark.heavy
@pytest.mark.parametrize("nodes", [1, pytest.param(4, marks=pytest.mark.soak)])
def test_a_drive_that_hangs_with_its_store_stops_no_request(deploy, nodes):
    site = deploy(nodes=nodes, start=False)
    faults = Faults(site.node)
    site.start()
    ledger = Ledger(site.new_bucket())
    sizes = {f"{name}/{number}": size for name, size in SIZE_CLASSES.items() for number in range(8)}

    def write_all():
        assert all(in_parallel(lambda key: ledger.put(site.s3, key, sizes[key]), sizes, 24)), ledger.errors

    write_all()
    site.node.restart()  # Now the stores must read their files.
    site.start()
    with faults.hang(site.drives[0]) as hang:
        ledger.check(site.s3)
        write_all()
        assert ledger.delete(site.s3, "striped/0"), ledger.errors
        site.new_bucket()
        ledger.check(site.s3)
        assert hang.fired and site.node.health() == 200
    ledger.check(site.s3)


@pytest.mark.heavy
def test_a_read_that_meets_damage_does_not_wait_for_a_store_that_hangs(deploy):
    site = deploy(start=False)
    faults = Faults(site.node)
    site.start()
    ledger = Ledger(site.new_bucket())
    assert all(in_parallel(lambda number: ledger.put(site.s3, f"key{number}", 300 * KIB), range(40)))
    for segment in segments(site.drives[1]):
        segment.write_bytes(bytes(segment.stat().st_size))
    with faults.hang(site.drives[0] / "store", Call.WRITE):
        ledger.check(site.s3)
