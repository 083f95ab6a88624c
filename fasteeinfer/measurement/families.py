"""The five measurement models, and the `[observation]` table that picks one."""

import math
import re
from functools import cached_property
from typing import Annotated, ClassVar, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator
from pydantic import Field, StrictFloat

from fasteeinfer.core import Data
from fasteeinfer.utils import (
    AnyMapping,
    Bytes,
    Floats,
    InputError,
    Int64s,
    Mask,
    Strings,
    Table,
    log,
    require_among,
    suggestion,
    validate,
)

from .base import Measurement, Values, by_level, unless_given
from .fitting import DECISIVE_GAIN, MIXTURE_ROWS, TwoLevels


def _at_level(on: Mask, both: Floats) -> Floats:
    return np.where(on, both[1], both[0])


# Readings that are normal, on their own scale or on a log scale.


@np.errstate(over="ignore")
def normal_log_density(apart: Floats, sd: Floats) -> Floats:
    """Of distances from the mean, which it overwrites."""
    apart *= math.sqrt(0.5) / sd
    apart *= apart
    return np.subtract(-np.log(math.sqrt(2 * math.pi) * sd), apart, out=apart)


class Normal(TwoLevels):
    """Equation (36): reading = baseline + shift * state + normal noise."""

    name = "gaussian"
    parameter_names: ClassVar[Strings] = ("baseline", "shift", "sd")

    @property
    def _tail_scale(self) -> Floats:
        """Wide enough that a reading near one level favours it, and one far from both says nothing."""
        return self.values["sd"] + self.values["shift"] / 8

    def _log_density(self, values: Floats, depth: Floats | None) -> Floats:
        """Wild readings follow Student's t with 3 degrees of freedom."""
        apart = values - self._levels
        if not self.tail_shares.any():
            return normal_log_density(apart, self.values["sd"])
        width = math.sqrt(3) * self._tail_scale
        tail = 2 / math.pi / width / (1 + (apart / width) ** 2) ** 2
        return self._contaminated(normal_log_density(apart, self.values["sd"]), tail)

    def _chance_below(self, values: Floats, depth: Floats | None) -> Floats:
        from scipy.special import ndtr, stdtr

        apart = values - self._levels
        usual = ndtr(apart / self.values["sd"])
        return usual + self.tail_shares * (stdtr(3, apart / self._tail_scale) - usual)

    def _draw(self, on: Mask, rng: Generator, depth: Floats | None) -> Floats:
        noise = self.values["sd"] * rng.standard_normal(on.shape)
        return Normal.means(self, on, depth) + noise

    def means(self, on: Mask, depth: Floats | None) -> Floats:
        return self.values["baseline"] + self.values["shift"] * on

    @np.errstate(over="ignore")
    def residuals(self, values: Floats, depth: Floats | None) -> Floats:
        scaled = self.fitted_scale(values)
        distance = abs(scaled - self._levels).min(0) / self.values["sd"]
        return np.where(np.isinf(scaled), 0.0, distance)


class LogNormal(Normal):
    """A reading is zero with a probability for each level; otherwise its natural log is Gaussian."""

    name = "lognormal"
    parameter_names = ("baseline", "shift", "sd", "zero_off", "zero_on")
    support = "zero or above, and finite"

    @cached_property
    def _zero(self) -> Floats:
        return by_level(self.values["zero_off"], self.values["zero_on"])

    def outside_support(self, values: Floats) -> Mask:
        return np.isinf(values) | (values < 0)

    def _log_density(self, values: Floats, depth: Floats | None) -> Floats:
        logs = np.log(values)
        positive = np.log1p(-self._zero) - logs
        positive += super()._log_density(logs, depth)
        return np.where(values == 0, np.log(self._zero), positive)

    def _chance_below(self, values: Floats, depth: Floats | None) -> Floats:
        return self._zero + (1 - self._zero) * super()._chance_below(np.log(values), depth)

    def _draw(self, on: Mask, rng: Generator, depth: Floats | None) -> Floats:
        positive = np.exp(super()._draw(on, rng, depth))
        zero = rng.random(on.shape) < _at_level(on, self._zero)
        return np.where(zero, 0.0, positive)

    def means(self, on: Mask, depth: Floats | None) -> Floats:
        positive = np.exp(super().means(on, depth) + self.values["sd"] ** 2 / 2)
        return positive * (1 - _at_level(on, self._zero))

    def fitted_scale(self, values: Floats) -> Floats:
        return log(values)


