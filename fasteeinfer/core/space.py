"""Classes of candidates with identical dynamics. They factor, so no candidate need be listed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer._transitions import every_setting
from fasteeinfer.utils.logspace import Floats, log_sum, log_sum_by

__all__ = ["Choices", "Factor", "Settings", "Space", "every_setting"]

Settings = NDArray[np.int32]  # [candidate, unknown]: indices into each unknown's values
Choices = NDArray[np.int64]  # [class, factor]


@dataclass(frozen=True, eq=False)
class Factor:
    """Unknowns that act together, such as one target's regulators. An *option* is a setting of them all."""

    unknowns: tuple[int, ...]
    shape: tuple[int, ...]  # how many values each has
    options: Settings  # those allowed, in candidate order
    log_prior: Floats  # [option]
    class_of: NDArray[np.int32]  # [option]
    size: int  # how many classes

    @cached_property
    def log_mass(self) -> Floats:
        return log_sum_by(self.class_of, self.log_prior, self.size)

    @cached_property
    def _by_class(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        order = np.lexsort((-self.log_prior, self.class_of))
        return order, np.searchsorted(self.class_of[order], np.arange(self.size + 1))

    @cached_property
    def favourites(self) -> NDArray[np.intp]:
        """Each class's most probable option."""
        order, starts = self._by_class
        return order[starts[:-1]]

    def members(self, index: int) -> NDArray[np.intp]:
        """A class's options, the most probable first."""
        order, starts = self._by_class
        return order[starts[index] : starts[index + 1]]

    @cached_property
    def grid(self) -> NDArray[np.int64]:
        """The option at every setting, or -1 where the prior rules it out."""
        if len(self.options) == math.prod(self.shape):
            return np.arange(len(self.options)).reshape(self.shape)
        grid = np.full(self.shape, -1)
        grid[tuple(self.options.T)] = np.arange(len(self.options))
        return grid


class Space:
    """Every combination of the factors' classes, numbered with the last factor varying fastest."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors = tuple(factors)
        self.size = math.prod(factor.size for factor in factors)
        self.n_unknowns = sum(len(factor.unknowns) for factor in factors)

    def choices(self, classes: NDArray[np.int64]) -> Choices:
        strides, sizes = self._radix
        return np.asarray(classes[:, None] // strides % sizes)

    @cached_property
    def _radix(self) -> NDArray[np.int64]:
        sizes = [factor.size for factor in self.factors]
        return np.array([[math.prod(sizes[place + 1 :]) for place in range(len(sizes))], sizes], np.int64)

    def log_mass(self, choices: Choices) -> Floats:
        """Each class's prior."""
        return sum((f.log_mass[choices[:, i]] for i, f in enumerate(self.factors)), np.zeros(len(choices)))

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

    def settings_of(self, classes: NDArray[np.int64]) -> Settings:
        return self.settings(self.choices(classes))

    def log_mass_of(self, classes: NDArray[np.int64]) -> Floats:
        return self.log_mass(self.choices(classes))

    def classes_of(self, settings: Settings) -> NDArray[np.int64]:
        """Each candidate's class, or -1 if the prior rules it out."""
        classes = np.zeros(len(settings), np.int64)
        allowed = np.ones(len(settings), bool)
        for factor in self.factors:
            options = factor.grid[tuple(settings[:, factor.unknowns].T)]
            classes = classes * factor.size + factor.class_of[options]
            allowed &= options >= 0
        return np.where(allowed, classes, -1)

    def per_candidate(self, by_class: Floats) -> Floats:
        """Values [..., class] as [..., candidate]; NaN where the prior rules a candidate out."""
        factors = [factor for factor in self.factors if factor.unknowns]
        lead = by_class.shape[:-1]
        values = by_class.reshape((*lead, *(factor.size for factor in factors)))
        for axis, factor in reversed(list(enumerate(factors, len(lead)))):
            if len(factor.options) == math.prod(factor.shape):
                values = values.take(factor.class_of.reshape(factor.shape), axis)
            else:
                values = values.take(factor.class_of[factor.grid], axis)
                values[(slice(None),) * axis + (factor.grid < 0,)] = np.nan
        order = sorted(
            range(self.n_unknowns), key=[u for factor in factors for u in factor.unknowns].__getitem__
        )
        return values.transpose(*range(len(lead)), *(len(lead) + axis for axis in order)).reshape(*lead, -1)

    def log_prior(self) -> Floats:
        """Of every candidate."""
        total = np.zeros(())
        order: list[int] = []
        for factor in self.factors:
            total = np.add.outer(total, np.append(factor.log_prior, -np.inf)[factor.grid])
            order += factor.unknowns
        return total.transpose(np.argsort(order)).ravel()

    def fold(self, choices: Choices, log_weights: Floats) -> list[Floats]:
        """The log weight of each factor's classes."""
        return [log_sum_by(choices[:, i], log_weights, f.size) for i, f in enumerate(self.factors)]

    def log_marginals(self, folded: Sequence[Floats]) -> list[Floats]:
        """Each unknown's normalised weights. Within a class, the data leave the prior as it was."""
        marginals: dict[int, Floats] = {}
        for factor, weights in zip(self.factors, folded, strict=True):
            ratio = weights - np.where(factor.log_mass > -np.inf, factor.log_mass, 0) - log_sum(weights)
            by_option = ratio[factor.class_of] + factor.log_prior
            for column, unknown in enumerate(factor.unknowns):
                marginals[unknown] = log_sum_by(factor.options[:, column], by_option, factor.shape[column])
        return [marginals[unknown] for unknown in range(self.n_unknowns)]
