"""A result's tables, as lists of rows."""

import math
from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from fasteeinfer.core import job
from fasteeinfer.core.posterior import Posterior, Ranked, Rows, expert_term, normalised_posterior, ties_with
from fasteeinfer.core.space import every_setting
from fasteeinfer.explain.fit import spread_excerpt, verdict
from fasteeinfer.utils.errors import UnavailableError
from fasteeinfer.utils.logspace import Floats, log, log_sum, shares

if TYPE_CHECKING:
    import pandas as pd


SUBSTANTIAL = math.log(job.SUBSTANTIAL)
MOST_COUNTED = 10**300  # candidates: a reader of JSON cannot take a much larger number
SHOWN = 10  # models in a summary, beyond those tied for first place


def frame(rows: Any, columns: Any = None) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=columns)


def _marginals(result: Posterior) -> list[Any]:
    return [
        (unknown, value, min(chance, 1.0))
        for _, unknown, marginal, _ in result.listed
        for value, chance in zip(unknown.values, np.exp(marginal).tolist(), strict=True)
    ]


def edges(result: Posterior) -> Rows:
    return [
        {"source": unknown.source, "target": unknown.target, "value": value, "probability": chance}
        for unknown, value, chance in _marginals(result)
        if unknown.kind == "edge"
    ]


def every_edge(result: Posterior) -> Any:
    """As `edges`, with those of a genome that are not listed."""
    if not isinstance(result.summary.log_marginals, np.ndarray):
        return edges(result)
    _, sources, targets, chances = result.problem.unknown_edges(result.summary.log_marginals)
    signs = np.tile(np.arange(-1, 2), len(chances))
    return {
        "source": sources.repeat(3),
        "target": targets.repeat(3),
        "value": signs,
        "probability": chances.ravel(),
    }


def unknowns(result: Posterior) -> Rows:
    return [
        {"unknown": unknown.name, "kind": unknown.kind, "value": value, "probability": chance}
        for unknown, value, chance in _marginals(result)
    ]


def models(result: Posterior, ranked: Ranked, by_posterior: bool, count: int | None = None) -> Rows:
    if isinstance(result.summary.log_marginals, np.ndarray):  # a column for each edge would be too many
        return []
    scores = (ranked.log_posterior if by_posterior else ranked.log_likelihood)[:count].tolist()
    actions = expert_term(ranked.log_likelihood, ranked.transition)
    rows = []
    leader = 0
    for index, score in enumerate(scores):
        if index >= ranked.tied and (leader == 0 or score < ties_with(scores[leader])):
            leader = index
        rows.append(
            {
                "rank": leader + 1,
                **result.problem.values_of(ranked.settings[index]),
                "posterior": math.exp(ranked.log_posterior[index]),
                "log_likelihood": ranked.log_likelihood[index],
                "transition_term": ranked.transition[index],
                "expert_term": actions[index],
            }
        )
    return rows


def _log_odds(marginal: Floats, value: int) -> float:
    return float(marginal[value]) - float(log_sum(np.delete(marginal, value)))


def rests_on_actions(total: float, measured: float, prior: float) -> bool:
    """From a claim's log-odds: in all, from the readings with the prior, and from the prior."""
    unsupported = measured < 0 or measured - min(prior, math.log(2)) < SUBSTANTIAL
    return bool(total != measured and total - measured >= SUBSTANTIAL and unsupported)


def evidence(result: Posterior) -> Rows:
    """A row for each unknown's likeliest value; several, if they are tied."""
    rows = []
    for _, unknown, full, measured in result.listed:
        for best in np.flatnonzero(full >= ties_with(full.max())).tolist():
            total = _log_odds(full, best)
            measurements = _log_odds(measured, best)
            actions = 0.0 if total == measurements else total - measurements
            prior = _log_odds(log(unknown.prior), best)
            rows.append(
                {
                    "unknown": unknown.name,
                    "source": unknown.source,
                    "target": unknown.target,
                    "value": unknown.values[best],
                    "probability": min(math.exp(full[best]), 1.0),
                    "log_odds": total,
                    "from_measurements": measurements,
                    "from_actions": actions,
                    "actions_alone": rests_on_actions(total, measurements, prior),
                }
            )
    return rows


def summary(result: Posterior) -> dict[str, Any]:
    found = result.summary
    count = result.problem.n_candidates
    by_posterior = found.by_posterior
    by_likelihood = found.by_likelihood
    leading = models(result, by_posterior, True, max(SHOWN, by_posterior.tied))
    content = {
        "warning": found.diagnostics.get("warning"),
        "converged": found.diagnostics.get("converged", True),
        "verdict": asdict(verdict(result)),
        "problem": result.problem.name,
        "data": result.data.source,
        "likelihood": result.likelihood,
        "search": result.search,
        "seed": result.seed,
        "assumptions": result.job.assumptions,
        "candidates": count if count < MOST_COUNTED else None,
        "log_evidence": found.log_evidence,
        "edges": edges(result),
        "unknowns": unknowns(result),
        "evidence": evidence(result),
        "models": leading,
        "map_models": leading[: by_posterior.tied],
        "ml_models": models(result, by_likelihood, False, by_likelihood.tied),
        **{name: rows for name, rows in found.tables.items() if name != "confidence_posterior"},
        "timing": timing_rows(result),
        "observation": result.problem.observation.to_table(),
        "diagnostics": found.diagnostics,
        "suspect_cells": result.suspects.rows(),
        "notes": result.notes,
    }
    return plain(content)