# Read counts, whose mean is depth * exp(baseline + shift * state).

LARGEST_COUNT = 1e15  # whole numbers are exact in floating point up to here


class Poisson(TwoLevels):
    """Counts whose variance is their mean."""

    name = "poisson"
    parameter_names: ClassVar[Strings] = ("baseline", "shift")
    support = "a whole number from 0 to 1e15"
    uses_depth = True

    def outside_support(self, values: Floats) -> Mask:
        return (values < 0) | (values > LARGEST_COUNT) | (values > np.floor(values))

    def _log_mean(self, depth: Floats | None) -> Floats:
        return self._levels + np.log((self.depth or 1.0) if depth is None else np.asarray(depth)[:, None])

    def _log_density(self, values: Floats, depth: Floats | None) -> Floats:
        log_mean = self._log_mean(depth)
        density = self._log_mass(values, log_mean)
        if not self.tail_shares.any():
            return density
        median = np.exp(log_mean)  # of a log-logistic distribution, rounded down to whole numbers
        return self._contaminated(density, median / ((values + median) * (values + median + 1)))

    def _log_mass(self, values: Floats, log_mean: Floats) -> Floats:
        from scipy.special import gammaln

        return values * log_mean - np.exp(log_mean) - gammaln(values + 1)

    def _chance_below(self, values: Floats, depth: Floats | None) -> Floats:
        mean = np.exp(self._log_mean(depth))
        usual = self._chance_of_fewer(values, mean)
        return usual + self.tail_shares * (values / (values + mean) - usual)

    def _chance_of_fewer(self, counts: Floats, mean: Floats) -> Floats:
        from scipy.special import gammaincc

        return gammaincc(counts, mean)

    def means(self, on: Mask, depth: Floats | None) -> Floats:
        log_mean = self._log_mean(depth)
        if log_mean.max(initial=0) > np.log(LARGEST_COUNT):
            raise InputError(
                f"[observation] gives mean counts above {LARGEST_COUNT:g}: "
                f"under the {self.name} model, baseline and shift are natural logs"
            )
        return np.exp(_at_level(on, log_mean))

    def _draw(self, on: Mask, rng: Generator, depth: Floats | None) -> Int64s:
        return rng.poisson(self.means(on, depth))

    @np.errstate(all="ignore")
    def residuals(self, values: Floats, depth: Floats | None) -> Floats:
        """The square root of the deviance."""
        mean = np.exp(self._log_mean(depth))
        half = values * np.log(values.clip(1) / mean) - self._excess(values, mean)
        return np.sqrt(2 * np.fmin(*half).clip(0))

    def _excess(self, counts: Floats, mean: Floats) -> Floats:
        return counts - mean

    def even_scale(self, readings: Floats, depth: Floats) -> Floats:
        return np.sqrt(readings * (depth.mean() / depth))


class NegativeBinomial(Poisson):
    """Counts whose variance is mean + dispersion * mean ** 2."""

    name = "negative-binomial"
    parameter_names = ("baseline", "shift", "dispersion")

    def _log_mass(self, values: Floats, log_mean: Floats) -> Floats:
        from scipy.special import betaln

        size = 1 / self.values["dispersion"]
        ways = -betaln(size, values + 1) - np.log(size + values)
        log_odds = log_mean - np.log(size)
        return ways + values * log_odds - (values + size) * np.logaddexp(0, log_odds)

    def _chance_of_fewer(self, counts: Floats, mean: Floats) -> Floats:
        from scipy.special import betainc

        size = 1 / self.values["dispersion"]
        return betainc(size, counts, size / (size + mean))

    def _draw(self, on: Mask, rng: Generator, depth: Floats | None) -> Int64s:
        dispersion = self.values["dispersion"]
        return rng.poisson(rng.gamma(1 / dispersion, self.means(on, depth) * dispersion))

    def _excess(self, counts: Floats, mean: Floats) -> Floats:
        size = 1 / self.values["dispersion"]
        return (counts + size) * np.log1p((counts - mean) / (mean + size))

    def even_scale(self, readings: Floats, depth: Floats) -> Floats:
        return np.arcsinh(super().even_scale(readings, depth) / 2)  # exact at a dispersion of a quarter


