"""The one network that a result puts first, if there is one."""

import numpy as np

from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.space import Settings
from fasteeinfer.explain.claims import unconverged
from fasteeinfer.utils.errors import UnavailableError
from fasteeinfer.utils.formatting import listed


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
    for unknown, settings in zip(result.problem.unknowns, ranked.settings[: ranked.tied].T, strict=True):
        if unknown.kind == "edge":
            present += np.array(unknown.values)[settings] != 0
    cautions = [warning] if (warning := unconverged(result)) else []
    if ranked.tied > 1:
        cautions.append(
            f"{ranked.tied:,} models are tied for first place. Their rules behave identically; this one has "
            "the fewest edges."
        )
    return ranked.settings[present.argmin()], cautions
