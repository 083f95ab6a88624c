"""The Bayesian filter (15, 16) and the two terms of the log-likelihood (17, 18), for every likelihood."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.utils import Bytes, Floats, Int32s

from .folded import pooled_sum
from .lanes import (
    WIDTH,
    LaneArray,
    at,
    doubles_of,
    everywhere,
    from_plain,
    in_range,
    larger,
    load_lanes,
    plain_of,
    possible,
    smaller,
    splat,
    to_log,
    to_plain,
    where,
    zero,
)
from .launch import ParallelKernel, inline, inner
from .layout import Dynamics, Scratch, Workspace, is_folded, open_workspace
from .policy import choose
from .team import claim_unit, help_others, start_work
from .transition import advance, merge, move_of, restart

# How a run treats an action: as given; as evidence about the state (9); as Algorithm 1 does; or as chosen
# from the measurements alone.
CONVENTIONAL, EXACT, PAPER, OBSERVER = range(4)
RUN = np.dtype(
    [
        ("mode", np.int32),
        ("goal", np.int32),
        # By lane, since the lanes may hold one candidate under several experts.
        ("belief", np.int32, WIDTH),
        ("confidence", np.float64, WIDTH),
    ],
    align=True,
)
OWN = -1  # a run's `belief` when the expert knows the candidate's own dynamics

# A step is an action and the measurement after it. The action one past the last starts a trajectory.
ACTION, CHOSEN, DESIGN, SLOT, STEP = range(5)
UNRECORDED = -1

# What is carried beside a belief: its normaliser, and logarithms that bound what underflow may have lost.
SCALE, LEAST_CHOICE, LEAST_TOTAL, LEAST_FACTOR, LEAST_PRODUCT, SCORE, CARRIED = range(7)
SAFE_EXPONENT = -650.0
SMALL_PRODUCT = 1e-22  # scores are multiplied up to this before their logarithm is taken
WANTED, SKIPPED, UNDERFLOWED = range(3)


class Experts(NamedTuple):
    runs: NDArray[np.void]
    policy: int
    ties: Floats  # [goal]
    q: LaneArray  # [goal][block][action, state]
    believed_q: Floats  # [belief, label, action]: Q of networks that an expert may believe in
    labels: Int32s  # [state]


class Steps(NamedTuple):
    table: Int32s  # [step, STEP]
    moves: Floats  # [design, action, noise and component, value before the noise, next value]
    evidence: Floats  # [1, step, entry], or [block, step, entry and lane]; at most 1
    by_lane: bool
    least_factor: float  # log of the least positive product of a transition and its evidence
    mixing: float  # log of the least probability of a next state that some state can reach
    by_action: int = 0  # from one action's evidence in a step to the next's, if the readings depend on it
    headroom: float = 1.0  # what beliefs add up to: a large power of two lets them hold smaller shares
    floor: float = 0.0  # no state gets less, which makes the likelihood an upper bound


class Tracks(NamedTuple):
    """The filters' state, and their output."""

    beliefs: LaneArray  # [run, state], not normalised
    carried: LaneArray  # [run, block, CARRIED]
    status: Bytes  # [run, block]
    scores: LaneArray  # [run, slot, transition or expert, block], added to


@inline
def _confidence(run: Any) -> Any:
    return load_lanes(at(run.confidence, 0), 0)


@inner
def tabulate_policy(workspace: Workspace, block: Any, experts: Experts, run: Any, out: Any) -> Any:
    """pi[action, state]. Returns a lower bound on the logarithms of its positive entries."""
    states = block.states
    actions = workspace.actions
    q = at(experts.q, run.goal * experts.q.shape[1] + block.first_state * actions)
    if run.belief[0] != OWN:
        q = plain_of(out)
        for state in range(states):
            for lane in range(WIDTH):
                label = experts.labels[
                    WIDTH * state + lane if is_folded(workspace) else block.first_state + state
                ]
                believed = at(
                    experts.believed_q,
                    (run.belief[lane] * experts.believed_q.shape[1] + label) * actions,
                )
                for action in range(actions):
                    doubles_of(at(q, action * states + state))[lane] = believed[action]
    least = splat(0.0)
    tie = experts.ties[run.goal]
    confidence = _confidence(run)
    for state in range(states):
        found = choose(at(q, state), states, actions, experts.policy, confidence, tie, at(out, state))
        least = smaller(least, found)
    return least


