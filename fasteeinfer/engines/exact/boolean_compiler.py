"""Boolean networks for the exact engine."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

import fasteeinfer._diagrams as _diagrams
import fasteeinfer._evidence as _evidence
import fasteeinfer._transitions as _transitions
from fasteeinfer.core import Goal, Holds, Readings, Settings
from fasteeinfer.engines.shared.series import Evidence, Series
from fasteeinfer.kernels.lanes import LANE_BYTES, WIDTH, LaneArray, allocate
from fasteeinfer.kernels.layout import BLOCK, DIAGRAM, Dynamics
from fasteeinfer.models.boolean.dynamics import (
    Masks,
    action_masks,
    initial_chances,
    move_table,
    noise_level,
    shared_axes,
    timing_of,
    with_holds,
)
from fasteeinfer.models.boolean.lookahead import expert_values
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.models.boolean.network import check_size, mask
from fasteeinfer.models.boolean.timing import PAPER, Timing
from fasteeinfer.utils import (
    SMALL_BYTES,
    Array,
    Bytes,
    Floats,
    Indices,
    Int32s,
    Integers,
    TooLargeError,
    available_memory,
    over_ranges,
    require_memory,
)

from .compiler import CompiledBatch, ModelCompiler, Moves
from .folded_program import folded_program


@dataclass(eq=False)
class BooleanBatch(CompiledBatch):
    problem: BooleanModel
    points: Int32s  # each block's values of f(x)
    flips: Floats  # `Problem.flip_probabilities`
    actions: Masks
    planned: Masks  # the actions, with the holds that the expert plans for
    settings: Settings | None  # [candidate, unknown], if the expert looks ahead
    expert_values: Callable[[Bytes, Settings], Floats]  # `lookahead.expert_values`

    def look_ahead(self, block: int) -> Floats:
        assert self.settings is not None
        states = self.problem.labels_of(self.examples[self.states_of(block)]).astype(np.uint8)
        lanes = np.minimum(block * self.width + np.arange(self.width), self.count - 1)
        values = self.expert_values(states, self.settings[lanes])
        return values.reshape(-1, len(self.actions), len(states), self.width)

    def rewards(self, goal: Goal) -> tuple[Floats, bool, Floats]:
        moves = move_table(self.problem, self.flips, self.planned, self.problem.condition(None))
        costs = [action.cost for action in self.problem.actions]
        if self.dynamics.noises > 1:  # no states lump, so each can have its own reward
            unmoved = np.tile(np.eye(2), (len(costs), self.dynamics.components, 1, 1))
            return (
                _transitions.expected_rewards(self.examples, unmoved, costs, goal.reward),
                False,
                moves.ravel(),
            )
        rewards = _transitions.expected_rewards(self.points, moves, costs, goal.reward)
        if self.fold > 1:
            rewards = rewards.reshape(-1, self.fold, len(costs)).swapaxes(1, 2).ravel()
        if self.dynamics.substeps > 1:
            return rewards, False, moves.ravel()
        noise = [
            p for flip in self.flips.tolist() for p in (1 - flip, flip, flip, 1 - flip, 1.0, 0.0, 0.0, 1.0)
        ]
        return rewards, self.fold > 1, np.array(noise)

    def moves(self, conditions: Sequence[str | None]) -> Moves:
        problem = self.problem
        flips = self.flips.tolist()
        tables = []
        least = rarest = _log_rarest(flips)
        for condition in map(problem.condition, conditions):
            tables.append(move_table(problem, self.flips, self.actions, condition))
            least = min(least, _log_rarest(initial_chances(problem, condition).tolist()))
        early_updates = (self.dynamics.substeps - 1) * self.dynamics.components
        least += early_updates * _log_rarest([self.dynamics.inertia])
        return Moves(np.ravel(tables), least, rarest if all(flips) else -math.inf)

    @property
    def evidence_source(self) -> Hashable:
        return self.problem

    def evidence(self, readings: Readings, logs: bool) -> Evidence:
        table = self.problem.log_densities(readings)
        removed = np.zeros(len(readings.values))
        least = _evidence.rescale(table, logs, removed)
        return Evidence(table.reshape(1, len(table), -1), False, removed[:, None], least)


def _log_rarest(chances: list[float]) -> float:
    """Of the least likely outcome of these coins that is possible."""
    return sum((math.log(min(chance, 1 - chance)) for chance in chances if 0 < chance < 1), 0.0)


# Boolean networks for the engine: truth tables in, decision diagrams out.

CHUNK_STATES = 1 << 23  # candidates x hidden states
THREADED_FROM = 1 << 13  # blocks x hidden states
MAX_INERT = 14  # components: with inertia no states lump, and a step takes about 3^d operations
FOLDED_FROM = 18  # components: with fewer, the diagrams of eight candidates stay in the caches
FOLDED_SHARE = 0.2  # of the states: where more stay distinct, folding takes less time and memory
_NO_ENTRIES = allocate(0)


class Networks(NamedTuple):
    """Candidates with one noise level and one timing."""

    tables: Bytes  # truth tables, end to end
    starts: Indices  # [candidate, component]: where its table is
    noise: float
    timing: Timing
    settings: Settings | None  # if the expert looks ahead


BatchLayout = tuple[Dynamics, Int32s, Int32s | None, Int32s]  # with `examples`, `state_of` and `points`


def distinct_rows(rows: Array) -> tuple[Indices, Indices]:
    """One row of each kind, and each row's kind."""
    rows = np.ascontiguousarray(rows)
    keys = rows if rows.shape[1] == 1 else rows.view(np.dtype((np.void, rows.shape[1] * rows.itemsize)))
    return np.unique(keys.ravel(), return_index=True, return_inverse=True)[1:]


