"""What is known of the experimenter: equations (6) and (7), and the goal behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from numbers import Real
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fasteeinfer.utils import Floats, InputError, log, log_sum

from .immutable import immutable


@immutable
class Goal:
    """One decision problem that the expert may be solving."""

    name: str
    reward: Any  # a tuple of RewardTerm for a Boolean network; R[action, state, next state] for a tabular HMM
    discount: float
    reward_range: float  # max - min of R(x, a, x'), action costs included
    prior: float = 1.0
    horizon: int | None = None  # the steps that the expert looks ahead; None for the optimal expert


@immutable
class Expert:
    """The policy, its confidence (q or eta; None to infer it) and the goals, whose priors sum to 1."""

    goals: tuple[Goal, ...]
    policy: Literal["epsilon-greedy", "softmax", "logit"] = "epsilon-greedy"
    confidence: float | None = None
    confidence_by_name: Mapping[str, float] = field(default_factory=dict)  # overrides, by experimenter
    tolerance: float | None = None  # the paper's lambda

    @property
    def looks_ahead(self) -> bool:
        return self.goals[0].horizon is not None

    def confidence_of(self, experimenter: str | None) -> float | None:
        return self.confidence_by_name.get(experimenter or "", self.confidence)

    def check_confidence(self, confidence: float) -> None:
        most = 1 if self.policy == "epsilon-greedy" else np.finfo(float).max
        if not isinstance(confidence, Real) or not 0 <= confidence <= most:
            raise InputError(f"a confidence of {confidence!r} is out of range for the {self.policy} policy")

    def softness(self, confidence: float | None = None) -> float:
        """1 / eta in a logit expert's V = log sum exp(eta Q) / eta; 0 for the plain maximum.

        With no confidence given here or in the problem, it is the limit of a sure expert.
        """
        eta = self.confidence if confidence is None else confidence
        return 1 / eta if self.policy == "logit" and eta else 0.0

    @property
    def ties(self) -> Floats:
        """[goal]: see `tie`."""
        return np.array(list(map(tie, self.goals)))


TIE = 1e-6  # of the reward's range: actions this close to the best are all best


def tie(goal: Goal) -> float:
    # Where the reward never varies every action is best, however Q was rounded.
    return TIE * goal.reward_range if goal.reward_range else np.inf


# The expert who looks a few steps ahead, for any kind of network.
# Such an expert values an action by the discounted reward over `horizon` steps with no further action, from
# the components' expected levels. That is a definition and not an approximation, so it holds at any size.

HORIZONS = 1, 2, 3, 4, 5  # averaged over, where none is given and the optimal expert cannot be solved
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


def log_policy(values: Floats, policy: str, goal: Goal, confidence: ArrayLike) -> Floats:
    """log pi[action, ...] from Q[action, ...]: equations (6) and (7). `confidence` is broadcast against Q."""
    gaps = values - values.max(0)
    confidence = np.asarray(confidence)
    if policy == "epsilon-greedy":
        best = gaps >= -tie(goal)
        return log((1 - confidence) / len(values) + confidence * best / best.sum(0))
    return confidence * gaps - log_sum(confidence * gaps)