@inline
def _observers_policy(
    workspace: Workspace, block: Any, experts: Experts, run: Any, belief: Any, scale: Any, out: Any
) -> Any:
    """pi[action] of an expert who averages Q over the belief."""
    q = at(experts.q, run.goal * experts.q.shape[1] + block.first_state * workspace.actions)
    mean = plain_of(out)
    for action in range(workspace.actions):
        total = splat(0.0)
        for state in range(block.states):
            total += to_plain(belief[state] * scale) * (q[action * block.states + state] - q[state])
        mean[action] = pooled_sum(workspace, total)
    return choose(mean, 1, workspace.actions, experts.policy, _confidence(run), experts.ties[run.goal], out)


@inline
def _sees_state(mode: int) -> bool:
    return mode != CONVENTIONAL and mode != OBSERVER


@inline
def weigh_action(mode: int, states: int, policy: Any, action: int, belief: Any, scale: Any, out: Any) -> Any:
    """Writes the belief that the action is applied to, and returns the action's probability (18)."""
    if _sees_state(mode):
        chance = zero(belief)
        column = at(policy, action * states)
        for state in range(states):
            joint = belief[state] * scale * column[state]
            out[state] = joint if mode == EXACT else belief[state] * scale
            chance += joint
        return chance
    for state in range(states):
        out[state] = belief[state] * scale
    return policy[action] if mode == OBSERVER else from_plain(belief, 1.0)


@inline
def _take_step(
    workspace: Workspace, block: Any, mode: int, step: Any, steps: Steps, update: Any, belief: Any, scale: Any
) -> Any:
    """Leaves the next belief, not normalised, in `workspace.shared`, and returns the action's probability."""
    states = block.states
    one = from_plain(belief, 1.0)
    recorded = step[ACTION] != UNRECORDED
    weighed = workspace.spare
    arrived = at(workspace.spare, states)
    policy = at(workspace.spare, 2 * states)
    first, count = (step[ACTION], 1) if recorded else (0, workspace.actions)
    for action in range(first, first + count):
        chance = weigh_action(mode, states, policy, action, belief, scale, weighed)
        if _sees_state(mode):
            chance = pooled_sum(workspace, chance) * from_plain(belief, 1 / steps.headroom)
        merge(workspace, block, weighed)
        move = move_of(workspace, steps.moves, step[DESIGN], action)
        advance(workspace, block, action, move, at(update, action * steps.by_action), steps.by_lane)
        if recorded:
            return chance
        if mode == CONVENTIONAL:
            chance = from_plain(belief, 1 / count)
        elif mode == EXACT:  # its belief has been weighed already
            chance = one
        for state in range(states):
            so_far = arrived[state] if action else zero(belief)
            arrived[state] = workspace.shared[state] = workspace.shared[state] * chance + so_far
    return one


