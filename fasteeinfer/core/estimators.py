"""What an engine works out for explanations and simulations: hidden states, and the values of actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.random import Generator

from fasteeinfer.utils import Array, Floats, UnavailableError

from .data import Data, Readings
from .environment import Actions, Policy, States
from .forecast import Forecast
from .model import Model
from .space import Settings

NEEDS_EXACT = 'That takes a small Boolean network or a general HMM, inferred with engine="exact"'


class StateEstimator(ABC):
    """The hidden states behind a posterior's data, averaged over weighted models. Arrays are plain:
    [row of the data, entry of `problem.state_names`]."""

    problem: Model
    data: Data
    settings: Settings  # [model, unknown], the best first
    weights: Floats  # [model], summing to 1
    covered: float  # the share of the posterior that these models stand for; NaN if unknown

    @property
    def accounts(self) -> Mapping[str | None, str | None]:
        """For each experimenter, the account under which their actions were read."""
        return {}

    @abstractmethod
    def predicted(self) -> Floats:
        """Given what came before each row."""

    @abstractmethod
    def filtered(self) -> Floats:
        """Given that row's readings too."""

    @abstractmethod
    def smoothed(self) -> Floats:
        """Given all the data."""

    @abstractmethod
    def path(self) -> Array:
        """The most likely sequence under the best model."""

    def activities(self) -> dict[str, Floats]:
        """By regulator, given all the data."""
        raise UnavailableError("only a graded network's regulators have activities, from release 0.3.0 on")

    def forecast(self, rng: Generator) -> Forecast:
        """How surprising each reading was."""
        stretches = self.problem.forecast(self.data, self.predicted(), self.settings[0].tolist(), rng)
        return Forecast(*(np.concatenate(field, 1) for field in zip(*stretches, strict=True)))

    def action_forecasts(self) -> dict[str | None, Floats]:
        """For each expert who sees the state, [row, action]: the chances of the action before each row."""
        return {}

    def action_chances(self) -> Floats:
        """[row]: the probability of its action given the past, where an expert chose it; NaN elsewhere."""
        return np.full(len(self.data), np.nan)

    def outlook(self, trajectory: int) -> "Outlook":
        raise UnavailableError(f"{self.problem.name}: there is no advice on the next action. {NEEDS_EXACT}")


class Outlook(ABC):
    """A `StateEstimator`'s models at the end of one trajectory."""

    @abstractmethod
    def action_values(self) -> Floats:
        """The expert's Q[action], averaged over the models and their states."""

    @abstractmethod
    def draw_states(self, model: int, count: int, rng: Generator) -> States:
        """For that model's `Environment` to go on from."""

    @abstractmethod
    def log_likelihoods(self, actions: Actions, readings: Readings) -> Floats:
        """[future, model], of futures with actions [future, step] and the readings after them, end to end."""


# From the last actions [trajectory] (None at the start) and the readings after them, to Q[trajectory, action]
Tracker = Callable[[Actions | None, Readings], Floats]


class Controller(ABC):
    """Values actions from the readings alone: Q, averaged over a posterior's models and hidden states."""

    @abstractmethod
    def start(self, count: int) -> Tracker:
        """For so many new trajectories, side by side."""


class Planner(ABC):
    """Solves the expert's decision problem, for simulated experts and for explanations."""

    @abstractmethod
    def action_values(self, settings: Settings, condition: str | None = None) -> Floats:
        """Q[candidate, goal, action, hidden state]."""

    @abstractmethod
    def policy(self, settings: Sequence[int], condition: str | None, goal: int, confidence: float) -> Policy:
        """Of an expert who sees the state, for `Environment.walk`."""

    @abstractmethod
    def observer(
        self, settings: Sequence[int], condition: str | None, goal: int, confidence: float
    ) -> Callable[[int | None, Readings], Floats]:
        """An expert who sees only the readings: from the last action (None at a trajectory's start) and the
        readings after it, to the probability of each next action."""
