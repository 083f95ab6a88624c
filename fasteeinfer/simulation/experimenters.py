"""Ways of choosing actions: by the hidden state, by the clock, or by what has happened so far."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import NO_POLICY, OPEN, Actions, Environment, Policy, States, by_row
from fasteeinfer.core.expert import Expert, log_policy
from fasteeinfer.core.model import Model
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats, draw_indices


class Record(NamedTuple):
    """Some trajectories as they are filled in: each array is [trajectory, row, ...]."""

    states: States
    actions: Actions  # OPEN unless scheduled; none in the last row
    values: Floats
    depth: Floats  # NaN unless the readings are counts
    blank: list[int]  # columns that are never measured

    def measure(self, environment: Environment, rows: slice, rng: Generator) -> None:
        states = self.states[:, rows]
        before = self.actions[:, rows.start - 1 :][:, : states.shape[1]]
        values, depth, *_ = environment.measure_after(before.ravel(), by_row(states), rng)
        if self.blank:
            values[:, self.blank] = np.nan
        self.values[:, rows] = values.reshape(*states.shape[:2], -1)
        if depth is not None:
            self.depth[:, rows] = depth.reshape(states.shape[:2])

    def readings(self, row: int) -> Readings:
        depth = self.depth[:, row]
        return Readings(self.values[:, row], None if np.isnan(depth[0]) else depth)

    def only(self, some: slice) -> "Record":
        return Record(self.states[some], self.actions[some], self.values[some], self.depth[some], self.blank)


class Experimenter(ABC):
    @abstractmethod
    def conduct(self, environment: Environment, record: Record, rng: Generator) -> None:
        """Fill in the record from its first states."""


@dataclass
class ByState(Experimenter):
    """Equations (6) and (7): an expert who sees the state."""

    policy: Policy

    def conduct(self, environment: Environment, record: Record, rng: Generator) -> None:
        environment.walk(record.states, record.actions, self.policy, rng)
        record.measure(environment, slice(1, None), rng)


@dataclass
class ByClock(Experimenter):
    """Actions that are settled in advance."""

    plan: Callable[[tuple[int, ...], Generator], NDArray[np.integer]]  # for a shape (trajectories, steps)

    def conduct(self, environment: Environment, record: Record, rng: Generator) -> None:
        np.copyto(record.actions, self.plan(record.actions.shape, rng), where=record.actions == OPEN)
        environment.walk(record.states, record.actions, NO_POLICY, rng)
        record.measure(environment, slice(1, None), rng)


class ByHistory(Experimenter):
    """Actions that wait for the readings."""

    together = 1  # trajectories that `choose` takes at a time

    @abstractmethod
    def choose(self, environment: Environment, record: Record, step: int, rng: Generator) -> Any:
        """Each trajectory's action after this row. Asked at every step in turn, even a scheduled one."""

    def conduct(self, environment: Environment, record: Record, rng: Generator) -> None:
        for first in range(0, len(record.states), self.together):
            some = record.only(slice(first, first + self.together))
            for step in range(some.actions.shape[1]):
                actions = some.actions[:, step : step + 1]
                np.copyto(
                    actions[:, 0], self.choose(environment, some, step, rng), where=actions[:, 0] == OPEN
                )
                environment.walk(some.states[:, step : step + 2], actions, NO_POLICY, rng)
                some.measure(environment, slice(step + 1, step + 2), rng)


@dataclass
class Observer(ByHistory):
    """An expert who sees only the measurements, and acts on Q averaged over the filtered state."""

    chances: Callable[[int | None, Readings], Floats]  # `Planner.observer`

    def choose(self, environment: Environment, record: Record, step: int, rng: Generator) -> int:
        last = int(record.actions[0, step - 1]) if step else None
        return int(draw_indices(self.chances(last, record.readings(step)), rng))


@dataclass
class LookingAhead(ByHistory):
    """An expert who sees the state and has a horizon, and who plans with the `believed` candidate."""

    believed: Environment
    expert: Expert
    goal: int
    confidence: float
    together = 4096

    def choose(self, environment: Environment, record: Record, step: int, rng: Generator) -> Any:
        values = self.believed.action_values(record.states[:, step])[self.goal]
        log_chances = log_policy(values, self.expert.policy, self.expert.goals[self.goal], self.confidence)
        return draw_indices(np.exp(log_chances.T), rng)


