"""What a posterior does not show: data that hold nothing, and answers at the end of their grid."""

import math
from collections.abc import Iterator
from numbers import Real

import numpy as np

from fasteeinfer.core.data import Readings
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.unknowns import Unknown
from fasteeinfer.utils.formatting import printable
from fasteeinfer.utils.logspace import Floats

LEVEL = 0.01  # candidates whose log-likelihoods differ by less are not told apart
PILED_UP = 3.0  # the likelihood at a grid's end, over that at its median value
NATURAL_ENDS = {"noise": (0, 0.5), "inertia": (0,), "substeps": (1,), "model": (0,)}  # of numeric kinds


def holds_nothing(result: Posterior) -> str | None:
    """If the data cannot move any unknown, a sentence that says so, and why."""
    if not result.problem.unknowns:
        return None
    scores = result.summary.by_likelihood.log_likelihood
    is_certain = result.search == "exhaustive" and not math.isnan(result.log_evidence)
    if is_certain and scores[0] - result.log_evidence > LEVEL:  # the greatest, against the prior's mean
        return None
    if not is_certain and len(scores) and np.ptp(scores) > LEVEL:
        return None
    if (cause := _cause(result)) is None and not is_certain:
        return None
    return (
        "These data hold nothing about the unknowns, so the probabilities are only the prior: "
        f"{cause or 'every candidate explains them equally well'}."
    )


def _cause(result: Posterior) -> str | None:
    problem, data = result.problem, result.data
    seen = ~np.isnan(data.values)
    known = np.zeros_like(seen) if data.labels is None else data.labels >= 0
    telling = known | seen
    if problem.by_component:
        telling &= known | (problem.log_odds(Readings(data.values, data.depth)) != 0)
    later = np.roll(data.followed(), 1)
    later[data.starts[:-1]] = [
        problem.steady(name) for name in data.conditions or [None] * len(data.trajectories)
    ]
    if not (seen | known).any():
        cause = "there are no readings"
    elif not (seen | known)[later].any() and problem.by_component:
        cause = "no trajectory has a reading after its first row, so no step is seen"
    elif not telling.any():
        cause = "no component's readings show two levels"
    elif not np.delete(telling[later], problem.drivers, axis=1).any() and problem.drivers:
        cause = "only the drivers' readings show two levels"
    else:
        return None
    if problem.has_actions and (
        result.likelihood == "conventional" or not (data.chosen & (data.actions >= 0)).any()
    ):
        cause += ", and no choice of action is scored"
    return cause


def grid_ends(result: Posterior) -> Iterator[str]:
    """A sentence for each numeric unknown whose likelihood is highest at an end that could be extended."""
    for unknown, log_marginal in zip(result.problem.unknowns, result.summary.log_marginals, strict=True):
        if (end := _end_reached(unknown, np.exp(log_marginal))) is not None:
            value = unknown.values[end]
            which, beyond = ("highest", "higher") if value == max(unknown.values) else ("lowest", "lower")
            yield (
                f"The posterior of {printable(unknown.name)} piles up at the end of its grid: {value:g}, the "
                f"{which} value, has probability {math.exp(log_marginal[end]):.2f}. The truth may lie beyond "
                f"it, so add {beyond} values."
            )


def _end_reached(unknown: Unknown, marginal: Floats) -> int | None:
    values, prior = unknown.values, np.array(unknown.prior)
    if unknown.kind not in NATURAL_ENDS or not all(isinstance(value, Real) for value in values):
        return None
    if unknown.kind == "model" and (len(values) < 3 or values in ((-1, 0, 1), tuple(range(len(values))))):
        return None  # alternatives, signs, or candidates that are merely numbered
    likelihoods = np.divide(marginal, prior, out=np.zeros_like(marginal), where=prior > 0)
    best = int(likelihoods.argmax())
    is_end = values[best] in (min(values), max(values)) and values[best] not in NATURAL_ENDS[unknown.kind]
    typical = np.sort(likelihoods)[(len(values) - 1) // 2]
    return best if is_end and likelihoods[best] > PILED_UP * typical else None
