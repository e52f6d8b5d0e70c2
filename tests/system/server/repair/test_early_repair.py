"""`tarn repair` while a node merely restarts."""

import pytest

from harness.corpus import Corpus
from harness.healing import run_to_end
from harness.members import devices, wait_settled
from harness.waiting import wait_until


def stop(node, witness):
    node.stop()
    wait_until(lambda: not all(member["online"] for member in witness.status()["nodes"]), "it is offline")


@pytest.mark.heavy
def test_it_crowds_no_shards_onto_the_other_nodes(deploy):
    site = deploy(nodes=3, drives=3, meta=1, flags=["--profile", "4+2"])
    first, second, restarting = site.nodes
    corpus = Corpus(site.new_bucket())
    corpus.add_every_kind(first.s3, "before", each=1)
    stop(restarting, first)
    run_to_end(first, "repair", succeeds=False)

    second.kill()
    restarting.start()
    corpus.check(first.s3)


@pytest.mark.heavy
def test_a_node_that_stays_away_is_rebuilt_all_the_same(deploy):
    site = deploy(nodes=3, drives=3, meta=1, flags=["--profile", "4+2", "--rebuild-node-after", "4s"])
    first, _, dead = site.nodes
    Corpus(site.new_bucket()).add(first.s3, "key", 1_000_000)
    stop(dead, first)
    first.tarn("repair")
    wait_until(lambda: first.status()["repair"]["shards_rebuilt"] == 2, "its shards are rebuilt")


@pytest.mark.heavy
@pytest.mark.parametrize("drives", [1, 2])
def test_a_store_on_a_drive_takes_its_share_again(deploy, drives):
    site = deploy(nodes=4, drives=drives, flags=["--profile", "2+1"])
    first, restarting = site.nodes[0], site.nodes[-1]
    before = wait_settled(first)["stores"]
    stop(restarting, first)
    run_to_end(first, "repair")
    restarting.start()
    wait_until(lambda: all(store["online"] for store in devices(first, "stores")), "it is back")
    run_to_end(first, "repair")
    wait_until(lambda: wait_settled(first)["stores"] == before, "the stores are as before")
