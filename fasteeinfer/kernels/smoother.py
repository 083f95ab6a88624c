"""The hidden states, step by step: predicted, filtered, smoothed and decoded.

Beliefs live on lumped states, so a component's probability is one more product with its "off" ruled out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.kernels.filter import (
    ACTION,
    CHOSEN,
    CONVENTIONAL,
    DESIGN,
    EXACT,
    STEP,
    UNRECORDED,
    Experts,
    Steps,
    tabulate_policy,
    weigh_action,
)
from fasteeinfer.kernels.lanes import everywhere, from_plain, possible, splat, to_log, to_plain, where, zero
from fasteeinfer.kernels.launch import Kernel, inline, inner
from fasteeinfer.kernels.layout import DIAGRAM, Desk, Dynamics, Scratch, open_desk
from fasteeinfer.kernels.memory import at, doubles_of
from fasteeinfer.kernels.transition import advance, merge, move_of, retreat, spread

# RETREAT fills `ahead`, and SMOOTH and DECODE go forwards through it. PREDICT looks before each measurement.
# IMAGINE only scores the steps, and goes back to the belief that it was given after every `horizon` of them.
RETREAT, SMOOTH, DECODE, PREDICT, IMAGINE = range(5)
LEVEL = 1e-9  # paths whose logarithms are this close are equally likely


class Sight(NamedTuple):
    """The state of a pass, and its output. An *entry* is a component, or a tabular model's state."""

    task: int
    horizon: int
    belief: NDArray[np.void]  # [state], normalised
    ahead: NDArray[np.void]  # [1 + step, state]: the likelihood of all that follows the step, scaled
    probe: NDArray[np.float64]  # [2, entry of the evidence]: one that says nothing, and room for a copy
    never: float  # probability 0, as the evidence writes it
    found: NDArray[np.void]  # [step, block, 2, entry]: by the past and by everything; or states and actions
    overlap: NDArray[np.void]  # [step, block]: the log of the step's scaled likelihood


@inline
def _options(desk: Desk, mode: int, step: Any) -> tuple[int, int, int, float]:
    """The step's mode, the range of actions that it may have had, and the share of each."""
    mode = mode if step[CHOSEN] else CONVENTIONAL
    if step[ACTION] != UNRECORDED:
        return mode, step[ACTION] + 0, step[ACTION] + 1, 1.0
    return mode, 0, desk.actions, 1.0 if mode == EXACT else 1 / desk.actions


@inner
def _normalise(states: int, source: Any, target: Any) -> Any:
    total = zero(source)
    for state in range(states):
        total += source[state]
    scale = where(possible(total), from_plain(source, 1.0) / total, zero(source))
    for state in range(states):
        target[state] = source[state] * scale
    return total


@inner
def _through(
    desk: Desk,
    block: Any,
    mode: int,
    steps: Steps,
    step: Any,
    evidence: Any,
    by_lane: bool,
    vector: Any,
    later: Any,
    forward: bool,
) -> Any:
    """Take a vector through a step, either way, into the second spare vector. Returns its sum, and its
    product with `later`.
    """
    states = block.states
    weighed, arrived, policy = desk.spare, at(desk.spare, states), at(desk.spare, 2 * states)
    mode, first, last, share = _options(desk, mode, step)
    total, joint, scale = zero(vector), zero(vector), from_plain(vector, share)
    for state in range(states):
        arrived[state] = zero(vector)
    for action in range(first, last):
        move = move_of(desk, steps.moves, step[DESIGN], action)
        if not forward:
            for state in range(states):
                desk.shared[state] = vector[state]
            retreat(desk, block, action, move, evidence, by_lane)
            spread(desk, block, at(desk.shared, block.points_at), weighed)
        weigh_action(mode, states, policy, action, vector if forward else weighed, scale, weighed)
        if forward:
            merge(desk, block, weighed)
            advance(desk, block, action, move, evidence, by_lane)
        result = desk.shared if forward else weighed
        for state in range(states):
            arrived[state] += result[state]
            total += result[state]
            joint += result[state] * later[state]
    return total, joint


@inline
def _share(part: Any, whole: Any) -> Any:
    return where(possible(whole), to_plain(part / whole), 0.0)


