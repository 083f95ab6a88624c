"""What to do next: the experiments that should teach most, and the next action in a trajectory."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import entr, rel_entr, softmax

from fasteeinfer.core import (
    NO_ACTION,
    NO_POLICY,
    OPEN,
    Actions,
    Condition,
    Data,
    Draw,
    Environment,
    Job,
    Method,
    Model,
    Posterior,
    Readings,
    Settings,
    States,
    Unknown,
    blank_paths,
    by_row,
    schedule,
    settling,
    tie,
    unmeasured,
    usual_gap,
    with_settling,
)
from fasteeinfer.core.immutable import immutable
from fasteeinfer.utils import (
    AnyDict,
    Floats,
    InputError,
    UnavailableError,
    as_list,
    frame_text,
    generator,
    one_of,
    printable,
    require_among,
    require_memory,
    whole_number,
)

from .forecasts import DRAWS
from .prediction import STEPS
from .tables import ranking
from .treatment import aimed, joined, looking_ahead

NOTHING = 1e-4  # bits
MOST_KNOCK_OUTS = 300  # beyond this, only possible regulators are knocked out
SUMMED_WORK = 1 << 31  # draws x hidden states x rows, for the filter to score every future
FEWEST_SUMMED, MOST_REHEARSED = 200, 16  # futures
SIGNALS = 1 << 25  # draws x futures x readings, in a rehearsal. With a quarter, Boolean sets taught 8% less.
NAMED = 3  # doubts, for each experiment


# What each of some trials would teach about the unknowns, in bits, given those that were taken before it.
# Both measures work on a posterior's weighted draws and on imagined futures.

BIT = np.log(2)


def _indicators(settings: Settings) -> np.ndarray:
    """[unknown, draw, setting]."""
    return settings.T[..., None] == np.arange(settings.max(initial=0) + 1)


class MutualInformation:
    """The expected divergence of the posterior after a trial from that before it. It is exact but for the
    luck of the futures, and cannot exceed the entropy of the draws."""

    def __init__(self, log_likelihoods: list[Floats], weights: Floats, settings: Settings) -> None:
        """From [trial, future, draw]. Under every trial, a future has the same draw as its truth."""
        classes = np.unique(settings, axis=0, return_inverse=True)[1]
        order = classes.argsort()
        self._firsts = np.unique_all(classes[order]).indices
        self._settings = settings[order]
        self._scores = np.take(log_likelihoods, order, 2)
        self._log_posterior = np.log(weights[order])[None]

    def _by_class(self, log_posterior: Floats) -> Floats:
        return np.add.reduceat(softmax(log_posterior, 1), self._firsts, 1)

    def gains(self) -> Floats:
        """[trial, future]."""
        before = self._by_class(self._log_posterior) + 1e-300
        after = (self._by_class(self._log_posterior + scores) for scores in self._scores)
        return np.array([rel_entr(each, before).sum(1) for each in after]).clip(0) / BIT

    def take(self, trial: int) -> Floats:
        """[unknown]: what it teaches about each."""
        indicators = _indicators(self._settings)
        before = softmax(self._log_posterior, 1) @ indicators + 1e-300
        self._log_posterior = self._log_posterior + self._scores[trial]
        after = softmax(self._log_posterior, 1) @ indicators
        return rel_entr(after, before).sum(2).mean(1) / BIT


class ExplainedEntropy:
    """Each unknown's information, from the share of its variance that its target's readings would explain.

    A trial is taken by the update of an ensemble Kalman filter, one for each target. No draw is ever weighed,
    so the gains do not stop at the logarithm of their number.
    """

    def __init__(
        self, signals: list[Floats], weights: Floats, settings: Settings, targets: np.ndarray, draws: int
    ) -> None:
        """`signals` are each trial's expected readings [draw, future, row, component], over their noise.

        They correlate with the settings by chance, as so many independent `draws` would.
        """
        self._draws = draws
        self._entropy = entr(weights @ _indicators(settings)).sum(1)
        self._lengths = np.array([signal.shape[2] for signal in signals])
        self._firsts = self._lengths.cumsum() - self._lengths
        futures = signals[0].shape[1]

        def anomalies(values: np.ndarray) -> Floats:
            """[..., draw], whose products are covariances."""
            return np.asarray((values - (values @ weights)[..., None]) * np.sqrt(weights), np.float32)

        readings = np.concatenate(signals, 2).transpose(3, 1, 2, 0)
        unknowns = anomalies(settings.T)
        unknowns /= np.linalg.norm(unknowns, axis=1, keepdims=True)
        self._groups = []  # each target's unknowns, and its readings and then those [future, row, draw]
        for target in np.unique(targets):
            own = np.flatnonzero(targets == target)
            tiled = np.tile(unknowns[own], (futures, 1, 1))
            self._groups.append((own, np.concatenate([anomalies(readings[target]), tiled], 1)))
        self._known = np.zeros((futures, len(targets)), np.float32)  # the shares explained so far
        self._added = np.zeros((len(signals), *self._known.shape), np.float32)

    def _bits(self, share: np.ndarray) -> Floats:
        """That of a Gaussian channel while the signal is weak, levelling off at the unknown's entropy."""
        weak = 0.5 * share / np.maximum(1 - share, 1e-6)
        return np.where(weak > 0, -self._entropy * np.expm1(-abs(weak) / self._entropy), weak) / BIT

    def _gain(self, trial: int) -> Floats:
        """[unknown]."""
        return (self._bits(self._known + self._added[trial]) - self._bits(self._known)).mean(0)

    def gains(self) -> Floats:
        """[trial, 1]: the mean over the futures."""
        for length in np.unique(self._lengths):
            trials = np.flatnonzero(self._lengths == length)
            rows = self._firsts[trials, None] + np.arange(length)
            for own, ensemble in self._groups:
                readings = ensemble[:, rows]
                unknowns = ensemble[:, -len(own) :]
                covariance = (ensemble[:, rows.ravel()] @ unknowns.mT).reshape(*readings.shape[:3], -1)
                precision = np.linalg.inv(np.eye(length) + readings @ readings.mT)
                explained = (covariance * (precision @ covariance)).sum(2)
                # Each degree of freedom would explain one draw's share of any variance, by chance.
                freedom = length - np.linalg.trace(precision)
                by_chance = freedom[..., None] * np.square(unknowns).sum(2)[:, None] / self._draws
                self._added[trials[:, None], :, own] = (explained - by_chance).transpose(1, 2, 0)
        return np.array([[max(self._gain(trial).sum(), 0)] for trial in range(len(self._added))])

    def take(self, trial: int) -> Floats:
        """[unknown]: what it teaches about each, as `gains` last found."""
        for _, ensemble in self._groups:
            readings = ensemble[:, self._firsts[trial] :][:, : self._lengths[trial]]
            _, spreads, directions = np.linalg.svd(readings, full_matrices=False)
            shrinkage = 1 - 1 / np.hypot(1, spreads)
            ensemble -= (ensemble @ directions.mT * shrinkage[:, None]) @ directions
        gain = self._gain(trial)
        self._known += self._added[trial]
        return gain


