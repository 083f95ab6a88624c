"""What to do next: the experiments that should teach most, and the next action in a trajectory."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from fasteeinfer.core.data import NO_ACTION, Data, Readings
from fasteeinfer.core.designs import component_indices, schedule, settling, usual_gap, with_settling
from fasteeinfer.core.environment import (
    NO_POLICY,
    OPEN,
    Actions,
    Condition,
    Draw,
    Environment,
    States,
    blank_paths,
    by_row,
)
from fasteeinfer.core.expert import tie
from fasteeinfer.core.job import Job, Method
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.explain.claims import ranking
from fasteeinfer.explain.information import ExplainedEntropy, MutualInformation
from fasteeinfer.explain.treatment import aimed, looking_ahead
from fasteeinfer.simulation.episodes import joined
from fasteeinfer.utils.errors import InputError, UnavailableError
from fasteeinfer.utils.formatting import printable, terminal_width
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import require_memory
from fasteeinfer.utils.validation import as_list, one_of, whole_number

NOTHING = 1e-4  # bits
DRAWS = 256
USUAL_STEPS, MOST_STEPS = 10, 20  # of a new series: if the data have none, and at most
MOST_KNOCK_OUTS = 300  # beyond this, only possible regulators are knocked out
SUMMED_WORK = 1 << 31  # draws x hidden states x rows, for the filter to score every future
FEWEST_SUMMED, MOST_REHEARSED = 200, 16  # futures
SIGNALS = 1 << 23  # draws x futures x readings, in a rehearsal
NAMED = 3  # doubts, for each experiment


class Trial(NamedTuple):
    """One thing that could be done. Its rows are all read, but for the first if it goes on from the data."""

    description: str
    condition: Condition
    settling: Actions  # [step], before its first row
    actions: Actions  # [future, step]


def next_experiments(
    result: Posterior,
    count: int,
    among: Any = None,
    edges: Any = None,
    readout: str | None = None,
    steps: int | None = None,
    samples: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """See `Result.next_experiments`."""
    result.problem.description.require_network()
    whole_number(count, 1, "count")
    whole_number(samples, 2, "samples")
    rng = np.random.default_rng(whole_number(seed, 0, "seed"))
    aim = _aim(result, edges, readout)
    problem, trials = _trials(result, among, steps, samples)
    draws = result.engine.draws(result, DRAWS, rng)
    aim = aim[np.ptp([draw.settings[aim] for draw in draws], axis=0) > 0]
    names = np.array([problem.unknowns[index].name for index in aim], object)

    def best_set(measure: MutualInformation | ExplainedEntropy) -> pd.DataFrame:
        rows: dict[int, tuple[Any, ...]] = {}
        for _ in trials[:count]:
            gains, errors = _mean_and_error(measure.gains())
            gains[list(rows)] = -1
            best = int(gains.round(12).argmax())
            bits = measure.take(best)
            leading = np.argsort(-bits)[:NAMED]
            doubts = tuple(names[leading[bits[leading] > max(NOTHING, bits.max(initial=0) / 10)]])
            rows[best] = best, trials[best].description, gains[best], errors[best], doubts
        columns = ["candidate", "experiment", "gain", "standard_error", "settles"]
        return pd.DataFrame(list(rows.values()), columns=columns)

    if (summed := _summed(result, problem, draws, trials, aim, rng)) is not None:
        table = best_set(summed)
        # A mere sample of the models has only so much to teach.
        if len(draws) < DRAWS or table.gain.sum() < np.log2(DRAWS) / 2:
            return table
    return best_set(_rehearsed(result.problem, draws, trials, aim, rng))


def _mean_and_error(gains: Floats) -> tuple[Floats, Floats]:
    """Of [trial, future]."""
    return gains.mean(1), pd.DataFrame(gains).sem(axis=1).to_numpy()


def _aim(result: Posterior, edges: Any, readout: str | None) -> np.ndarray:
    """The unknowns to learn about: edges, or rules if there are none."""
    problem = result.problem
    kind = "edge" if any(each.kind == "edge" for each in problem.unknowns) else "rule"
    aim = {each.name: index for index, each in enumerate(problem.unknowns) if each.kind == kind}
    if edges is not None:
        names = [
            "->".join(map(str, each)) if isinstance(each, tuple | list) else each for each in as_list(edges)
        ]
        for name in names:
            one_of(name, tuple(aim), "unknown edge")
        aim = {name: aim[name] for name in names}
    if readout is not None:
        links = [(row["source"], row["target"]) for row in ranking(result)[0] if row["probability"] > 0.5]
        links += [edge[:2] for edge in problem.description.given_edges(result.summary.log_marginals)]
        upstream = {problem.components[index] for index in component_indices(problem.components, readout)}
        while further := {source for source, target in links if target in upstream} - upstream:
            upstream |= further
        aim = {name: index for name, index in aim.items() if problem.unknowns[index].target in upstream}
    if not aim:
        raise UnavailableError(f"{problem.name} has no unknown edge or rule that this could aim at")
    return np.array(list(aim.values()))


def _usual_candidates(problem: Model) -> dict[str, Any]:
    """By name. Knock-outs settle as the problem's own experiments do, or else wherever levels are graded."""
    settles = [problem.settle, *(each.settle for each in problem.conditions.values())]
    settle = next(filter(None, settles), "steady" if problem.description.has_levels else 0)
    stated = [replace(each, settle=each.settle or problem.settle) for each in problem.conditions.values()]
    regulators = {each.source for each in problem.unknowns}
    knock_outs = {
        f"knock out {name}": {"off": [name], "settle": settle}
        for index, name in enumerate(problem.state_names)
        if index not in problem.inputs
        and (len(problem.components) <= MOST_KNOCK_OUTS or name in regulators)
        and Condition({index: False}, settle=settle) not in stated
    }
    actions = np.delete(problem.action_names, problem.description.idle_actions).tolist()
    return knock_outs | {name: name for name in (*problem.conditions, *actions)}


