"""Scores of some classes, reduced to what a result needs. Those of disjoint classes merge."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.posterior import MOST_TIED, RANKED, Ranked, Summary, ties_with
from fasteeinfer.core.protocols import Likelihood
from fasteeinfer.core.scores import Attribution
from fasteeinfer.core.space import Choices, Space
from fasteeinfer.utils.logspace import Floats, log_sum
from fasteeinfer.utils.progress import Tick, silent


@dataclass(frozen=True, eq=False)
class ScoreAccumulator:
    classes: NDArray[np.int64]  # those still held one by one
    log_likelihood: Floats
    transition: Floats
    attribution: Attribution
    folded: list[Floats] = field(default_factory=list)  # the weight of the others, by each factor's class
    # Likewise the conventional weight of every class, held or not. If empty, the transition term may serve.
    measured: list[Floats] = field(default_factory=list)

    @classmethod
    def of(
        cls, likelihood: Likelihood, classes: NDArray[np.int64], tick: Tick = silent
    ) -> "ScoreAccumulator":
        """Scores these classes."""
        if not len(classes):
            return cls.empty()
        space = likelihood.problem.space
        scores = likelihood.score(classes, tick, lambda rows, total: total + space.log_mass_of(classes[rows]))
        return cls(classes, scores.log_likelihood, scores.transition, scores.attribution)

    @classmethod
    def empty(cls) -> "ScoreAccumulator":
        return cls(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), Attribution([]))

    @classmethod
    def merged(cls, accumulators: Sequence["ScoreAccumulator"]) -> "ScoreAccumulator":
        if len(accumulators) == 1:
            return accumulators[0]
        return cls(
            np.concatenate([accumulator.classes for accumulator in accumulators]),
            np.concatenate([accumulator.log_likelihood for accumulator in accumulators]),
            np.concatenate([accumulator.transition for accumulator in accumulators]),
            reduce(Attribution.merge, (accumulator.attribution for accumulator in accumulators)),
            reduce(_added, (accumulator.folded for accumulator in accumulators)),
            reduce(_added, (accumulator.measured for accumulator in accumulators)),
        )

    def trimmed(self, space: Space) -> "ScoreAccumulator":
        """With all but the leading classes folded into the sums. `measured` must already count them."""
        if len(self.classes) <= 2 * RANKED:
            return self
        choices = space.choices(self.classes)
        kept = np.zeros(len(choices), bool)
        for scores in self.log_likelihood, self.log_likelihood + space.log_favourite(choices):
            kept[_leading(scores)] = True
        kept[_leading(self._priorities(space, choices)[1])] = True
        folded = _added(self.folded, weigh(space, choices[~kept], self.log_likelihood[~kept]))
        held = self.classes[kept], self.log_likelihood[kept], self.transition[kept]
        return ScoreAccumulator(*held, self.attribution, folded, self.measured)

    def _priorities(self, space: Space, choices: Choices) -> tuple[Floats, Floats]:
        """The log weights, and those plus Gumbel noise that depends on the class alone."""
        log_weights = self.log_likelihood + space.log_mass(choices)
        bits = (self.classes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        return log_weights, log_weights - np.log(-np.log(((bits >> np.uint64(12)) + 0.5) / 2**52))

    def _sample(self, space: Space, choices: Choices) -> dict[str, NDArray[Any]]:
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

    def summary(self, likelihood: Likelihood) -> Summary:
        space = likelihood.problem.space
        choices = space.choices(self.classes)
        full = _added(self.folded, weigh(space, choices, self.log_likelihood))
        measured = self.measured or (weigh(space, choices, self.transition) if likelihood.measures else None)
        log_evidence = float(log_sum(full[0]))
        return Summary(
            space.log_marginals(full),
            None if measured is None else space.log_marginals(measured),
            self.ranked(space, choices, log_evidence, by_posterior=True),
            self.ranked(space, choices, log_evidence, by_posterior=False),
            log_evidence,
            likelihood.experimenter_tables(self.attribution),
            self.attribution.peak_settings,
            {"classes": space.size},
            self._sample(space, choices) if self.measured else {},
            measured_log_evidence=math.nan if measured is None else float(log_sum(measured[0])),
        )

    def ranked(self, space: Space, choices: Choices, log_evidence: float, by_posterior: bool) -> Ranked:
        """The best candidates, drawn from their classes best first."""
        scores = self.log_likelihood + (space.log_favourite(choices) if by_posterior else 0)
        level, varied = ties_with(scores.max()), [i for i, f in enumerate(space.factors) if f.unknowns]
        factors, leaders = [space.factors[i] for i in varied], _leading(scores)
        members = {
            row: [f.members(choices[row, i]) for i, f in zip(varied, factors, strict=True)]
            for row in leaders.tolist()
        }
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

        settings, log_prior = np.empty((len(rows), space.n_unknowns), np.int32), np.zeros(len(rows))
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


def _leading(scores: Floats) -> NDArray[np.intp]:
    """The highest, with any that are tied for first place."""
    count = min(max(RANKED, int((scores >= ties_with(scores.max())).sum())), MOST_TIED, len(scores))
    above = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return above[np.argsort(-scores[above], kind="stable")[:count]]


def weigh(space: Space, choices: Choices, log_likelihood: Floats) -> list[Floats]:
    """Likelihood times prior, summed by each factor's class."""
    return space.fold(choices, log_likelihood + space.log_mass(choices))


def _added(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return list(map(np.logaddexp, first, second)) if first and second else first or second
