"""Screening: rough scores for every class and expert, then full ones for those that hold the posterior.

It starts at `Screen.scores`.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED
from fasteeinfer.core.posterior import Scan, Scores
from fasteeinfer.inference.accounts import ExperimenterGroup, FilterRun, Mixed
from fasteeinfer.inference.confidence import Given, Inferred
from fasteeinfer.inference.exhaustive import highest_log_prior
from fasteeinfer.inference.mixture import MixtureLikelihood
from fasteeinfer.utils.logspace import Floats, log_sum, shares
from fasteeinfer.utils.progress import Tick, part_of, silent

# What screening knows of one group of experimenters.

ALIKE = 3.0  # nats in the actions' score, within which two classes have about the same best confidence
# The error of an offset: as a share of its size, and in nats.
BEND = 0.2
LEAST_BEND = 0.02
LARGEST_OFFSET = 0.5
SPREAD = 1.5  # nats that averaging over the confidence costs at most, beyond the log of its posterior's width


def averaging_cost(choices: int) -> float:
    return SPREAD + math.log1p(choices) / 2


def _difference(one: Floats, other: Floats) -> Floats:
    """0 where either is impossible."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nan_to_num(one - other, neginf=0.0, posinf=0.0))


class RoughScores:
    """Each score is a log-likelihood plus its account's log prior, as [expert, experimenter, class].

    `likely` is the estimate, and `sure` is a lower bound.
    """

    def __init__(
        self, group: ExperimenterGroup, measured: Floats, unrelated: Floats | None, choices: int
    ) -> None:
        """`measured` is the conventional log-likelihood [experimenter, class]."""
        by_goal, protocol = group.log_priors
        self.group = group
        self.coarse = group.confidence.coarse()
        self._choices = choices
        self.own = np.array([expert.belief is None for expert in group.experts], bool)
        self._measured = measured[group.members]
        self._log_prior = by_goal.reshape(-1, len(group.members), 1)
        self._protocol = (
            self._measured + (protocol + (0 if unrelated is None else unrelated[group.members, 0]))[:, None]
        )

    def learn(self, leader: int, experts: NDArray[np.bool_], terms: Floats) -> None:
        """From these experts' scores on the leading class, at the coarse nodes. The others are ruled out."""
        coarse = self.coarse
        error = self.coarse.error(self._choices)
        self._curves = np.full((len(coarse.grid), *self._log_prior.shape[:2]), -np.inf)
        self._curves[:, experts] = coarse.on_grid(self._totals(terms, len(coarse.nodes), experts))[..., 0]
        averaged = log_sum(self._curves + coarse.log_weights[:, None, None])
        best = self._curves.max(1, initial=-np.inf).sum(1)
        self._point = int(np.clip(best.argmax(), *coarse.informative_range(self._choices)))
        self._learned = experts
        self._gain = _difference(averaged, self._curves[self._point])[..., None]
        self._leader = leader
        # What the actions add at that point, where that was tried; and the anchors' with their gains.
        self._actions = np.full((*averaged.shape, self._measured.shape[1]), np.nan)
        self._actions[..., leader] = self._less_others(
            self._curves[self._point, ..., None], slice(None), [leader]
        )[..., 0]
        self._anchors = np.array([self._actions[..., leader].T, self._gain[..., 0].T])
        self.likely = averaged[..., None] + (self._measured - self._measured[:, [leader]])
        self.sure = np.full_like(self.likely, -np.inf)
        self.sure[..., leader] = averaged - error

    def _less_others(self, totals: Floats, experts: Any, classes: Any) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(totals - self._log_prior[experts] - self._measured[:, classes])

    def knows(self, experts: NDArray[np.bool_]) -> bool:
        """Whether these were scored on the leader."""
        return bool(self._learned[experts].all())

    def runs(self, experts: NDArray[np.bool_]) -> list[FilterRun]:
        """At the one confidence that other classes are tried at."""
        return self.group.runs_at(self.coarse.grid[[self._point]], np.flatnonzero(experts))

    def record(self, experts: NDArray[np.bool_], classes: NDArray[np.intp], terms: Floats) -> float:
        """The scores of `runs` on these classes. Returns the most that an estimate changed."""
        cells = np.ix_(np.flatnonzero(experts), np.arange(len(self._measured)), classes)
        found = self._totals(terms, 1, experts)[0]
        inferred = len(self.coarse.grid) > 1
        before = self.likely[cells]
        self._actions[cells] = self._less_others(found, experts, classes)
        self.likely[cells] = found + self._gain[experts]
        if inferred:
            self._follow_anchors()
        averaging = averaging_cost(self._choices) if inferred else 0.0
        self.sure[cells] = np.maximum(self.sure[cells], found - averaging)
        return float(np.abs(_difference(self.likely[cells], before)).max(initial=0))

    def best_biased(self, count: int) -> NDArray[np.bool_]:
        """[expert]: so many of those, by their scores on the leader."""
        scores = np.where(self.own, -np.inf, self.likely[..., self._leader].max(1)).round(6)
        return np.isin(np.arange(len(scores)), np.argsort(-scores, kind="stable")[:count]) & (
            scores > -np.inf
        )

    def suitability(self) -> Floats:
        """[class]: how much better than the leader it suits its own experts; NaN if it was not tried."""
        best = self._actions[self.own].max(0, initial=-np.inf).sum(0)
        with np.errstate(invalid="ignore"):
            return np.asarray(best - best[self._leader])

    def anchor(self, classes: NDArray[np.intp], terms: Floats) -> None:
        """From the own experts' scores on a few more classes, at the coarse nodes."""
        coarse = self.coarse
        own = np.flatnonzero(self.own)
        curves = coarse.on_grid(self._totals(terms, len(coarse.nodes), self.own))
        averaged = log_sum(curves + coarse.log_weights[:, None, None, None])
        pairs = np.array(
            [self._less_others(curves[self._point], own, classes), _difference(averaged, curves[self._point])]
        )
        self._anchors = np.dstack([self._anchors, pairs.swapaxes(1, 2).reshape(2, len(self._measured), -1)])
        self._curves[:, own] = np.maximum(self._curves[:, own], curves.max(3))
        cells = np.ix_(own, np.arange(len(self._measured)), classes)
        self.sure[cells] = np.maximum(self.sure[cells], averaged - coarse.error(self._choices))
        self._follow_anchors()

    def _follow_anchors(self) -> None:
        """What averaging over the confidence gains is convex in the actions' score, so chords err high."""
        for member, (known, gains) in enumerate(self._anchors.swapaxes(0, 1)):
            actions = self._actions[:, member]
            order = np.flatnonzero(np.isfinite(known))
            order = order[np.argsort(known[order])]
            moved = np.abs(_difference(actions, actions[:, [self._leader]])) > ALIKE
            if moved.any():
                others = self._measured[member] + self._log_prior[:, member]
                gain = np.interp(actions[moved], known[order], gains[order])
                self.likely[:, member][moved] = (others + actions)[moved] + gain

    def _totals(self, terms: Floats, nodes: int, experts: NDArray[np.bool_]) -> Floats:
        """[node, expert, experimenter, class], from what the filter gave."""
        log_prior = self._log_prior[experts]
        totals = terms[:, self.group.members].sum(2).reshape(nodes, *log_prior.shape[:2], terms.shape[-1])
        return np.asarray(totals + log_prior)

    def _departures(self, experts: NDArray[np.bool_]) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(self._actions[experts] - self._actions[experts][..., [self._leader]])

    def offsets(self, experts: NDArray[np.bool_], classes: NDArray[np.intp], confidences: Floats) -> Floats:
        """[confidence and expert, experimenter, class]: about how far these classes are from the leader.

        What the actions add starts from 0 with no confidence, and grows as one choice's log-odds do.
        """
        measured = self._measured[:, classes] - self._measured[:, [self._leader]]
        growth = self.coarse.log_odds(confidences) / self.coarse.log_odds(self.coarse.grid[self._point])
        found = measured + np.multiply.outer(growth, np.nan_to_num(self._departures(experts)[..., classes]))
        return np.asarray(found.reshape(-1, *measured.shape))

    def within(self, experts: NDArray[np.bool_]) -> Floats:
        """[expert, experimenter, class]: about each one's share of the class's likelihood."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(self.likely[experts] - self.total(self.likely)))

    def offset_errors(self, experts: NDArray[np.bool_]) -> Floats:
        """[class]: what `offsets` may get wrong, as a share of the class's likelihood."""
        if isinstance(self.coarse, Inferred) and self.coarse.softmax:
            return np.full(self._measured.shape[1], np.inf)
        sizes = np.abs(self._departures(experts))
        errors = (self.within(experts) * np.nan_to_num(BEND * sizes + LEAST_BEND, nan=1.0, posinf=0.0)).sum(
            (0, 1)
        )
        return np.where((sizes > LARGEST_OFFSET).any((0, 1)), np.inf, errors)

    def as_terms(self, classes: NDArray[np.intp]) -> Floats:
        """`likely` for these, less the priors. With the confidence given, what was tried is exact."""
        with np.errstate(invalid="ignore"):
            return np.asarray(
                np.nan_to_num(self.likely[..., classes] - self._log_prior, nan=-np.inf, neginf=-np.inf)
            )

    def total(self, by_expert: Floats) -> Floats:
        """[experimenter, class], with the protocol account."""
        return log_sum(np.concatenate([by_expert, self._protocol[None]]))

    def log_shares(self, lead: Floats) -> Floats:
        """[expert, class]: of the posterior, at the most, given each class's."""
        with np.errstate(invalid="ignore"):
            within = np.nan_to_num(self.likely - self.total(self.likely), nan=-np.inf, neginf=-np.inf).max(1)
            return np.asarray(np.minimum(within + self.coarse.error(self._choices), 0) + lead)

    def focused(self, margin: float) -> ExperimenterGroup:
        """The group, with its confidence's nodes where the leading class is within this of its best."""
        best = self._curves.max(1, initial=-np.inf)
        group = copy(self.group)
        inside = (best >= best.max(0) - margin - 2 * self.coarse.error(self._choices)).any(1)
        group.confidence = group.confidence.narrowed(inside, self._choices)
        return group