class BooleanCompiler(ModelCompiler):
    def __init__(self, problem: BooleanModel) -> None:
        self.problem = problem
        self._d = problem.n_components
        check_size(self._d, f"{problem.name}: the exact engine")
        if problem.inertia and self._d > MAX_INERT:
            raise TooLargeError(
                f"[network] inertia: an exact answer with it is limited to {MAX_INERT} components"
            )
        self.breadth = problem.substeps * (3 if problem.inertia else 2) ** self._d
        self.batch_size = min(max(CHUNK_STATES // self.breadth // WIDTH, 2) * WIDTH, 1 << 15)
        self._shared = shared_axes(problem)
        self._looks_ahead = problem.expert is not None and problem.expert.looks_ahead

    @cached_property
    def _actions(self) -> Masks:
        return action_masks(self.problem.actions, self._d)

    @cached_property
    def _sources(self) -> Masks:
        return np.array([mask(rule.sources, self._d) for rule in self.problem.rules], np.uint32)

    @cached_property
    def folds(self) -> bool:
        """Whether so few states lump that candidates should go one at a time, with eight states in the lanes.

        A sample's pairs of states show the share that some candidates all send to one point.
        """
        if self._d < FOLDED_FROM or self._looks_ahead:
            return False
        problem = self.problem
        rng = np.random.default_rng(0)
        count = min(4 << self._d // 2, problem.n_states)
        states = np.unique(rng.integers(problem.n_states, size=count))
        settings = problem.draw_settings(WIDTH, rng)
        points = np.zeros((WIDTH, len(states)), np.int64)
        for rule in problem.rules:
            rows = np.zeros_like(states)
            for source in rule.sources:
                rows = 2 * rows + (states >> self._d - 1 - source & 1)
            points = 2 * points + rule.tables(np.ascontiguousarray(settings[:, rule.unknowns]))[:, rows]
        alike = np.unique(rng.integers(1 << 62, size=WIDTH) @ points, return_counts=True)[1]
        lumped_with = (alike @ (alike - 1)) / len(states) ** 2 * problem.n_states
        return bool(1 / (1 + lumped_with) > FOLDED_SHARE)

    @property
    def lanes_are_alike(self) -> bool:
        return not self.folds

    def models_in(self, classes: Indices) -> Iterator[tuple[Indices, Networks]]:
        choices = self.problem.space.choices(classes)
        settings = self.problem.space.settings(choices) if self._looks_ahead else None
        tables = list(self.problem.class_tables)
        rows = choices[:, -self._d :]
        for target, factor in enumerate(self.problem.space.factors[-self._d :]):
            if tables[target] is None:
                used, rows[:, target] = np.unique(rows[:, target], return_inverse=True)
                tables[target] = self.problem.rules[target].tables(factor.options[factor.favourites[used]])
        return self._grouped(tables, rows, choices[:, : -self._d], settings)  # type: ignore[arg-type]

    def models(self, settings: Settings) -> Iterator[tuple[Indices, Networks]]:
        tables = []
        rows = np.zeros((len(settings), self._d), np.int64)
        for target, rule in enumerate(self.problem.rules):
            options = np.ascontiguousarray(settings[:, rule.unknowns])
            used, rows[:, target] = distinct_rows(options) if rule.unknowns else ([0], 0)
            tables.append(rule.tables(options[used]))
        return self._grouped(tables, rows, settings[:, self._shared], settings if self._looks_ahead else None)

    def _grouped(
        self,
        tables: Sequence[Bytes],
        rows: Indices,
        shared: Integers,
        whole: Settings | None,
    ) -> Iterator[tuple[Indices, Networks]]:
        """`shared` [candidate, axis] holds the settings of the noise and the timing."""
        joined = np.concatenate(tables, axis=None).astype(np.uint8, copy=False)
        starts = rows * [table.shape[1] for table in tables]
        starts += [0, *accumulate(table.size for table in tables[:-1])]
        problem = self.problem
        settings = [0] * len(problem.unknowns)
        for values in np.unique(shared, axis=0) if self._shared else shared[:1]:
            for axis, value in zip(self._shared, values, strict=True):
                settings[axis] = value
            alike = np.flatnonzero((shared == values).all(1)) if self._shared else np.arange(len(shared))
            noise = noise_level(problem, settings)
            timing = timing_of(problem, settings)
            size = max(1, CHUNK_STATES // problem.n_states) if self.folds and timing == PAPER else len(alike)
            for members in (alike[first : first + size] for first in range(0, len(alike), size)):
                own = None if whole is None else whole[members]
                yield members, Networks(joined, starts[members], noise, timing, own)

    def build(
        self, models: Networks, holds: Holds, threads: int, apart: Int32s | None, index: bool
    ) -> BooleanBatch:
        actions = with_holds(self._actions, dict(holds), self._d)
        if self.folds and models.timing == PAPER:
            dynamics, examples, state_of, points = self._folded(models, actions, threads, index)
        else:
            dynamics, examples, state_of, points = self._diagrams(models, actions, threads, apart, index)
        width = 1 if dynamics.folded else WIDTH
        flips = self.problem.flip_probabilities(models.noise, models.timing.inertia)
        own = self.problem, points, flips, self._actions, actions, models.settings
        values = partial(expert_values, self.problem, models.noise, models.timing, dict(holds))
        return BooleanBatch(dynamics, len(models.starts), width, examples, state_of, *own, values)

    def _folded(self, models: Networks, actions: Masks, threads: int, index: bool) -> BatchLayout:
        count = len(models.starts)
        states = np.arange(self.problem.n_states, dtype=np.int32)
        require_memory(8 * count * len(states), f"A network of {self._d} components")
        blocks, program = folded_program(self._sources, models.tables, models.starts, actions, threads)
        dynamics = Dynamics(DIAGRAM, len(actions), self._d, blocks, program, _NO_ENTRIES, folded=True)
        examples = states if count == 1 else np.tile(states, count)
        return dynamics, examples, examples.reshape(count, -1) if index else None, states

    def _diagrams(
        self, models: Networks, actions: Masks, threads: int, apart: Int32s | None, index: bool
    ) -> BatchLayout:
        count = len(models.starts)
        inertia, substeps = models.timing
        if inert := inertia > 0:
            apart = np.arange(self.problem.n_states, dtype=np.int32)
        blocks = np.zeros(-(-count // WIDTH), BLOCK)
        table = blocks.view(np.int64).reshape(len(blocks), -1)
        threads = min(threads, len(blocks)) if len(blocks) * self.breadth >= THREADED_FROM else 1
        what = f"A network of {self._d} components"
        require_memory(4 * self.problem.n_states * (threads + index * len(blocks)), what)
        state_of = np.empty((len(blocks), self.problem.n_states), np.int32) if index else None
        # A distinct state costs Q and a few vectors in each block, and a product's tables in each thread.
        per_state = LANE_BYTES * ((len(actions) + 3) * len(blocks) + (2 * len(actions) + 16) * threads)
        limit = self.problem.n_states
        if per_state * limit >= SMALL_BYTES:
            limit = available_memory() // per_state

        def build_range(first: int, last: int) -> tuple[int, Any]:
            starts = models.starts[first * WIDTH : last * WIDTH]
            kept = None if state_of is None else state_of[first:last]
            rules = self._sources, actions, models.tables, starts
            return last, _diagrams.build(*rules, inert, substeps, apart, limit, table[first:last], kept)

        parts = over_ranges(build_range, len(blocks), threads)
        if limit < self.problem.n_states and (most := int(blocks["states"].max())) > limit:
            require_memory(
                max(per_state * most, available_memory() + 1), f"{what} with up to {most:,} distinct states"
            )
        for last, arrays in parts[:-1]:
            for field, array in zip(("base", "first_state", "first_point"), arrays, strict=True):
                blocks[field][last:] += len(array)
        columns = zip(*(arrays for _, arrays in parts), strict=True)
        program, examples, points = parts[0][1] if len(parts) == 1 else map(np.concatenate, columns)
        dynamics = Dynamics(
            DIAGRAM, len(actions), self._d, blocks, program, _NO_ENTRIES, 1 + inert, substeps, inertia
        )
        return dynamics, examples, state_of, points


# A network whose rules change from row to row, as they do behind inputs whose values are known.
# Each *variant* of the rules gets its own diagrams, over one set of states, so a belief passes between them.


@dataclass(eq=False)
class SwitchedBatch(BooleanBatch):
    variants: list[BooleanBatch]

    def stretches(self, series: Series, usual: Dynamics) -> Iterator[tuple[int, Dynamics]]:
        used = self.problem.variant_after.take(series.rows - 1, mode="wrap")  # any will do for a first row
        dynamics = [variant.dynamics._replace(entries=usual.entries) for variant in self.variants]
        for last in np.flatnonzero(np.diff(used, append=-1)).tolist():
            yield last + 1, dynamics[used[last]]

    @property
    def every_block(self) -> LaneArray:
        return np.concatenate([variant.dynamics.blocks for variant in self.variants])


class SwitchedCompiler(BooleanCompiler):
    """It scores candidates by their settings, with the actions taken as given."""

    def __init__(self, problem: BooleanModel) -> None:
        super().__init__(problem)
        self._variants = [BooleanCompiler(variant) for variant in problem.variants]
        self.batch_size = max(1, self.batch_size // len(self._variants) // WIDTH) * WIDTH
        for compiler in self._variants:
            compiler.folds = self.folds

    def models(self, settings: Settings) -> Iterator[tuple[Indices, Any]]:
        for groups in zip(*(compiler.models(settings) for compiler in self._variants), strict=True):
            yield groups[0][0], [networks for _, networks in groups]

    def build(
        self, models: Any, holds: Holds, threads: int, apart: Int32s | None, index: bool
    ) -> BooleanBatch:
        pairs = list(zip(self._variants, models, strict=True))
        labels = np.zeros(self.problem.n_states, np.int32)
        for compiler, networks in pairs:
            lumps = compiler.build(networks, holds, threads, None, True).state_of
            for state_of in () if lumps is None else lumps:
                _diagrams.split_labels(labels, state_of, np.arange(state_of.max() + 1, dtype=np.int32))
        built = [compiler.build(networks, holds, threads, labels, False) for compiler, networks in pairs]
        return SwitchedBatch(variants=built, **vars(replace(built[0], problem=self.problem)))
