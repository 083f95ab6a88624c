"""General hidden Markov models for the exact engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer.core import Goal, Holds, Readings, Settings, log_policy
from fasteeinfer.engines.shared.series import Evidence, Series
from fasteeinfer.engines.shared.tabular_solver import PolicyIteration, SeenStates
from fasteeinfer.kernels.filter import CONVENTIONAL, OWN, Experts
from fasteeinfer.kernels.lanes import DTYPES, WIDTH, LaneArray, allocate, numbers
from fasteeinfer.kernels.layout import BLOCK, INTERLEAVED, WIDE, Dynamics
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.models.tabular.transitions import Dense, Sparse, Transitions
from fasteeinfer.utils import AT_ONCE, Floats, Indices, Int32s, Integers, Tick, TooLargeError, log

from .compiler import CompiledBatch, ModelCompiler, Moves

# Candidates' rows of probabilities, laid out for `kernels/transition.py`.

Pattern = tuple[Integers, Integers]  # how many entries each row has, and their columns
WIDE_FROM = 128  # states: eight interleaved matrices of this size overflow the cache


def pack(transitions: Transitions, candidates: Indices) -> Dynamics:
    if isinstance(transitions, Sparse):
        return _sparse([transitions.of(candidate).tocoo() for candidate in candidates], transitions.actions)
    assert isinstance(transitions, Dense)
    is_wide = transitions.states >= min(WIDE_FROM, 4 * WIDTH * len(candidates))
    return (_wide if is_wide else _interleaved)(transitions, transitions.owners(candidates))


def in_lanes(by_candidate: Floats, width: int) -> Floats:
    """[candidate, ...] as [block, ..., lane]. Spare lanes repeat a candidate."""
    if width == 1:
        return np.broadcast_to(by_candidate[..., None], (*by_candidate.shape, WIDTH))
    if spare := -len(by_candidate) % WIDTH:
        by_candidate = np.concatenate([by_candidate, by_candidate[-1:].repeat(spare, 0)])
    return np.moveaxis(by_candidate.reshape(-1, WIDTH, *by_candidate.shape[1:]), 1, -1)


def _wide(transitions: Dense, owners: Indices) -> Dynamics:
    """A block for each candidate, with eight neighbouring columns in the lanes."""
    first = owners.min()
    lanes = transitions.padded[first : owners.max() + 1].view(DTYPES["plain"])
    _, rows, groups = lanes.shape
    pattern = np.full(rows, groups), np.tile(np.arange(groups, dtype=np.int32), rows)
    return _assemble(WIDE, transitions.actions, [pattern], (owners - first) * rows * groups, lanes.ravel())


def _interleaved(transitions: Dense, owners: Indices) -> Dynamics:
    """Transitions that no candidate makes are left out, if they are most."""
    table = transitions.table[owners]
    used: Any = np.ones(table.shape[1:], bool)
    if not transitions.mixes and (possible := table.any(0)).mean() < 0.5:
        used = possible
        table = table[:, used]
    blocks = in_lanes(table, WIDTH)
    lanes = allocate(*blocks.shape[:-1])
    numbers(lanes)[...] = blocks
    pattern = used.sum(1), used.nonzero()[1]
    firsts = np.arange(len(lanes)) * lanes[0].size
    return _assemble(INTERLEAVED, transitions.actions, [pattern], firsts, lanes.ravel())


def _sparse(matrices: Sequence[Any], actions: int) -> Dynamics:
    """From each candidate's rows as a COO matrix. A block holds the union of its candidates' entries."""
    rows, states = matrices[0].shape
    matrices = [*matrices, *[matrices[-1]] * (-len(matrices) % WIDTH)]
    keys = [matrix.row.astype(np.int64) * states + matrix.col for matrix in matrices]
    unions = [np.unique(np.concatenate(keys[first : first + WIDTH])) for first in range(0, len(keys), WIDTH)]
    firsts = np.cumsum([0, *map(len, unions)])
    entries = allocate(firsts[-1])
    for index, (matrix, own) in enumerate(zip(matrices, keys, strict=True)):
        block, lane = divmod(index, WIDTH)
        numbers(entries)[firsts[block] + unions[block].searchsorted(own), lane] = matrix.data
    patterns = [(np.bincount(union // states, minlength=rows), union % states) for union in unions]
    return _assemble(INTERLEAVED, actions, patterns, firsts[:-1], entries)


def _assemble(
    kind: int, actions: int, patterns: Sequence[Pattern], first_entries: Integers, entries: LaneArray
) -> Dynamics:
    """With one pattern for each block, or one for all."""
    n = (len(patterns[0][0]) - 1) // actions
    sizes = np.array([len(columns) for _, columns in patterns])
    states = np.arange(n)
    if sizes.max() >= 2**31:
        raise TooLargeError(f"these transitions have {sizes.max():,} entries, and the limit is 2^31")
    links = np.column_stack([states, states, np.full(n, 255)]).ravel()
    outcomes = (states[:, None] + n * np.arange(1, actions + 1)).ravel()
    programs = []
    for lengths, columns in patterns:
        ends = lengths.cumsum()  # the initial distribution is state 0's row under one more action
        programs.append(
            np.concatenate([links, outcomes, [0], ends, ends[-1:].repeat(n - 1), columns], dtype=np.int32)
        )
    blocks = np.zeros(len(first_entries), BLOCK)
    blocks["base"] = np.cumsum([0, *map(len, programs[:-1])])
    blocks[["states", "points", "link_count", "points_at", "private"]] = n
    blocks["first_state"] = blocks["first_point"] = np.arange(len(blocks)) * n
    blocks["outcomes"] = len(links)
    blocks["step_plan"] = len(links) + len(outcomes)
    blocks["shared"] = (actions + 1) * n
    blocks["sweep_plan"] = blocks["step_plan"] + blocks["shared"] + 1
    blocks["first_entry"] = first_entries
    blocks["step_work"] = sizes // actions
    blocks["sweep_work"] = sizes
    return Dynamics(kind, actions, 0, blocks, np.concatenate(programs), entries)


# The rewards, transitions and update vectors of some candidates of a general HMM.

USUAL_SWEEPS = 240


@dataclass(eq=False)
class TabularBatch(CompiledBatch):
    problem: TabularProblem
    candidates: Indices

    def rewards(self, goal: Goal) -> tuple[Floats, bool, Floats]:
        transitions = self.problem.transitions
        if goal.reward.shape[2] == 1:
            expected = np.broadcast_to(
                goal.reward[..., 0], (self.count, transitions.actions, transitions.states)
            )
        else:
            expected = transitions.expected(self.candidates, goal.reward)
        return in_lanes(expected.transpose(0, 2, 1), self.width).flatten(), True, np.zeros(0)

    @property
    def confidence(self) -> float | None:
        experts = self.problem.experts
        return experts[self.candidates[0]].confidence if len(experts) > 1 else None

    def most_sweeps(self, softness: float) -> float:
        """As many as cost what policy iteration would, which bounds the cost of a high discount."""
        if len(self.problem.experts) > 1:  # a sweep has one goal for all its candidates
            return 0
        transitions = self.problem.transitions
        each = 2e5 + 5 * transitions.entries + min(transitions.states**3 / 10, 2000 * transitions.entries)
        sweeps = self.count * each / self.work("sweep")
        if sweeps >= USUAL_SWEEPS:
            return sweeps
        return 0 if softness else USUAL_SWEEPS  # soft sweeps are dearer; plain ones spare a compilation

    def solve_directly(self, goal: int, softness: float, out: Floats, tick: Tick) -> None:
        transitions = self.problem.transitions
        start = None
        q = np.empty((self.count, transitions.actions, transitions.states))
        for position, candidate in enumerate(self.candidates.tolist()):
            tick(position / self.count)
            if not position or transitions.count > 1:
                solver = PolicyIteration(transitions.positive(candidate), *q.shape[1:])
            own = self.problem.experts[candidate % len(self.problem.experts)].goals[goal]
            solved = solver.solve(solver.expected(own.reward), own.discount, softness, start)
            q[position] = solved.q + solved.level
            start = solved.values
        out[:] = in_lanes(q, self.width).reshape(out.shape)

    def moves(self, conditions: Sequence[str | None]) -> Moves:
        least = math.log(self.problem.transitions.least)
        return Moves(np.zeros(0), least, least if self.problem.transitions.mixes else -math.inf)

    def evidence(self, readings: Readings, logs: bool) -> Evidence:
        symbols = self.problem.symbols
        if symbols is None or readings.labels is not None or len(symbols) >= len(readings.values):
            return self._evidence(readings, logs)
        by_symbol = self._evidence(Readings(np.append(np.arange(len(symbols)), np.nan)[:, None]), logs)
        steps = np.fmin(readings.values[:, 0], len(symbols)).astype(np.intp)
        return by_symbol._replace(
            table=by_symbol.table.take(steps, 1), removed=by_symbol.removed.take(steps, 0)
        )

    def _evidence(self, readings: Readings, logs: bool) -> Evidence:
        table = self.problem.emissions.evidence(readings, self.candidates, self.problem.levels)
        actions = table.shape[2]
        table = table.reshape(*table.shape[:2], -1)
        removed = np.zeros(table.shape[:2])
        least = _evidence.rescale(table.reshape(removed.size, 1, -1), logs, removed.ravel())
        if by_lane := len(table) > 1:
            table = (
                in_lanes(table, self.width).flatten().reshape(len(self.dynamics.blocks), table.shape[1], -1)
            )
        return Evidence(table, by_lane, removed.T, least, table.shape[2] // actions if actions > 1 else 0)

    def score_directly(self, series: Series, experts: Experts) -> Floats | None:
        transitions = self.problem.transitions
        if (seen := SeenStates.of(self.problem, series)) is None:
            return None
        runs = experts.runs
        scores = np.zeros((len(runs), series.slots, 2, self.count))
        scores[:, :, 0] = seen.moves @ log(transitions.at(self.candidates, seen.rows, seen.columns).T)
        expert = self.problem.expert
        if expert is None:
            return scores
        # With the state in plain view, an observer is an expert.
        is_chosen = runs["mode"] != CONVENTIONAL
        beliefs = runs["belief"][:, 0]
        confidences = runs["confidence"][:, 0]
        for number, confidence in set(zip(runs["goal"][is_chosen], confidences[is_chosen], strict=True)):
            alike = is_chosen & (runs["goal"] == number) & (confidences == confidence)
            goal = expert.goals[number % len(expert.goals)]
            if (own := alike & (beliefs == OWN)).any():
                by_block = numbers(experts.q)[number].reshape(
                    -1, transitions.actions, transitions.states, WIDTH
                )
                q = self.by_candidate(by_block.transpose(1, 2, 0, 3))
                scores[own, :, 1] = seen.score_choices(log_policy(q, expert.policy, goal, confidence))
            if (biased := alike & ~own).any():
                q = experts.believed_q[beliefs[biased]][:, experts.labels[: transitions.states]].T
                totals = seen.score_choices(log_policy(q, expert.policy, goal, confidence))
                scores[biased, :, 1] = totals.T[..., None]
        return scores


# General HMMs for the engine. Every candidate is a class of its own, and no states are lumped.

CHUNK_STATES = 1 << 15  # candidates x states, which each step's update vectors may have


class TabularCompiler(ModelCompiler):
    def __init__(self, problem: TabularProblem) -> None:
        problem.require_listed()
        self.problem = problem
        self.breadth = problem.n_states
        size = min(AT_ONCE // problem.transitions.entries, CHUNK_STATES // self.breadth)
        self.batch_size = max(size // WIDTH, 2) * WIDTH

    @property
    def step_cost(self) -> float:
        return super().step_cost * (1 + self.breadth / 64)

    def models_in(self, classes: Indices) -> Iterator[tuple[Indices, Indices]]:
        experts = self.problem.experts
        confidences = np.zeros(len(classes))
        if len(experts) > 1:
            confidences[:] = [experts[each].confidence or 0 for each in classes.tolist()]
        for confidence in np.unique(confidences):
            rows = np.flatnonzero(confidences == confidence)
            yield rows, classes[rows]

    def models(self, settings: Settings) -> Iterator[tuple[Indices, Indices]]:
        return self.models_in(self.problem.positions(settings))

    def build(
        self, models: Indices, holds: Holds, threads: int, apart: Int32s | None, index: bool
    ) -> TabularBatch:
        dynamics = pack(self.problem.transitions, models)
        states = np.tile(np.arange(self.problem.n_states, dtype=np.int32), (len(dynamics.blocks), 1))
        width = 1 if dynamics.kind == WIDE else WIDTH
        return TabularBatch(dynamics, len(models), width, states.ravel(), states, self.problem, models)
