"""From readings to standard levels and back: a power transform, then each component's mean and sd."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Data, Readings
from fasteeinfer.core.immutable import immutable
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.fitting import Sample, isolated
from fasteeinfer.utils import Floats, Ints, Mask

POWERS = {1.0: "as they are", 0.5: "as square roots", 0.0: "as logarithms"}
MOST_LOG_COUNT = 34.0  # NumPy cannot draw counts far beyond e to this power
STEADY_TOTAL = 0.02  # the sd of the log of the readings' sum, below which they are shares of one total
WIDE_RANGE = 100
DILUTION_SERIES = 30  # an input whose doses span this ratio acts through their logarithm


class Whole(NamedTuple):
    """Readings that are shares: each is `total` times an abundance, over the sum of all and the `rest`."""

    parts: Mask  # [component]
    total: float
    rest: float


@immutable
class Scale:
    """level = (transformed reading - centre) / unit. Power 0 is the logarithm."""

    observation: Measurement
    power: float
    centre: Floats  # [component]
    unit: Floats
    limits: Floats  # the least reading above zero
    knees: Floats  # where an input's own scale turns from straight to logarithmic; NaN for the others
    load: float | None = None  # a typical one, if levels are shares times loads
    whole: Whole | None = None

    @classmethod
    def stated(cls, observation: Measurement, inputs: Ints = ()) -> "Scale":
        """For simulation: `baseline` is level -1, and `baseline + shift` is level +1. So are inputs of 0 and
        1."""
        unit = np.maximum(np.nan_to_num(observation.values["shift"], nan=2.0) / 2, 1e-100)
        centre = np.nan_to_num(observation.values["baseline"]) + unit
        knees = np.full(len(unit), np.nan)
        knees[list(inputs)] = np.inf
        centre[list(inputs)] = unit[list(inputs)] = 0.5
        return cls(observation, float(observation.name == "gaussian"), centre, unit, 0 * unit, knees)

    @classmethod
    def of(cls, observation: Measurement, data: Data, ignored: Mask, power: float | None = None) -> "Scale":
        """The `ignored` cells [row, component] do not set it."""
        count = len(data.columns)
        loads = np.zeros(0) if data.load is None else data.load[data.load > 0]
        load = float(np.exp(np.log(loads).mean())) if loads.size else None
        limits = _detection_limits(data.values)
        plain = cls(observation, 1, np.zeros(count), np.ones(count), limits, np.full(count, np.nan), load)
        usual = np.where(ignored, np.nan, plain.rates(data))
        if observation.name != "gaussian" or load:
            power = 0.0
        elif power is None:
            powers = [power for power in POWERS if power or not (usual == 0).any()]
            power = _evenest_power(usual, data, powers) if _may_transform(observation, usual) else 1.0
        transformed = _transformed(usual, power)
        centre = column_means(transformed)
        unit = np.sqrt(column_means((transformed - centre) ** 2))
        if observation.uses_depth:  # a rare taxon's few reads are not a wide range of levels
            unit = np.maximum(unit, np.sqrt(column_means(1 / (data.values + 0.5))))
        unit = np.where(unit > 1e-12 * np.abs(centre), unit, 1.0)
        return replace(plain, power=power, centre=centre, unit=unit, whole=plain._whole(data))

    def with_inputs(self, inputs: Ints, doses: Floats) -> "Scale":
        """Inputs are exact, so each has a scale of its own, from its values [row, input]."""
        least = _detection_limits(doses)
        is_series = (doses >= 0).all(0) & (doses.max(0) > DILUTION_SERIES * least)
        found = replace(self, knees=self.knees.copy(), centre=self.centre.copy(), unit=self.unit.copy())
        found.knees[list(inputs)] = np.where(is_series, least, np.inf)
        bent = _bent(doses, found.knees[list(inputs)])
        found.centre[list(inputs)] = bent.mean(0)
        found.unit[list(inputs)] = np.where(np.ptp(bent, axis=0) > 0, bent.std(0), 1)
        return found

    @property
    def is_input(self) -> Mask:
        return ~np.isnan(self.knees)

    def _whole(self, data: Data) -> Whole | None:
        parts = np.asarray(~np.isnan(data.values).all(0))
        totals = data.values[:, parts].sum(1) / depths(self.observation, data)
        complete = totals > 0
        if parts.sum() < (1 if self.load else 2) or not complete.any():
            return None
        typical = float(np.median(totals[complete]))
        if self.load and self.observation.uses_depth and data.depth is not None:
            return Whole(parts, 1, self.load * max(1 - typical, 0))
        steady = complete.sum() > 3 and np.log(totals[complete]).std() < STEADY_TOTAL
        nearly_all = self.observation.uses_depth and typical > 0.5 and totals[complete].max() <= 1
        is_round = np.isclose(typical, [1, 100, 1e6], rtol=STEADY_TOTAL).any()
        return Whole(parts, typical, 0) if self.load or nearly_all or (steady and is_round) else None

    def rates(self, data: Data | Readings) -> Floats:
        """Readings that can be compared from row to row. A zero stands for half of what can be detected."""
        rates = data.values
        if self.observation.uses_depth:
            rates = (rates + 0.5) / depths(self.observation, data)[:, None]
        elif self.observation.name == "lognormal" or self.load:
            rates = np.where(rates == 0, self.limits / 2, rates)
        if self.load and isinstance(data, Data):
            if data.depth is None or not self.observation.uses_depth:
                rates = rates / _totals(rates[:, ~self.is_input])[:, None]
            loads = self.load if data.load is None else np.where(data.load > 0, data.load, self.load)[:, None]
            rates = rates * loads
        return rates

    def levels(self, data: Data | Readings) -> Floats:
        """[row, component]: what each reading suggests; NaN if it is missing, or a stray below zero."""
        levels = (_transformed(self.rates(data), self.power) - self.centre) / self.unit
        return np.where(self.is_input, np.nan, levels).clip(-1e100, 1e100)

    def input_levels(self, doses: Floats) -> Floats:
        """From values [..., component], of which only the inputs' count."""
        return (_bent(doses, self.knees) - self.centre) / self.unit

    def values(self, levels: Floats) -> Floats:
        """Levels [..., component] in the readings' units: abundances, or counts at the stated depth."""
        transformed = self.centre + self.unit * levels
        if self.power == 0:
            values = np.exp(np.minimum(transformed, 700)) * (1 if self.load else self.observation.depth or 1)
        else:
            values = transformed if self.power == 1 else np.maximum(transformed, 0) ** (1 / self.power)
        if self.is_input.any():
            values = np.where(self.is_input, _straightened(transformed, self.knees), values)
        return values

    def as_read(self, values: Floats, depth: Floats | None) -> Floats:
        """From `values` [..., row, component] to the table's units, at each row's depth."""
        read = values
        if self.whole is not None:
            everything = values[..., self.whole.parts & ~self.is_input].sum(-1, keepdims=True)
            read = self.whole.total * values / (everything + self.whole.rest + 1e-300)
        elif not self.load:
            read = values / (self.observation.depth or 1)
        if self.observation.uses_depth:
            read = read * depths(self.observation, Readings(values, depth))[:, None]
        return np.where(self.is_input, values, read)

    def detected(self, values: Floats, rng: Generator) -> Floats:
        """The readings of noisy values [..., component] that are in the table's units."""
        if self.observation.uses_depth:
            read = rng.poisson(values.clip(0, np.exp(MOST_LOG_COUNT))).astype(np.float64)
        else:
            read = np.where(values < self.limits / 2, 0, values) if self.power == 0 else values
        return np.where(self.is_input, values, read)

    def stated_levels(self) -> Floats:
        """[low or high, component], where the problem gives them; otherwise NaN."""
        baseline = self.observation.values["baseline"]
        return (np.array([baseline, baseline + self.observation.values["shift"]]) - self.centre) / self.unit

    def stated_noise(self) -> Floats:
        """[component]: the variance of a reading about its level, where the problem gives it."""
        values = self.observation.values
        if "sd" in values:
            return (values["sd"] / self.unit) ** 2
        if "dispersion" in values:
            return np.log1p(values["dispersion"]) / self.unit**2
        return np.full(len(self.unit), np.nan)


