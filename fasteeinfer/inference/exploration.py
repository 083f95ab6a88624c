"""Rough scores for every class and expert that might matter, from few filters.

Every expert is first scored on the class that the measurements favour, the *leader*. That shows one
confidence at which to try the experts on the other classes.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED
from fasteeinfer.inference.accounts import FilterRun
from fasteeinfer.inference.confidence import Given
from fasteeinfer.inference.contenders import IMPLAUSIBLE, contenders
from fasteeinfer.inference.mixture import MixtureLikelihood
from fasteeinfer.inference.pruning import highest_log_prior
from fasteeinfer.inference.rough_scores import ALIKE, RoughScores
from fasteeinfer.utils.logspace import Floats, log_sum
from fasteeinfer.utils.progress import Tick, part_of, silent

WORTH_DERIVING = 0.03  # estimated seconds for a class in full
MARGIN = 12.0  # nats behind the best, from which a class or a confidence is not worth trying
LEAST_SLACK = 2.0  # nats added to MARGIN for a biased expert, whose rough score is only an estimate
SLACK = 12.0  # and added again for the experts to try on a class that is being tried anyway
PROBED_CLASSES, PROBED_EXPERTS = 8, 2
LIKELIHOOD_SHARE = 0.1  # the weight of a flat prior in the choice, so that the likeliest classes are kept too
ExpertMasks = list[NDArray[np.bool_]]  # [group][expert]


class Exploration:
    """The rough scores of one batch of classes."""

    def __init__(self, likelihood: MixtureLikelihood, classes: NDArray[np.int64], tick: Tick) -> None:
        space, groups = likelihood.problem.space, likelihood.groups
        self._likelihood, self._classes, self._tick = likelihood, classes, tick
        self._log_mass = space.log_mass_of(classes)
        # This batch's share of the evidence that is known to lie in the whole space.
        self._elsewhere = likelihood.least_log_evidence + math.log(len(classes) / space.size / 2)
        self._highest_prior = highest_log_prior(space) if self._elsewhere > -np.inf else 0.0
        self._contends, self._hopeless = np.ones(len(classes), bool), None
        if likelihood.scan is None:
            found = likelihood.filter(classes, part_of(tick, 0, 3), [[FilterRun()]] * len(groups))
            self.measured = np.sum(found, (0, 1, 3))  # [experimenter, class]
        else:
            self.measured = likelihood.scan.measured[:, classes]
            contends, hopeless = contenders(likelihood.scan, likelihood)
            self._contends, self._hopeless = contends[classes], hopeless[:, classes]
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
        leader, experts = self._classes[[self._leader]], self._plausible_experts()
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
            found = self._likelihood.roughly().filter(self._classes[rows], silent, runs)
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
        leader, (group,) = self._classes[[self._leader]], sample.groups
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
        likelihood = self._likelihood if self._is_given else self._likelihood.roughly()
        found = zip(self._rough, experts, likelihood.filter(self._classes[rows], tick, runs), strict=True)
        return max(rough.record(some, rows, terms) for rough, some, terms in found)
