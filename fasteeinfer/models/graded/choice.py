"""Whether the readings are predicted better by continuous levels than by two states.

Whatever its rules and timing, a Boolean network makes a reading and the next a mixture over four pairs of
states, with independent noise. So no network need be fitted to decide. Two levels must predict each component
better than a regression on its last reading does, and what they leave unexplained must predict nothing.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fasteeinfer.core import Data
from fasteeinfer.measurement.base import Measurement
from fasteeinfer.utils import Floats, Int32s, Mask

from .scale import column_means, stray_cells, varies

MOST_CELLS = 20_000
STEPS = 20  # of EM
OVERFIT = 1.5  # the log-likelihood that a component's three extra parameters gain by chance
DEGREES = 3, 100  # of freedom, of a regression's errors
LEAST_SPLIT = 2 / 3  # of the components of snapshots: the share that must show two levels
RARE_LEVEL = 0.2  # of the snapshots: so few may be the responses to a knock-out or two
CLEAR = 0.75  # the probability of a state, for a reading's distance from its level to be known
# Each sign of gradual change must be significant, and larger than levels that are not quite normal give.
STANDARD_ERRORS = 2.0
LEAST_CORRELATION = 0.08  # of a component's residuals with its next
LEAST_EXPLAINED = 0.02  # of their variance, by the other components'
LEAST_SHARED = 0.25  # a correlation among all the components


class _TwoLevels(NamedTuple):
    log_likelihood: Floats  # [component]: of the later readings, given the earlier
    products: Floats  # [row, component]: the expected product of their standardised residuals
    residuals: Floats  # [earlier or later, row, component]: their expectations, which tell of the state too
    noise: Floats  # the same, but 0 unless the state is clear, so that they tell of nothing


def reason_for_levels(observation: Measurement, data: Data) -> str | None:
    """Why the data call for a graded network; None if they do not."""
    data, _ = data.stretches(max(200, MOST_CELLS // len(data.columns)))
    values = np.where(stray_cells(observation, data), np.nan, data.values)
    is_read = ~np.isnan(values) & (varies(values))
    samples = np.flatnonzero(is_read.any(1))
    follows = np.diff(data.owners[samples]) == 0
    rows = np.array([samples[:-1][follows], samples[1:][follows]])  # [earlier or later, pair]
    are_snapshots = not follows.any()
    if are_snapshots:  # each is paired with one that says nothing of it
        rows = np.array([np.random.default_rng(0).permutation(samples), samples])
    seen = is_read[rows].all(0)
    if not seen.any():
        return None

    fits = []
    regressions = []
    for levels, log_slopes in _scales(observation, data, values):
        pairs = np.where(seen, levels[rows], 0)
        jacobian = log_slopes[rows[1]].sum(0, where=seen)
        fit = _two_levels(pairs, seen)
        fits.append((fit.log_likelihood + jacobian, pairs, fit))
        regressions += [_regression(pairs, seen, degrees) + jacobian for degrees in DEGREES]
    log_likelihood, pairs, fit = max(fits, key=lambda each: each[0].sum())
    gains = (log_likelihood - max(regressions, key=np.sum))[seen.any(0)]
    if are_snapshots:
        # What a knock-out moves lies apart in either kind, so a few such components will not do.
        split = gains > math.log(len(samples))  # Schwarz's criterion
        high = (pairs[1] > (pairs[1].min(0) + pairs[1].max(0)) / 2).sum(0, where=seen) / np.maximum(
            seen.sum(0), 1
        )
        split &= (np.minimum(high, 1 - high) > RARE_LEVEL)[seen.any(0)]
        if split.mean() < LEAST_SPLIT or _explain_each_other(fit.noise[1], fit.residuals[1]):
            return "the snapshots' readings do not fall into two levels"
        return None
    if observation.name != "gaussian":  # absence may be a state, beside a level that moves
        seen &= (values[rows] > 0).all(0)
        fit = _two_levels(np.nan_to_num(_standard(np.where(seen, pairs, np.nan))[0]), seen)
    if _move_together(pairs, data.actions[rows[0]]):
        return "a hidden common cause predicts the readings better than independent noise does"
    if (
        gains.mean() < OVERFIT
        or _persist(fit.products, seen)
        or _explain_each_other(fit.noise[0], fit.residuals[1])
    ):
        return "gradual change predicts the readings better than two levels do"
    return None


def _scales(observation: Measurement, data: Data, values: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Standard levels on each scale that the readings allow, and the log of their slope in the readings."""
    if observation.name != "gaussian":
        least = np.fmin.reduce(np.where(values > 0, values, np.nan))
        values = np.maximum(values, least / 2)
        if observation.uses_depth and data.depth is not None:
            values = values / data.depth[:, None]
    else:
        levels, log_unit = _standard(values)
        yield levels, np.broadcast_to(-log_unit, values.shape)
    if not (values <= 0).any():
        levels, log_unit = _standard(np.log(values))
        yield levels, -np.log(values) - log_unit


