"""Algorithm 1's offline step: batches of candidates, built, solved for Q, and kept for reuse if asked."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fasteeinfer.core import Candidates, Expert, Holds, Model, require_model, tie
from fasteeinfer.engines.shared.series import WORK_PER_THREAD
from fasteeinfer.kernels.bellman import SOLVED, WINDOW, Decision, Iterate, sweep
from fasteeinfer.kernels.lanes import LANE_BYTES, LaneArray, allocate, numbers
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils import Floats, Indices, InputError, Int32s, Tick, require_memory, silent, thread_count

from .boolean_compiler import BooleanCompiler, SwitchedCompiler
from .compiler import WORK_PER_CALL, CompiledBatch, ModelCompiler

USUAL_SWEEPS = 20  # that it takes to be sure of the best actions
# Accuracies of Q, as shares of the reward's range.
BEST_ACTIONS = math.inf
AVERAGED_Q = 1e-10  # what an observer's ties need: far inside their tolerance
FULL_PRECISION = 1e-13


def q_accuracy(expert: Expert, averaged: bool) -> float:
    """What the policy needs, of an expert who sees the state or for whom Q is `averaged` over a belief."""
    if expert.policy != "epsilon-greedy":
        return FULL_PRECISION
    return AVERAGED_Q if averaged else BEST_ACTIONS


class Batch(NamedTuple):
    """Candidates that make one batch."""

    rows: Indices  # among those asked for
    models: Any
    classes: Indices | None


def compiler_of(problem: Model) -> ModelCompiler:
    if isinstance(problem, BooleanModel):
        return SwitchedCompiler(problem) if problem.variants else BooleanCompiler(problem)
    from fasteeinfer.models.tabular.problem import TabularProblem

    from .tabular_compiler import TabularCompiler

    if isinstance(problem, TabularProblem):
        return TabularCompiler(problem)
    raise InputError(f"{problem.name}: the exact engine needs a finite number of hidden states")


class ModelCache:
    def __init__(self, problem: Model, threads: int | None = None, keep: bool = False) -> None:
        self.problem = require_model(problem)
        self.threads = thread_count(threads)
        self.compiler = compiler_of(problem)
        self.kept: dict[Hashable, Any] | None = {} if keep else None
        self.known_q: Floats | None = None  # [class, goal, action, hidden state], from a saved solution

    @property
    def expert(self) -> Expert:
        if self.problem.expert is None:
            raise InputError(f"{self.problem.name} has no [expert] table, so there is no decision problem")
        return self.problem.expert

    def batches(self, candidates: Candidates) -> Iterator[Batch]:
        for first in range(0, len(candidates), self.compiler.batch_size):
            some = candidates[first : first + self.compiler.batch_size]
            for rows, models in (
                self.compiler.models(some) if some.ndim == 2 else self.compiler.models_in(some)
            ):
                yield Batch(first + rows, models, None if some.ndim == 2 else some[rows])

    def built(
        self, batch: Batch, holds: Holds = (), apart: Int32s | None = None, index: bool = False
    ) -> CompiledBatch:
        """See `ModelCompiler.build`. It comes with its Q if that was kept or saved."""
        if self.kept is None or batch.classes is None:
            return self.compiler.build(batch.models, holds, self.threads, apart, index)
        key = batch.classes.tobytes(), holds, None if apart is None else apart.tobytes()
        kept = {} if index else self.kept
        if key not in kept:
            compiled = self.compiler.build(batch.models, holds, self.threads, apart, index)
            if self.known_q is not None and not holds:
                compiled.q = _lumped(compiled, self.known_q[batch.classes])
            kept[key] = compiled
        return kept[key]

    def solve(
        self,
        compiled: CompiledBatch,
        accuracy: float | None = FULL_PRECISION,
        tick: Tick = silent,
        confidence: float | None = None,
    ) -> LaneArray:
        """Q, within `accuracy` x the reward's range and with every best action certain; None needs no Q.

        A logit expert's Q depends on the `confidence`, which is the problem's by default.
        """
        if accuracy is None or (compiled.q.size and confidence is None):
            return compiled.q
        if self.kept is not None:  # one solve serves every likelihood
            accuracy = FULL_PRECISION
        expert = self.expert
        dynamics = compiled.dynamics
        states = compiled.vectors
        blocks = len(dynamics.blocks)
        require_memory(
            (len(expert.goals) * dynamics.actions + 1) * states * LANE_BYTES,
            f"Q for {len(compiled.examples):,} distinct states",
        )
        q = allocate(len(expert.goals), states * dynamics.actions)
        if expert.looks_ahead:
            for block in range(blocks):
                compiled.block_of(q, block)[...] = compiled.look_ahead(block)
            return q
        work = compiled.work("sweep")
        threads = self.threads if work * USUAL_SWEEPS > WORK_PER_THREAD else 1
        softness = expert.softness(compiled.confidence if confidence is None else confidence)
        most = math.inf if expert.tolerance else compiled.most_sweeps(softness)
        scratch = compiled.scratch(threads)
        budget = max(1, int(min(WORK_PER_CALL / work, most) / WINDOW))
        for number, goal in enumerate(expert.goals):
            error = accuracy * (goal.reward_range or 1.0)
            stopping = float(goal.reward_range), tie(goal), error, expert.tolerance or 0.0
            decision = Decision(*compiled.rewards(goal), float(goal.discount), *stopping, softness)
            iterate = Iterate(allocate(states), allocate(blocks), np.zeros(blocks, np.int64), q[number])
            while (done := max(iterate.sweeps.tolist())) != SOLVED:
                if done + WINDOW > most:
                    compiled.solve_directly(number, softness, numbers(iterate.q), tick)
                    break
                tick(done / (done + USUAL_SWEEPS))
                sweep(dynamics.version("plain"), threads, dynamics, scratch, decision, iterate, budget)
        return q

    def q_tables(self, candidates: Candidates, holds: Holds = (), confidence: float | None = None) -> Floats:
        """Q[candidate, goal, action, hidden state], at full precision."""
        shape = len(candidates), len(self.expert.goals), self.problem.n_actions, self.problem.n_states
        require_memory(8 * math.prod(shape), f"Q for {len(candidates):,} candidates")
        tables = np.empty(shape)
        for batch in self.batches(candidates):
            compiled = self.built(batch, holds, index=True)
            q = self.solve(compiled, confidence=confidence)
            assert compiled.state_of is not None
            for position, row in enumerate(batch.rows):
                block, lane = divmod(position, compiled.width)
                compiled.block_of(q, block)[..., lane].take(compiled.state_of[block], 2, tables[row], "clip")
        return tables


def _lumped(compiled: CompiledBatch, tables: Floats) -> LaneArray:
    """The inverse of `ModelCache.q_tables`."""
    q = allocate(tables.shape[1], compiled.vectors * tables.shape[2])
    for block in range(len(compiled.dynamics.blocks)):
        examples = compiled.examples[compiled.states_of(block)]
        lanes = np.minimum(block * compiled.width + np.arange(compiled.width), len(tables) - 1)
        compiled.block_of(q, block)[...] = np.moveaxis(tables[lanes][..., examples], 0, -1)
    return q