def plain(value: Any) -> Any:
    """As JSON has it. A DataFrame becomes its rows."""
    if hasattr(value, "to_records"):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


KEYS = "inertia", "substeps"


def timing_rows(result: Posterior) -> Rows:
    """The likeliest first. A model with no timing has none."""
    problem = result.problem
    if not problem.timings:
        return []
    axes = [axis for axis, unknown in enumerate(problem.unknowns) if unknown.kind in KEYS]
    left_out = result.summary.tables.get("timing")
    stated = _stated_chances(result, axes)
    chances: dict[tuple[float, ...], float] = defaultdict(float)
    for row in left_out or [{"probability": 1.0}]:
        for timing, chance in zip(problem.timings, stated.tolist(), strict=True):
            pair = tuple(row.get(key, value) for key, value in zip(KEYS, timing, strict=True))
            chances[pair] += row["probability"] * chance
    return [
        {"inertia": float(inertia), "substeps": int(substeps), "probability": chance}
        for (inertia, substeps), chance in sorted(chances.items(), key=lambda item: -item[1])
    ]


def _stated_chances(result: Posterior, axes: list[int]) -> Floats:
    """Of each of `problem.timings`, whose unknowns are the last."""
    problem = result.problem
    summary = result.summary
    if len(axes) < 2:
        return np.exp(summary.log_marginals[axes[0]]) if axes else np.ones(1)
    if result.scores is not None:
        posterior = normalised_posterior(result.scores[0], problem.space.log_prior())
        return posterior.reshape(-1, len(problem.timings)).sum(0)
    ranked = summary.by_posterior
    settings = summary.draws.get("settings", ranked.settings)
    weights = None if "settings" in summary.draws else shares(ranked.log_posterior)[0]
    first, second = settings[:, axes].T.astype(int)
    counts = np.bincount(first * problem.shape[axes[1]] + second, weights, len(problem.timings))
    return counts / counts.sum()


GROUPS = 10
FEW_MODELS = 16
MOST_CELLS = 1 << 24


def parameter_draws(result: Posterior) -> dict[str, Any]:
    """A listed unknown whose values are not all numbers gives their positions in its list."""
    summary = result.summary
    unknowns = result.problem.unknowns
    if "parameters" not in summary.tables or "candidates" not in summary.draws:
        raise UnavailableError("only `infer` on a problem with continuous unknowns keeps draws of them")
    names = [row["parameter"] for row in summary.tables["parameters"]]
    draws = dict(zip(names, summary.draws["parameters"].T, strict=True))
    settings = every_setting(result.problem.shape)[summary.draws["candidates"]]
    for unknown, own in zip(unknowns, settings.T, strict=True):
        numeric = all(isinstance(value, int | float) for value in unknown.values)
        draws[unknown.name] = np.array(unknown.values)[own] if numeric else own
    return draws


def choices(result: Posterior) -> Rows:
    """For runs of neighbouring states: how often each action was chosen, and how often the fit expects it.

    A choice counts under the likeliest state given the readings up to it.
    Only experts who see the state count.
    """
    if len(result.data) * result.problem.n_states > MOST_CELLS:
        result = spread_excerpt(result)[0]
    data = result.data
    names = result.problem.state_names
    estimator = result.engine.state_estimator(result, most=FEW_MODELS)
    if result.problem.by_component or not (forecasts := estimator.action_forecasts()):
        return []
    owners = data.experimenter_of_row()
    expected = np.full((len(data), len(data.action_names)), np.nan)
    for who, chances in forecasts.items():
        expected[owners == who] = np.roll(chances, -1, 0)[owners == who]  # each is of the row before
    rows = np.flatnonzero(data.followed() & data.chosen & (data.actions >= 0) & ~np.isnan(expected[:, 0]))
    states = estimator.filtered()[rows].argmax(1)
    width = -(-len(names) // GROUPS)
    found = []
    for group in np.unique(states // width):
        own = rows[states // width == group]
        run = names[group * width :][:width]
        place = {"states": f"{run[0]} to {run[-1]}" if run[1:] else run[0], "choices": len(own)}
        for index, name in enumerate(data.action_names):
            observed = np.count_nonzero(data.actions[own] == index)
            found.append(
                place | {"action": name, "observed": observed, "expected": expected[own, index].sum()}
            )
    return found
