"""What a result says of each unknown, which edges it ranks first, and its one best network."""

from collections import defaultdict
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import logit

from fasteeinfer.core.description import Edge
from fasteeinfer.core.posterior import Posterior, Rows, Summary
from fasteeinfer.core.space import Settings, Unknown
from fasteeinfer.explain import tables
from fasteeinfer.explain.tables import rests_on_actions
from fasteeinfer.utils.errors import UnavailableError
from fasteeinfer.utils.formatting import listed, value_text
from fasteeinfer.utils.logspace import Floats, log, log_sum

SURE = 0.9


class Claim(NamedTuple):
    """An unknown's likeliest value."""

    position: int  # in problem.unknowns
    unknown: Unknown
    setting: int
    chances: np.ndarray  # of each value
    tied: list[int]  # other settings that are as likely
    informed: bool  # the data changed the odds of some value substantially
    from_measurements: float
    from_actions: float
    actions_alone: bool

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


_made: WeakKeyDictionary[Summary, list[Claim]] = WeakKeyDictionary()


def claims(result: Posterior) -> list[Claim]:
    """The most newsworthy first: what the data showed to be there, then absent, then what they left alone."""
    if result.summary in _made:
        return _made[result.summary]
    rows = defaultdict(list)
    for row in tables.evidence(result):
        rows[row["unknown"]].append(row)
    found = []
    for position, unknown, marginal, _ in result.listed:
        chances = np.minimum(np.exp(marginal), 1)
        row = rows[unknown.name][0]
        informed = np.abs(_gains(chances, unknown)).max() >= tables.SUBSTANTIAL
        split = row["from_measurements"], row["from_actions"], row["actions_alone"]
        setting, *tied = (unknown.values.index(each["value"]) for each in rows[unknown.name])
        found.append(Claim(position, unknown, setting, chances, tied, bool(informed), *split))
    return _made.setdefault(result.summary, sorted(found, key=_order_of_interest))


def _order_of_interest(claim: Claim) -> tuple[Any, ...]:
    unknown = claim.unknown
    persists = unknown.kind == "edge" and unknown.source == unknown.target
    return not claim.informed, claim.absent, unknown.kind == "bias", persists, -round(claim.probability, 3)


def _gains(chances: np.ndarray, unknown: Unknown) -> np.ndarray:
    """What the data added to each value's log-odds."""
    both = np.clip([chances, unknown.prior], 1e-12, 1 - 1e-12)
    return np.subtract(*logit(both))


def leading_components(result: Posterior) -> list[int]:
    """Every component: first the targets and sources of the likeliest unknown edges, in that order."""
    ends = (name for edge in ranking(result)[0] for name in (edge["target"], edge["source"]))
    place = {name: index for index, name in enumerate(result.problem.components)}
    return [place[name] for name in dict.fromkeys([*ends, *place])]


def inferred_edges(result: Posterior) -> list[Edge]:
    """Each unknown edge twice, as an activation and as a repression; the most probable first."""
    edges = [
        Edge(
            str(claim.unknown.source),
            str(claim.unknown.target),
            sign,
            float(claim.chances[np.sign(claim.unknown.values) == sign].sum()),
            claim.actions_alone and claim.unknown.values[claim.setting] * sign > 0,
        )
        for claim in claims(result)
        if claim.unknown.kind == "edge"
        for sign in (1, -1)
    ]
    return sorted(edges, key=lambda edge: -(edge.probability or 0))


def ranked_edges(result: Posterior, only_listed: bool = False) -> dict[str, Any]:
    """By column, the likeliest first. `sign` is the likelier one, were the edge present; 0 if neither is."""
    positions, sources, targets, chances = result.problem.unknown_edges(result.summary.log_marginals)
    present = np.minimum(chances[:, 0] + chances[:, 2], 1)
    lead = chances[:, 2] - chances[:, 0]
    signs = np.sign(lead).astype(int) * (np.abs(lead) > 1e-9 * present)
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
    order = order[np.argsort(-present[order], kind="stable")]
    return {name: column[order] for name, column in columns.items()}


def ranking(result: Posterior) -> tuple[Rows, tuple[str, ...]]:
    """The listed edges as rows, and their columns."""
    columns = ranked_edges(result, only_listed=True)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows], tuple(columns)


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


def disputed_rules(result: Posterior) -> list[str]:
    """The components that behave differently among the models tied for first place."""
    ranked = result.summary.by_posterior
    return result.problem.description.differing_rules(ranked.settings[: ranked.tied])


def best_settings(result: Posterior) -> tuple[Settings, list[str]]:
    """Of the most probable network, with what its user must be told."""
    ranked = result.summary.by_posterior
    if (disputed := disputed_rules(result)) or ranked.tied > len(ranked.settings):
        how = f"with different rules for {listed(disputed)}" if disputed else "too many to compare"
        raise UnavailableError(
            f"no single network is best: {ranked.tied:,} models are tied for first place, {how}. Make one of "
            "their unknowns known in the problem, or in Python pass a row of `result.map_models` to "
            "`result.network`"
        )
    present = np.zeros(ranked.tied, int)
    for position, unknown, _, _ in result.listed:
        if unknown.kind == "edge":
            present += np.array(unknown.values)[ranked.settings[: ranked.tied, position]] != 0
    cautions = [warning] if (warning := unconverged(result)) else []
    if ranked.tied > 1:
        cautions.append(
            f"{ranked.tied:,} models are tied for first place. Their rules behave identically; this one has "
            "the fewest edges."
        )
    return ranked.settings[present.argmin()], cautions
