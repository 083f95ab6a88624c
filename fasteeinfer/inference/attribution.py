"""Who chose the actions: posteriors over accounts, goals, confidence and beliefs, summed over candidates."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.method import ACCOUNTS, Method
from fasteeinfer.core.posterior import Rows
from fasteeinfer.core.scores import Attribution
from fasteeinfer.core.space import Settings
from fasteeinfer.inference.accounts import ExperimenterGroup, Mixed
from fasteeinfer.inference.confidence import Inferred
from fasteeinfer.utils.logspace import Floats, log, log_sum, shares

FINALISTS = 32  # candidates whose best confidence is sought off the grid


def attribute(
    groups: Sequence[ExperimenterGroup],
    mixtures: Sequence[Mixed],
    log_likelihood: Floats,
    log_posterior: Floats,
    settings_of: Callable[[NDArray[np.intp]], Settings],
) -> Attribution:
    """`log_posterior` need not be normalised. `settings_of` gives the settings at positions in it."""
    weights, total = shares(log_posterior)
    log_weights = [
        np.full((2, len(group.members)), [[total], [-np.inf]])
        if mixed.shares is None
        else log(np.einsum("xec,c->xe", mixed.shares[:, :, -1], weights)) + total
        for group, mixed in zip(groups, mixtures, strict=True)
    ]
    if not any(isinstance(group.confidence, Inferred) and group.kinds for group in groups):
        return Attribution(log_weights)
    finalists = np.argsort(-log_likelihood, kind="stable")[:FINALISTS]
    peaks = np.zeros(len(finalists))
    confidence = np.full((sum(len(group.members) for group in groups), len(finalists)), np.nan)
    for group, mixed in zip(groups, mixtures, strict=True):
        if isinstance(group.confidence, Inferred) and group.kinds:
            at_nodes = _likeliest_curves(mixed, finalists)
            peak, confidence[group.members] = group.confidence.peak(at_nodes)
            peaks += peak.sum(0)
        else:
            peaks += mixed.log_likelihood[:, -1, finalists].sum(0)
    best = peaks.argmax()
    return Attribution(
        log_weights, float(peaks[best]), settings_of(finalists[[best]])[0], confidence[:, best]
    )


def no_experimenter_tables() -> dict[str, Rows]:
    return {name: [] for name in ("accounts", "goals", "confidence", "confidence_posterior", "believed")}


def experimenter_tables(
    attribution: Attribution,
    groups: Sequence[ExperimenterGroup],
    names: Sequence[str | None],
    method: Method,
    believed_values: Callable[[Floats], Rows],
) -> dict[str, Rows]:
    """The rows of a result's `accounts`, `goals`, `confidence`, `confidence_posterior` and `believed`."""
    tables = no_experimenter_tables()
    for group, log_weights in zip(groups, attribution.log_weights, strict=False):
        accounts = np.array([account for account, *_ in group.kinds], str)
        for member, column in zip(group.members, log_weights.T, strict=True):
            who = {"experimenter": names[member]}
            posterior = shares(column)[0]
            by_kind = posterior[:-1].reshape(group.shape).sum((0, 1))
            for account in method.accounts(who["experimenter"]):
                chance = posterior[-1] if account == "protocol" else by_kind[accounts == account].sum()
                tables["accounts"].append(
                    who | {"account": account, "probability": chance, "meaning": ACCOUNTS[account]}
                )
            if not (column[:-1] > -np.inf).any():
                continue
            if_expert = shares(column[:-1])[0].reshape(group.shape)
            for goal, chance in zip(group.goals, if_expert.sum((0, 2)), strict=True):
                tables["goals"].append(
                    who | {"goal": goal.name, "discount": goal.discount, "probability": chance}
                )
            if isinstance(group.confidence, Inferred) and attribution.peak_confidence is not None:
                grid = group.confidence.grid
                chances = if_expert.sum((1, 2))
                low, high = np.interp((0.05, 0.95), chances.cumsum() - chances / 2, grid)
                estimate = {"estimate": attribution.peak_confidence[member], "mean": grid @ chances}
                tables["confidence"].append(who | estimate | {"low": low, "high": high})
                points = zip(grid, chances, strict=True)
                tables["confidence_posterior"] += [
                    who | {"confidence": c, "probability": p} for c, p in points
                ]
            if (biased := accounts == "biased").any():
                by_belief = log_sum(column[:-1].reshape(-1, len(accounts)))[biased]
                tables["believed"] += [who | row for row in believed_values(by_belief)]
    return tables


def _likeliest_curves(mixed: Mixed, candidates: NDArray[np.intp]) -> Floats:
    """[node, experimenter, candidate]: the log-likelihood under the most probable goal and kind of expert."""
    assert mixed.curves is not None and mixed.shares is not None
    curves = mixed.curves[..., -1, candidates]
    curves = curves.reshape(len(curves), -1, *curves.shape[-2:])
    likeliest = mixed.shares[:-1, :, -1, candidates].reshape(-1, *curves.shape[1:]).sum(0).argmax(0)
    return np.take_along_axis(curves, likeliest[None, None], 1)[:, 0]
