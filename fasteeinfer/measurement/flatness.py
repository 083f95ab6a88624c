"""Which components show no sign of two levels."""

from statistics import NormalDist

import numpy as np

from fasteeinfer.core.data import Data
from fasteeinfer.measurement.mixture import Mixture
from fasteeinfer.measurement.sample import Indices, Mask, Sample
from fasteeinfer.utils.logspace import Floats

# Noise alone passes these gains in log-likelihood about one time in ten and one in twenty.
GAIN_OVER_ONE_LEVEL = 2.3
GAIN_OVER_EITHER_LEVEL = 1.35
MISFIT = 5.0  # a level of its own suits a component this much better than the shared ones
WELL_APART = 3.0  # the mean size of a reading's log-odds when normal levels are about 2.5 sd apart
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
    apart = np.abs(log_odds).sum() > WELL_APART * sample.seen.sum()
    at_one = likelier - np.minimum(np.maximum(log_odds, 0).sum(axis=1), np.maximum(-log_odds, 0).sum(axis=1))
    return flat & ((gain < -MISFIT) | (apart & (mixture.log_likelihood - at_one < GAIN_OVER_EITHER_LEVEL)))


def other_signs_of_two_levels(sample: Sample, data: Data, components: Indices, level: float) -> Mask:
    """Levels that overlap still show when a reading goes with those before or after it, or with the actions.

    On a log scale, presence and absence are two levels as well.
    """
    rows = np.flatnonzero(sample.seen.any(axis=0))[:LAG_TEST_ROWS]
    ranks = np.array([_centred_ranks(rates) for rates in sample.rates.take(rows, 1)])
    actions, counts = np.unique(data.actions[rows], return_counts=True)
    taken = data.actions[rows] == actions[(actions >= 0) & (counts > 4), None]
    taken = taken - taken.mean(axis=1, keepdims=True)
    pairs = np.flatnonzero(np.diff(np.searchsorted(data.starts, rows, side="right")) == 0)
    before = ranks.take(pairs, 1)
    after = ranks.take(pairs + 1, 1)
    leads = _z_scores(before[components], after)
    follows = _z_scores(after[components], np.vstack([before, taken.take(pairs, 1)]))
    others = np.hstack([leads, follows, _z_scores(ranks[components], taken)])
    signs = leads[np.arange(len(components)), components] > NormalDist().inv_cdf(1 - level / 2)
    signs |= others.max(axis=1) > NormalDist().inv_cdf(1 - level / (2 * others.shape[1]))
    readings = sample.readings[components]
    return np.asarray(
        signs | (np.isneginf(readings).sum(axis=1) > 1) & (np.isfinite(readings).sum(axis=1) > 1)
    )


def _z_scores(left: Floats, right: Floats) -> Floats:
    """How strongly each centred row of one goes with each of the other, in standard errors."""
    return np.abs(left @ right.T) / np.sqrt(np.maximum(left**2 @ (right**2).T, 1e-300))


def _centred_ranks(readings: Floats) -> Floats:
    """Ties share a rank, and a missing reading gets 0."""
    order = np.argsort(readings)[: np.count_nonzero(~np.isnan(readings))]
    ordered = readings[order]
    ranks = np.zeros(len(readings))
    ranks[order] = ordered.searchsorted(ordered, "left") + ordered.searchsorted(ordered, "right") - len(order)
    return ranks
