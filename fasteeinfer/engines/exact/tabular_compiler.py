"""General hidden Markov models for the exact engine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import fasteeinfer._evidence as _evidence
from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import Holds
from fasteeinfer.core.expert import Goal
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.cache import action_probabilities
from fasteeinfer.engines.exact.compiler import CompiledBatch, ModelCompiler, Moves
from fasteeinfer.engines.shared.series import Evidence, Series
from fasteeinfer.engines.shared.tabular_solver import MoveList, PolicyIteration
from fasteeinfer.kernels.filter import ACTION, CHOSEN, CONVENTIONAL, OWN, SLOT, UNRECORDED, Experts
from fasteeinfer.kernels.lanes import DTYPES, WIDTH, LaneArray, allocate, numbers
from fasteeinfer.kernels.layout import BLOCK, INTERLEAVED, WIDE, Dynamics
from fasteeinfer.kernels.transition import BANDS
from fasteeinfer.models.tabular.emissions import Observed
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.models.tabular.transitions import Dense, Sparse, Transitions, select
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.logspace import Floats, Indices, Int32s, Integers, log
from fasteeinfer.utils.progress import Tick

# Candidates' rows of probabilities, laid out for `kernels.matrix`.

Pattern = tuple[Integers, Integers]  # how many entries each row has, and their columns


def pack(transitions: Transitions, candidates: Indices) -> Dynamics:
    if isinstance(transitions, Sparse):
        return sparse([transitions.of(candidate).tocoo() for candidate in candidates], transitions.actions)
    assert isinstance(transitions, Dense)
    (blocks, members) = transitions.places(candidates)
    actions = transitions.actions
    if transitions.width == 1 and transitions.is_wide(len(candidates)):
        used, position = np.unique(blocks, return_inverse=True)
        return wide(_as_lanes(select(transitions.lanes, used)), position, actions)
    if (
        transitions.width == WIDTH
        and members[0] == 0
        and (np.diff(transitions.owners(candidates)) == 1).all()
    ):
        return interleaved(
            _as_lanes(transitions.lanes[blocks[0] : blocks[-1] + 1]), actions, transitions.mixes
        )
    return interleaved(interleave(transitions.table[blocks, members]), actions, transitions.mixes)


def _as_lanes(aligned: Floats) -> LaneArray:
    return aligned.view(DTYPES["plain"])[..., 0]


def in_lanes(by_candidate: Floats, width: int) -> Floats:
    """[candidate, ...] as [block, ..., lane]. Spare lanes repeat a candidate."""
    if width == 1:
        return np.broadcast_to(by_candidate[..., None], (*by_candidate.shape, WIDTH))
    if spare := -len(by_candidate) % WIDTH:
        by_candidate = np.concatenate([by_candidate, by_candidate[-1:].repeat(spare, 0)])
    return np.moveaxis(by_candidate.reshape(-1, WIDTH, *by_candidate.shape[1:]), 1, -1)


def wide(lanes: LaneArray, position: Integers, actions: int) -> Dynamics:
    """From lanes [matrix, row, eight columns], and each candidate's matrix."""
    _, rows, groups = lanes.shape
    pattern = np.full(rows, groups), np.tile(np.arange(groups, dtype=np.int32), rows)
    return _assemble(WIDE, actions, [pattern], position * rows * groups, lanes.ravel())


def interleave(by_candidate: Floats) -> LaneArray:
    blocks = in_lanes(by_candidate, WIDTH)
    lanes = allocate(*blocks.shape[:-1])
    numbers(lanes)[...] = blocks
    return lanes


def interleaved(lanes: LaneArray, actions: int, full: bool) -> Dynamics:
    """From lanes [block, row, column]. Transitions that no candidate makes are left out, if they are most."""
    used: Any = np.ones(lanes.shape[1:], bool)
    if not full and (possible := numbers(lanes).any(0).any(-1)).mean() < 0.5:
        used = possible
        kept = allocate(len(lanes), possible.sum())
        kept[:] = lanes[:, possible]
        lanes = kept
    pattern = used.sum(1), used.nonzero()[1]
    return _assemble(INTERLEAVED, actions, [pattern], np.arange(len(lanes)) * lanes[0].size, lanes.ravel())


def sparse(matrices: Sequence[Any], actions: int) -> Dynamics:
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
    step_plan = len(links) + len(outcomes)
    fields: dict[str, ArrayLike] = {
        "base": np.cumsum([0, *map(len, programs[:-1])]),
        **dict.fromkeys(("states", "points", "link_count", "points_at"), n),
        **dict.fromkeys(("first_state", "first_point"), np.arange(len(first_entries)) * n),
        "outcomes": len(links),
        "step_plan": step_plan,
        "sweep_plan": step_plan + (actions + 1) * n + 1,
        "first_entry": first_entries,
        "shared": (actions + 1) * n,
        "private": n + BANDS,
        "step_work": sizes // actions,
        "sweep_work": sizes,
    }
    blocks = np.zeros(len(first_entries), BLOCK)
    for name, value in fields.items():
        blocks[name] = value
    return Dynamics(kind, actions, 0, blocks, np.concatenate(programs), entries)


# Directly observed states (section III-C): both terms are sums over counted transitions, with no filter.

FAINTEST = 1e-300  # a softmax probability below this needs the filter's logarithms


