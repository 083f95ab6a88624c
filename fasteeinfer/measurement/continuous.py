"""Readings that are normal, on their own scale or on a log scale."""

import math
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.measurement.base import side_by_side
from fasteeinfer.measurement.fitting import TwoLevels
from fasteeinfer.utils.logspace import Floats


class NormalDensity(NamedTuple):
    scale: Floats
    constant: Floats

    @classmethod
    def of(cls, sd: Floats) -> "NormalDensity":
        return cls(math.sqrt(0.5) / sd, -np.log(sd) - 0.5 * math.log(2 * math.pi))

    @np.errstate(over="ignore")
    def log(self, apart: Floats) -> Floats:
        """Of distances from the mean, which it overwrites."""
        apart *= self.scale
        return np.subtract(self.constant, np.square(apart, out=apart), out=apart)


class Normal(TwoLevels):
    """Equation (36): reading = baseline + shift * state + normal noise."""

    name = "gaussian"
    parameter_names: ClassVar[tuple[str, ...]] = ("baseline", "shift", "sd")

    @cached_property
    def _normal(self) -> tuple[Floats, NormalDensity]:
        baseline = self.values["baseline"]
        sd = self.values["sd"].repeat(2)
        return side_by_side(baseline, baseline + self.values["shift"]), NormalDensity.of(sd)

    def _log_density(self, doubled: Floats, depth: Floats | None) -> Floats:
        doubled -= self._normal[0]
        tail = self._tail(doubled) if self._has_tails else None
        density = self._normal[1].log(doubled)
        return density if tail is None else self._contaminated(density, tail)

    def _chance_below(self, doubled: Floats, depth: Floats | None) -> Floats:
        from scipy.special import ndtr, stdtr

        apart = doubled - self._normal[0]
        usual = ndtr(apart / self.values["sd"].repeat(2))
        wild = stdtr(3, apart / (self.values["sd"] + self.values["shift"] / 8).repeat(2))
        return usual + self.tail_shares.repeat(2) * (wild - usual)

    def _tail(self, apart: Floats) -> Floats:
        """Student's t with 3 degrees of freedom.

        It is wide enough that a reading near one level favours it, and one far from both says nothing.
        """
        width = math.sqrt(3) * (self.values["sd"] + self.values["shift"] / 8).repeat(2)
        tail = apart * (1 / width)
        tail *= tail
        tail += 1
        tail *= tail
        return np.divide(2 / math.pi / width, tail, out=tail)

    def _draw(self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None) -> Floats:
        noise = self.values["sd"] * rng.standard_normal(on.shape)
        return Normal.means(self, on, depth) + noise

    def means(self, on: NDArray[np.bool_], depth: Floats | None) -> Floats:
        return self.values["baseline"] + self.values["shift"] * on

    def _residuals(self, values: Floats, depth: Floats | None, level: int) -> Floats:
        scaled = self.fitted_scale(values)
        distance = np.abs(scaled - self._normal[0][level::2]) / self.values["sd"]
        return np.where(np.isinf(scaled), 0.0, distance)


class LogNormal(Normal):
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

    def _chance_below(self, doubled: Floats, depth: Floats | None) -> Floats:
        return self._zero + (1 - self._zero) * super()._chance_below(np.log(doubled), depth)

    def _draw(self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None) -> Floats:
        positive = np.exp(super()._draw(on, rng, depth))
        zero = rng.random(on.shape) < np.where(on, self.values["zero_on"], self.values["zero_off"])
        return np.where(zero, 0.0, positive)

    def means(self, on: NDArray[np.bool_], depth: Floats | None) -> Floats:
        positive = np.exp(super().means(on, depth) + self.values["sd"] ** 2 / 2)
        return positive * (1 - np.where(on, self.values["zero_on"], self.values["zero_off"]))

    def fitted_scale(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(values)
