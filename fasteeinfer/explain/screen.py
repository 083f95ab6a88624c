"""Every knock-out and activation, alone and in pairs, ranked by what it does to a readout."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.core.designs import component_indices
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.prediction import Experiment, mean_and_interval, sample_levels
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import require_memory
from fasteeinfer.utils.validation import one_of

AIMS = {"raise": 1, "lower": -1}
WORK, QUICK_WORK = 1 << 36, 1 << 32  # trajectories x interventions x steps x components
TRAJECTORIES = 1 << 11, 1 << 17  # for each intervention: the least and the most
DRAWS, EACH_DRAW = (32, 256), 32  # the least and the most; and the fewest trajectories for each
NO_EFFECT = 1e-9


def screen(
    result: Posterior,
    readout: str | Mapping[str, float],
    aim: str,
    experiment: Experiment,
    among: Iterable[str] | str | None,
    pairs: bool,
    seed: int,
    quick: bool = False,
) -> pd.DataFrame:
    """See `Result.screen`."""
    problem = result.problem
    names = result.problem.components
    one_of(aim, tuple(AIMS), "aim")
    weights = _readout(problem, readout)
    fixed = {*weights, *dict(problem.holds(experiment.condition))}
    free = range(len(problem.state_names)) if among is None else component_indices(names, among)
    cases = _interventions([index for index in free if index not in fixed], pairs)
    size = len(cases) * (len(experiment.actions) + 1)
    trajectories = int(np.clip((QUICK_WORK if quick else WORK) // (size * len(names)), *TRAJECTORIES))
    if problem.description.has_levels:  # shared luck cancels from a smooth model's effects, so fewer will do
        trajectories //= 4
    effort = int(np.clip(trajectories // EACH_DRAW, *DRAWS)), trajectories
    needed = 40.0 * len(cases) * effort[0] + 300.0 * size * len(weights)
    require_memory(needed, f"A screen of {len(cases) - 1:,} interventions")

    def effects(levels: Floats) -> Floats:
        settled = levels[:, :, (len(experiment.actions) + 2) // 2 :].mean(2) @ np.array(
            list(weights.values())
        )
        return np.asarray(settled[:, 1:] - settled[:, :1])

    samples, shares = sample_levels(result, experiment, cases, list(weights), effort, seed, effects)
    held = [[(names[code // 2], code % 2) for code in case if code >= 0] for case in cases[1:].tolist()]
    table = pd.DataFrame(
        {
            "intervention": [
                ", ".join(f"{name} {'on' if on else 'off'}" for name, on in case) for case in held
            ],
            **dict(zip(("effect", "low", "high"), mean_and_interval(samples, shares), strict=True)),
            "probability": np.minimum(shares @ (AIMS[aim] * samples > NO_EFFECT), 1),
            "off": [tuple(name for name, on in case if not on) for case in held],
            "on": [tuple(name for name, on in case if on) for case in held],
        }
    )
    benefit = AIMS[aim] * table.effect.to_numpy()
    alone = cases[1:, 1] < 0
    by_code = np.zeros(2 * len(names))
    by_code[cases[1:, 0][alone]] = benefit[alone]
    table.insert(5, "gain", np.where(alone, np.nan, benefit - by_code[cases[1:]].max(1)))
    order = np.argsort(-benefit.round(9), kind="stable")
    return table.iloc[order].reset_index(drop=True)


def _readout(problem: Model, readout: str | Mapping[str, float]) -> dict[int, float]:
    given = {readout: 1.0} if isinstance(readout, str) else readout
    if not isinstance(given, Mapping) or not any(given.values()):
        raise InputError(f"the readout is a component, or a weight for each of several, not {readout!r}")
    if not all(isinstance(weight, Real) and math.isfinite(weight) for weight in given.values()):
        raise InputError(f"the readout's weights must be finite numbers, not {readout!r}")
    return dict(zip(component_indices(problem.components, given), map(float, given.values()), strict=True))


def _interventions(components: list[int], pairs: bool) -> NDArray[np.int32]:
    """As `Scenarios.holds`: none, each single one, and then each pair."""
    if not components:
        raise InputError("there is nothing to screen: every component is in the readout or is held already")
    codes = (2 * np.array(components)[:, None] + (0, 1)).ravel()
    singles = np.column_stack([np.append(-1, codes), np.full(len(codes) + 1, -1)])
    doubles = codes[np.argwhere(codes[:, None] // 2 < codes // 2)] if pairs else singles[:0]
    return np.vstack([singles, doubles]).astype(np.int32)