# Which classes can matter, judged from the one pass over them all that chose a biased expert's beliefs.
# The true class is hardly ever far behind on the measurements. One that is can win only by the actions, and
# its score under a faithful expert of one confidence bounds its score under any other.

IMPLAUSIBLE = 30.0  # nats behind on the measurements
HOPELESS = 17.0  # nats that the bound is behind; some are for the observer, whom it does not cover


def contenders(scan: Scan, likelihood: MixtureLikelihood) -> tuple[NDArray[np.bool_], Floats]:
    """[class]: whether it might matter; and [experimenter, class]: a rough score for those that do not."""
    log_mass = likelihood.problem.space.log_mass_of(np.arange(scan.measured.shape[1]))
    data = likelihood.data
    unrelated = likelihood.unrelated
    measured = scan.measured
    assert unrelated is not None
    choices = np.bincount(
        data.experimenter_numbers()[1].repeat(np.diff(data.starts)), data.chosen & (data.actions >= 0)
    )
    averaging = 0.0 if scan.confidence is None else averaging_cost(int(choices.max()))
    least = np.logaddexp(scan.faithful - averaging, measured + unrelated) - math.log(
        len(likelihood.method.accounts(None))
    )
    with np.errstate(invalid="ignore"):
        most = measured + np.maximum(_most_for_actions(scan, likelihood, choices[:, None]), unrelated)
        found = np.zeros(len(log_mass), bool)
        for log_prior in log_mass, np.where(log_mass > -np.inf, 0, -np.inf):  # the likeliest are listed too
            for own, others, margin in (measured, measured, IMPLAUSIBLE), (most, least, HOPELESS):
                found |= own.sum(0) + log_prior >= log_sum(others.sum(0) + log_prior) - margin
        best = [np.argmax(least.sum(0) + log_mass)]
        return found, np.fmin(most, measured + least[:, best] - measured[:, best])


