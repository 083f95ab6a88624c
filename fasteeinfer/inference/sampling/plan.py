"""How a job is sampled, chosen from estimated costs: unlike clocks, those are the same on every machine."""

import math

from fasteeinfer.core.protocols import Likelihood
from fasteeinfer.inference.sampling import trace
from fasteeinfer.inference.sampling.population import PathSampler

CHAINS = 4
SHORTEST = 300  # iterations after the warm-up before agreement may stop the runs
FEW_CANDIDATES = 2_000  # they are soon all remembered, and need no warm start
MOST_STATES = 1 << 11  # beyond this, sampling hidden paths beats the filter, which sums over them
WALKERS = (1e-4, 128), (1e-2, 32), (1e-1, 16), (math.inf, 8)  # by the seconds that each one's move takes
PATIENCE = 120.0, 1200.0  # seconds before runs that disagree are given up: without the actions, and with
SECONDS_PER_STEP = 1.5e-3  # of Python, for one population's iteration


class SamplingPlan:
    """The populations are "full" and, if the actions count, "measured": that splits each edge's evidence."""

    chains = CHAINS

    def __init__(
        self, likelihood: Likelihood, states: int, paths: PathSampler | None, budget: float = math.inf
    ) -> None:
        """`states` is what the filter's cost grows with, and `budget` is the caller's seconds."""
        acts = likelihood.job.method.likelihood != "conventional"
        self.names = ("full", "measured")[: 1 + acts]
        self.paths = paths if likelihood.problem.n_candidates > FEW_CANDIDATES else None
        # Those that take the exact score. The other follows the hidden paths throughout.
        follows_paths = (
            self.paths and states > MOST_STATES and likelihood.job.timings is None
        )  # they have one timing
        self.scored = self.names[: int(acts)] if follows_paths else self.names
        self.warm_up = 400 if self.paths else 150
        self.handover = 0.0 if not self.paths else 0.25 if self.scored else 1.0  # of the warm-up

        self.score_seconds = likelihood.cost()
        self.sweep_seconds = self.paths.seconds if self.paths else 0.0
        each = bool(self.scored) * self.score_seconds + (self.scored != self.names) * self.sweep_seconds
        self.walkers = next(count for most, count in WALKERS if max(each, self.sweep_seconds) < most)
        while self.walkers > WALKERS[-1][1] and CHAINS * self.warm_up * self.walkers * each > budget:
            self.walkers //= 2
        if not self.scored:  # as many as the path sampler moves at once
            self.walkers = 32
        self.iteration_seconds = self.walkers * each + SECONDS_PER_STEP * len(self.names)
        affordable = int(PATIENCE[acts] / CHAINS / self.iteration_seconds)
        self.last = self.warm_up + trace.stretch_end(max(affordable, SHORTEST))  # if the runs never agree

    def iteration_seconds_at(self, score_seconds: float) -> float:
        """With a better estimate of a candidate's score."""
        return self.iteration_seconds + bool(self.scored) * self.walkers * (
            score_seconds - self.score_seconds
        )

    def seconds(self) -> tuple[float, float]:
        """Of one core, with no budget given: if the runs agree at once, and if they never do."""
        warming = self.handover * self.warm_up
        start = warming * self.sweep_seconds * self.walkers
        least, most = (
            CHAINS * (start + (last - warming) * self.iteration_seconds)
            for last in (self.warm_up + trace.stretch_end(SHORTEST), self.last)
        )
        return least, most
