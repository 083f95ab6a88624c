"""The exhaustive search."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce

import numpy as np

from fasteeinfer.core import (
    MOST_TIED,
    RANKED,
    Attribution,
    Choices,
    Engine,
    Factor,
    Job,
    Likelihood,
    Model,
    Posterior,
    Ranked,
    Rows,
    Scores,
    Search,
    Space,
    Summary,
    added,
    guarded,
    ties_with,
)
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import (
    MANY,
    SCRATCH,
    AnyDict,
    AnyMapping,
    Array,
    Floats,
    Indices,
    Tick,
    TooLargeError,
    descending,
    log_sum,
    silent,
)

from .climbing import climb
from .course import refuse_impossible
from .resampling import NEGLIGIBLE

# Scores of some classes, reduced to what a result needs. Those of disjoint classes merge.


@immutable
class ScoreAccumulator:
    classes: Indices  # those still held one by one
    log_likelihood: Floats
    transition: Floats
    attribution: Attribution
    folded: list[Floats] = field(default_factory=list)  # the weight of the others, by each factor's class
    # Likewise the conventional weight of every class, held or not. If empty, the transition term may serve.
    measured: list[Floats] = field(default_factory=list)

    @classmethod
    def of(cls, classes: Indices, scores: Scores) -> "ScoreAccumulator":
        return cls(classes, scores.log_likelihood, scores.transition, scores.attribution)

    @classmethod
    def merged(cls, accumulators: Sequence["ScoreAccumulator"]) -> "ScoreAccumulator":
        if len(accumulators) == 1:
            return accumulators[0]
        *held, attributions, folded, measured = zip(
            *(vars(each).values() for each in accumulators), strict=True
        )
        classes, totals, transitions = map(np.concatenate, held)
        attribution = reduce(Attribution.merge, attributions)
        return cls(classes, totals, transitions, attribution, reduce(added, folded), reduce(added, measured))

    def trimmed(self, space: Space) -> "ScoreAccumulator":
        """With all but the leading classes folded into the sums. `measured` must already count them."""
        if len(self.classes) <= 2 * RANKED:
            return self
        choices = space.choices(self.classes)
        kept = np.zeros(len(choices), bool)
        for scores in self.log_likelihood, self.log_likelihood + space.log_favourite(choices):
            kept[_leading(scores)] = True
        kept[_leading(self._priorities(space, choices)[1])] = True
        folded = added(self.folded, space.weigh(choices[~kept], self.log_likelihood[~kept]))
        held = self.classes[kept], self.log_likelihood[kept], self.transition[kept]
        return ScoreAccumulator(*held, self.attribution, folded, self.measured)

    def _priorities(self, space: Space, choices: Choices) -> tuple[Floats, Floats]:
        """The log weights, and those plus Gumbel noise that depends on the class alone."""
        log_weights = self.log_likelihood + space.log_mass(choices)
        bits = (self.classes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        return log_weights, log_weights - np.log(-np.log(((bits >> np.uint64(12)) + 0.5) / 2**52))

    def _sample(self, space: Space, choices: Choices) -> dict[str, Array]:
        """The classes of highest priority, weighted so that they stand for those that were folded too."""
        log_weights, priorities = self._priorities(space, choices)
        floor = np.partition(priorities, -RANKED)[-RANKED] if len(priorities) > RANKED else -np.inf
        kept = priorities > floor
        chances = -np.expm1(-np.exp(np.minimum(log_weights[kept] - floor, 50)))
        return {"classes": self.classes[kept], "log_weights": log_weights[kept] - np.log(chances)}

    def possible(self, space: Space) -> bool:
        """Whether any class has a posterior above zero."""
        alive = self.classes[self.log_likelihood > -np.inf]
        return len(alive) == space.size or bool((space.log_mass_of(alive) > -np.inf).any())

    def summary(self, space: Space, tables: dict[str, Rows], measures: bool = False) -> Summary:
        """If it `measures`, the transition term is the conventional likelihood."""
        choices = space.choices(self.classes)
        full = added(self.folded, space.weigh(choices, self.log_likelihood))
        measured = self.measured or (space.weigh(choices, self.transition) if measures else None)
        log_evidence = float(log_sum(full[0]))
        return Summary(
            space.log_marginals(full),
            None if measured is None else space.log_marginals(measured),
            self.ranked(space, choices, log_evidence, by_posterior=True),
            self.ranked(space, choices, log_evidence, by_posterior=False),
            log_evidence,
            tables,
            self.attribution.peak_settings,
            {"classes": space.size},
            self._sample(space, choices) if self.measured else {},
            measured_log_evidence=math.nan if measured is None else float(log_sum(measured[0])),
        )

    def ranked(self, space: Space, choices: Choices, log_evidence: float, by_posterior: bool) -> Ranked:
        """The best candidates, drawn from their classes best first."""
        scores = self.log_likelihood + (space.log_favourite(choices) if by_posterior else 0)
        level = ties_with(scores.max())
        factors = [factor for factor in space.factors if factor.unknowns]
        varied = choices[:, [bool(factor.unknowns) for factor in space.factors]]
        members = {row: list(map(Factor.members, factors, varied[row])) for row in _leading(scores).tolist()}
        heap = [(-scores[row], row, (0,) * len(factors), 0) for row in members]
        heapq.heapify(heap)
        rows: list[int] = []
        options = []
        while heap and (len(rows) < RANKED or (-heap[0][0] >= level and len(rows) < MOST_TIED)):
            depth, row, places, first = heapq.heappop(heap)
            rows.append(row)
            options.append([within[place] for within, place in zip(members[row], places, strict=True)])
            for axis in range(first, len(factors)):  # later axes only, so that each candidate is met once
                if len(pair := members[row][axis][places[axis] : places[axis] + 2]) == 2:
                    now, then = factors[axis].log_prior[pair].tolist()
                    further = (*places[:axis], places[axis] + 1, *places[axis + 1 :])
                    heapq.heappush(
                        heap, (depth + (now - then if by_posterior and now > then else 0), row, further, axis)
                    )

        settings = np.empty((len(rows), space.n_unknowns), np.int32)
        log_prior = np.zeros(len(rows))
        for factor, picked in zip(factors, np.array(options, np.intp).T, strict=True):
            settings[:, factor.unknowns] = factor.options[picked]
            log_prior += factor.log_prior[picked]
        tied = sum(
            math.prod(
                int((f.log_prior[within] >= ties_with(f.log_prior[within[0]])).sum())
                if by_posterior
                else len(within)
                for f, within in zip(factors, members[row], strict=True)
            )
            for row in members
            if scores[row] >= level
        )
        log_likelihood = self.log_likelihood[rows]
        return Ranked(
            settings, log_likelihood, self.transition[rows], log_likelihood + log_prior - log_evidence, tied
        )


def _leading(scores: Floats) -> Indices:
    """The highest, with any that are tied for first place."""
    count = min(max(RANKED, int((scores >= ties_with(scores.max())).sum())), MOST_TIED, len(scores))
    above = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return above[descending(scores[above])[:count]]


# Which classes need no more than a conventional pass, because no account of the actions could save them.


def plan_pruning(likelihood: Likelihood, tick: Tick = silent) -> AnyDict:
    """`Exhaustive`'s `floor` and `spared`, from a climb; nothing if it met no possible candidate.

    The priors of the classes below the floor sum to at most 1, so together they weigh less than exp(floor).
    The best class met with each value of each unknown is spared, so that no value is left looking impossible.
    """
    ranked, log_posteriors = climb(likelihood, tick=tick)
    if not len(ranked):
        return {}
    rows = np.concatenate([np.unique(column, return_index=True)[1] for column in ranked.T])
    space = likelihood.problem.space
    last_leader = log_posteriors[:MANY][-1] - space.highest_log_prior  # so that they can still be ranked
    floor = min(log_posteriors.max() + math.log(NEGLIGIBLE), last_leader - 1)
    spared = np.unique(space.classes_of(ranked[rows])).tolist()
    return {"floor": float(math.floor(floor)), "spared": spared}  # whole, so that processors agree


# What a summary leaves out after a screened search.

RANKED_WITHIN = 6.0  # nats behind the best model, from which a summary lists no more
UNLIKELY = 0.1  # an account's probability, below which what holds only under it is not worked out


def without_rough_parts(found: Summary, job: Job) -> Summary:
    """Without the models whose scores may be rough, or what holds only under an account that is unlikely."""
    expert = job.problem.expert
    tables = dict(found.tables)
    abridged = []
    inferred = ["confidence", "confidence_posterior"] if expert and expert.confidence is None else []
    for accounts, names in (
        (["biased"], ["believed"]),
        (["expert", "observer", "biased"], ["goals", *inferred]),
    ):
        chances = defaultdict[str | None, float](float)
        for row in found.tables["accounts"]:
            if row["account"] in accounts:
                chances[row["experimenter"]] += row["probability"]
        for name in names if min(chances.values(), default=1) < UNLIKELY else ():
            tables[name] = [row for row in tables[name] if chances[row["experimenter"]] >= UNLIKELY]
            abridged.append(name)
    log_posterior = found.by_posterior.log_posterior[0] - RANKED_WITHIN
    log_likelihood = found.by_likelihood.log_likelihood[0] - RANKED_WITHIN
    return replace(_only_above(found, log_posterior, log_likelihood), tables=tables, abridged=tuple(abridged))


def _only_above(found: Summary, log_posterior: float, log_likelihood: float) -> Summary:
    first = found.by_posterior.only(found.by_posterior.log_posterior >= log_posterior)
    second = found.by_likelihood.only(found.by_likelihood.log_likelihood >= log_likelihood)
    return replace(found, by_posterior=first, by_likelihood=second)


# Scoring every class of candidates, a range at a time.

MOST_KEPT = 10_000_000  # candidates whose scores a result holds one by one
MOST_CLASSES = 10**12
MOST_CANDIDATES = 2**200
PARTS = 16, 512  # the fewest, if there are blocks enough, and the most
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
    tables = likelihood.experimenter_tables(scored.attribution)
    found = guarded(scored.summary(likelihood.problem.space, tables, likelihood.measures), likelihood.job)
    return without_rough_parts(found, likelihood.job) if likelihood.job.screened else found


def conclude(likelihood: Likelihood, scored: ScoreAccumulator) -> Posterior:
    """From an accumulator that has met every class, in order."""
    problem = likelihood.problem
    scores = None
    if not scored.possible(problem.space):
        refuse_impossible(likelihood)
    if not (streams(problem) or likelihood.job.screened):
        scores = problem.space.per_candidate(np.array([scored.log_likelihood, scored.transition]))
    summarise = partial(_summary, likelihood, scored)
    return Posterior(likelihood.job, likelihood.engine, "exhaustive", summarise, scores, likelihood.threads)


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
    `floor` get only that conventional pass, unless they are `spared`. A `scan` has what planning "measured".
    """

    name = "exhaustive"
    label = "Scoring candidates"
    state_type = RangeState

    def __init__(
        self,
        engine: Engine,
        job: Job,
        batch_size: int | None = None,
        measure: bool = True,
        floor: float | None = None,
        spared: Sequence[int] = (),
        scan: Mapping[str, Floats] | None = None,
    ) -> None:
        self.engine = engine
        self.job = job
        self._space = job.problem.space
        self.measure = measure
        self.floor = floor
        self.spared = list(spared)
        self.scan = scan
        self._span = self._space.size
        if batch_size is not None:
            worthwhile = PARTS[0] * self._space.size // batch_size
            affordable = SCRATCH // sum(factor.size for factor in self._space.factors)  # each part's sums
            parts = max(PARTS[0], min(PARTS[1], worthwhile, affordable))
            self._span = -(-self._space.size // (parts * ALIGNED)) * ALIGNED
        self.parts = -(-self._space.size // self._span)
        self._likelihood_on = lru_cache(1)(partial(engine.likelihood, job))  # by the number of threads

    def options(self) -> AnyDict:
        return {"measure": self.measure, "floor": self.floor, "spared": self.spared, "scan": self.scan}

    def is_outdated(self, state: AnyMapping) -> bool:
        """Earlier releases kept experimenters with different stated confidences apart."""
        return len(state["tally"]["attribution"]["log_weights"]) > 1

    def advance(self, part: int, state: RangeState | None, threads: int, tick: Tick = silent) -> RangeState:
        """One more batch of a part's classes."""
        space = self._space
        likelihood = self._likelihood_on(threads)
        likelihood.measured = self.scan["measured"] if self.scan else None
        first = part * self._span
        last = min(first + self._span, space.size)
        state = state or RangeState(first)
        size = (likelihood if self.floor is None else likelihood.conventional()).batch_size
        stop = last if self.parts == 1 else min(state.next + size, last)
        classes = kept = np.arange(state.next, stop)

        measured = None
        dropped = state.dropped
        if self.floor is not None or (self.measure and not likelihood.measures):
            measured = likelihood.conventional().score(classes, tick).transition
        if self.floor is not None and measured is not None:
            likelihood.least_log_evidence = self.floor - math.log(NEGLIGIBLE)
            ceiling = measured + likelihood.action_bound()
            is_low = (ceiling < self.floor) & ~np.isin(classes, self.spared)
            kept = classes[~is_low]
            dropped = float(log_sum(np.append(ceiling[is_low] + space.log_mass_of(classes[is_low]), dropped)))

        scored = ScoreAccumulator(kept, np.zeros(0), np.zeros(0), Attribution([]))
        if len(kept):
            scores = likelihood.score(kept, tick, lambda rows, total: total + space.log_mass_of(kept[rows]))
            scored = ScoreAccumulator.of(kept, scores)
        if self.measure or measured is not None:
            measured = scored.transition if measured is None else measured
            scored = replace(scored, measured=space.weigh(space.choices(classes), measured))
        if state.tally is not None:
            scored = ScoreAccumulator.merged([state.tally, scored])
        if streams(self.job.problem):
            scored = scored.trimmed(space)
        pruned = state.pruned + len(classes) - len(kept)
        return RangeState(stop, scored, pruned, dropped, (stop - first) / (last - first))

    def conclude(self, states: Sequence[RangeState], threads: int) -> Posterior:
        likelihood = self._likelihood_on(threads)
        scored = ScoreAccumulator.merged([state.tally for state in states if state.tally is not None])
        if self.floor is None:
            return conclude(likelihood, scored)
        found = _summary(likelihood, scored)
        pruned = sum(state.pruned for state in states)
        log_bound = float(log_sum(np.array([state.dropped for state in states]))) - found.log_evidence
        if pruned:  # so leave out the models that a pruned one might outrank
            found = _only_above(
                found, self.floor + self._space.highest_log_prior - found.log_evidence, self.floor
            )
        found.diagnostics.update(pruned=pruned, dropped_mass=math.exp(log_bound), log_dropped_mass=log_bound)
        note = (
            f"{pruned:,} classes were ruled out by the measurements alone. Whatever the actions say, they "
            f"hold under 1e{math.ceil(max(log_bound / math.log(10), -300))} of the posterior."
        )
        job = replace(self.job, notes=(*self.job.notes, note)) if pruned else self.job
        return Posterior(job, self.engine, self.name, lambda: found, None, threads)
