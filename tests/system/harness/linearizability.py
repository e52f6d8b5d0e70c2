"""Decides whether one key's history could have happened one operation at a time (Wing and Gong's search)."""

import math
from collections import defaultdict
from dataclasses import dataclass

ABSENT = None
ANY = "any"


@dataclass(frozen=True)
class Operation:
    """Finds the key in a state that `needs` allows and `excludes` does not, and leaves it `writes`.

    A read needs what it returned, and a failed condition excludes what it named. ANY stands for no demand
    and for no change. With an endless `end` the outcome is unknown: it happens at any later time, or never.
    """

    start: float
    end: float
    needs: object = ANY
    excludes: tuple = ()
    writes: object = ANY
    or_absent: bool = False  # A conditional delete also succeeds on a key that is not there.
    note: str = ""

    def fits(self, state):
        allowed = self.needs in (ANY, state) or (self.or_absent and state is ABSENT)
        return allowed and state not in self.excludes

    def apply(self, state):
        return state if self.writes == ANY else self.writes


def _next_steps(certain, done):
    """The operations left that began before any of those left had ended."""
    horizon = math.inf
    steps = []
    for index, operation in enumerate(certain):
        if operation.start > horizon:
            break
        if not done >> index & 1:
            horizon = min(horizon, operation.end)
            steps.append((index, operation))
    return steps, horizon


def is_linearizable(history):
    certain = sorted((each for each in history if each.end < math.inf), key=lambda each: each.start)
    doubtful = [each for each in history if each.end == math.inf]
    tried = defaultdict(list)
    stack = [(0, ABSENT, 0)]
    while stack:
        done, state, spent = stack.pop()
        if done == (1 << len(certain)) - 1:
            return True
        # Having come this far on fewer doubtful operations, the search had every choice that it has now.
        if any(earlier & ~spent == 0 for earlier in tried[done, state]):
            continue
        tried[done, state].append(spent)
        steps, horizon = _next_steps(certain, done)
        for index, operation in enumerate(doubtful):
            if operation.start <= horizon and not spent >> index & 1 and operation.fits(state):
                stack.append((done, operation.apply(state), spent | 1 << index))
        for index, operation in reversed(steps):
            if operation.fits(state):
                stack.append((done | 1 << index, operation.apply(state), spent))
    return False
