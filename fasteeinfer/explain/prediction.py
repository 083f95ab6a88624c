"""What a trajectory will do under some actions and holds, over the whole posterior; and screens of holds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fasteeinfer.core.designs import (
    Doses,
    Names,
    component_indices,
    holds_of,
    idle_action,
    schedule,
    settling,
    usual_gap,
)
from fasteeinfer.core.environment import OPEN, Actions, Condition, Scenarios
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import unconverged
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats, generator
from fasteeinfer.utils.resources import over_ranges, require_memory, thread_count
from fasteeinfer.utils.validation import one_of, whole_number

STEPS = 20
LEVEL, LOWER_TAILS = 0.9, (0.05, 0.025, 0.075, 0.0, 0.1)
SURPLUS = 0.02  # of the posterior: what an interval must shed to be worth moving off the centre
WORK = 1 << 27  # trajectories x steps x components, where they are simulated
TRAJECTORIES = 1 << 16, 1 << 20  # the least and the most


@dataclass(frozen=True)
class Experiment:
    """What is done to a new trajectory, or to a recorded one from its last row on."""

    actions: Actions  # [step]
    condition: str | None
    trajectory: int | None
    design: Condition | None = None  # the condition with whatever is done besides, if anything is
    doses: Mapping[int, Sequence[float]] = field(default_factory=dict)  # of inputs that change, by step

    @classmethod
    def of(
        cls,
        result: Posterior,
        actions: Iterable[str | int | None] | str,
        steps: int | None,
        condition: str | None,
        trajectory: int | str | None,
        least_steps: int = 0,
    ) -> "Experiment":
        problem = result.problem
        data = result.data
        began = 0.0
        if not isinstance(actions, Iterable):
            raise InputError(f"actions must be a list of names, not {actions!r}; `steps` says how far to go")
        given = [actions] if isinstance(actions, str) else list(actions)
        steps = (
            (max(len(given), least_steps) or STEPS)
            if steps is None
            else whole_number(steps, max(len(given), 1), "steps")
        )
        require_memory(8.0 * steps * len(problem.state_names), f"Predicting {steps:,} steps")
        if trajectory is not None:
            trajectory = data.trajectory_index(trajectory)
            began = float(data.times[data.starts[trajectory + 1] - 1])
            condition = condition or (data.conditions[trajectory] if data.conditions else None)
        if condition is not None:
            one_of(condition, tuple(problem.conditions), "condition")
        planned = schedule(problem, condition, steps, began, usual_gap(data))
        for step in np.flatnonzero(planned == OPEN):
            action = given[step] if step < len(given) else None
            planned[step] = idle_action(problem) if action is None else problem.action_index(action)
        return cls(planned, condition, trajectory)

    def besides(
        self, problem: Model, scale: Mapping[str, float], inhibit: Names, inputs: Mapping[str, Doses]
    ) -> "Experiment":
        """With these interventions too, which act just as they would in its condition."""
        inhibited = component_indices(problem.components, inhibit)
        if not (scale or inhibited or inputs):
            return self
        problem.description.require_network()
        factors = _by_component(problem, scale, "scale")
        doses = _by_component(problem, inputs, "inputs")
        for index, factor in factors.items():
            if len(factor) > 1 or factor[0] <= 0 or index in problem.inputs:
                raise InputError(
                    f"scale: {problem.components[index]} takes one factor above 0, and cannot be an input"
                )
        for index in doses.keys() - problem.inputs:
            raise InputError(f"inputs: {problem.components[index]} is not among [network] inputs")
        if not problem.description.has_levels and (
            factors or any(each not in ([0], [1]) for each in doses.values())
        ):
            raise InputError("a Boolean network takes no `scale`, and each of its `inputs` is one 0 or 1")
        own = problem.condition(self.condition)
        if any(index in own.scale and own.scale[index] is None for index in factors):
            raise InputError(
                f"scale: the condition {self.condition} infers that factor, so give one or the other"
            )
        settled_at = {index: level for index, level in problem.stated_initial.items() if index in doses}
        design = replace(
            own,
            holds={index: on for index, on in own.holds.items() if index not in doses},
            initial=settled_at | dict(own.initial),
            scale={
                **own.scale,
                **{index: each[0] * (own.scale.get(index) or 1) for index, each in factors.items()},
            },
            inhibit=tuple({*own.inhibit, *inhibited}),
            inputs={**own.inputs, **{index: each[0] for index, each in doses.items()}},
        )
        return replace(
            self, design=design, doses={index: each for index, each in doses.items() if len(each) > 1}
        )


def _by_component(problem: Model, given: Mapping[str, Doses], where: str) -> dict[int, list[float]]:
    try:
        numbers = [np.array(each, float, ndmin=1) for each in given.values()]
    except (AttributeError, TypeError, ValueError):
        numbers = [np.zeros(0)]
    if not all(each.ndim == 1 and each.size and np.isfinite(each).all() for each in numbers):
        raise InputError(f"{where} maps components to numbers, not {given!r}")
    return dict(
        zip(component_indices(problem.components, given), (each.tolist() for each in numbers), strict=True)
    )


def sample_levels(
    result: Posterior,
    experiment: Experiment,
    holds: NDArray[np.int32],
    watched: Sequence[int],
    effort: tuple[int, int],
    seed: int,
    reduce: Callable[[Floats], Floats],
) -> tuple[Floats, Floats]:
    """Weighted samples [sample, ...] of `reduce`, which takes levels [sample, case, step, watched].

    `effort` is the most posterior draws, and the trajectories to share among them.
    """
    rng = generator(seed)
    before = np.zeros(0, np.int32)
    draws = result.engine.draws(result, effort[0], rng, experiment.trajectory)
    if experiment.trajectory is None:
        before = settling(result.problem, experiment.condition)
    doses = {index: [each[0]] * len(before) + list(each) for index, each in experiment.doses.items()}
    scenarios = Scenarios(np.append(before, experiment.actions), holds, np.array(watched, np.int32), doses)
    found = [np.zeros(0)] * len(draws)
    generators = rng.spawn(len(draws))

    def simulate(first: int, last: int) -> None:
        for index, draw in enumerate(draws[first:last], first):
            environment = draw.environment(experiment.design or experiment.condition)
            count = max(1, round(draw.weight * effort[1]))
            levels = environment.mean_levels(scenarios, count, generators[index], draw.ends, draw.end_chances)
            if draw.end_levels is not None:
                levels[:, :, 0] = draw.end_levels[scenarios.watched]
            found[index] = reduce(levels[:, :, len(before) :])

    over_ranges(simulate, len(draws), thread_count(result.threads) if len(holds) > 1 else 1)
    weights = [np.full(len(own), draw.weight / len(own)) for draw, own in zip(draws, found, strict=True)]
    return np.concatenate(found), np.concatenate(weights)


def mean_and_interval(samples: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Of samples [sample, ...]. The interval holds at least LEVEL of their weight, and always their mean.

    A few heavy models can make the central interval hold much more. It then moves to where it holds least.
    """
    samples = samples.round(12)
    weights = weights / weights.sum()
    tails = np.array(LOWER_TAILS)
    mean = np.tensordot(weights, samples, 1)
    ends = np.quantile(
        samples, np.minimum([tails, tails + LEVEL], 1), 0, weights=weights, method="inverted_cdf"
    )
    lows = np.minimum(ends[0], mean)
    highs = np.maximum(ends[1], mean)
    held = np.array(
        [
            np.tensordot(weights, (low <= samples) & (samples <= high), 1)
            for low, high in zip(lows, highs, strict=True)
        ]
    )
    held[0] -= SURPLUS
    chosen = held.round(9).argmin(0)
    return mean, chosen.choose(lows), chosen.choose(highs)


