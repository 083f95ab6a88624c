"""A result's leading models, and its most probable account of each experimenter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.engine.bank import Bank
from fasteeinfer.engine.filtering import filter_series
from fasteeinfer.engine.space import Settings
from fasteeinfer.errors import InputError
from fasteeinfer.inference.lens import Account, Lens
from fasteeinfer.inference.method import Method
from fasteeinfer.inference.scorer import Scorer
from fasteeinfer.inference.shortlist import LISTED
from fasteeinfer.inference.tables import settings_of
from fasteeinfer.kernels.vector_math import WIDTH
from fasteeinfer.logspace import Floats, shares

if TYPE_CHECKING:
    from fasteeinfer.result import Result

MOST_MODELS = 256
MOST_WORK = 1 << 26  # models x hidden states x rows, unless that is less than one block of them
NEGLIGIBLE = 1e-6  # of the posterior


def lens_of(result: "Result", candidates: Sequence[Any] | None = None, most: int = MOST_MODELS) -> Lens:
    """Through the leading models, or these candidates, weighted by their posterior. The best is first."""
    bank = Bank(result.problem, result.threads)
    affordable = MOST_WORK // (max(bank.family.n_states, 64) * len(result.data))
    settings, weights = _leading(result, bank, min(most, max(WIDTH, affordable)))
    scorer = result.job.scorer(bank)
    accounts, covered = _accounts(result, scorer, settings[:WIDTH], weights[:WIDTH]), min(weights.sum(), 1.0)
    if candidates is not None:
        settings, weights = _weighed(scorer, candidates)
    if candidates is not None or np.isnan(result.log_evidence):
        covered = np.nan
    if all(account.name in (None, "protocol") for account in accounts.values()):  # so no Q is needed
        scorer = Scorer(bank, result.data, Method("conventional"))
    return _possible(Lens(scorer, settings, weights / weights.sum(), accounts, float(covered)))


def _possible(lens: Lens) -> Lens:
    """Without the models that an unerring expert rules out: they owe their weight to another account."""
    if not any(account.sees_states and account.run[3] == 1 for account in lens.accounts.values()):
        return lens
    kept = np.ones(len(lens.weights), bool)
    for part in lens.parts():
        series, threads = lens.series(part.trajectories), lens.scorer.bank.threads
        scores = filter_series(part.chunk, part.tracking, series, threads)
        kept[part.batch.rows] &= (scores > -np.inf).all((0, 1, 2))
    if not kept.any():  # they are possible only with the actions taken as given
        return replace(lens, accounts=dict.fromkeys(lens.accounts, Account()))
    share = float(lens.weights[kept].sum())
    return replace(
        lens, settings=lens.settings[kept], weights=lens.weights[kept] / share, covered=lens.covered * share
    )


def _leading(result: "Result", bank: Bank, most: int) -> tuple[Settings, Floats]:
    """One candidate stands for its whole class, if the classes can be listed."""
    ranked = result.findings.by_posterior
    settings, heights = ranked.settings, ranked.log_posterior
    if result.search == "exhaustive" or result.problem.n_candidates <= LISTED:
        space = bank.family.space
        log_evidence = ranked.log_likelihood[0] + bank.family.log_prior(settings[:1])[0] - heights[0]
        classes, firsts = np.unique(space.classes_of(settings), return_index=True)
        classes, firsts = classes[classes >= 0], firsts[classes >= 0]
        heights = ranked.log_likelihood[firsts] + space.log_mass(space.choices(classes)) - log_evidence
        settings = settings[firsts]
    best = np.argsort(-heights.round(9), kind="stable")[:most]
    weights = np.exp(np.maximum(heights[best] - heights[best[0]], -800) + max(heights[best[0]], -600))
    needed = weights[::-1].cumsum()[::-1] > NEGLIGIBLE * weights.sum()
    return np.ascontiguousarray(settings[best[needed]], np.int32), weights[needed]


def _weighed(scorer: Scorer, candidates: Sequence[Any]) -> tuple[Settings, Floats]:
    settings = settings_of(scorer.bank.problem, candidates)
    heights = scorer.score(settings).log_likelihood + scorer.bank.family.log_prior(settings)
    if not (heights > -np.inf).any():
        raise InputError(f"{scorer.data.source}: the prior or the data rule out each of these candidates")
    weights = shares(heights)[0]
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return settings[order], weights[order]


def _accounts(
    result: "Result", scorer: Scorer, settings: Settings, weights: Floats
) -> dict[str | None, Account]:
    if result.likelihood == "conventional":
        return {}
    # Of accounts that are tied, the first listed is the plainest.
    rows = sorted(result.findings.tables["accounts"], key=lambda row: -round(row["probability"], 9))
    likeliest = {row["experimenter"]: row["account"] for row in reversed(rows)}
    if likeliest and set(likeliest.values()) == {"protocol"}:
        return dict.fromkeys(likeliest, Account("protocol"))
    accounts = {}
    for panel, mixed in zip(scorer.panels, scorer.score(settings).mixed, strict=True):
        for position, who in enumerate(scorer.names[member] for member in panel.members):
            if (name := likeliest.get(who, "expert")) == "protocol":
                accounts[who] = Account(name)
                continue
            chances = np.ones(panel.shape)
            if mixed.shares is not None:
                chances = (mixed.shares[:-1, position, -1] @ weights).reshape(panel.shape)
            chances = (chances + 1e-300) * [kind[0] == name for kind in panel.kinds]
            accounts[who] = Account.likeliest(name, panel, chances)
    return accounts
