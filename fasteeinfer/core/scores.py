"""What scoring some candidates gives."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.utils.logspace import Floats, shares


@dataclass(frozen=True, eq=False)
class Attribution:
    """The weight of each explanation of the actions, summed over some candidates; empty if there is only one.

    An explanation is an account of the experimenter, with a goal and a confidence.
    """

    log_weights: list[Floats]  # [group of experimenters][explanation, experimenter]
    peak: float = -np.inf  # the largest log-likelihood over candidates and confidences, equation (24)
    peak_settings: NDArray[np.int32] | None = None
    peak_confidence: Floats | None = None  # [experimenter]
    by_timing: Floats | None = None  # the log weight of each of `Job.timings`

    def merge(self, other: "Attribution") -> "Attribution":
        if self.by_timing is not None and other.by_timing is not None:
            merged = replace(self, by_timing=None).merge(other)
            return replace(merged, by_timing=np.logaddexp(self.by_timing, other.by_timing))
        if not self.log_weights and self.by_timing is None:
            return other
        if not self.log_weights or not other.log_weights:
            return self
        higher = other if other.peak > self.peak else self
        summed = list(map(np.logaddexp, self.log_weights, other.log_weights))
        return Attribution(summed, higher.peak, higher.peak_settings, higher.peak_confidence)


@dataclass(frozen=True, eq=False)
class Scan:
    """Log-likelihoods [experimenter, class] from a pass over every class, made while planning."""

    measured: Floats  # with the actions taken as given
    faithful: Floats  # under the expert who knows the class
    confidence: float | None  # that expert's; None for the problem's own


class Scores(NamedTuple):
    by_experimenter: Floats  # [experimenter, stage, candidate]: the log-likelihood through each stage
    transitions: Floats  # likewise; the expert term is the rest
    attribution: Attribution = Attribution([])

    @property
    def log_likelihood(self) -> Floats:
        return _total(self.by_experimenter)

    @property
    def transition(self) -> Floats:
        return _total(self.transitions)


def _total(by_experimenter: Floats) -> Floats:
    return by_experimenter[0, -1] if len(by_experimenter) == 1 else by_experimenter[:, -1].sum(0)


def expert_term(log_likelihood: Floats, transition: Floats) -> Floats:
    """0 where the measurements are already impossible."""
    return np.subtract(log_likelihood, transition, out=np.zeros_like(transition), where=transition != -np.inf)


def normalised_posterior(log_likelihood: Floats, log_prior: Floats) -> Floats:
    return shares(np.where(log_prior > -np.inf, log_likelihood + log_prior, -np.inf), -1)[0]


def doubting_posterior(log_likelihood: Floats, transition: Floats, log_prior: Floats, doubt: float) -> Floats:
    """With the actions set aside with probability `doubt`. The transition term must be conventional."""
    full = normalised_posterior(log_likelihood, log_prior)
    return (1 - doubt) * full + doubt * normalised_posterior(transition, log_prior) if doubt else full
