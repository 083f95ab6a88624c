"""What a result's explanations and predictions need, from the exact filter and smoother."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core import (
    NO_ACTION,
    Actions,
    Draw,
    Holds,
    Job,
    Likelihood,
    Model,
    Outlook,
    Posterior,
    Readings,
    Settings,
    StateEstimator,
    States,
)
from fasteeinfer.core.immutable import immutable
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.inference.mixture import FilterRun
from fasteeinfer.inference.resampling import posterior_sample, resample
from fasteeinfer.inference.timing_average import TimingAverage
from fasteeinfer.kernels.filter import ACTION, STEP, Experts
from fasteeinfer.kernels.lanes import WIDTH
from fasteeinfer.kernels.smoother import DECODE, IMAGINE, PREDICT, SMOOTH
from fasteeinfer.utils import Floats, Indices, InputError, Int32s, Integers, descending, log, shares

from .cache import ModelCache, compiler_of
from .compiler import CompiledBatch
from .filtering import ACTIONS_AS_GIVEN, Filters, Passes, filtered, state_probabilities
from .scorer import Scorer

# Looking ahead from the filtered state at the end of a trajectory.


def as_states(problem: Model, indices: Integers) -> States:
    """As the problem's `Environment` holds them."""
    return problem.labels_of(indices).astype(np.uint8) if problem.by_component else indices.astype(np.int64)


class ModelEnd(NamedTuple):
    """One model's filter, at the end of a trajectory."""

    examples: Int32s  # [state]: a hidden state that it stands for
    chances: Floats  # [state]
    q: Floats  # [goal, action, state]