def stray_cells(observation: Measurement, data: Data) -> Mask:
    """[row, component]: readings so far from the others that they must not set the scale."""
    return isolated(Sample.of(observation, data))[0].T


def depths(observation: Measurement, data: Data | Readings) -> Floats:
    stated = np.full(data.values.shape[-2], observation.depth or 1.0)
    if data.depth is None or not observation.uses_depth:
        return stated
    return np.where(data.depth > 0, data.depth, stated)


def column_means(values: Floats) -> Floats:
    """Without the NaN; 0 if there is nothing else."""
    return np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)


def varies(values: Floats) -> Mask:
    """[column]: whether it has two different values."""
    return np.fmax.reduce(values) > np.fmin.reduce(values)


def _totals(parts: Floats) -> Floats:
    """[row]: their sum, or the typical one where a part is missing."""
    totals = parts[:, ~np.isnan(parts).all(0)].sum(1)
    return np.where(totals > 0, totals, np.median(totals[totals > 0]) if (totals > 0).any() else 1)


def _detection_limits(values: Floats) -> Floats:
    """[component]: its smallest reading above zero, or the smallest of any component."""
    least = np.where(values > 0, values, np.inf).min(0, initial=np.inf)
    return np.where(np.isfinite(least), least, least.min(initial=1.0))


