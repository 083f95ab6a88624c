"""The unknowns, the candidates that they span, and the classes of those that behave alike."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.utils import (
    AnyDict,
    AnyMapping,
    Floats,
    Indices,
    InputError,
    Int32s,
    Int64s,
    Ints,
    log_sum,
    log_sum_by,
    require_among,
)

from .immutable import immutable

# The axes of the candidate grid: the paper's parameter vector theta.


@dataclass(frozen=True)
class Unknown:
    """One entry of theta. Candidates are the product of every unknown's values, the last varying fastest.

    A *setting* is an index into `values`; a candidate is one setting for each unknown.
    """

    kind: Literal["edge", "bias", "rule", "noise", "inertia", "substeps", "model"]
    name: str  # unique within a problem: "Wip1->ATM", "bias(ATM)", "rule(ATM)", "noise"
    values: tuple[Any, ...]
    prior: tuple[float, ...]  # sums to 1
    truth: int | None = None  # the setting that `simulate` uses; inference never reads it
    source: str | None = None
    target: str | None = None


class UnknownEdges(NamedTuple):
    """Each is [edge]."""

    positions: Indices  # among the unknowns
    sources: NDArray[np.object_]
    targets: NDArray[np.object_]
    chances: Floats  # [edge, negative or absent or positive]


@dataclass(frozen=True)
class Chosen:
    """A candidate whose settings are known already."""

    settings: Any


MODEL_COLUMNS = "rank", "posterior", "log_likelihood", "transition_term", "expert_term"  # no unknown's name


# Classes of candidates with identical dynamics. They factor, so no candidate need be listed.

Settings = Int32s  # [candidate, unknown]: indices into each unknown's values
Choices = Int64s  # [class, factor]


def every_setting(shape: Sequence[int]) -> Settings:
    """In the order of `itertools.product`."""
    return np.indices(shape, np.int32).reshape(len(shape), math.prod(shape)).T.copy()


@immutable
class Factor:
    """Unknowns that act together, such as one target's regulators. An *option* is a setting of them all."""

    unknowns: Ints
    shape: Ints  # how many values each has
    options: Settings  # those allowed, in candidate order
    log_prior: Floats  # [option]
    class_of: Int32s  # [option]
    size: int  # how many classes

    @cached_property
    def log_mass(self) -> Floats:
        return log_sum_by(self.class_of, self.log_prior, self.size)

    @cached_property
    def _by_class(self) -> tuple[Indices, Indices]:
        order = np.lexsort((-self.log_prior, self.class_of))
        return order, self.class_of[order].searchsorted(np.arange(self.size + 1))

    @cached_property
    def favourites(self) -> Indices:
        """Each class's most probable option."""
        order, starts = self._by_class
        return order[starts[:-1]]

    def members(self, index: int) -> Indices:
        """A class's options, the most probable first."""
        order, starts = self._by_class
        return order[starts[index] : starts[index + 1]]

    @cached_property
    def log_shares(self) -> Floats:
        """[option]: of its class's prior. The data leave these as they were."""
        return self.log_prior - np.where(self.log_mass > -np.inf, self.log_mass, 0)[self.class_of]

    @cached_property
    def chances_within(self) -> Floats:
        """[class, each unknown's values end to end]: the chance of the value, given the class."""
        table = np.zeros((self.size, sum(self.shape)))
        places = self.options + np.cumsum([0, *self.shape])[:-1]
        np.add.at(table, (self.class_of[:, None], places), np.exp(self.log_shares)[:, None])
        return table

    @cached_property
    def grid(self) -> Int64s:
        """The option at every setting, or -1 where the prior rules it out."""
        numbers = np.arange(len(self.options))
        if len(numbers) == math.prod(self.shape):
            return numbers.reshape(self.shape)
        grid = np.full(self.shape, -1)
        grid[*self.options.T] = numbers
        return grid


