"""Scoring in full only the classes, experts and confidences that hold the posterior.

The pairs of class and expert that hold all but `DROPPED` of it, by their rough scores, are scored at nodes
where the confidence's posterior is. The other classes keep their rough scores.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import cast

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.scores import Scores
from fasteeinfer.inference.accounts import ExperimenterGroup, Mixed
from fasteeinfer.inference.exploration import MARGIN, ExpertMasks, Exploration
from fasteeinfer.inference.mixture import MixtureLikelihood
from fasteeinfer.utils.logspace import Floats, shares
from fasteeinfer.utils.progress import part_of

DROPPED = 3e-4  # of the posterior, by the rough scores
DERIVED = 2e-4  # and the error that may come of deriving curves from the leader's, or from fewer nodes
Task = tuple[NDArray[np.intp], ExpertMasks]  # some of the classes, and the experts to score on them


class Screen(Exploration):
    def scores(self, weigh: Callable[[Floats], Floats] | None) -> Scores:
        if self._hopeless is not None and not self._contends.any():
            return Scores(self._hopeless[:, None], self.measured[:, None])
        self._explore()
        tasks = self._choose()
        kept = np.union1d(*(rows for rows, _ in tasks))
        totals = np.empty((len(self.measured), 1, len(self._classes)))
        for rough in self._rough:
            totals[rough.group.members, 0] = rough.total(rough.likely)
        if not kept.size:
            return Scores(totals, self.measured[:, None])
        focused = copy(self._likelihood)
        if self._is_smooth:
            focused.groups = [rough.focused(MARGIN + 3) for rough in self._rough]
        mixtures = focused.mix(self._in_full(focused, kept, tasks))
        if _spills(focused.groups, mixtures, self._log_mass[kept]):
            focused = self._likelihood
            mixtures = focused.mix(self._in_full(focused, kept, tasks))

        def weigh_kept(exact: Floats) -> Floats:
            every = totals.sum((0, 1))
            every[kept] = exact
            return cast(Callable[[Floats], Floats], weigh)(every)[kept]

        scores = focused.combine(mixtures, self._classes[kept], weigh and weigh_kept)
        totals[..., kept] = scores.by_experimenter
        return Scores(totals, self.measured[:, None], scores.attribution)

    def _choose(self) -> list[Task]:
        """For the experts who know the candidate, and for the biased ones, who seldom need many classes."""
        lead = self._leads()
        cells = [rough.log_shares(lead) for rough in self._rough]
        ascending = np.sort(np.concatenate([lead, *cells], None).clip(max=0))
        least = np.append(ascending, np.inf)[np.exp(ascending).cumsum().searchsorted(DROPPED)]
        tasks = []
        for own in (True, False):
            wanted = [
                (each >= least) & (rough.own == own)[:, None]
                for rough, each in zip(self._rough, cells, strict=True)
            ]
            rows = np.concatenate(wanted).any(0) | (own & (lead >= least))
            tasks.append((np.flatnonzero(rows), [each.any(1) for each in wanted]))
        return tasks

    def _in_full(
        self, likelihood: MixtureLikelihood, kept: NDArray[np.intp], tasks: list[Task]
    ) -> list[Floats]:
        """What `filter` gives for these classes, with the pairs that were dropped as impossible."""
        groups, found = likelihood.groups, []
        for group, rough in zip(groups, self._rough, strict=True):
            count = 1 + len(group.confidence.nodes) * len(group.experts)
            terms = np.zeros((count, len(self.measured), 2, len(kept)))
            terms[0, :, 0], terms[1:, :, 0] = self.measured[:, kept], -np.inf
            if self._is_given:
                terms[1:, group.members, 0] = rough.as_terms(kept)
            found.append(terms)
        for wanted, experts in () if self._is_given else tasks:
            derived = wanted[self._follow_leader(wanted, experts)]
            rows = np.setdiff1d(wanted, derived)
            # Experts who hold little of the posterior need fewer nodes.
            mass = max(self._shares(experts).sum(), DROPPED) if self._economises else np.inf
            sparser = [g.confidence.sparser(DERIVED / mass, self._choices) for g in groups]
            runs = [
                g.runs_at(c.nodes, np.flatnonzero(some))
                for g, c, some in zip(groups, sparser, experts, strict=True)
            ]
            scored = likelihood.filter(self._classes[rows], part_of(self._tick, 2, 3), runs)
            scored = [
                g.confidence.from_nodes_of(c, terms)
                for g, c, terms in zip(groups, sparser, scored, strict=True)
            ]
            for group, rough, some, every, terms in zip(
                groups, self._rough, experts, found, scored, strict=True
            ):
                places = 1 + np.flatnonzero(np.tile(some, len(group.confidence.nodes)))[:, None]
                every[places, ..., kept.searchsorted(rows)] = np.moveaxis(terms, 3, 1)
                if derived.size:
                    shifted = terms[..., rows == self._leader].repeat(len(derived), 3)
                    shifted[:, group.members, 0] += rough.offsets(some, derived, group.confidence.nodes)
                    every[places, ..., kept.searchsorted(derived)] = np.moveaxis(shifted, 3, 1)
        return found

    def _chances(self) -> Floats:
        """[class]: about its posterior, or that under a flat prior if it is more."""
        totals = np.sum([rough.total(rough.likely).sum(0) for rough in self._rough], 0)
        return np.maximum(shares(totals + self._log_mass)[0], shares(totals)[0]).clip(1e-300)

    def _shares(self, experts: ExpertMasks) -> Floats:
        """[class]: the part of that which lies with these experts, added up over the experimenters."""
        within = sum(rough.within(some).sum((0, 1)) for rough, some in zip(self._rough, experts, strict=True))
        return np.asarray(within * self._chances())

    def _follow_leader(self, rows: NDArray[np.intp], experts: ExpertMasks) -> NDArray[np.intp]:
        """Which of these are so like the leader that their curves can be derived from its own."""
        if self._leader not in rows or not self._economises:
            return rows[:0]
        errors = sum(rough.offset_errors(some) for rough, some in zip(self._rough, experts, strict=True))
        errors = np.where(rows == self._leader, np.inf, (errors * self._chances())[rows])
        order = np.argsort(errors.round(12), kind="stable")
        return order[errors[order].cumsum() < DERIVED]


def _spills(groups: Sequence[ExperimenterGroup], mixtures: Sequence[Mixed], log_mass: Floats) -> bool:
    """Whether the posterior reaches an end of the confidence's window, as when another class leads."""
    weights = shares(sum(mixed.log_likelihood.sum((0, 1)) for mixed in mixtures) + log_mass)[0]
    for group, mixed in zip(groups, mixtures, strict=True):
        assert mixed.shares is not None
        by_point = mixed.shares[:-1].reshape(group.shape[0], -1, len(weights))[group.confidence.window_ends()]
        if (by_point * weights).sum() > DROPPED / 4:
            return True
    return False
