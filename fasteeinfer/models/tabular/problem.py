"""Any finite hidden Markov model with listed or continuous unknowns (sections II to IV)."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.core.environment import Environment
from fasteeinfer.core.expert import Expert
from fasteeinfer.core.forecast import Forecast
from fasteeinfer.core.model import Model
from fasteeinfer.core.space import Candidate, Factor, Settings, Space, every_setting
from fasteeinfer.models.tabular.definition import TabularDefinition
from fasteeinfer.models.tabular.environment import ChainEnvironment
from fasteeinfer.models.tabular.forecast import forecast_rows
from fasteeinfer.models.tabular.grid import frozen
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.formatting import counted
from fasteeinfer.utils.logspace import Floats, log


class TabularProblem(TabularDefinition):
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

    def __repr__(self) -> str:
        counts = {"state": len(self.states)}
        if self.unknowns or not self.parameters:
            counts["candidate"] = self.n_candidates
        if self.parameters:
            counts["continuous unknown"] = len(self.parameters)
        if self.has_actions:
            counts["action"] = len(self.action_names)
        parts = [counted(count, noun) for noun, count in counts.items()]
        parts += [f"{self.expert.policy} expert"] if self.expert else []
        return f"TabularProblem({self.name!r}: {', '.join(parts)})"

    def specify(self, candidate: Candidate) -> tuple[Model, tuple[int, ...]]:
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

    def settings(self, candidate: Candidate) -> tuple[int, ...]:
        self.require_listed()
        if candidate is None and self.n_candidates == 1:
            candidate = 0
        if isinstance(candidate, Mapping):
            return super().settings({name: frozen(value) for name, value in candidate.items()})
        return super().settings(frozen(candidate))

    def index(self, candidate: Candidate = None) -> int:
        """A candidate's place in candidate order; the truth's by default."""
        return self.position(self.settings(candidate))

    def theta(self, candidate: Candidate = None) -> Floats:
        """Its parameters as one vector, for measuring errors. A text counts as its index."""
        parts = [np.zeros(0)]
        for unknown, setting in zip(self.unknowns, self.settings(candidate), strict=True):
            value = np.ravel(unknown.values[setting])
            parts.append(value if value.dtype.kind in "biuf" else np.array([setting]))
        return np.concatenate(parts)

    def transition_matrix(self, action: str | int, candidate: Candidate = None) -> Floats:
        """The dense P[x, x_next], whose rows sum to 1."""
        first = self.action_index(action) * len(self.states)
        return self.transitions.rows(self.index(candidate), first, first + len(self.states))

    def initial_distribution(self, candidate: Candidate = None) -> Floats:
        row = len(self.action_names) * len(self.states)
        return self.transitions.rows(self.index(candidate), row, row + 1)[0]

    @cached_property
    def space(self) -> Space:
        grid = self.grid
        axes, classes = tuple(range(len(grid.shape))), np.arange(len(grid), dtype=np.int32)
        return Space(
            [Factor(axes, grid.shape, every_setting(grid.shape), log(grid.prior), classes, len(grid))]
        )

    def positions(self, settings: Settings) -> NDArray[np.intp]:
        return np.broadcast_to(np.ravel_multi_index(tuple(settings.T), self.grid.shape), len(settings))

    def log_prior(self, settings: Settings) -> Floats:
        return log(self.grid.prior[self.positions(settings)])

    @cached_property
    def _thetas(self) -> Floats:
        return np.array([self.theta(index) for index in range(self.n_candidates)], float).reshape(
            self.n_candidates, -1
        )

    def distances(self, truth: Sequence[int]) -> Floats:
        return np.asarray(np.abs(self._thetas - self._thetas[self.position(truth)]).sum(1))

    @property
    def state_names(self) -> tuple[str, ...]:
        return self.states

    def labels_of(self, states: NDArray[np.integer]) -> NDArray[np.integer]:
        return np.asarray(self.levels[states])

    def environment(self, settings: Sequence[int], condition: str | None) -> Environment:
        index = self.position(settings)
        return ChainEnvironment(
            self.transitions, self.emissions, index, self.initial_distribution(index), len(self.action_names)
        )

    def forecast(
        self, data: Data, predicted: Floats, best: Sequence[int], rng: Generator
    ) -> Iterator[Forecast]:
        return forecast_rows(self.emissions, self.position(best), data, predicted, rng)

    def can_draw(self, data: Data) -> bool:
        return self.emissions.can_draw(data)

    def with_any_start(self) -> Self:
        return self.replace(initial=None)
