"""How well a run's scores point to its truth: the measures of the paper's section VI, and coverage."""

from collections.abc import Sequence

import numpy as np

from fasteeinfer.core.method import Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import guarded_posterior, ties_with
from fasteeinfer.inference.exhaustive import MOST_KEPT
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.logspace import Floats, log, shares

METRICS = ("true_rate", "error", "max_posterior", "coverage", "dynamics_rate", "impossible")
CREDIBLE = 0.9


def check_size(problem: Model) -> None:
    if problem.n_candidates > MOST_KEPT:
        raise TooLargeError(
            f"a study scores every candidate in every run, and {problem.name} has over {MOST_KEPT:,}: "
            "make fewer things unknown"
        )


class Metrics:
    """Evaluates scores of one problem's classes. Candidates that tie share the credit, as if drawn by lot."""

    def __init__(self, problem: Model) -> None:
        self.problem, space = problem, problem.space
        self._log_prior = space.log_prior()
        self._class_of = np.nan_to_num(space.per_candidate(np.arange(float(space.size)))).astype(np.intp)

    def metrics(self, by_class: Floats, truths: Sequence[tuple[int, ...]], method: Method) -> Floats:
        """[metric, run, stage], from scores [log-likelihood or transition term, run, stage, class]."""
        distances = {truth: self.problem.distances(truth) for truth in set(truths)}
        indices = np.array([self.problem.position(truth) for truth in truths])
        log_posteriors = by_class[0].take(self._class_of, 2) + self._log_prior
        if method.doubt:
            log_posteriors = log(guarded_posterior(self.problem, method, by_class.take(self._class_of, 3)))
        impossible = log_posteriors.max(2) == -np.inf
        log_posteriors[impossible] = self._log_prior  # nothing was learnt
        posterior = shares(log_posteriors, 2)[0]
        winners = log_posteriors >= ties_with(log_posteriors.max(2, keepdims=True))
        count, runs = winners.sum(2), np.arange(len(truths))
        alike = self._class_of == self._class_of[indices, None]
        return np.array(
            [
                winners[runs, :, indices] / count,
                np.einsum("rsc,rc->rs", winners, np.array([distances[truth] for truth in truths])) / count,
                posterior.max(2),
                _coverage(
                    log_posteriors, posterior, log_posteriors[runs, :, indices], posterior[runs, :, indices]
                ),
                (winners & alike[:, None]).sum(2) / count,
                impossible,
            ]
        )


def _coverage(
    log_posteriors: Floats, posterior: Floats, true_log_posterior: Floats, true_mass: Floats
) -> Floats:
    """The chance that the smallest credible set holds the truth."""
    level = np.maximum(true_log_posterior, -1e300)[..., None]
    above = log_posteriors > -ties_with(-level)
    tied = (log_posteriors >= ties_with(level)).sum(2) - above.sum(2)
    lacking = CREDIBLE - 1e-12 - np.einsum("rsc,rsc->rs", above, posterior)
    return np.asarray(
        np.clip(np.ceil(lacking / np.maximum(true_mass, 1e-300)), 0, tied) / np.maximum(tied, 1)
    )
