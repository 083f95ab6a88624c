"""The maximum of the likelihood over listed and continuous unknowns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fasteeinfer.core.job import Job
from fasteeinfer.core.parameters import Density
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.protocols import Engine
from fasteeinfer.engines.continuous import results
from fasteeinfer.engines.continuous.likelihood import TabularLikelihood, experimenter_tables
from fasteeinfer.inference.fitting import ERRORS, STARTS, Maximum, estimates, is_doubtful, maxima, scanned
from fasteeinfer.utils.errors import FitError
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, part_of, silent
from fasteeinfer.utils.validation import one_of, whole_number

COLLAPSED = 1e-5  # of the largest parameter: one this near the bottom of its range may have collapsed


@dataclass(frozen=True)
class FitOptions:
    errors: str = "hessian"
    starts: int = STARTS
    start: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        one_of(self.errors, tuple(ERRORS), "kind of standard error")
        whole_number(self.starts, 1, "starts")


def each_candidate(
    likelihood: TabularLikelihood,
    seed: int,
    options: FitOptions,
    tick: Tick = silent,
    scale: Callable[[Density], Density] = lambda density: density,
) -> list[list[Maximum]]:
    """[candidate]: the maxima of its likelihood, or of that on another `scale`."""
    prior = likelihood.problem.grid.prior
    found = list[list[Maximum]]()
    given = [likelihood.box.point(options.start)] if options.start else []
    for candidate, chance in enumerate(prior):
        density = scale(likelihood.of_candidate(candidate))
        rng = np.random.default_rng([seed, candidate])
        leader = max((each[0] for each in found if each), key=lambda each: each.log_prob, default=None)
        starts = given if leader is None else [leader.values, *given]
        found.append(
            maxima(density, rng, options.starts, starts, part_of(tick, candidate, len(prior)))
            if chance
            else []
        )
    return found


def log_probs_of(found: list[list[Maximum]]) -> Floats:
    return np.array([each[0].log_prob if each else -np.inf for each in found])


def transition_terms(likelihood: TabularLikelihood, values: Floats) -> Floats:
    """[candidate], at these values [candidate, parameter]."""
    return np.array(
        [
            -np.inf if np.isnan(own).any() else likelihood.of_candidate(candidate).transition_term(own)
            for candidate, own in enumerate(values)
        ]
    )


def _searched_again(
    likelihood: TabularLikelihood, found: list[list[Maximum]], seed: int, options: FitOptions
) -> tuple[TabularLikelihood, list[list[Maximum]]]:
    """A prior sets the search's starts and steps, so a vague one can hide the maximum. The likelihood can set
    them instead, which takes longer."""
    best = int(log_probs_of(found).argmax())
    if not is_doubtful(found[best]):
        return likelihood, found
    point, box = scanned(likelihood.of_candidate(best))
    other = replace(likelihood, box=box)
    start = dict(zip(box.names, point.tolist(), strict=True))
    again = each_candidate(other, seed, replace(options, start=start))

    def merit(found: list[list[Maximum]]) -> tuple[float, ...]:
        tops = found[int(log_probs_of(found).argmax())]
        if not tops:
            return (-np.inf,)
        return round(tops[0].log_prob, 1), not tops[0].failure, -tops[0].curvature.unidentified.sum()

    return (other, again) if merit(again) > merit(found) else (likelihood, found)


def _require_maximum(job: Job, likelihood: TabularLikelihood, top: Maximum) -> None:
    box = likelihood.box
    best = f"The best point was {box.describe(top.values)}."
    gaps = top.values - box.support[0]
    for index in np.flatnonzero(gaps < COLLAPSED * np.abs(top.values).max()):
        is_own = np.arange(len(box)) == index
        tenfold, hundredfold = (likelihood.value(top.values + is_own * gaps[index] * n) for n in (9, 99))
        if min(top.log_prob - tenfold, tenfold - hundredfold) > 2:  # each exact reading gains log(10)
            raise FitError(
                f"{job.problem.name}: the likelihood has no maximum: it grows without limit as "
                f"{box.names[index]} falls to {box.support[0, index]:g}. A standard deviation collapses "
                "like this when one state's readings are all equal: start its prior's range higher. "
                f"{best}"
            )
    if top.failure:
        raise FitError(
            f"{job.problem.name}: no maximum was found, because {top.failure}. {best} The functions of theta "
            "must be smooth, work in double precision, and give a model all around the maximum."
        )


def maximise(
    engine: Engine, job: Job, likelihood: TabularLikelihood, options: FitOptions, tick: Tick
) -> Posterior:
    """A candidate's log-likelihood is its greatest, and the parameters are those of the best candidate."""
    found = each_candidate(likelihood, job.seed, options, tick)
    likelihood, found = _searched_again(likelihood, found, job.seed, options)
    results.require_possible(job, found)
    log_probs = log_probs_of(found)
    box = likelihood.box
    best = int(log_probs.argmax())
    own = likelihood.of_candidate(best)
    top = found[best][0]
    _require_maximum(job, own, top)
    fitted = estimates(found[best], options.errors, partial(own.scores, top.values), own.continuous)
    values = np.array([each[0].values if each else np.full(len(box), np.nan) for each in found])
    scores = np.array([log_probs, transition_terms(likelihood, values)])
    filled = results.filled_in(job, likelihood, values, best)
    notes = [f"Standard errors are from {ERRORS[options.errors]}."]
    if len(log_probs) > 1:
        notes.append(
            "Listed values are weighed by their greatest likelihood, and the standard errors take the "
            "best as known. `infer` allows for both."
        )
    diagnostics = {
        "at_bound": fitted.at_bound,
        "not_identified": fitted.not_identified,
        "cautions": fitted.cautions,
    }
    diagnostics["notes"] = notes

    measured = log_probs
    if len(log_probs) > 1 and job.method.likelihood != "conventional":
        measured = log_probs_of(each_candidate(likelihood.conventional(), job.seed, options))
    weights = own.evaluator.evaluate(top.values).weights
    tables = experimenter_tables(filled.problem, job.method, own.experimenters, weights)
    tables["parameters"] = fitted.rows
    summary = results.summary(
        likelihood, filled, scores, measured, tables, log_evidence=np.nan, diagnostics=diagnostics
    )
    return Posterior(filled, engine, "fit", lambda: summary, scores, likelihood.threads)