def _most_for_actions(scan: Scan, likelihood: MixtureLikelihood, choices: NDArray[np.intp]) -> Floats:
    """[experimenter, class]: the most that a faithful expert can add to the measurements' log-likelihood.

    An action's log chance at one confidence is at most a line in its log chance at another. By Jensen's
    inequality, so is the log of their product's mean over the hidden paths, if the line's slope is at most 1.
    """
    expert = likelihood.expert
    data = likelihood.data
    assert expert is not None
    found = scan.faithful - scan.measured - math.log(min(goal.prior for goal in expert.goals) or 1e-300)
    if scan.confidence is None:
        return found
    is_inferred = all(isinstance(group.confidence, Inferred) for group in likelihood.groups)
    if expert.policy != "epsilon-greedy" or (data.actions == UNRECORDED).any() or not is_inferred:
        return np.full_like(found, np.inf)
    count = len(data.action_names)
    confidences = np.linspace(0, scan.confidence, 31)[:, None, None]
    worst = np.log((1 - confidences) / count)
    best = np.log((1 - confidences) / count + confidences)
    slopes = (best - worst) / (best[-1] - worst[-1])
    lower = (choices * best + slopes * (found - choices * best[-1])).max(0)
    return np.asarray(np.fmax(lower, found - choices * best[-1]))


