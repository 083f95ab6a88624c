"""One tabular model's log-likelihood, and its gradient by one pass back through the filter.

Derivatives are with respect to logarithms, so they are expected counts, which stay small and plain whatever
the arithmetic of the probabilities. The pass also finds how much of the result rests on the filter's floor.
If any does, the caller uses logarithms.
"""

import math
from typing import Any, NamedTuple

from fasteeinfer.utils import Floats, Indices, Int32s

from .filter import ACTION, CHOSEN, CONVENTIONAL, EXACT, OBSERVER, PAPER, STEP, UNRECORDED
from .folded import sum_of_lanes
from .lanes import (
    WIDTH,
    LaneArray,
    at,
    doubles_of,
    first_lane,
    from_log,
    from_plain,
    in_range,
    larger,
    plain_of,
    possible,
    splat,
    stored,
    to_log,
    to_plain,
    where,
    zero,
)
from .launch import ParallelKernel, inline, inner
from .policy import EPSILON_GREEDY, choose

# One tabular model's filter, which keeps its beliefs for the backward pass.
# Eight neighbouring states share a vector, a *group*. The plain arithmetic raises every belief to a floor,
# which gives an upper bound on the likelihood that cannot underflow.

FLOOR = 1e-120


class Hmm(NamedTuple):
    """The initial distribution is state 0's row under one more action."""

    starts: Indices  # [action and group, + 1]: the first of the entries that lead into the group
    sources: Int32s  # [entry]: the state that it leads from
    entries: LaneArray
    evidence: LaneArray  # [reading, action before it or 1, group], at most 1
    floor: float  # in the arithmetic of the entries


class Choices(NamedTuple):
    mode: int
    policy: int
    confidence: float
    tie: float
    chances: LaneArray  # [action, group]
    q: LaneArray  # [action, group], plain


class Trajectories(NamedTuple):
    table: Int32s  # [step, STEP]
    readings: Indices  # [step]: which of the evidence's
    starts: Indices  # [trajectory + 1]: its first step
    parts: Indices  # [part + 1]: its first trajectory. Each part has its own sums.


class Vectors(NamedTuple):
    """One thread's pointers."""

    groups: int
    actions: int
    chances: Any  # [action]
    weighed: Any  # [group]
    later: Any  # [group]: the derivative with respect to the belief after a step
    earlier: Any  # [group]: and before it
    flows: Any  # [state], and then a spare [group]
    beliefs: Any  # [step + 1, group]


@inner
def _observe(v: Vectors, choices: Choices, belief: Any) -> None:
    """An observer's chance of each action."""
    for action in range(v.actions):
        total = splat(0.0)
        q = at(choices.q, action * v.groups)
        for group in range(v.groups):
            total += to_plain(belief[group]) * q[group]
        plain_of(v.chances)[action] = sum_of_lanes(total)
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
        chance = sum_of_lanes(chance)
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
def _after(table: LaneArray, row: int, action: int) -> Any:
    """In a table [row, action or 1, group]."""
    _, actions, groups = table.shape
    return at(table, (row * actions + action % actions) * groups)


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
            evidence = _after(hmm.evidence, data.readings[row], lowest + branch)
            for group in range(v.groups):
                mass = _arriving(hmm, (lowest + branch) * v.groups + group, v.weighed) * evidence[group]
                after[group] = after[group] + mass if branch else mass
        total = zero(belief)
        for group in range(v.groups):
            after[group] = larger(after[group], stored(belief, hmm.floor))
            total += after[group]
        total = sum_of_lanes(total)
        scores[2 * row] = first_lane(to_log(total))
        scores[2 * row + 1] = first_lane(to_log(chance)) if count == 1 else 0.0
        if scores[2 * row] == -math.inf:
            return False
        scale = from_plain(belief, 1.0) / total
        for group in range(v.groups):
            after[group] *= scale
    return True


# The pass back.

ON_FLOOR, BY_CONFIDENCE, SUMS = range(3)


class Adjoints(NamedTuple):
    """The output. Without `wanted`, only `scores` is written."""

    wanted: bool
    scores: Floats  # [step, 2]: the log-probability of the whole step, and of its action
    entries: LaneArray  # [part, entry]
    chances: LaneArray  # [part, action, group]
    q: LaneArray  # [part, action, group]: with respect to Q itself, through an observer's average
    evidence: LaneArray  # as the model's but by step, or empty
    sums: Floats  # [part, SUMS]


def scratch_lanes(groups: int, actions: int, steps: int) -> int:
    return actions + (4 + WIDTH + steps + 1) * groups


