"""Algorithm 1's offline step: every candidate's Q, for each of the expert's goals."""

import math

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.expert import Expert, Goal, tie
from fasteeinfer.engines.exact.compiler import WORK_PER_CALL, CompiledBatch
from fasteeinfer.engines.shared.series import WORK_PER_THREAD
from fasteeinfer.engines.shared.tabular_solver import POLICIES, policy_in
from fasteeinfer.kernels.bellman import SOLVED, Decision, Iterate, sweep
from fasteeinfer.kernels.extrapolation import WINDOW
from fasteeinfer.kernels.memory import LANE_BYTES, allocate, numbers
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, silent
from fasteeinfer.utils.resources import require_memory

# Guesses, for threading and for progress.
FEW_SWEEPS = 20
USUAL_SWEEPS = 60


def solve_batch(
    compiled: CompiledBatch,
    expert: Expert,
    accuracy: float,
    threads: int,
    tick: Tick = silent,
    confidence: float | None = None,
) -> NDArray[np.void]:
    """Q as `Experts.q`, within `accuracy` x the reward's range and with every best action certain.

    A logit expert's Q depends on the `confidence`, which is the problem's by default.
    """
    states = compiled.vectors
    blocks = len(compiled.dynamics.blocks)
    actions = compiled.dynamics.actions
    require_memory(
        (len(expert.goals) * actions + 1) * states * LANE_BYTES,
        f"Q for {len(compiled.examples):,} distinct states",
    )
    q = allocate(len(expert.goals), states * actions)
    if expert.looks_ahead:
        for block in range(blocks):
            block_of(compiled, q, block)[...] = compiled.look_ahead(block)
        return q
    work = compiled.work("sweep")
    threads = threads if work * FEW_SWEEPS > WORK_PER_THREAD else 1
    softness = expert.softness(compiled.confidence if confidence is None else confidence)
    most = math.inf if expert.tolerance else compiled.most_sweeps(softness)
    scratch = compiled.scratch(threads)
    budget = max(1, int(min(WORK_PER_CALL / work, most) / WINDOW))
    for number, (goal, goal_q) in enumerate(zip(expert.goals, q, strict=True)):
        error = accuracy * (goal.reward_range or 1.0)
        stopping = float(goal.reward_range), tie(goal), error, expert.tolerance or 0.0
        decision = Decision(*compiled.rewards(goal), float(goal.discount), *stopping, softness)
        iterate = Iterate(allocate(states), allocate(blocks), np.zeros(blocks, np.int64), goal_q)
        while (done := max(iterate.sweeps.tolist())) != SOLVED:
            if done + WINDOW > most:
                compiled.solve_directly(number, softness, numbers(goal_q), tick)
                break
            tick(done / (done + USUAL_SWEEPS))
            sweep(
                compiled.dynamics.version("plain"),
                threads,
                compiled.dynamics,
                scratch,
                decision,
                iterate,
                budget,
            )
    return q


def block_of(compiled: CompiledBatch, q: NDArray[np.void], block: int) -> Floats:
    """A view of one block's Q, as [goal, action, state, lane]."""
    first, states = (int(compiled.dynamics.blocks[field][block]) for field in ("first_state", "states"))
    actions = compiled.dynamics.actions
    return compiled.by_state(
        q[:, first * actions : (first + states) * actions].reshape(len(q), actions, states)
    )


def action_probabilities(q: Floats, expert: Expert, goal: Goal, confidence: float) -> Floats:
    return policy_in("plain", q, POLICIES[expert.policy], float(confidence), tie(goal))