@inner
def _look(
    desk: Desk,
    block: Any,
    mode: int,
    steps: Steps,
    step: Any,
    evidence: Any,
    sight: Sight,
    later: Any,
    found: Any,
) -> Any:
    """Fill one step's `found`, and return its overlap. Decoding leaves the chosen state as the belief."""
    belief, arrived = at(sight.belief, block.first_state), at(desk.spare, block.states)
    by_lane, entries = steps.by_lane and sight.task != PREDICT, sight.found.shape[3]
    probe, decoding = at(sight.probe, sight.probe.shape[1]), sight.task == DECODE
    total, joint = _through(desk, block, mode, steps, step, evidence, by_lane, belief, later, True)
    if desk.kind != DIAGRAM:
        best = 0
        for state in range(block.states):
            found[state] = _share(arrived[state], total)
            found[entries + state] = _share(arrived[state] * later[state], joint)
            best = state if doubles_of(at(found, entries + state))[0] > 1 - LEVEL else best
        if decoding:
            for state in range(block.states):
                belief[state] = from_plain(belief, 1.0 if state == best else 0.0)
                found[state] = to_plain(belief[state])
        return joint
    for cell in range(2 * desk.components):
        probe[cell] = evidence[cell]
    for component in range(desk.components):
        probe[2 * component] = sight.never
        on, on_joint = _through(desk, block, mode, steps, step, probe, False, belief, later, True)
        probe[2 * component] = evidence[2 * component]
        found[component], found[entries + component] = _share(on, total), _share(on_joint, joint)
        if decoding:  # each choice binds the next, so that ties cannot mix two paths
            is_on = everywhere(found[entries + component] > 1 - LEVEL)
            probe[2 * component + (0 if is_on else 1)] = sight.never
            found[component] = splat(1.0 if is_on else 0.0)
    if decoding:
        _through(desk, block, mode, steps, step, probe, False, belief, later, True)
        _normalise(block.states, arrived, belief)
    return joint


@inner
def _pass_block(desk: Desk, block: Any, index: int, experts: Experts, steps: Steps, sight: Sight) -> None:
    run, states, task, count = experts.runs[0], block.states, sight.task, len(steps.table)
    belief, arrived = at(sight.belief, block.first_state), at(desk.spare, states)
    policy, one = at(desk.spare, 2 * states), from_plain(belief, 1.0)
    width, blocks, entries = steps.evidence.shape[2], sight.overlap.shape[1], sight.found.shape[3]
    if run.mode == EXACT:
        tabulate_policy(desk, block, experts, run, policy)
    for turn in range(count):
        row = count - 1 - turn if task == RETREAT else turn
        step = at(steps.table, row * STEP)
        evidence = at(steps.evidence, ((index * count if steps.by_lane else 0) + row) * width)
        earlier = at(sight.ahead, (row if task < PREDICT else 0) * len(sight.belief) + block.first_state)
        later = at(earlier, len(sight.belief) if task < PREDICT else 0)
        found, overlap = (
            at(sight.found, (row * blocks + index) * 2 * entries),
            at(sight.overlap, row * blocks),
        )
        if step[ACTION] == desk.actions:  # a trajectory starts, whatever went before
            for state in range(states):
                if task == RETREAT:
                    earlier[state] = one
                else:
                    belief[state] = one if state == 0 else zero(belief)
            if task == RETREAT:
                continue
        if task == IMAGINE and row % sight.horizon == 0:
            _normalise(states, later, belief)
        if task != RETREAT and task != IMAGINE:
            seen = at(sight.probe, 0) if task == PREDICT else evidence
            overlap[index] = to_log(_look(desk, block, run.mode, steps, step, seen, sight, later, found))
        if task == PREDICT and run.mode == EXACT:
            for action in range(desk.actions):
                chance = weigh_action(EXACT, states, policy, action, belief, one, desk.spare)
                found[entries + action] = to_plain(chance)
        if task != DECODE:
            forward = task != RETREAT
            vector = belief if forward else later
            _through(desk, block, run.mode, steps, step, evidence, steps.by_lane, vector, later, forward)
            total = _normalise(states, arrived, belief if forward else earlier)
            if task != SMOOTH:
                overlap[index] = to_log(total)


@Kernel
def pass_steps(
    threads: int, dynamics: Dynamics, scratch: Scratch, experts: Experts, steps: Steps, sight: Sight
) -> None:
    """One pass of every block through the steps, for the first run, which is CONVENTIONAL or EXACT."""
    desk = open_desk(0, dynamics, scratch)
    for index in range(len(dynamics.blocks)):
        _pass_block(desk, dynamics.blocks[index], index, experts, steps, sight)
