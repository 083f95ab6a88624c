"""How the evidence for some claims grew, at a cost that is bounded however long the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fasteeinfer.core import Posterior, doubting_posterior, every_setting
from fasteeinfer.inference.course import staged
from fasteeinfer.utils import Floats

from .tables import Claim

MOST_ROWS = 20_000
STAGES = 20, 150
MOST_SCORES = 4_000_000  # candidates x stages
MOST_WORK = 1 << 29  # classes x hidden states x rows


class EvidenceCurves(NamedTuple):
    rows: np.ndarray  # [stage]: how many rows of the data have been read, from 0
    chances: list[Floats]  # [claim][stage]
    marginal: bool  # if not, every other unknown is held at its value in the first model


def can_score_all(result: Posterior) -> bool:
    """Whether the curves can afford to go through every class again."""
    problem = result.problem
    work = problem.n_states * min(len(result.data), MOST_ROWS)
    return problem.n_candidates * STAGES[0] <= MOST_SCORES and problem.space.size * work <= MOST_WORK


def evidence_curves(result: Posterior, claims: list[Claim]) -> EvidenceCurves:
    """The probability of each claim as the rows arrive."""
    problem = result.problem
    data = result.data.head(MOST_ROWS)
    marginal = can_score_all(result)
    count = min(MOST_SCORES // problem.n_candidates, STAGES[1]) if marginal else STAGES[1]
    ends = np.unique(np.linspace(0, len(data), count + 1).round().astype(int))
    stages = ends[1:].searchsorted(data.row_numbers, "right")
    scorer = result.engine.likelihood(replace(result.job, data=data), result.threads, stages)

    def posterior(scores: Sequence[Floats] | Floats, log_prior: Floats) -> Floats:
        """[stage, candidate], with a first stage that has read nothing."""
        total, transition = np.pad(scores, ((0, 0), (1, 0), (0, 0)))
        return doubting_posterior(total, transition, log_prior, result.summary.doubt or 0.0)

    def given_the_rest(claim: Claim) -> Floats:
        around = result.summary.by_posterior.settings[:1].repeat(len(claim.chances), 0)
        around[:, claim.position] = range(len(around))
        return posterior(staged(scorer, around), problem.log_prior(around))[:, claim.setting]

    if not marginal:
        return EvidenceCurves(ends, list(map(given_the_rest, claims)), False)
    space = problem.space
    by_class = np.array(staged(scorer, space.classes))
    every = posterior(space.per_candidate(by_class), space.log_prior())
    settings = every_setting(problem.shape)
    return EvidenceCurves(ends, [every @ (settings[:, c.position] == c.setting) for c in claims], True)
