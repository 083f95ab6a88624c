"""Continuous unknowns: their draws, and the fitted expert's choices beside the real ones."""

from typing import Any

import numpy as np

from fasteeinfer.core.posterior import Posterior, Rows
from fasteeinfer.core.space import every_setting
from fasteeinfer.explain.fit import spread_excerpt
from fasteeinfer.utils.errors import UnavailableError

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
        expected[:-1][owners[:-1] == who] = chances[1:][owners[:-1] == who]  # each is of the row before
    rows = np.flatnonzero(data.followed() & data.chosen & (data.actions >= 0) & ~np.isnan(expected[:, 0]))
    states = estimator.filtered()[rows].argmax(1)
    width = -(-len(names) // GROUPS)
    found = []
    for first in np.unique(states // width * width).tolist():
        own = rows[states // width * width == first]
        run = names[first : first + width]
        place = {"states": run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}", "choices": len(own)}
        found += [
            place
            | {
                "action": name,
                "observed": int((data.actions[own] == a).sum()),
                "expected": expected[own, a].sum(),
            }
            for a, name in enumerate(data.action_names)
        ]
    return found
