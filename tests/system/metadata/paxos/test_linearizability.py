"""Histories of real processes under kills, freezes, partitions and a new node are linearizable."""

import itertools
import math
import time
from dataclasses import replace
from functools import partial

import pytest

from harness.deployment import Node
from harness.faults import Faults
from harness.history import History
from harness.linearizability import ABSENT, ANY, Operation, is_linearizable
from harness.members import make_member
from harness.waiting import in_parallel, wait_until

NEVER = math.inf
FLAGS = ["--reclaim-grace", "500ms"]


def write(start, end, value, needs=ANY):
    return Operation(start, end, needs=needs, writes=value)


def read(start, end, value):
    return Operation(start, end, needs=value)


BAD_HISTORIES = {
    "stale read": [write(0, 1, "a"), write(2, 3, "b"), read(4, 5, "a")],
    "lost write": [write(0, 1, "a"), read(2, 3, ABSENT)],
    "read from the future": [read(0, 1, "a"), write(2, NEVER, "a")],
    "new, then old": [write(0, 1, "a"), write(2, 9, "b"), read(3, 4, "b"), read(5, 6, "a")],
    "two creators": [write(0, 2, "a", needs=ABSENT), write(1, 3, "b", needs=ABSENT)],
    "two replacers": [write(0, 1, "a"), write(2, 4, "b", needs="a"), write(3, 5, "c", needs="a")],
    "resurrection": [write(0, 1, "a"), write(2, 3, ABSENT), read(4, 5, "a")],
    "applied twice": [write(0, NEVER, "a"), read(1, 2, "a"), write(3, 4, "b"), read(5, 6, "a")],
    "refused for nothing": [write(0, 1, "a"), Operation(2, 3, excludes=("a",))],
}


@pytest.mark.parametrize("name", BAD_HISTORIES)
def test_the_checker_rejects(name):
    assert not is_linearizable(BAD_HISTORIES[name])


def works_in_order(order):
    state = ABSENT
    for index, operation in enumerate(order):
        if not operation.fits(state) or any(later.end < operation.start for later in order[index:]):
            return False
        state = operation.apply(state)
    return True


def works_in_some_order(history):
    certain = {operation for operation in history if operation.end < NEVER}
    orders = (order for size in range(len(history) + 1) for order in itertools.permutations(history, size))
    return any(certain <= set(order) and works_in_order(order) for order in orders)


def test_the_checker_agrees_with_trying_every_order(rng):
    states, verdicts = [ANY, ANY, ABSENT, "a", "b"], []
    for _ in range(300):
        history = [
            Operation(
                start, start + rng.choice([0.1, 0.4, NEVER]), rng.choice(states), (), rng.choice(states)
            )
            for start in (rng.random() for _ in range(5))
        ]
        verdicts.append(is_linearizable(history))
        assert verdicts[-1] == works_in_some_order(history), history
    assert 30 < sum(verdicts) < 270


def test_a_split_cuts_connections_that_are_open_already(network, deploy):
    site = deploy(nodes=3, drives=1, start=False)
    for node in site.nodes:
        network.attach(node)
    site.start()
    network.learn_ids(site.node)
    network.split(site.nodes[:1], site.nodes[1:])
    wait_until(lambda: sum(node["online"] for node in site.node.status()["nodes"]) == 1, "the node is alone")
    network.mend()


class Nemesis:
    """Each fault lasts while the clients go on for a moment, and is then undone."""

    def __init__(self, site, network, faults, history, rng):
        self.site, self.network, self.faults, self.history, self.rng = site, network, faults, history, rng

    def pause(self):
        time.sleep(self.rng.uniform(0.5, 1.5))

    def let_clients_work(self):
        def answered():
            return sum(count for (_, status), count in list(self.history.answers.items()) if status)

        goal = answered() + 60
        wait_until(lambda: answered() >= goal, "the clients are served")

    def shuffled(self):
        return self.rng.sample(self.site.nodes, len(self.site.nodes))

    def kill(self, count):
        for node in self.shuffled()[:count]:
            node.kill()
        self.pause()
        self.site.start_nodes()

    def freeze(self):
        node = self.rng.choice(self.site.nodes)
        node.freeze()
        self.pause()
        node.thaw()

    def partition(self, cut, some, others):
        nodes = self.shuffled()
        cut(nodes[some], nodes[others])
        self.pause()
        self.network.mend()

    def jump_clock(self):
        self.rng.choice(self.faults).skew_clock(self.rng.uniform(-300, 300))

    def add_node(self):
        """Its partitions move during the faults that follow."""
        node = Node(self.site.folder / "newcomer", 3, 0, None, FLAGS, {})
        make_member(self.site, node)
        self.network.attach(node)
        self.site.nodes.append(node)
        node.start(wait=False)

        def admitted():
            self.site.node.tarn("node", "add", node.name, check=False)
            return node.health() == 200

        wait_until(admitted, "the new node serves")
        self.network.learn_ids(node)
        self.history.nodes.append(node)

    def round(self):
        faults = [
            partial(self.kill, 1),
            partial(self.kill, 3),
            self.freeze,
            partial(self.partition, self.network.split, slice(1), slice(1, None)),
            partial(self.partition, self.network.split, slice(2), slice(2, None)),
            partial(
                self.partition, self.network.split, slice(1), slice(2, None)
            ),  # One node sees both sides.
            partial(
                self.partition, self.network.cut, slice(1), slice(1, None)
            ),  # It hears, and is not heard.
            self.jump_clock,
        ]
        return self.rng.sample(faults, len(faults))


@pytest.mark.parametrize(
    "rounds",
    [
        pytest.param(1, marks=pytest.mark.heavy),
        pytest.param(12, marks=[pytest.mark.soak, pytest.mark.timeout(1800)]),
    ],
)
def test_a_history_under_faults_is_linearizable(network, deploy, rng, rounds):
    site = deploy(nodes=4, flags=FLAGS, start=False)
    faults = [Faults(node) for node in site.nodes]
    for node in site.nodes:
        network.attach(node)
    site.start()
    network.learn_ids(site.node)

    with History(list(site.nodes), site.new_bucket(), rng) as history:
        nemesis = Nemesis(site, network, faults, history, rng)
        steps = [step for _ in range(rounds) for step in nemesis.round()]
        steps.insert(len(steps) // 2, nemesis.add_node)
        for step in steps:
            nemesis.let_clients_work()
            step()
        nemesis.let_clients_work()

    def read_at_last(key):
        node = rng.choice(site.nodes)
        wait_until(lambda: history.read(node, key), f"{key} can be read")

    in_parallel(read_at_last, list(history.operations), threads=4)
    print(sorted(history.answers.items(), key=str))
    history.check()
    assert {("create", 200), ("create", 412), ("replace", 200), ("replace", 412)} <= set(history.answers)
    assert any(status is None for _, status in history.answers), "no fault was felt"

    # The same history, with one more read that returns what was overwritten long before, must fail.
    for operations in history.operations.values():
        writes = sorted((each for each in operations if each.writes != ANY), key=lambda each: each.end)
        if (
            writes
            and writes[0].writes
            and any(writes[0].end < each.start and each.end < NEVER for each in writes)
        ):
            assert not is_linearizable([*operations, replace(operations[-1], needs=writes[0].writes)])
            break
