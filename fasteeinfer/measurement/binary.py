"""Readings that are already 0 or 1."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.measurement.base import Measurement, Values, side_by_side
from fasteeinfer.measurement.sample import unless_given
from fasteeinfer.utils.logspace import Floats

TYPICAL_ERROR = 0.1
TYPICAL_WEIGHT = 10  # imagined readings that pull the error rate of all components to the typical one
SHARED_WEIGHT = 100  # and those that pull each component's rates to that of all


class Bernoulli(Measurement):
    """A reading is the state, misread with a probability for each level."""

    name = "bernoulli"
    parameter_names = ("false_positive", "false_negative")
    support = "0 or 1"

    @cached_property
    def _one(self) -> Floats:
        return side_by_side(self.values["false_positive"], 1 - self.values["false_negative"])

    @cached_property
    def _zero(self) -> Floats:
        return side_by_side(1 - self.values["false_positive"], self.values["false_negative"])

    def outside_support(self, values: Floats) -> NDArray[np.bool_]:
        return (values != 0) & (values != 1) & ~np.isnan(values)

    def _log_density(self, doubled: Floats, depth: Floats | None) -> Floats:
        return np.where(doubled == 1, np.log(self._one), np.log(self._zero))

    def _draw(
        self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None
    ) -> NDArray[np.bool_]:
        return rng.random(on.shape) < self.means(on, depth)

    def means(self, on: NDArray[np.bool_], depth: Floats | None) -> Floats:
        return np.where(on, self._one[1::2], self._one[::2])

    def _residuals(self, values: Floats, depth: Floats | None, level: int) -> Floats:
        return np.zeros_like(values)  # a reading is always one of the levels

    def _fit(self, data: Data, on: Floats | None, alike: bool) -> Measurement:
        """0 and 1 are the two levels, and only the network can tell the error rates."""
        if on is None:
            return self.filled_in(self._with_rates(np.full((2, data.values.shape[1]), TYPICAL_ERROR)))
        errors, right = self._tallies(data.values, on)
        return self.filled_in(self._with_rates(errors / (errors + right)))

    def redrawn(
        self, data: Data, states: NDArray[np.uint8], alike: bool, rng: np.random.Generator
    ) -> Measurement:
        return self.filled_in(
            self._with_rates(rng.beta(*self._tallies(data.values, states.astype(np.float64))))
        )

    def _tallies(self, values: Floats, on: Floats) -> tuple[Floats, Floats]:
        """The wrong and the right readings [level, component], with those that are imagined."""
        ones = values == 1
        zeros = values == 0
        errors = np.array([((1 - on) * ones).sum(axis=0), (on * zeros).sum(axis=0)])
        right = np.array([zeros.sum(axis=0), ones.sum(axis=0)]) - errors[::-1]
        overall = (errors.sum() + TYPICAL_ERROR * TYPICAL_WEIGHT) / ((errors + right).sum() + TYPICAL_WEIGHT)
        return errors + overall * SHARED_WEIGHT, right + (1 - overall) * SHARED_WEIGHT

    def _with_rates(self, rates: Floats) -> Values:
        """These error rates [2, component] where none was given, capped so that on is the higher level."""
        positive = self.values["false_positive"]
        negative = self.values["false_negative"]
        return {
            "false_positive": unless_given(positive, np.fmin(rates[0], np.fmin(0.5, 1 - negative))),
            "false_negative": unless_given(negative, np.fmin(rates[1], np.fmin(0.5, 1 - positive))),
        }
