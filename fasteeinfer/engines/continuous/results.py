"""From a maximum or from draws to a result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fasteeinfer.core.job import Job
from fasteeinfer.core.posterior import Posterior, Ranked, Rows, Summary
from fasteeinfer.core.space import Settings, every_setting
from fasteeinfer.engines.continuous.likelihood import TabularLikelihood
from fasteeinfer.inference.fitting import Maximum
from fasteeinfer.models.tabular.emissions import LogLikelihood
from fasteeinfer.models.tabular.problem import TabularProblem
from fasteeinfer.utils.errors import ImpossibleDataError
from fasteeinfer.utils.logspace import Floats, log, log_sum, log_sum_by

# What a fit and a sampled posterior both turn into.


def require_possible(job: Job, found: Sequence[Sequence[Maximum]]) -> None:
    if not any(found):
        raise ImpossibleDataError(
            f"{job.data.source}: these data are impossible under every theta that was tried"
        )


def filled_in(job: Job, likelihood: TabularLikelihood, values: Floats, best: int) -> Job:
    """With the continuous unknowns at `values` [candidate, parameter], which are NaN where ruled out.

    The problem then holds only arrays, so it can be saved, simulated and explained like any other.
    """
    problem = likelihood.problem
    by_name = dict(zip(likelihood.box.names, values.T, strict=True))
    known = problem.at(
        {
            each.name: np.where(
                np.isnan(by_name[each.name]), problem.grid.values[each.name], by_name[each.name]
            )
            for each in problem.parameters
        }
    )
    fitted = {
        who.name: float(by_name[who.confidence][best]) for who in likelihood.experimenters if who.confidence
    }
    if fitted and known.expert is not None:
        stated: dict[Any, float] = {**known.expert.confidence_by_name, **fitted}
        known = known.replace(expert={"confidence": stated.popitem()[1] if len(stated) == 1 else stated})
    return replace(job, problem=known)


def log_marginals(job: Job, log_likelihood: Floats) -> list[Floats]:
    """Of the listed unknowns, from each candidate's log-likelihood."""
    unknowns = job.problem.unknowns
    settings = every_setting(job.problem.shape)
    joint = log_likelihood + job.problem.log_prior(settings)
    return [
        log_sum_by(own, joint - log_sum(joint), len(unknown.values))
        for own, unknown in zip(settings.T, unknowns, strict=True)
    ]


def summary(
    likelihood: TabularLikelihood,
    job: Job,
    scores: Floats,
    measured: Floats,
    tables: dict[str, Rows],
    **rest: Any,
) -> Summary:
    """From each candidate's `scores`, and its log-likelihood with the actions taken as given."""
    settings = every_setting(likelihood.problem.grid.shape)
    joint = scores[0] + log(likelihood.problem.grid.prior)

    def ranked(log_probs: Floats) -> Ranked:
        possible = log_probs > -np.inf
        log_posterior = joint[possible] - log_sum(joint)
        return Ranked.of(settings[possible], scores[:, possible], log_posterior, log_probs[possible])

    by_name = {row["parameter"]: row for row in tables["parameters"]}
    for who in likelihood.experimenters:
        if who.confidence:
            estimate, low, high = (by_name[who.confidence][key] for key in ("estimate", "low", "high"))
            row = {"experimenter": who.name, "estimate": estimate, "mean": estimate, "low": low, "high": high}
            tables["confidence"].append(row)
    marginals = log_marginals(job, scores[0]), log_marginals(job, measured)
    return Summary(*marginals, ranked(joint), ranked(scores[0]), tables=tables, **rest)


# Some draws of a posterior as the candidates of a listed problem, which needs none of the user's functions.
# Predictions and policies are made from it, so they carry the parameters' uncertainty, even when reopened.

# The fewest and the most; and draws x transitions, which a file holds.
DRAWS = (16, 200)
ENTRIES = 1 << 19


def sample_tables(problem: TabularProblem, candidates: Any, values: Floats) -> dict[str, Any]:
    """For `Summary.draws`, from every draw's candidate and values."""
    count = int(np.clip(ENTRIES // problem.transitions.entries, *DRAWS))
    rows = np.random.default_rng(0).permutation(len(values))[:count]
    thetas = [
        problem.grid.named_theta(candidate)
        | {each.name: value for each, value in zip(problem.parameters, own, strict=False)}
        for candidate, own in zip(candidates[rows].tolist(), values[rows].tolist(), strict=True)
    ]
    return {
        "sample": problem.replace(expert=None).listing(thetas).to_dict(),
        "sample_candidates": candidates[rows],
    }


def as_listed(posterior: Posterior) -> tuple[Posterior, Settings]:
    """The sample as a posterior of its own, and each of its candidates' settings in the original.

    It has the original's expert, whose goal a caller may have changed.
    """
    summary = posterior.summary
    filled = posterior.problem
    assert isinstance(filled, TabularProblem)
    candidates = summary.draws["sample_candidates"]
    expert = filled.expert_table
    expert = [expert[candidate] for candidate in candidates] if isinstance(expert, list) else expert
    tables: Any = summary.draws["sample"]
    problem = TabularProblem.from_dict(tables | {"expert": expert})
    if any(
        isinstance(each, LogLikelihood) for each in filled.emissions.by_action
    ):  # functions are not stored
        problem = problem.replace(emissions=filled.emissions)
    count = problem.n_candidates
    even = np.full(count, -np.log(count))
    level = np.zeros(count)
    ranked = Ranked(every_setting((count,)), level, level, even, count)
    summary = replace(
        summary, log_marginals=[even], by_posterior=ranked, by_likelihood=ranked, log_evidence=0.0, draws={}
    )
    job = replace(posterior.job, problem=problem)
    scores = np.zeros((2, count))
    listed = Posterior(job, posterior.engine, "exhaustive", lambda: summary, scores, posterior.threads)
    return listed, every_setting(filled.grid.shape)[candidates]
