"""The average over who chose the actions, with which goal and how confidently: the `robust` likelihood.

The other likelihoods are the same average with one account. A *kind* of expert is one filter: the expert,
the observer, or a biased expert with one belief.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from fasteeinfer.core.expert import Expert, Goal
from fasteeinfer.core.job import ACCOUNTS, Method
from fasteeinfer.core.posterior import Attribution, Rows
from fasteeinfer.core.space import Settings
from fasteeinfer.inference.confidence import Confidence, Given, Inferred
from fasteeinfer.utils.logspace import Floats, Indices, log, log_sum, shares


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
        members: Indices,
        accounts: Sequence[Sequence[str]],
        method: Method,
        expert: Expert | None,
        confidence: Confidence,
        log_beliefs: Sequence[float],
    ) -> None:
        """`accounts` are each member's. `log_beliefs` are the log priors of a biased expert's beliefs."""
        self.members = members
        self.confidence = confidence
        self._open = accounts
        wanted = set().union(*accounts)
        faithful = "paper" if method.likelihood == "paper" else "exact"
        kinds: list[tuple[str, str, int | None, float]]
        kinds = [("expert", faithful, None, 0.0), ("observer", "observer", None, 0.0)]
        kinds += [("biased", "exact", *belief) for belief in enumerate(log_beliefs)]
        self.kinds = [kind for kind in kinds if kind[0] in wanted]
        self.goals = expert.goals if expert else ()
        # A run for each goal and kind, with its confidence yet to be filled in.
        self.experts = [
            FilterRun(mode, goal, belief)
            for goal in range(len(self.goals))
            for _, mode, belief, _ in self.kinds
        ]
        self.shape = len(confidence.grid), len(self.goals), len(self.kinds)
        count = len(confidence.nodes) * len(self.experts)
        # A lone run's own split into two terms is reported; an average is split at the conventional term.
        self.single = count <= 1 and method.likelihood != "robust"
        self.measures = not (self.single and count)
        self.n_runs = count + self.measures
        self.infers_confidence = count > 0 and isinstance(confidence, Inferred)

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


# Who chose the actions: posteriors over accounts, goals, confidence and beliefs, summed over candidates.

FINALISTS = 32  # candidates whose best confidence is sought off the grid


def attribute(
    groups: Sequence[ExperimenterGroup],
    mixtures: Sequence[Mixed],
    log_likelihood: Floats,
    log_posterior: Floats,
    settings_of: Callable[[Indices], Settings],
) -> Attribution:
    """`log_posterior` need not be normalised. `settings_of` gives the settings at positions in it."""
    weights, total = shares(log_posterior)
    log_weights = [
        np.full((2, len(group.members)), [[total], [-np.inf]])
        if mixed.shares is None
        else log(np.einsum("xec,c->xe", mixed.shares[:, :, -1], weights)) + total
        for group, mixed in zip(groups, mixtures, strict=True)
    ]
    if not any(group.infers_confidence for group in groups):
        return Attribution(log_weights)
    finalists = np.argsort(-log_likelihood, kind="stable")[:FINALISTS]
    peaks = np.zeros(len(finalists))
    confidence = np.full((sum(len(group.members) for group in groups), len(finalists)), np.nan)
    for group, mixed in zip(groups, mixtures, strict=True):
        peak = mixed.log_likelihood[:, -1, finalists]
        if group.infers_confidence:
            peak, confidence[group.members] = cast(Inferred, group.confidence).peak(
                _likeliest_curves(mixed, finalists)
            )
        peaks += peak.sum(0)
    best = peaks.argmax()
    return Attribution(
        log_weights, float(peaks[best]), settings_of(finalists[[best]])[0], confidence[:, best]
    )


def no_experimenter_tables() -> dict[str, Rows]:
    return {name: [] for name in ("accounts", "goals", "confidence", "confidence_posterior", "believed")}


class Explained(NamedTuple):
    """The posterior over one experimenter's explanations."""

    name: str | None
    accounts: Sequence[str]  # those that were open
    kinds: Sequence[str]  # each kind's account
    log_weights: Floats  # [(grid point, goal, kind), then the protocol]
    confidence: Confidence = Given(0.0)
    peak: float = np.nan  # the confidence's estimate


def experimenter_tables(
    people: Iterable[Explained],
    goals: Sequence[Goal],
    believed_values: Callable[[Floats], Rows] = lambda _: [],
) -> dict[str, Rows]:
    """The rows of a result's `accounts`, `goals`, `confidence`, `confidence_posterior` and `believed`."""
    tables = no_experimenter_tables()
    for name, accounts, kinds, log_weights, confidence, peak in people:
        who = {"experimenter": name}
        grid = confidence.grid
        of_experts = log_weights[:-1].reshape(len(grid), len(goals), len(kinds))
        by_kind = log_sum(log_sum(of_experts))
        chances = shares(np.append(by_kind, log_weights[-1]))[0]
        account_of = np.array([*kinds, "protocol"])
        for account in accounts:
            chance = chances[account_of == account].sum()
            tables["accounts"].append(
                who | {"account": account, "probability": chance, "meaning": ACCOUNTS[account]}
            )
        if not (by_kind > -np.inf).any():
            continue
        if_expert = np.exp(of_experts - log_sum(by_kind))
        for goal, chance in zip(goals, if_expert.sum((0, 2)), strict=True):
            tables["goals"].append(
                who | {"goal": goal.name, "discount": goal.discount, "probability": chance}
            )
        if len(grid) > 1:
            chances = if_expert.sum((1, 2))
            low, high = np.interp((0.05, 0.95), chances.cumsum() - chances / 2, grid)
            tables["confidence"].append(
                who | {"estimate": peak, "mean": grid @ chances, "low": low, "high": high}
            )
            for point, chance in zip(grid, chances, strict=True):
                tables["confidence_posterior"].append(who | {"confidence": point, "probability": chance})
        tables["believed"] += [who | row for row in believed_values(by_kind[account_of[:-1] == "biased"])]
    return tables


def _likeliest_curves(mixed: Mixed, candidates: Indices) -> Floats:
    """[node, experimenter, candidate]: the log-likelihood under the most probable goal and kind of expert."""
    assert mixed.curves is not None and mixed.shares is not None
    curves = mixed.curves[..., -1, candidates]
    curves = curves.reshape(len(curves), -1, *curves.shape[-2:])
    likeliest = mixed.shares[:-1, :, -1, candidates].reshape(-1, *curves.shape[1:]).sum(0).argmax(0)
    return np.take_along_axis(curves, likeliest[None, None], 1)[:, 0]
