"""A continuous theta: the function for `scipy.optimize` to minimise."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from fasteeinfer.api.registry import engine_named
from fasteeinfer.core import Data, Job, Method
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.utils import Floats, InputError


def objective(
    model: Callable[[Floats], TabularProblem], data: Data, likelihood: str | None = None
) -> Callable[[ArrayLike], float]:
    """Minus the log-likelihood, as a function of a vector theta; inf where the data are impossible.

    `model(theta)` returns a problem with one candidate. With one candidate there is no other for an expert to
    believe in, so the robust likelihood leaves out that account.
    """

    def minus_log_likelihood(theta: ArrayLike) -> float:
        problem = model(np.asarray(theta, np.float64))
        if problem.n_candidates != 1:
            raise InputError(f"objective: the model must have one candidate, not {problem.n_candidates:,}")
        problem.check_data(data)
        scorer = engine_named("exact").likelihood(Job(problem, data, Method.of(problem, likelihood)), 1)
        return -float(scorer.score(np.arange(1)).log_likelihood[0])

    return minus_log_likelihood
