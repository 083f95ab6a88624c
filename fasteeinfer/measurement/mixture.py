"""Two levels for each component, fitted to its readings with no regard to their order."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.measurement.base import Floats, Measurement, Values
from fasteeinfer.measurement.updates import Sample, unless_given

MAX_ITERATIONS = 60
TOLERANCE = 0.01  # in the log-likelihood
START_SHARES = (0.5, 0.15, 0.85)  # of the readings that start as on
EVERYTHING = slice(None)


@dataclass(frozen=True, eq=False)
class Mixture:
    values: Values
    log_likelihood: Floats  # [component]
    tied: frozenset[str]  # the parameters that all components share


def one_level(model: Measurement, sample: Sample) -> Mixture:
    """The fit in which off and on read alike, unless the user gave a shift."""
    shift = np.nan_to_num(model.values["shift"])
    level = replace(model, values={**model.values, "shift": shift})
    undecided = np.full(sample.values.shape, 0.5)
    values = level.update(sample, undecided, frozenset(), None)
    for _ in range(model.updates_per_step - 1):
        values = level.update(sample, undecided, frozenset(), values)
    if "zero_on" in values:
        values = {**values, "zero_on": unless_given(model.values["zero_on"], values["zero_off"])}
    return Mixture(values, _e_step(model, values, sample, undecided[0])[1], frozenset())


def best_mixture(model: Measurement, sample: Sample) -> Mixture:
    """The best by BIC of: nothing shared, everything but the baseline shared, and everything shared.

    A short series may show a rare level in only a few readings; components on one scale pool theirs.
    """
    rates = rates_of(model, sample)
    starts = [_highest(rates, share) for share in START_SHARES]
    fits = [_own_levels(model, sample, starts)]
    left_out = {name: np.isnan(given) for name, given in model.values.items()}
    size = len(model.components)
    if size > 1 and all(mask.all() or not mask.any() for mask in left_out.values()):
        free = frozenset(name for name, mask in left_out.items() if mask.all())
        fits.append(shared_mixture(model, sample))
        if "baseline" in free and len(free) > 1:
            on = _e_step(model, fits[0].values, sample, np.full(size, 0.5))[0]
            fits.append(_mixture(model, sample, on, free - {"baseline"}))
    saving = (size - 1) * np.log(max(sample.seen.sum() / size, 2)) / 2  # for each parameter that is shared
    counted = set(model.values) if (sample.values == 0).any() else set(model.values) - {"zero_off", "zero_on"}
    return max(fits, key=lambda fit: fit.log_likelihood.sum() + saving * len(fit.tied & counted))


def shared_mixture(model: Measurement, sample: Sample) -> Mixture:
    """Components share each parameter that none of them was given."""
    free = frozenset(name for name, given in model.values.items() if np.isnan(given).all())
    rates = rates_of(model, sample)
    return _mixture(model, sample, _highest(rates.reshape(-1, 1), 0.5).reshape(rates.shape), free)


def _own_levels(model: Measurement, sample: Sample, starts: list[Floats]) -> Mixture:
    """Each component's best fit from several starts, which run side by side as further columns."""
    size = len(model.components)
    copies = np.tile(np.arange(size), len(starts))
    fits = _mixture(part_of(model, copies), sample.take(EVERYTHING, copies), np.hstack(starts), frozenset())
    best = fits.log_likelihood.reshape(-1, size).argmax(axis=0) * size + np.arange(size)
    return Mixture({name: v[best] for name, v in fits.values.items()}, fits.log_likelihood[best], frozenset())


def _highest(rates: Floats, share: float) -> Floats:
    """A start for P(on): each column's highest readings, and never its lowest."""
    above = rates >= np.nanquantile(rates, 1 - share, axis=0)
    return np.where(above & (rates > np.nanmin(rates, axis=0)), 1.0, 0.0)


def _mixture(model: Measurement, sample: Sample, on: Floats, tied: frozenset[str]) -> Mixture:
    """Expectation-maximisation from a first P(on)."""
    values, count = None, sample.seen.sum(axis=0)
    previous = np.full(len(count), -np.inf)
    for _ in range(MAX_ITERATIONS):
        values = model.update(sample, on, tied, values)
        share = ((on * sample.seen).sum(axis=0) + 0.5) / (count + 1)
        on, log_likelihood = _e_step(model, values, sample, share)
        if np.abs(log_likelihood - previous).max() < TOLERANCE:
            break
        previous = log_likelihood
    assert values is not None
    return Mixture(values, log_likelihood, tied)


def _e_step(model: Measurement, values: Values, sample: Sample, share: Floats) -> tuple[Floats, Floats]:
    """P(on) for each reading and each component's log-likelihood, if it is on for this share of the time."""
    density = replace(model, values=values).log_density_of(sample.values, sample.depth)
    density = np.maximum(density, -1e100)  # given parameters can rule a reading out at both levels
    off, on = density[..., 0] + np.log1p(-share), density[..., 1] + np.log(share)
    if sample.labels is not None:
        off[sample.labels == 1], on[sample.labels == 0] = -np.inf, -np.inf
    either = np.logaddexp(off, on)
    return np.exp(on - either), either.sum(axis=0)


def rates_of(model: Measurement, sample: Sample) -> Floats:
    return sample.values / sample.depth[:, None] if model.uses_depth else sample.values


def part_of(model: Measurement, columns: NDArray[np.intp]) -> Measurement:
    components = tuple(model.components[column] for column in columns)
    return replace(
        model, components=components, values={name: v[columns] for name, v in model.values.items()}
    )
