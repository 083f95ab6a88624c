"""One candidate under one condition: how its hidden state starts, moves and is measured."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.utils import Array, Floats, InputError, Int32s, Ints

from .data import Readings
from .expert import Goal
from .space import Settings

# A trajectory's design: what is held, how it starts and what is scheduled.

Holds = tuple[tuple[int, bool], ...]  # components that a trajectory's design fixes
Settling = int | Literal["steady"]  # steps before a trajectory's first row, or as many as it takes


@dataclass(frozen=True)
class Condition:
    """A trajectory's design. Its holds last throughout, the first state included, and beat an action's."""

    holds: Mapping[int, bool] = field(default_factory=dict)
    initial: Mapping[int, float] = field(default_factory=dict)  # overrides the network's
    schedule: Mapping[float, str] = field(default_factory=dict)  # time -> action; the data reader applies it
    settle: Settling | None = None  # overrides the network's
    scale: Mapping[int, float | None] = field(default_factory=dict)  # of production; None if it is inferred
    inhibit: Ints = ()  # their targets see them as off
    inputs: Mapping[int, float] = field(default_factory=dict)  # levels
    name: str | None = field(default=None, compare=False)  # in the problem, of this or of what it adds to


# One candidate under one condition: how its hidden state starts, moves and is measured.

States = Array  # the last axes hold one state: none for an index, or one for its components
Actions = Int32s
OPEN = -1  # an action that is yet to be chosen


class Policy(NamedTuple):
    row_of: Int32s  # [hidden state]
    sums: Floats  # [row, action]: running sums of the actions' probabilities


NO_POLICY = Policy(np.zeros(0, np.int32), np.zeros((0, 0)))


class Scenarios(NamedTuple):
    """One list of actions, under each of several *cases* of holds that beat the condition's."""

    actions: Actions  # [step]
    holds: Int32s  # [case, any]: twice the component, plus 1 if it is held on; or -1
    watched: Int32s  # indices into the model's `state_names`
    doses: Mapping[int, Sequence[float]] = {}  # of graded inputs that change, by step; the last goes on


def blank_paths(first: States, rows: int) -> States:
    """[trajectory, row], with these first states."""
    states = np.empty((len(first), rows, *first.shape[1:]), first.dtype)
    states[:, 0] = first
    return states


def by_row(states: States) -> States:
    """[trajectory, row] as [row]."""
    return states.reshape(-1, *states.shape[2:])


class Environment(ABC):
    @abstractmethod
    def start(self, count: int, rng: Generator) -> States: ...

    @abstractmethod
    def walk(self, states: States, actions: Actions, policy: Policy, rng: Generator) -> None:
        """Fill in states [trajectory, step] from the first, and the OPEN actions between them."""

    @abstractmethod
    def measure(self, states: States, rng: Generator) -> Readings:
        """Of states [row]."""

    def settled(self, count: int, actions: Actions, rng: Generator) -> States:
        """New trajectories' states, after these actions [step]."""
        states = blank_paths(self.start(count, rng), 2)
        for action in actions:
            self.walk(states, np.full((count, 1), action, np.int32), NO_POLICY, rng)
            states[:, 0] = states[:, 1]
        return states[:, 0]

    def mean_levels(
        self, scenarios: Scenarios, count: int, rng: Generator, ends: States | None, chances: Floats | None
    ) -> Floats:
        """[sample, case, step from 0, watched]: from a new start, or on from `ends`, which no hold alters.

        A probability is exact, in one sample, or else is estimated in a few that share about `count`
        trajectories. A continuous level's samples are single trajectories. All cases meet the same luck.
        """
        raise InputError("this kind of model cannot make predictions")

    def rewards(self, goal: Goal, states: States, actions: Actions) -> Floats:
        """[trajectory, step], of what `walk` filled in."""
        raise InputError("this kind of model has no rewards")

    def measure_after(self, actions: Actions, states: States, rng: Generator) -> Readings:
        """Given the action [row] that led to each state, for a model whose readings depend on that."""
        return self.measure(states, rng)

    def action_values(self, states: States) -> Floats:
        """Q[goal, action, row] of an expert who looks ahead from states [row]."""
        raise InputError("[expert] horizon: only a network's expert can look ahead")

    def spell(self, states: States) -> Array:
        """States [row] as users see them."""
        return states


# Models drawn from a posterior, each ready to be simulated.


class Draw(NamedTuple):
    weight: float  # the weights of a sample sum to 1
    settings: Settings  # [unknown]
    environment: Callable[
        [Any], Environment
    ]  # from a condition's name or None; for a network, a `Condition` too
    ends: States | None = None  # hidden states at the last row of a trajectory, if one was named
    end_chances: Floats | None = None  # of `ends`, if they are not equally likely
    end_levels: Floats | None = None  # [state name]: the means at that row, if `ends` only go on as it would
