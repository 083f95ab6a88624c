"""Screening: rough scores for every class and expert, then full ones for those that hold the posterior.

In full, each *cell*, a pair of an expert and a class, takes a filter at every node of the confidence.
`Screen.scores` spares most of them, in five steps:

1. The readings alone pick a *leader* among the classes.
2. Every expert is scored on the leader at a few nodes. That gives each a curve over the confidence.
3. The experts who know the class are *tried* on the other classes, at one confidence. The leader's curve,
   tilted to pass through that score, stands for the cell's own.
4. A biased expert is taken to suit every class as they do the leader, and is tried where that could matter.
   If another class now leads by far, it takes the leader's place, and these steps are repeated.
5. The cells that hold all but `DROPPED` of the posterior are scored in full, at nodes where it lies.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.core.data import UNRECORDED
from fasteeinfer.core.posterior import Scores
from fasteeinfer.inference.accounts import ExperimenterGroup, FilterRun, Mixed
from fasteeinfer.inference.confidence import Given
from fasteeinfer.inference.exhaustive import ALIGNED
from fasteeinfer.inference.resampling import thinned
from fasteeinfer.utils.logspace import Floats, Indices, Mask, log_sum, shares
from fasteeinfer.utils.progress import Tick, part_of, silent

if TYPE_CHECKING:
    from fasteeinfer.inference.mixture import MixtureLikelihood

# These keep every probability within the manual's 0.001 of the full calculation.
DROPPED = 3e-4  # of the posterior, by the rough scores
MARGIN = 12.0  # nats behind the best, from which a score cannot matter; twice that if it is only a guess
LEAST_SLACK = 2.0  # nats by which a biased expert may suit another class better than the leader
FAR_AHEAD = 4.0  # nats
LIKELIHOOD_SHARE = 0.1  # the weight of a flat prior in the choice, so that the likeliest classes are kept too


def _difference(one: Floats, other: Floats, impossible: float = 0.0) -> Floats:
    return np.subtract(
        one, other, np.full(np.broadcast(one, other).shape, impossible), where=one + other > -np.inf
    )


class LeaderCurves:
    """What the actions add to the leader's log-likelihood, for one group of experimenters.

    Between two classes that differs by nothing at no confidence, and then grows as one choice's log-odds do.
    So one score, at the grid's `point`, gives another class's curve. That is exact if the states are seen.
    """

    def __init__(self, group: ExperimenterGroup, at_nodes: Floats, choices: int) -> None:
        """From [coarse node, expert, experimenter]."""
        self.members = group.members
        self.coarse = coarse = group.confidence.coarse()
        self.error = coarse.error(choices)
        curves = coarse.on_grid(at_nodes)
        best = curves.max(1).sum(1).argmax()
        point = int(np.clip(best, *coarse.informative_range(choices)))
        self.point = coarse.grid[[point]]
        self.at_point = curves[point]
        self._growth = (coarse.log_odds(coarse.grid) / coarse.log_odds(self.point))[:, None, None, None]
        self._rest = _difference(curves[..., None], self._growth * self.at_point[..., None])
        # The most that averaging over the confidence takes from a score: its posterior narrows as the root.
        self.averaging = 1.5 + math.log1p(choices) / 2 if len(coarse.grid) > 1 else 0.0

    def through(self, experts: Mask, actions: Floats) -> Floats:
        """[grid point, expert, experimenter, class]: the curves that have these scores at `point`."""
        return self._rest[:, experts] + self._growth * actions

    def averaged(self, experts: Mask, actions: Floats) -> Floats:
        return log_sum(self.through(experts, actions) + self.coarse.log_weights[:, None, None, None])


class Screen:
    """One batch of classes. Scores are by [expert, experimenter, class], and count the account's prior."""

    def __init__(self, likelihood: "MixtureLikelihood", classes: Indices, tick: Tick) -> None:
        self._likelihood = likelihood
        self._classes = classes
        self._tick = tick
        groups = likelihood.groups
        space = likelihood.problem.space
        self._log_mass = space.log_mass_of(classes)
        self._choices = int(likelihood.data.chosen.sum())
        self._own = np.array([expert.belief is None for expert in groups[0].experts], bool)
        self._is_given = all(isinstance(group.confidence, Given) for group in groups)
        # An unrecorded action makes an observer's score jump with the confidence.
        self._is_smooth = not (likelihood.data.actions == UNRECORDED).any()
        # This batch's share of the evidence that is known to lie in the whole space.
        self._elsewhere = likelihood.least_log_evidence + math.log(len(classes) / space.size / 2)

        if likelihood.measured is None:
            terms = likelihood.filter(classes, part_of(tick, 0, 3), [[FilterRun()]] * len(groups))
            self._measured = np.sum(terms, (0, 1, 3))  # [experimenter, class]
        else:
            self._measured = likelihood.measured[:, classes]
        by_readings = self._measured.sum(0) + self._log_mass
        self._leader = int(by_readings.round(6).argmax())  # rounded, so that processors agree
        self._is_close = by_readings > by_readings[self._leader] - 2 * MARGIN
        self.possible = bool(np.isfinite(by_readings[self._leader]))

        self._log_prior = np.empty((len(self._own), len(self._measured), 1))
        self._protocol = self._measured + (0.0 if likelihood.unrelated is None else likelihood.unrelated)
        for group in groups:
            of_experts, of_protocol = group.log_priors
            self._log_prior[:, group.members] = of_experts.reshape(-1, len(group.members), 1)
            self._protocol[group.members] += of_protocol[:, None]

    def scores(self, weigh: Callable[[Floats], Floats] | None) -> Scores:
        earlier = set[int]()
        while self._leader not in earlier:
            earlier.add(self._leader)
            self._score_leader()
            contenders = self._contenders(0.0)
            self._try(self._own, contenders, part_of(self._tick, 1, 3))
            slack = self._try_biased()
            self._try(self._own, self._contenders(slack) & ~contenders, silent)
            self._leader = self._next_leader()

        kept, cells = self._choose()
        totals = self._total(self._likely)[:, None]
        if not kept.size:
            return Scores(totals, self._measured[:, None])

        def weigh_kept(exact: Floats) -> Floats:
            assert weigh is not None
            every = totals.sum((0, 1))
            every[kept] = exact
            return weigh(every)[kept]

        for focused in (self._focused(kept, cells), self._likelihood):
            mixtures = focused.mix(self._in_full(focused.groups, kept, cells > -np.inf))
            if not any(map(_is_cut_off, focused.groups, mixtures)):
                break
        full = focused.combine(mixtures, self._classes[kept], weigh and weigh_kept)
        totals[..., kept] = full.by_experimenter
        return Scores(totals, self._measured[:, None], full.attribution)

    def _filter(self, experts: Mask, rows: Any, confidences: Sequence[Floats], tick: Tick) -> list[Floats]:
        """What the actions add in each group, as [confidence, expert, experimenter, class]."""
        groups = self._likelihood.groups
        chosen = np.flatnonzero(experts)
        runs = [group.runs_at(own, chosen) for group, own in zip(groups, confidences, strict=True)]
        found = []
        for group, terms in zip(
            groups, self._likelihood.filter(self._classes[rows], tick, runs), strict=True
        ):
            totals = terms[:, group.members].sum(2)
            measured = self._measured[group.members][:, rows]
            actions = totals - np.where(measured > -np.inf, measured, 0)
            found.append(actions.reshape(-1, len(chosen), *measured.shape))
        return found

    def _total(self, by_expert: Floats) -> Floats:
        """[experimenter, class], with the protocol account."""
        return log_sum(np.concatenate([by_expert, self._protocol[None]]))

    def _leads(self, totals: Floats) -> Floats:
        """[class]: the most that its log share of the posterior can be, if these are its scores."""
        sure = self._total(self._sure).sum(0)
        highest_prior = self._likelihood.problem.space.highest_log_prior
        with np.errstate(invalid="ignore"):
            by_posterior = totals + self._log_mass - max(log_sum(sure + self._log_mass), self._elsewhere)
            by_likelihood = totals - max(log_sum(sure), self._elsewhere - highest_prior)
        return np.fmax(by_posterior, by_likelihood + math.log(LIKELIHOOD_SHARE))

    def _log_shares(self) -> tuple[Floats, Floats]:
        """Of the posterior by the rough scores, at the most: each [class]'s, and each [expert, class]'s."""
        totals = self._total(self._likely)
        leads = self._leads(totals.sum(0) + self._error)
        within = (self._likely - np.where(totals > -np.inf, totals, 0)).max(1)
        return leads, leads + within

    # Step 2

    def _score_leader(self) -> None:
        experts = self._plausible_experts()
        groups = self._likelihood.groups
        nodes = [group.confidence.coarse().nodes for group in groups]
        if (
            self._is_given and experts[~self._own].any()
        ):  # they need no curve, and share a solve with the others
            experts &= ~self._own
        shape = (*self._log_prior.shape[:2], len(self._classes))
        self._curves = []
        self._actions = np.empty(shape)  # what they add at the curves' point
        self._likely = self._log_prior + self._measured  # the estimates
        self._sure = np.full(shape, -np.inf)  # and their lower bounds
        for group, found in zip(groups, self._filter(experts, [self._leader], nodes, silent), strict=True):
            at_nodes = np.full((len(found), len(experts), len(group.members)), -np.inf)
            at_nodes[:, experts] = found[..., 0]
            curves = LeaderCurves(group, at_nodes, self._choices)
            self._curves.append(curves)
            at_point = curves.at_point[..., None]
            self._actions[:, group.members] = at_point
            self._likely[:, group.members] += curves.averaged(np.ones_like(experts), at_point)
            self._sure[:, group.members, self._leader] = (
                self._likely[:, group.members, self._leader] - curves.error
            )

    @property
    def _error(self) -> float:
        """Of the leader's scores, which are interpolated."""
        return sum(curves.error for curves in self._curves)

    def _plausible_experts(self) -> Mask:
        """All of them; but on long data, not the biased experts whom a fair sample puts far behind."""
        if (sample := self._likelihood.sampled()) is None:
            return np.ones_like(self._own)
        (group,) = sample.groups
        nodes = group.confidence.coarse().nodes
        runs = group.runs_at(nodes, range(len(self._own)))
        (terms,) = sample.filter(self._classes[[self._leader]], silent, [runs])
        at_nodes = terms.sum((1, 2, 3)).reshape(len(nodes), -1)
        best = group.confidence.coarse().on_grid(at_nodes).max(0) + self._log_prior.ravel()
        spread = math.sqrt(sample.data.chosen.sum())  # two experts' surprises differ by about a nat a step
        return self._own | (best > best.max() - 2 * MARGIN - 3 * spread)

    # Step 3

    def _contenders(self, slack: float) -> Mask:
        """The classes that an expert who knows them could bring within the margin.

        The actions can gain no more than a bound. Where biased experts believe in the other classes, the
        actions should also gain little more on those than the best expert does on the leader.
        """
        measured = self._measured.sum(0)
        contends = self._leads(measured + self._likelihood.action_bound()) > -MARGIN
        of_biased = self._log_prior[~self._own]
        best = _difference(self._likely[..., self._leader], self._log_prior[..., 0], -np.inf).max(0).sum()
        if of_biased.size and np.isfinite(of_biased).all() and np.isfinite(best):
            gain = best - measured[self._leader] + slack
            contends &= self._is_close | (self._leads(measured + gain) > -2 * MARGIN)
        return contends

    def _try(self, experts: Mask, classes: Mask, tick: Tick) -> float:
        """Returns the most that an estimate changed."""
        rows = np.flatnonzero(classes)
        is_known = (rows == self._leader).all() and not self._is_given
        if is_known or not (rows.size and experts.any()):
            return 0.0
        found = self._filter(experts, rows, [curves.point for curves in self._curves], tick)
        change = 0.0
        for curves, (actions,) in zip(self._curves, found, strict=True):
            cells = np.ix_(np.flatnonzero(experts), curves.members, rows)
            others = self._log_prior[cells[0], cells[1], 0] + self._measured[cells[1:]]
            likely = others + curves.averaged(experts, actions)
            change = max(change, np.abs(_difference(likely, self._likely[cells])).max())
            self._actions[cells] = actions
            self._likely[cells] = likely
            self._sure[cells] = np.maximum(self._sure[cells], others + actions - curves.averaging)
        return change

    # Step 4

    def _try_biased(self) -> float:
        """The more the guess proves wrong, as it does when readings are poor, the more classes are tried.

        It is first put to the test on the two best experts, and one block of the classes that are close.
        Returns the nats to allow for its error.
        """
        is_tried = self._own[:, None] | (np.arange(len(self._classes)) == self._leader)
        on_leader = np.where(self._own, -np.inf, self._likely[..., self._leader].max(1)).round(6)
        experts = (on_leader >= np.sort(on_leader)[-2:][0]) & (on_leader > -np.inf)
        close = np.flatnonzero(self._is_close & ~is_tried.all(0))
        classes = np.isin(np.arange(len(self._classes)), close[thinned(len(close), ALIGNED)])
        slack = LEAST_SLACK
        while experts.any() and classes.any():
            slack = max(slack, 3 * self._try(experts, classes, silent))
            is_tried[np.ix_(experts, classes)] = True
            hopes = np.where(is_tried, -np.inf, self._log_shares()[1]) + slack
            classes = hopes.max(0) > -MARGIN
            experts = hopes.max(1) > -2 * MARGIN  # more, since those classes are being built anyway
        return slack

    def _next_leader(self) -> int:
        """The best cell's class, if it is too far ahead of the leader to be judged by its curves."""
        by_class = self._log_shares()[1].max(0).round(6)
        is_far = by_class.max() > max(by_class[self._leader] + FAR_AHEAD + self._error, -MARGIN)
        return int(by_class.argmax()) if is_far else self._leader

    # Step 5

    def _choose(self) -> tuple[Indices, Floats]:
        """The classes to keep, and their cells' log shares [expert, kept class]; -inf for one to drop."""
        leads, cells = self._log_shares()
        ascending = np.sort(np.concatenate([leads, cells], None).clip(max=0))
        dropped = np.exp(ascending).cumsum().searchsorted(DROPPED)
        least = np.append(ascending, np.inf)[dropped]
        kept = np.flatnonzero(leads >= least)
        return kept, np.where(cells[:, kept] >= least, cells[:, kept], -np.inf)

    def _focused(self, kept: Indices, cells: Floats) -> "MixtureLikelihood":
        """The likelihood, with its confidences' nodes where those cells' posterior lies."""
        experts = cells.max(1) > -np.inf
        focused = copy(self._likelihood)
        if not (self._is_smooth and experts.any()):
            return focused
        focused.groups = [copy(group) for group in focused.groups]
        for group, curves in zip(focused.groups, self._curves, strict=True):
            rough = curves.through(
                experts, self._actions[np.ix_(np.flatnonzero(experts), group.members, kept)]
            )
            peaks = rough.max(0, initial=np.finfo(float).min)
            heights = (rough - peaks + cells[experts, None].clip(max=0)).max((1, 2, 3))
            is_inside = heights > -MARGIN - 2 * curves.error
            group.confidence = group.confidence.narrowed(is_inside, self._choices)
        return focused

    def _in_full(self, groups: Sequence[ExperimenterGroup], kept: Indices, is_wanted: Mask) -> list[Floats]:
        """What `filter` would give for the kept classes, with the cells that were dropped as impossible."""
        nodes = [group.confidence.nodes for group in groups]
        actions = [np.full((len(own), *self._log_prior.shape[:2], len(kept)), -np.inf) for own in nodes]
        if self._is_given:  # so what was tried is exact
            actions = [self._actions[None, ..., kept]] * len(groups)
            is_wanted = np.zeros_like(is_wanted)
        for kind in (self._own, ~self._own):  # apart, since the biased experts seldom need many classes
            experts = kind & is_wanted.any(1)
            columns = np.flatnonzero(is_wanted[experts].any(0))
            if columns.size:
                found = self._filter(experts, kept[columns], nodes, part_of(self._tick, 2, 3))
                for group, every, some in zip(groups, actions, found, strict=True):
                    every[np.ix_(np.arange(len(some)), np.flatnonzero(experts), group.members, columns)] = (
                        some
                    )
        measured = self._measured[:, kept]
        terms = []
        for every in actions:
            by_run = np.concatenate([np.zeros((1, *measured.shape)), every.reshape(-1, *measured.shape)])
            terms.append(np.stack([np.broadcast_to(measured, by_run.shape), by_run], 2))
        return terms


def _is_cut_off(group: ExperimenterGroup, mixed: Mixed) -> bool:
    """Whether the confidence's posterior reaches an end of its window, which rough curves can miss."""
    assert mixed.shares is not None
    weights = shares(mixed.log_likelihood, -1)[0]
    by_point = (mixed.shares[:-1] * weights).reshape(group.shape[0], -1).sum(1)
    return bool(by_point[group.confidence.window_ends()].sum() > DROPPED / 4)
