"""The parts of a report that list a network's unknown edges, and the effects of its actions."""

import math
from collections.abc import Iterator

import numpy as np

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import Claim, claims, ranking
from fasteeinfer.report.answer import SPLIT, splits_evidence, verdict_on
from fasteeinfer.utils.blocks import Block, bar, table
from fasteeinfer.utils.logspace import Floats, log_sum

EDGES, EFFECTS = 30, 20
SIGNS = {1: "activates", -1: "represses", 0: "either"}


def likeliest(result: Posterior) -> Iterator[Block]:
    edges, columns = ranking(result)
    if not edges:
        return
    by_ends = {(c.unknown.source, c.unknown.target): c for c in claims(result) if c.unknown.kind == "edge"}
    graded, split = "strength" in columns, splits_evidence(result)
    header = ["edge", "if present", "verdict", "probability"]
    header += (["strength", "90% interval"] if graded else []) + (
        ["from measurements", "from actions"] if split else []
    )
    rows = []
    for edge in edges[:EDGES]:
        claim = by_ends[edge["source"], edge["target"]]
        row = [claim.unknown.name, SIGNS[edge["sign"]], verdict_on(claim, result), bar(edge["probability"])]
        if graded:
            row += [f"{edge['strength']:+.2f}", f"{edge['low']:+.2f} to {edge['high']:+.2f}"]
        if split:
            total = _log_odds_of_presence(claim, result.summary.log_marginals)
            measured = _log_odds_of_presence(claim, result.measured_log_marginals)
            row += [f"{measured:+.1f}", f"{0 if total == measured else total - measured:+.1f}"]
        rows.append(row)
    yield table(header, rows, left=3)._replace(hidden=len(edges) - len(rows))
    yield f"The probability is of being present. {SPLIT if split else ''}".strip()


def _log_odds_of_presence(claim: Claim, log_marginals: list[Floats]) -> float:
    marginal, present = log_marginals[claim.position], np.array(claim.unknown.values) != 0
    return float(
        log_sum(np.where(present, marginal, -np.inf)) - log_sum(np.where(present, -np.inf, marginal))
    )


def effects(result: Posterior) -> Iterator[Block]:
    if not (every := result.summary.tables.get("effects")):
        return
    rows = [
        [
            row["action"]
            if math.isnan(row["begin"])
            else f"{row['action']}, {row['begin']:g} to {row['end']:g}",
            *(row["trajectory"] or "all", row["target"], bar(row["probability"]), f"{row['mean']:+.2f}"),
        ]
        for row in every
        if row["probability"] > 0.5
    ]
    if rows:
        yield "These pushes are more likely than not:"
        yield table(["action", "trajectory", "target", "probability", "mean effect"], rows, 3, EFFECTS)
    else:
        yield "No component is more likely than not to have been pushed."
