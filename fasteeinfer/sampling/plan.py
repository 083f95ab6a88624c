"""How a job is sampled, chosen from estimated costs: unlike clocks, those are the same on every machine."""

import math

from fasteeinfer.engine.family import family_of
from fasteeinfer.sampling.rewiring import Rewiring
from fasteeinfer.search.job import Job

FEW_CANDIDATES = 2_000  # they are soon all remembered, and need no warm start
MOST_STATES = 1 << 11  # beyond this, sampling hidden paths beats the filter, which sums over them
WALKERS = (1e-4, 128), (1e-2, 32), (1e-1, 16), (math.inf, 8)  # by the seconds that each one's move takes
BUILDING, SOLVING = 100, 200  # a candidate's dynamics and its policy cost as much as filtering this many rows
PATIENCE = 120.0, 1200.0  # seconds before runs that disagree are given up: without the actions, and with
SECONDS_PER_STEP = 1.5e-3  # of Python, for one population's iteration


class Plan:
    """The populations are "full" and, if the actions count, "measured": that splits each edge's evidence."""

    def __init__(self, job: Job) -> None:
        problem, acts = job.problem, job.method.likelihood != "conventional"
        self.names = ("full", "measured")[: 1 + acts]
        self.rewiring = None
        if problem.n_candidates > FEW_CANDIDATES and Rewiring.suits(problem):
            self.rewiring = Rewiring(problem, job.data)
        states = family_of(problem).n_states
        # Those that take the exact score. The other follows the hidden paths throughout.
        self.scored = self.names[: int(acts)] if self.rewiring and states > MOST_STATES else self.names
        self.warm_up = 400 if self.rewiring else 150
        self.handover = 0.0 if not self.rewiring else 0.25 if self.scored else 1.0  # of the warm-up

        self.patience = PATIENCE[acts]
        self.score_seconds = _score_seconds(job, states)
        self.sweep_seconds = self.rewiring.seconds if self.rewiring else 0.0
        each = bool(self.scored) * self.score_seconds + (self.scored != self.names) * self.sweep_seconds
        self.walkers = next(count for most, count in WALKERS if max(each, self.sweep_seconds) < most)
        if not self.scored:  # with no proposals to learn, a long walk is worth more than many walkers
            self.walkers = min(self.walkers, 16)
        self.iteration_seconds = self.walkers * each + SECONDS_PER_STEP * len(self.names)


def _score_seconds(job: Job, states: int) -> float:
    """For one candidate that is not remembered, among others unlike it."""
    per_row = 1.5e-9 * (states + 4) * (1 if hasattr(job.problem, "rules") else 1 + states / 64)
    if job.method.likelihood == "conventional":
        return per_row * (len(job.data) + BUILDING) + 3e-6
    runs = (5 if job.method.likelihood == "robust" else 2) * (
        20 if job.problem.expert.confidence is None else 1
    )
    return per_row * (runs * len(job.data) + BUILDING + SOLVING) + 3e-6
