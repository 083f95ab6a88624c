"""Readings that are normal, on their own scale or on a log scale."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.measurement.base import Floats, Measurement, Values, side_by_side
from fasteeinfer.measurement.updates import Sample, fit_normal, pooled, unless_given


class Gaussian(Measurement):
    """Equation (36): reading = baseline + shift * state + normal noise."""

    name = "gaussian"
    parameter_names: ClassVar[tuple[str, ...]] = ("baseline", "shift", "sd")

    @cached_property
    def _normal(self) -> tuple[Floats, Floats, Floats]:
        baseline, sd = self.values["baseline"], self.values["sd"].repeat(2)
        centre = side_by_side(baseline, baseline + self.values["shift"])
        return centre, math.sqrt(0.5) / sd, -np.log(sd) - 0.5 * math.log(2 * math.pi)

    def _log_density(self, doubled: Floats, depth: Floats | None) -> Floats:
        centre, scale, constant = self._normal
        doubled -= centre
        doubled *= scale
        doubled *= doubled
        return np.subtract(constant, doubled, out=doubled)

    def _draw(self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None) -> Floats:
        noise = self.values["sd"] * rng.standard_normal(on.shape)
        return self.values["baseline"] + self.values["shift"] * on + noise

    def _mean(self, depth: float) -> Floats:
        return self._normal[0].copy()

    def update(self, sample: Sample, on: Floats, tied: frozenset[str], last: Values | None) -> Values:
        return fit_normal(self.values, sample.filled, *sample.weights(on), tied)


class LogNormal(Gaussian):
    """A reading is zero with a probability for each level; otherwise its natural log is Gaussian."""

    name = "lognormal"
    parameter_names = ("baseline", "shift", "sd", "zero_off", "zero_on")
    support = "zero or above, and finite"

    @cached_property
    def _zero(self) -> Floats:
        return side_by_side(self.values["zero_off"], self.values["zero_on"])

    def outside_support(self, values: Floats) -> NDArray[np.bool_]:
        return np.isinf(values) | (values < 0)

    def _log_density(self, doubled: Floats, depth: Floats | None) -> Floats:
        logs = np.log(doubled)
        positive = np.log1p(-self._zero) - logs
        positive += super()._log_density(logs, depth)
        return np.where(doubled == 0, np.log(self._zero), positive)

    def _draw(self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None) -> Floats:
        positive = np.exp(super()._draw(on, rng, depth))
        zero = rng.random(on.shape) < np.where(on, self.values["zero_on"], self.values["zero_off"])
        return np.where(zero, 0.0, positive)

    def _mean(self, depth: float) -> Floats:
        return (1 - self._zero) * np.exp(self._normal[0] + self.values["sd"].repeat(2) ** 2 / 2)

    def update(self, sample: Sample, on: Floats, tied: frozenset[str], last: Values | None) -> Values:
        low, high = sample.weights(on)
        positive = sample.filled > 0
        logs = np.log(np.where(positive, sample.filled, 1.0))
        normal = fit_normal(self.values, logs, low * positive, high * positive, tied)
        shared = "zero_off" in tied
        zeros = [pooled((weight * ~positive).sum(axis=0), shared) for weight in (low, high)]
        counts = [pooled(weight.sum(axis=0), shared) for weight in (low, high)]
        overall = (zeros[0] + zeros[1] + 0.01) / (counts[0] + counts[1] + 0.02)
        # Imagined readings keep both rates inside (0, 1), and lean to "a zero means off".
        zero_off = unless_given(self.values["zero_off"], (zeros[0] + overall) / (counts[0] + 1))
        # Readings alone cannot tell at which level a zero arose, and EM could never leave a rate near 0.
        zero_on = np.maximum((zeros[1] + 0.1 * overall) / (counts[1] + 1), 0.05 * overall)
        zero_on = unless_given(self.values["zero_on"], np.minimum(zero_on, zero_off))
        return {**normal, "zero_off": np.maximum(zero_off, zero_on), "zero_on": zero_on}
