"""Slips in the set-up: mistyped paths, ranges of folders, and too few --meta folders."""

import pytest

from harness.deployment import empty_folder, remove_folder
from harness.members import ask, devices, refusal, stock, wait_settled
from harness.process import run_tarn
from harness.waiting import wait_until


def start_fails(node, status=1):
    """Returns the log of a start that is refused."""
    node.log_path.touch()
    node.mark_log()
    node.start(wait=False)
    assert node.wait_exit() == status
    return node.recent_log()


def paths(node, kind):
    return [device["path"] for device in devices(node, kind)]


# ---- Paths ----


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("kind", ["drive", "store"])
def test_a_path_whose_parent_is_missing_is_refused_before_anything_is_formatted(deploy, nodes, kind):
    site = deploy(nodes=nodes, drives=2, start=False)
    node, good, typo = site.node, list(site.node.drives), site.folder / "mtn" / "disk3"
    if site.etcd:
        site.etcd.start()
    if kind == "drive":
        node.drives.append(typo)
    else:
        node.flags += ["--meta", typo]
    assert f"{kind} '{typo}': there is no folder '{typo.parent}'" in start_fails(node)
    assert not typo.parent.exists() and not any(any(drive.iterdir()) for drive in good)


def test_a_missing_folder_beside_a_mounted_disk_is_refused(volume, deploy):
    disk, node = volume().path, deploy(drives=1, start=False).node
    node.drives = [disk, disk.with_name("dsik2")]
    assert f"drive '{node.drives[1]}': it does not exist, while '{disk}' beside it" in start_fails(node)
    assert not node.drives[1].exists() and not any(disk.iterdir())


def test_a_mistyped_path_is_neither_added_nor_passed_by_the_doctor(deploy):
    site = deploy(drives=1, meta=1)
    node, typo = site.node, site.folder / "mtn" / "disk2"
    for kind in ("drive", "store"):
        assert f"'{typo}': there is no such folder" in refusal(node, kind, "add", typo)
    for arguments in ([typo], [*node.drives, "--meta", typo]):
        result = run_tarn("doctor", *arguments, check=False, env=node.env)
        assert result.returncode == 1 and f"{typo}: No such file" in result.stdout
    assert not typo.parent.exists()


# ---- Ranges ----


def without_folders(deploy):
    site = deploy(drives=1, start=False)
    site.node.drives.pop().rmdir()
    return site, site.node, site.folder / "node1"


def with_file(deploy, text):
    """A node whose folders are named only in its settings file, where HERE stands for its own folder."""
    site, node, here = without_folders(deploy)
    (here / "tarn.ini").write_text(text.replace("HERE", str(here)))
    node.flags += ["--config", here / "tarn.ini"]
    return site, node, here


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("disk{1..6}", "disk1 disk2 disk3 disk4 disk5 disk6"),
        ("disk{1...6}", "disk1 disk2 disk3 disk4 disk5 disk6"),
        ("d{08...11}x", "d08x d09x d10x d11x"),
        ("d{9..10}, HERE/e{0..0}", "d9 d10 e0"),
        ("j{1..2}sd{b..c}", "j1sdb j1sdc j2sdb j2sdc"),
    ],
)
def test_a_range_in_the_file_means_each_of_its_folders(deploy, pattern, names):
    site, node, here = with_file(deploy, f"drives = HERE/{pattern}\nmeta = HERE/ssd{{1..3}}\n")
    site.start()
    assert paths(node, "drives") == [str(here / name) for name in names.split()]
    assert paths(node, "stores") == [str(here / f"ssd{number}") for number in (1, 2, 3)]


def test_ranges_in_arguments_and_variables(deploy):
    site, node, here = without_folders(deploy)
    node.drives, node.env["TARN_META"] = [here / "disk{1...2}"], f"{here}/ssd{{1...3}}"
    site.start()
    assert paths(node, "drives") == [f"{here}/disk1", f"{here}/disk2"]
    assert len(paths(node, "stores")) == 3


