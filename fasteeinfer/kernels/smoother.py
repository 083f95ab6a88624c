"""The hidden states, step by step: predicted, filtered, smoothed and decoded.

Beliefs live on lumped states, so a component's probability is one more product with its "off" ruled out.
"""

from typing import Any, NamedTuple

from fasteeinfer.utils import Floats

from .filter import (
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
from .folded import pooled_sum
from .lanes import (
    LaneArray,
    at,
    doubles_of,
    everywhere,
    from_plain,
    possible,
    splat,
    to_log,
    to_plain,
    where,
    zero,
)
from .launch import Kernel, inline, inner
from .layout import Dynamics, Scratch, Workspace, open_workspace
from .transition import advance, backward, merge, move_of, restart, spread

# BACKWARD fills `ahead`, and SMOOTH and DECODE go forwards through it. PREDICT looks before each measurement.
# IMAGINE only scores the steps, and goes back to the belief that it was given after every `horizon` of them.
BACKWARD, SMOOTH, DECODE, PREDICT, IMAGINE = range(5)
LEVEL = 1e-9  # paths whose logarithms are this close are equally likely


class SmootherState(NamedTuple):
    """The state of a pass, and its output. An *entry* is a component, or a tabular model's state."""

    task: int
    horizon: int
    belief: LaneArray  # [state], normalised
    ahead: LaneArray  # [1 + step, state]: the likelihood of all that follows the step, scaled
    probe: Floats  # [2, entry of the evidence]: one that says nothing, and room for a copy
    never: float  # probability 0, as the evidence writes it
    found: LaneArray  # [step, block, 2, entry]: by the past and by everything; or states and actions
    overlap: LaneArray  # [step, block]: the log of the step's scaled likelihood


@inline
def _options(workspace: Workspace, mode: int, step: Any) -> tuple[int, int, int, float]:
    """The step's mode, the range of actions that it may have had, and the share of each."""
    mode = mode if step[CHOSEN] else CONVENTIONAL
    if step[ACTION] != UNRECORDED:
        return mode, step[ACTION] + 0, step[ACTION] + 1, 1.0
    return mode, 0, workspace.actions, 1.0 if mode == EXACT else 1 / workspace.actions


@inner
def _normalise(workspace: Workspace, states: int, source: Any, target: Any) -> Any:
    total = zero(source)
    for state in range(states):
        total += source[state]
    total = pooled_sum(workspace, total)
    scale = where(possible(total), from_plain(source, 1.0) / total, zero(source))
    for state in range(states):
        target[state] = source[state] * scale
    return total


@inner
def _through(
    workspace: Workspace,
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
    weighed = workspace.spare
    arrived = at(workspace.spare, states)
    policy = at(workspace.spare, 2 * states)
    mode, first, last, share = _options(workspace, mode, step)
    total = zero(vector)
    joint = zero(vector)
    scale = from_plain(vector, share)
    for state in range(states):
        arrived[state] = zero(vector)
    for action in range(first, last):
        move = move_of(workspace, steps.moves, step[DESIGN], action)
        update = at(evidence, action * steps.by_action)
        if not forward:
            for state in range(states):
                workspace.shared[state] = vector[state]
            backward(workspace, block, action, move, update, by_lane)
            spread(workspace, block, at(workspace.shared, block.points_at), weighed)
        weigh_action(mode, states, policy, action, vector if forward else weighed, scale, weighed)
        if forward:
            merge(workspace, block, weighed)
            advance(workspace, block, action, move, update, by_lane)
        result = workspace.shared if forward else weighed
        for state in range(states):
            arrived[state] += result[state]
            total += result[state]
            joint += result[state] * later[state]
    return pooled_sum(workspace, total), pooled_sum(workspace, joint)


@inline
def _share(part: Any, whole: Any) -> Any:
    return where(possible(whole), to_plain(part / whole), 0.0)


@inner
def _look(
    workspace: Workspace,
    block: Any,
    mode: int,
    steps: Steps,
    step: Any,
    evidence: Any,
    smoother: SmootherState,
    later: Any,
    found: Any,
) -> Any:
    """Fill one step's `found`, and return its overlap. Decoding leaves the chosen state as the belief."""
    belief = at(smoother.belief, block.first_state)
    arrived = at(workspace.spare, block.states)
    by_lane = steps.by_lane and smoother.task != PREDICT
    entries = smoother.found.shape[3]
    probe = at(smoother.probe, smoother.probe.shape[1])
    decoding = smoother.task == DECODE
    total, joint = _through(workspace, block, mode, steps, step, evidence, by_lane, belief, later, True)
    if not workspace.components:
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
    for cell in range(2 * workspace.components):
        probe[cell] = evidence[cell]
    for component in range(workspace.components):
        probe[2 * component] = smoother.never
        on, on_joint = _through(workspace, block, mode, steps, step, probe, False, belief, later, True)
        probe[2 * component] = evidence[2 * component]
        found[component] = _share(on, total)
        found[entries + component] = _share(on_joint, joint)
        if decoding:  # each choice binds the next, so that ties cannot mix two paths
            is_on = everywhere(found[entries + component] > 1 - LEVEL)
            probe[2 * component + (0 if is_on else 1)] = smoother.never
            found[component] = splat(1.0 if is_on else 0.0)
    if decoding:
        _through(workspace, block, mode, steps, step, probe, False, belief, later, True)
        _normalise(workspace, block.states, arrived, belief)
    return joint


@inner
def _pass_block(
    workspace: Workspace, block: Any, index: int, experts: Experts, steps: Steps, smoother: SmootherState
) -> None:
    run = experts.runs[0]
    states = block.states
    task = smoother.task
    count = len(steps.table)
    belief = at(smoother.belief, block.first_state)
    arrived = at(workspace.spare, states)
    policy = at(workspace.spare, 2 * states)
    one = from_plain(belief, 1.0)
    width = steps.evidence.shape[2]
    blocks = smoother.overlap.shape[1]
    entries = smoother.found.shape[3]
    if run.mode == EXACT:
        tabulate_policy(workspace, block, experts, run, policy)
    for turn in range(count):
        row = count - 1 - turn if task == BACKWARD else turn
        step = at(steps.table, row * STEP)
        evidence = at(steps.evidence, ((index * count if steps.by_lane else 0) + row) * width)
        earlier = at(
            smoother.ahead, (row if task < PREDICT else 0) * len(smoother.belief) + block.first_state
        )
        later = at(earlier, len(smoother.belief) if task < PREDICT else 0)
        found = at(smoother.found, (row * blocks + index) * 2 * entries)
        overlap = at(smoother.overlap, row * blocks)
        if step[ACTION] == workspace.actions:  # a trajectory starts, whatever went before
            if task == BACKWARD:
                for state in range(states):
                    earlier[state] = one
                continue
            restart(workspace, block, belief, 1.0)
        if task == IMAGINE and row % smoother.horizon == 0:
            _normalise(workspace, states, later, belief)
        if task != BACKWARD and task != IMAGINE:
            seen = at(smoother.probe, 0) if task == PREDICT else evidence
            overlap[index] = to_log(
                _look(workspace, block, run.mode, steps, step, seen, smoother, later, found)
            )
        if task == PREDICT and run.mode == EXACT:
            for action in range(workspace.actions):
                chance = weigh_action(EXACT, states, policy, action, belief, one, workspace.spare)
                found[entries + action] = to_plain(pooled_sum(workspace, chance))
        if task != DECODE:
            forward = task != BACKWARD
            vector = belief if forward else later
            _through(workspace, block, run.mode, steps, step, evidence, steps.by_lane, vector, later, forward)
            total = _normalise(workspace, states, arrived, belief if forward else earlier)
            if task != SMOOTH:
                overlap[index] = to_log(total)


@Kernel
def pass_steps(
    dynamics: Dynamics,
    scratch: Scratch,
    experts: Experts,
    steps: Steps,
    smoother: SmootherState,
) -> None:
    """One pass of every block through the steps, for the first run, which is CONVENTIONAL or EXACT."""
    workspace = open_workspace(0, dynamics, scratch)
    for index in range(len(dynamics.blocks)):
        _pass_block(workspace, dynamics.blocks[index], index, experts, steps, smoother)