def _standard(values: Floats) -> tuple[Floats, Floats]:
    """Of values [..., component]; and the log of each component's unit."""
    rows = values.reshape(-1, values.shape[-1])
    mean = column_means(rows)
    unit = np.sqrt(column_means((rows - mean) ** 2)) + 1e-150
    return (values - mean) / unit, np.log(unit)


def _regression(pairs: Floats, seen: Mask, degrees: float) -> Floats:
    """[component]: the log-likelihood of the later readings, as a line in the earlier with Student's errors.

    As in `_two_levels`, it leaves out the normal density's constant.
    """
    count = seen.sum(0)
    weights = 1.0 * seen
    for _ in range(STEPS // 2):
        earlier, later = pairs - (weights * pairs).sum(1, keepdims=True) / (weights.sum(0) + 1e-9)
        slope = (weights * earlier * later).sum(0) / ((weights * earlier**2).sum(0) + 1e-9)
        squares = (later - slope * earlier) ** 2
        variance = (weights * squares).sum(0) / np.maximum(count, 1) + 1e-4
        weights = seen * (degrees + 1) / (degrees + squares / variance)
    constant = (
        math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2) - 0.5 * np.log(degrees * variance / 2)
    )
    return count * constant - (degrees + 1) / 2 * np.log1p(squares / variance / degrees).sum(0, where=seen)


def _two_levels(pairs: Floats, seen: Mask) -> _TwoLevels:
    """Of `pairs` [earlier or later, row, component], by EM. Within it, a second axis is the state."""
    readings = pairs[:, None]
    mean = 0.6 * np.array([pairs.min((0, 1)), pairs.max((0, 1))])[:, None]  # one level may be rare
    variance = np.array(0.4)
    shares = np.full((2, 2, 1, 1), 0.25)  # [earlier state, later state]
    for _ in range(STEPS):
        residuals = (readings - mean) / np.sqrt(variance)
        earlier, later = np.exp(-0.5 * residuals**2) / np.sqrt(variance) + 1e-12
        joint = shares * earlier[:, None] * later
        conditional = joint.sum((0, 1)) / (shares.sum(1) * earlier).sum(0)
        joint *= seen / joint.sum((0, 1))
        shares = (joint.sum(2, keepdims=True) + 0.1) / (seen.sum(0) + 0.4)
        weights = np.array([joint.sum(1), joint.sum(0)])
        totals = weights.sum((0, 2)) + 1e-9
        mean = ((weights * readings).sum((0, 2)) / totals)[:, None]
        squares = (weights * (readings - mean) ** 2).sum((0, 2))
        variance = squares.sum(0) / totals.sum(0) + 1e-4
    products = (joint * residuals[0][:, None] * residuals[1]).sum((0, 1))
    clear = weights > CLEAR
    offsets = (clear * residuals).sum(2, keepdims=True) / np.maximum(clear.sum(2, keepdims=True), 1)
    noise = (clear * (residuals - offsets)).sum(1)
    return _TwoLevels(np.log(conditional).sum(0, where=seen), products, (weights * residuals).sum(1), noise)


def _persist(products: Floats, seen: Mask) -> bool:
    by_row = products.sum(1)  # since components can share their noise
    return bool(
        by_row.sum() > max(STANDARD_ERRORS * np.sqrt(by_row @ by_row), LEAST_CORRELATION * seen.sum())
    )


def _explain_each_other(sources: Floats, targets: Floats) -> bool:
    """Whether residuals [row, component] are correlated with those of other components."""
    variances = (sources**2).T @ targets**2
    compared = (variances > 1e-6) & ~np.eye(len(variances), dtype=bool)
    excess = (sources.T @ targets)[compared] ** 2 / variances[compared] - 1  # each is chi-squared, less 1
    significant = excess.sum() > 2 * STANDARD_ERRORS * np.sqrt(2 * excess.size)  # its tail is long
    return bool(significant and excess.sum() > LEAST_EXPLAINED * np.count_nonzero(targets))


def _move_together(pairs: Floats, actions: Int32s) -> bool:
    """Whether every component shares in the changes that the row before does not foretell."""
    earlier, later = pairs[..., pairs.any((0, 1))]
    before = np.hstack([earlier, actions[:, None] == np.unique(actions)])
    spare = len(before) - before.shape[1]
    if later.shape[1] < 3 or spare < 10:
        return False
    errors = later - before @ np.linalg.lstsq(before, later)[0]
    errors /= np.linalg.norm(errors, axis=0) + 1e-12
    signs = np.sign(np.linalg.eigh(errors.T @ errors)[1][:, -1])
    aligned = (errors * signs).T @ (errors * signs)
    weakest = (aligned.sum(0).min() - 1) / (len(signs) - 1)  # a component's mean correlation with the others
    return bool(weakest > max(LEAST_SHARED, STANDARD_ERRORS / np.sqrt(spare)))
