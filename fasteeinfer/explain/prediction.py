"""What a network will do, over the whole posterior: its course under an experiment, and where it ends up."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fasteeinfer.core import (
    OPEN,
    Actions,
    Attractor,
    Attractors,
    Condition,
    Draw,
    Model,
    Names,
    Posterior,
    Scenarios,
    SteadyState,
    check_condition,
    component_indices,
    holds_of,
    idle_action,
    schedule,
    settling,
    usual_gap,
)
from fasteeinfer.utils import (
    ROUNDING,
    AnyDict,
    Floats,
    InputError,
    as_list,
    descending,
    generator,
    one_of,
    over_ranges,
    require_memory,
    thread_count,
    whole_number,
)

from .forecasts import DRAWS, quantile
from .tables import CREDIBLE, SMALL, unconverged

STEPS = 20  # of a new series
LOWER_TAILS = np.array([0.05, 0.025, 0.075, 0, 0.1])
SURPLUS = 0.02  # of the posterior: what an interval must shed to be worth moving off the centre
WORK = 1 << 27  # trajectories x steps x components, where they are simulated
TRAJECTORIES = 1 << 16, 1 << 20  # the least and the most
Levels = dict[int, list[float]]  # by component


class Experiment(NamedTuple):
    """What is done to a new trajectory, or to a recorded one from its last row on."""

    actions: Actions  # [step]
    condition: str | None
    trajectory: int | None
    design: Condition | str | None  # the condition, with whatever is done besides
    doses: Levels  # of inputs, by step

    @classmethod
    def of(
        cls,
        result: Posterior,
        actions: Any,
        steps: Any,
        condition: Any,
        trajectory: Any,
        scale: Mapping[str, Any] = {},
        inhibit: Names = (),
        inputs: Mapping[str, Any] = {},
    ) -> Self:
        problem = result.problem
        data = result.data
        if not isinstance(actions, Iterable):
            raise InputError(f"actions must be a list of names, not {actions!r}; `steps` says how far to go")
        given = as_list(actions)
        factors = _by_component(problem, scale, "scale")
        doses = _by_component(problem, inputs, "inputs")
        if steps is None:
            steps = max(map(len, [given, *filter(np.ndim, inputs.values())])) or STEPS
        whole_number(steps, len(given) or 1, "steps")
        require_memory(8.0 * steps * len(problem.state_names), f"Predicting {steps:,} steps")
        began = 0
        if trajectory is not None:
            trajectory = data.trajectory_index(trajectory)
            began = data.times[data.starts[trajectory + 1] - 1]
            condition = condition or (data.conditions and data.conditions[trajectory])
        check_condition(problem, condition)
        planned = schedule(problem, condition, steps, began, usual_gap(data))
        for step in np.flatnonzero(planned == OPEN):
            action = given[step] if step < len(given) else None
            planned[step] = idle_action(problem) if action is None else problem.action_index(action)
        inhibited = component_indices(problem.components, inhibit)
        design = condition
        if factors or inhibited or doses:
            design = _besides(problem, problem.condition(condition), factors, inhibited, doses)
        return cls(planned, condition, trajectory, design, doses)


def _besides(
    problem: Model, own: Condition, factors: Levels, inhibited: list[int], doses: Levels
) -> Condition:
    """A condition with these interventions too."""
    problem.description.require_network()
    for index in doses.keys() - problem.inputs:
        raise InputError(f"inputs: {problem.components[index]} is not among [network] inputs")
    if not problem.description.has_levels and (
        factors or any(each not in ([0], [1]) for each in doses.values())
    ):
        raise InputError("a Boolean network takes no `scale`, and each of its `inputs` is one 0 or 1")
    scale = dict(own.scale)
    for index, (factor, *more) in factors.items():
        if more or factor <= 0 or index in problem.inputs:
            raise InputError(
                f"scale: {problem.components[index]} takes one factor above 0, and cannot be an input"
            )
        if (stated := scale.get(index, 1)) is None:
            raise InputError(f"scale: the condition {own.name} infers that factor, so give one or the other")
        scale[index] = stated * factor
    settled_at = {index: level for index, level in problem.stated_initial.items() if index in doses}
    return replace(
        own,
        holds={index: on for index, on in own.holds.items() if index not in doses},
        initial={**settled_at, **own.initial},
        scale=scale,
        inhibit=tuple({*own.inhibit, *inhibited}),
        inputs={**own.inputs, **{index: each[0] for index, each in doses.items()}},
    )


def _by_component(problem: Model, given: Any, where: str) -> Levels:
    try:
        numbers = [list(map(float, as_list(each))) for each in given.values()]
    except (AttributeError, TypeError, ValueError):
        numbers = [[]]
    if not all(each and np.isfinite(each).all() for each in numbers):
        raise InputError(f"{where} maps components to finite numbers, not {given!r}")
    return dict(zip(component_indices(problem.components, given), numbers, strict=True))


def sample_levels(
    result: Posterior,
    experiment: Experiment,
    holds: np.ndarray,
    watched: Any,
    models: int,
    trajectories: int,
    seed: int,
    reduce: Callable[[Floats], Floats],
) -> tuple[Floats, Floats]:
    """Weighted samples [sample, ...] of `reduce`, which takes levels [sample, case, step, watched].

    At most so many `models` are drawn, and they share the `trajectories`.
    """
    rng = generator(seed)
    draws = result.engine.draws(result, models, rng, experiment.trajectory)
    before = (
        settling(result.problem, experiment.condition)
        if experiment.trajectory is None
        else experiment.actions[:0]
    )
    doses = {index: each[:1] * len(before) + each for index, each in experiment.doses.items() if each[1:]}
    scenarios = Scenarios(
        np.append(before, experiment.actions), holds.astype(np.int32), np.array(watched, np.int32), doses
    )
    found: Any = [None] * len(draws)
    generators = rng.spawn(len(draws))

    def simulate(first: int, last: int) -> None:
        for index, draw in enumerate(draws[first:last], first):
            count = max(1, round(draw.weight * trajectories))
            environment = draw.environment(experiment.design)
            levels = environment.mean_levels(scenarios, count, generators[index], draw.ends, draw.end_chances)
            if draw.end_levels is not None:
                levels[:, :, 0] = draw.end_levels[watched]
            found[index] = reduce(levels[:, :, len(before) :])

    over_ranges(simulate, len(draws), thread_count(result.threads) if len(holds) > 1 else 1)
    counts = list(map(len, found))
    return np.concatenate(found), np.divide([draw.weight for draw in draws], counts).repeat(counts)


def mean_and_interval(samples: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Of samples [sample, ...]. The interval holds at least CREDIBLE of their weight, and always their mean.

    A few heavy models can make the central interval hold much more. It then moves to where it holds least.
    """
    samples = samples.round(12)
    weights = weights / weights.sum()
    mean = np.tensordot(weights, samples, 1)
    lows = np.minimum(quantile(samples, LOWER_TAILS, weights=weights), mean)
    highs = np.maximum(quantile(samples, LOWER_TAILS + CREDIBLE, weights=weights), mean)
    held = [
        np.tensordot(weights, (low <= samples) & (samples <= high), 1)
        for low, high in zip(lows, highs, strict=True)
    ]
    held[0] -= SURPLUS
    chosen = np.round(held, 9).argmin(0)
    return mean, chosen.choose(lows), chosen.choose(highs)