class History(NamedTuple):
    """One trajectory so far, for a function that chooses its next action."""

    step: int  # how many actions have been taken
    values: Floats  # [step + 1, column]; the first row is blank
    actions: Actions  # [step]: indices into `problem.action_names`
    state: Any  # the hidden state now: each component's value, or a general model's index
    rng: Generator


@dataclass
class Custom(ByHistory):
    problem: Model
    rule: Callable[[History], str | int]

    def choose(self, environment: Environment, record: Record, step: int, rng: Generator) -> int:
        values = record.values[0, : step + 1]
        actions = record.actions[0, :step]
        values.flags.writeable = actions.flags.writeable = False
        history = History(step, values, actions, environment.spell(record.states[:, step].copy())[0], rng)
        return self.problem.action_index(self.rule(history))


Described = tuple[Experimenter, str]
LONGEST_PERIOD = 10


def repeating(problem: Model, schedule: Sequence[str | int]) -> Described:
    cycle = np.array([problem.action_index(action) for action in schedule], np.int32)
    if not len(cycle):
        raise InputError("a protocol's schedule needs at least one action")
    return ByClock(lambda shape, _: cycle[np.arange(shape[1]) % len(cycle)]), "a given schedule"


def _treatment(problem: Model, rng: Generator) -> tuple[int, str]:
    names = problem.action_names
    action = int(rng.integers(len(names) > 1, len(names)))
    return action, names[action]


def _coin(problem: Model, steps: int, rng: Generator) -> Described:
    count = len(problem.action_names)
    return ByClock(lambda shape, rng: rng.integers(count, size=shape)), "a coin"


def _periodic(problem: Model, steps: int, rng: Generator) -> Described:
    (action, name) = _treatment(problem, rng)
    period = rng.integers(2, LONGEST_PERIOD + 1)
    first = rng.integers(period)
    plan = action * (np.arange(steps) % period == first)
    return ByClock(lambda *_: plan), f"{name} every {period} steps from step {first}"


def _one_off(problem: Model, steps: int, rng: Generator) -> Described:
    (action, name) = _treatment(problem, rng)
    when = rng.integers(steps)
    plan = action * (np.arange(steps) == when)
    return ByClock(lambda *_: plan), f"{name} once, at step {when}"


def _block(problem: Model, steps: int, rng: Generator) -> Described:
    (action, name) = _treatment(problem, rng)
    (first, last) = sorted(rng.integers(steps, size=2))
    plan = np.zeros(steps, np.int32)
    plan[first : last + 1] = action
    return ByClock(lambda *_: plan), f"{name} from step {first} to step {last}"


def _habit(problem: Model, steps: int, rng: Generator) -> Described:
    stay = rng.uniform(0.5, 0.95)

    def plan(shape: tuple[int, ...], rng: Generator) -> NDArray[np.integer]:
        fresh = rng.integers(len(problem.action_names), size=shape)
        latest = np.maximum.accumulate(np.arange(steps) * (rng.random(shape) >= stay), 1)
        return np.take_along_axis(fresh, latest, 1)

    return ByClock(plan), f"a habit: the last action again with probability {stay:.2f}, or else a coin"


@dataclass
class Reaction(ByHistory):
    action: int
    alarmed: Callable[[Readings], NDArray[np.bool_]]
    together = 1 << 16

    def choose(
        self, environment: Environment, record: Record, step: int, rng: Generator
    ) -> NDArray[np.integer]:
        return self.action * self.alarmed(record.readings(step))


def _reaction(problem: Model, steps: int, rng: Generator) -> Described:
    (action, name) = _treatment(problem, rng)
    symbols = problem.symbols
    watched = int(rng.integers(len(symbols or problem.components)))
    if symbols:
        reaction = Reaction(action, lambda last: last.values[:, 0] == watched)
        return reaction, f"{name} whenever the last reading was {symbols[watched]}"
    reaction = Reaction(action, lambda last: problem.log_odds(last)[:, watched] > 0)
    return reaction, f"{name} whenever {problem.components[watched]} last read high"


PROTOCOLS: dict[str, Callable[[Any, int, Generator], Described]] = {
    "coin": _coin,
    "periodic": _periodic,
    "one-off": _one_off,
    "block": _block,
    "habit": _habit,
    "reaction": _reaction,
}
