"""Read counts, whose mean is depth * exp(baseline + shift * state)."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.measurement.base import side_by_side
from fasteeinfer.measurement.fitting import TwoLevels
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats

LARGEST_COUNT = 1e15  # whole numbers are exact in floating point up to here


class Poisson(TwoLevels):
    """Counts whose variance is their mean."""

    name = "poisson"
    parameter_names: ClassVar[tuple[str, ...]] = ("baseline", "shift")
    support = "a whole number from 0 to 1e15"
    uses_depth = True

    @cached_property
    def _log_rate(self) -> Floats:
        return side_by_side(self.values["baseline"], self.values["baseline"] + self.values["shift"])

    def outside_support(self, values: Floats) -> NDArray[np.bool_]:
        return (values < 0) | (values > LARGEST_COUNT) | (values > np.floor(values))

    def _log_mean(self, depth: Floats | None) -> Floats:
        return self._log_rate + np.log((self.depth or 1.0) if depth is None else np.asarray(depth)[:, None])

    def _log_density(self, doubled: Floats, depth: Floats | None) -> Floats:
        log_mean = self._log_mean(depth)
        density = self._log_mass(doubled, log_mean)
        if not self._has_tails:
            return density
        median = np.exp(log_mean)  # of a log-logistic distribution, rounded down to whole numbers
        return self._contaminated(density, median / ((doubled + median) * (doubled + median + 1)))

    def _log_mass(self, doubled: Floats, log_mean: Floats) -> Floats:
        from scipy.special import gammaln

        return doubled * log_mean - np.exp(log_mean) - gammaln(doubled[:, ::2] + 1).repeat(2, axis=1)

    def _chance_below(self, doubled: Floats, depth: Floats | None) -> Floats:
        mean = np.exp(self._log_mean(depth))
        usual = self._chance_of_fewer(doubled, mean)
        return usual + self.tail_shares.repeat(2) * (doubled / (doubled + mean) - usual)

    def _chance_of_fewer(self, counts: Floats, mean: Floats) -> Floats:
        from scipy.special import gammaincc

        return gammaincc(counts, mean)

    def means(self, on: NDArray[np.bool_], depth: Floats | None) -> Floats:
        log_mean = self._log_mean(depth)
        if log_mean.max(initial=0) > np.log(LARGEST_COUNT):
            raise InputError(
                f"[observation] gives mean counts above {LARGEST_COUNT:g}: "
                f"under the {self.name} model, baseline and shift are natural logs"
            )
        return np.where(on, np.exp(log_mean[..., 1::2]), np.exp(log_mean[..., ::2]))

    def _draw(
        self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None
    ) -> NDArray[np.int64]:
        return rng.poisson(self.means(on, depth))

    def _residuals(self, values: Floats, depth: Floats | None, level: int) -> Floats:
        """The square root of the deviance."""
        mean = np.exp(self._log_mean(depth)[..., level::2])
        half = values * np.log(np.maximum(values, 1) / mean) - self._excess(values, mean)
        return np.sqrt(2 * np.maximum(half, 0))

    def _excess(self, counts: Floats, mean: Floats) -> Floats:
        return counts - mean

    def even_scale(self, readings: Floats, depth: Floats) -> Floats:
        return np.sqrt(readings * (depth.mean() / depth))


class NegativeBinomial(Poisson):
    """Counts whose variance is mean + dispersion * mean ** 2."""

    name = "negative-binomial"
    parameter_names = ("baseline", "shift", "dispersion")

    def _log_mass(self, doubled: Floats, log_mean: Floats) -> Floats:
        from scipy.special import betaln

        size = 1 / self.values["dispersion"]
        counts = doubled[:, ::2]
        ways = (-betaln(size, counts + 1) - np.log(size + counts)).repeat(2, axis=1)
        size = size.repeat(2)
        log_odds = log_mean - np.log(size)
        return ways + doubled * log_odds - (doubled + size) * np.logaddexp(0, log_odds)

    def _chance_of_fewer(self, counts: Floats, mean: Floats) -> Floats:
        from scipy.special import betainc

        size = 1 / self.values["dispersion"].repeat(2)
        return betainc(size, counts, size / (size + mean))

    def _draw(
        self, on: NDArray[np.bool_], rng: np.random.Generator, depth: Floats | None
    ) -> NDArray[np.int64]:
        dispersion = self.values["dispersion"]
        return rng.poisson(rng.gamma(1 / dispersion, self.means(on, depth) * dispersion))

    def _excess(self, counts: Floats, mean: Floats) -> Floats:
        size = 1 / self.values["dispersion"]
        return (counts + size) * np.log1p((counts - mean) / (mean + size))

    def even_scale(self, readings: Floats, depth: Floats) -> Floats:
        return np.arcsinh(super().even_scale(readings, depth) / 2)  # exact at a dispersion of a quarter
