"""A likelihood, averaged over the timings that a job keeps open."""

from collections.abc import Callable
from dataclasses import replace

from fasteeinfer.core import Attribution, Candidates, Job, Likelihood, Rows, Scores, Weigh
from fasteeinfer.utils import Floats, Tick, log, log_sum, part_of, shares, silent


class TimingAverage(Likelihood):
    """All the experimenters share one timing. What is said of them is under the first, and likeliest."""

    def __init__(self, job: Job, make: Callable[[Job], Likelihood]) -> None:
        assert job.timings
        self.job = job
        self._timings = job.timings
        self.parts = [make(timed) for timed, _ in job.timed()]
        first = self.parts[0]
        self.engine = first.engine
        self.threads = first.threads
        self.measures = first.measures
        self.batch_size = min(part.batch_size for part in self.parts)

    def by_timing(self, candidates: Candidates) -> Floats:
        """The log-likelihood plus the timing's log prior, as [timing, candidate]."""
        each = [part.score(candidates).log_likelihood for part in self.parts]
        return self._timings.log_prior[:, None] + each

    def score(self, candidates: Candidates, tick: Tick = silent, weigh: Weigh | None = None) -> Scores:
        each = [
            part.score(candidates, part_of(tick, index, len(self.parts)), None if index else weigh)
            for index, part in enumerate(self.parts)
        ]
        log_prior = self._timings.log_prior[:, None, None]
        totals = log_prior + [scores.by_experimenter.sum(0) for scores in each]
        transitions = log_prior + [scores.transitions.sum(0) for scores in each]
        scores = Scores(log_sum(totals)[None], log_sum(transitions)[None])
        if weigh is None:
            return scores
        log_weights = log(shares(totals[:, -1])[0]) + weigh(slice(None), scores.log_likelihood)
        return scores._replace(attribution=replace(each[0].attribution, by_timing=log_sum(log_weights, 1)))

    def cost(self) -> float:
        return sum(part.cost() for part in self.parts)

    def action_bound(self) -> float:
        return max(part.action_bound() for part in self.parts)

    def experimenter_tables(self, attribution: Attribution) -> dict[str, Rows]:
        assert attribution.by_timing is not None
        chances = shares(attribution.by_timing)[0].tolist()
        rows = [
            {**network, "probability": chance}
            for network, chance in zip(self._timings.networks, chances, strict=True)
        ]
        return self.parts[0].experimenter_tables(attribution) | {"timing": rows}
