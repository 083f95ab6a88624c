"""Estimates for the measurement parameters that a problem leaves out. It starts at `TwoLevels`."""

from dataclasses import replace
from functools import cached_property
from itertools import compress
from statistics import NormalDist
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

import fasteeinfer._levels as _levels
from fasteeinfer.core import Data
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import Bytes, Floats, Indices, Mask

from .base import FEW, MISSING_CODES, Measurement, Values, by_level, unless_given

# Readings and parameters, laid out for the compiled fit.


# A table of parameters is [5, component]. A parameter that a model lacks is 0 there.
ROW_OF = {"baseline": 0, "shift": 1, "sd": 2, "dispersion": 2, "zero_off": 3, "zero_on": 4}


@immutable
class Sample:
    """The readings that a fit sees."""

    model: Measurement
    readings: Floats  # [component, row], on the scale of `Measurement.fitted_scale`; NaN is missing
    depth: Floats  # [row]
    labels: NDArray[np.int8]  # [component, row]; -1 where there is none
    given: Floats  # a table of parameters, NaN where they were left out

    @classmethod
    def of(cls, model: Measurement, data: Data) -> "Sample":
        readings = np.ascontiguousarray(model.fitted_scale(data.values).T)
        depth = np.full(len(data), model.depth or 1.0)
        if data.depth is not None:
            depth = unless_given(data.depth, depth)
        labels = np.full(readings.shape, -1 if data.labels is None else data.labels.T, np.int8)
        given = np.zeros((5, len(readings)))
        given[[ROW_OF[name] for name in model.values]] = list(model.values.values())
        return cls(model, readings, depth, labels, given)

    @cached_property
    def seen(self) -> Mask:
        return ~np.isnan(self.readings)

    @cached_property
    def rates(self) -> Floats:
        """Readings that can be compared from row to row."""
        return self.readings / self.depth if self.model.uses_depth else self.readings

    def rows(self, rows: Indices) -> "Sample":
        return Sample(
            self.model, self.readings.take(rows, 1), self.depth[rows], self.labels.take(rows, 1), self.given
        )

    def components(self, indices: Indices) -> "Sample":
        return Sample(
            self.model, self.readings[indices], self.depth, self.labels[indices], self.given.take(indices, 1)
        )

    def without(self, cells: Mask) -> "Sample":
        return replace(self, readings=np.where(cells, np.nan, self.readings))

    def solver(self, on: Floats, tied: frozenset[str], start: Floats | None = None) -> "_levels.Levels":
        """For probabilities [component, row] of being on, with the parameters in `tied` shared by all."""
        shared = np.zeros(len(self.given), np.uint8)
        shared[[ROW_OF[name] for name in tied]] = 1
        solver = _levels.CountLevels if self.model.uses_depth else _levels.NormalLevels
        return solver(
            self.readings, self.depth, self.labels, np.ascontiguousarray(on), self.given, shared, start
        )

    def named(self, table: Floats) -> Values:
        return {name: table[ROW_OF[name]] for name in self.model.parameter_names}


# Two levels for each component, fitted to its readings with no regard to their order.

TOLERANCE = 0.01  # in the log-likelihood of up to TOLERANCE_ROWS readings, and in proportion for more
TOLERANCE_ROWS = 500
START_SHARES = (0.5, 0.15, 0.85)  # of the readings that start as on


class Mixture(NamedTuple):
    table: Floats  # of parameters
    log_likelihood: Floats  # [component], but for terms that no parameter changes
    on: Floats  # [component, row]
    tied: frozenset[str] = frozenset()  # the parameters that all components share


def one_level(sample: Sample) -> Mixture:
    """The fit in which off and on read alike, unless the user gave a shift."""
    given = sample.given.copy()
    np.nan_to_num(given[ROW_OF["shift"]], copy=False)
    on = np.full(sample.readings.shape, 0.5)
    solver = replace(sample, given=given).solver(on, frozenset())
    table = solver.maximise()
    table[ROW_OF["zero_on"]] = unless_given(given[ROW_OF["zero_on"]], table[ROW_OF["zero_off"]])
    return Mixture(table, solver.expect(), on)