# Choosing experiments.


class Trial(NamedTuple):
    """One thing that could be done. Its rows are all read, but for the first if it goes on from the data."""

    description: str
    condition: Condition
    settling: Actions  # [step], before its first row
    actions: Actions  # [future, step]


class Ensemble(NamedTuple):
    """A posterior's draws, and the unknowns to learn about: those on which they differ."""

    draws: list[Draw]
    weights: Floats  # [draw]
    unknowns: list[Unknown]
    settings: Settings  # [draw, unknown]

    @classmethod
    def of(
        cls, result: Posterior, aim: dict[int, Unknown], rng: Generator, trajectory: int | None = None
    ) -> Self:
        draws = result.engine.draws(result, DRAWS, rng, trajectory)
        settings = np.array([draw.settings[list(aim)] for draw in draws])
        varies = np.ptp(settings, axis=0) > 0
        weights = np.array([draw.weight for draw in draws])
        return cls(draws, weights, list(compress(aim.values(), varies)), settings[:, varies])


def next_experiments(
    result: Posterior,
    count: int,
    among: Any = None,
    edges: Any = None,
    readout: Any = None,
    steps: Any = None,
    samples: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """See `Result.next_experiments`."""
    result.problem.description.require_network()
    whole_number(count, 1, "count")
    rng = generator(seed)
    aim = _aim(result, edges, readout)
    problem, trials = _trials(result, among, steps, whole_number(samples, 2, "samples"))
    ensemble = Ensemble.of(result, aim, rng)
    untested = _untested(result, aim)

    def best_set(measure: MutualInformation | ExplainedEntropy) -> pd.DataFrame:
        rows: dict[int, Any] = {}
        for _ in trials[:count]:
            gains, errors = _mean_and_error(measure.gains())
            gains += [untested[list(trial.condition.holds)].sum() for trial in trials]
            gains[list(rows)] = -1
            best = gains.round(12).argmax()
            untested[list(trials[best].condition.holds)] = 0
            bits = measure.take(best)
            least = max(NOTHING, bits.max(initial=0) / 10)
            doubts = tuple(
                ensemble.unknowns[each].name for each in np.argsort(-bits)[:NAMED] if bits[each] > least
            )
            rows[best] = best, trials[best].description, gains[best], errors[best], doubts
        return pd.DataFrame(
            rows.values(), columns=["candidate", "experiment", "gain", "standard_error", "settles"]
        )

    with suppress(UnavailableError):
        table = best_set(_summed(result, problem, ensemble, trials, rng))
        # A mere sample of the models has only so much to teach.
        if len(ensemble.draws) < DRAWS or table.gain.sum() < np.log2(DRAWS) / 2:
            return table
    return best_set(_rehearsed(result.problem, ensemble, trials, rng))


def _untested(result: Posterior, aim: dict[int, Unknown]) -> Floats:
    """[component]: the bits that holding it for the first time is credited with, beyond what the draws show.

    A graded model only approximates the kinetics, so its draws are too sure of edges that no knock-out has
    tested, and miss many of a regulator's other targets. Each probable edge counts as one bit, which
    docs/accuracy.md compares with none.
    """
    problem = result.problem
    place = {name: index for index, name in enumerate(problem.components)}
    bits = np.zeros(len(place))
    for position, edge, log_chances, _ in result.listed:
        if problem.description.has_levels and position in aim:
            bits[place[str(edge.source)]] += np.exp(log_chances) @ np.abs(edge.values)
    for name in result.data.conditions or ():
        bits[list(problem.condition(name).holds)] = 0
    return bits


def _mean_and_error(gains: Floats) -> tuple[Any, Any]:
    """Of [trial, future]."""
    return gains.mean(1), pd.DataFrame(gains).sem(axis=1)


def _learnable(result: Posterior) -> dict[int, Unknown]:
    """By position: the listed unknowns of the components that are measured, or may act on one that is."""
    problem = result.problem
    listed = {position: unknown for position, unknown, *_ in result.listed}
    seen = set(problem.components) - set(problem.data_settings.unmeasured)
    seen = _upstream(result, seen, [(each.source, each.target) for each in listed.values()])
    return {position: each for position, each in listed.items() if each.target in seen}


def _upstream(result: Posterior, names: set[Any], links: list[Any]) -> set[Any]:
    """With whatever acts on them, by these pairs of a source and a target or by the given edges."""
    links += result.problem.description.given_edges(result.summary.log_marginals)
    while further := {source for source, target, *_ in links if target in names} - names:
        names |= further
    return names


def _aim(result: Posterior, edges: Any, readout: str | None) -> dict[int, Unknown]:
    """The unknowns to learn about: edges, or rules if there are none."""
    problem = result.problem
    learnable = _learnable(result).items()
    kind = "edge" if any(each.kind == "edge" for _, each in learnable) else "rule"
    aim = {position: each for position, each in learnable if each.kind == kind}
    if edges is not None:
        names = ["->".join(map(str, as_list(each))) for each in as_list(edges)]
        require_among(names, {each.name for _, each, *_ in result.listed}, "edges", "an unknown edge")
        aim = {position: each for position, each in aim.items() if each.name in names}
    if readout is not None:
        one_of(readout, problem.components, "component")
        likely = [(row["source"], row["target"]) for row in ranking(result) if row["probability"] > 0.5]
        upstream = _upstream(result, {readout}, likely)
        aim = {position: each for position, each in aim.items() if each.target in upstream}
    if not aim:
        raise UnavailableError(
            f"{problem.name} has no unknown edge or rule of that kind that a reading could show"
        )
    return aim


def _usual_candidates(result: Posterior) -> AnyDict:
    """By name. Knock-outs settle as the problem's own experiments do, or else wherever levels are graded."""
    problem = result.problem
    conditions = problem.conditions.values()
    settles = [problem.settle, *(each.settle for each in conditions)]
    settle = next(filter(None, settles), "steady" if problem.description.has_levels else 0)
    stated = [replace(each, settle=each.settle or problem.settle) for each in conditions]
    regulators = {each.source for _, each, *_ in result.listed}
    knock_outs = {
        f"knock out {name}": {"off": [name], "settle": settle}
        for index, name in enumerate(problem.state_names)
        if index not in problem.inputs
        and (problem.n_components <= MOST_KNOCK_OUTS or name in regulators)
        and Condition({index: False}, settle=settle) not in stated
    }
    actions = np.delete(problem.action_names, problem.description.idle_actions).tolist()
    return knock_outs | {name: name for name in (*problem.conditions, *actions)}


def _trials(result: Posterior, among: Any, steps: int | None, futures: int) -> tuple[Model, list[Trial]]:
    """With a problem that has all their conditions."""
    problem = result.problem
    if among is None:
        among = _usual_candidates(result)
    else:
        among = {f"among[{place}]": each for place, each in enumerate(as_list(among))}
    if not among or not all(isinstance(each, str | Mapping) for each in among.values()):
        raise InputError("among: list conditions' tables, such as {'off': ['G7']}, or conditions' names")
    tables = {name: each for name, each in among.items() if not isinstance(each, str)}
    problem = problem.replace(network={"dynamics": problem.kind}, conditions=tables)
    data = result.data.as_recorded()
    lengths = data.lengths - 1
    usual = min(int(np.median(lengths[lengths > 0])), STEPS) if lengths.any() else STEPS
    length = usual if steps is None else whole_number(steps, 1, "steps")
    idle = [*problem.description.idle_actions, 0][0]
    trials = []
    for label, each in among.items():
        name = label if label in tables else each
        one_of(name, (*problem.conditions, *problem.action_names), "condition or action")
        key = name if name in problem.conditions else None
        condition = problem.condition(key)
        actions = schedule(problem, key, length, gap=usual_gap(data))
        actions[actions == OPEN] = idle
        description = problem.description.design(condition)
        if key is None:
            description = f"apply {name}"
            actions[: (length + 1) // 2] = problem.action_index(name)
        elif label not in tables:
            description = f"{name} ({description})".removesuffix(" (nothing)")
        elif None in condition.scale.values():
            raise InputError(f"{label}: a new experiment needs the factor of its `scale`")
        elif not label.startswith("among["):
            description = label
        before = settling(problem, key)
        if key and (before.size or problem.steady(key)) and steps is None and not condition.schedule:
            actions = actions[:0]  # a snapshot
        # Each simulator numbers the hidden inhibitors for itself.
        holds = {index: on for index, on in condition.holds.items() if index < len(problem.state_names)}
        trials.append(
            Trial(description, replace(condition, holds=holds), before, np.tile(actions, (futures, 1)))
        )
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
    start: Callable[..., Any],
    actions: Actions,
    rng: Generator,
    skipped: int,
) -> Readings:
    """Each future's rows, end to end, but for so many of the first.

    From a draw and how many futures it is behind, `start` gives an environment and their first states.
    """
    found = []
    for draw in np.unique(truths):
        own = actions[np.flatnonzero(truths == draw)]
        environment, states = start(draw, len(own))
        path = _walk(environment, states, own, rng)[:, skipped:]
        before = np.insert(own, 0, 0, 1)[:, skipped:]
        found.append(environment.measure_after(before.ravel(), by_row(path), rng))
    return joined(problem, found)


def _summed(
    result: Posterior, problem: Model, ensemble: Ensemble, trials: list[Trial], rng: Generator
) -> MutualInformation:
    """Raises UnavailableError if the engine cannot afford it."""
    rows = sum(len(trial.settling) + trial.actions.shape[1] + 1 for trial in trials)
    asked = len(trials[0].actions)
    futures = min(asked, SUMMED_WORK // (rows * len(ensemble.draws) * max(problem.n_states, 64)))
    if problem.description.has_levels or futures < min(asked, FEWEST_SUMMED):
        raise UnavailableError
    problem = problem.with_usual_timing()
    settings = np.array([draw.settings for draw in ensemble.draws], np.int32)
    truths = _truths(ensemble.weights, futures, rng)
    names = tuple(map(str, range(futures)))

    def scores(trial: Trial) -> Floats:
        def start(draw: int, count: int) -> Any:
            environment = problem.environment(settings[draw].tolist(), trial.condition.name)
            return environment, environment.settled(count, trial.settling, rng)

        readings = _imagined(problem, truths, start, trial.actions, rng, 0)
        length = trial.actions.shape[1] + 1
        data = Data(
            problem.components,
            problem.action_names,
            readings.values,
            np.insert(trial.actions[:futures], length - 1, NO_ACTION, 1).ravel(),
            chosen=np.zeros(futures * length, bool),
            starts=np.arange(futures + 1) * length,
            times=np.tile(np.arange(float(length)), futures),
            trajectories=names,
            experimenters=names,  # so that each has a score of its own
            conditions=(trial.condition.name,) * futures,
            depth=readings.depth,
        )
        job = Job(problem, with_settling(problem, data), Method("conventional"))
        return result.engine.likelihood(job, result.threads).score(settings).transitions[:, -1]

    return MutualInformation(list(map(scores, trials)), ensemble.weights, ensemble.settings)


# Any network: what each draw expects each reading to be


def _rehearsed(problem: Model, ensemble: Ensemble, trials: list[Trial], rng: Generator) -> ExplainedEntropy:
    has_levels = problem.description.has_levels
    size = len(ensemble.draws) * problem.n_components * sum(trial.actions.shape[1] or 1 for trial in trials)
    futures = np.clip(SIGNALS // size, 1, MOST_REHEARSED)
    require_memory(24.0 * size * futures, f"Weighing {len(trials):,} experiments")
    rehearse = _level_signals if has_levels else _rule_signals
    batches = defaultdict(list)  # of trials that can be simulated side by side
    for place, trial in enumerate(trials):
        batches[repr(_setting(problem, trial.condition)), len(trial.settling), trial.actions.shape].append(
            place
        )
    signals: Any = [None] * len(trials)
    for places in batches.values():
        batch = [trials[place]._replace(actions=trials[place].actions[:futures]) for place in places]
        found = rehearse(problem, ensemble, batch, _setting(problem, batch[0].condition), rng)
        for index, place in enumerate(places):
            signals[place] = found[:, index]
    targets = pd.Index(problem.components).get_indexer([each.target for each in ensemble.unknowns])
    # A Boolean posterior that gives fewer has merged those that were alike.
    draws = len(ensemble.draws) if has_levels else DRAWS
    return ExplainedEntropy(signals, ensemble.weights, ensemble.settings, targets, draws)


def _setting(problem: Model, condition: Condition) -> Condition:
    """The part of a condition that needs a simulator of its own."""
    if not problem.description.has_levels:
        return Condition(inhibit=condition.inhibit)
    is_fitted = condition.name in problem.conditions and (problem.inputs or None in condition.scale.values())
    return Condition(
        initial=condition.initial, settle=condition.settle, name=condition.name if is_fitted else None
    )


def _level_signals(
    problem: Model, ensemble: Ensemble, trials: list[Trial], setting: Condition, rng: Generator
) -> Floats:
    """[draw, trial, future, row, component]: the levels with no noise, over the noise of a reading."""
    conditions = [trial.condition for trial in trials]
    actions = np.array([np.insert(each.actions, [0], each.settling[:, None].T, 1) for each in trials])
    seed: Any = rng.integers(2**63)
    levels = []
    variance = 1e-6 + unmeasured(problem)  # seen only downstream
    for draw in ensemble.draws:
        starts = draw.ends
        environment: Any = draw.environment(setting)
        if starts is None:
            starts = environment.unsettled(actions.shape[1], generator(seed)).T
        quiet, noisy = environment.rehearse(conditions, actions, starts, draw.ends is None, rng)
        levels.append(quiet.astype(np.float32))
        variance = variance + draw.weight * np.square(noisy - quiet).mean(1, keepdims=True)
    first = len(trials[0].settling) + bool(trials[0].actions.size)  # a series' start tells nothing
    return (levels / np.sqrt(variance, dtype=np.float32))[..., first:, :]


def _rule_signals(
    problem: Model, ensemble: Ensemble, trials: list[Trial], setting: Condition, rng: Generator
) -> Floats:
    """[draw, trial, future, row, component]: what its rules make of the state before, over the noise."""
    futures, steps = trials[0].actions.shape
    steps = steps or 1  # a snapshot shows the last step in which it settled
    draws = ensemble.draws
    truths = [draws[each] for each in _truths(ensemble.weights, futures, rng)]
    paths = []
    plans = []
    for trial in trials:
        for draw, actions in zip(truths, trial.actions, strict=True):
            truth = draw.environment(trial.condition)
            first = truth.start(1, rng) if draw.ends is None else rng.choice(draw.ends, 1, p=draw.end_chances)
            plan = np.append(trial.settling, actions)
            paths.append(_walk(truth, first, plan[None], rng)[0, -1 - steps : -1])
            plans.append(plan[-steps:])
    states = np.concatenate(paths)
    taken = np.concatenate(plans)[:, None]
    count = len(problem.state_names)

    def following(draw: Draw, seed: Any) -> States:
        return _walk(draw.environment(setting), states, taken, np.random.default_rng(seed))[:, 1, :count]

    seed = rng.integers(2**63)
    outcomes = np.array([following(draw, seed) for draw in draws])
    flips = (following(draws[0], rng) != outcomes[0]).mean(0) / 2
    readings = truth.measure(states, rng)
    readings = readings._replace(values=readings.values[:, : problem.n_components])
    believed = (1 + np.tanh(problem.log_odds(readings)[:, :count] / 2)) / 2
    believed[:, np.isin(problem.state_names, problem.data_settings.unmeasured)] = 0.5
    misread = np.square(believed - states[:, :count]).mean(0)
    # A Gaussian channel with twice this variance carries about as much as one that errs so often.
    errors = 1e-3 + flips + misread + misread.mean()
    signals = outcomes / np.sqrt(2 * errors, dtype=np.float32)
    signals = signals.reshape(len(draws), len(trials), futures, -1, count)
    for place, trial in enumerate(trials):
        signals[:, place, ..., [*trial.condition.holds.keys() & range(count)]] = 0
    return signals


@immutable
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
        return "\n".join(
            [*map(printable, lines), frame_text(table.drop(columns="best").dropna(axis=1), "{:.4f}")]
        )


def next_action(result: Posterior, trajectory: int | str, horizon: int, samples: int, seed: int) -> Advice:
    """See `Result.next_action`."""
    problem = result.problem
    names = problem.action_names
    count = problem.n_actions
    index = result.data.trajectory_index(trajectory)
    shape = whole_number(samples, 2, "samples"), whole_number(horizon, 1, "horizon")
    rng = generator(seed)
    if count < 2:
        raise UnavailableError(f"{problem.name} has no actions to choose among")
    needed = 32.0 * count * samples * horizon * (DRAWS + problem.n_components)
    require_memory(needed, f"Imagining {samples:,} futures")
    name = result.data.conditions[index] if result.data.conditions else None
    plans = np.tile(rng.integers(count, size=shape, dtype=np.int32), (count, 1, 1))
    plans[..., 0] = np.arange(count)[:, None]  # the later actions are random
    try:
        gains, values, covered = _filtered_advice(result, index, name, plans, rng)
    except UnavailableError:
        gains, values, covered = _drawn_advice(result, index, name, plans, rng)
    best = False if problem.expert is None else values >= values.max() - tie(problem.expert.goals[0])
    table = pd.DataFrame({"action": names, "value": values, "best": best})
    table["information"], table["standard_error"] = _mean_and_error(gains)
    informative = None if np.isnan(gains).any() else names[table.information.round(12).argmax()]
    return Advice(next(iter(table.action[table.best]), None), informative, table, covered)


def _filtered_advice(
    result: Posterior, index: int, condition: str | None, plans: Actions, rng: Generator
) -> tuple[Any, ...]:
    """The gains [action, future], the values, and the share of the posterior that they cover."""
    estimator = result.engine.state_estimator(result)
    outlook = estimator.outlook(index)
    problem = estimator.problem
    values = outlook.action_values() if problem.expert else np.nan
    if not problem.can_draw(estimator.data):
        return np.full(plans.shape[:2], np.nan), values, estimator.covered
    truths = _truths(estimator.weights, plans.shape[1], rng)
    seed: Any = rng.integers(2**63)

    @cache
    def start(draw: int, count: int) -> Any:
        return problem.environment(estimator.settings[draw], condition), outlook.draw_states(draw, count, rng)

    scores = [
        outlook.log_likelihoods(plan, _imagined(problem, truths, start, plan, generator(seed), 1))
        for plan in plans  # each meets the same luck
    ]
    return MutualInformation(scores, estimator.weights, estimator.settings).gains(), values, estimator.covered


def _drawn_advice(
    result: Posterior, index: int, condition: str | None, plans: Actions, rng: Generator
) -> tuple[Any, ...]:
    """As `_filtered_advice`, for an engine with no exact filter."""
    if has_goal := result.problem.expert:
        result, goal = aimed(result)
        result = looking_ahead(result)
    ensemble = Ensemble.of(result, _learnable(result), rng, index)
    values: Any = np.nan
    if has_goal:
        by_draw = [
            np.average(
                draw.environment(condition).action_values(np.asarray(draw.ends))[goal], 1, draw.end_chances
            )
            for draw in ensemble.draws
        ]
        values = ensemble.weights @ by_draw
    trials = [Trial("", result.problem.condition(condition), np.zeros(0, np.int32), plan) for plan in plans]
    return _rehearsed(result.problem, ensemble, trials, rng).gains(), values, 1.0
