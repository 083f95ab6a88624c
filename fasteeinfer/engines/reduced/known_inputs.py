"""The values that the design and the data leave in no doubt, of the components that follow no rule."""

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.data import UNRECORDED, Data
from fasteeinfer.models.boolean.dynamics import FLIPS, HOLDS, action_effects, initial_chances
from fasteeinfer.models.boolean.model import BooleanModel
from fasteeinfer.utils.logspace import Floats, log


def known_paths(
    problem: BooleanModel, data: Data, densities: Floats, components: list[int]
) -> tuple[dict[int, NDArray[np.bool_]], float]:
    """Those of these inputs and drivers that are known in every row; and their paths' log probability."""
    names, lengths = data.conditions or [None] * len(data.trajectories), np.diff(data.starts)
    designs = {name: number for number, name in enumerate(dict.fromkeys(names))}
    conditions, design = (
        [problem.condition(name) for name in designs],
        np.repeat([designs[n] for n in names], lengths),
    )
    effects = np.array([action_effects(problem, each)[:, components] for each in conditions])
    before, is_first = np.roll(data.actions, 1), ~np.roll(data.followed(), 1)
    effect = effects[design, np.maximum(before, 0)]
    is_open = (
        (effects != effects[:, :1]).any(1)[design] & ((before == UNRECORDED) & ~is_first)[:, None]
    ).any(0)

    # The chance of being on is `miss` where the last value, if it lasts, and the action ask for off.
    miss = np.where(effect & HOLDS, 0.0, problem.flip_probabilities(0.0)[components])
    lasts = ~np.isin(components, problem.drivers) & (effect & HOLDS == 0) & ~is_first[:, None]
    inverts = (effect & FLIPS > 0) & ~is_first[:, None]
    miss[is_first] = np.array([initial_chances(problem, each)[components] for each in conditions])[
        design[is_first]
    ]
    ruled_out = densities[:, components] == -np.inf
    values, on = np.zeros(miss.shape, bool), np.empty(miss.shape)
    for row in range(len(data)):
        on[row] = np.abs((values[row - 1] & lasts[row] ^ inverts[row]) - miss[row])
        is_sure = (on[row] == 0) | (on[row] == 1)
        values[row] = np.where(is_sure, on[row] == 1, ruled_out[row, :, 0])
        is_open |= ~is_sure & ~ruled_out[row].any(1)
        if is_open.all():
            return {}, 0.0
    steps = log(np.where(values, on, 1 - on)) + np.where(
        values, *densities[:, components].transpose(2, 0, 1)[::-1]
    )
    paths = {component: values[:, place] for place, component in enumerate(components) if not is_open[place]}
    return paths, float(steps[:, ~is_open].sum())
