"""Estimates for the measurement parameters that a problem leaves out."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.data import Data
from fasteeinfer.measurement.base import Floats, Measurement, Values
from fasteeinfer.measurement.binary import TYPICAL_ERROR, Bernoulli
from fasteeinfer.measurement.updates import Sample, unless_given

MIXTURE_ROWS = 5000  # the first fit reads at most this many rows, spread over the data
MAX_ITERATIONS = 60
TOLERANCE = 0.01  # in the log-likelihood
START_SHARES = (0.5, 0.15, 0.85)  # of the readings that start as on
# Two levels must gain this much log-likelihood over one, or the component is flat. Noise alone gains less
# about nine times in ten; less is asked where the levels come from all the components together.
GAIN_ALONE, GAIN_SHARED = 2.3, 0.7
LAG_TEST_LEVEL = 0.02
EVERYTHING = slice(None)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Two levels for each component, fitted with no regard to the order of the rows."""

    values: Values
    log_likelihood: Floats  # [component]
    tied: frozenset[str]  # the parameters that all components share


@dataclass(frozen=True, eq=False)
class FirstFit:
    """What the readings alone settle. M-steps keep to its choices, so that they cannot split noise."""

    values: Values
    tied: frozenset[str]
    flat: NDArray[np.bool_]  # [component]; unmeasured components too


_latest: WeakKeyDictionary[Data, tuple[Measurement, FirstFit]] = WeakKeyDictionary()


def fit(model: Measurement, data: Data, on: Floats | None) -> Measurement:
    """See `Measurement.fit`."""
    default_depth = np.full(len(data), model.depth or 1.0)
    depth = default_depth if data.depth is None else unless_given(data.depth, default_depth)
    sample = Sample(data.values, depth, data.labels)
    owner, first = _latest.get(data, (None, None))
    if owner is not model or first is None:
        first = _first_fit(model, sample, data.starts)
        _latest[data] = model, first
    values = first.values if on is None else _m_step(model, sample, np.clip(on, 0, 1), first)
    measured = sample.seen.any(axis=0)
    depth_of_model = model.depth
    if model.uses_depth and depth_of_model is None and data.depth is not None and measured.any():
        depth_of_model = float(np.median(depth[sample.seen.any(axis=1)]))
    return replace(
        model,
        values=values,
        estimated={name: np.isnan(given) | model.estimated[name] for name, given in model.values.items()},
        flat=tuple(model.components[index] for index in np.flatnonzero(first.flat & measured)),
        depth=depth_of_model,
    )


def _m_step(model: Measurement, sample: Sample, on: Floats, first: FirstFit) -> Values:
    split = np.flatnonzero(~first.flat & sample.seen.any(axis=0))
    if not split.size:
        return first.values
    part, sample, on = _part(model, split), sample.take(EVERYTHING, split), on[:, split]
    values: Values = {name: column[split] for name, column in first.values.items()}
    for _ in range(model.updates_per_step):
        values = part.update(sample, on, first.tied, values)
    return _merged(first.values, split, values)


def _first_fit(model: Measurement, whole: Sample, starts: NDArray[np.int64]) -> FirstFit:
    size = len(model.components)
    if isinstance(model, Bernoulli):  # 0 and 1 are the two levels, and only the network can tell error rates
        return FirstFit(
            model.with_rates(np.full((2, size), TYPICAL_ERROR)), frozenset(), np.zeros(size, bool)
        )
    sample = whole.take(_spread_rows(whole), EVERYTHING)
    single = _one_level(model, sample)
    may_be_flat = np.isnan(model.values["shift"])
    highest = np.where(sample.seen, sample.values, -np.inf).max(axis=0)
    varies = (sample.values < highest).any(axis=0)
    split = np.flatnonzero(varies | (~may_be_flat & sample.seen.any(axis=0)))
    flat = may_be_flat.copy()
    if not split.size:
        return FirstFit(single.values, frozenset(), flat)
    mixture = _best_mixture(_part(model, split), sample.take(EVERYTHING, split))
    gain = mixture.log_likelihood - single.log_likelihood[split]
    flat[split] &= gain < (GAIN_SHARED if "baseline" in mixture.tied else GAIN_ALONE)
    if flat[split].any():
        flat &= ~_other_signs_of_two_levels(model, whole, starts)
    kept = ~flat[split]
    values = _merged(single.values, split[kept], {name: v[kept] for name, v in mixture.values.items()})
    return FirstFit(values, mixture.tied, flat)