class Space:
    """Every combination of the factors' classes, numbered with the last factor varying fastest."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors = tuple(factors)
        self.size = math.prod(factor.size for factor in factors)
        self._axes = np.argsort([unknown for factor in factors for unknown in factor.unknowns])
        self.n_unknowns = len(self._axes)

    @property
    def classes(self) -> Indices:
        return np.arange(self.size)

    def choices(self, classes: Int64s) -> Choices:
        strides, sizes = self._radix
        return classes[:, None] // strides % sizes

    @cached_property
    def _radix(self) -> Int64s:
        sizes = [factor.size for factor in self.factors]
        return np.array([[math.prod(sizes[place + 1 :]) for place in range(len(sizes))], sizes], np.int64)

    def log_mass(self, choices: Choices) -> Floats:
        """Each class's prior."""
        return sum((f.log_mass[choices[:, i]] for i, f in enumerate(self.factors)), np.zeros(len(choices)))

    @cached_property
    def highest_log_prior(self) -> float:
        """Of any one candidate."""
        return sum(factor.log_prior.max() for factor in self.factors)

    def log_favourite(self, choices: Choices) -> Floats:
        """The prior of each class's most probable candidate."""
        parts = (f.log_prior[f.favourites[choices[:, i]]] for i, f in enumerate(self.factors))
        return sum(parts, np.zeros(len(choices)))

    def settings(self, choices: Choices) -> Settings:
        """Each class's most probable candidate."""
        settings = np.empty((len(choices), self.n_unknowns), np.int32)
        for column, factor in enumerate(self.factors):
            settings[:, factor.unknowns] = factor.options[factor.favourites[choices[:, column]]]
        return settings

    def settings_of(self, classes: Int64s) -> Settings:
        return self.settings(self.choices(classes))

    def log_mass_of(self, classes: Int64s) -> Floats:
        return self.log_mass(self.choices(classes))

    def classes_of(self, settings: Settings) -> Int64s:
        """Each candidate's class, or -1 if the prior rules it out."""
        classes = np.zeros(len(settings), np.int64)
        allowed = np.ones(len(settings), bool)
        for factor in self.factors:
            options = factor.grid[*settings[:, factor.unknowns].T]
            classes = classes * factor.size + factor.class_of[options]
            allowed &= options >= 0
        return np.where(allowed, classes, -1)

    def per_candidate(self, by_class: Floats) -> Floats:
        """Values [..., class] as [..., candidate]; NaN where the prior rules a candidate out."""
        factors = [factor for factor in self.factors if factor.unknowns]
        lead = by_class.shape[:-1]
        values = by_class.reshape((*lead, *(factor.size for factor in factors)))
        for axis, factor in reversed(list(enumerate(factors, len(lead)))):
            values = values.take(factor.class_of[factor.grid], axis)
            if factor.grid.min() < 0:
                values[(slice(None),) * axis + (factor.grid < 0,)] = np.nan
        return values.transpose(*range(len(lead)), *len(lead) + self._axes).reshape(*lead, -1)

    def class_of_each(self) -> Indices:
        """[candidate]; 0 if ruled out."""
        return np.nan_to_num(self.per_candidate(self.classes.astype(float))).astype(int)

    def log_prior(self) -> Floats:
        """Of every candidate."""
        total = np.zeros(())
        for factor in self.factors:
            total = np.add.outer(total, np.append(factor.log_prior, -np.inf)[factor.grid])
        return total.transpose(self._axes).ravel()

    def fold(self, choices: Choices, log_weights: Floats) -> list[Floats]:
        """The log weight of each factor's classes."""
        return [log_sum_by(choices[:, i], log_weights, f.size) for i, f in enumerate(self.factors)]

    def weigh(self, choices: Choices, log_likelihood: Floats) -> list[Floats]:
        """Likelihood times prior, summed by each factor's class."""
        return self.fold(choices, log_likelihood + self.log_mass(choices))

    def log_marginals(self, folded: Sequence[Floats]) -> list[Floats]:
        """Each unknown's normalised weights."""
        marginals: dict[int, Floats] = {}
        for factor, weights in zip(self.factors, folded, strict=True):
            by_option = (weights - log_sum(weights))[factor.class_of] + factor.log_shares
            for column, unknown in enumerate(factor.unknowns):
                marginals[unknown] = log_sum_by(factor.options[:, column], by_option, factor.shape[column])
        return [marginals[unknown] for unknown in range(self.n_unknowns)]


# Naming a problem's candidates: by index, by their values in order, or by their values by name.

