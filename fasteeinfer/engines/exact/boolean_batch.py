"""The rewards, transitions and update vectors of some Boolean networks, component by component."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._evidence as _evidence
import fasteeinfer._transitions as _transitions
from fasteeinfer.core.data import Readings
from fasteeinfer.core.expert import Goal
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.compiler import CompiledBatch, Evidence, Moves
from fasteeinfer.models.boolean.dynamics import Masks, initial_chances, move_table
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.logspace import Floats


@dataclass(eq=False)
class BooleanBatch(CompiledBatch):
    problem: BooleanModel
    points: NDArray[np.int32]  # each block's values of f(x)
    flips: Floats  # `Problem.flip_probabilities`
    actions: Masks
    planned: Masks  # the actions, with the holds that the expert plans for
    settings: Settings | None  # [candidate, unknown], if the expert looks ahead
    expert_values: Callable[[NDArray[np.uint8], Settings], Floats]  # `lookahead.expert_values`

    def look_ahead(self, block: int) -> Floats:
        assert self.settings is not None
        first, count = (int(self.dynamics.blocks[field][block]) for field in ("first_state", "states"))
        states = self.problem.labels_of(self.examples[first : first + count]).astype(np.uint8)
        lanes = np.minimum(block * self.width + np.arange(self.width), self.count - 1)
        values = self.expert_values(states, self.settings[lanes])
        return values.reshape(-1, len(self.actions), count, self.width)

    def rewards(self, goal: Goal) -> tuple[Floats, bool, Floats]:
        moves = move_table(self.problem, self.flips, self.planned, self.problem.condition(None))
        costs = [action.cost for action in self.problem.actions]
        if self.dynamics.noises > 1:
            return _transitions.inert_rewards(self.points, moves, costs, goal.reward), False, moves.ravel()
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
        problem, flips = self.problem, self.flips.tolist()
        tables, rarest = [], _log_rarest(flips)
        least = rarest
        for name in conditions:
            condition = problem.condition(name)
            tables.append(move_table(problem, self.flips, self.actions, condition))
            least = min(least, _log_rarest(initial_chances(problem, condition).tolist()))
        least += (
            (self.dynamics.substeps - 1) * self.dynamics.components * _log_rarest([self.dynamics.inertia])
        )
        table = tables[0] if len(tables) == 1 else np.array(tables)
        return Moves(table.ravel(), least, rarest if all(flips) else -math.inf)

    @property
    def evidence_source(self) -> Hashable:
        return self.problem

    def evidence(self, readings: Readings, logs: bool) -> Evidence:
        table, removed = self.problem.log_densities(readings), np.zeros(len(readings.values))
        least = _evidence.rescale(table, logs, removed)
        return Evidence(table.reshape(1, len(table), -1), False, removed[:, None], least)


def _log_rarest(chances: list[float]) -> float:
    """Of the least likely outcome of these coins that is possible."""
    return sum((math.log(min(chance, 1 - chance)) for chance in chances if 0 < chance < 1), 0.0)