def predict(
    result: Posterior, experiment: Experiment, off: Names, on: Names, draws: int, seed: int
) -> pd.DataFrame:
    """See `Result.predict`."""
    problem = result.problem
    names = result.problem.state_names
    rows = len(experiment.actions) + 1
    codes = [2 * component + value for component, value in holds_of(problem.components, off, on).items()]
    if codes:
        problem.description.require_network()
    draws = whole_number(draws, 1, "draws")
    require_memory(40.0 * draws * rows * len(names), f"Predicting {rows - 1:,} steps from {draws:,} draws")
    holds = np.array([codes], np.int32)
    effort = (draws, int(np.clip(WORK // (rows * len(names)), *TRAJECTORIES)))
    samples = sample_levels(
        result, experiment, holds, range(len(names)), effort, seed, lambda levels: levels[:, 0]
    )
    mean, low, high = mean_and_interval(*samples)
    median = np.quantile(samples[0], 0.5, 0, weights=samples[1], method="inverted_cdf")
    columns = {"mean": mean.ravel(), "low": low.ravel(), "high": high.ravel(), "median": median.ravel()}
    table = pd.DataFrame(
        {"step": np.arange(rows).repeat(len(names)), "component": list(names) * rows, **columns}
    )
    table.attrs = {"probabilities": not problem.description.has_levels, "warning": unconverged(result)}
    table.attrs["log_scale"] = problem.description.log_scale
    return table


AIMS = {"raise": 1, "lower": -1}
SCREEN_WORK, QUICK_WORK = 1 << 36, 1 << 32  # trajectories x interventions x steps x components
SCREENED = 1 << 11, 1 << 17  # trajectories for each intervention: the least and the most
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
    trajectories = int(np.clip((QUICK_WORK if quick else SCREEN_WORK) // (size * len(names)), *SCREENED))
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
