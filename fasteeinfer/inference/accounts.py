"""The average over who chose the actions, with which goal and how confidently: the `robust` likelihood.

The other likelihoods are the same average with one account. A *kind* of expert is one filter: the expert,
the observer, or a biased expert with one belief.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.expert import Expert
from fasteeinfer.core.method import Method
from fasteeinfer.inference.confidence import Confidence
from fasteeinfer.utils.logspace import Floats, log, shares


class FilterRun(NamedTuple):
    """One pass of a filter over the data."""

    mode: str = "conventional"  # or "exact", "paper" or "observer"
    goal: int = 0
    belief: int | None = None  # None for an expert who believes in the candidate itself
    confidence: float = 0.0


class Mixed(NamedTuple):
    """Each [experimenter, stage, candidate]."""

    log_likelihood: Floats
    transition: Floats
    shares: Floats | None  # [explanation, ...]: (grid point, goal, kind), then the protocol
    curves: Floats | None  # [node, goal, kind, ...]


class ExperimenterGroup:
    """Experimenters with one setting of the confidence, who can therefore share runs of the filter."""

    def __init__(
        self,
        members: NDArray[np.intp],
        names: Sequence[str | None],
        method: Method,
        expert: Expert | None,
        confidence: Confidence,
        log_beliefs: Sequence[float],
    ) -> None:
        """`log_beliefs` are the log priors of a biased expert's possible beliefs."""
        self.members = members
        self.confidence = confidence
        self._open = [method.accounts(names[member]) for member in members]
        wanted = {account for accounts in self._open for account in accounts}
        faithful = "paper" if method.likelihood == "paper" else "exact"
        kinds: list[tuple[str, str, int | None, float]]
        kinds = [("expert", faithful, None, 0.0), ("observer", "observer", None, 0.0)]
        kinds += [("biased", "exact", *belief) for belief in enumerate(log_beliefs)]
        self.kinds = [kind for kind in kinds if kind[0] in wanted]
        self.goals = expert.goals if expert else ()
        self.shape = len(confidence.grid), len(self.goals), len(self.kinds)
        count = len(confidence.nodes) * len(self.goals) * len(self.kinds)
        # A lone run's own split into two terms is reported; an average is split at the conventional term.
        self.single = count <= 1 and method.likelihood != "robust"
        self.measures = not (self.single and count)
        self.n_runs = count + self.measures

    @cached_property
    def experts(self) -> list[FilterRun]:
        """A run for each goal and kind, with its confidence yet to be filled in."""
        return [
            FilterRun(mode, goal, belief)
            for goal in range(len(self.goals))
            for _, mode, belief, _ in self.kinds
        ]

    def runs_at(self, confidences: Floats, experts: Iterable[int]) -> list[FilterRun]:
        """[confidence and expert]."""
        chosen = [self.experts[index][:3] for index in experts]
        return [FilterRun(*expert, confidence) for confidence in confidences.tolist() for expert in chosen]

    @property
    def runs(self) -> list[FilterRun]:
        runs = self.runs_at(self.confidence.nodes, range(len(self.experts)))
        return [FilterRun(), *runs] if self.measures else runs

    @cached_property
    def log_priors(self) -> tuple[Floats, Floats]:
        """[goal, kind, experimenter], and the protocol's [experimenter]."""
        accounts = [*(account for account, *_ in self.kinds), "protocol"]
        by_kind = log([[(account in names) / len(names) for names in self._open] for account in accounts])
        by_kind[:-1] += np.array([mass for *_, mass in self.kinds]).reshape(-1, 1)
        return log([goal.prior for goal in self.goals])[:, None, None] + by_kind[:-1], by_kind[-1]

    def mix(self, terms: Floats, unrelated: Floats | None) -> Mixed:
        """From scores [run, experimenter, stage, term, candidate] and the protocol's evidence."""
        totals = terms[..., 0, :] + terms[..., 1, :]
        transition = terms[0, ..., 0, :]
        if self.single:
            return Mixed(totals[0], transition, None, None)
        by_goal, protocol = self.log_priors
        experts = self.confidence.log_weights[:, None, None, None] + by_goal
        curves = totals[1:].reshape(len(self.confidence.nodes), *self.shape[1:], *transition.shape)
        joint = np.empty((math.prod(self.shape) + 1, *transition.shape))
        np.add(
            self.confidence.on_grid(curves),
            experts[..., None, None],
            joint[:-1].reshape(*self.shape, *transition.shape),
        )
        joint[-1] = transition + (protocol[:, None] + (0 if unrelated is None else unrelated))[..., None]
        weights, total = shares(joint)
        return Mixed(total, transition, weights, curves)
