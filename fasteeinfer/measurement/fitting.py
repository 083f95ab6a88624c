"""Estimates for the measurement parameters that a problem leaves out."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import Data
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.measurement.flatness import find_flat, other_signs_of_two_levels
from fasteeinfer.measurement.mixture import MOST_STEPS, best_mixture, one_level, shared_mixture
from fasteeinfer.measurement.outliers import isolated
from fasteeinfer.measurement.sample import ROW_OF, Indices, Mask, Sample
from fasteeinfer.utils.logspace import Floats

MIXTURE_ROWS = 2500  # the first fit reads about this many rows, spread over the data
CENSORED_STEPS = 15  # with a third of the readings censored, the levels have stopped drifting by then
EXPLAINED = 3.5  # an isolated reading within this many sd of a level belongs to it after all
PLAINLY_TWO = 5.0  # the gain over one level at which a group of isolated readings would be a third
STRICT_LEVEL = 0.002  # of the tests for other signs of two levels


@dataclass(frozen=True, eq=False)
class FirstFit:
    """What the readings alone settle. M-steps keep to its choices, so that they cannot split noise."""

    sample: Sample  # less the outliers
    table: Floats  # of parameters
    tied: frozenset[str]
    flat: Mask  # [component]; unmeasured components too
    plainly_two: Mask  # [component]


_latest: WeakKeyDictionary[Data, tuple[tuple[Measurement, bool], FirstFit]] = WeakKeyDictionary()


class TwoLevels(Measurement):
    """A model with a baseline and a shift, which the readings alone can show."""

    def _fit(self, data: Data, on: Floats | None, alike: bool, values: Floats | None = None) -> Measurement:
        """With `values`, the M-step takes those in place of the data's readings."""
        first = _remembered_fit(self, data, alike)
        sample = first.sample
        depth = self.depth
        if values is not None:
            readings = np.where(sample.seen, self.fitted_scale(values).T, np.nan)
            first = replace(first, sample=replace(sample, readings=np.ascontiguousarray(readings)))
        measured = sample.seen.any(axis=1)
        if self.uses_depth and depth is None and data.depth is not None and measured.any():
            depth = float(np.median(sample.depth[sample.seen.any(axis=0)]))
        return replace(
            self.filled_in(sample.named(first.table if on is None else m_step(first, on))),
            flat=tuple(self.components[index] for index in np.flatnonzero(first.flat & measured)),
            depth=depth,
            contamination=self.tail_shares,
        )

    def redrawn(
        self, data: Data, states: NDArray[np.uint8], alike: bool, rng: np.random.Generator
    ) -> Measurement:
        """It fits readings that are drawn from the fit itself, as suits many readings and a flat prior."""
        on = states.astype(np.float64)
        return self._fit(data, on, alike, self._fit(data, on, alike).draw(states, rng, data.depth)[0])

    def doubtful_levels(self, data: Data) -> Mask:
        if self.complete:
            return super().doubtful_levels(data)
        first = _remembered_fit(self, data, False)
        asked = np.isnan(self.values["shift"]) & ~first.flat & ("baseline" not in first.tied)
        return np.asarray(first.flat | (asked & ~_surely_two(first, data, asked)))


def _surely_two(first: FirstFit, data: Data, asked: Mask) -> Mask:
    """[component]: `plainly_two`, or for those `asked`, a strong sign of another kind."""
    sure = first.plainly_two.copy()
    tested = np.flatnonzero(asked & ~first.plainly_two & ~first.flat)
    if tested.size:
        sure[tested] = other_signs_of_two_levels(first.sample, data, tested, STRICT_LEVEL)
    return sure


def _remembered_fit(model: Measurement, data: Data, alike: bool) -> FirstFit:
    owner, first = _latest.get(data, (None, None))
    if owner != (model, alike) or first is None:
        filled = data if data.below is None else _uncensored(model, data, data.below, alike)
        first = _first_fit(Sample.of(model, filled), filled, alike)
        _latest[data] = (model, alike), first
    return first


