"""Which classes can matter, judged from the one pass over them all that chose a biased expert's beliefs.

The true class is hardly ever far behind on the measurements. One that is can win only by the actions, and its
score under a faithful expert of one confidence bounds its score under any other.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED
from fasteeinfer.core.scores import Scan
from fasteeinfer.inference.confidence import Inferred
from fasteeinfer.inference.mixture import MixtureLikelihood
from fasteeinfer.inference.rough_scores import averaging_cost
from fasteeinfer.utils.logspace import Floats, log_sum

IMPLAUSIBLE = 30.0  # nats behind on the measurements
HOPELESS = 17.0  # nats that the bound is behind; some are for the observer, whom it does not cover


def contenders(scan: Scan, likelihood: MixtureLikelihood) -> tuple[NDArray[np.bool_], Floats]:
    """[class]: whether it might matter; and [experimenter, class]: a rough score for those that do not."""
    log_mass = likelihood.problem.space.log_mass_of(np.arange(scan.measured.shape[1]))
    data, unrelated, measured = likelihood.data, likelihood.unrelated, scan.measured
    assert unrelated is not None
    choices = np.bincount(
        data.experimenter_numbers()[1].repeat(np.diff(data.starts)), data.chosen & (data.actions >= 0)
    )
    averaging = 0.0 if scan.confidence is None else averaging_cost(int(choices.max()))
    least = np.logaddexp(scan.faithful - averaging, measured + unrelated) - math.log(
        len(likelihood.method.accounts(None))
    )
    with np.errstate(invalid="ignore"):
        most = measured + np.maximum(_most_for_actions(scan, likelihood, choices[:, None]), unrelated)
        found = np.zeros(len(log_mass), bool)
        for log_prior in log_mass, np.where(log_mass > -np.inf, 0, -np.inf):  # the likeliest are listed too
            for own, others, margin in (measured, measured, IMPLAUSIBLE), (most, least, HOPELESS):
                found |= own.sum(0) + log_prior >= log_sum(others.sum(0) + log_prior) - margin
        best = [np.argmax(least.sum(0) + log_mass)]
        return found, np.fmin(most, measured + least[:, best] - measured[:, best])


def _most_for_actions(scan: Scan, likelihood: MixtureLikelihood, choices: NDArray[np.intp]) -> Floats:
    """[experimenter, class]: the most that a faithful expert can add to the measurements' log-likelihood.

    An action's log chance at one confidence is at most a line in its log chance at another. By Jensen's
    inequality, so is the log of their product's mean over the hidden paths, if the line's slope is at most 1.
    """
    expert, data = likelihood.expert, likelihood.data
    assert expert is not None
    found = scan.faithful - scan.measured - math.log(min(goal.prior for goal in expert.goals) or 1e-300)
    if scan.confidence is None:
        return found
    is_inferred = all(isinstance(group.confidence, Inferred) for group in likelihood.groups)
    if expert.policy != "epsilon-greedy" or (data.actions == UNRECORDED).any() or not is_inferred:
        return np.full_like(found, np.inf)
    count = len(data.action_names)
    confidences = np.linspace(0, scan.confidence, 31)[:, None, None]
    worst, best = np.log((1 - confidences) / count), np.log((1 - confidences) / count + confidences)
    slopes = (best - worst) / (best[-1] - worst[-1])
    lower = (choices * best + slopes * (found - choices * best[-1])).max(0)
    return np.asarray(np.fmax(lower, found - choices * best[-1]))
