"""Weighted candidates that stand for a whole posterior.

Its leading models alone will not do: where it is wide they hold little of it, and agree too well.
"""

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import Posterior, Settings, guarded_posterior
from fasteeinfer.utils import Floats, Indices, descending, shares

NEGLIGIBLE = 1e-6  # of the posterior, in all


def thinned(count: int, most: int) -> Indices:
    """The indices of at most so many evenly spaced draws, from the first to the last."""
    return np.linspace(0, count - 1, min(most, count), dtype=int)


def resample(weights: Floats, most: int, rng: Generator) -> tuple[Indices, Floats]:
    """At most so many indices, with weights whose expectations are these (Fearnhead and Clifford, 2003).

    The heavy ones keep their own weights, so a few models are kept exactly. The rest are drawn.
    """
    live = np.flatnonzero(weights >= NEGLIGIBLE * weights.sum() / len(weights))
    weights = weights[live] / weights[live].sum()
    if len(live) <= most:
        return live, weights
    heaviest = np.sort(np.partition(weights, -most)[-most:])[::-1]
    levels = (1 - heaviest.cumsum() + heaviest) / np.arange(most, 0, -1)
    level = levels[np.argmax(heaviest <= levels)]
    capped = np.minimum(weights, level).cumsum()
    chosen = np.unique(capped.searchsorted((np.arange(most) + rng.random()) * capped[-1] / most))
    kept = np.maximum(weights[chosen], level)
    return live[chosen], kept / kept.sum()


def posterior_sample(result: Posterior, most: int, rng: Generator) -> tuple[Settings, Floats]:
    """The heaviest first. Where the classes were listed, one candidate stands for its class."""
    draws = result.summary.draws
    if "settings" in draws:
        settings, counts = np.unique(draws["settings"], axis=0, return_counts=True)
        chosen, weights = resample(counts.astype(float), most, rng)
        settings = settings[chosen]
    else:
        classes, weights = _classes(result)
        chosen, weights = resample(weights, most, rng)
        settings = result.problem.space.settings_of(classes[chosen])
    order = descending(weights.round(12))
    return np.ascontiguousarray(settings[order], np.int32), weights[order]


def _classes(result: Posterior) -> tuple[Indices, Floats]:
    """Of an exhaustive search, with their weights."""
    problem = result.problem
    space = problem.space
    summary = result.summary
    if result.scores is not None:
        posterior = guarded_posterior(problem, result.job.method, result.scores)
        return space.classes, np.asarray(np.bincount(space.class_of_each(), posterior, space.size), float)
    if "classes" in summary.draws:
        return summary.draws["classes"], shares(summary.draws["log_weights"])[0]
    ranked = summary.by_posterior  # all that a screened search keeps
    classes, firsts = np.unique(space.classes_of(ranked.settings), return_index=True)
    per_prior = ranked.log_posterior[firsts] - problem.log_prior(ranked.settings[firsts])
    return classes, shares(per_prior + space.log_mass_of(classes))[0]
