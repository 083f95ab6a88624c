"""Scoring every class of candidates, a range at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.job import Job
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior, Summary, guarded
from fasteeinfer.core.protocols import Engine, Likelihood, Search
from fasteeinfer.core.scores import Scan
from fasteeinfer.core.space import Space
from fasteeinfer.inference.abridging import without_rough_parts
from fasteeinfer.inference.accumulator import ScoreAccumulator, weigh
from fasteeinfer.inference.course import refuse_impossible
from fasteeinfer.inference.pruning import MOST_DROPPED, highest_log_prior
from fasteeinfer.utils.errors import TooLargeError
from fasteeinfer.utils.logspace import Floats, log_sum
from fasteeinfer.utils.progress import Tick, silent
from fasteeinfer.utils.records import as_tables

MOST_KEPT = 10_000_000  # candidates whose scores a result holds one by one
MOST_CLASSES = 10**12
MOST_CANDIDATES = 2**200
PARTS = 16, 512  # the fewest, if there are blocks enough, and the most
SUMS = 1 << 22  # the parts' sums by each factor's class hold about this many numbers at most
ALIGNED = 8  # classes: parts end where the kernels' blocks do


def check_size(problem: Model) -> None:
    if problem.n_candidates >= MOST_CANDIDATES or problem.space.size > MOST_CLASSES:
        raise TooLargeError(
            f"{problem.name} has over {MOST_CLASSES:.0e} classes of candidates, the limit of an "
            'exhaustive search: use search="sample"'
        )


def streams(problem: Model) -> bool:
    """Whether there are too many candidates to keep a score for each."""
    return bool(problem.n_candidates > MOST_KEPT)


def _summary(likelihood: Likelihood, scored: ScoreAccumulator) -> Summary:
    found = guarded(scored.summary(likelihood), likelihood.job)
    return without_rough_parts(found, likelihood.job) if likelihood.job.screened else found


def conclude(likelihood: Likelihood, scored: ScoreAccumulator) -> Posterior:
    """From an accumulator that has met every class, in order."""
    problem, scores = likelihood.problem, None
    if not scored.possible(problem.space):
        refuse_impossible(likelihood)
    if not (streams(problem) or likelihood.job.screened):
        scores = problem.space.per_candidate(np.array([scored.log_likelihood, scored.transition]))
    return Posterior(
        likelihood.job,
        likelihood.engine,
        "exhaustive",
        partial(_summary, likelihood, scored),
        scores,
        likelihood.threads,
    )


@dataclass(frozen=True)
class RangeState:
    next: int  # the first class that is yet to be scored
    tally: ScoreAccumulator | None = None  # the scores so far, under the name that stored files use
    pruned: int = 0
    dropped: float = -math.inf  # a bound on the log weight of the pruned classes
    progress: float = 0.0


class Exhaustive(Search[RangeState]):
    """Its parts are fixed ranges of classes, which do not depend on where or how it runs.

    A part takes `batch_size` classes at a time; with none, there is one part. `measure` adds up the
    conventional likelihood too, where it does not come free. Classes whose log-likelihood cannot reach
    `floor` get only that conventional pass, unless they are `spared`. Screening starts from any `scan`.
    """

    name, label, state_type = "exhaustive", "Scoring candidates", RangeState

    def __init__(
        self,
        engine: Engine,
        job: Job,
        batch_size: int | None = None,
        measure: bool = True,
        floor: float | None = None,
        spared: Sequence[int] = (),
        scan: Scan | None = None,
    ) -> None:
        self.engine, self.job, self._space = engine, job, job.problem.space
        self.measure, self.floor, self.spared, self.scan = measure, floor, list(spared), scan
        self._span = self._space.size
        if batch_size is not None:
            worthwhile = PARTS[0] * self._space.size // batch_size
            affordable = SUMS // sum(factor.size for factor in self._space.factors)
            parts = max(PARTS[0], min(PARTS[1], worthwhile, affordable))
            self._span = -(-self._space.size // (parts * ALIGNED)) * ALIGNED
        self.parts = -(-self._space.size // self._span)
        self._likelihoods: dict[int, Likelihood] = {}

    def options(self) -> dict[str, Any]:
        return {
            "measure": self.measure,
            "floor": self.floor,
            "spared": self.spared,
            "scan": as_tables(self.scan),
        }

    def _likelihood(self, threads: int) -> Likelihood:
        if threads not in self._likelihoods:
            likelihood = self.engine.likelihood(self.job, threads)
            if self.floor is not None:
                likelihood.least_log_evidence = self.floor - math.log(MOST_DROPPED)
            likelihood.scan, self._likelihoods[threads] = self.scan, likelihood
        return self._likelihoods[threads]

    def advance(self, part: int, state: RangeState | None, threads: int, tick: Tick = silent) -> RangeState:
        """One more batch of a part's classes."""
        likelihood = self._likelihood(threads)
        first, last = part * self._span, min((part + 1) * self._span, self._space.size)
        state = state or RangeState(first)
        size = (likelihood if self.floor is None else likelihood.conventional()).batch_size
        stop = last if self.parts == 1 else min(state.next + size, last)
        scored, dropped = self._score(np.arange(state.next, stop), likelihood, tick)
        if state.tally is not None:
            scored = ScoreAccumulator.merged([state.tally, scored])
        return RangeState(
            stop,
            scored.trimmed(self._space) if streams(self.job.problem) else scored,
            state.pruned + len(dropped),
            float(log_sum(np.append(dropped, state.dropped))) if len(dropped) else state.dropped,
            (stop - first) / (last - first),
        )

    def _score(
        self, classes: NDArray[np.int64], likelihood: Likelihood, tick: Tick
    ) -> tuple[ScoreAccumulator, Floats]:
        """Their scores, and a bound on the log weight of each class that is left out of them."""
        dropped = np.zeros(0)
        if self.floor is None:
            scored = ScoreAccumulator.of(likelihood, classes, tick)
            if not self.measure:
                return scored, dropped
            measured = (
                scored.transition
                if likelihood.measures
                else likelihood.conventional().score(classes, tick).transition
            )
        else:
            measured = likelihood.conventional().score(classes, tick).transition
            ceiling = measured + likelihood.action_bound()
            low = (ceiling < self.floor) & ~np.isin(classes, self.spared)
            scored = ScoreAccumulator.of(likelihood, classes[~low], tick)
            dropped = ceiling[low] + self._space.log_mass_of(classes[low])
        return replace(scored, measured=weigh(self._space, self._space.choices(classes), measured)), dropped

    def conclude(self, states: Sequence[RangeState], threads: int) -> Posterior:
        likelihood = self._likelihood(threads)
        scored = ScoreAccumulator.merged([state.tally for state in states if state.tally is not None])
        if self.floor is None:
            return conclude(likelihood, scored)
        found, pruned = _summary(likelihood, scored), sum(state.pruned for state in states)
        log_bound = float(log_sum(np.array([state.dropped for state in states]))) - found.log_evidence
        found = _above_floor(found, self.floor, self._space) if pruned else found
        found.diagnostics.update(pruned=pruned, dropped_mass=math.exp(log_bound), log_dropped_mass=log_bound)
        note = (
            f"{pruned:,} classes were ruled out by the measurements alone. Whatever the actions say, they "
            f"hold under 1e{math.ceil(max(log_bound / math.log(10), -300))} of the posterior."
        )
        job = replace(self.job, notes=(*self.job.notes, note)) if pruned else self.job
        return Posterior(job, self.engine, self.name, lambda: found, None, threads)


def _above_floor(found: Summary, floor: float, space: Space) -> Summary:
    """Without the models that a pruned one might outrank."""
    by_posterior, by_likelihood = found.by_posterior, found.by_likelihood
    least = floor + highest_log_prior(space) - found.log_evidence
    return replace(
        found,
        by_posterior=by_posterior.only(by_posterior.log_posterior >= least),
        by_likelihood=by_likelihood.only(by_likelihood.log_likelihood >= floor),
    )
