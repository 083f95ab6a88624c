"""What screening knows of one group of experimenters."""

import math
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.inference.accounts import ExperimenterGroup, FilterRun
from fasteeinfer.inference.confidence import Inferred
from fasteeinfer.utils.logspace import Floats, log_sum

ALIKE = 3.0  # nats in the actions' score, within which two classes have about the same best confidence
BEND, LEAST_BEND = 0.2, 0.02  # the error of an offset: as a share of its size, and in nats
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
        self.group, self.coarse, self._choices = group, group.confidence.coarse(), choices
        self.own = np.array([expert.belief is None for expert in group.experts], bool)
        self._measured, self._log_prior = measured[group.members], by_goal.reshape(-1, len(group.members), 1)
        self._protocol = (
            self._measured + (protocol + (0 if unrelated is None else unrelated[group.members, 0]))[:, None]
        )

    def learn(self, leader: int, experts: NDArray[np.bool_], terms: Floats) -> None:
        """From these experts' scores on the leading class, at the coarse nodes. The others are ruled out."""
        coarse, error = self.coarse, self.coarse.error(self._choices)
        self._curves = np.full((len(coarse.grid), *self._log_prior.shape[:2]), -np.inf)
        self._curves[:, experts] = coarse.on_grid(self._totals(terms, len(coarse.nodes), experts))[..., 0]
        averaged = log_sum(self._curves + coarse.log_weights[:, None, None])
        best = self._curves.max(1, initial=-np.inf).sum(1)
        self._point = int(np.clip(best.argmax(), *coarse.telling(self._choices)))
        self._learned = experts
        self._leader, self._gain = leader, _difference(averaged, self._curves[self._point])[..., None]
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
        found, inferred = self._totals(terms, 1, experts)[0], len(self.coarse.grid) > 1
        self._actions[cells], before = self._less_others(found, experts, classes), self.likely[cells]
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
        coarse, own = self.coarse, np.flatnonzero(self.own)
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
            actions, order = self._actions[:, member], np.flatnonzero(np.isfinite(known))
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
        best, group = self._curves.max(1, initial=-np.inf), copy(self.group)
        inside = (best >= best.max(0) - margin - 2 * self.coarse.error(self._choices)).any(1)
        group.confidence = group.confidence.narrowed(inside, self._choices)
        return group
