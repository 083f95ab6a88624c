"""`infer`: from a problem and data to a result."""

from typing import Any

import numpy as np

from fasteeinfer.data import Data
from fasteeinfer.engine.bank import Bank
from fasteeinfer.inference.course import refuse_impossible
from fasteeinfer.inference.method import Method, Pinned, one_of
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.progress import meter
from fasteeinfer.result import Result
from fasteeinfer.search import exhaustive
from fasteeinfer.search.job import Job
from fasteeinfer.search.tally import Tally

SEARCHES = ("auto", "exhaustive", "sample")


def infer(
    problem: Any,
    data: Data,
    likelihood: str | None = None,
    *,
    account: Pinned = None,
    search: str = "auto",
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """The posterior over a problem's candidates.

    Args:
        problem: from `load_problem`, or a `Solution`, whose solved models are then reused.
        data: from `read_data` or `simulate`.
        likelihood: "robust" (the default), "exact", "paper" or "conventional" (the default with no expert).
        account: pins how the actions were chosen, for all experimenters or by name: "expert", "observer",
            "biased" or "protocol".
        search: "exhaustive", "sample", or "auto" to choose by the estimated cost.
        threads: by default, as many as this process may use. The result does not depend on it.
        seed: for a sampled search.
        progress: whether to show it on standard error; by default, if that is a terminal.
    """
    one_of(search, SEARCHES, "search")
    bank = problem.bank(threads) if hasattr(problem, "bank") else Bank(problem, threads)
    method = Method.of(bank.problem, likelihood, account)
    exhaustive.check_size(bank)
    with meter("Preparing", progress) as tick:
        job, bank = Job.plan(bank, data, method, seed, tick)
    scorer = job.scorer(bank)
    with meter("Scoring candidates", progress) as tick:
        tally = exhaustive.scan(scorer, range(bank.family.space.size), tick)
    return conclude(job, scorer, tally)


def conclude(job: Job, scorer: Scorer, tally: Tally) -> Result:
    """The result of a tally of every class, in order."""
    space = scorer.bank.family.space
    possible = tally.classes[tally.log_likelihood > -np.inf]
    if len(possible) < space.size and not (space.log_mass(space.choices(possible)) > -np.inf).any():
        refuse_impossible(job, scorer.bank)
    scores = None
    if job.problem.n_candidates <= exhaustive.MOST_KEPT:
        scores = space.per_candidate(np.array([tally.log_likelihood, tally.transition]))
    return Result(job, "exhaustive", lambda: tally.findings(scorer), scores, scorer.bank.threads)
