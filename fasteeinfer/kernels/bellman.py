"""Value iteration, equations (22) and (23), stopped by a bound on the error of every action gap.

The bound holds for any values, so jumps between sweeps can change only how soon it is met. It holds for a
logit expert's soft maximum too.
"""

import math
from typing import Any, NamedTuple

from fasteeinfer.utils import Floats, Indices

from .folded import pooled_least, pooled_sum
from .lanes import WIDTH, LaneArray, at, everywhere, larger, smaller, splat, where
from .launch import ParallelKernel, inline, inner
from .layout import Dynamics, Scratch, Workspace, open_workspace
from .policy import soft_larger
from .team import claim_unit, help_others, start_work
from .transition import action_values, expect, has_other_timing, outcome, read, spread

# Reduced-rank extrapolation: from an iteration's last few changes, a jump towards its limit.

WINDOW = 6  # changes that one jump is fitted to
ROOM = WINDOW * (WINDOW + 1)  # lanes for the fit's equations


@inline
def _fit(workspace: Workspace, changes: Any, size: int, unit: Any, gram: Any, weights: Any) -> None:
    """Weights in proportion to those, adding up to 1, that make the changes' weighted sum shortest."""
    for cell in range(WINDOW * WINDOW):
        gram[cell] = splat(0.0)
    for entry in range(size):
        for row in range(WINDOW):
            scaled = changes[row * size + entry] * unit * unit
            for column in range(row, WINDOW):
                gram[row * WINDOW + column] += scaled * changes[column * size + entry]
    for cell in range(WINDOW * WINDOW):
        gram[cell] = pooled_sum(workspace, gram[cell])
    for row in range(WINDOW):  # the ridge keeps the equations solvable when the changes are parallel
        gram[row * WINDOW + row] = gram[row * WINDOW + row] * (1 + 1e-13) + 1e-100
        weights[row] = splat(1.0)
    for pivot in range(WINDOW):
        for row in range(pivot + 1, WINDOW):
            factor = gram[pivot * WINDOW + row] / gram[pivot * WINDOW + pivot]
            weights[row] = weights[row] - factor * weights[pivot]
            for column in range(row, WINDOW):
                gram[row * WINDOW + column] = (
                    gram[row * WINDOW + column] - factor * gram[pivot * WINDOW + column]
                )
    for row in range(WINDOW - 1, -1, -1):
        for column in range(row + 1, WINDOW):
            weights[row] = weights[row] - gram[row * WINDOW + column] * weights[column]
        weights[row] = weights[row] / gram[row * WINDOW + row]


@inner
def extrapolate(workspace: Workspace, values: Any, changes: Any, size: int, reach: Any, room: Any) -> None:
    """Move `values` on from `changes` [WINDOW, size], in each lane where no entry would go beyond `reach`."""
    _fit(workspace, changes, size, where(reach > 0.0, 1.0 / reach, 0.0), at(room, WINDOW), room)
    for row in range(1, WINDOW):
        room[row] += room[row - 1]
    unit = 1.0 / room[WINDOW - 1]
    too_far = splat(0.0)
    for entry in range(size):
        back = splat(0.0)
        for row in range(1, WINDOW):
            back += room[row - 1] * changes[row * size + entry]
        back = changes[entry] = back * unit
        too_far += where(larger(back, 0.0 - back) < reach, 0.0, 1.0)  # NaN is too far
    too_far = pooled_sum(workspace, too_far)
    for entry in range(size):
        values[entry] = values[entry] - where(too_far > 0.0, 0.0, changes[entry])


# The sweeps.

ROUNDING = 16 * 2.0**-52  # a change this small, relative to the values, is rounding error
SOLVED = -1


class Decision(NamedTuple):
    """The expert's problem."""

    rewards: Floats  # expected, [point, action] and perhaps [lane]
    by_lane: bool
    noise: Floats  # [component, symbol, next value]; under another timing, `Steps.moves`
    discount: float
    reward_range: float
    tie: float  # actions within this of the best are all best
    accuracy: float  # the largest error that Q may have
    tolerance: float  # if above 0, the paper's lambda: stop there whatever the error
    softness: float  # see `soft_larger`


class Iterate(NamedTuple):
    """Where value iteration stands. All zeros to begin."""

    values: LaneArray  # [state], less a constant
    stopped: LaneArray  # [block]: 1 in lanes that have reached `tolerance`
    sweeps: Indices  # [block], or SOLVED
    q: LaneArray  # out: [block][action, state]


@inner
def _best_of(workspace: Workspace, block: Any, decision: Decision, first: int, last: int, out: Any) -> None:
    """Each state's value over actions `first` to `last`, from the products of `expect`."""
    outcomes = at(workspace.program, block.base + block.outcomes)
    rewards = at(decision.rewards, block.first_point * workspace.actions * (WIDTH if decision.by_lane else 1))
    for point in range(block.points):
        best = splat(-math.inf)
        for action in range(first, last):
            value = outcome(workspace, outcomes, point, action)
            pair = point * workspace.actions + action
            if not has_other_timing(workspace):
                value = read(rewards, pair, decision.by_lane) + decision.discount * value
            best = soft_larger(best, value, decision.softness if action > first else 0.0)
        workspace.spare[point] = best
    spread(workspace, block, workspace.spare, out)


