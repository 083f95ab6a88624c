"""One tabular model's filter, which keeps its beliefs for the backward pass in `gradient`.

Eight neighbouring states share a vector, a *group*. The plain arithmetic raises every belief to a floor,
which gives an upper bound on the likelihood that cannot underflow.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.kernels.filter import ACTION, CHOSEN, CONVENTIONAL, EXACT, OBSERVER, PAPER, STEP, UNRECORDED
from fasteeinfer.kernels.lanes import (
    from_plain,
    larger,
    splat,
    stored,
    to_log,
    to_plain,
    zero,
)
from fasteeinfer.kernels.launch import inline, inner
from fasteeinfer.kernels.memory import at, doubles_of, plain_of
from fasteeinfer.kernels.policy import choose
from fasteeinfer.kernels.vector_math import WIDTH

FLOOR = 1e-120


class Hmm(NamedTuple):
    """The initial distribution is state 0's row under one more action."""

    starts: NDArray[np.int64]  # [action and group, + 1]: the first of the entries that lead into the group
    sources: NDArray[np.int32]  # [entry]: the state that it leads from
    entries: NDArray[np.void]
    evidence: NDArray[np.void]  # [reading, group], at most 1
    floor: float  # in the arithmetic of the entries


class Choices(NamedTuple):
    mode: int
    policy: int
    confidence: float
    tie: float
    chances: NDArray[np.void]  # [action, group]
    q: NDArray[np.void]  # [action, group], plain


class Trajectories(NamedTuple):
    """A step has a *branch* for each action that it may have had."""

    table: NDArray[np.int32]  # [step, STEP]
    branches: NDArray[np.int64]  # [step]: its first
    readings: NDArray[np.int64]  # [branch]: a row of the evidence
    starts: NDArray[np.int64]  # [trajectory + 1]: its first step
    parts: NDArray[np.int64]  # [part + 1]: its first trajectory. Each part has its own sums.


class Vectors(NamedTuple):
    """One thread's pointers."""

    groups: int
    actions: int
    cell: Any
    chances: Any  # [action]
    weighed: Any  # [group]
    later: Any  # [group]: the derivative with respect to the belief after a step
    earlier: Any  # [group]: and before it
    flows: Any  # [state], and then a spare [group]
    beliefs: Any  # [step + 1, group]


@inline
def lane_sum(cell: Any, value: Any) -> Any:
    """The sum of the lanes, in every lane."""
    cell[0] = value
    total = stored(cell, doubles_of(cell)[0])
    for lane in range(1, WIDTH):
        total += stored(cell, doubles_of(cell)[lane])
    return total


@inline
def as_number(cell: Any, value: Any) -> float:
    plain_of(cell)[0] = value
    return doubles_of(cell)[0]  # type: ignore[no-any-return]


@inner
def _observe(v: Vectors, choices: Choices, belief: Any) -> None:
    """An observer's chance of each action."""
    for action in range(v.actions):
        total = splat(0.0)
        q = at(choices.q, action * v.groups)
        for group in range(v.groups):
            total += to_plain(belief[group]) * q[group]
        plain_of(v.chances)[action] = lane_sum(plain_of(v.cell), total)
    choose(plain_of(v.chances), 1, v.actions, choices.policy, choices.confidence, choices.tie, v.chances)


@inner
def weigh_states(v: Vectors, choices: Choices, mode: int, action: int, count: int, belief: Any) -> Any:
    """Writes the joint probability of each state and this action, and returns the action's."""
    chance = from_plain(belief, 1.0)
    by_state = at(choices.chances, action * v.groups)
    if mode in (EXACT, PAPER):
        chance = zero(belief)
        for group in range(v.groups):
            v.weighed[group] = belief[group] * by_state[group]
            chance += v.weighed[group]
        chance = lane_sum(v.cell, chance)
    elif mode == OBSERVER:
        chance = v.chances[action]
    elif count > 1:
        chance = from_plain(belief, 1 / count)
    if mode != EXACT:
        for group in range(v.groups):
            v.weighed[group] = belief[group] * chance
    return chance


@inline
def begin_step(v: Vectors, choices: Choices, step: Any, belief: Any) -> tuple[int, int, int]:
    """How the step's action is treated, the first that it may have been, and how many it may have been."""
    mode = choices.mode if step[CHOSEN] else CONVENTIONAL
    if mode == OBSERVER:
        _observe(v, choices, belief)
    recorded = step[ACTION] != UNRECORDED
    return mode, step[ACTION] if recorded else 0, 1 if recorded else v.actions


@inline
def _arriving(hmm: Hmm, place: int, weighed: Any) -> Any:
    """The prediction (15) of one group. Four sums keep the multipliers busy."""
    entries = at(hmm.entries, 0)
    sources = at(hmm.sources, 0)
    mass = doubles_of(weighed)
    first = hmm.starts[place]
    last = hmm.starts[place + 1]
    a = b = c = d = zero(entries)
    while first + 4 <= last:
        a += entries[first] * stored(entries, mass[sources[first]])
        b += entries[first + 1] * stored(entries, mass[sources[first + 1]])
        c += entries[first + 2] * stored(entries, mass[sources[first + 2]])
        d += entries[first + 3] * stored(entries, mass[sources[first + 3]])
        first += 4
    for entry in range(first, last):
        a += entries[entry] * stored(entries, mass[sources[entry]])
    return (a + b) + (c + d)


@inner
def forward(
    v: Vectors, hmm: Hmm, choices: Choices, data: Trajectories, first: int, last: int, scores: Any
) -> bool:
    """Returns whether these steps are possible."""
    for group in range(v.groups):  # only state 0's mass is read
        v.beliefs[group] = from_plain(v.beliefs, 1.0)
    for row in range(first, last):
        belief = at(v.beliefs, (row - first) * v.groups)
        after = at(v.beliefs, (row - first + 1) * v.groups)
        mode, lowest, count = begin_step(v, choices, at(data.table, row * STEP), belief)
        for branch in range(count):
            chance = weigh_states(v, choices, mode, lowest + branch, count, belief)
            evidence = at(hmm.evidence, data.readings[data.branches[row] + branch] * v.groups)
            for group in range(v.groups):
                mass = _arriving(hmm, (lowest + branch) * v.groups + group, v.weighed) * evidence[group]
                after[group] = after[group] + mass if branch else mass
        total = zero(belief)
        for group in range(v.groups):
            after[group] = larger(after[group], stored(belief, hmm.floor))
            total += after[group]
        total = lane_sum(v.cell, total)
        scores[2 * row] = as_number(v.cell, to_log(total))
        scores[2 * row + 1] = as_number(v.cell, to_log(chance)) if count == 1 else 0.0
        if scores[2 * row] == -math.inf:
            return False
        scale = from_plain(belief, 1.0) / total
        for group in range(v.groups):
            after[group] *= scale
    return True
