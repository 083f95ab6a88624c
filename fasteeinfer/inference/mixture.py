"""The likelihood as an average over accounts of each experimenter. An engine supplies the filters."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from fasteeinfer.core.data import NO_ACTION, UNRECORDED, Readings
from fasteeinfer.core.job import Job
from fasteeinfer.core.posterior import Attribution, Rows, Scores
from fasteeinfer.core.protocols import Candidates, Likelihood, Weigh
from fasteeinfer.core.space import Settings
from fasteeinfer.inference.accounts import (
    ExperimenterGroup,
    Explained,
    FilterRun,
    Mixed,
    attribute,
    experimenter_tables,
)
from fasteeinfer.inference.confidence import Given, confidence_of
from fasteeinfer.inference.screening import Screen
from fasteeinfer.inference.unrelated_actions import unrelated_evidence
from fasteeinfer.utils.logspace import Floats, Indices, Integers
from fasteeinfer.utils.progress import Tick, part_of, silent
from fasteeinfer.utils.resources import require_memory

Runs = Sequence[Sequence[FilterRun]]  # [group of experimenters][run]
MIXED_AT_ONCE = 1 << 22  # candidates x explanations


class MixtureLikelihood(Likelihood):
    """`log_beliefs` are the log priors of a biased expert's possible beliefs; with none, that account is left
    out. A *slot* holds one experimenter's scores in one stage."""

    def __init__(self, job: Job, log_beliefs: Sequence[float], stages: Integers | None) -> None:
        self.job = job
        self.data = job.data
        self.method = job.method
        self.expert = job.problem.expert
        self.names, self._owner = job.data.experimenter_numbers()
        self.shape = len(self.names), 1 if stages is None else int(stages.max()) + 1
        owner_of = self._owner.repeat(np.diff(job.data.starts))
        self._slot_of = owner_of if stages is None else owner_of * self.shape[1] + stages
        self._choices = np.bincount(owner_of, self.data.chosen & (self.data.actions != NO_ACTION))
        self._unrecorded = np.bincount(owner_of, self.data.chosen & (self.data.actions == UNRECORDED))
        self._accounts = list(map(self.method.accounts, self.names))
        self.groups = list(self._group_by_confidence(log_beliefs))
        self.measures = all(group.measures for group in self.groups)
        is_alike = all(group.kinds == self.groups[0].kinds for group in self.groups)
        self._screens = job.screened and stages is None and is_alike and bool(self.groups[0].kinds)
        each = sum((math.prod(group.shape) + 1) * math.prod(self.shape) for group in self.groups)
        self.batch_size = self._mixed_at_once = max(1, MIXED_AT_ONCE // each)

    def _group_by_confidence(self, log_beliefs: Sequence[float]) -> Iterator[ExperimenterGroup]:
        method = self.method
        expert = None if method.likelihood == "conventional" else self.expert
        by_value: dict[float | None, list[int]] = {}
        for number, name in enumerate(self.names):
            stated = expert.confidence_of(name) if expert else 0.0
            by_value.setdefault(stated if method.confidence is None else method.confidence, []).append(number)
        for value, members in by_value.items():
            confidence = confidence_of(value, expert, len(self.data.action_names), int(self._choices.max()))
            accounts = [self._accounts[member] for member in members]
            yield ExperimenterGroup(np.array(members), accounts, method, expert, confidence, log_beliefs)

    @property
    def runs(self) -> Runs:
        """All that the average needs."""
        return [group.runs for group in self.groups]

    @cached_property
    def unrelated(self) -> Floats | None:
        if not any("protocol" in accounts for accounts in self._accounts):
            return None
        log_odds = self.problem.log_odds(Readings(self.data.values, self.data.depth))
        return unrelated_evidence(self.data, log_odds, self._slot_of, self.shape)

    @abstractmethod
    def filter(self, candidates: Candidates, tick: Tick, runs: Runs) -> list[Floats]:
        """Each group's scores [run, slot, transition or expert term, candidate], for one batch."""

    def score(self, candidates: Candidates, tick: Tick = silent, weigh: Weigh | None = None) -> Scores:
        count = len(candidates)
        size = self.batch_size if self.measured is None else self._mixed_at_once
        parts = []
        each = sum(2 * group.n_runs + 3 * math.prod(group.shape) for group in self.groups)
        slots = math.prod(self.shape)
        require_memory(
            8 * slots * (each * min(count, size) + 4 * count),
            f"Scoring {count:,} candidates at {slots:,} points",
        )
        for first in range(0, count, size):
            rows = slice(first, first + size)
            share = part_of(tick, first // size, -(-count // size))
            some = candidates[rows]
            weigh_some = weigh and partial(weigh, rows)
            screen = Screen(self, np.asarray(some), share) if self._screens and np.ndim(some) == 1 else None
            if screen and screen.possible:
                parts.append(screen.scores(weigh_some))
            else:
                parts.append(self.combine(self.mix(self.filter(some, share, self.runs)), some, weigh_some))
        if len(parts) == 1:
            return parts[0]
        totals, transitions, attributions = zip(*parts, strict=True)
        return Scores(
            np.concatenate(totals, 2), np.concatenate(transitions, 2), reduce(Attribution.merge, attributions)
        )

    def sampled(self) -> "MixtureLikelihood | None":
        """On a fair sample of long data from one experimenter; otherwise None."""
        return None

    def mix(self, terms: list[Floats]) -> list[Mixed]:
        """Each group's average over its explanations, from what `filter` gave."""
        mixtures = []
        for group, scores in zip(self.groups, terms, strict=True):
            members = group.members if len(self.groups) > 1 else slice(None)
            scores = scores.reshape(len(scores), *self.shape, *scores.shape[2:])[:, members]
            unrelated = None if self.unrelated is None else self.unrelated[members]
            mixtures.append(group.mix(scores.cumsum(2) if self.shape[1] > 1 else scores, unrelated))
        return mixtures

    def combine(
        self, mixtures: list[Mixed], candidates: Candidates, weigh: Callable[[Floats], Floats] | None
    ) -> Scores:
        scores = Scores(*mixtures[0][:2])
        if len(mixtures) > 1:
            order = np.argsort(np.concatenate([group.members for group in self.groups]))
            total, transition = (
                np.concatenate([part[field] for part in mixtures])[order] for field in (0, 1)
            )
            scores = Scores(total, transition)
        if weigh is None or all(group.single for group in self.groups):
            return scores

        def settings_of(rows: Indices) -> Settings:
            chosen: Any = np.asarray(candidates)[rows]
            return chosen if chosen.ndim == 2 else self.problem.space.settings_of(chosen)

        total = scores.log_likelihood
        return scores._replace(attribution=attribute(self.groups, mixtures, total, weigh(total), settings_of))

    def experimenter_tables(self, attribution: Attribution) -> dict[str, Rows]:
        people = []
        peaks = attribution.peak_confidence
        for group, log_weights in zip(self.groups, attribution.log_weights, strict=False):
            kinds = [account for account, *_ in group.kinds]
            for member, own in zip(group.members, log_weights.T, strict=True):
                peak = np.nan if peaks is None else peaks[member]
                people.append(
                    Explained(self.names[member], self._accounts[member], kinds, own, group.confidence, peak)
                )
        return experimenter_tables(people, self.groups[0].goals, self.believed_values)

    @abstractmethod
    def believed_values(self, log_weights: Floats) -> Rows:
        """What each unknown is believed to be, from the weight of each of a biased expert's beliefs."""

    def action_bound(self) -> float:
        """Any epsilon-greedy expert gives an action at most q + (1 - q) / |A|, where the conventional
        filter gives a recorded one 1 and an unrecorded one 1 / |A|. An average is at most its best term.
        """
        actions = len(self.data.action_names)
        bounds = self._unrecorded * math.log(actions)
        for group in self.groups:
            if isinstance(group.confidence, Given) and self.expert and self.expert.policy == "epsilon-greedy":
                likeliest = group.confidence.value + (1 - group.confidence.value) / actions
                bounds[group.members] += self._choices[group.members] * math.log(likeliest)
        for member, accounts in enumerate(self._accounts):
            if "protocol" in accounts and self.unrelated is not None:
                bounds[member] = max(
                    self.unrelated[member, -1], bounds[member] if len(accounts) > 1 else -np.inf
                )
        return float(bounds.sum())
