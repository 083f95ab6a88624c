"""Simulated experiments: ways of choosing actions, by the state, the clock or the history."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    ACCOUNTS,
    NO_ACTION,
    NO_POLICY,
    OPEN,
    Actions,
    Data,
    Environment,
    Expert,
    Model,
    Planner,
    Policy,
    Readings,
    States,
    by_row,
    check_condition,
    check_goal,
    idle_action,
    log_policy,
    schedule,
    settling,
    unmeasured,
)
from fasteeinfer.inference.confidence import draw_confidence
from fasteeinfer.utils import (
    Floats,
    InputError,
    Ints,
    as_list,
    draw_indices,
    one_of,
    require_memory,
    whole_number,
)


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
    count = problem.n_actions
    clock = np.arange(steps)
    if not isinstance(protocol, str):
        if not len(protocol):
            raise InputError("a protocol's schedule needs at least one action")
        return by_clock(np.resize([*map(problem.action_index, protocol)], steps)), "a given schedule"
    if protocol == "coin":
        return by_clock(lambda shape: rng.integers(count, size=shape)), "a coin"
    if protocol == "habit":
        stay = rng.uniform(0.5, 0.95)

        def plan(shape: tuple[int, int]) -> np.ndarray:
            fresh = rng.integers(count, size=shape)
            latest = np.maximum.accumulate(clock * (rng.random(shape) >= stay), 1)
            return np.take_along_axis(fresh, latest, 1)

        return by_clock(plan), f"a habit: the last action again with probability {stay:.2f}, or else a coin"

    # The others give one treatment at some steps, and the first action at the rest.
    action = rng.integers(count > 1, count)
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


# From a design and a seed to data.

Account = str | Callable[[History], str | int]
OneCandidate = Ints
DRAWN = " (drawn from the prior)"
KEPT_STATES = 1 << 20  # over all the environments and policies that a simulator keeps


def _listed(names: Any, what: str) -> list[Any]:
    listed = as_list(names)
    if not listed or not all(name is None or (isinstance(name, str) and name.strip()) for name in listed):
        raise InputError(f"{what} must be a name or a list of names, not {names!r}")
    return listed


class Design(NamedTuple):
    """An experiment. `simulate` explains the fields, and `Simulator` checks them."""

    steps: int
    trajectories: int = 1
    account: Any = None
    belief: Any = None
    protocol: Any = None
    goal: int | None = None
    confidence: float | None = None
    conditions: Any = None
    experimenters: Any = None
    replicates: int = 1


class Simulator:
    """Draws any number of data sets of one design, solving each model that it needs once."""

    def __init__(self, problem: Model, design: Design, planner: Callable[[], Planner]) -> None:
        """`planner` is called only if an expert is to be simulated."""
        self.problem = problem
        self.design = design
        self._planner = planner = cache(planner)
        for name in "steps", "trajectories", "replicates":
            whole_number(getattr(design, name), 1, name)
        if design.replicates > 1 and not problem.description.has_levels:
            raise InputError(f"{problem.name}: only a graded network takes several readings of one time")
        rows = design.trajectories * (design.steps + 1) * design.replicates
        require_memory(rows * (32 * problem.n_components + 100), f"Simulating {rows:,} rows")
        self._groups = _groups(problem, design)
        self.accounts = {name: _account(problem, design, name) for name, _ in self._groups}
        _check_choices(problem, design, self.accounts.values())
        self._belief = None if design.belief is None else problem.settings(design.belief)
        keep = lru_cache(max(len(self._groups), min(KEPT_STATES // problem.n_states, 1024)))
        self._environment = keep(problem.environment)
        self._policy = keep(lambda *expert: planner().policy(*expert))

    def _experimenter(self, name: str | None, truth: OneCandidate, rng: Generator) -> tuple[Any, str]:
        """A function from a condition to their way of choosing under it, and a description of that."""
        account = self.accounts[name]
        design = self.design
        problem = self.problem
        if callable(account):
            return lambda _: custom(problem, account, rng), "a function of the history"
        if account == "protocol":
            protocol = design.protocol
            if protocol is None:
                is_plain = design.account is None or problem.n_actions == 1
                protocol = "coin" if is_plain else PROTOCOLS[rng.integers(len(PROTOCOLS))]
            follower, told = by_protocol(problem, protocol, design.steps, rng)
            return lambda _: follower, told
        expert: Any = problem.expert_of(truth) or problem.expert
        confidence = expert.confidence_of(name) if design.confidence is None else design.confidence
        source = ""
        if confidence is None:
            confidence = draw_confidence(expert, problem.n_actions, rng)
            source = DRAWN
        told = f"{ACCOUNTS[account]}, with confidence {confidence:.6g}{source}"
        goal = design.goal or 0
        if len(expert.goals) > 1:
            source = ""
            if design.goal is None:
                goal = int(draw_indices([each.prior for each in expert.goals], rng))
                source = DRAWN
            told += f" and the goal {expert.goals[goal].name!r}{source}"
        believed = self._belief if account == "biased" else truth
        if believed is None:
            believed = tuple(problem.draw_settings(1, rng)[0].tolist())
            beliefs = ", ".join(f"{name} = {value}" for name, value in problem.values_of(believed).items())
            told += f"; the belief was drawn from the prior: {beliefs}"

        def under(condition: str | None) -> Experimenter:
            if account == "observer":
                return observer(self._planner().observer(truth, condition, goal, confidence), rng)
            if expert.looks_ahead:
                return looking_ahead(self._environment(believed, condition), expert, goal, confidence, rng)
            return partial(by_state, self._policy(believed, condition, goal, confidence))

        return under, told

    def draw(self, truth: OneCandidate, rng: Generator, seed: int | None = None) -> tuple[Data, np.ndarray]:
        """Data, and the hidden state in each of its rows."""
        problem = self.problem
        count, length = shape = self.design.trajectories, self.design.steps + 1
        persons, conditions = zip(*islice(cycle(self._groups), count), strict=True)
        none = self._environment(truth, conditions[0]).start(0, rng)
        states = np.empty((*shape, *none.shape[1:]), none.dtype)
        actions = np.empty(shape, np.int32)
        chosen = np.empty(shape, bool)
        values = np.full((*shape, problem.n_components), np.nan)
        depth = np.full(shape, np.nan)
        whole = Record(states, actions[:, :-1], values, depth, unmeasured(problem))
        people = {name: self._experimenter(name, truth, rng) for name in self.accounts}
        for first, (name, condition) in enumerate(self._groups):
            own = slice(first, None, len(self._groups))
            environment = self._environment(truth, condition)
            actions[own] = scheduled = schedule(problem, condition, length)
            chosen[own] = scheduled == OPEN
            states[own, 0] = environment.settled(len(states[own]), settling(problem, condition), rng)
            people[name][0](condition)(environment, whole.only(own), rng)
        actions[chosen[:, -1], -1] = NO_ACTION
        chosen[:, -1] = False
        depth[:, 0] = depth[:, 1]
        notes = tuple(
            (f"{name}'s" if name else "The") + f" actions were simulated from {told}."
            for name, (_, told) in people.items()
            if problem.n_actions > 1
        )
        data = Data(
            problem.components,
            problem.action_names,
            by_row(values),
            actions.ravel(),
            chosen.ravel(),
            np.arange(count + 1) * length,
            np.tile(np.arange(length) * float(problem.data_settings.step or 1), count),
            tuple(map(str, range(1, count + 1))),
            tuple(name or "" for name in persons) if any(persons) else None,
            conditions if any(conditions) else None,
            depth=None if np.isnan(depth[0, 0]) else depth.ravel(),
            source=f"a simulation of {problem.name}",
            notes=notes,
            seed=seed,
            symbols=problem.symbols,
        )
        states = by_row(states)
        if (replicates := self.design.replicates) > 1:
            rows = data.row_numbers.repeat(replicates)
            states = states[rows]
            readings = environment.measure(states, rng)
            is_last = np.diff(rows, append=-1) != 0  # of its time, and so the one that has its action
            data = replace(
                data,
                values=np.where(np.isnan(data.values[rows]), np.nan, readings.values),
                depth=readings.depth,
                actions=np.where(is_last, data.actions[rows], idle_action(problem)),
                chosen=data.chosen[rows] & is_last,
                starts=data.starts * replicates,
                times=data.times[rows],
            )
        return data, environment.spell(states)


def _groups(problem: Model, design: Design) -> list[tuple[Any, Any]]:
    """Experimenters take the trajectories in turn, and conditions change after each round of them."""
    by_name = list(design.account) if isinstance(design.account, Mapping) else None
    people = _listed(by_name if design.experimenters is None else design.experimenters, "experimenters")
    conditions = _listed(design.conditions, "conditions")
    for condition in conditions:
        check_condition(problem, condition)
    for name in by_name or ():
        one_of(name, filter(None, people), "experimenter")
    pairs = [(person, condition) for condition in conditions for person in people]
    if design.trajectories < len(pairs):
        raise InputError(
            f"these experimenters and conditions need {len(pairs)} trajectories, not {design.trajectories}"
        )
    return pairs


def _account(problem: Model, design: Design, name: Any) -> Account:
    account = design.account.get(name) if isinstance(design.account, Mapping) else design.account
    if callable(account):
        return account
    if account is None:
        is_plain = design.protocol is not None or problem.expert is None
        account = "biased" if design.belief is not None else "protocol" if is_plain else "expert"
    one_of(account, ACCOUNTS, "account")
    if account != "protocol" and problem.expert is None:
        raise InputError(f"{problem.name}: the account {account!r} needs an [expert] table")
    return account


def _check_choices(problem: Any, design: Design, used: Any) -> None:
    thinkers = "expert", "observer", "biased"
    users = {"belief": ["biased"], "protocol": ["protocol"], "goal": thinkers, "confidence": thinkers}
    for key, accounts in users.items():
        if getattr(design, key) is not None and not any(each in accounts for each in used):
            raise InputError(f"a {key} goes with the account {' or '.join(map(repr, accounts))}")
    if not isinstance(design.protocol, list | tuple | np.ndarray | None):
        one_of(design.protocol, PROTOCOLS, "protocol")
    if design.goal is not None:
        check_goal(problem, design.goal)
    if design.confidence is not None:
        problem.expert.check_confidence(design.confidence)
