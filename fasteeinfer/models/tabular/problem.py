"""Any finite hidden Markov model with listed or continuous unknowns (sections II to IV)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

import fasteeinfer._walks as _walks
from fasteeinfer.core import (
    Actions,
    Box,
    Candidate,
    Data,
    DataSettings,
    Environment,
    Expert,
    Factor,
    Forecast,
    Goal,
    Model,
    Policy,
    Readings,
    Scenarios,
    Settings,
    Space,
    States,
    draws_per_row,
    every_setting,
    moments,
    stretches,
    surprise_parts,
)
from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    Indices,
    InputError,
    Integers,
    Ints,
    OutOfRangeError,
    Strings,
    counted,
    draw_indices,
    log,
)

from . import arrays, goals
from . import transitions as storage
from .arrays import Axis, Grid, frozen
from .emissions import Emissions, as_emissions

TRIALS = 200  # draws from the prior in which to look for a theta that gives a model
NEEDS_THETA = "a function of theta needs `theta`: a list of values, or each parameter's by name"
ONE_PROCESS = "functions of a continuous theta are not saved, so they run in one process, with no checkpoint"


class TabularProblem(Model):
    """A hidden Markov model whose transitions, emissions and initial distribution may depend on theta.

    Each of the three is given once for all candidates, listed by candidate, or as a function of theta.

    Args:
        transitions: P[action, state, next state]; each action's matrix may be a SciPy sparse one.
        emissions: P[state, symbol], or a `Categorical`, `Gaussian` or `LogLikelihood` from
            `fasteeinfer.tabular`. Left out, the states are observed directly. If they depend on the action
            before the reading, give each action's by name.
        initial: P[state]; uniform if left out.
        theta: a list of values, or each parameter's values by name for their grid (functions then get a
            dict). Left out, candidates are numbered from 0. A frozen SciPy distribution in place of the
            values makes a parameter continuous, with that prior.
        prior: a weight for each candidate, or each parameter's weights by name; uniform if left out.
        truth: the theta that `simulate` uses; inference never reads it.
        actions: their names; numbers from 0 if left out.
        states: likewise.
        expert: as a problem file's [expert]. Its `reward` is R[next state], R[action, state, next state],
            R[action, state], a function R(state, action, next state), a function of theta that returns an
            array, or several of these by name. `discount` and `confidence` may be functions of theta.
        data: as a problem file's [data].
        levels: [state, column], the label that a known state has in each column; by default, its index.
    """

    kind = "tabular"
    by_component = False
    observation: Any

    def __init__(
        self,
        transitions: Any,
        emissions: Any = None,
        initial: Any = None,
        *,
        theta: Any = None,
        prior: Any = None,
        truth: Any = None,
        actions: Sequence[str] | None = None,
        states: Sequence[str] | None = None,
        expert: AnyMapping | None = None,
        data: AnyMapping | None = None,
        levels: ArrayLike | None = None,
        name: str = "hmm",
    ) -> None:
        if theta is None:
            if goals.depends_on_theta(expert):
                raise InputError(f"[expert]: {NEEDS_THETA}")
            theta = range(_count(transitions, emissions, initial))
        grid = theta if isinstance(theta, Grid) else Grid.of(theta, prior, truth)
        self.unknowns = grid.unknowns
        self.parameters = grid.parameters
        self.n_candidates = len(grid)
        self._given = {
            "transitions": transitions,
            "emissions": emissions,
            "initial": initial,
            "levels": levels,
            "actions": actions,
            "states": states,
            "name": name,
            "expert": expert,
            "data": data,
        }
        if not grid.parameters:
            self._build(grid, **self._given)
            self._given = {}  # only continuous unknowns need them again
            return
        # They take the first values from their prior that give a model.
        box = Box(grid.parameters)
        refusals = []
        for point in box.scattered(TRIALS, np.random.default_rng(0)):
            try:
                with np.errstate(all="ignore"):
                    self._build(
                        replace(grid, values=dict(zip(box.names, point[:, None], strict=True))), **self._given
                    )
                return
            except InputError as error:
                refusals.append(type(error)(f"{error} (at {box.describe(point)})"))
                if not isinstance(error, OutOfRangeError):
                    raise refusals[-1] from None
        raise refusals[0]

    def _build(
        self,
        grid: Grid,
        transitions: Any,
        emissions: Any,
        initial: Any,
        levels: Any,
        actions: Any,
        states: Any,
        **rest: Any,
    ) -> None:
        self.grid = grid
        self.conditions = {}
        listed = storage.by_candidate(transitions, grid)
        count, self.n_states = arrays.shape_of(listed[0])[:2]
        self.has_actions = count > 1 or actions is not None
        self.action_names = arrays.names_for(actions if self.has_actions else "none", count, "actions")
        self.states = arrays.names_for(states, self.n_states, "states")
        self._axes = (
            Axis("action", self.action_names),
            Axis("state", self.states),
            Axis("next state", self.states),
        )
        self.transitions = storage.build(listed, initial, grid, self._axes)
        emissions = as_emissions(emissions, grid[0], 0 if self.parameters else len(grid), self.action_names)
        if self.parameters:
            self._given["emissions"] = emissions
        self.emissions = resolved = emissions.resolved(grid, self._axes[1])
        self.observation = resolved.observation
        self.components = resolved.columns
        self.symbols = resolved.symbols
        shape = self.n_states, len(self.components)
        self.levels = np.indices(shape)[0] if levels is None else np.array(levels)
        if self.levels.shape != shape or self.levels.dtype.kind not in "iu" or self.levels.min() < 0:
            raise InputError(f"levels: give whole numbers from 0, in the shape {shape}: [state, column]")
        self.n_levels = int(self.levels.max()) + 1
        self._describe(**rest)

    # The parts at one continuous theta. Each raises `OutOfRangeError` where that gives no model.

    def transitions_at(self, theta: Any) -> storage.Transitions:
        listed = storage.by_candidate(self._given["transitions"], [theta])
        return storage.build(listed, self._given["initial"], [theta], self._axes)

    def emissions_at(self, theta: Any) -> Emissions:
        return self._given["emissions"].resolved([theta], self._axes[1])

    def expert_function(self) -> Callable[[Any], Any]:
        if not self.experts:
            return lambda _: None
        return goals.expert_function(self._given["expert"], self.experts[0], self._axes)

    def _describe(self, name: str, expert: AnyMapping | None, data: AnyMapping | None) -> None:
        """All that can change without touching the model's arrays."""
        self.name = name
        self.expert = None
        self.experts: list[Expert] = []  # one for all candidates, or one for each
        if expert is not None:
            if not self.has_actions:
                raise InputError("[expert]: an expert needs actions to choose from")
            self.experts, expert = goals.build_experts(expert, self.grid, self._axes)
            self.expert = goals.spanning(self.experts)
        self.data_settings = DataSettings.from_table(data or {}, self.components, self.action_names)
        data = self.data_settings.model_dump(mode="json", exclude_defaults=True)
        # With no function left in the expert's table, of which each candidate may have its own.
        self.tables: AnyDict = {"name": name, "expert": expert, "data": data}

    def at(self, values: AnyMapping | None = None) -> Self:
        """The problem with its continuous unknowns at these values. Those left out are at their truth."""
        grid = self.grid.at(values or {})
        return type(self)(**self._given, theta=grid) if self.parameters else self

    def listing(self, thetas: Sequence[AnyMapping]) -> Self:
        """The problem with these values of a continuous theta as its candidates."""
        return type(self)(**self._given, theta=self.grid.listing(thetas))

    def replace(self, /, **changes: Any) -> Self:
        """A problem with the same candidates. Keys merge into `expert` and `data`; None removes one."""
        if fixed := sorted(changes.keys() - {*self.tables, "transitions", "emissions", "initial"}):
            raise InputError(f"{self.name}: `replace` cannot change {fixed[0]}; build a new TabularProblem")
        for key in ("expert", "data"):
            if isinstance(changes.get(key), Mapping):
                changes[key] = _merged((self._given or self.tables)[key], changes[key])
        if self.parameters:
            return type(self)(**self._given | changes, theta=self.grid)
        if changes.keys() - self.tables.keys():
            kept = self._arguments(self.to_dict()) | {"emissions": self.emissions}
            if "emissions" in changes:
                kept["levels"] = None
            return type(self)(**kept | changes)
        twin = copy(self)
        twin._describe(**self.tables | changes)
        return twin

    def to_dict(self) -> AnyDict:
        """Plain tables and arrays, for `from_dict`."""
        if self.parameters:
            raise InputError(f"{self.name}: {ONE_PROCESS}")
        return {
            **self.tables,
            **self.transitions.to_dict(),
            "emissions": self.emissions.to_dict(),
            "theta": self.grid.to_dict(),
            "actions": self.action_names if self.has_actions else None,
            "states": self.states,
            "levels": self.levels,
        }

    @classmethod
    def from_dict(cls, tables: AnyMapping) -> Self:
        return cls(**cls._arguments(tables))

    @staticmethod
    def _arguments(tables: AnyMapping) -> AnyDict:
        emissions = Emissions.restore(tables["emissions"])
        return {
            **tables,
            **storage.unpacked(tables),
            "emissions": emissions,
            "theta": Grid.from_dict(tables["theta"]),
        }

    def __repr__(self) -> str:
        counts = {
            "state": self.n_states,
            "candidate": self.n_candidates if self.unknowns or not self.parameters else 0,
            "continuous unknown": len(self.parameters),
            "action": len(self.action_names) if self.has_actions else 0,
        }
        parts = [counted(count, noun) for noun, count in counts.items() if count]
        if self.expert:
            parts.append(f"{self.expert.policy} expert")
        return f"TabularProblem({self.name!r}: {', '.join(parts)})"

    def specify(self, candidate: Candidate) -> tuple[Model, Ints]:
        if not self.parameters:
            return self, self.settings(candidate)
        given: Any = {} if candidate is None else candidate
        if not isinstance(given, Mapping):
            values = [given] if np.isscalar(given) and not self.grid.named else given
            if np.isscalar(values) or len(values) != len(self.grid.order):
                raise InputError(
                    f"{self.name}: a candidate gives {', '.join(self.grid.order)}, not {given!r}"
                )
            given = dict(zip(self.grid.order, values, strict=True))
        listed = {unknown.name: given[unknown.name] for unknown in self.unknowns if unknown.name in given}
        known = self.at({name: value for name, value in given.items() if name not in listed})
        return known, known.settings(listed or None)

    def expert_of(self, settings: Sequence[int]) -> Expert | None:
        return self.experts[self.position(settings)] if len(self.experts) > 1 else self.expert

    def settings(self, candidate: Candidate) -> Ints:
        self.require_listed()
        if candidate is None and self.n_candidates == 1:
            candidate = 0
        if isinstance(candidate, Mapping):
            candidate = {name: frozen(value) for name, value in candidate.items()}
        return super().settings(frozen(candidate))

    def index(self, candidate: Candidate = None) -> int:
        """A candidate's place in candidate order; the truth's by default."""
        return self.position(self.settings(candidate))

    def transition_matrix(self, action: str | int, candidate: Candidate = None) -> Floats:
        """The dense P[x, x_next], whose rows sum to 1."""
        first = self.action_index(action) * self.n_states
        return self.transitions.rows(self.index(candidate), first, first + self.n_states)

    @cached_property
    def space(self) -> Space:
        grid = self.grid
        axes = tuple(range(len(grid.shape)))
        classes = np.arange(len(grid), dtype=np.int32)
        return Space(
            [Factor(axes, grid.shape, every_setting(grid.shape), log(grid.prior), classes, len(grid))]
        )

    def positions(self, settings: Settings) -> Indices:
        return np.broadcast_to(np.ravel_multi_index(tuple(settings.T), self.grid.shape), len(settings))

    def log_prior(self, settings: Settings) -> Floats:
        return log(self.grid.prior[self.positions(settings)])

    @property
    def state_names(self) -> Strings:
        return self.states

    def labels_of(self, states: Integers) -> Integers:
        return self.levels[states]

    def environment(self, settings: Sequence[int], condition: str | None) -> Environment:
        return ChainEnvironment(self, self.position(settings))

    def forecast(
        self, data: Data, predicted: Floats, best: Sequence[int], rng: Generator
    ) -> Iterator[Forecast]:
        """How surprising each row is, under the best candidate's emissions."""
        index = self.position(best)
        size = predicted.shape[1]
        draws = draws_per_row(len(data))

        sensors = self.emissions.by_action
        before = np.roll(np.where(data.followed(), data.actions, 0), 1)
        # A reading that depends on an action that was not recorded goes unchecked.
        known = data.values if len(sensors) == 1 else np.where(before[:, None] < 0, np.nan, data.values)

        def densities(actions: Actions, values: Floats, depth: Floats | None = None) -> Floats:
            each = [sensor.log_density(Readings(values, depth), np.array([index]))[0].T for sensor in sensors]
            return each[0] if len(each) == 1 else np.array(each)[actions, :, np.arange(len(values))].T

        for rows in stretches(len(data), draws * size * len(sensors)):
            chances = predicted[rows, :size].T
            values = known[rows]
            seen = surprise_parts(
                densities(before[rows], values, data.readings.rows(rows).depth),
                log(chances),
            )
            found = Forecast(seen, 0 * seen, 0 * seen)
            if self.can_draw(data):
                states = draw_indices(np.tile(chances.T, (draws, 1)), rng)
                actions = np.tile(before[rows], draws)
                drawn = self.emissions.draw_after(actions, states, index, rng) + 0 * np.tile(
                    values, (draws, 1)
                )
                each = surprise_parts(
                    densities(actions, drawn).reshape(size, draws, -1), log(chances)[:, None]
                )
                found = moments(seen, each, np.array(1 / draws), 1)
            yield Forecast(*np.where(np.isnan(values).all(1), 0.0, found)[..., None])

    def can_draw(self, data: Data) -> bool:
        return self.emissions.can_draw(data)

    def with_any_start(self) -> Self:
        return self.replace(initial=None)


