"""`fit`: the maximum of the likelihood, with standard errors."""

import warnings
from collections.abc import Mapping
from typing import Literal

from fasteeinfer.core import Data, Job, Method, Model, Pinned, Request, require_model
from fasteeinfer.engines.continuous.engine import ContinuousEngine, FitOptions
from fasteeinfer.inference.fitting import STARTS
from fasteeinfer.utils import FitWarning, meter, thread_count

from .planner import settled
from .registry import engine_named
from .result import Result


def fit(
    problem: Model,
    data: Data,
    likelihood: str | None = None,
    *,
    errors: Literal["hessian", "outer", "clustered"] = "hessian",
    start: Mapping[str, float] | None = None,
    starts: int = STARTS,
    account: Pinned = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """The maximum-likelihood estimates of a `TabularProblem`'s continuous unknowns, in `result.parameters`.

    A prior gives only its parameter's range and the places to start from. A parameter that is at a bound or
    is not identified gets a `FitWarning` and no standard error. If no maximum is found, that is a `FitError`.

    Args:
        likelihood: as for `infer`.
        account: as for `infer`.
        errors: standard errors from the "hessian", from the "outer" product of each step's score, or
            "clustered" by trajectory, which allows for a model that is not quite right.
        start: one more place to start from, by name.
        starts: how many to take, as the best of four times as many points of the prior. If they reach
            different maxima and the parameters are few, all of those points are taken.
        threads: by default, as many as this process may use. The result does not depend on it.
        seed: for the starts.
        progress: whether to show it on standard error; by default, if that is a terminal.
    """
    model = require_model(problem)
    options = FitOptions(errors, starts, {} if start is None else start)
    request = Request(Job(model, data, Method.of(model, likelihood, account), seed), thread_count(threads))
    with meter("Fitting", progress) as tick:
        result = Result.of(ContinuousEngine(engine_named("exact")).fit(settled(request), options, tick))
    for caution in result.diagnostics["cautions"]:
        warnings.warn(caution, FitWarning, stacklevel=2)
    return result
