"""What screening knows of one group of experimenters."""

import math
from copy import copy

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.inference.accounts import ExperimenterGroup, FilterRun
from fasteeinfer.utils.logspace import Floats, log_sum

SPREAD = 1.5  # nats that averaging over the confidence costs at most, beyond the log of its posterior's width


def averaging_cost(choices: int) -> float:
    return SPREAD + math.log1p(choices) / 2


class RoughScores:
    """Each score is a log-likelihood plus its account's log prior, as [expert, experimenter, class].

    `likely` is the estimate, which errs high for a class that suits an expert better than the leader does.
    `sure` is a lower bound.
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
        self._point = int(np.clip(best.argmax(), *coarse.telling))
        with np.errstate(invalid="ignore"):
            self._gain = np.nan_to_num(averaged - self._curves[self._point], neginf=0.0, posinf=0.0)[
                ..., None
            ]
        self.likely = averaged[..., None] + (self._measured - self._measured[:, [leader]])
        self.sure = np.full_like(self.likely, -np.inf)
        self.sure[..., leader] = averaged - error

    def runs(self, experts: NDArray[np.bool_]) -> list[FilterRun]:
        """At the one confidence that other classes are tried at."""
        return self.group.runs_at(self.coarse.grid[[self._point]], np.flatnonzero(experts))

    def record(self, experts: NDArray[np.bool_], classes: NDArray[np.intp], terms: Floats) -> float:
        """The scores of `runs` on these classes. Returns the most that an estimate rose."""
        cells = np.ix_(np.flatnonzero(experts), np.arange(len(self._measured)), classes)
        found, inferred = self._totals(terms, 1, experts)[0], len(self.coarse.grid) > 1
        before, self.likely[cells] = self.likely[cells], found + self._gain[experts]
        averaging = averaging_cost(self._choices) if inferred else 0.0
        self.sure[cells] = np.maximum(self.sure[cells], found - averaging)
        possible = before > -np.inf
        return float(np.max(self.likely[cells][possible] - before[possible], initial=0))

    def _totals(self, terms: Floats, nodes: int, experts: NDArray[np.bool_]) -> Floats:
        """[node, expert, experimenter, class], from what the filter gave."""
        log_prior = self._log_prior[experts]
        totals = terms[:, self.group.members].sum(2).reshape(nodes, *log_prior.shape[:2], terms.shape[-1])
        return np.asarray(totals + log_prior)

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
