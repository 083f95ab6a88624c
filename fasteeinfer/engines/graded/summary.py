"""From the chains' traces to a result's tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from fasteeinfer.core.posterior import Ranked, Rows, Summary
from fasteeinfer.engines.graded.design import GradedDesign
from fasteeinfer.engines.graded.trace import (
    ACCEPTABLE,
    DISPUTED,
    MEAN,
    POSITIVE,
    PRESENT,
    SQUARE,
    EdgeAgreement,
    MomentTrace,
)
from fasteeinfer.engines.graded.windows import Windows
from fasteeinfer.inference.attribution import no_experimenter_tables
from fasteeinfer.inference.lookahead import AccountSampler
from fasteeinfer.models.graded.dynamics import DECAY, PROCESS_NOISE, READING_NOISE
from fasteeinfer.models.graded.edges import sign_priors
from fasteeinfer.utils.formatting import listed, printable
from fasteeinfer.utils.logspace import Floats, log

INTERVAL = 0.05, 0.95
LISTED_SETTINGS = 200_000  # models times unknowns
SHORTEST = 20  # iterations kept by each chain, for their agreement to mean anything


def summarise(
    design: GradedDesign,
    windows: Windows,
    traces: Sequence[MomentTrace],
    iterations: int,
    accounts: AccountSampler | None,
) -> Summary:
    moments = np.asarray(sum(each.moments / each.count for each in traces)) / len(traces)
    edges, silent = design.problem.edges, np.nonzero(design.silent)
    moments[*silent, PRESENT] = moments[*silent, SQUARE] = edges.present[silent]
    moments[*silent, POSITIVE] = (edges.present * edges.positive)[silent]
    draws = {name: np.concatenate([each.draws[name] for each in traces]) for name in traces[0].draws}
    marginals = _log_marginals(design, moments, sum(each.count for each in traces))
    tables, by_chain = no_experimenter_tables(), []
    if accounts is not None:
        chances = [np.asarray(each.accounts) / each.count for each in traces]
        tables = accounts.tables(np.mean(chances, 0))
        by_chain = [[row["probability"] for row in accounts.tables(each)["accounts"]] for each in chances]
    tables |= {"effects": _effects(design, windows, moments, draws), "parameters": _parameters(design, draws)}
    # Means over each chain, which are less noisy than the draws
    draws["levels"] = np.array([each.levels / each.count for each in traces], np.float32)
    draws["bad"] = np.array([each.bad / each.count for each in traces], np.float16)
    draws["strength"] = _strengths(design, moments)
    ranked = _leading(design, marginals, draws["weights"])
    unranked = replace(ranked.only(np.zeros(len(ranked.settings), bool)), tied=0)
    diagnostics = _diagnostics(design, traces, iterations, np.array(by_chain))
    diagnostics["notes"] += _findings(design, tables["effects"], moments)
    measured = marginals if accounts is None else None
    return Summary(marginals, measured, ranked, unranked, np.nan, tables, None, diagnostics, draws)


def _log_marginals(design: GradedDesign, moments: Floats, count: int) -> list[Floats]:
    """With a trace of the prior, so that a value never drawn is not called impossible."""
    unknowns, of_edges = design.problem.unknowns, moments[design.problem.edges.places]
    present, positive = of_edges[:, PRESENT], of_edges[:, POSITIVE]
    chances = np.stack([present - positive, 1 - present, positive], 1).clip(0)
    logs = log((chances * count + 0.01 * sign_priors(unknowns)) / (count + 0.01))
    return [row[[value + 1 for value in each.values]] for each, row in zip(unknowns, logs, strict=True)]


def _strengths(design: GradedDesign, moments: Floats) -> Floats:
    """[mean or low or high, unknown]: each weight if it is present, from its first two moments."""
    edges = design.problem.edges
    of_edges, positive = moments[edges.places], edges.positive[edges.places]
    mean, square = (of_edges[..., k] / np.maximum(of_edges[..., PRESENT], 1e-300) for k in (MEAN, SQUARE))
    bounds = mean + ndtri((0.5, *INTERVAL))[:, None] * np.sqrt(np.maximum(square - mean**2, 0))
    return np.asarray(bounds.clip(np.where(positive == 1, 0, -np.inf), np.where(positive == 0, 0, np.inf)))


def _leading(design: GradedDesign, marginals: list[Floats], weights: Floats) -> Ranked:
    """The network of each edge's likeliest value, then those drawn, by their edges' chances multiplied."""
    problem, count = design.problem, len(marginals)
    logs = np.full((count, 3), -np.inf)
    for index, marginal in enumerate(marginals):
        logs[index, : len(marginal)] = marginal
    signs = np.sign(weights[:, *problem.edges.places])
    drawn = [logs.argmax(1).astype(np.int32), *problem.edges.settings(signs)]
    settings = np.array(list({row.tobytes(): row for row in drawn}.values()))
    log_posterior = logs[np.arange(count), settings].sum(1)
    order = np.argsort(-log_posterior, kind="stable")[: max(2, LISTED_SETTINGS // max(count, 1))]
    unscored = np.full(len(order), np.nan)
    return Ranked(settings[order], unscored, unscored, log_posterior[order], 1)


def _effects(design: GradedDesign, windows: Windows, moments: Floats, draws: dict[str, Any]) -> Rows:
    """Every effect of a stated action; and of what was found unasked, those that are likelier than not."""
    data, inputs, rows = design.data, design.inputs, []
    chances, means = (inputs.by_trajectory(moments[: design.named, :, k]) for k in (PRESENT, MEAN))
    times = windows.times[np.quantile(draws["window"], 0.5, 0, method="nearest")]
    times += data.times[data.starts[:-1], None]
    for index, each in enumerate(inputs.listed[1:], 1):
        targets = None if each.action is None else design.problem.pushes[each.action].targets
        acted = np.add.reduceat(inputs.values[:, index], data.starts[:-1]) > 0
        if each.kind == "found":
            acted = times[:, 0] < times[:, 1]
        shared = index < inputs.shared
        for trajectory in np.flatnonzero(acted)[: 1 if shared else None].tolist():
            begin, end = times[trajectory].tolist() if each.kind == "found" else (np.nan, np.nan)
            for target in targets or np.flatnonzero(design.movable).tolist():
                chance = min(float(chances[trajectory, index, target]), 1.0)
                if each.kind == "action" or chance > 0.5:
                    rows.append(
                        {
                            "action": each.name,
                            "trajectory": None if shared else data.trajectories[trajectory],
                            "target": design.problem.components[target],
                            "probability": chance,
                            "mean": float(means[trajectory, index, target]),
                            "begin": begin,
                            "end": end,
                        }
                    )
    return sorted(rows, key=lambda row: -row["probability"])


def _parameters(design: GradedDesign, draws: dict[str, Floats]) -> Rows:
    """A half-life is in the data's time units, and the noises are sds on the transformed readings' scale."""
    kinetics, unit = draws["kinetics"][:, : design.named], design.scale.unit
    by_name = {
        "half_life": (DECAY, design.step * np.log(2) / np.logaddexp(0, -kinetics[..., DECAY])),
        "process_noise": (PROCESS_NOISE, unit * np.exp(kinetics[..., PROCESS_NOISE] / 2)),
        "reading_noise": (READING_NOISE, unit * np.exp(kinetics[..., READING_NOISE] / 2)),
    }
    rows = []
    for name, (part, values) in by_name.items():
        columns = np.array(
            [np.median(values, 0), values.std(0), *np.quantile(values, INTERVAL, 0)]
        ).T.tolist()
        for index, component in enumerate(design.problem.components):
            if design.kinetics_sd[index, part] > 0 and design.measured[index]:
                found = zip(("estimate", "standard_error", "low", "high"), columns[index], strict=True)
                rows.append({"parameter": f"{name}({component})", **dict(found)})
    return rows


def _findings(design: GradedDesign, effects: Rows, moments: Floats) -> list[str]:
    notes = []
    if found := [row for row in effects if not np.isnan(row["begin"]) and row["probability"] > 0.9]:
        begin, end = np.quantile([[row["begin"], row["end"]] for row in found], 0.5, 0, method="nearest")
        notes.append(
            f"Something that the problem does not mention seems to push some components from time "
            f"{begin:g} to {end:g}. It was allowed for, and is listed among the effects."
        )
    caused = moments[: design.named, design.named : design.size, PRESENT].sum(1) > 0.9
    if caused.sum() > 1:
        names = np.array(design.problem.components)[caused].tolist()
        notes.append(f"Something unmeasured seems to move {printable(listed(names, 8))}. It was allowed for.")
    return notes


def _diagnostics(
    design: GradedDesign, traces: Sequence[MomentTrace], iterations: int, accounts: Floats
) -> dict[str, Any]:
    """`accounts` holds their probabilities in each chain, and is empty unless the actions count."""
    agreement, fault = EdgeAgreement.of(traces, design), None
    if min(each.count for each in traces) < SHORTEST:
        fault = "the runs were too short to compare"
    elif agreement.standard_error > ACCEPTABLE:
        fault = f"a likely edge's probability could be out by {agreement.standard_error:.2f} or more"
    elif accounts.size and accounts.std(0, ddof=1).max() / np.sqrt(len(traces)) > DISPUTED:
        fault = "the runs disagree on whether an expert chose the actions"
    note = f"Over {len(traces)} independent runs, a likely edge's probability has a standard error of "
    note += f"{agreement.standard_error:.3f}"
    if agreement.disputed:
        note += f"; it is above {DISPUTED} for {agreement.disputed} of the edges"
    return {
        "converged": fault is None,
        "warning": fault
        and f"The sampler has NOT CONVERGED: {fault}. Give it more chains, or more iterations.",
        "effective_sample_size": agreement.effective_size,
        "disagreement": agreement.disagreement,
        "standard_error": agreement.standard_error,
        "chains": len(traces),
        "iterations": iterations,
        "notes": [f"{note}."],
    }