def _uncensored(model: Measurement, data: Data, below: Mask, alike: bool) -> Data:
    """With a draw in place of each reading that is below a limit, by stochastic EM."""
    rng = np.random.default_rng(0)
    filled = replace(data, values=data.values.copy(), below=None)
    for _ in range(CENSORED_STEPS):
        first = _first_fit(Sample.of(model, filled), filled, alike)
        fitted = model.filled_in(first.sample.named(first.table))
        share = np.mean(fitted.log_odds(filled.readings) > 0, axis=0)
        for _ in range(CENSORED_STEPS):  # a cell keeps its last draw that was low enough
            states = (rng.random(below.shape) < share).astype(np.uint8)
            drawn = fitted.draw(
                states, rng, data.depth if data.depth is None else np.nan_to_num(data.depth, nan=1)
            )[0]
            np.copyto(filled.values, drawn, where=below & (drawn < data.values))
    return filled


def m_step(first: FirstFit, on: Floats) -> Floats:
    """The table of parameters that is best for these probabilities [row, component] of being on."""
    split = np.flatnonzero(~first.flat & first.sample.seen.any(axis=1))
    table = first.table.copy()
    if split.size:
        solver = first.sample.components(split).solver(on.T[split], first.tied, table[:, split])
        table[:, split] = solver.maximise(MOST_STEPS)
    return table


def _first_fit(whole: Sample, data: Data, alike: bool) -> FirstFit:
    """A few readings that agree with each other are a rare level, unless the rest have two levels already."""
    apart = isolated(whole)
    first = _fit_without(apart.strays | apart.groups, whole, data, alike, apart.groups)
    unexplained = apart.groups & ~first.sample.seen
    lasts = (unexplained[:, 1:] & unexplained[:, :-1]).any(axis=1)  # as a state does, and mistakes seldom do
    rare = unexplained & ~_surely_two(first, data, np.asarray(unexplained.any(axis=1) & ~lasts))[:, None]
    if not rare.any():
        return first
    return _fit_without((apart.strays | apart.groups) & ~rare, whole, data, alike, apart.groups)


def _fit_without(outliers: Mask, whole: Sample, data: Data, alike: bool, groups: Mask) -> FirstFit:
    model = whole.model
    screened = whole.without(outliers)
    sample = screened.rows(_spread_rows(screened, groups)) if len(data) > MIXTURE_ROWS else screened
    single = one_level(sample)
    flat = np.isnan(whole.given[ROW_OF["shift"]])
    varies = np.fmin.reduce(whole.readings, axis=1) < np.fmax.reduce(whole.readings, axis=1)
    split = np.flatnonzero((varies | ~flat) & sample.seen.any(axis=1))
    table = single.table.copy()
    tied = frozenset[str]()
    plainly_two = np.zeros_like(flat)
    if split.size:
        part = sample.components(split)
        mixture = shared_mixture(part) if alike else best_mixture(part)
        table[:, split] = mixture.table
        tied = mixture.tied
        gain = mixture.log_likelihood - single.log_likelihood[split]
        plainly_two[split] = gain > (0 if "baseline" in tied else PLAINLY_TWO)
        flat[split] &= False if alike else find_flat(part, mixture, gain, screened, data, split)
    if (rows := np.flatnonzero(outliers.any(axis=0))).size:
        levels = replace(model, values=whole.named(table))
        explained = np.zeros_like(outliers)
        explained[:, rows] = levels.residuals(data.values[rows], whole.depth[rows]).T < EXPLAINED
        screened = whole.without(outliers & ~explained)
        if "baseline" in tied:  # even one reading can show a level that other components prove
            flat[split] &= ~np.asarray((outliers & explained)[split].any(axis=1))
    return FirstFit(screened, np.where(flat, single.table, table), tied, flat, plainly_two)


def _spread_rows(sample: Sample, groups: Mask) -> Indices:
    """Rows that hold about MIXTURE_ROWS readings of each component, and some of each rare level."""
    lot = np.random.default_rng(0).random(sample.seen.shape[1])  # a stride could beat with a cycle
    drawn = sample.seen & (lot < MIXTURE_ROWS / np.maximum(sample.seen.sum(axis=1, keepdims=True), 1))
    drawn |= groups & (lot < 10 / np.maximum(groups.sum(axis=1, keepdims=True), 1))
    return np.union1d(np.flatnonzero(drawn.any(axis=0)), [0])
