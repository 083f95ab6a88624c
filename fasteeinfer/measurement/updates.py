"""The weighted estimates from which each model's M-step is built."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.measurement.base import Floats, Values

TINY = 1e-9  # keeps a level with no readings from dividing by zero


@dataclass(frozen=True, eq=False)
class Sample:
    """The readings that a fit sees."""

    values: Floats  # [row, component]; NaN is missing
    depth: Floats  # [row]
    labels: NDArray[np.int32] | None

    @cached_property
    def seen(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values)

    @cached_property
    def filled(self) -> Floats:
        return np.where(self.seen, self.values, 0.0)

    def weights(self, on: Floats) -> tuple[Floats, Floats]:
        """How much each reading counts towards the low level and the high one."""
        return (1 - on) * self.seen, on * self.seen

    def take(self, rows: slice | NDArray[np.intp], columns: slice | NDArray[np.intp]) -> "Sample":
        labels = None if self.labels is None else self.labels[rows][:, columns]
        return Sample(self.values[rows][:, columns], self.depth[rows], labels)


def pooled(totals: Floats, shared: bool) -> Floats:
    """Each component's total, or everyone's if they share the parameter."""
    return np.full_like(totals, totals.sum()) if shared else totals


def unless_given(given: Floats, estimate: Floats) -> Floats:
    return np.where(np.isnan(given), estimate, given)


def fit_levels(
    given: Values, weights: tuple[Floats, Floats], sums: tuple[Floats, Floats], tied: frozenset[str]
) -> tuple[Floats, Floats]:
    """Baseline and shift by weighted least squares, from each level's total weight and weighted sum."""
    overall = (sums[0] + sums[1]) / np.maximum(weights[0] + weights[1], TINY)
    weight_off, weight_on = (weight + TINY for weight in weights)
    sum_off, sum_on = (total + TINY * overall for total in sums)
    shared = "baseline" in tied
    all_off, all_on = pooled(weight_off, shared), pooled(weight_on, shared)
    free = np.isnan(given["baseline"])
    low = unless_given(given["baseline"], pooled(sum_off, shared) / all_off)
    gap = np.where(free, pooled(sum_on, shared) / all_on, sum_on / weight_on) - low
    precision = np.where(free, all_off * all_on / (all_off + all_on), weight_on)
    shift = pooled(precision * gap, "shift" in tied) / pooled(precision, "shift" in tied)
    shift = unless_given(given["shift"], np.maximum(shift, 0.0))
    baseline = pooled(sum_off + sum_on - weight_on * shift, shared) / (all_off + all_on)
    return unless_given(given["baseline"], baseline), shift


def fit_normal(given: Values, readings: Floats, off: Floats, on: Floats, tied: frozenset[str]) -> Values:
    """Baseline, shift and sd of normal readings [row, component] that have these weights at each level."""
    weights = off.sum(axis=0), on.sum(axis=0)
    sums = (off * readings).sum(axis=0), (on * readings).sum(axis=0)
    baseline, shift = fit_levels(given, weights, sums, tied)
    squares = (off * (readings - baseline) ** 2 + on * (readings - baseline - shift) ** 2).sum(axis=0)
    # One imagined reading, a twentieth of the shift out, keeps readings of only two values from giving sd 0.
    squares += (shift / 20) ** 2
    count = np.maximum(weights[0] + weights[1] - 1, 1)
    sd = np.sqrt(pooled(squares, "sd" in tied) / pooled(count, "sd" in tied))
    sd = np.where(sd > 1e-12 * np.abs(baseline), sd, np.maximum(np.abs(baseline), 1.0))  # constant readings
    return {"baseline": baseline, "shift": shift, "sd": unless_given(given["sd"], sd)}
