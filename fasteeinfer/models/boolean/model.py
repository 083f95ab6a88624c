"""A Boolean problem as searches, engines and explanations see it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Self, cast

import numpy as np
from numpy.random import Generator

import fasteeinfer._transitions as _transitions
from fasteeinfer.core import (
    AT_ONCE,
    Attractors,
    Candidate,
    Condition,
    Data,
    Draw,
    Environment,
    Factor,
    Forecast,
    Model,
    Readings,
    Settings,
    Space,
    Suspects,
    Unknown,
    every_setting,
    time_numbers,
    with_settling,
)
from fasteeinfer.measurement.base import forecast_components
from fasteeinfer.measurement.families import needs_logs
from fasteeinfer.utils import (
    Bytes,
    Floats,
    Indices,
    InputError,
    Integers,
    Strings,
    TooLargeError,
    draw_indices,
)

from .definition import NetworkDefinition
from .description import BooleanDescription
from .drivers import driver_roles
from .dynamics import shared_axes, transition_matrix
from .environment import NetworkEnvironment
from .forecast import NETWORKS, draw_paths
from .rules import Rule

# Of one rule: its settings, and their truth tables' rows.
LISTED_OPTIONS = 60_000
LISTED_ENTRIES = 1 << 26
LOG_SCALE = "The readings span orders of magnitude, and no model was named for them: it is log-normal."
MAX_OPTIONS = 5_000_000  # settings of unknowns that are listed together
MAX_TABLE_ENTRIES = 1 << 33  # in all of those settings' truth tables
_KNOWN = Factor((), (), every_setting(()), np.zeros(1), np.zeros(1, np.int32), 1)


class BooleanModel(NetworkDefinition):
    by_component = True
    # If its rules change with the data's rows: the problem under each set of them, and which is used when.
    variants: Sequence["BooleanModel"] = ()
    variant_after: Indices

    @property
    def description(self) -> BooleanDescription:
        return BooleanDescription(self)

    def log_prior(self, settings: Settings) -> Floats:
        groups = [rule.unknowns for rule in self.rules if rule.unknowns]
        groups += [(axis,) for axis in shared_axes(self)]
        return sum((log_prior_of(self, axes, settings[:, axes]) for axes in groups), np.zeros(len(settings)))

    @property
    def restricts_jointly(self) -> bool:
        return self.max_in_degree is not None

    def draw_settings(self, count: int, rng: Generator) -> Settings:
        settings = super().draw_settings(count, rng)
        if self.max_in_degree is not None:
            for rule in self.rules:
                axes = [axis for axis in rule.unknowns if self.unknowns[axis].kind == "edge"]
                settings[:, axes] = draw_edges(
                    [self.unknowns[axis] for axis in axes], self.max_in_degree, count, rng
                )
        return settings

    @cached_property
    def _classes(self) -> tuple[Space, list[Bytes | None]]:
        classified = [classify(self, *pair) for pair in zip(self.rules, self.components, strict=True)]
        factors = []
        for axis in shared_axes(self):  # first, so that neighbouring classes share their noise and timing
            options = every_setting([count := len(self.unknowns[axis].values)])
            log_prior = log_prior_of(self, (axis,), options)
            factors.append(Factor((axis,), (count,), options, log_prior, options[:, 0], count))
        factors += [factor for factor, _ in classified]
        return Space(factors), [tables for _, tables in classified]

    @property
    def space(self) -> Space:
        return self._classes[0]

    @property
    def class_tables(self) -> list[Bytes | None]:
        """[component][class, row]: each rule's distinct truth tables, if they are small enough to keep."""
        return self._classes[1]

    @cached_property
    def small_space(self) -> Space | None:
        for rule in self.rules:
            count = math.prod(self.shape_of(rule.unknowns))
            if count > LISTED_OPTIONS or count << len(rule.sources) > LISTED_ENTRIES:
                return None
        return self.space

    def behaviours(self, settings: Settings) -> Integers:
        by_rule = [rule.behaviours(settings) for rule in self.rules if rule.unknowns]
        return np.column_stack([settings[:, shared_axes(self)], *by_rule])

    def labels_of(self, states: Integers) -> Integers:
        return states[:, None] >> np.arange(self.n_components)[::-1] & 1

    def environment(self, settings: Sequence[int], condition: Condition | str | None) -> Environment:
        return NetworkEnvironment(self, settings, condition)

    def attractors(
        self, settings: Sequence[int], holds: Mapping[int, bool], most: int, basins: bool
    ) -> Attractors:
        from .attractors import attractors_of

        return attractors_of(self.network(self.values_of(settings)), holds, most, basins)

    def transition_matrix(self, action: str | int, candidate: Candidate = None) -> Floats:
        """The dense P[x, x_next], whose rows sum to 1: the transpose of equation (13)."""
        return transition_matrix(self, action, candidate)

    def log_densities(self, readings: Readings) -> Floats:
        """[step, component, off or on]. A label rules out the other value."""
        densities = self.observation.log_densities(readings)
        if readings.labels is not None:
            densities[readings.labels[..., None] == (1, 0)] = -np.inf
        return densities

    def suspects(self, data: Data) -> Suspects:
        return Suspects(data, self.observation.suspect_cells(data), self.observation.tail_shares > 0)

    def adapted_to(self, data: Data, literal: bool = False) -> tuple[Self, Strings]:
        if self.exact_inputs:  # they were let through, in case the network should be graded
            self.observation.check(data)
        if not self._tables.get("observation") and needs_logs(self.observation, data):
            problem, notes = self.replace(observation={"model": "lognormal"}).adapted_to(data, literal)
            return problem, (LOG_SCALE, *notes)
        is_stated_in_full = literal or (self.complete and not self.open_timings)
        inputs = [] if is_stated_in_full else self.steady_inputs
        if not (self.drivers or self.ruleless or (inputs and not np.isnan(data.values[:, inputs]).all())):
            return self, ()
        changes, reasons = driver_roles(self, data, self._network_table, inputs)
        return self.replace(network=changes) if changes else self, tuple(reasons)

    def with_any_start(self) -> Self:
        if "initial" not in self._network_table and not any(
            each.initial for each in self.conditions.values()
        ):
            return self
        conditions = {
            name: {key: value for key, value in table.items() if key != "initial"}
            for name, table in self._tables.get("conditions", {}).items()
        }
        return self.replace(network={"initial": None}, conditions=conditions)

    def forecast(
        self, data: Data, predicted: Floats, best: Sequence[int], rng: Generator
    ) -> Iterator[Forecast]:
        with_inhibitors = np.pad(predicted, ((0, 0), (0, len(self.inhibitors))))
        return forecast_components(self.observation, data, with_inhibitors, rng)

    def follow(
        self, draws: Callable[[int], list[Draw]], data: Data, given: int | None, rng: Generator
    ) -> tuple[Floats, Floats]:
        drawn = draws(NETWORKS)
        sums = np.cumsum([draw.weight for draw in drawn])
        picked = sums.searchsorted((np.arange(NETWORKS) + rng.random()) * sums[-1] / NETWORKS)
        networks = [cast(NetworkEnvironment, draw.environment(None)) for draw in drawn]

        steps = with_settling(self, data)
        log_odds = np.diff(self.log_densities(steps.readings).clip(-1e100))[..., 0]
        shown = np.zeros(log_odds.shape, bool)
        shown[:, self.inputs] = True
        if given:
            shown[steps.recorded()] |= (time_numbers(data) <= given)[:, None]
        afterwards = log_odds * ~shown if given is None else np.zeros_like(log_odds)
        paths = draw_paths([networks[index] for index in picked], steps, log_odds * shown, afterwards, rng)

        on = paths[:, steps.recorded()].view(bool)
        depth = None if data.depth is None else np.tile(np.nan_to_num(data.depth, nan=1.0), len(on))
        states = on.reshape(-1, self.n_components)
        readings = self.observation.draw(states, rng, depth)[0]
        return self.observation.means(states, depth).reshape(on.shape), readings.reshape(on.shape)