def best_mixture(sample: Sample) -> Mixture:
    """The best by BIC of: nothing shared, everything but the baseline shared, and everything shared.

    A short series may show a rare level in only a few readings; components on one scale pool theirs.
    """
    fits = [_own_levels(sample)]
    size = len(sample.readings)
    left_out = np.isnan(sample.given)
    if size > 1 and (left_out == left_out[:, :1]).all():
        fits.append(shared_mixture(sample))
        free = fits[-1].tied
        if "baseline" in free and len(free) > 1:
            fits.append(_mixture(sample, fits[0].on.copy(), free - {"baseline"}))
    saving = (size - 1) * np.log(max(sample.seen.sum() / size, 2)) / 2  # for each parameter that is shared
    idle = set() if np.isneginf(sample.readings).any() else {"zero_off", "zero_on"}
    return max(fits, key=lambda fit: fit.log_likelihood.sum() + saving * len(fit.tied - idle))


def shared_mixture(sample: Sample) -> Mixture:
    """Components share each parameter that none of them was given."""
    free = frozenset(name for name, given in sample.named(sample.given).items() if np.isnan(given).all())
    start = _highest(sample.rates.reshape(1, -1), (0.5,)).reshape(sample.rates.shape)
    return _mixture(sample, start, free)


def _own_levels(sample: Sample) -> Mixture:
    """Each component's best fit from several starts, which run side by side as further components."""
    size = len(sample.readings)
    copies = sample.components(np.tile(np.arange(size), len(START_SHARES)))
    fits = _mixture(copies, _highest(sample.rates, START_SHARES), frozenset())
    best = fits.log_likelihood.reshape(-1, size).argmax(0) * size + np.arange(size)
    return Mixture(fits.table[:, best], fits.log_likelihood[best], fits.on[best])


def _highest(rates: Floats, shares: tuple[float, ...]) -> Floats:
    """Starts for P(on), [share * component, row]: the highest readings, and never the lowest."""
    ordered = np.sort(rates)
    last = np.maximum((~np.isnan(rates)).sum(1) - 1, 0)
    places = np.ceil(np.outer(1 - np.array(shares), last)).astype(int)
    least = ordered[np.arange(len(rates)), places][..., None]
    return ((rates >= least) & (rates > ordered[:, :1])).reshape(-1, rates.shape[1]).astype(float)


def _mixture(sample: Sample, on: Floats, tied: frozenset[str]) -> Mixture:
    """Expectation-maximisation from a first P(on), which it overwrites."""
    tolerance = TOLERANCE * max(1, on.shape[1] / TOLERANCE_ROWS)
    table, log_likelihood = sample.solver(on, tied).fit_mixture(tolerance)
    return Mixture(table, log_likelihood, on, tied)


# Which components show no sign of two levels.

# Noise alone passes these gains in log-likelihood about one time in ten and one in twenty.
GAIN_OVER_ONE_LEVEL = 2.3
GAIN_OVER_EITHER_LEVEL = 1.35
CLEAR_GAIN = 5.0  # it seldom passes this one
DECISIVE_GAIN = 10.0  # nor does the best of many tries pass this
CLEAR_READING = 3.0  # log-odds; their mean size when normal levels are about 2.5 sd apart
LAG_TEST_LEVEL = 0.02
LAG_TEST_ROWS = 100_000


def find_flat(
    sample: Sample, mixture: Mixture, gain: Floats, whole: Sample, data: Data, components: Indices
) -> Mask:
    """`sample` is drawn from these `components` of `whole`, and `gain` is the mixture's over one level."""
    flat = gain <= GAIN_OVER_ONE_LEVEL
    if flat.any():
        flat[flat] = ~other_signs_of_two_levels(whole, data, components[flat], LAG_TEST_LEVEL)
    if "baseline" not in mixture.tied or not flat.any() or (flat.all() and gain.sum() <= GAIN_OVER_ONE_LEVEL):
        return flat
    # The components share two real levels, so one that is seldom on need not prove them again. It is
    # flat only if they do not suit it, or if they are far enough apart to show that it keeps to one of them.
    log_odds, likelier = sample.solver(np.zeros_like(mixture.on), mixture.tied, mixture.table).log_odds()
    apart = abs(log_odds).sum() > CLEAR_READING * sample.seen.sum()
    at_one = likelier - np.minimum(log_odds.clip(0).sum(1), (-log_odds).clip(0).sum(1))
    return flat & (
        (gain < -CLEAR_GAIN) | (apart & (mixture.log_likelihood - at_one < GAIN_OVER_EITHER_LEVEL))
    )


