"""Ways of choosing actions: by the hidden state, by the clock, or by what has happened so far."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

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
    blank: np.ndarray  # [column]: whether it is never measured

    def measure(self, environment: Environment, rows: slice, rng: Generator) -> None:
        states = self.states[:, rows]
        before = self.actions[:, rows.start - 1 :][:, : states.shape[1]]
        values, depth, *_ = environment.measure_after(before.ravel(), by_row(states), rng)
        values[:, self.blank] = np.nan
        self.values[:, rows] = values.reshape(*states.shape[:2], -1)
        if depth is not None:
            self.depth[:, rows] = depth.reshape(states.shape[:2])

    def only(self, some: slice) -> "Record":
        return Record(self.states[some], self.actions[some], self.values[some], self.depth[some], self.blank)

    def readings(self, row: int) -> Readings:
        depth = self.depth[:, row]
        return Readings(self.values[:, row], None if np.isnan(depth[0]) else depth)


Experimenter = Callable[[Environment, Record, Generator], None]  # fills in a record from its first states
Described = tuple[Experimenter, str]


def by_state(policy: Policy, environment: Environment, record: Record, rng: Generator) -> None:
    """Equations (6) and (7): an expert who sees the state."""
    environment.walk(record.states, record.actions, policy, rng)
    record.measure(environment, slice(1, None), rng)


def by_clock(plan: Any) -> Experimenter:
    """Actions that are settled in advance: by step, or by a function of the shape (trajectories, steps)."""

    def conduct(environment: Environment, record: Record, rng: Generator) -> None:
        actions = record.actions
        np.copyto(actions, plan(actions.shape) if callable(plan) else plan, where=actions == OPEN)
        by_state(NO_POLICY, environment, record, rng)

    return conduct


def by_history(choose: Callable[..., Any], together: int = 1) -> Experimenter:
    """Actions that wait for the readings, in so many trajectories at a time.

    `choose` takes the environment, the record and the step. It is asked at every step, even a scheduled one.
    """

    def conduct(environment: Environment, record: Record, rng: Generator) -> None:
        for first in range(0, len(record.states), together):
            some = record.only(slice(first, first + together))
            for step, actions in enumerate(some.actions.T):
                np.copyto(actions, choose(environment, some, step), where=actions == OPEN)
                environment.walk(some.states[:, step : step + 2], actions[:, None], NO_POLICY, rng)
                some.measure(environment, slice(step + 1, step + 2), rng)

    return conduct


def observer(chances: Callable[..., Floats], rng: Generator) -> Experimenter:
    """An expert who sees only the measurements, from `Planner.observer`."""

    def choose(_: Environment, record: Record, step: int) -> Any:
        last = int(record.actions[0, step - 1]) if step else None
        return draw_indices(chances(last, record.readings(step)), rng)

    return by_history(choose)


def looking_ahead(
    believed: Environment, expert: Expert, goal: int, confidence: float, rng: Generator
) -> Experimenter:
    """An expert who sees the state and has a horizon, and who plans with the `believed` candidate."""

    def choose(_: Environment, record: Record, step: int) -> Any:
        values = believed.action_values(record.states[:, step])[goal]
        return draw_indices(np.exp(log_policy(values, expert.policy, expert.goals[goal], confidence).T), rng)

    return by_history(choose, 4096)


class History(NamedTuple):
    """One trajectory so far, for a function that chooses its next action."""

    step: int  # how many actions have been taken
    values: Floats  # [step + 1, column]; the first row is blank
    actions: Actions  # [step]: indices into `problem.action_names`
    state: Any  # the hidden state now: each component's value, or a general model's index
    rng: Generator


def custom(problem: Model, rule: Callable[[History], str | int], rng: Generator) -> Experimenter:
    def choose(environment: Environment, record: Record, step: int) -> int:
        values = record.values[0, : step + 1]
        actions = record.actions[0, :step]
        values.flags.writeable = actions.flags.writeable = False
        state = environment.spell(record.states[:, step].copy())[0]
        return problem.action_index(rule(History(step, values, actions, state, rng)))

    return by_history(choose)


PROTOCOLS = "coin", "periodic", "one-off", "block", "habit", "reaction"
LONGEST_PERIOD = 10


def by_protocol(problem: Model, protocol: Any, steps: int, rng: Generator) -> Described:
    """A list of actions to repeat, or the kind of protocol to draw."""
    names = problem.action_names
    clock = np.arange(steps)
    if not isinstance(protocol, str):
        if not len(protocol):
            raise InputError("a protocol's schedule needs at least one action")
        return by_clock(np.resize([*map(problem.action_index, protocol)], steps)), "a given schedule"
    if protocol == "coin":
        return by_clock(lambda shape: rng.integers(len(names), size=shape)), "a coin"
    if protocol == "habit":
        stay = rng.uniform(0.5, 0.95)

        def plan(shape: tuple[int, int]) -> np.ndarray:
            fresh = rng.integers(len(names), size=shape)
            latest = np.maximum.accumulate(clock * (rng.random(shape) >= stay), 1)
            return np.take_along_axis(fresh, latest, 1)

        return by_clock(plan), f"a habit: the last action again with probability {stay:.2f}, or else a coin"

    # The others give one treatment at some steps, and the first action at the rest.
    action = rng.integers(len(names) > 1, len(names))
    if protocol == "reaction":
        return _reaction(problem, action, rng)
    if protocol == "periodic":
        period = rng.integers(2, LONGEST_PERIOD + 1)
        first: Any = rng.integers(period)
        is_treated = clock % period == first
        when = f"every {period} steps from step {first}"
    elif protocol == "block":
        first, last = sorted(rng.integers(steps, size=2).tolist())
        is_treated = (first <= clock) & (clock <= last)
        when = f"from step {first} to step {last}"
    else:
        first = rng.integers(steps)
        is_treated = clock == first
        when = f"once, at step {first}"
    return by_clock(action * is_treated), f"{names[action]} {when}"


def _reaction(problem: Model, action: Any, rng: Generator) -> Described:
    symbols = problem.symbols
    watched = rng.integers(len(symbols or problem.components))

    def choose(_: Environment, record: Record, step: int) -> Any:
        last = record.readings(step)
        return action * (last.values[:, 0] == watched if symbols else problem.log_odds(last)[:, watched] > 0)

    alarm = (
        f"the last reading was {symbols[watched]}"
        if symbols
        else f"{problem.components[watched]} last read high"
    )
    return by_history(choose, 1 << 16), f"{problem.action_names[action]} whenever {alarm}"