def require_network(problem: Model) -> BooleanModel:
    if not isinstance(problem, BooleanModel):
        raise InputError(f"{problem.name} is a general hidden Markov model, so it has no network")
    return problem


def log_prior_of(problem: NetworkDefinition, unknowns: Sequence[int], options: Settings) -> Floats:
    """The prior of settings of one target's unknowns, given at most `max_in_degree` unknown edges."""
    own = [problem.unknowns[index] for index in unknowns]
    total = _transitions.log_products(np.asarray(options, np.int32), [unknown.prior for unknown in own])
    if problem.max_in_degree is None:
        return total
    degree = 0
    degrees = np.ones(1)
    for column, unknown in enumerate(own):
        if unknown.kind == "edge":
            present = np.array(unknown.values) != 0
            degree = degree + present[options[:, column]]
            degrees = np.convolve(degrees, np.bincount(present, unknown.prior, 2))
    if not (allowed := degrees[: problem.max_in_degree + 1].sum()):
        raise InputError(
            f"{problem.name}: the prior gives {own[0].target} more than `max_in_degree` unknown edges"
        )
    return np.where(degree <= problem.max_in_degree, total - math.log(allowed), -np.inf)


def classify(problem: NetworkDefinition, rule: Rule, target: str) -> tuple[Factor, Bytes | None]:
    """A rule's factor, and its classes' truth tables if they are small enough to keep."""
    if not rule.unknowns:
        return _KNOWN, rule.tables(_KNOWN.options)
    shape = problem.shape_of(rule.unknowns)
    rows = 1 << len(rule.sources)
    _check_listable(math.prod(shape), MAX_OPTIONS, target)
    options = every_setting(shape)
    log_prior = log_prior_of(problem, rule.unknowns, options)
    if problem.max_in_degree is not None:
        allowed = log_prior > -np.inf
        options = options[allowed]
        log_prior = log_prior[allowed]
    _check_listable(len(options), MAX_TABLE_ENTRIES // rows, target)
    classifier = _transitions.Classifier()
    class_of = np.empty(len(options), np.int32)
    piece = max(1, AT_ONCE // rows)
    for first in range(0, len(options), piece):
        tables = rule.tables(options[first : first + piece])
        classifier.classify(tables, class_of[first : first + piece])
    factor = Factor(rule.unknowns, shape, options, log_prior, class_of, len(classifier))
    return factor, None if len(options) > piece else tables[: factor.size]


def _check_listable(count: int, limit: int, target: str) -> None:
    if count > limit:
        raise TooLargeError(
            f"{target} has {count:,} possible rules, and at most {limit:,} can be listed: "
            'use search="sample", or make fewer of its regulators unknown'
        )


def draw_edges(edges: Sequence[Unknown], limit: int, count: int, rng: Generator) -> Settings:
    """One target's edges, given that at most `limit` are present. Rejection could take for ever."""
    present = [np.not_equal(edge.values, 0) for edge in edges]
    fits = np.zeros((len(edges) + 1, limit + 2))  # [edge, number so far]: the chance that the rest fit
    fits[-1, :-1] = 1
    for index in reversed(range(len(edges))):
        fits[index, :-1] = (
            fits[index + 1, np.arange(limit + 1)[:, None] + present[index]] @ edges[index].prior
        )
    if not fits[0, 0]:
        raise InputError(f"the prior gives {edges[0].target} more than `max_in_degree` unknown edges")
    settings = np.empty((count, len(edges)), np.int32)
    used = np.zeros((count, 1), int)
    for column, (edge, adds, rest) in enumerate(zip(edges, present, fits[1:], strict=True)):
        settings[:, column] = draw_indices(rest[used + adds] * edge.prior, rng)
        used += adds[settings[:, column], None]
    return settings