def other_signs_of_two_levels(sample: Sample, data: Data, components: Indices, level: float) -> Mask:
    """Levels that overlap still show when a reading goes with those before or after it, or with the actions.

    On a log scale, presence and absence are two levels as well.
    """
    rows = np.flatnonzero(sample.seen.any(0))[:LAG_TEST_ROWS]
    ranks = np.array([*map(_centred_ranks, sample.rates.take(rows, 1))])
    actions, counts = np.unique(data.actions[rows], return_counts=True)
    taken = data.actions[rows] == actions[(actions >= 0) & (counts > 4), None]
    taken = taken - taken.mean(1, keepdims=True)
    pairs = np.flatnonzero(np.diff(data.owners[rows]) == 0)
    before = ranks.take(pairs, 1)
    after = ranks.take(pairs + 1, 1)
    leads = _z_scores(before[components], after)
    follows = _z_scores(after[components], np.vstack([before, taken.take(pairs, 1)]))
    others = np.hstack([leads, follows, _z_scores(ranks[components], taken)])
    signs = leads[np.arange(len(components)), components] > NormalDist().inv_cdf(1 - level / 2)
    signs |= others.max(1) > NormalDist().inv_cdf(1 - level / (2 * others.shape[1]))
    readings = sample.readings[components]
    return signs | (np.isneginf(readings).sum(1) > 1) & (np.isfinite(readings).sum(1) > 1)


def _z_scores(left: Floats, right: Floats) -> Floats:
    """How strongly each centred row of one goes with each of the other, in standard errors.

    BLAS would leave its threads spinning, on the cores that the kernels need next.
    """
    products, squares = (np.einsum("ir,jr->ij", left**power, right**power) for power in (1, 2))
    return abs(products) / np.sqrt(np.maximum(squares, 1e-300))


def _centred_ranks(readings: Floats) -> Floats:
    """Ties share a rank, and a missing reading gets 0."""
    order = readings.argsort()[: np.sum(~np.isnan(readings))]
    ordered = readings[order]
    ranks = np.zeros(len(readings))
    ranks[order] = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right") - len(order)
    return ranks


# Readings that stand apart from all the others, and so must not shape the levels.

LEAST_READINGS = 8  # among fewer, none stands apart
WIDE_GAP = 0.3  # as a share of the other readings' range; more in a short series


def isolated(sample: Sample) -> tuple[Mask, Mask]:
    """The strays and the groups [component, row] among the readings beyond a wide gap.

    A stray is alone, or a code for "missing". A group is a rare level, or the same mistake made again.
    Both are found from the order of the readings, since a fitted level would be drawn to them.
    """
    scaled = sample.model.even_scale(sample.readings, sample.depth)
    scaled = np.where(np.isfinite(scaled) & (sample.model.tail_shares > 0)[:, None], scaled, np.nan)
    strays = _missing_codes(scaled)
    groups = np.zeros_like(strays)
    scaled[strays] = np.nan
    ordered = np.sort(scaled)
    count = (~np.isnan(scaled)).sum(1)[:, None]
    few = np.ceil(FEW * count).clip(2).astype(int)
    inwards = np.arange(few.max() + 1)
    each = np.arange(len(scaled))[:, None]
    lowest = ordered[each, inwards.clip(0, ordered.shape[1] - 1)]
    highest = ordered[each, np.maximum(count - 1 - inwards, 0)]
    least_gap = np.maximum(WIDE_GAP, 3 / np.sqrt(count + 1))
    for sign, ends, others in ((1, highest, lowest), (-1, -lowest, -highest)):
        gaps = ends[:, :-1] - ends[:, 1:]
        wide = gaps > least_gap * (ends[:, 1:] - others[each, few])
        wide &= (inwards[:-1] < few) & (count >= LEAST_READINGS)
        for component in np.flatnonzero(wide.any(1)):
            last = np.flatnonzero(wide[component])[-1]
            end = ends[component]
            readings = sign * scaled[component]
            first = int(last > 1 and wide[component, 0])  # a stray may lie beyond a group
            together = last > 1 or (last == 1 and gaps[component, 0] < gaps[component, 1])
            (groups if together else strays)[component] |= readings >= end[last]
            strays[component] |= readings > end[first]
    groups &= sample.labels < 0  # a known state vouches for a rare level, but not for a stray's value
    return strays, groups & ~strays


