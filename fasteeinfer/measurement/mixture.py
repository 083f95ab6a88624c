"""Two levels for each component, fitted to its readings with no regard to their order."""

from dataclasses import dataclass, replace

import numpy as np

from fasteeinfer.measurement.sample import ROW_OF, Sample, unless_given
from fasteeinfer.utils.logspace import Floats

MAX_ITERATIONS = 60
TOLERANCE = 0.01  # in the log-likelihood of up to TOLERANCE_ROWS readings, and in proportion for more
TOLERANCE_ROWS = 500
START_SHARES = (0.5, 0.15, 0.85)  # of the readings that start as on
MOST_STEPS = 15  # for an M-step of counts to reach its maximum


@dataclass(frozen=True, eq=False)
class Mixture:
    table: Floats  # of parameters
    log_likelihood: Floats  # [component], but for terms that no parameter changes
    on: Floats  # [component, row]
    tied: frozenset[str]  # the parameters that all components share


def one_level(sample: Sample) -> Mixture:
    """The fit in which off and on read alike, unless the user gave a shift."""
    given = sample.given.copy()
    given[ROW_OF["shift"]] = np.nan_to_num(given[ROW_OF["shift"]])
    on = np.full(sample.readings.shape, 0.5)
    solver = replace(sample, given=given).solver(on, frozenset())
    table = solver.maximise(MOST_STEPS)
    table[ROW_OF["zero_on"]] = unless_given(given[ROW_OF["zero_on"]], table[ROW_OF["zero_off"]])
    return Mixture(table, solver.expect(), on, frozenset())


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
    best = fits.log_likelihood.reshape(-1, size).argmax(axis=0) * size + np.arange(size)
    return Mixture(fits.table[:, best], fits.log_likelihood[best], fits.on[best], frozenset())


def _highest(rates: Floats, shares: tuple[float, ...]) -> Floats:
    """Starts for P(on), [share * component, row]: the highest readings, and never the lowest."""
    ordered = np.sort(rates)
    last = np.maximum((~np.isnan(rates)).sum(axis=1) - 1, 0)
    places = np.ceil(np.outer(1 - np.array(shares), last)).astype(np.intp)
    least = ordered[np.arange(len(rates)), places][..., None]
    return ((rates >= least) & (rates > ordered[:, :1])).reshape(-1, rates.shape[1]).astype(np.float64)


def _mixture(sample: Sample, on: Floats, tied: frozenset[str]) -> Mixture:
    """Expectation-maximisation from a first P(on), which it overwrites."""
    tolerance = TOLERANCE * max(1, on.shape[1] / TOLERANCE_ROWS)
    table, log_likelihood = sample.solver(on, tied).fit_mixture(MAX_ITERATIONS, tolerance)
    return Mixture(table, log_likelihood, on, tied)
