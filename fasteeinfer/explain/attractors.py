"""Attractors as tables: of one network, and over a posterior."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core.description import Attractor, Attractors
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.utils.validation import whole_number

MOST_LISTED = 20  # components, for the states of many networks to be listed


def attractor_table(attractors: Attractors, components: Sequence[str]) -> pd.DataFrame:
    rows = [{**_row(each, components), "basin": each.basin, "share": each.share} for each in attractors.found]
    return _marked(pd.DataFrame(rows).astype({"basin": "Int64"}), attractors.complete)


def probable_attractors(
    result: Posterior, holds: Mapping[int, bool], most: int, draws: int, seed: int
) -> pd.DataFrame:
    """See `Result.attractors`."""
    problem, complete = result.problem, True
    weights: dict[tuple[str, ...], list[tuple[float, float]]] = defaultdict(list)
    rng, basins = np.random.default_rng(whole_number(seed, 0, "seed")), len(problem.components) <= MOST_LISTED
    chances: dict[tuple[int, ...], float] = defaultdict(float)
    for draw in result.engine.draws(result, whole_number(draws, 1, "draws"), rng):
        chances[tuple(draw.settings.tolist())] += draw.weight
    for settings, weight in chances.items():
        attractors = problem.attractors(settings, holds, most, basins)
        complete &= attractors.complete
        for attractor in attractors.found:
            weights[attractor.states].append((weight, attractor.share))
    rows = []
    for states, pairs in weights.items():
        own, shares = np.transpose(pairs)
        found = {"probability": min(own.sum(), 1.0), "share": own @ shares / own.sum()}
        rows.append(_row(Attractor(states), problem.components) | found)
    rows.sort(key=lambda row: (-round(row["probability"], 6), -np.nan_to_num(row["share"])))
    return _marked(pd.DataFrame(rows), complete)


def _row(attractor: Attractor, components: Sequence[str]) -> dict[str, Any]:
    values = dict(zip(components, map(set, zip(*attractor.states, strict=True)), strict=True))
    return {
        "kind": attractor.kind,
        "states": attractor.states,
        "on": tuple(name for name, seen in values.items() if seen == {"1"}),
        "varying": tuple(name for name, seen in values.items() if seen not in ({"0"}, {"1"})),
    }


def _marked(table: pd.DataFrame, complete: bool) -> pd.DataFrame:
    table.attrs["complete"] = complete
    if not complete:
        advice = "raise `most`, or hold the network's inputs `on` or `off`"
        warnings.warn(f"There are more attractors than are listed: {advice}", stacklevel=4)
    return table