def test_braces_that_are_no_range_and_ranges_past_the_limit_are_refused(deploy):
    _, node, here = without_folders(deploy)
    unclear = ["{1..6", "1..6}", "{1-6}", "{1,2}", "{6..1}", "{1....6}", "{1..6..2}", "{a..Z}", "{1 .. 6}"]
    unclear += ["{}", "{{1..2}}", "{-1..2}", "{1…6}", "{1..99999999999999999999}", "{1..2}" * 5]
    cases = {("TARN_DRIVES", braces): "drives: cannot understand the braces in" for braces in unclear}
    for braces in ["{1..4097}", "{0..18446744073709551615}", "{1..9999}-" * 4]:
        cases["TARN_DRIVES", braces] = "at most 4096 folders"
    cases["TARN_META", "{1..17}"] = "at most 16 folders"
    for (variable, braces), phrase in cases.items():
        node.env |= {"TARN_DRIVES": f"{here}/good", variable: f"{here}/disk{braces}"}
        assert phrase in start_fails(node, status=2), braces
    assert [path.name for path in here.iterdir()] == ["log"]


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("drives = HERE/disk*", "expands no wildcards"),
        ("drives = HERE/disk[1-6]", "expands no wildcards"),
        ("drives = HERE/$DISK", "expands no wildcards or variables"),
        ('drives = "HERE/a", "HERE/b"', "line 1: drives: the items of a list take no quotes"),
        (
            "domain = 'a.test', 'b.test'\ndrives = HERE/a",
            "line 1: domain: the items of a list take no quotes",
        ),
        ("drives = HERE/a HERE/b", "there is no folder"),
        ("drives = HERE/a; HERE/b", "there is no folder"),
    ],
)
def test_other_ways_to_write_a_list_make_no_folder_of_that_name(deploy, line, phrase):
    _, node, here = with_file(deploy, line)
    node.start(wait=False)
    assert node.wait_exit() > 0 and phrase in node.log()
    assert sorted(path.name for path in here.iterdir()) == ["log", "tarn.ini"]


def test_a_node_in_a_folder_that_is_named_like_a_range_keeps_its_data_and_can_move_out(deploy):
    site = deploy(drives=1)
    node, ledger, here = site.node, stock(site, small=4), site.folder / "node1"
    node.stop()
    literal = here / "disk{1..3}"
    literal.mkdir()
    real, node.drives = node.drives[0], [literal]
    assert "also the name of an empty folder" in start_fails(node, status=2)

    real.rename(literal)
    node.start()
    ledger.check(node.s3)
    assert "taken as ONE folder" in node.log() and not (here / "disk1").exists()

    meant = [here / f"disk{number}" for number in (1, 2, 3)]
    for drive in meant:
        drive.mkdir()
        node.tarn("drive", "add", drive)
    node.tarn("drive", "remove", literal, "--wait")
    node.stop()
    remove_folder(literal)
    node.start()
    assert paths(node, "drives") == list(map(str, meant))
    ledger.check(node.s3)


# ---- Too few --meta folders ----


def check_without_meta(site, ledger):
    node = site.node
    node.kill()
    for store in node.stores:
        empty_folder(store)
    node.start()
    ledger.check(node.s3)
    assert ledger.put(node.s3, "afterwards", 1000)
    site.new_bucket()


@pytest.mark.parametrize(("drives", "meta", "survived"), [(6, 1, 2), (6, 2, 2), (2, 1, 1)])
def test_a_single_node_makes_up_its_stores_on_its_drives(deploy, drives, meta, survived):
    site = deploy(drives=drives, meta=meta)
    tolerance = site.node.status()["tolerance"]
    assert (tolerance["drives"], tolerance["stores"]) == (survived, survived)
    assert len(paths(site.node, "stores")) == 2 * survived + 1
    check_without_meta(site, stock(site, small=8))


def test_three_meta_folders_keep_the_records_off_the_drives(deploy):
    node = deploy(drives=6, meta=3).node
    assert not ask(node, "partitions", "show")["to_move"]
    assert paths(node, "stores") == list(map(str, node.stores))


def test_a_node_that_has_had_one_store_gains_the_others(deploy):
    site = deploy(drives=6, meta=1, env={"TARN_PROFILE": "6+0"})
    node, ledger = site.node, stock(site, small=8)
    assert len(paths(node, "stores")) == 1
    node.env["TARN_PROFILE"] = "4+2"
    node.restart()
    wait_for_stores(node, 5)
    check_without_meta(site, ledger)


def wait_for_stores(node, count):
    wait_until(lambda: len(paths(node, "stores")) == count, f"there are {count} stores")
    assert [store["partitions"] for store in wait_settled(node)["stores"]] == [1024] * count


def test_a_cluster_of_one_node_makes_up_its_stores_too(deploy):
    site = deploy(nodes=2, drives=3, meta=1, start=False)
    node = site.nodes[0]
    del site.nodes[1]
    node.flags[node.flags.index("--nodes") + 1] = 1
    site.start()
    ledger = stock(site, small=8)
    wait_for_stores(node, 3)
    check_without_meta(site, ledger)


def test_each_of_two_nodes_holds_every_record_in_its_one_store(deploy):
    site = deploy(nodes=2, drives=2, meta=1)
    assert [store["partitions"] for store in wait_settled(site.node)["stores"]] == [1024] * 2
