"""The expert who looks a few steps ahead, for any kind of network.

Such an expert values an action by the discounted reward over `horizon` steps with no further action, from the
components' expected levels. That is a definition and not an approximation, so it holds at any size.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fasteeinfer.core.expert import Goal, tie
from fasteeinfer.core.model import Model
from fasteeinfer.utils.logspace import Floats, log, log_sum

HORIZONS = 1, 2, 3, 4, 5  # averaged over, where none is given and the optimal expert cannot be solved
M = TypeVar("M", bound=Model)
Levels = TypeVar("Levels")
Value = TypeVar("Value")


class ExpectedDynamics(Protocol[Levels, Value]):
    """How expected levels move and what they earn. Both may be arrays of many cases, or symbols."""

    def step(self, levels: Levels, action: int | None) -> Levels:
        """A step later, under this action or none."""

    def cost(self, action: int) -> Value:
        """Minus the action's cost."""

    def earn(self, total: Value, weight: float, levels: Levels, goal: Goal) -> Value:
        """`total` plus `weight` times the goal's reward at these levels."""


def action_values(
    dynamics: ExpectedDynamics[Levels, Value], start: Levels, goals: Sequence[Goal], actions: int
) -> list[list[Value]]:
    """Q[goal][action], for goals that have a horizon."""
    values: list[list[Value]] = [[] for _ in goals]
    for action in range(actions):
        course = [dynamics.step(start, action)]
        while len(course) < max(goal.horizon or 0 for goal in goals):
            course.append(dynamics.step(course[-1], None))
        for goal, found in zip(goals, values, strict=True):
            total = dynamics.cost(action)
            for delay, levels in enumerate(course[: goal.horizon]):
                total = dynamics.earn(total, goal.discount**delay, levels, goal)
            found.append(total)
    return values


def looking_ahead(problem: M) -> M:
    """With the usual horizons if its expert has none, for where the optimal expert cannot be solved."""
    if problem.expert is None or problem.expert.looks_ahead:
        return problem
    return problem.replace(expert={"horizon": list(HORIZONS)})


def log_policy(values: Floats, policy: str, goal: Goal, confidence: ArrayLike) -> Floats:
    """log pi[action, ...] from Q[action, ...]: equations (6) and (7). `confidence` is broadcast against Q."""
    gaps = values - values.max(0)
    confidence = np.asarray(confidence)
    if policy == "epsilon-greedy":
        best = gaps >= -tie(goal)
        return log((1 - confidence) / len(values) + confidence * best / best.sum(0))
    return np.asarray(confidence * gaps - log_sum(confidence * gaps))
