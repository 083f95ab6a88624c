"""The rewards, transitions and update vectors of some Boolean networks, component by component."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer import _evidence, _transitions
from fasteeinfer.boolean.dynamics import mask, move_table
from fasteeinfer.boolean.parts import Condition
from fasteeinfer.boolean.problem import Problem
from fasteeinfer.engine.family import Chunk, Evidence, Moves, Readings
from fasteeinfer.expert import Goal
from fasteeinfer.logspace import Floats


def log_densities(problem: Problem, readings: Readings) -> Floats:
    """[step, component, off or on]. A label rules out the other value."""
    densities = problem.observation.log_density_of(readings.values, readings.depth)
    if readings.labels is not None:
        densities[readings.labels[..., None] == (1, 0)] = -np.inf
    return densities


def initial_chances(problem: Problem, condition: Condition) -> Floats:
    """Each component's probability of starting on."""
    on = problem.initial.copy()
    for component, chance in {**condition.initial, **condition.holds}.items():
        on[component] = chance
    return on


@dataclass(eq=False)
class BooleanChunk(Chunk):
    problem: Problem
    points: NDArray[np.int32]  # each block's values of f(x)
    flips: Floats  # [component]
    holds: dict[int, bool]  # that the expert plans for

    @cached_property
    def _planned_moves(self) -> Floats:
        return move_table(self.flips, self.problem.actions, self.holds)

    def rewards(self, goal: Goal) -> tuple[Floats, bool, Floats]:
        moves, d = self._planned_moves, len(self.flips)
        # Each term's expectation, as a table over the values that its sources have before the noise.
        tables, sources = [np.array([[-action.cost for action in self.problem.actions]], float)], [0]
        for term in goal.reward:
            table = term.table.reshape(1, -1)
            for source in term.sources:
                table = (moves[:, source] @ table.reshape(len(table), 2, -1)).transpose(0, 2, 1)
            order = sorted(range(len(term.sources)), key=term.sources.__getitem__)
            table = table.reshape(-1, *(2,) * len(order)).transpose(*(1 + axis for axis in order), 0)
            tables.append(table.reshape(len(term.table), -1) + 0 * tables[0])
            sources.append(mask(term.sources, d))
        starts = np.cumsum([0, *map(len, tables)], dtype=np.int64)
        rewards = np.zeros((len(self.points), len(moves)))
        joined = np.ascontiguousarray(np.concatenate(tables))
        _transitions.add_terms(self.points, np.array(sources, np.uint32), starts, joined, rewards)
        noise = np.array([(1 - flip, flip, flip, 1 - flip, 1, 0, 0, 1) for flip in self.flips.tolist()])
        return rewards.ravel(), False, noise.ravel()

    def moves(self, conditions: Sequence[str | None]) -> Moves:
        problem = self.problem
        table = np.empty((len(conditions), len(problem.actions) + 1, len(self.flips), 2, 2))
        rarest_start = 0.0
        for design, name in zip(table, conditions, strict=True):
            condition = Condition() if name is None else problem.conditions[name]
            same = condition.holds == self.holds
            design[:-1] = (
                self._planned_moves if same else move_table(self.flips, problem.actions, condition.holds)
            )
            on = initial_chances(problem, condition)
            design[-1, :, :, 1], design[-1, :, :, 0] = on[:, None], 1 - on[:, None]
            rarest_start = min(rarest_start, _log_rarest(on))
        rarest = _log_rarest(self.flips)
        return Moves(table.ravel(), min(rarest, rarest_start), rarest if self.flips.all() else -math.inf)

    def evidence(self, readings: Readings, logs: bool) -> Evidence:
        table, removed = log_densities(self.problem, readings), np.zeros(len(readings.values))
        least = _evidence.rescale(table, logs, removed)
        return Evidence(table.reshape(1, len(table), -1), False, removed[:, None], least)


def _log_rarest(chances: Floats) -> float:
    """Of the least likely outcome of these coins that is possible."""
    return sum((math.log(min(chance, 1 - chance)) for chance in chances.tolist() if 0 < chance < 1), 0.0)