Candidate = int | Sequence[Any] | AnyMapping | Chosen | None


class CandidateGrid:
    """The product of every unknown's values."""

    name: str
    unknowns: tuple[Unknown, ...]
    n_candidates: int

    @property
    def shape(self) -> Ints:
        """How many values each unknown has."""
        return tuple(len(unknown.values) for unknown in self.unknowns)

    @property
    def truth(self) -> Ints:
        """The true setting of each unknown, which `simulate` uses."""
        return tuple(map(self._true_setting, self.unknowns))

    def settings(self, candidate: Candidate) -> Ints:
        """Each unknown's setting, from a candidate's index, its values in order, or its values by name.

        Unknowns that a mapping leaves out are at their truth, as all are for None.
        """
        if candidate is None:
            return self.truth
        if isinstance(candidate, Chosen):
            return tuple(candidate.settings.tolist())
        if isinstance(candidate, Integral):
            return self._settings_at(int(candidate))
        if isinstance(candidate, Mapping):
            named = {name: _setting(self._unknown(name), value) for name, value in candidate.items()}
            return tuple(named[u.name] if u.name in named else self._true_setting(u) for u in self.unknowns)
        if not isinstance(candidate, Iterable) or len(values := list(candidate)) != len(self.unknowns):
            raise InputError(f"a candidate is an index or {len(self.unknowns)} values, not {candidate!r}")
        return tuple(map(_setting, self.unknowns, values))

    def settings_of(self, candidates: Any) -> Settings:
        """Of a list of candidates, or of rows of a result's `models`."""
        if hasattr(candidates, "columns"):
            candidates = candidates.to_dict("records")
        if isinstance(candidates, str | Mapping) or not hasattr(candidates, "__len__") or not len(candidates):
            raise InputError(f"candidates must be a list of one or more, such as [0, 1], not {candidates!r}")
        named = (
            {name: value for name, value in each.items() if name not in MODEL_COLUMNS}
            if hasattr(each, "items")
            else each
            for each in candidates
        )
        return np.array([self.settings(each) for each in named], np.int32)

    def values_of(self, settings: Iterable[int]) -> AnyDict:
        return {unknown.name: unknown.values[i] for unknown, i in zip(self.unknowns, settings, strict=True)}

    def unknown_edges(self, log_marginals: Sequence[Floats]) -> UnknownEdges:
        edges = {position: each for position, each in enumerate(self.unknowns) if each.kind == "edge"}
        chances = [
            np.bincount(np.sign(each.values).astype(int) + 1, np.exp(log_marginals[position]), 3)
            for position, each in edges.items()
        ]
        ends = np.array([(each.source, each.target) for each in edges.values()], object)
        sources, targets = ends.reshape(-1, 2).T
        return UnknownEdges(np.array(list(edges), np.intp), sources, targets, np.reshape(chances, (-1, 3)))

    def position(self, settings: Iterable[int]) -> int:
        """A candidate's place in candidate order."""
        index = 0
        for size, setting in zip(self.shape, settings, strict=True):
            index = index * size + int(setting)
        return index

    def _unknown(self, name: str) -> Unknown:
        by_name = {unknown.name: unknown for unknown in self.unknowns}
        require_among([name], by_name, self.name, "an unknown")
        return by_name[name]

    def _true_setting(self, unknown: Unknown) -> int:
        if unknown.truth is None:
            key = "weight" if unknown.kind == "edge" else "truth"
            raise InputError(
                f"{self.name}: the unknown {unknown.name} has no `{key}`, so its true value is not known"
            )
        return unknown.truth

    def _settings_at(self, index: int) -> Ints:
        if not 0 <= index < self.n_candidates:
            raise InputError(f"{self.name}: candidates run from 0 to {self.n_candidates - 1}, not {index}")
        settings = []
        for size in reversed(self.shape):
            index, setting = divmod(index, size)
            settings.append(setting)
        return tuple(reversed(settings))


def _setting(unknown: Unknown, value: Any) -> int:
    if value not in unknown.values:
        raise InputError(f"{unknown.name} takes the values {list(unknown.values)}, not {value!r}")
    return unknown.values.index(value)
