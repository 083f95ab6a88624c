"""Algorithm 1's offline step: batches of candidates, built, solved for Q, and kept for reuse if asked."""

import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fasteeinfer.core.environment import Holds
from fasteeinfer.core.expert import Expert, tie
from fasteeinfer.core.model import Model, require_model
from fasteeinfer.core.protocols import Candidates
from fasteeinfer.engines.exact.boolean_compiler import BooleanCompiler, SwitchedCompiler
from fasteeinfer.engines.exact.compiler import WORK_PER_CALL, CompiledBatch, ModelCompiler
from fasteeinfer.engines.shared.series import WORK_PER_THREAD
from fasteeinfer.kernels.bellman import SOLVED, WINDOW, Decision, Iterate, sweep
from fasteeinfer.kernels.lanes import LANE_BYTES, LaneArray, allocate, numbers
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats, Indices, Int32s
from fasteeinfer.utils.progress import Tick, silent
from fasteeinfer.utils.resources import require_memory, thread_count

# Algorithm 1's offline step: every candidate's Q, for each of the expert's goals.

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
) -> LaneArray:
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


def block_of(compiled: CompiledBatch, q: LaneArray, block: int) -> Floats:
    """A view of one block's Q, as [goal, action, state, lane]."""
    first, states = (int(compiled.dynamics.blocks[field][block]) for field in ("first_state", "states"))
    actions = compiled.dynamics.actions
    return compiled.by_state(
        q[:, first * actions : (first + states) * actions].reshape(len(q), actions, states)
    )


# Built and solved batches of a problem's candidates, kept for reuse if asked.

# Accuracies of Q, as shares of the reward's range.
BEST_ACTIONS = math.inf
AVERAGED_Q = 1e-10  # what an observer's ties need: far inside their tolerance
FULL_PRECISION = 1e-13
NO_Q = allocate(0, 0)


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


class Solved(NamedTuple):
    compiled: CompiledBatch
    q: LaneArray  # `Experts.q`


def compiler_of(problem: Model) -> ModelCompiler:
    if isinstance(problem, BooleanModel):
        return SwitchedCompiler(problem) if problem.variants else BooleanCompiler(problem)
    from fasteeinfer.engines.exact.tabular_compiler import TabularCompiler
    from fasteeinfer.models.tabular.problem import TabularProblem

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

    def batches(self, candidates: Candidates | Indices) -> Iterator[Batch]:
        """Of a range or an array of classes, or of settings [candidate, unknown]."""
        if isinstance(candidates, range):
            candidates = np.arange(candidates.start, candidates.stop)
        for first in range(0, len(candidates), self.compiler.batch_size):
            some: Any = candidates[first : first + self.compiler.batch_size]
            for rows, models in (
                self.compiler.models(some) if some.ndim == 2 else self.compiler.models_in(some)
            ):
                yield Batch(first + rows, models, None if some.ndim == 2 else some[rows])

    def solved(
        self,
        batch: Batch,
        holds: Holds,
        accuracy: float | None,
        apart: Int32s | None = None,
        index: bool = False,
        tick: Tick = silent,
        confidence: float | None = None,
    ) -> Solved:
        """With no `accuracy`, Q is not needed. See `ModelCompiler.build` and `solve_batch` for the rest."""
        if confidence is not None and self.expert.policy != "logit":
            confidence = None
        if self.kept is not None and self.problem.expert is not None:
            accuracy = None if accuracy is None else FULL_PRECISION  # one solve serves every likelihood
        key = None
        if self.kept is not None and batch.classes is not None and not index:
            key = (
                batch.classes.tobytes(),
                holds,
                accuracy,
                None if apart is None else apart.tobytes(),
                confidence,
            )
            if key in self.kept:
                return self.kept[key]
        compiled = self.compiler.build(batch.models, holds, self.threads, apart, index)
        if accuracy is None:
            q = NO_Q
        elif self.known_q is not None and batch.classes is not None and not holds and confidence is None:
            q = _lumped(compiled, self.known_q[batch.classes])
        else:
            q = solve_batch(compiled, self.expert, accuracy, self.threads, tick, confidence)
        if self.kept is not None and key is not None:
            self.kept[key] = Solved(compiled, q)
        return Solved(compiled, q)

    def q_tables(self, candidates: Candidates, holds: Holds = (), confidence: float | None = None) -> Floats:
        """Q[candidate, goal, action, hidden state], at full precision."""
        shape = (
            len(candidates),
            len(self.expert.goals),
            len(self.problem.action_names),
            self.problem.n_states,
        )
        require_memory(8 * math.prod(shape), f"Q for {len(candidates):,} candidates")
        tables = np.empty(shape)
        for batch in self.batches(candidates):
            compiled, q = self.solved(batch, holds, FULL_PRECISION, index=True, confidence=confidence)
            assert compiled.state_of is not None
            for position, row in enumerate(batch.rows):
                block, lane = divmod(position, compiled.width)
                block_of(compiled, q, block)[..., lane].take(compiled.state_of[block], 2, tables[row], "clip")
        return tables


def _lumped(compiled: CompiledBatch, tables: Floats) -> LaneArray:
    """The inverse of `ModelCache.q_tables`."""
    q = allocate(tables.shape[1], compiled.vectors * tables.shape[2])
    for block in range(len(compiled.dynamics.blocks)):
        target = block_of(compiled, q, block)
        examples = compiled.examples[compiled.states_of(block)]
        for lane in range(target.shape[3]):
            target[..., lane] = tables[min(block * compiled.width + lane % compiled.width, len(tables) - 1)][
                ..., examples
            ]
    return q
