"""Emissions from the measurement models that networks use: normal readings, and any on-or-off model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Readings
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.families import NormalDensity, build_measurement
from fasteeinfer.models.tabular import arrays
from fasteeinfer.models.tabular.arrays import Axis, Thetas
from fasteeinfer.models.tabular.emissions import Emissions, Indices
from fasteeinfer.models.tabular.grid import floats
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats


@dataclass(eq=False)
class Gaussian(Emissions):
    """Independent normal readings with `mean[state]`, or `mean[state, column]` for several columns.

    `sd` is a number, or broadcasts against the mean. Either may be a function of theta, or be listed by
    candidate as [candidate, state, column].
    """

    mean: Any
    sd: Any
    columns: Any = None
    model = "gaussian"

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        n, means = len(states.names or ()), arrays.each_candidate(self.mean, grid, 2, "mean")
        shape = (n, *arrays.shape_of(means[0])[1:2])
        width = math.prod(shape[1:])
        default = "y" if width == 1 else [f"y{column}" for column in range(width)]
        columns = arrays.names_for(default if self.columns is None else self.columns, width, "columns")
        axes = [arrays.candidate_axis(len(means), grid), states, Axis("column", columns)]
        mean = arrays.stacked(means, shape, "mean", axes[: 1 + len(shape)]).reshape(-1, n, width)
        arrays.refuse_entries(mean, ~np.isfinite(mean), "mean", axes, "it must be finite")
        sds = arrays.each_candidate(self.sd, grid, 2, "sd")
        sd, axes[0] = np.empty((len(sds), n, width)), arrays.candidate_axis(len(sds), grid)
        for index, given in enumerate(floats(item, "sd") for item in sds):
            try:
                sd[index] = given[:, None] if given.ndim == width == 1 else given
            except ValueError:
                cause = f"the shape {given.shape} does not fit the mean's {shape}"
                raise InputError(f"{arrays.place('sd', axes, [index])}: {cause}") from None
        arrays.refuse_entries(sd, ~(np.isfinite(sd) & (sd > 0)), "sd", axes, "it must be finite and above 0")
        return replace(self, mean=mean.copy(), sd=sd, columns=columns)

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        mean, sd = np.broadcast_arrays(arrays.own(self.mean, candidates), arrays.own(self.sd, candidates))
        total = np.zeros((len(mean), len(readings.values), mean.shape[1]))
        for column, values in enumerate(readings.values.T[..., None]):
            density = NormalDensity.of(sd[:, None, :, column]).log(values - mean[:, None, :, column])
            np.add(total, density, total, where=~np.isnan(values))
        return total

    def linearised(self, readings: Readings, counts: Floats) -> Callable[[Any], float]:
        (mean,), (sd,) = self.mean, self.sd
        centre, seen = mean.mean(0), ~np.isnan(readings.values)
        apart = np.where(seen, readings.values - centre, 0)
        count, first, second = (counts.T @ powers for powers in (seen * 1.0, apart, apart**2))
        offset = mean - centre
        by_mean = (first - count * offset) / sd**2
        by_sd = ((second - 2 * first * offset + count * offset**2) / sd**2 - count) / sd
        return lambda moved: float(np.vdot(by_mean, moved.mean - mean) + np.vdot(by_sd, moved.sd - sd))

    def log_odds(self, readings: Readings) -> Floats:
        """Between each column's highest and lowest level, which are averaged over the candidates."""
        mean, sd, columns = self.mean.mean(0), self.sd.mean(0), np.arange(len(self.columns))
        high, low = (
            NormalDensity.of(sd[state, columns]).log(readings.values - mean[state, columns])
            for state in (mean.argmax(0), mean.argmin(0))
        )
        with np.errstate(invalid="ignore"):
            return high - low

    def draw(self, states: Indices, candidate: int, rng: np.random.Generator) -> Floats:
        return rng.normal(*(arrays.own(part, [candidate])[0, states] for part in (self.mean, self.sd)))


def bits(components: int) -> NDArray[np.int32]:
    """[state, component]; the first component is the top bit."""
    return np.indices((2,) * components, np.int32).reshape(components, -1).T


@dataclass(eq=False)
class Componentwise(Emissions):
    table: dict[str, Any]  # an [observation] table
    columns: Any
    model = "componentwise"

    @cached_property
    def observation(self) -> Measurement:
        return build_measurement(self.table, self.columns)

    def resolved(self, grid: Thetas, states: Axis) -> Self:
        return replace(self, columns=tuple(self.columns))

    def log_density(self, readings: Readings, candidates: Indices) -> Floats:
        density = self.observation.log_density_of(readings.values, readings.depth, readings.below)
        total = np.zeros((len(density), 1))
        for component in density.transpose(1, 0, 2):
            total = (total[:, :, None] + component[:, None]).reshape(len(density), -1)
        return total[None]

    def draw(self, states: Indices, candidate: int, rng: np.random.Generator) -> Floats:
        return self.observation.draw(bits(len(self.columns))[states].astype(np.uint8), rng)[0]

    def to_dict(self) -> dict[str, Any]:
        return {"model": self.model, "table": self.table, "columns": self.columns}