@inner
def _filter_block(
    workspace: Workspace, block: Any, index: int, number: int, experts: Experts, steps: Steps, tracks: Tracks
) -> None:
    run = experts.runs[number]
    states = block.states
    blocks = tracks.status.shape[1]
    belief = at(tracks.beliefs, number * tracks.beliefs.shape[1] + block.first_state)
    carried = at(tracks.carried, (number * blocks + index) * CARRIED)
    scores = at(tracks.scores, number * tracks.scores.shape[1] * 2 * blocks + index)
    policy = at(workspace.spare, 2 * states)
    entries = steps.evidence.shape[2]
    one = from_plain(belief, 1.0)
    evidence = at(steps.evidence, index * steps.evidence.shape[1] * entries if steps.by_lane else 0)
    scale = carried[SCALE]
    least_policy = splat(0.0)
    unit = from_plain(belief, 1 / steps.headroom)
    floor = from_plain(belief, steps.floor)
    score = splat(0.0)
    measured = chosen = least_chance = least_total = faintest = one
    if _sees_state(run.mode):
        least_policy = tabulate_policy(workspace, block, experts, run, policy)

    for row in range(len(steps.table)):
        step = at(steps.table, row * STEP)
        mode = run.mode if step[CHOSEN] else CONVENTIONAL
        if step[ACTION] == workspace.actions:
            scale = one
            restart(workspace, block, belief, steps.headroom)
        if mode == OBSERVER:
            least = _observers_policy(workspace, block, experts, run, belief, scale * unit, policy)
            least_policy = smaller(least_policy, least)
        chance = _take_step(workspace, block, mode, step, steps, at(evidence, row * entries), belief, scale)
        total = zero(belief)
        for state in range(states):
            mass = belief[state] = larger(workspace.shared[state], floor)
            total += mass
            faintest = smaller(where(possible(mass), mass, one), faintest)
        total = pooled_sum(workspace, total) * unit
        least_chance = smaller(chance, least_chance)
        least_total = smaller(total, least_total)

        alive = possible(scale)  # a lane that the data have ruled out scores nothing more
        chosen *= where(alive, chance, one)
        if mode == EXACT:
            measured *= where(possible(chance), total / chance, one)
        else:
            measured *= where(alive, total, one)
        scale = where(possible(total), one / total, zero(belief))
        last_in_slot = row + 1 == len(steps.table) or step[STEP + SLOT] != step[SLOT]
        if last_in_slot or not everywhere(in_range(smaller(measured, chosen), SMALL_PRODUCT)):
            of_readings = to_log(measured)
            of_actions = to_log(chosen)
            scores[2 * step[SLOT] * blocks] += of_readings
            scores[(2 * step[SLOT] + 1) * blocks] += of_actions
            score += of_readings + of_actions
            measured = chosen = one

    carried[SCALE] = scale
    logs = to_log(least_chance), to_log(least_total), least_policy + steps.least_factor, to_log(faintest)
    if _may_have_underflowed(plain_of(carried), steps, score, *logs):
        tracks.status[number, index] = UNDERFLOWED


@inline
def _may_have_underflowed(
    least: Any, steps: Steps, score: Any, chance: Any, total: Any, factor: Any, faintest: Any
) -> bool:
    """Underflow is harmless if there was none, if mixing refills every state faster than it can matter, or if
    what was lost would be negligible even had it explained every step perfectly."""
    least[LEAST_CHOICE] = smaller(chance, least[LEAST_CHOICE])
    least[LEAST_TOTAL] = smaller(total, least[LEAST_TOTAL])
    least[LEAST_PRODUCT] = smaller(faintest + factor, least[LEAST_PRODUCT])
    least[LEAST_FACTOR] = smaller(factor, least[LEAST_FACTOR])
    least[SCORE] += score
    kept = least[SCORE] + where(least[LEAST_FACTOR] > SAFE_EXPONENT, to_log(splat(steps.headroom)), 0.0)
    refilled = least[LEAST_CHOICE] + least[LEAST_TOTAL] * 2.0 + steps.mixing
    return not everywhere(larger(kept, larger(refilled, least[LEAST_PRODUCT])) > SAFE_EXPONENT)


@ParallelKernel
def filter_steps(
    thread: int,
    threads: int,
    dynamics: Dynamics,
    scratch: Scratch,
    experts: Experts,
    steps: Steps,
    tracks: Tracks,
) -> None:
    """Take every run of every block through the steps, in parallel over both."""
    workspace = open_workspace(thread, dynamics, scratch)
    runs, blocks = tracks.status.shape
    start_work(workspace)
    unit = claim_unit(workspace)
    while unit < runs * blocks:
        index = unit // runs
        number = unit % runs
        if tracks.status[number, index] != SKIPPED:
            _filter_block(workspace, dynamics.blocks[index], index, number, experts, steps, tracks)
        unit = claim_unit(workspace)
    help_others(workspace, threads)