def _spread_rows(sample: Sample) -> NDArray[np.intp]:
    """Rows that hold about MIXTURE_ROWS readings of each component, or all that it has."""
    if len(sample.values) <= MIXTURE_ROWS:
        return np.arange(len(sample.values))
    share = MIXTURE_ROWS / np.maximum(sample.seen.sum(axis=0), 1)
    lot = np.random.default_rng(0).random((len(sample.values), 1))  # a stride could beat with a cycle
    return np.union1d(np.flatnonzero((sample.seen & (lot < share)).any(axis=1)), [0])


def _one_level(model: Measurement, sample: Sample) -> Mixture:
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


def _best_mixture(model: Measurement, sample: Sample) -> Mixture:
    """The best by BIC of: nothing shared, everything but the baseline shared, and everything shared.

    A short series may show a rare level in only a few readings. Components on one scale lend each other theirs.
    """
    rates = _rates(model, sample)
    starts = [_highest(rates, share) for share in START_SHARES]
    fits = [_own_levels(model, sample, starts)]
    left_out = {name: np.isnan(given) for name, given in model.values.items()}
    size = len(model.components)
    if size > 1 and all(mask.all() or not mask.any() for mask in left_out.values()):
        free = frozenset(name for name, mask in left_out.items() if mask.all())
        together = _highest(rates.reshape(-1, 1), 0.5).reshape(rates.shape)
        fits.append(_mixture(model, sample, together, free))
        if "baseline" in free and len(free) > 1:
            on = _e_step(model, fits[0].values, sample, np.full(size, 0.5))[0]
            fits.append(_mixture(model, sample, on, free - {"baseline"}))
    saving = (size - 1) * np.log(max(sample.seen.sum() / size, 2)) / 2  # for each parameter that is shared
    counted = set(model.values) if (sample.values == 0).any() else set(model.values) - {"zero_off", "zero_on"}
    return max(fits, key=lambda fit: fit.log_likelihood.sum() + saving * len(fit.tied & counted))


def _own_levels(model: Measurement, sample: Sample, starts: list[Floats]) -> Mixture:
    """Each component's best fit from several starts, which run side by side as further columns."""
    size = len(model.components)
    copies = np.tile(np.arange(size), len(starts))
    fits = _mixture(_part(model, copies), sample.take(EVERYTHING, copies), np.hstack(starts), frozenset())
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


def _other_signs_of_two_levels(
    model: Measurement, sample: Sample, starts: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Levels that overlap still show in time: a reading goes with one in the sample before or after.

    On a log scale, presence and absence are two levels as well.
    """
    rows = np.flatnonzero(sample.seen.any(axis=1))[: 20 * MIXTURE_ROWS]
    ranks = np.apply_along_axis(_centred_ranks, 0, _rates(model, sample)[rows])
    follows = np.diff(np.searchsorted(starts, rows, side="right")) == 0
    before, after = ranks[:-1][follows], ranks[1:][follows]
    score = np.abs(before.T @ after) / np.sqrt(np.maximum((before**2).T @ after**2, 1e-300))
    own = score.diagonal() > NormalDist().inv_cdf(1 - LAG_TEST_LEVEL / 2)
    linked = score > NormalDist().inv_cdf(1 - LAG_TEST_LEVEL / (4 * len(score)))
    signs = own | linked.any(axis=0) | linked.any(axis=1)
    if "zero_on" in model.values:
        signs |= ((sample.values == 0).sum(axis=0) > 1) & ((sample.values > 0).sum(axis=0) > 1)
    return signs


def _centred_ranks(readings: Floats) -> Floats:
    """Ties share a rank, and a missing reading gets 0."""
    ordered = np.sort(readings[~np.isnan(readings)])
    ranks = np.searchsorted(ordered, readings, "left") + np.searchsorted(ordered, readings, "right")
    return np.where(np.isnan(readings), 0.0, ranks - len(ordered))


def _rates(model: Measurement, sample: Sample) -> Floats:
    return sample.values / sample.depth[:, None] if model.uses_depth else sample.values


def _part(model: Measurement, columns: NDArray[np.intp]) -> Measurement:
    components = tuple(model.components[column] for column in columns)
    return replace(
        model, components=components, values={name: v[columns] for name, v in model.values.items()}
    )


def _merged(values: Values, columns: NDArray[np.intp], changes: Values) -> Values:
    merged = {name: column.copy() for name, column in values.items()}
    for name, column in changes.items():
        merged[name][columns] = column
    return merged
