"""What a result says: its tables, as lists of rows, and its claims about each unknown."""

import math
import sys
from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from scipy.special import logit

from fasteeinfer.core import (
    Edge,
    Posterior,
    Rows,
    Settings,
    Unknown,
    every_setting,
    expert_term,
    job,
    normalised_posterior,
    ties_with,
)
from fasteeinfer.utils import (
    AT_ONCE,
    AnyDict,
    Floats,
    Mask,
    UnavailableError,
    descending,
    listed,
    log,
    log_sum,
    remembered,
    shares,
    value_text,
)

from .fit import FORECAST_MODELS, spread_excerpt, verdict

if TYPE_CHECKING:
    import pandas as pd


SUBSTANTIAL = math.log(job.SUBSTANTIAL)
SHOWN = 10  # models in a summary, beyond those tied for first place
CREDIBLE = 0.9  # what an interval or a set of models holds
MOST_EDGES = 60  # that can be named or drawn


def frame(rows: Any, columns: Any) -> "pd.DataFrame":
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
    return {
        "source": sources.repeat(3),
        "target": targets.repeat(3),
        "value": np.tile(np.arange(-1, 2), len(chances)),
        "probability": chances.ravel(),
    }


def unknowns(result: Posterior) -> Rows:
    return [
        {"unknown": unknown.name, "kind": unknown.kind, "value": value, "probability": chance}
        for unknown, value, chance in _marginals(result)
    ]


def models(result: Posterior, count: int | None = None, by_likelihood: bool = False) -> Rows:
    if isinstance(result.summary.log_marginals, np.ndarray):  # a column for each edge would be too many
        return []
    ranked = result.summary.by_likelihood if by_likelihood else result.summary.by_posterior
    scores = (ranked.log_likelihood if by_likelihood else ranked.log_posterior)[:count].tolist()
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


class Split(NamedTuple):
    """The log-odds of some values of an unknown."""

    log_odds: float
    from_measurements: float  # with the prior
    from_actions: float
    actions_alone: bool  # the actions support them, and the readings do not
    unsupported: bool  # by the readings

    @classmethod
    def of(cls, unknown: Unknown, full: Floats, measured: Floats, values: Mask) -> Self:
        """From its log marginals with and without the actions."""
        logs = np.array([full, measured, log(unknown.prior)]).T
        total, readings, prior = (log_sum(logs[values]) - log_sum(logs[~values])).tolist()
        actions = 0.0 if total == readings else total - readings
        unsupported = readings < 0 or readings - min(prior, math.log(2)) < SUBSTANTIAL
        return cls(total, readings, actions, unsupported and actions >= SUBSTANTIAL, unsupported)


def _likeliest(marginal: Floats) -> list[int]:
    return np.flatnonzero(marginal >= ties_with(marginal.max())).tolist()


def evidence(result: Posterior) -> Rows:
    """A row for each unknown's likeliest value; several, if they are tied."""
    rows = []
    for _, unknown, full, measured in result.listed:
        for best in _likeliest(full):
            split = Split.of(unknown, full, measured, np.arange(len(full)) == best)._asdict()
            del split["unsupported"]
            rows.append(
                {
                    "unknown": unknown.name,
                    "source": unknown.source,
                    "target": unknown.target,
                    "value": unknown.values[best],
                    "probability": min(math.exp(full[best]), 1.0),
                    **split,
                }
            )
    return rows


