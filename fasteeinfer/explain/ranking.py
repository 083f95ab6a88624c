"""The unknown edges of any kind of network, the likeliest first."""

import numpy as np

from fasteeinfer.core.posterior import Posterior, Rows
from fasteeinfer.core.unknowns import Unknown
from fasteeinfer.explain.tables import rests_on_actions
from fasteeinfer.utils.logspace import Floats, log, log_sum

COLUMNS = "source", "target", "probability", "sign"
STRENGTH = "strength", "low", "high"


def ranking(result: Posterior) -> tuple[Rows, tuple[str, ...]]:
    """Its rows and their columns. `sign` is the likelier one, were the edge present; 0 if neither is."""
    rows: Rows = []
    strengths = result.summary.draws.get("strength")
    marginals = zip(result.summary.log_marginals, result.measured_log_marginals, strict=True)
    for index, (unknown, (marginal, measured)) in enumerate(
        zip(result.problem.unknowns, marginals, strict=True)
    ):
        if unknown.kind != "edge":
            continue
        pairs = list(zip(unknown.values, np.exp(marginal).tolist(), strict=True))
        positive = sum(chance for value, chance in pairs if value > 0)
        negative = sum(chance for value, chance in pairs if value < 0)
        present = min(positive + negative, 1.0)
        lead = positive - negative
        sign = 0 if abs(lead) <= 1e-9 * present else 1 if lead > 0 else -1
        rows.append(dict(zip(COLUMNS, (unknown.source, unknown.target, present, sign), strict=True)))
        if strengths is not None:
            rows[-1] |= zip(STRENGTH, strengths[:, index].tolist(), strict=True)
        rows[-1]["actions_alone"] = marginal is not measured and _is_unsupported(unknown, marginal, measured)
    rows.sort(key=lambda row: -row["probability"])
    return rows, (*COLUMNS, *(() if strengths is None else STRENGTH), "actions_alone")


def _is_unsupported(unknown: Unknown, full: Floats, measured: Floats) -> bool:
    """Whether the actions speak for the edge or its sign, while the readings do not show that it is there."""
    signs = np.sign(unknown.values)
    present, signed = (
        [float(log_sum(each[claim]) - log_sum(each[~claim])) for each in (full, measured, log(unknown.prior))]
        for claim in (signs != 0, signs * signs[full.argmax()] > 0)
    )
    return rests_on_actions(*present) or (
        rests_on_actions(*signed) and rests_on_actions(np.inf, *present[1:])
    )
