"""How a job is sampled, chosen from estimated costs: unlike clocks, those are the same on every machine."""

from fasteeinfer.engine.family import family_of
from fasteeinfer.sampling.rewiring import Rewiring
from fasteeinfer.search.job import Job

FEW_CANDIDATES = 2_000  # they are soon all remembered, and need no warm start
MOST_STATES = 1 << 11  # beyond this, sampling hidden paths beats the filter, which sums over them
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

        filter_seconds = 4e-10 * (states * (1 if hasattr(problem, "rules") else 1 + states / 16) + 20)
        runs = {"conventional": 1, "robust": 6}.get(job.method.likelihood, 2)
        runs *= 20 if acts and problem.expert.confidence is None else 1
        self.score_seconds = filter_seconds * (runs * len(job.data) + 300 * acts) + 5e-6
        self.sweep_seconds = self.rewiring.seconds if self.rewiring else 0.0
        each = bool(self.scored) * self.score_seconds + (self.scored != self.names) * self.sweep_seconds
        dearest = max(each, self.sweep_seconds)
        self.walkers = (
            128 if dearest < 1e-4 else 32 if dearest < 3e-3 and self.scored else 16 if dearest < 0.02 else 8
        )
        self.iteration_seconds = self.walkers * each + SECONDS_PER_STEP * len(self.names)