def _merged(table: Any, changes: AnyMapping) -> Any:
    if isinstance(table, list):
        return [_merged(each, changes) for each in table]
    return {name: item for name, item in {**(table or {}), **changes}.items() if item is not None}


def _count(transitions: Any, emissions: Any, initial: Any) -> int:
    """How many candidates the arrays list."""
    parts = [(transitions, 3), (initial, 1)]
    for each in emissions.values() if isinstance(emissions, Mapping) else [emissions]:
        if isinstance(each, Emissions):
            parts += [(getattr(each, name, None), 2) for name in ("probabilities", "mean", "sd")]
        else:
            parts.append((each, 2))
    if any(callable(part) for part, _ in parts):
        raise InputError(NEEDS_THETA)
    return max(len(part) if arrays.rank(part) > own_rank else 1 for part, own_rank in parts)


class ChainEnvironment(Environment):
    """Simulates one candidate."""

    def __init__(self, problem: TabularProblem, candidate: int) -> None:
        self._emissions = problem.emissions
        self._candidate = candidate
        self._initial = problem.transitions.initial(candidate)
        self._entries = rows, targets, chances = problem.transitions.positive(candidate)
        self._size = n = problem.n_states
        sums = np.append(0, chances.cumsum())
        starts = rows.searchsorted(np.arange(problem.n_actions)[:, None] * n + np.arange(n + 1))
        within = sums[1:] - sums[starts[:, :-1].take(rows)]
        self._rows = starts, targets, within

    def start(self, count: int, rng: Generator) -> States:
        return rng.choice(self._size, count, p=self._initial)

    def walk(self, states: States, actions: Actions, policy: Policy, rng: Generator) -> None:
        luck, dice = rng.random((2, *actions.shape))
        _walks.walk_chain(*self._rows, luck, *policy, dice, actions, states)

    def mean_levels(
        self, scenarios: Scenarios, count: int, rng: Generator, ends: States | None, chances: Floats | None
    ) -> Floats:
        rows, targets, moves = self._entries
        n = self._size
        first = self._initial if ends is None else np.bincount(ends, chances, n)
        levels = [first / first.sum()]
        for own in (slice(*self._rows[0][action, [0, -1]]) for action in scenarios.actions):
            levels.append(np.bincount(targets[own], levels[-1][rows[own] % n] * moves[own], n))
        return np.array([[levels]]).take(scenarios.watched, 3).clip(0, 1)

    def rewards(self, goal: Goal, states: States, actions: Actions) -> Floats:
        shape = len(self._rows[0]), self._size, self._size
        return np.broadcast_to(goal.reward, shape)[actions, states[:, :-1], states[:, 1:]]

    def measure(self, states: States, rng: Generator) -> Readings:
        return self.measure_after(np.zeros(len(states), np.int32), states, rng)

    def measure_after(self, actions: Actions, states: States, rng: Generator) -> Readings:
        return Readings(self._emissions.draw_after(actions, states, self._candidate, rng))