def _bent(doses: Floats, knees: Floats) -> Floats:
    bends = np.isfinite(knees)
    return np.where(bends, np.arcsinh(doses / np.where(bends, knees, 1)), doses)


def _straightened(bent: Floats, knees: Floats) -> Floats:
    bends = np.isfinite(knees)
    return np.where(bends, np.sinh(bent * bends) * np.where(bends, knees, 1), bent).round(12)


def _transformed(rates: Floats, power: float) -> Floats:
    if power == 1:
        return rates
    if power == 0:
        return np.log(np.where(rates > 0, rates, np.nan))
    return np.where(rates >= 0, rates, np.nan) ** power


def _may_transform(observation: Measurement, values: Floats) -> bool:
    """Parameters that a problem states are in the readings' own units."""
    silent = all(np.isnan(stated).all() for stated in observation.values.values())
    return silent and not (values < 0).any()


def _evenest_power(values: Floats, data: Data, powers: Iterable[float]) -> float:
    """Box and Cox's choice: the power under which each reading is best predicted, by the last if any."""
    continues = np.roll(data.followed(), 1)
    before = np.roll(values, 1, 0)[continues] if continues.any() else np.ones(values.shape)
    after = values[continues] if continues.any() else values
    usable = (before > 0) & (after > 0)
    typical = np.exp(column_means(np.log(np.where(usable, after, np.nan))))  # it makes the Jacobian 1

    def centred(readings: Floats, power: float) -> Floats:
        transformed = _transformed(np.where(usable, readings, np.nan) / typical, power) / (power or 1)
        return transformed - column_means(transformed)

    def log_likelihood(power: float) -> float:
        x = centred(before, power)
        y = centred(after, power)
        left = column_means(y * y) - column_means(x * y) ** 2 / (column_means(x * x) + 1e-12)
        return float(-0.5 * usable.sum(0) @ np.log(np.maximum(left, 1e-12)))

    return max(powers, key=log_likelihood)


def are_abundances(data: Data, inputs: Ints) -> bool:
    """Whether the readings span orders of magnitude, and their noise is most even on a logarithmic scale."""
    values = np.delete(data.values, inputs, 1)
    positive = np.where(values > 0, values, np.nan)
    if (values < 0).any() or not (np.fmax.reduce(positive) > WIDE_RANGE * np.fmin.reduce(positive)).any():
        return False
    return _evenest_power(values, data, POWERS) == 0
