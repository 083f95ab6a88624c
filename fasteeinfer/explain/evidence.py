"""How the evidence for some claims grew, at a cost that is bounded however long the data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasteeinfer.core.posterior import Posterior, doubting_posterior
from fasteeinfer.core.protocols import Likelihood
from fasteeinfer.explain.tables import Claim
from fasteeinfer.inference.course import staged
from fasteeinfer.utils.logspace import Floats, log

MOST_ROWS = 20_000
STAGES = 20, 150
MOST_SCORES = 200_000  # classes x stages
MOST_WORK = 1 << 29  # classes x hidden states x rows


class EvidenceCurves(NamedTuple):
    rows: np.ndarray  # [stage]: how many rows of the data have been read, from 0
    chances: Floats  # [claim, stage]
    marginal: bool  # if not, every other unknown is held at its value in the first model


def can_score_all(result: Posterior) -> bool:
    """Whether the curves can afford to go through every class again."""
    problem = result.problem
    work = problem.n_states * min(len(result.data), MOST_ROWS)
    return problem.n_candidates <= MOST_SCORES and problem.space.size <= min(
        MOST_SCORES // STAGES[0], MOST_WORK // work
    )


def evidence_curves(result: Posterior, claims: list[Claim]) -> EvidenceCurves:
    """The probability of each claim as the rows arrive."""
    data = result.data.head(MOST_ROWS)
    marginal = can_score_all(result)
    count = int(np.clip(MOST_SCORES // result.problem.space.size, *STAGES)) if marginal else STAGES[1]
    ends = np.unique(np.linspace(0, len(data), count + 1).round().astype(int))
    stages = np.searchsorted(ends[1:], np.arange(len(data)), side="right")
    scorer = result.engine.likelihood(replace(result.job, data=data), result.threads, stages)
    doubt = result.summary.doubt or 0.0
    chances = _marginal(scorer, claims, doubt) if marginal else _conditional(scorer, claims, result, doubt)
    return EvidenceCurves(ends, chances, marginal)


def _from_the_start(scorer: Likelihood, candidates: np.ndarray) -> Floats:
    """[log-likelihood or transition term, stage, candidate], with a first stage that has read nothing."""
    return np.pad(staged(scorer, candidates), ((0, 0), (1, 0), (0, 0)))


def _marginal(scorer: Likelihood, claims: list[Claim], doubt: float) -> Floats:
    space = scorer.problem.space
    choices = space.choices(classes := np.arange(space.size))
    total, transition = _from_the_start(scorer, classes)
    log_posteriors = log(doubting_posterior(total, transition, space.log_mass(choices), doubt))
    marginals = [space.log_marginals(space.fold(choices, stage)) for stage in log_posteriors]
    return np.exp([[stage[claim.position][claim.setting] for stage in marginals] for claim in claims])


def _conditional(scorer: Likelihood, claims: list[Claim], result: Posterior, doubt: float) -> Floats:
    owners, positions, values = np.transpose(
        [
            (index, claim.position, value)
            for index, claim in enumerate(claims)
            for value in range(len(claim.chances))
        ]
    )
    around = result.summary.by_posterior.settings[:1].repeat(len(owners), 0)
    around[range(len(owners)), positions] = values
    scores = *_from_the_start(scorer, around), scorer.problem.log_prior(around)
    curves = []
    for index, claim in enumerate(claims):
        total, transition, log_prior = (each[..., owners == index] for each in scores)
        curves.append(doubting_posterior(total, transition, log_prior, doubt)[:, claim.setting])
    return np.array(curves)