def predict(
    result: Posterior, experiment: Experiment, off: Names, on: Names, draws: int, seed: int
) -> pd.DataFrame:
    """See `Result.predict`."""
    problem = result.problem
    names = problem.state_names
    rows = len(experiment.actions) + 1
    codes = [2 * component + value for component, value in holds_of(problem.components, off, on).items()]
    if codes:
        problem.description.require_network()
    size = rows * len(names)
    require_memory(
        40.0 * whole_number(draws, 1, "draws") * size, f"Predicting {rows - 1:,} steps from {draws:,} draws"
    )
    trajectories = np.clip(WORK // size, *TRAJECTORIES)
    samples, weights = sample_levels(
        result,
        experiment,
        np.array([codes]),
        range(len(names)),
        draws,
        trajectories,
        seed,
        lambda levels: levels.reshape(-1, size),
    )
    table = pd.MultiIndex.from_product([range(rows), names]).to_frame(False, ["step", "component"])
    table["mean"], table["low"], table["high"] = mean_and_interval(samples, weights)
    table["median"] = quantile(samples, 0.5, weights=weights)
    table.attrs = {
        "probabilities": not problem.description.has_levels,
        "warning": unconverged(result),
        "log_scale": problem.description.log_scale,
    }
    return table


AIMS = {"raise": 1, "lower": -1}
SCREEN_WORK = 1 << 36  # trajectories x interventions x steps x components
SCREENED = 1 << 11, 1 << 17  # trajectories for each intervention: the least and the most
EACH_DRAW = 16  # the fewest trajectories


def screen(
    result: Posterior,
    readout: Any,
    aim: str,
    experiment: Experiment,
    among: Any,
    pairs: bool,
    seed: int,
) -> pd.DataFrame:
    """See `Result.screen`."""
    problem = result.problem
    names = problem.components
    one_of(aim, AIMS, "aim")
    weights = _by_component(
        problem, {readout: 1} if isinstance(readout, str) else readout, "a readout with weights"
    )
    factors = list(weights.values())
    if not all(len(each) == 1 for each in factors) or not np.any(factors):
        raise InputError(f"the readout is a component, or a weight for each of several, not {readout!r}")
    fixed = {*weights, *problem.condition(experiment.condition).holds}
    free = problem.screened if among is None else component_indices(names, among)
    cases = _interventions([index for index in free if index not in fixed], pairs)
    size = len(cases) * (len(experiment.actions) + 1)
    trajectories = np.clip(SCREEN_WORK // (size * len(names)), *SCREENED)
    if problem.description.has_levels:  # shared luck cancels from a smooth model's effects, so fewer will do
        trajectories //= 4
    models = min(trajectories // EACH_DRAW, DRAWS)
    needed = 40.0 * len(cases) * models + 300.0 * size * len(weights)
    require_memory(needed, f"A screen of {len(cases) - 1:,} interventions")

    def effects(levels: Floats) -> Floats:
        settled = levels[:, :, len(experiment.actions) // 2 + 1 :].mean(2) @ np.ravel(factors)
        return settled[:, 1:] - settled[:, :1]

    samples, shares = sample_levels(
        result, experiment, cases, list(weights), models, trajectories, seed, effects
    )
    cases = cases[1:]
    held = [
        [(names[code // 2], "on" if code % 2 else "off") for code in case if code >= 0]
        for case in cases.tolist()
    ]
    effect, low, high = mean_and_interval(samples, shares)
    benefit = AIMS[aim] * effect
    alone = cases[:, 1] < 0
    by_code = np.zeros(2 * len(names))
    by_code[cases[alone, 0]] = benefit[alone]
    table = {
        "intervention": [", ".join(map(" ".join, case)) for case in held],
        "effect": effect,
        "low": low,
        "high": high,
        "probability": np.minimum(shares @ (AIMS[aim] * samples > ROUNDING), 1),
        "gain": np.where(alone, np.nan, benefit - by_code[cases].max(1)),
    }
    for way in "off", "on":
        table[way] = [tuple(name for name, its in case if its == way) for case in held]
    return pd.DataFrame(table).take(descending(benefit.round(9))).reset_index(drop=True)


def _interventions(components: list[int], pairs: bool) -> np.ndarray:
    """As `Scenarios.holds`: none, each single one, and then each pair."""
    if not components:
        raise InputError("there is nothing to screen: every component is in the readout or is held already")
    codes = (2 * np.array(components)[:, None] + (0, 1)).ravel()
    singles = np.column_stack([np.append(-1, codes), np.full(len(codes) + 1, -1)])
    doubles = codes[np.argwhere(codes[:, None] // 2 < codes // 2)] if pairs else singles[:0]
    return np.vstack([singles, doubles])


# Attractors: of one network, and over a posterior.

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
        require_memory(64.0 * problem.n_components**2, "The stability of a steady state")
        return _steady_states(drawn, Condition(holds), problem.components, most, rng)
    basins = problem.n_components <= SMALL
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


def _row(attractor: Attractor, components: Sequence[str]) -> AnyDict:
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