@inner
def _flow_back(
    v: Vectors, hmm: Hmm, action: int, evidence: Any, after: Any, total: Any, counts: Any, arrived: Any
) -> None:
    """Share each state's count among the transitions into it. Leaves their sums by source in `flows`."""
    entries = at(hmm.entries, 0)
    sources = at(hmm.sources, 0)
    mass = doubles_of(v.weighed)
    for state in range(v.groups * WIDTH):
        v.flows[state] = splat(0.0)
    for group in range(v.groups):
        joint = after[group] * total
        later = v.later[group]
        into = arrived[group]
        share = where(in_range(joint, 2 * FLOOR), evidence[group] / joint, zero(entries))
        place = action * v.groups + group
        for entry in range(hmm.starts[place], hmm.starts[place + 1]):
            source = sources[entry]
            flow = later * to_plain(entries[entry] * stored(entries, mass[source]) * share)
            counts[entry] += flow
            v.flows[source] += flow
            into += flow
        arrived[group] = into
    for state in range(v.groups * WIDTH):
        doubles_of(v.flows)[state] = first_lane(sum_of_lanes(v.flows[state]))


@inline
def _observer_back(
    v: Vectors, choices: Choices, action: int, count: Any, belief: Any, out: Adjoints, part: int
) -> None:
    """From the count of an observer's action to Q and the belief, or to an epsilon-greedy confidence."""
    if choices.policy == EPSILON_GREEDY:
        chance = to_plain(v.chances[action])
        slope = where(chance > 0.0, count * (chance - 1 / v.actions) / (chance * choices.confidence), 0.0)
        out.sums[part, BY_CONFIDENCE] += first_lane(slope)
        return
    for other in range(v.actions):
        slope = count * ((1.0 if other == action else 0.0) - to_plain(v.chances[other])) * choices.confidence
        q = at(choices.q, other * v.groups)
        by_q = at(out.q, (part * v.actions + other) * v.groups)
        for group in range(v.groups):
            by_q[group] += slope * to_plain(belief[group])
            v.earlier[group] += slope * to_plain(belief[group]) * q[group]


@inner
def _backward(
    v: Vectors,
    hmm: Hmm,
    choices: Choices,
    data: Trajectories,
    first: int,
    last: int,
    out: Adjoints,
    part: int,
) -> None:
    counts = at(out.entries, part * len(hmm.entries))
    on_floor = splat(0.0)
    for group in range(v.groups):
        v.earlier[group] = splat(0.0)
    for row in range(last - 1, first - 1, -1):
        belief = at(v.beliefs, (row - first) * v.groups)
        after = at(v.beliefs, (row - first + 1) * v.groups)
        total = from_log(belief, out.scores[row, 0])
        claimed = splat(0.0)
        for group in range(v.groups):
            claimed += v.earlier[group]
        unclaimed = 1.0 - sum_of_lanes(claimed)
        for group in range(v.groups):  # back through the normalisation
            later = v.later[group] = v.earlier[group] + unclaimed * to_plain(after[group])
            on_floor += where(in_range(after[group] * total, 2 * FLOOR), 0.0, larger(later, 0.0 - later))
            v.earlier[group] = splat(0.0)
        mode, lowest, count = begin_step(v, choices, at(data.table, row * STEP), belief)
        for action in range(lowest, lowest + count):
            chance = weigh_states(v, choices, mode, action, count, belief)
            evidence = _after(hmm.evidence, data.readings[row], action)
            arrived = (
                _after(out.evidence, row, action) if len(out.evidence) else at(v.flows, WIDTH * v.groups)
            )
            _flow_back(v, hmm, action, evidence, after, total, counts, arrived)
            by_state = at(choices.chances, action * v.groups)
            taken = splat(0.0)
            by_chance = at(out.chances, (part * v.actions + action) * v.groups)
            for group in range(v.groups):
                v.earlier[group] += v.flows[group]
                taken += v.flows[group]
                if mode == EXACT:
                    by_chance[group] += v.flows[group]
            if mode == OBSERVER:
                _observer_back(v, choices, action, sum_of_lanes(taken), belief, out, part)
            elif mode == PAPER:
                taken = sum_of_lanes(taken)
                for group in range(v.groups):
                    share = where(possible(chance), belief[group] * by_state[group] / chance, zero(belief))
                    by_chance[group] += taken * to_plain(share)
                    v.earlier[group] += taken * to_plain(share)
    out.sums[part, ON_FLOOR] += first_lane(sum_of_lanes(on_floor))


@ParallelKernel
def score_trajectories(
    thread: int,
    threads: int,
    hmm: Hmm,
    choices: Choices,
    data: Trajectories,
    out: Adjoints,
    scratch: LaneArray,
) -> None:
    """In parallel over the parts."""
    actions, groups = choices.chances.shape
    chances = at(scratch, thread * scratch.shape[1])
    weighed = at(chances, actions)
    later = plain_of(at(weighed, groups))
    beliefs = at(weighed, (4 + WIDTH) * groups)
    v = Vectors(groups, actions, chances, weighed, later, at(later, groups), at(later, 2 * groups), beliefs)
    for part in range(thread, len(data.parts) - 1, threads):
        for trajectory in range(data.parts[part], data.parts[part + 1]):
            first = data.starts[trajectory]
            last = data.starts[trajectory + 1]
            if forward(v, hmm, choices, data, first, last, at(out.scores, 0)) and out.wanted:
                _backward(v, hmm, choices, data, first, last, out, part)