def summary(result: Posterior) -> AnyDict:
    found = result.summary
    count = result.problem.n_candidates
    tied = found.by_posterior.tied
    leading = models(result, max(SHOWN, tied))
    content = {
        "warning": found.diagnostics.get("warning"),
        "converged": not unconverged(result),
        "verdict": asdict(verdict(result)),
        "problem": result.problem.name,
        "data": result.data.source,
        "likelihood": result.likelihood,
        "search": result.search,
        "seed": result.seed,
        "assumptions": result.job.assumptions,
        "candidates": count if count < sys.float_info.max else None,  # the most that readers of JSON take
        "log_evidence": found.log_evidence,
        "edges": edges(result),
        "unknowns": unknowns(result),
        "evidence": evidence(result),
        "models": leading,
        "map_models": leading[:tied],
        "ml_models": models(result, found.by_likelihood.tied, True),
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
    stated = _stated_chances(result).tolist()
    chances: dict[tuple[float, ...], float] = defaultdict(float)
    for row in result.rows("timing") or [{"probability": 1.0}]:
        for timing, chance in zip(problem.timings, stated, strict=True):
            pair = tuple(row.get(key, value) for key, value in zip(KEYS, timing, strict=True))
            chances[pair] += row["probability"] * chance
    return [
        {"inertia": float(inertia), "substeps": int(substeps), "probability": chance}
        for (inertia, substeps), chance in sorted(chances.items(), key=lambda item: -item[1])
    ]


def _stated_chances(result: Posterior) -> Floats:
    """Of each of `problem.timings`, whose unknowns are the last."""
    problem = result.problem
    summary = result.summary
    axes = [axis for axis, unknown in enumerate(problem.unknowns) if unknown.kind in KEYS]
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


def parameter_draws(result: Posterior) -> AnyDict:
    """A listed unknown whose values are not all numbers gives their positions in its list."""
    summary = result.summary
    if "parameters" not in summary.tables or "candidates" not in summary.draws:
        raise UnavailableError("only `infer` on a problem with continuous unknowns keeps draws of them")
    names = [row["parameter"] for row in result.rows("parameters")]
    draws = dict(zip(names, summary.draws["parameters"].T, strict=True))
    settings = every_setting(result.problem.shape)[summary.draws["candidates"]]
    for unknown, own in zip(result.problem.unknowns, settings.T, strict=True):
        numeric = all(isinstance(value, int | float) for value in unknown.values)
        draws[unknown.name] = np.array(unknown.values)[own] if numeric else own
    return draws


def choices(result: Posterior) -> Rows:
    """For runs of neighbouring states: how often each action was chosen, and how often the fit expects it.

    A choice counts under the likeliest state given the readings up to it.
    Only experts who see the state count.
    """
    if len(result.data) * result.problem.n_states > AT_ONCE:
        result = spread_excerpt(result)[0]
    data = result.data
    names = result.problem.state_names
    estimator = result.engine.state_estimator(result, most=FORECAST_MODELS)
    if result.problem.by_component or not (forecasts := estimator.action_forecasts()):
        return []
    owners = data.experimenter_of_row()
    expected = np.full((len(data), len(data.action_names)), np.nan)
    for who, chances in forecasts.items():
        expected[owners == who] = np.roll(chances, -1, 0)[owners == who]  # each is of the row before
    rows = np.flatnonzero(data.followed() & data.known_choices & ~np.isnan(expected[:, 0]))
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


# What it says of each unknown, which edges it ranks first, and its one best network.

SURE = 0.9
SMALL = 20  # components: few enough to draw them all, list their states and weigh experiments quickly


class Claim(NamedTuple):
    """An unknown's likeliest value."""

    position: int  # in problem.unknowns
    unknown: Unknown
    setting: int
    chances: np.ndarray  # of each value
    tied: list[int]  # other settings that are as likely
    informed: bool  # the data changed the odds of some value substantially
    split: Split

    @property
    def probability(self) -> float:
        return float(self.chances[self.setting])

    @property
    def established(self) -> bool:
        return self.informed and self.probability >= SURE

    @property
    def absent(self) -> bool:
        return self.unknown.kind == "edge" and self.unknown.values[self.setting] == 0

    @property
    def statement(self) -> str:
        settings = [self.setting, *self.tied]
        return listed([statement(self.unknown, each) for each in settings], 3, "; or ")


def unconverged(result: Posterior) -> str | None:
    """The sampler's warning, if its numbers are not a posterior."""
    return None if result.diagnostics.get("converged", True) else result.diagnostics["warning"]


def statement(unknown: Unknown, setting: int) -> str:
    value = unknown.values[setting]
    source = unknown.source
    target = unknown.target
    if unknown.kind == "edge":
        verb = "activates" if value > 0 else "represses" if value < 0 else "does not regulate"
        weight = f", with weight {value:+g}" if sum(other * value > 0 for other in unknown.values) > 1 else ""
        return f"{source} {verb} {'itself' if source == target else target}{weight}"
    if unknown.kind == "bias":
        habit = "on unless repressed" if value > 0 else "off unless activated"
        return f"{target} is {habit}, with bias {value_text(value)}"
    if unknown.kind == "rule":
        return f"The rule for {target} is {value}"
    return f"{'The flip noise' if unknown.kind == 'noise' else unknown.name} is {value_text(value)}"


@remembered
def claims(result: Posterior) -> list[Claim]:
    """The most newsworthy first: what the data showed to be there, then absent, then what they left alone."""
    found = []
    for position, unknown, full, measured in result.listed:
        chances = np.minimum(np.exp(full), 1)
        after, before = logit(np.clip([chances, unknown.prior], 1e-12, 1 - 1e-12))
        informed = bool(abs(after - before).max() >= SUBSTANTIAL)
        setting, *tied = _likeliest(full)
        split = Split.of(unknown, full, measured, np.arange(len(full)) == setting)
        found.append(Claim(position, unknown, setting, chances, tied, informed, split))
    return sorted(found, key=_order_of_interest)


def _order_of_interest(claim: Claim) -> tuple[Any, ...]:
    unknown = claim.unknown
    persists = unknown.kind == "edge" and unknown.source == unknown.target
    return not claim.informed, claim.absent, unknown.kind == "bias", persists, -round(claim.probability, 3)


def leading_components(result: Posterior) -> list[int]:
    """Every component: first the targets and sources of the likeliest unknown edges, in that order."""
    ends = (name for edge in ranking(result) for name in (edge["target"], edge["source"]))
    place = {name: index for index, name in enumerate(result.problem.components)}
    return [place[name] for name in dict.fromkeys([*ends, *place])]


def inferred_edges(result: Posterior) -> list[Edge]:
    """Each unknown edge twice, as an activation and as a repression."""
    return [
        Edge(
            str(unknown.source),
            str(unknown.target),
            sign,
            float(chances[np.sign(unknown.values) == sign].sum()),
            split.actions_alone and unknown.values[setting] * sign > 0,
        )
        for _, unknown, setting, chances, *_, split in claims(result)
        if unknown.kind == "edge"
        for sign in (1, -1)
    ]


def ranked_edges(result: Posterior, only_listed: bool = False) -> AnyDict:
    """By column, the likeliest first. `sign` is the likelier one, were the edge present; 0 if neither is."""
    positions, sources, targets, chances = result.problem.unknown_edges(result.summary.log_marginals)
    negative, _, positive = chances.T
    present = np.minimum(negative + positive, 1)
    lead = positive - negative
    signs = np.sign(lead).astype(int) * (abs(lead) > 1e-9 * present)
    columns = {"source": sources, "target": targets, "probability": present, "sign": signs}
    if (strengths := result.summary.draws.get("strength")) is not None:
        columns |= zip(("strength", "low", "high"), strengths, strict=True)
        signs[signs * strengths[0] < 0] *= -1  # where the signs are about as likely, the stronger decides
    columns["actions_alone"] = np.zeros(len(present), bool)
    if result.likelihood != "conventional":
        columns["actions_alone"][:] = [_is_unsupported(*result.listed[place][1:]) for place in positions]
    order = np.arange(len(present))
    if only_listed:
        order = order[np.isin(positions, [position for position, *_ in result.listed])]
    order = order[descending(present[order])]
    return {name: column[order] for name, column in columns.items()}


def ranking(result: Posterior) -> Rows:
    """The listed edges."""
    columns = ranked_edges(result, only_listed=True)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _is_unsupported(unknown: Unknown, full: Floats, measured: Floats) -> bool:
    """Whether the actions speak for the edge or its sign, while the readings do not show that it is there."""
    signs = np.sign(unknown.values)
    present = Split.of(unknown, full, measured, signs != 0)
    signed = Split.of(unknown, full, measured, signs * signs[full.argmax()] > 0)
    return present.actions_alone or (signed.actions_alone and present.unsupported)


def disputed_rules(result: Posterior) -> list[str]:
    """The components that behave differently among the models tied for first place."""
    ranked = result.summary.by_posterior
    return result.problem.description.differing_rules(ranked.settings[: ranked.tied])


def best_settings(result: Posterior) -> tuple[Settings, list[str]]:
    """Of the most probable network, with what its user must be told."""
    ranked = result.summary.by_posterior
    tied = ranked.tied
    if (disputed := disputed_rules(result)) or tied > len(ranked.settings):
        how = f"with different rules for {listed(disputed)}" if disputed else "too many to compare"
        raise UnavailableError(
            f"no single network is best: {tied:,} models are tied for first place, {how}. Make one of "
            "their unknowns known in the problem, or in Python pass a row of `result.map_models` to "
            "`result.network`"
        )
    present = np.zeros(tied, int)
    for position, unknown, *_ in result.listed:
        if unknown.kind == "edge":
            present += np.array(unknown.values)[ranked.settings[:tied, position]] != 0
    cautions = [warning] if (warning := unconverged(result)) else []
    if tied > 1:
        cautions.append(
            f"{tied:,} models are tied for first place. Their rules behave identically; this one has "
            "the fewest edges."
        )
    return ranked.settings[present.argmin()], cautions