def _missing_codes(scaled: Floats) -> Mask:
    """Every -999, or the like, that lies far below the other readings, however many there are."""
    codes = np.zeros(scaled.shape, bool)
    for component, readings in enumerate(scaled):
        if (lowest := np.fmin.reduce(readings)) in MISSING_CODES:
            others = readings[readings > lowest]
            if others.size and others.min() - lowest > WIDE_GAP * np.ptp(others):
                codes[component] = readings == lowest
    return codes


# Estimates for the measurement parameters that a problem leaves out.

MIXTURE_ROWS = 2500  # the first fit reads about this many rows, spread over the data
EM_STEPS = 15  # even with a third of the readings censored, the levels have stopped drifting by then
EXPLAINED = 3.5  # an isolated reading within this many sd of a level belongs to it after all
STRICT_LEVEL = 0.002  # of the tests for other signs of two levels


class FirstFit(NamedTuple):
    """What the readings alone settle. M-steps keep to its choices, so that they cannot split noise."""

    sample: Sample  # less the outliers
    table: Floats  # of parameters
    tied: frozenset[str]
    flat: Mask  # [component]; unmeasured components too
    plainly_two: Mask  # [component]


_latest: WeakKeyDictionary[Data, tuple[tuple[Measurement, bool], FirstFit]] = WeakKeyDictionary()


class TwoLevels(Measurement):
    """A model with a baseline and a shift, which the readings alone can show."""

    @cached_property
    def _levels(self) -> Floats:
        return by_level(self.values["baseline"], self.values["baseline"] + self.values["shift"])

    def _fit(self, data: Data, on: Floats | None, alike: bool, values: Floats | None = None) -> Measurement:
        """With `values`, the M-step takes those in place of the data's readings."""
        first = _remembered_fit(self, data, alike)
        sample = first.sample
        depth = self.depth
        if values is not None:
            readings = np.where(sample.seen, self.fitted_scale(values).T, np.nan)
            first = first._replace(sample=replace(sample, readings=np.ascontiguousarray(readings)))
        measured = sample.seen.any(1)
        if self.uses_depth and depth is None and data.depth is not None and measured.any():
            depth = float(np.median(sample.depth[sample.seen.any(0)]))
        return replace(
            self.filled_in(sample.named(first.table if on is None else m_step(first, on))),
            flat=tuple(compress(self.components, first.flat & measured)),
            depth=depth,
            contamination=self.tail_shares,
        )

    def redrawn(self, data: Data, states: Bytes, alike: bool, rng: np.random.Generator) -> Measurement:
        """By refitting readings that are drawn from the fit. For normal ones that is the exact posterior."""
        on = states.astype(float)

        def refit(model: Measurement) -> Measurement:
            return self._fit(data, on, alike, model.draw(states, rng, data.depth)[0])

        fitted = self._fit(data, on, alike)
        if "sd" not in self.values:
            return refit(fitted)
        # The estimate is to the true sd as a refit is to the estimate.
        sd = fitted.values["sd"] ** 2 / refit(fitted).values["sd"]
        drawn = refit(replace(fitted, values={**fitted.values, "sd": sd}))
        return replace(drawn, values={**drawn.values, "sd": sd})

    def doubtful_levels(self, data: Data) -> Mask:
        if self.complete:
            return super().doubtful_levels(data)
        first = _remembered_fit(self, data, False)
        asked = np.isnan(self.values["shift"]) & ~first.flat & ("baseline" not in first.tied)
        return first.flat | (asked & ~_surely_two(first, data, asked))


def _surely_two(first: FirstFit, data: Data, asked: Mask) -> Mask:
    """[component]: `plainly_two`, or for those `asked`, a strong sign of another kind."""
    sure = first.plainly_two.copy()
    tested = np.flatnonzero(asked & ~sure & ~first.flat)
    if tested.size:
        sure[tested] = other_signs_of_two_levels(first.sample, data, tested, STRICT_LEVEL)
    return sure


def _remembered_fit(model: Measurement, data: Data, alike: bool) -> FirstFit:
    owner, first = _latest.get(data, (None, None))
    if owner != (model, alike) or first is None:
        filled = data if data.below is None else _uncensored(model, data, data.below, alike)
        first = _first_fit(model, filled, alike)
        _latest[data] = (model, alike), first
    return first