# Readings that are already 0 or 1.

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
        return by_level(self.values["false_positive"], 1 - self.values["false_negative"])

    def outside_support(self, values: Floats) -> Mask:
        return (values != 0) & (values != 1) & ~np.isnan(values)

    def _log_density(self, values: Floats, depth: Floats | None) -> Floats:
        zero = by_level(1 - self.values["false_positive"], self.values["false_negative"])
        return np.where(values == 1, np.log(self._one), np.log(zero))

    def _draw(self, on: Mask, rng: Generator, depth: Floats | None) -> Mask:
        return rng.random(on.shape) < self.means(on, depth)

    def means(self, on: Mask, depth: Floats | None) -> Floats:
        return _at_level(on, self._one)

    def _fit(self, data: Data, on: Floats | None, alike: bool) -> Measurement:
        """0 and 1 are the two levels, and only the network can tell the error rates."""
        if on is None:
            return self._with_rates(np.full(2, TYPICAL_ERROR))
        errors, right = self._tallies(data.values, on)
        return self._with_rates(errors / (errors + right))

    def redrawn(self, data: Data, states: Bytes, alike: bool, rng: Generator) -> Measurement:
        return self._with_rates(rng.beta(*self._tallies(data.values, states.astype(float))))

    def _tallies(self, values: Floats, on: Floats) -> tuple[Floats, Floats]:
        """The wrong and the right readings [level, component], with those that are imagined."""
        ones = values == 1
        zeros = values == 0
        errors = np.array([((1 - on) * ones).sum(0), (on * zeros).sum(0)])
        right = np.sum([zeros, ones], 1) - errors[::-1]
        overall = (errors.sum() + TYPICAL_ERROR * TYPICAL_WEIGHT) / ((errors + right).sum() + TYPICAL_WEIGHT)
        return errors + overall * SHARED_WEIGHT, right + (1 - overall) * SHARED_WEIGHT

    def _with_rates(self, rates: Floats) -> Measurement:
        """With these error rates [2, ...] where none was given, capped so that on is the higher level."""
        positive = self.values["false_positive"]
        negative = self.values["false_negative"]
        rates = np.fmin(rates, 0.5)
        return self.filled_in(
            {
                "false_positive": unless_given(positive, np.fmin(rates[0], 1 - negative)),
                "false_negative": unless_given(negative, np.fmin(rates[1], 1 - positive)),
            }
        )


# The `[observation]` table.

MODELS = {model.name: model for model in (Normal, LogNormal, Bernoulli, Poisson, NegativeBinomial)}

Value = TypeVar("Value")
ByComponent: TypeAlias = Value | dict[str, Value] | None
Positive = Annotated[StrictFloat, Field(gt=0)]
Probability = Annotated[StrictFloat, Field(ge=0, le=1)]
Share = Annotated[StrictFloat, Field(ge=0, le=0.5)]


class ObservationTable(Table):
    model: str = "gaussian"
    baseline: ByComponent[StrictFloat] = None
    shift: ByComponent[StrictFloat] = None
    sd: ByComponent[Positive] = None
    zero_off: ByComponent[Probability] = None
    zero_on: ByComponent[Probability] = None
    false_positive: ByComponent[Probability] = None
    false_negative: ByComponent[Probability] = None
    dispersion: ByComponent[Positive] = None
    contamination: ByComponent[Share] = None
    depth: Positive | None = None
    flat: Strings = ()  # this and the next are the record of a fit
    estimated: dict[str, list[str]] = {}  # noqa: RUF012 (pydantic copies it)