# Rough scores for every class and expert that might matter, from few filters.
# Every expert is first scored on the class that the measurements favour, the *leader*. That shows one
# confidence at which to try the experts on the other classes.

WORTH_DERIVING = 0.03  # estimated seconds for a class in full
MARGIN = 12.0  # nats behind the best, from which a class or a confidence is not worth trying
LEAST_SLACK = 2.0  # nats added to MARGIN for a biased expert, whose rough score is only an estimate
SLACK = 12.0  # and added again for the experts to try on a class that is being tried anyway
PROBED_CLASSES = 8
PROBED_EXPERTS = 2
LIKELIHOOD_SHARE = 0.1  # the weight of a flat prior in the choice, so that the likeliest classes are kept too
ExpertMasks = list[NDArray[np.bool_]]  # [group][expert]


class Exploration:
    """The rough scores of one batch of classes."""

    def __init__(self, likelihood: MixtureLikelihood, classes: NDArray[np.int64], tick: Tick) -> None:
        space = likelihood.problem.space
        groups = likelihood.groups
        self._likelihood = likelihood
        self._classes = classes
        self._tick = tick
        self._log_mass = space.log_mass_of(classes)
        # This batch's share of the evidence that is known to lie in the whole space.
        self._elsewhere = likelihood.least_log_evidence + math.log(len(classes) / space.size / 2)
        self._highest_prior = highest_log_prior(space) if self._elsewhere > -np.inf else 0.0
        self._contends = np.ones(len(classes), bool)
        self._hopeless = None
        if likelihood.scan is None:
            found = likelihood.filter(classes, part_of(tick, 0, 3), [[FilterRun()]] * len(groups))
            self.measured = np.sum(found, (0, 1, 3))  # [experimenter, class]
        else:
            self.measured = likelihood.scan.measured[:, classes]
            contends, hopeless = contenders(likelihood.scan, likelihood)
            self._contends = contends[classes]
            self._hopeless = hopeless[:, classes]
        self._leader = int((self.measured.sum(0) + self._log_mass).round(6).argmax())
        self._choices = choices = int(likelihood.data.chosen.sum())
        self._rough = [RoughScores(group, self.measured, likelihood.unrelated, choices) for group in groups]

    @property
    def _is_given(self) -> bool:
        return all(isinstance(group.confidence, Given) for group in self._likelihood.groups)

    @property
    def _is_smooth(self) -> bool:
        """Whether the scores are, in the confidence. An unrecorded action makes an observer's jump."""
        return not (self._likelihood.data.actions == UNRECORDED).any()

    @cached_property
    def _economises(self) -> bool:
        """Whether to derive some curves from others. Where filters are quick, deciding which takes longer."""
        return not self._is_given and self._is_smooth and self._likelihood.cost() > WORTH_DERIVING

    @property
    def possible(self) -> bool:
        return bool(np.isfinite(self.measured[:, self._leader].sum() + self._log_mass[self._leader]))

    def _explore(self) -> None:
        leader = self._classes[[self._leader]]
        experts = self._plausible_experts()
        if self._is_given and self._likelihood.scan is not None:  # the others wait, and share one solve
            experts = [some & ~rough.own for rough, some in zip(self._rough, experts, strict=True)]
        runs = [
            r.group.runs_at(r.coarse.nodes, np.flatnonzero(some))
            for r, some in zip(self._rough, experts, strict=True)
        ]
        for rough, some, terms in zip(
            self._rough, experts, self._likelihood.filter(leader, silent, runs), strict=True
        ):
            rough.learn(self._leader, some, terms)
        # An expert who knows the candidate can favour it strongly, so only a bound excuses a class from that.
        ceiling = self.measured.sum(0) + self._likelihood.action_bound()
        wanted = self._contends & (self._leads(ceiling) > -MARGIN)
        self._try(wanted, [rough.own for rough in self._rough], part_of(self._tick, 1, 3))
        if not self._is_given:
            self._anchor()
        self._try_biased()

    def _anchor(self) -> None:
        """A class that suits the expert better than the leader does has a higher best confidence, and gains
        more from it. So the best suited, and the worst that still matters, are scored at every one."""
        suits = np.sum([rough.suitability() for rough in self._rough], 0)
        better = np.flatnonzero(suits > ALIKE)
        worse = np.flatnonzero((suits < -ALIKE) & (self._leads() > -MARGIN))
        rows = np.array(
            [some[np.abs(suits[some]).argmax()] for some in (better, worse) if some.size], np.intp
        )
        if rows.size:
            runs = [r.group.runs_at(r.coarse.nodes, np.flatnonzero(r.own)) for r in self._rough]
            found = self._likelihood.filter(self._classes[rows], silent, runs)
            for rough, terms in zip(self._rough, found, strict=True):
                rough.anchor(rows, terms)

    def _try_biased(self) -> None:
        """A biased expert is first taken to suit every class as they do the leader. The further that proves
        wrong, as it does when readings are poor, the more classes are tried."""
        tried = [
            rough.own[:, None] | (np.arange(len(self._classes)) == self._leader) for rough in self._rough
        ]
        slack = max(LEAST_SLACK, 3 * self._probe(tried))
        while True:
            lead = np.minimum(self._leads(), 0)
            cells = [
                np.where(done, -np.inf, r.log_shares(lead))
                for r, done in zip(self._rough, tried, strict=True)
            ]
            wanted = np.concatenate(cells).max(0) > -MARGIN - slack
            if not wanted.any():
                return
            experts = [each.max(1) > -MARGIN - slack - SLACK for each in cells]
            slack = max(slack, 2 * self._try(wanted, experts, silent))
            for done, some in zip(tried, experts, strict=True):
                done[np.ix_(some, wanted)] = True

    def _probe(self, tried: ExpertMasks) -> float:
        """How far off that is, for the best biased experts on some classes that the measurements allow."""
        behind = self.measured.sum(0) + self._log_mass
        behind = (behind[self._leader] - behind).round(6)
        near = np.argsort(behind, kind="stable")[1 : (behind < IMPLAUSIBLE).sum()]
        classes = np.zeros(len(behind), bool)
        classes[near[:: -(-len(near) // PROBED_CLASSES) or 1]] = True
        experts = [rough.best_biased(PROBED_EXPERTS) for rough in self._rough]
        for done, some in zip(tried, experts, strict=True):
            done[np.ix_(some, classes)] = True
        return self._try(classes, experts, silent) if np.concatenate(experts).any() else 0.0

    def _plausible_experts(self) -> ExpertMasks:
        """All of them; but on long data, not the biased experts whom a fair sample puts far behind."""
        sample = self._likelihood.sampled()
        if sample is None:
            return [np.ones_like(rough.own) for rough in self._rough]
        leader = self._classes[[self._leader]]
        (group,) = sample.groups
        choices = int(sample.data.chosen.sum())
        rough = RoughScores(group, np.zeros((1, 1)), None, choices)
        (terms,) = sample.filter(leader, silent, [group.runs_at(rough.coarse.nodes, range(len(rough.own)))])
        rough.learn(0, np.ones_like(rough.own), terms)
        found = rough.likely.ravel()  # a step's surprise differs between two experts by about a nat at most
        return [rough.own | (found > found.max() - MARGIN - SLACK - 3 * math.sqrt(choices))]

    def _leads(self, bound: Floats | None = None) -> Floats:
        """Each class's log share of the posterior, by its rough score or by this bound, at the most."""
        sure, likely = np.sum([[r.total(r.sure).sum(0), r.total(r.likely).sum(0)] for r in self._rough], 0)
        likely = likely if bound is None else bound
        with np.errstate(invalid="ignore"):
            by_posterior = likely + self._log_mass - max(log_sum(sure + self._log_mass), self._elsewhere)
            by_likelihood = likely - max(log_sum(sure), self._elsewhere - self._highest_prior)
            return np.fmax(by_posterior, by_likelihood + math.log(LIKELIHOOD_SHARE))

    def _try(self, classes: NDArray[np.bool_], experts: ExpertMasks, tick: Tick) -> float:
        """Returns the most that an estimate changed."""
        rows = np.flatnonzero(classes)
        if not rows.size or (
            (rows == self._leader).all()
            and all(r.knows(some) for r, some in zip(self._rough, experts, strict=True))
        ):
            return 0.0
        if self._economises:  # so that the others' scores can be set against the leader's own
            rows = np.union1d(rows, [self._leader])
        runs = [rough.runs(some) for rough, some in zip(self._rough, experts, strict=True)]
        found = zip(
            self._rough, experts, self._likelihood.filter(self._classes[rows], tick, runs), strict=True
        )
        return max(rough.record(some, rows, terms) for rough, some, terms in found)


# Scoring in full only the classes, experts and confidences that hold the posterior.
# The pairs of class and expert that hold all but `DROPPED` of it, by their rough scores, are scored at nodes
# where the confidence's posterior is. The other classes keep their rough scores.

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
        if _reaches_window_end(focused.groups, mixtures, self._log_mass[kept]):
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
        groups = likelihood.groups
        found = []
        for group, rough in zip(groups, self._rough, strict=True):
            count = 1 + len(group.confidence.nodes) * len(group.experts)
            terms = np.zeros((count, len(self.measured), 2, len(kept)))
            terms[0, :, 0] = self.measured[:, kept]
            terms[1:, :, 0] = -np.inf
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


def _reaches_window_end(
    groups: Sequence[ExperimenterGroup], mixtures: Sequence[Mixed], log_mass: Floats
) -> bool:
    """Whether the posterior reaches an end of the confidence's window, as when another class leads."""
    weights = shares(sum(mixed.log_likelihood.sum((0, 1)) for mixed in mixtures) + log_mass)[0]
    for group, mixed in zip(groups, mixtures, strict=True):
        assert mixed.shares is not None
        by_point = mixed.shares[:-1].reshape(group.shape[0], -1, len(weights))[group.confidence.window_ends()]
        if (by_point * weights).sum() > DROPPED / 4:
            return True
    return False
