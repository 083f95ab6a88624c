"""The likelihood as an average over accounts of each experimenter. An engine supplies the filters.

The `robust` likelihood averages over who chose the actions, with which goal and how confidently. The others
are the same average with one account.

- A *kind* is the faithful expert, the observer, or a biased expert with one belief.
- An *expert* is a goal and a kind. Each takes a run of the filter at every node of the confidence.
- An *explanation* is a point of the confidence's grid and an expert; or else, and last, the protocol.
- A *slot* holds one experimenter's scores in one stage of the data.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import compress
from typing import NamedTuple

import numpy as np

from fasteeinfer.core import (
    NO_ACTION,
    UNRECORDED,
    Attribution,
    Candidates,
    Job,
    Likelihood,
    Rows,
    Scores,
    Weigh,
)
from fasteeinfer.utils import (
    SCRATCH,
    Floats,
    Integers,
    Mask,
    Tick,
    descending,
    log,
    part_of,
    require_memory,
    shares,
    silent,
)

from .accounts import Explained, experimenter_tables
from .confidence import Confidence, Inferred, confidence_of
from .screening import Screen
from .unrelated_actions import unrelated_evidence

FINALISTS = 32  # candidates whose best confidence is sought off the grid


class FilterRun(NamedTuple):
    """One pass of a filter over the data."""

    mode: str = "conventional"  # or "exact", "paper" or "observer"
    goal: int = 0
    belief: int | None = None  # None for an expert who believes in the candidate itself
    confidence: float = 0.0


class Average(NamedTuple):
    """Over the explanations. Each array ends in [experimenter, stage, candidate]."""

    log_likelihood: Floats
    transition: Floats
    shares: Floats  # [explanation, ...]
    curves: Floats  # [node, expert, ...]: the log-likelihood
    confidence: Confidence  # whose nodes those are


class MixtureLikelihood(Likelihood):
    """`log_beliefs` are the log priors of a biased expert's possible beliefs; with none, that account is left
    out. `stages` numbers each row's stage."""

    as_given = (FilterRun(),)  # the runs of the conventional likelihood

    def __init__(self, job: Job, log_beliefs: Sequence[float], stages: Integers | None) -> None:
        self.job = job
        self.data = data = job.data
        method = job.method
        self.expert = expert = None if method.likelihood == "conventional" else job.problem.expert
        self.names, self._owner = data.experimenter_numbers()
        self.slots = len(self.names), 1 if stages is None else int(stages.max()) + 1
        owners = self._owner[data.owners]
        self._slot_of = owners if stages is None else owners * self.slots[1] + stages
        self._choices = np.bincount(owners, data.chosen & (data.actions != NO_ACTION))
        self._unrecorded = np.bincount(owners, data.chosen & (data.actions == UNRECORDED))
        self._accounts = list(map(method.accounts, self.names))

        # Each experimenter's confidence, or None. One that is stated takes the place of every run's.
        self.stated: list[float | None] = [method.confidence or 0.0] * len(self.names)
        if expert is not None and method.confidence is None:
            self.stated = list(map(expert.confidence_of, self.names))
        value = None if None in self.stated else self.stated[0]
        self.confidence = confidence_of(value, expert, len(data.action_names), int(self._choices.max()))

        wanted = set().union(*self._accounts)
        kinds: list[tuple[str, str, int | None, float]] = [
            ("expert", "paper" if method.likelihood == "paper" else "exact", None, 0.0),
            ("observer", "observer", None, 0.0),
            *(("biased", "exact", *belief) for belief in enumerate(log_beliefs)),
        ]
        self._kinds = [kind for kind in kinds if kind[0] in wanted]
        self.account_of_kind = [kind[0] for kind in self._kinds]
        self.goals = expert.goals if expert else ()
        self.experts = [
            (mode, goal, belief) for goal in range(len(self.goals)) for _, mode, belief, _ in self._kinds
        ]
        self.explanations = len(self.confidence.grid) * len(self.experts) + 1

        count = len(self.confidence.nodes) * len(self.experts)
        # A lone run's own split into two terms is reported; an average is split at the conventional term.
        self.single = count <= 1 and method.likelihood != "robust"
        self.measures = not (self.single and count)
        self.n_runs = count + self.measures
        self._screens = job.screened and stages is None and count > 0
        self._mixed_at_once = max(1, SCRATCH // (self.explanations * math.prod(self.slots)))
        self.batch_size = self._mixed_at_once

    def runs_at(self, confidences: Floats, experts: Mask) -> list[FilterRun]:
        """[confidence and expert]."""
        chosen = list(compress(self.experts, experts))
        return [FilterRun(*expert, confidence) for confidence in confidences.tolist() for expert in chosen]

    @cached_property
    def runs(self) -> list[FilterRun]:
        """All that the average needs."""
        runs = self.runs_at(self.confidence.nodes, np.ones(len(self.experts), bool))
        return [*self.as_given, *runs] if self.measures else runs

    @cached_property
    def log_priors(self) -> Floats:
        """[expert or the protocol, experimenter]."""

        def of_account(account: str) -> list[float]:
            return [(account in names) / len(names) for names in self._accounts]

        by_kind = [log(of_account(account)) + log_belief for account, _, _, log_belief in self._kinds]
        by_expert = [log(goal.prior) + own for goal in self.goals for own in by_kind]
        return np.array([*by_expert, log(of_account("protocol"))])

    @cached_property
    def unrelated(self) -> Floats:
        """[experimenter, stage]: the log-probability of the actions under the protocol, if that is open."""
        if not any("protocol" in accounts for accounts in self._accounts):
            return np.zeros(self.slots)
        return unrelated_evidence(self.problem, self.data, self._slot_of, self.slots)

    @abstractmethod
    def filter(self, candidates: Candidates, runs: Sequence[FilterRun], tick: Tick = silent) -> Floats:
        """Scores [run, slot, transition or expert term, candidate]."""

    def sampled(self) -> "MixtureLikelihood | None":
        """On a fair sample of long data from one experimenter; otherwise None."""

    @abstractmethod
    def believed_values(self, log_weights: Floats) -> Rows:
        """What each unknown is believed to be, from the weight of each of a biased expert's beliefs."""

    def score(self, candidates: Candidates, tick: Tick = silent, weigh: Weigh | None = None) -> Scores:
        count = len(candidates)
        size = self.batch_size if self.measured is None else self._mixed_at_once
        slots = math.prod(self.slots)
        each = 2 * self.n_runs + 3 * self.explanations
        require_memory(
            8 * slots * (each * min(count, size) + 4 * count),
            f"Scoring {count:,} candidates at {slots:,} points",
        )
        parts = []
        for first in range(0, count, size):
            rows = slice(first, first + size)
            share = part_of(tick, first // size, -(-count // size))
            some = candidates[rows]
            weigh_some = weigh and partial(weigh, rows)
            screen = Screen(self, some, share) if self._screens and some.ndim == 1 else None
            if screen and screen.possible:
                parts.append(screen.scores(weigh_some))
            else:
                parts.append(self.scores_of(self.mix(self.filter(some, self.runs, share)), some, weigh_some))
        totals, transitions, attributions = zip(*parts, strict=True)
        return Scores(
            np.concatenate(totals, 2), np.concatenate(transitions, 2), reduce(Attribution.merge, attributions)
        )

    def mix(self, terms: Floats) -> Average:
        """From what `filter` gave for `runs`."""
        terms = terms.reshape(len(terms), *self.slots, *terms.shape[2:])
        if self.slots[1] > 1:
            terms = terms.cumsum(2)
        totals = terms[..., 0, :] + terms[..., 1, :]
        transition = terms[0, ..., 0, :]
        if self.single:
            return Average(totals[0], transition, np.ones((2, *transition.shape)), totals, self.confidence)
        curves = totals[1:].reshape(len(self.confidence.nodes), len(self.experts), *transition.shape)
        return self.average(curves, transition, self.confidence)

    def average(self, curves: Floats, transition: Floats, confidence: Confidence) -> Average:
        """From the experts' log-likelihoods at that confidence's nodes, and the conventional one."""
        log_priors = self.log_priors[..., None, None]
        on_grid = confidence.on_grid(curves)
        joint = np.empty((self.explanations, *transition.shape))
        of_experts = np.add.outer(confidence.log_weights, log_priors[:-1])
        np.add(on_grid, of_experts, joint[:-1].reshape(on_grid.shape))
        joint[-1] = transition + log_priors[-1] + self.unrelated[..., None]
        weights, total = shares(joint)
        return Average(total, transition, weights, curves, confidence)

    def scores_of(
        self, average: Average, candidates: Candidates, weigh: Callable[[Floats], Floats] | None
    ) -> Scores:
        """With `weigh`, they also say who chose the actions, summed over these candidates."""
        scores = Scores(average.log_likelihood, average.transition)
        if weigh is None or self.single:
            return scores
        weights, total = shares(weigh(scores.log_likelihood))
        chances = average.shares[:, :, -1]
        log_weights = [log(np.einsum("xec,c->xe", chances, weights)) + total]
        if not (self.experts and isinstance(average.confidence, Inferred)):
            return scores._replace(attribution=Attribution(log_weights))

        # The joint estimate (24) of the candidate and the confidence, under each one's likeliest expert.
        finalists = descending(scores.log_likelihood)[:FINALISTS]
        curves = average.curves[..., -1, finalists]
        likeliest = chances[:-1, :, finalists].reshape(-1, *curves.shape[1:]).sum(0).argmax(0)
        peaks, confidences = average.confidence.peak(
            np.take_along_axis(curves, likeliest[None, None], 1)[:, 0]
        )
        best = peaks.sum(0).argmax()
        winner = candidates[finalists[[best]]]
        settings = winner if winner.ndim == 2 else self.problem.space.settings_of(winner)
        estimates = np.where([value is None for value in self.stated], confidences[:, best], np.nan)
        attribution = Attribution(log_weights, float(peaks[:, best].sum()), settings[0], estimates)
        return scores._replace(attribution=attribution)

    def experimenter_tables(self, attribution: Attribution) -> dict[str, Rows]:
        peaks = attribution.peak_confidence
        people = [
            Explained(
                self.names[number],
                self._accounts[number],
                self.account_of_kind,
                own,
                self.confidence,
                np.nan if peaks is None else peaks[number],
            )
            for log_weights in attribution.log_weights
            for number, own in enumerate(log_weights.T)
        ]
        return experimenter_tables(people, self.goals, self.believed_values)

    def action_bound(self) -> float:
        """Any epsilon-greedy expert gives an action at most q + (1 - q) / |A|, where the conventional
        filter gives a recorded one 1 and an unrecorded one 1 / |A|. An average is at most its best term.
        """
        actions = len(self.data.action_names)
        bounds = self._unrecorded * math.log(actions)
        for number, (accounts, stated) in enumerate(zip(self._accounts, self.stated, strict=True)):
            if stated is not None and self.expert and self.expert.policy == "epsilon-greedy":
                bounds[number] += self._choices[number] * math.log(stated + (1 - stated) / actions)
            if "protocol" in accounts:
                of_experts = bounds[number] if len(accounts) > 1 else -np.inf
                bounds[number] = max(self.unrelated[number, -1], of_experts)
        return float(bounds.sum())
