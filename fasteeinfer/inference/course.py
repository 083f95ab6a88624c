"""Scores part of the way through the data."""

from typing import NoReturn

import numpy as np

from fasteeinfer.core import Candidates, Likelihood, Posterior, Settings, doubting_posterior, expert_term
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import SCRATCH, Floats, ImpossibleDataError, require_memory

RETRACED = 10**6  # candidates that are worth scoring again, to find the row that rules out the last


@immutable
class Course:
    """Running totals [row, candidate], through each row's measurement and the action that led to it."""

    log_likelihood: Floats
    transition_term: Floats
    log_prior: Floats  # [candidate]
    doubt: float = 0.0  # the result's chance that the actions are set aside

    @property
    def expert_term(self) -> Floats:
        return expert_term(self.log_likelihood, self.transition_term)

    @property
    def posterior(self) -> Floats:
        """Among these candidates."""
        return doubting_posterior(self.log_likelihood, self.transition_term, self.log_prior, self.doubt)

    def __repr__(self) -> str:
        return "<Course: {:,} rows, {:,} candidates>".format(*self.log_likelihood.shape)


def staged(likelihood: Likelihood, candidates: Candidates) -> tuple[Floats, Floats]:
    """The log-likelihood and the transition term [stage, candidate], summed over experimenters."""
    scores = likelihood.score(candidates)
    return scores.by_experimenter.sum(0), scores.transitions.sum(0)


def course(result: Posterior, settings: Settings | None) -> Course:
    """Of these candidates, or of all."""
    problem = result.problem
    recorded = result.data.recorded()
    rows = int(recorded.sum())
    count = problem.n_candidates if settings is None else len(settings)
    likelihood = result.engine.likelihood(result.job, result.threads, recorded.cumsum() - recorded)
    require_memory(32 * rows * min(count, 2**64), f"The course of {rows:,} rows for every candidate")
    doubt = result.summary.doubt or 0.0
    if settings is not None:
        return Course(*staged(likelihood, settings), problem.log_prior(settings), doubt)
    total, transition = map(problem.space.per_candidate, staged(likelihood, problem.space.classes))
    return Course(total, transition, problem.space.log_prior(), doubt)


def refuse_impossible(likelihood: Likelihood) -> NoReturn:
    """Say at which row the last candidate was ruled out: of them all, or of a sample if they are many."""
    data = likelihood.job.data
    problem = likelihood.problem
    if problem.n_candidates <= RETRACED:
        classes = problem.space.classes
        candidates: Candidates = classes[problem.space.log_mass_of(classes) > -np.inf]
        who = "no candidate"
    else:
        count = min(max(SCRATCH // problem.n_states, 16), 4096)
        candidates = problem.draw_settings(count, np.random.default_rng(0))
        who = f"the search met no possible candidate, and none of {count:,} random ones"
    low = 0
    high = len(data) - 1
    advice = (
        "A noise of 0 or a confidence of 1 allows no exceptions, "
        "and a reading over 1e150 standard deviations away has no density."
    )
    while low < high:  # narrow down, so that memory stays small however long the data are
        rows = np.unique(np.linspace(low, high, 33).astype(int))
        stages = rows.searchsorted(data.row_numbers)
        by_stage = likelihood.engine.likelihood(likelihood.job, likelihood.threads, stages)
        alive = (staged(by_stage, candidates)[0] > -np.inf).any(1)
        if alive.all():  # a sampled search can miss the few that are possible
            raise ImpossibleDataError(
                f"{data.source}: the search met no candidate that can produce it. {advice}"
            )
        if stage := alive.argmin():
            low = rows[stage - 1] + 1
        high = rows[stage]
    raise ImpossibleDataError(
        f"{data.where(low)}: {who} can produce this row's measurement and the action that led to it. "
        + advice
    )
