"""Attractors as tables: of one network, and over a posterior."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fasteeinfer.core.description import Attractor, Attractors, SteadyState
from fasteeinfer.core.environment import Condition, Draw
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.utils.logspace import generator
from fasteeinfer.utils.resources import require_memory
from fasteeinfer.utils.validation import whole_number

MOST_LISTED = 20  # components, for the states of many networks to be listed
SAME_STATE = 1.5  # low and high levels are about 3 apart


def attractor_table(attractors: Attractors, components: Sequence[str]) -> pd.DataFrame:
    rows = [{**_row(each, components), "basin": each.basin, "share": each.share} for each in attractors.found]
    return _marked(pd.DataFrame(rows).astype({"basin": "Int64"}), attractors.complete)


def probable_attractors(
    result: Posterior, holds: Mapping[int, bool], most: int, draws: int, seed: int
) -> pd.DataFrame:
    """See `Result.attractors`."""
    problem = result.problem
    whole_number(most, 1, "most")
    rng = generator(seed)
    drawn = result.engine.draws(result, whole_number(draws, 1, "draws"), rng)
    if problem.description.has_levels:
        require_memory(64.0 * len(problem.components) ** 2, "The stability of a steady state")
        return _steady_states(drawn, Condition(holds), problem.components, most, rng)
    basins = len(problem.components) <= MOST_LISTED
    weights = defaultdict(list)
    of_model = cache(lambda *settings: problem.attractors(settings, holds, most, basins))
    complete = True
    for draw in drawn:
        attractors = of_model(*draw.settings.tolist())
        complete &= attractors.complete
        for attractor in attractors.found:
            weights[attractor.states].append((draw.weight, attractor.share))
    rows = []
    for states, pairs in weights.items():
        own, shares = np.transpose(pairs)
        found = {"probability": min(own.sum(), 1.0), "share": own @ shares / own.sum()}
        rows.append(_row(Attractor(states), problem.components) | found)
    rows.sort(key=lambda row: (-round(row["probability"], 6), -np.nan_to_num(row["share"])))
    return _marked(pd.DataFrame(rows), complete)


def _steady_states(
    draws: list[Draw], condition: Condition, components: Sequence[str], most: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Each draw's states are matched one to one with the nearest that earlier draws had, if any is near."""
    groups: list[list[SteadyState]] = []
    for draw in draws:
        environment: Any = draw.environment(condition)
        unmatched = list(groups)
        for state in environment.steady_states(rng):
            gaps = [_gap(state, group) for group in unmatched]
            if min(gaps, default=np.inf) < SAME_STATE:
                unmatched.pop(np.argmin(gaps)).append(state)
            else:
                groups.append([state])
    rows = []
    for group in sorted(groups, key=lambda group: (-len(group), not group[0].stable))[:most]:
        _, values, on, (stable, *_), shares = zip(*group, strict=True)
        rows.append(
            {
                "kind": "steady state",
                "states": dict(zip(components, np.median(values, 0).tolist(), strict=True)),
                "on": tuple(compress(components, np.mean(on, 0) > 0.5)),
                "varying": (),
                "probability": len(group) / len(draws),
                "share": np.mean(shares),
                "stable": stable,
            }
        )
    return _marked(pd.DataFrame(rows), len(groups) <= most)


def _gap(state: SteadyState, group: list[SteadyState]) -> float:
    """The root mean square, in standard levels, over the few components that differ most."""
    squares = np.square(state.levels - np.mean([each.levels for each in group], 0))
    return (
        np.sqrt(np.sort(squares)[-1 - len(squares) // 4 :].mean())
        if state.stable == group[0].stable
        else np.inf
    )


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
