"""Continuous parameters on the scale on which every prior is a standard normal.

There a posterior has no bounds and is nearly normal itself, even where the data say nothing.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats
from scipy.special import ndtr, ndtri

from fasteeinfer.core.parameters import Box, Density, Parameter
from fasteeinfer.utils.logspace import Floats

FARTHEST = 37.0  # beyond this, a normal's tail underflows
_STANDARD = Parameter("normal score", stats.norm())


def values_at(box: Box, places: Floats) -> Floats:
    """[point, parameter], from their normal scores."""
    tails, values = ndtr(-np.minimum(np.abs(places), FARTHEST)), np.empty(places.shape)
    for column, parameter in enumerate(box.parameters):
        upper = places[:, column] > 0
        for rows, quantile in ((upper, parameter.prior.isf), (~upper, parameter.prior.ppf)):
            if rows.any():
                values[rows, column] = quantile(tails[rows, column])
    return box.clip(values)


def places_of(box: Box, values: Floats) -> Floats:
    """The normal scores of one point."""
    below, above = np.array(
        [(p.prior.cdf(x), p.prior.sf(x)) for p, x in zip(box.parameters, values, strict=True)]
    ).T
    return np.where(below < above, ndtri(below), -ndtri(above)).clip(-FARTHEST, FARTHEST)


def log_normal(places: Floats) -> Floats:
    return np.asarray(-0.5 * (places**2 + np.log(2 * np.pi)).sum(-1))


class NormalScale(Density):
    """The log of a likelihood times its prior."""

    def __init__(self, likelihood: Density) -> None:
        self.likelihood, self.continuous, self.size = likelihood, likelihood.continuous, likelihood.size
        self.box = Box([_STANDARD] * len(likelihood.box))

    def value(self, values: Floats) -> float:
        return self.likelihood.value(values_at(self.likelihood.box, values[None])[0]) + float(
            log_normal(values)
        )

    def with_gradient(self, values: Floats) -> tuple[float, Callable[[], Floats]]:
        own, above, below = values_at(self.likelihood.box, values + np.array([[0], [1e-4], [-1e-4]]))
        log_prob, finish = self.likelihood.with_gradient(own)
        return log_prob + float(log_normal(values)), lambda: finish() * (above - below) / 2e-4 - values

    def terms(self) -> Sequence[Density]:
        return [NormalScale(term) for term in self.likelihood.terms()]

    def pilot(self) -> Density | None:
        pilot = self.likelihood.pilot()
        return pilot and NormalScale(pilot)