def _uncensored(model: Measurement, data: Data, below: Mask, alike: bool) -> Data:
    """With a draw in place of each reading that is below a limit, by stochastic EM."""
    rng = np.random.default_rng(0)
    filled = replace(data, values=data.values.copy(), below=None)
    for _ in range(EM_STEPS):
        first = _first_fit(model, filled, alike)
        fitted = model.filled_in(first.sample.named(first.table))
        share = np.mean(fitted.log_odds(filled.readings) > 0, 0)
        for _ in range(EM_STEPS):  # a cell keeps its last draw that was low enough
            states = rng.random(below.shape) < share
            drawn = fitted.draw(
                states, rng, None if data.depth is None else np.nan_to_num(data.depth, nan=1)
            )[0]
            np.copyto(filled.values, drawn, where=below & (drawn < data.values))
    return filled


def m_step(first: FirstFit, on: Floats) -> Floats:
    """The table of parameters that is best for these probabilities [row, component] of being on."""
    split = np.flatnonzero(~first.flat & first.sample.seen.any(1))
    table = first.table.copy()
    if split.size:
        solver = first.sample.components(split).solver(on.T[split], first.tied, table[:, split])
        table[:, split] = solver.maximise()
    return table


def _first_fit(model: Measurement, data: Data, alike: bool) -> FirstFit:
    """A few readings that agree with each other are a rare level, unless the rest have two levels already."""
    whole = Sample.of(model, data)
    strays, groups = isolated(whole)
    first = _fit_without(strays | groups, whole, data, alike, groups)
    unexplained = groups & ~first.sample.seen
    lasts = (unexplained[:, 1:] & unexplained[:, :-1]).any(1)  # as a state does, and mistakes seldom do
    rare = unexplained & ~_surely_two(first, data, np.logical_and(unexplained.any(1), ~lasts))[:, None]
    if not rare.any():
        return first
    return _fit_without((strays | groups) & ~rare, whole, data, alike, groups)


def _fit_without(outliers: Mask, whole: Sample, data: Data, alike: bool, groups: Mask) -> FirstFit:
    screened = whole.without(outliers)
    sample = screened.rows(_spread_rows(screened, groups)) if len(data) > MIXTURE_ROWS else screened
    single = one_level(sample)
    flat = np.isnan(whole.given[ROW_OF["shift"]])
    varies = np.fmin.reduce(whole.readings, 1) < np.fmax.reduce(whole.readings, 1)
    split = np.flatnonzero((varies | ~flat) & sample.seen.any(1))
    table = single.table.copy()
    tied = frozenset[str]()
    plainly_two = np.zeros_like(flat)
    if split.size:
        part = sample.components(split)
        mixture = shared_mixture(part) if alike else best_mixture(part)
        table[:, split] = mixture.table
        tied = mixture.tied
        gain = mixture.log_likelihood - single.log_likelihood[split]
        plainly_two[split] = gain > (0 if "baseline" in tied else CLEAR_GAIN)
        flat[split] &= False if alike else find_flat(part, mixture, gain, screened, data, split)
    if (rows := np.flatnonzero(outliers.any(0))).size:
        levels = replace(whole.model, values=whole.named(table))
        explained = np.zeros_like(outliers)
        explained[:, rows] = levels.residuals(data.values[rows], whole.depth[rows]).T < EXPLAINED
        screened = whole.without(outliers & ~explained)
        if "baseline" in tied:  # even one reading can show a level that other components prove
            flat[split] &= ~(outliers & explained)[split].any(1)
    return FirstFit(screened, np.where(flat, single.table, table), tied, flat, plainly_two)


def _spread_rows(sample: Sample, groups: Mask) -> Indices:
    """Rows that hold about MIXTURE_ROWS readings of each component, and some of each rare level."""
    lot = np.random.default_rng(0).random(sample.seen.shape[1])  # a stride could beat with a cycle
    drawn = sample.seen & (lot < MIXTURE_ROWS / sample.seen.sum(1, keepdims=True).clip(1))
    drawn |= groups & (lot < 10 / groups.sum(1, keepdims=True).clip(1))
    return np.union1d(np.flatnonzero(drawn.any(0)), [0])