def _trials(result: Posterior, among: Any, steps: int | None, futures: int) -> tuple[Model, list[Trial]]:
    """With a problem that has all their conditions."""
    problem = result.problem
    if among is None:
        among = _usual_candidates(problem)
    else:
        among = {f"among[{place}]": each for place, each in enumerate(as_list(among))}
    if not among or not all(isinstance(each, str | Mapping) for each in among.values()):
        raise InputError("among: list conditions' tables, such as {'off': ['G7']}, or conditions' names")
    tables = {name: each for name, each in among.items() if not isinstance(each, str)}
    problem = problem.replace(network={"dynamics": problem.kind}, conditions=tables)
    data = result.data.as_recorded()
    lengths = np.diff(data.starts) - 1
    usual = min(int(np.median(lengths[lengths > 0])), MOST_STEPS) if lengths.any() else USUAL_STEPS
    length = usual if steps is None else whole_number(steps, 1, "steps")
    idle = [*problem.description.idle_actions, 0][0]
    trials = []
    for label, each in among.items():
        name = label if label in tables else each
        one_of(name, (*problem.conditions, *problem.action_names), "condition or action")
        key = name if name in problem.conditions else None
        condition = problem.condition(key)
        actions = schedule(problem, key, length, gap=usual_gap(data))
        settle = problem.settle if condition.settle is None else condition.settle
        if key is None:
            actions[: (length + 1) // 2] = problem.action_index(name)
        elif settle and steps is None and not condition.schedule:
            actions = actions[:0]
        actions[actions == OPEN] = idle
        if label in tables and None in condition.scale.values():
            raise InputError(f"{label}: a new experiment needs the factor of its `scale`")
        description = problem.description.design(condition)
        if key is None:
            description = f"apply {name}"
        elif label not in tables:
            description = name if description == "nothing" else f"{name} ({description})"
        elif not label.startswith("among["):
            description = label
        # Each simulator numbers the hidden inhibitors for itself.
        holds = {index: on for index, on in condition.holds.items() if index < len(problem.state_names)}
        condition = replace(condition, holds=holds)
        trials.append(Trial(description, condition, settling(problem, key), np.tile(actions, (futures, 1))))
    return problem, trials


# Small models: every draw's likelihood of every future


def _walk(environment: Environment, first: States, actions: Actions, rng: Generator) -> States:
    path = blank_paths(first, actions.shape[1] + 1)
    environment.walk(path, np.ascontiguousarray(actions), NO_POLICY, rng)
    return path


def _truths(weights: Floats, futures: int, rng: Generator) -> np.ndarray:
    """The draw behind each future, by systematic resampling."""
    return weights.cumsum()[:-1].searchsorted((np.arange(futures) + rng.random()) / futures)


def _imagined(
    problem: Model,
    truths: np.ndarray,
    start: Callable[[int, int], tuple[Environment, States]],
    actions: Actions,
    rng: Generator,
    read: slice,
) -> Readings:
    """Those rows of each future, end to end. `start` takes a draw, and how many futures it is behind."""
    found = []
    for draw, first, count in zip(*np.unique(truths, return_index=True, return_counts=True), strict=True):
        environment, states = start(draw, count)
        own = actions[first : first + count]
        path = _walk(environment, states, own, rng)
        before = np.insert(own, 0, 0, axis=1)
        found.append(environment.measure_after(before[:, read].ravel(), by_row(path[:, read]), rng))
    return joined(problem, found)


def _summed(
    result: Posterior, problem: Model, draws: list[Draw], trials: list[Trial], aim: np.ndarray, rng: Generator
) -> MutualInformation | None:
    """None if the engine cannot afford it."""
    rows = sum(len(trial.settling) + trial.actions.shape[1] + 1 for trial in trials)
    asked = len(trials[0].actions)
    futures = min(asked, SUMMED_WORK // (rows * len(draws) * max(problem.n_states, 64)))
    if problem.description.has_levels or futures < min(asked, FEWEST_SUMMED):
        return None
    problem = problem.with_usual_timing()
    weights = np.array([draw.weight for draw in draws])
    settings = np.array([draw.settings for draw in draws], np.int32)
    truths = _truths(weights, futures, rng)
    names = tuple(map(str, range(futures)))
    scores = []
    for trial in trials:

        def start(draw: int, count: int, trial: Trial = trial) -> tuple[Environment, States]:
            environment = problem.environment(settings[draw].tolist(), trial.condition.name)
            return environment, environment.settled(count, trial.settling, rng)

        readings = _imagined(problem, truths, start, trial.actions, rng, slice(None))
        actions = np.append(trial.actions[:futures], np.full((futures, 1), NO_ACTION, np.int32), 1)
        length = actions.shape[1]
        data = Data(
            problem.components,
            problem.action_names,
            readings.values,
            actions.ravel(),
            chosen=np.zeros(actions.size, bool),
            starts=np.arange(futures + 1) * length,
            times=np.arange(actions.size, dtype=float) % length,
            trajectories=names,
            experimenters=names,  # so that each has a score of its own
            conditions=(trial.condition.name,) * futures,
            depth=readings.depth,
        )
        job = Job(problem, with_settling(problem, data), Method("conventional"))
        try:
            scores.append(result.engine.likelihood(job, result.threads).score(settings).transitions[:, -1])
        except UnavailableError:
            return None
    return MutualInformation(np.array(scores), weights, settings[:, aim])


# Any network: what each draw expects each reading to be


def _rehearsed(
    problem: Model, draws: list[Draw], trials: list[Trial], aim: np.ndarray, rng: Generator
) -> ExplainedEntropy:
    size = len(draws) * len(problem.components) * sum(max(trial.actions.shape[1], 1) for trial in trials)
    futures = int(np.clip(SIGNALS // size, 1, min(MOST_REHEARSED, len(trials[0].actions))))
    require_memory(24.0 * size * futures, f"Weighing {len(trials):,} experiments")
    rehearse = _level_signals if problem.description.has_levels else _rule_signals
    batches = defaultdict(list)  # of trials that can be simulated side by side
    for place, trial in enumerate(trials):
        setting = _setting(problem, trial.condition)
        batches[repr(setting), len(trial.settling), trial.actions.shape[1]].append(place)
    signals: dict[int, Floats] = {}
    for places in batches.values():
        batch = [trials[place]._replace(actions=trials[place].actions[:futures]) for place in places]
        found = rehearse(problem, draws, batch, _setting(problem, batch[0].condition), rng)
        signals.update(zip(places, found.swapaxes(0, 1), strict=True))
    column = {name: index for index, name in enumerate(problem.components)}
    return ExplainedEntropy(
        [signals[place] for place in range(len(trials))],
        np.array([draw.weight for draw in draws]),
        np.array([draw.settings[aim] for draw in draws]),
        np.array([column[str(problem.unknowns[index].target)] for index in aim], np.intp),
    )


def _setting(problem: Model, condition: Condition) -> Condition:
    """The part of a condition that needs a simulator of its own."""
    if not problem.description.has_levels:
        return Condition(inhibit=condition.inhibit)
    is_fitted = condition.name in problem.conditions and (problem.inputs or None in condition.scale.values())
    return Condition(
        initial=condition.initial, settle=condition.settle, name=condition.name if is_fitted else None
    )


def _level_signals(
    problem: Model, draws: list[Draw], trials: list[Trial], setting: Condition, rng: Generator
) -> Floats:
    """[draw, trial, future, row, component]: the levels with no noise, over the noise of a reading."""
    conditions = [trial.condition for trial in trials]
    actions = np.array([np.insert(each.actions, [0], each.settling[:, None].T, 1) for each in trials])
    seed = rng.integers(2**63)
    levels = []
    variance = 1e-6 + np.isin(problem.components, problem.data_settings.unmeasured)  # seen only downstream
    for draw in draws:
        starts = draw.ends
        environment: Any = draw.environment(setting)
        if starts is None:
            starts = environment.unsettled(actions.shape[1], np.random.default_rng(seed)).T
        quiet, noisy = environment.rehearse(conditions, actions, starts, draw.ends is None, rng)
        levels.append(quiet.astype(np.float32))
        variance = variance + draw.weight * np.square(noisy - quiet).mean(1, keepdims=True)
    first = len(trials[0].settling) + bool(trials[0].actions.size)  # a series' start tells nothing
    return (levels / np.sqrt(variance, dtype=np.float32))[..., first:, :]


def _rule_signals(
    problem: Model, draws: list[Draw], trials: list[Trial], setting: Condition, rng: Generator
) -> Floats:
    """[draw, trial, future, row, component]: what its rules make of the state before, over the noise."""
    futures, steps = trials[0].actions.shape
    truths = _truths(np.array([draw.weight for draw in draws]), futures, rng)
    paths = []
    plans = []
    for trial in trials:
        for draw, actions in zip((draws[truth] for truth in truths), trial.actions, strict=True):
            truth = draw.environment(trial.condition)
            first = truth.start(1, rng) if draw.ends is None else rng.choice(draw.ends, 1, p=draw.end_chances)
            plan = np.append(trial.settling, actions)
            paths.append(_walk(truth, first, plan[None], rng)[0, -1 - max(steps, 1) : -1])
            plans.append(plan[-max(steps, 1) :])
    states = np.concatenate(paths)
    taken = np.concatenate(plans)[:, None]
    count = len(problem.state_names)

    def following(draw: Draw, seed: Any) -> States:
        return _walk(draw.environment(setting), states, taken, np.random.default_rng(seed))[:, 1, :count]

    seed = rng.integers(2**63)
    outcomes = np.array([following(draw, seed) for draw in draws])
    flips = (following(draws[0], rng) != outcomes[0]).mean(0) / 2
    readings = truth.measure(states, rng)
    readings = readings._replace(values=readings.values[:, : len(problem.components)])
    believed = (1 + np.tanh(problem.log_odds(readings)[:, :count] / 2)) / 2
    believed[:, np.isin(problem.state_names, problem.data_settings.unmeasured)] = 0.5
    misread = np.square(believed - states[:, :count]).mean(0)
    # A Gaussian channel with twice this variance carries about as much as one that errs so often.
    errors = 1e-3 + flips + misread + misread.mean()
    signals = outcomes / np.sqrt(2 * errors, dtype=np.float32)
    signals = signals.reshape(len(draws), len(trials), futures, -1, count)
    for place, trial in enumerate(trials):
        signals[:, place, ..., [index for index in trial.condition.holds if index < count]] = 0
    return signals


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """
    Attributes:
        best: the action with the highest expected Q; None if the problem has no goal. The first, of several.
        informative: the action expected to teach most about the unknowns; None if readings cannot be drawn.
        actions: action, value (the expected Q), best, information (in bits), standard_error.
        covered: the share of the posterior that the models behind this stand for.
    """

    best: str | None
    informative: str | None
    actions: pd.DataFrame
    covered: float

    def __repr__(self) -> str:
        table = self.actions
        lines = [f"Best for the goal: {' or '.join(table.action[table.best])}."] if self.best else []
        if self.informative is None:
            lines.append("What each action would teach is not known: the emissions have no sampler.")
        elif (most := table.information.max()) > NOTHING:
            lines.append(f"Expected to teach most: {self.informative} ({most:.2g} bits).")
        else:
            lines.append("No action is expected to teach anything more about the unknowns.")
        shown = table.drop(columns="best").dropna(axis=1, how="all")
        text = shown.to_string(index=False, line_width=terminal_width(), float_format="{:.4f}".format)
        return "\n".join([*map(printable, lines), text])


def next_action(result: Posterior, trajectory: int | str, horizon: int, samples: int, seed: int) -> Advice:
    """See `Result.next_action`."""
    problem = result.problem
    names = problem.action_names
    index = result.data.trajectory_index(trajectory)
    shape = whole_number(samples, 2, "samples"), whole_number(horizon, 1, "horizon")
    rng = np.random.default_rng(whole_number(seed, 0, "seed"))
    if len(names) < 2:
        raise UnavailableError(f"{problem.name} has no actions to choose among")
    needed = 32.0 * len(names) * samples * horizon * (DRAWS + len(problem.components))
    require_memory(needed, f"Imagining {samples:,} futures")
    name = result.data.conditions[index] if result.data.conditions else None
    plans = np.tile(rng.integers(len(names), size=shape, dtype=np.int32), (len(names), 1, 1))
    plans[..., 0] = np.arange(len(names))[:, None]  # the later actions are random
    try:
        gains, values, covered = _filtered_advice(result, index, name, plans, rng)
    except UnavailableError:
        gains, values, covered = _drawn_advice(result, index, name, plans, rng)
    table = pd.DataFrame({"action": names, "value": np.nan, "best": False})
    if problem.expert is not None:
        table["value"] = values
        table["best"] = values >= values.max() - tie(problem.expert.goals[0])
    table["information"], table["standard_error"] = _mean_and_error(gains)
    informative = None if np.isnan(gains).any() else names[table.information.round(12).argmax()]
    return Advice(next(iter(table.action[table.best]), None), informative, table, covered)


def _filtered_advice(
    result: Posterior, index: int, condition: str | None, plans: Actions, rng: Generator
) -> tuple[Floats, Any, float]:
    """The gains [action, future], the values, and the share of the posterior that they cover."""
    estimator = result.engine.state_estimator(result)
    outlook = estimator.outlook(index)
    problem = estimator.problem
    values = problem.expert and outlook.action_values()[0]
    if len(estimator.weights) == 1 or not problem.can_draw(estimator.data):
        return (
            np.full(plans.shape[:2], 0 if len(estimator.weights) == 1 else np.nan),
            values,
            estimator.covered,
        )
    truths = _truths(estimator.weights, plans.shape[1], rng)
    seed = rng.integers(2**63)

    @cache
    def start(draw: int, count: int) -> tuple[Environment, States]:
        environment = problem.environment(estimator.settings[draw], condition)
        return environment, outlook.draw_states(draw, count, rng)

    scores = [
        outlook.log_likelihoods(
            plan, _imagined(problem, truths, start, plan, np.random.default_rng(seed), slice(1, None))
        )
        for plan in plans  # each meets the same luck
    ]
    measure = MutualInformation(np.array(scores), estimator.weights, estimator.settings)
    return measure.gains(), values, estimator.covered


def _drawn_advice(
    result: Posterior, index: int, condition: str | None, plans: Actions, rng: Generator
) -> tuple[Floats, Any, float]:
    """As `_filtered_advice`, for an engine with no exact filter."""
    values = None
    if result.problem.expert is not None:
        result, goal = aimed(result, None, None, None)
        result = looking_ahead(result)
    problem = result.problem
    draws = result.engine.draws(result, DRAWS, rng, index)
    if problem.expert is not None:
        each = [draw.environment(condition).action_values(np.asarray(draw.ends))[goal] for draw in draws]
        values = sum(
            draw.weight * np.average(own, 1, draw.end_chances) for draw, own in zip(draws, each, strict=True)
        )
    trials = [Trial("", problem.condition(condition), np.zeros(0, np.int32), plan) for plan in plans]
    doubtful = np.flatnonzero(np.ptp([draw.settings for draw in draws], axis=0))
    aim = np.array([each for each in doubtful if problem.unknowns[each].target], np.intp)
    return _rehearsed(problem, draws, trials, aim, rng).gains(), values, 1.0
