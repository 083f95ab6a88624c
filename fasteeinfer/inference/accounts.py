"""Who chose the actions: a result's tables of accounts, goals, confidence and beliefs."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fasteeinfer.core import ACCOUNTS, Goal, Rows
from fasteeinfer.utils import Floats, log_sum, shares

from .confidence import Confidence, Given


def no_experimenter_tables() -> dict[str, Rows]:
    return {name: [] for name in ("accounts", "goals", "confidence", "confidence_posterior", "believed")}


class Explained(NamedTuple):
    """The posterior over one experimenter's explanations."""

    name: str | None
    accounts: Sequence[str]  # those that were open
    kinds: Sequence[str]  # each kind's account
    log_weights: Floats  # [(grid point, goal, kind), then the protocol]
    confidence: Confidence = Given(0.0)
    peak: float = np.nan  # the confidence's estimate; NaN if it was stated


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
        if len(grid) > 1 and not np.isnan(peak):
            chances = if_expert.sum((1, 2))
            low, high = np.interp((0.05, 0.95), chances.cumsum() - chances / 2, grid)
            tables["confidence"].append(
                who | {"estimate": peak, "mean": grid @ chances, "low": low, "high": high}
            )
            for point, chance in zip(grid, chances, strict=True):
                tables["confidence_posterior"].append(who | {"confidence": point, "probability": chance})
        tables["believed"] += [who | row for row in believed_values(by_kind[account_of[:-1] == "biased"])]
    return tables