@immutable
class ExactOutlook(Outlook):
    problem: Model
    weights: Floats  # [model]
    goal: int
    condition: str | None
    ends: dict[int, ModelEnd] = field(default_factory=dict)
    batches: list[tuple["ModelGroup", Floats]] = field(default_factory=list)  # with beliefs [state, lane]

    def add(self, part: "ModelGroup", filters: Filters) -> None:
        compiled = part.compiled
        weights = compiled.by_state(filters.tracks.beliefs)[0]
        logs = log(weights) if filters.arithmetic == "plain" else weights
        beliefs = np.concatenate(
            [shares(logs[compiled.states_of(block)])[0] for block in range(len(compiled.dynamics.blocks))]
        )
        self.batches.append((part, beliefs))
        for position, model in enumerate(part.rows.tolist()):
            block, lane = divmod(position, compiled.width)
            states = compiled.states_of(block)
            q = compiled.block_of(part.experts.q, block)[..., lane]
            self.ends[model] = ModelEnd(compiled.examples[states], beliefs[states, lane], q)

    def action_values(self) -> Floats:
        values = [self.weights[model] * end.q[self.goal] @ end.chances for model, end in self.ends.items()]
        return np.sum(values, 0)

    def draw_states(self, model: int, count: int, rng: Generator) -> States:
        end = self.ends[model]
        return as_states(self.problem, rng.choice(end.examples, count, p=end.chances))

    def log_likelihoods(self, actions: Actions, readings: Readings) -> Floats:
        table = np.zeros((actions.size, STEP), np.int32)
        horizon = actions.shape[1]
        table[:, ACTION] = actions.ravel()
        scores = np.empty((actions.size, len(self.weights)))
        for part, beliefs in self.batches:
            passes = Passes(part.compiled, part.tracking, [self.condition], "plain")
            start = passes.vectors(1)
            size = -(-passes.stretch(1) // horizon) * horizon
            part.compiled.by_state(start)[0] = beliefs
            for rows in (slice(first, first + size) for first in range(0, len(table), size)):
                _, overlap, removed = passes.take(IMAGINE, table[rows], readings.rows(rows), start, horizon)
                scores[rows, part.rows] = overlap + removed
        return scores.reshape(*actions.shape, -1).sum(1)


# Filtered and smoothed states, averaged over weighted models, under one account of each experimenter.


class FixedAccount(NamedTuple):
    """How one experimenter chose the actions."""

    name: str | None = None  # None takes the actions as given
    run: FilterRun = FilterRun()

    @property
    def is_expert(self) -> bool:
        return self.name not in (None, "protocol")

    @property
    def sees_states(self) -> bool:
        """Only then is an action evidence about the hidden state."""
        return self.run.mode == "exact"


class ModelGroup(NamedTuple):
    """Some models, and some trajectories that they treat alike."""

    rows: Indices  # the models' places
    compiled: CompiledBatch
    experts: Experts
    account: FixedAccount
    series: Series

    @property
    def tracking(self) -> Experts:
        """The run that follows the hidden state."""
        return self.experts if self.account.sees_states else ACTIONS_AS_GIVEN


@dataclass(eq=False)
class ModelAverage(StateEstimator):
    scorer: Scorer  # which builds and solves the models
    settings: Settings
    weights: Floats
    by_experimenter: Mapping[str | None, FixedAccount]
    covered: float = 1.0
    # If several timings are open: each one's chance and average. The path and advice are the first's.
    timed: Sequence[tuple[float, "ModelAverage"]] = ()

    def __post_init__(self) -> None:
        self.problem = self.scorer.problem
        self.data = self.scorer.data
        self._found: dict[int, Floats] = {}

    @property
    def accounts(self) -> Mapping[str | None, str | None]:
        return {who: account.name for who, account in self.by_experimenter.items()}

    def account_of(self, trajectory: int) -> FixedAccount:
        return self.by_experimenter.get(self.data.people[trajectory], FixedAccount())

    def parts(self, only: int | None = None, valued: bool = False) -> Iterator[ModelGroup]:
        """Of every trajectory, or of one. If `valued`, with a Q that is exact enough to average."""
        data = self.data
        cache = self.scorer.cache
        groups: dict[Holds, dict[FixedAccount, list[int]]] = {}
        planned = valued or bool(self.scorer.experts)
        for index in range(len(data.trajectories)) if only is None else [only]:
            holds = cache.problem.holds(data.conditions[index]) if planned and data.conditions else ()
            groups.setdefault(holds, {}).setdefault(self.account_of(index), []).append(index)
        for batch in cache.batches(self.settings):
            for holds, by_account in groups.items():
                runs = [account.run for account in by_account]
                compiled = self.scorer.built(batch, holds, runs)
                compiled.q = cache.solve(
                    compiled, self.scorer.accuracy([*runs, FilterRun("observer")] if valued else runs)
                )
                for account, members in by_account.items():
                    own, _ = self.scorer.laid_out(compiled, holds, [account.run])
                    yield ModelGroup(batch.rows, compiled, own, account, Series.of(data, np.array(members)))

    def filtered_at_end(self, part: ModelGroup) -> Filters:
        return filtered(part.compiled, part.tracking, part.series, self.scorer.threads)

    def state_probabilities(self, task: int) -> Floats:
        """The smoother's `SmootherState.found` as [row, 2, entry], averaged over the models."""
        if task in self._found:
            return self._found[task]
        total = np.zeros(0)
        for part in self.parts():
            series = part.series
            weights = self.weights[part.rows]
            found = state_probabilities(
                part.compiled, part.tracking, series, task, weights, self.scorer.threads
            )
            if not total.size:
                total = np.zeros((len(self.data), *found.shape[1:]))
            total[series.rows[series.rows >= 0]] += found[series.rows >= 0]
        return self._found.setdefault(task, np.minimum(total, 1.0))

    def _over_timings(self, read: Callable[["ModelAverage"], Floats]) -> Floats:
        return np.minimum(sum(chance * read(each) for chance, each in self.timed or [(1.0, self)]), 1.0)

    def _states(self, task: int, which: int) -> Floats:
        found = self._over_timings(lambda each: each.state_probabilities(task))
        return found[:, which, : len(self.problem.state_names)]

    def predicted(self) -> Floats:
        return self._states(PREDICT, 0)

    def filtered(self) -> Floats:
        return self._states(SMOOTH, 0)

    def smoothed(self) -> Floats:
        return self._states(SMOOTH, 1)

    def path(self) -> NDArray[np.int8]:
        best = replace(self, settings=self.settings[:1], weights=np.ones(1))
        return best.state_probabilities(DECODE)[:, 0, : len(self.problem.state_names)].astype(np.int8)

    def action_forecasts(self) -> dict[str | None, Floats]:
        chances = self.state_probabilities(PREDICT)[:, 1, : len(self.data.action_names)]
        return {who: chances for who, account in self.by_experimenter.items() if account.sees_states}

    def action_chances(self) -> Floats:
        return self._over_timings(ModelAverage._action_chances)

    def _action_chances(self) -> Floats:
        chances = np.zeros(len(self.data))
        scored = np.zeros(len(self.data), bool)
        for part in self.parts():
            if not part.account.is_expert:
                continue
            series = part.series.by_step()
            scores = filtered(part.compiled, part.experts, series, self.scorer.threads).scores()[0, 1:, 1]
            rows = series.rows[:-1]  # a step's action was taken in the row that the step before it measured
            chances[rows[rows >= 0]] += np.exp(scores[rows >= 0]) @ self.weights[part.rows]
            scored[rows[rows >= 0]] = True
        return np.where(scored, chances, np.nan)

    def outlook(self, trajectory: int) -> ExactOutlook:
        account = self.account_of(trajectory)
        goal = account.run.goal  # the experimenter's likeliest, or else the prior's
        expert = self.problem.expert
        if expert is not None and not account.is_expert:
            goal = int(np.argmax([each.prior for each in expert.goals]))
        condition = self.data.conditions[trajectory] if self.data.conditions else None
        outlook = ExactOutlook(self.problem, self.weights, goal, condition)
        for part in self.parts(trajectory, valued=expert is not None):
            outlook.add(part, self.filtered_at_end(part))
        return outlook


# Models that stand for a result's whole posterior, under its likeliest account of each experimenter.

MOST_MODELS = 256
MOST_WORK = 1 << 26  # models x hidden states x rows, unless that is less than one block of them

Models = tuple[Job, Settings, Floats]  # under one timing; the weights of all the timings sum to 1


def affordable_models(result: Posterior) -> int:
    return max(WIDTH, MOST_WORK // (max(compiler_of(result.problem).breadth, 64) * len(result.data)))


def sampled_models(result: Posterior, most: int, rng: Generator) -> list[Models]:
    return _by_timing(result, *posterior_sample(result, most, rng))


def _by_timing(result: Posterior, settings: Settings, weights: Floats) -> list[Models]:
    if result.job.timings is None:
        return [(result.job, settings, weights)]
    timed = TimingAverage(result.job, lambda job: result.engine.likelihood(job, result.threads))
    joint = np.maximum(shares(timed.by_timing(settings))[0] * weights, 1e-300)
    return [(part.job, settings, own) for part, own in zip(timed.parts, joint, strict=True)]


def model_average(
    posterior: Posterior, settings: Settings | None = None, most: int | None = None
) -> StateEstimator:
    """Over the posterior, or over these candidates weighted by theirs. The best is first."""
    covered = 1.0 if settings is None else math.nan
    if settings is None:
        settings, weights = _best_first(posterior, min(most or MOST_MODELS, affordable_models(posterior)))
    else:
        settings, weights = _weighed(posterior.engine.likelihood(posterior.job, posterior.threads), settings)
    timed = [
        (own.sum(), average_of(posterior, job, settings, own, covered))
        for job, _, own in _by_timing(posterior, settings, weights)
    ]
    first = timed[0][1]
    first.timed = timed if len(timed) > 1 else ()
    return first


def _best_first(result: Posterior, most: int) -> tuple[Settings, Floats]:
    """A sample that begins with the best model, with next to no weight if that was not drawn."""
    best = result.summary.by_posterior.settings[:1].astype(np.int32)
    if most == 1:
        return best, np.ones(1)
    settings, weights = posterior_sample(result, most, np.random.default_rng(0))
    rows = np.vstack([best, settings])
    if result.search == "exhaustive":  # a candidate stands for its class
        rows = result.problem.space.classes_of(rows)[:, None]
    same = (rows[1:] == rows[0]).all(1)
    return np.vstack([best, settings[~same]]), np.append(max(weights[same].sum(), 1e-100), weights[~same])


def average_of(
    result: Posterior, job: Job, settings: Settings, weights: Floats, covered: float = 1.0
) -> ModelAverage:
    scorer = Scorer(result.engine, cache := ModelCache(job.problem, result.threads), job)
    accounts = _accounts(result, scorer, *posterior_sample(result, WIDTH, np.random.default_rng(0)))
    if not any(account.is_expert for account in accounts.values()):  # so no Q is needed
        scorer = Scorer(result.engine, cache, job.conventional())
    return _possible(ModelAverage(scorer, settings, weights / weights.sum(), accounts, covered))


def _possible(average: ModelAverage) -> ModelAverage:
    """Without the models that an unerring expert rules out: they owe their weight to another account."""
    weights = average.weights
    accounts = average.by_experimenter
    if not any(account.sees_states and account.run.confidence == 1 for account in accounts.values()):
        return average
    kept = np.ones(len(weights), bool)
    for part in average.parts():
        scores = average.filtered_at_end(part).scores()
        kept[part.rows] &= (scores > -np.inf).all((0, 1, 2))
    if not kept.any():  # they are possible only with the actions taken as given
        return replace(average, by_experimenter=dict.fromkeys(accounts, FixedAccount()))
    share = weights[kept].sum()
    return replace(
        average,
        settings=average.settings[kept],
        weights=weights[kept] / share,
        covered=average.covered * share,
    )


def _weighed(scorer: Likelihood, settings: Settings) -> tuple[Settings, Floats]:
    log_posteriors = scorer.score(settings).log_likelihood + scorer.problem.log_prior(settings)
    if not (log_posteriors > -np.inf).any():
        raise InputError(f"{scorer.job.data.source}: the prior or the data rule out each of these candidates")
    weights = shares(log_posteriors)[0]
    order = descending(weights)[: np.count_nonzero(weights)]
    return settings[order], weights[order]


def _accounts(
    result: Posterior, scorer: Scorer, settings: Settings, weights: Floats
) -> dict[str | None, FixedAccount]:
    if result.likelihood == "conventional":
        return {}
    # Of accounts that are tied, the first listed is the plainest.
    rows = sorted(result.summary.tables["accounts"], key=lambda row: -round(row["probability"], 9))
    likeliest = {row["experimenter"]: row["account"] for row in reversed(rows)}
    if likeliest and set(likeliest.values()) == {"protocol"}:
        return dict.fromkeys(likeliest, FixedAccount("protocol"))
    by_explanation = scorer.mix(scorer.filter(settings, scorer.runs)).shares[:-1, :, -1] @ weights
    grid = scorer.confidence.grid
    accounts = {}
    for who, stated, own in zip(scorer.names, scorer.stated, by_explanation.T, strict=True):
        if (name := likeliest.get(who, "expert")) == "protocol":
            accounts[who] = FixedAccount(name)
            continue
        # That account's likeliest expert, at their mean confidence.
        is_of_account = [account == name for account in scorer.account_of_kind] * len(scorer.goals)
        chances = (own.reshape(len(grid), -1) + 1e-300) * is_of_account
        best = chances.sum(0).argmax()
        mode, goal, belief = scorer.experts[best]
        confidence = float(np.average(grid, weights=chances[:, best])) if stated is None else stated
        accounts[who] = FixedAccount(
            name, FilterRun("exact" if mode == "paper" else mode, goal, belief, confidence)
        )
    return accounts


# A result's models, ready to be simulated: from a new start, or from the end of a recorded trajectory.

PATIENCE = 8  # how many times the work of an explanation
MOST_ENDS = 4096  # hidden states for each model


def exact_draws(
    posterior: Posterior, count: int, rng: Generator, trajectory: int | None = None
) -> list[Draw]:
    if trajectory is not None or posterior.job.timings is not None:  # each model goes through data again
        count = min(count, PATIENCE * affordable_models(posterior))
    draws = []
    for job, settings, weights in sampled_models(posterior, count, rng):
        if trajectory is None:
            for weight, own in zip(weights.tolist(), settings, strict=True):
                draws.append(Draw(weight, own, partial(job.problem.environment, own.tolist())))
        else:
            draws += _from_the_end(
                average_of(posterior, job, settings, weights), weights.sum(), trajectory, rng
            )
    chosen, weights = resample(np.array([draw.weight for draw in draws]), count, rng)
    return [
        draws[index]._replace(weight=weight) for index, weight in zip(chosen, weights.tolist(), strict=True)
    ]


def _from_the_end(average: ModelAverage, share: float, trajectory: int, rng: Generator) -> Iterator[Draw]:
    """The filter lumps states that go on alike, so the last row's own levels come from the smoother."""
    problem = average.problem
    data = average.data
    average.data = replace(data, actions=np.where(data.followed(), data.actions, NO_ACTION))
    for part in average.parts(only=trajectory):
        filters = average.filtered_at_end(part)
        outlook = ExactOutlook(problem, average.weights, 0, None)
        outlook.add(part, filters)
        passes = Passes(part.compiled, part.tracking, part.series.conditions, filters.arithmetic)
        found, _ = deque(passes.over(SMOOTH, part.series), 1).pop()
        for (model, end), levels in zip(outlook.ends.items(), found[-1, 0].clip(0, 1).T, strict=True):
            kept, chances = resample(end.chances, MOST_ENDS, rng)
            own = average.settings[model]
            environment = partial(problem.environment, own.tolist())
            yield Draw(
                share * average.weights[model],
                own,
                environment,
                as_states(problem, end.examples[kept]),
                chances,
                levels,
            )