@inner
def _tie_margin(q: Any, best: Any, states: int, actions: int, tie: float) -> Any:
    """The error in the action gaps that could change some state's set of best actions."""
    margin = splat(math.inf)
    for state in range(states):
        within = splat(0.0)
        inside = splat(math.inf)
        for action in range(actions):
            slack = q[action * states + state] - best[state] + tie
            within += where(slack < 0.0, 0.0, 1.0)
            inside = smaller(inside, where(slack < 0.0, math.inf, slack))
            margin = smaller(margin, where(slack < 0.0, 0.0 - slack, math.inf))
        margin = smaller(margin, where(within > 1.5, inside, math.inf))
    return margin


@inline
def _sweep_once(
    workspace: Workspace, block: Any, decision: Decision, values: Any, stopped: Any, changes: Any
) -> Any:
    """Returns the least and the greatest change, and the bound that they put on the gaps' error."""
    fresh = at(workspace.spare, block.points)
    discount = decision.discount
    if has_other_timing(workspace):
        action_values(workspace, block, at(decision.noise, 0), at(decision.rewards, 0), discount, values)
    else:
        for state in range(block.states):
            workspace.shared[state] = values[state]
        expect(workspace, block)
    _best_of(workspace, block, decision, 0, workspace.actions, fresh)
    low = splat(math.inf)
    high = splat(-math.inf)
    size = splat(0.0)
    # The shift keeps the values small and exact.
    shift = splat(0.0) if decision.tolerance > 0 else pooled_least(workspace, fresh[0])
    for state in range(block.states):
        new = fresh[state]
        old = values[state]
        low = smaller(low, new - old)
        high = larger(high, new - old)
        size = larger(size, larger(new, 0.0 - new))
        values[state] = where(stopped > 0.0, old, new - shift)
        changes[state] = new - old - shift
    low = pooled_least(workspace, low)
    high = 0.0 - pooled_least(workspace, 0.0 - high)
    size = 0.0 - pooled_least(workspace, 0.0 - size)
    return low, high, where(high - low <= ROUNDING * size, 0.0, (high - low) * (discount / (1 - discount)))


@inner
def _solve_block(
    workspace: Workspace, block: Any, index: int, decision: Decision, iterate: Iterate, budget: int
) -> None:
    states = block.states
    discount = decision.discount
    values = at(iterate.values, block.first_state)
    stopped = at(iterate.stopped, index)
    q = at(iterate.q, block.first_state * workspace.actions)
    fresh = at(workspace.spare, block.points)
    changes = at(fresh, states)
    rate = math.log(max(discount, 1e-9))
    enough = math.log(2.0**-56 * (1 - discount)) / rate + 2  # by then only rounding is left
    target = splat(min(decision.accuracy, 1e4 * decision.tie))
    for turn in range(budget * WINDOW):
        latest = at(changes, turn % WINDOW * states)
        low, high, error = _sweep_once(workspace, block, decision, values, stopped[0], latest)
        iterate.sweeps[index] += 1
        exhausted = iterate.sweeps[index] > enough
        if decision.tolerance > 0:
            ready = exhausted or everywhere(stopped[0] > 0.0)
            stopped[0] = where(larger(high, 0.0 - low) < decision.tolerance, 1.0, stopped[0])
        else:
            ready = exhausted or everywhere(error <= target)
        if ready:
            for action in range(workspace.actions):
                _best_of(workspace, block, decision, action, action + 1, at(q, action * states))
            if decision.tolerance > 0:
                break
            margin = _tie_margin(q, fresh, states, workspace.actions, decision.tie)
            if exhausted or everywhere(error <= margin):
                for cell in range(workspace.actions * states):
                    q[cell] += (low + high) * (0.5 * discount / (1 - discount))
                break
            target = smaller(target, larger(margin, error * 0.125))
        if decision.tolerance == 0 and turn % WINDOW == WINDOW - 1:
            # Only lanes that are ahead of plain sweeps' worst case may jump, so `enough` holds all the same.
            ahead = high - low <= decision.reward_range * math.exp(rate * iterate.sweeps[index])
            extrapolate(
                workspace, values, changes, states, where(ahead, error, 0.0), at(changes, WINDOW * states)
            )
    else:
        return
    iterate.sweeps[index] = SOLVED


@ParallelKernel
def sweep(
    thread: int,
    threads: int,
    dynamics: Dynamics,
    scratch: Scratch,
    decision: Decision,
    iterate: Iterate,
    budget: int,
) -> None:
    """At most `budget` more windows of sweeps of every unsolved block, in parallel over blocks."""
    workspace = open_workspace(thread, dynamics, scratch)
    for cell in range(0 if has_other_timing(workspace) else decision.noise.size):
        workspace.weights[cell] = splat(at(decision.noise, 0)[cell])
    start_work(workspace)
    index = claim_unit(workspace)
    while index < len(dynamics.blocks):
        if iterate.sweeps[index] != SOLVED:
            _solve_block(workspace, dynamics.blocks[index], index, decision, iterate, budget)
        index = claim_unit(workspace)
    help_others(workspace, threads)