def build_measurement(table: AnyMapping, components: Strings) -> Measurement:
    """The model that an `[observation]` table describes. An empty one is Gaussian, all to estimate."""
    spec = validate(ObservationTable, table, "[observation]")
    model = _model_named(spec.model)
    accepted = set(model.parameter_names)
    if model.uses_depth:
        accepted.add("depth")
    if model is not Bernoulli:  # its error rates already allow for any wrong reading
        accepted.add("contamination")
    for key in sorted(spec.model_fields_set - accepted - {"model", "flat", "estimated"}):
        if getattr(spec, key) is not None:
            takes = ", ".join(sorted(accepted))
            raise InputError(f"[observation] {key}: the {model.name} model has no such key; it takes {takes}")
    values = {name: _by_component(name, getattr(spec, name), components) for name in model.parameter_names}
    for rule, broken in faults(values).items():
        if broken.any():
            name = components[broken.argmax()]
            raise InputError(f"[observation] {rule} (it is for {name}): on is always the higher level")
    require_among(spec.flat, components, "[observation] flat", "a component")
    estimated = {name: np.isin(components, spec.estimated.get(name, [])) for name in values}
    shares = spec.contamination
    contamination = None if shares is None else _by_component("contamination", shares, components)
    return model(tuple(components), values, estimated, spec.flat, spec.depth, contamination)


def _model_named(name: str) -> type[Measurement]:
    for known, model in MODELS.items():
        if re.sub(r"[\s_-]", "", name.casefold()) == known.replace("-", ""):
            return model
    raise InputError(f"[observation] model: there is no model {name!r}{suggestion(name, MODELS)}")


def _by_component(key: str, value: float | dict[str, float] | None, components: Strings) -> Floats:
    if isinstance(value, dict):
        require_among(value, components, f"[observation] {key}", "a component")
        values = np.array([value.get(component, np.nan) for component in components], float)
    else:
        values = np.full(len(components), np.nan if value is None else value)
    values.flags.writeable = False
    return values


def faults(values: Values) -> dict[str, Mask]:
    """Each rule that keeps on the higher level, and the components that break it."""
    found = {}
    if "shift" in values:
        found["shift must not be negative"] = values["shift"] < 0
    if "zero_on" in values:
        found["zero_on must not be above zero_off"] = values["zero_on"] > values["zero_off"]
    if "false_positive" in values:
        total = values["false_positive"] + values["false_negative"]
        found["false_positive + false_negative must not be above 1"] = total > 1
    return found


# Whether readings for which no model was named belong on a log scale.

LEAST_SPAN = 20.0  # within a smaller ratio of readings, two levels fit well enough on either scale
GAIN_EACH = 0.2


def needs_logs(plain: Measurement, data: Data) -> bool:
    """Normal levels fitted to readings that span orders of magnitude set a few peaks apart as "on"."""
    values = data.values
    positive = np.where(values > 0, values, np.nan)
    spans = np.fmax.reduce(positive) > LEAST_SPAN * np.fmin.reduce(positive)
    if (values < 0).any() or not spans.any():
        return False
    some = data.stretches(MIXTURE_ROWS)[0]
    logged = build_measurement({"model": "lognormal"}, plain.components)
    # A zero has a probability on one scale and a density on the other, so it cannot be compared.
    seen = some.values > 0
    on_logs, as_read = (mixture_log_densities(model.fit(some), some, seen)[seen] for model in (logged, plain))
    return (on_logs - as_read).sum() > max(GAIN_EACH * seen.sum(), DECISIVE_GAIN)


def mixture_log_densities(model: Measurement, data: Data, seen: Mask) -> Floats:
    """[row, component], with each on as often as its readings that are `seen` suggest."""
    off, on = np.moveaxis(model.log_densities(data.readings), -1, 0)
    share = (((on > off) & seen).sum(0) + 0.5) / (seen.sum(0) + 1)
    return np.logaddexp(off + np.log1p(-share), on + np.log(share))