class _Counts:
    """How often each pair of indices occurs in each slot."""

    def __init__(
        self, slots: Integers, first: Integers, second: Integers, shape: tuple[int, int, int]
    ) -> None:
        keys, self._counts = np.unique(
            np.ravel_multi_index((slots, first, second), shape), return_counts=True
        )
        slot_of, self.first, self.second = np.unravel_index(keys, shape)
        self._slots, self._starts = np.unique(slot_of, return_index=True)
        self._size = shape[0]

    def log_product(self, probabilities: Floats) -> Floats:
        """[slot, column], from the probability of each pair [pair, column]."""
        totals = np.zeros((self._size, probabilities.shape[1]))
        totals[self._slots] = np.add.reduceat(log(probabilities) * self._counts[:, None], self._starts)
        return totals


def score_seen_states(compiled: "TabularBatch", series: Series, experts: Experts) -> Floats | None:
    """As `filter_series`. None if a state or an action is missing, since only the filter sums over those."""
    transitions = compiled.problem.transitions
    measured = series.rows >= 0
    actions = series.table[:, ACTION]
    slots = series.table[:, SLOT]
    n = transitions.states
    seen = series.data.values[series.rows, 0]
    if series.data.labels is not None or np.isnan(seen[measured]).any() or (actions == UNRECORDED).any():
        return None
    after = np.where(measured, seen, 0).astype(np.intp)
    before = np.where(actions == transitions.actions, 0, np.roll(after, 1))
    rows = actions.astype(np.intp) * n + before
    moves = _Counts(
        slots[measured], rows[measured], after[measured], (series.slots, (transitions.actions + 1) * n, n)
    )
    scores = np.zeros((len(experts.runs), series.slots, 2, compiled.count))
    scores[:, :, 0] = moves.log_product(transitions.at(compiled.candidates, moves.first, moves.second).T)
    if (chosen := series.table[:, CHOSEN] > 0).any() and (experts.runs["mode"] != CONVENTIONAL).any():
        choices = _Counts(
            slots[chosen], actions[chosen], before[chosen], (series.slots, transitions.actions, n)
        )
        if not _score_choices(compiled, experts, choices, scores[:, :, 1]):
            return None
    return scores


def _score_choices(compiled: "TabularBatch", experts: Experts, choices: _Counts, out: Floats) -> bool:
    """Fills in [run, slot, candidate]. With the state in plain view, an observer is an expert."""
    expert = compiled.problem.expert
    runs = experts.runs
    assert expert is not None
    scored = runs["mode"] != CONVENTIONAL
    for goal, confidence in set(runs[scored][["goal", "confidence"]].tolist()):
        alike = scored & (runs["goal"] == goal) & (runs["confidence"] == confidence)
        own = alike & (runs["belief"] == OWN)
        biased = alike & (runs["belief"] != OWN)
        for members in (own, biased):
            if not members.any():
                continue
            q = (
                _own_q(compiled, experts, goal)
                if members is own
                else _believed_q(compiled, experts, runs["belief"][biased])
            )
            policy = action_probabilities(q, expert, expert.goals[goal % len(expert.goals)], confidence)[
                choices.first, choices.second
            ]
            if expert.policy != "epsilon-greedy" and policy.min() < FAINTEST:
                return False
            totals = choices.log_product(policy)
            out[members] = totals if members is own else totals.T[..., None]
    return True


def _own_q(compiled: "TabularBatch", experts: Experts, goal: int) -> Floats:
    """[action, state, candidate]."""
    q = numbers(experts.q)[goal].reshape(len(compiled.dynamics.blocks), compiled.dynamics.actions, -1, WIDTH)
    return compiled.by_candidate(q.transpose(1, 2, 0, 3))


def _believed_q(compiled: "TabularBatch", experts: Experts, beliefs: Integers) -> Floats:
    """[action, state, belief]."""
    return experts.believed_q[beliefs][:, experts.labels[: len(compiled.problem.states)]].T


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
                solver = PolicyIteration(MoveList(*transitions.positive(candidate)), *q.shape[1:])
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
        return (
            score_seen_states(self, series, experts) if isinstance(self.problem.emissions, Observed) else None
        )


# General HMMs for the engine. Every candidate is a class of its own, and no states are lumped.

CHUNK_ENTRIES = 1 << 24  # candidates x transitions
CHUNK_STATES = 1 << 15  # candidates x states, which each step's update vectors may have


class TabularCompiler(ModelCompiler):
    def __init__(self, problem: TabularProblem) -> None:
        problem.require_listed()
        self.problem = problem
        self.breadth = problem.n_states
        size = min(CHUNK_ENTRIES // problem.transitions.entries, CHUNK_STATES // self.problem.n_states)
        self.batch_size = max(size // WIDTH, 2) * WIDTH

    @property
    def step_cost(self) -> float:
        return super().step_cost * (1 + self.breadth / 64)

    def models_in(self, classes: Indices) -> Iterator[tuple[Indices, Indices]]:
        if len(self.problem.experts) <= 1:
            yield np.arange(len(classes)), classes
            return
        confidences = np.array([self.problem.experts[each].confidence or 0 for each in classes.tolist()])
        for confidence in np.unique(confidences):
            rows = np.flatnonzero(confidences == confidence)
            yield rows, classes[rows]

    def models(self, settings: Settings) -> Iterator[tuple[Indices, Indices]]:
        return self.models_in(self.problem.positions(settings))

    def build(
        self,
        models: Indices,
        holds: Holds,
        threads: int,
        apart: Int32s | None = None,
        index: bool = False,
    ) -> TabularBatch:
        dynamics = pack(self.problem.transitions, models)
        states = np.tile(np.arange(self.problem.n_states, dtype=np.int32), (len(dynamics.blocks), 1))
        width = 1 if dynamics.kind == WIDE else WIDTH
        return TabularBatch(dynamics, len(models), width, states.ravel(), states, self.problem, models)
