"""The likelihood as an average over accounts of each experimenter. An engine supplies the filters."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from fasteeinfer.core.data import NO_ACTION, UNRECORDED, Readings
from fasteeinfer.core.job import Job
from fasteeinfer.core.posterior import Attribution, Rows, Scores
from fasteeinfer.core.protocols import Candidates, Likelihood, Weigh
from fasteeinfer.core.space import Settings
from fasteeinfer.inference.accounts import ExperimenterGroup, FilterRun, Mixed, attribute, experimenter_tables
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
        self.groups = self._group_by_confidence(owner_of, log_beliefs)
        self.measures = all(group.measures for group in self.groups)
        is_alike = all(group.kinds == self.groups[0].kinds for group in self.groups)
        self._screens = job.screened and stages is None and is_alike and bool(self.groups[0].kinds)
        each = sum((math.prod(group.shape) + 1) * math.prod(self.shape) for group in self.groups)
        self.batch_size = self._mixed_at_once = max(1, MIXED_AT_ONCE // each)

    def _group_by_confidence(
        self, owner_of: Integers, log_beliefs: Sequence[float]
    ) -> list[ExperimenterGroup]:
        method = self.method
        expert = self.expert
        if expert is None or method.likelihood == "conventional":
            return [ExperimenterGroup(np.arange(len(self.names)), self.names, method, None, Given(0.0), ())]
        by_value: dict[float | None, list[int]] = {}
        for number, name in enumerate(self.names):
            stated = expert.confidence_of(name)
            by_value.setdefault(stated if method.confidence is None else method.confidence, []).append(number)
        choices = int(np.bincount(owner_of, self.data.chosen).max()) if None in by_value else 0
        actions = len(self.data.action_names)
        return [
            ExperimenterGroup(
                np.array(members),
                self.names,
                method,
                expert,
                confidence_of(value, expert, actions, choices),
                log_beliefs,
            )
            for value, members in by_value.items()
        ]

    @property
    def runs(self) -> Runs:
        """All that the average needs."""
        return [group.runs for group in self.groups]

    @cached_property
    def unrelated(self) -> Floats | None:
        if not any("protocol" in self.method.accounts(name) for name in self.names):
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
            if (
                self._screens
                and np.ndim(some) == 1
                and (screen := Screen(self, np.asarray(some), share)).possible
            ):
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
        return experimenter_tables(attribution, self.groups, self.names, self.method, self.believed_values)

    def believed_values(self, log_weights: Floats) -> Rows:
        """What each unknown is believed to be, from the weight of each of a biased expert's beliefs."""
        return []

    def action_bound(self) -> float:
        """Any epsilon-greedy expert gives an action at most q + (1 - q) / |A|, where the conventional
        filter gives a recorded one 1 and an unrecorded one 1 / |A|. An average is at most its best term.
        """
        data = self.data
        actions = len(self.data.action_names)
        total = 0.0
        owner_of = self._owner.repeat(np.diff(data.starts))
        choices = np.bincount(owner_of, data.chosen & (data.actions != NO_ACTION))
        unrecorded = np.bincount(owner_of, data.chosen & (data.actions == UNRECORDED))
        for group in self.groups:
            likeliest = 1.0
            if isinstance(group.confidence, Given) and self.expert and self.expert.policy == "epsilon-greedy":
                likeliest = group.confidence.value + (1 - group.confidence.value) / actions
            for member in group.members:
                accounts = self.method.accounts(self.names[member])
                bounds = []
                if set(accounts) - {"protocol"}:
                    bounds.append(
                        choices[member] * math.log(likeliest) + unrecorded[member] * math.log(actions)
                    )
                if "protocol" in accounts and self.unrelated is not None:
                    bounds.append(self.unrelated[member, -1])
                total += max(bounds)
        return float(total)
