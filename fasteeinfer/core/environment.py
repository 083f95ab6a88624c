"""One candidate under one condition: how its hidden state starts, moves and is measured."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.data import Readings
from fasteeinfer.core.expert import Goal
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats

States = NDArray[Any]  # the last axes hold one state: none for an index, or one for its components
Actions = NDArray[np.int32]
OPEN = -1  # an action that is yet to be chosen


class Policy(NamedTuple):
    row_of: NDArray[np.int32]  # [hidden state]
    sums: Floats  # [row, action]: running sums of the actions' probabilities


NO_POLICY = Policy(np.zeros(0, np.int32), np.zeros((0, 0)))


class Scenarios(NamedTuple):
    """One list of actions, under each of several *cases* of holds that beat the condition's."""

    actions: Actions  # [step]
    holds: NDArray[np.int32]  # [case, any]: twice the component, plus 1 if it is held on; or -1
    watched: NDArray[np.int32]  # indices into the model's `state_names`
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

    def spell(self, states: States) -> NDArray[Any]:
        """States [row] as users see them."""
        return states
