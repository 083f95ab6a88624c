"""What a result's explanations and predictions need, from the exact filter and smoother."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fasteeinfer.core.data import NO_ACTION, Readings
from fasteeinfer.core.environment import Actions, Draw, Holds, States
from fasteeinfer.core.estimators import Outlook, StateEstimator
from fasteeinfer.core.expert import tie
from fasteeinfer.core.job import Job
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.core.protocols import Likelihood
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.cache import Batch, ModelCache, block_of, compiler_of
from fasteeinfer.engines.exact.compiler import CompiledBatch
from fasteeinfer.engines.exact.filtering import ACTIONS_AS_GIVEN, Filters, filter_series
from fasteeinfer.engines.exact.scorer import Scorer
from fasteeinfer.engines.exact.smoothing import Passes, filtered, last_probabilities, state_probabilities
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.inference.accounts import ExperimenterGroup, FilterRun
from fasteeinfer.inference.resampling import posterior_sample, resample
from fasteeinfer.inference.timing_average import TimingAverage, TimingStates
from fasteeinfer.kernels.filter import ACTION, STEP, Experts
from fasteeinfer.kernels.lanes import WIDTH
from fasteeinfer.kernels.smoother import DECODE, IMAGINE, PREDICT, SMOOTH
from fasteeinfer.utils.errors import InputError
from fasteeinfer.utils.logspace import Floats, Indices, Integers, log, shares
from fasteeinfer.utils.progress import silent

# Looking ahead from the filtered state at the end of a trajectory.


def as_states(problem: Model, indices: Integers) -> States:
    """As the problem's `Environment` holds them."""
    return problem.labels_of(indices).astype(np.uint8) if problem.by_component else indices.astype(np.int64)


class FilterEnd(NamedTuple):
    """One batch of models."""

    compiled: CompiledBatch
    experts: Experts
    models: Indices
    distribution: Floats  # [state, lane], normalised in each block

    @classmethod
    def of(cls, filters: Filters, models: Indices) -> "FilterEnd":
        weights = filters.compiled.by_state(filters.tracks.beliefs)[0]
        logs = log(weights) if filters.arithmetic == "plain" else weights
        blocks = np.split(logs, filters.compiled.dynamics.blocks["first_state"][1:])
        return cls(
            filters.compiled, filters.experts, models, np.concatenate([shares(block)[0] for block in blocks])
        )

    def locate(self, position: int) -> tuple[int, slice, int]:
        """A model's block, that block's states, and its lane."""
        block, lane = divmod(position, self.compiled.width)
        return block, self.compiled.states_of(block), lane


@dataclass(frozen=True, eq=False)
class ExactOutlook(Outlook):
    problem: Model
    ends: list[FilterEnd]
    weights: Floats  # [model]
    goal: int | None
    condition: str | None

    def action_values(self) -> tuple[Floats, float]:
        assert self.problem.expert is not None and self.goal is not None
        total = np.zeros(len(self.problem.action_names))
        for end in self.ends:
            for position, model in enumerate(end.models):
                block, states, lane = end.locate(position)
                q = block_of(end.compiled, end.experts.q, block)[self.goal, ..., lane]
                total += self.weights[model] * np.einsum("as,s->a", q, end.distribution[states, lane])
        return total, tie(self.problem.expert.goals[self.goal])

    def draw_states(self, model: int, count: int, rng: Generator) -> States:
        end = next(end for end in self.ends if model in end.models)
        _, states, lane = end.locate(int(np.flatnonzero(end.models == model)[0]))
        drawn = rng.choice(end.compiled.examples[states], count, p=end.distribution[states, lane])
        return as_states(self.problem, drawn)

    def log_likelihoods(self, actions: Actions, readings: Readings) -> Floats:
        table = np.zeros((actions.size, STEP), np.int32)
        horizon = actions.shape[1]
        table[:, ACTION] = actions.ravel()
        scores = np.empty((actions.size, len(self.weights)))
        for end in self.ends:
            passes = Passes(end.compiled, end.experts, [self.condition], "plain")
            start = passes.vectors(1)
            size = -(-passes.stretch(1) // horizon) * horizon
            end.compiled.by_state(start)[0] = end.distribution
            for rows in (slice(first, first + size) for first in range(0, len(table), size)):
                some = Readings(
                    readings.values[rows], None if readings.depth is None else readings.depth[rows]
                )
                _, overlap, removed = passes.take(IMAGINE, table[rows], some, start, horizon)
                scores[rows, end.models] = overlap + removed
        return np.asarray(scores.reshape(*actions.shape, -1).sum(1))


# Filtered and smoothed states, averaged over weighted models, under one account of each experimenter.


class FixedAccount(NamedTuple):
    """How one experimenter chose the actions."""

    name: str | None = None  # None takes the actions as given
    run: FilterRun = FilterRun()

    @classmethod
    def likeliest(cls, name: str, group: ExperimenterGroup, chances: Floats) -> "FixedAccount":
        """The best goal and kind in `chances` [confidence, goal, kind], at their mean confidence."""
        goal, kind = divmod(int(chances.sum(0).argmax()), len(group.kinds))
        run = group.runs[group.measures + goal * len(group.kinds) + kind]
        confidence = float(np.average(group.confidence.grid, weights=chances[:, goal, kind]))
        return cls(
            name, run._replace(mode="exact" if run.mode == "paper" else run.mode, confidence=confidence)
        )

    @property
    def sees_states(self) -> bool:
        """Only then is an action evidence about the hidden state."""
        return self.run.mode == "exact"


class ModelGroup(NamedTuple):
    """Some models, and some trajectories that they treat alike."""

    batch: Batch
    compiled: CompiledBatch
    experts: Experts
    account: FixedAccount
    trajectories: Indices
    tracking: Experts  # the run that follows the hidden state


class ModelAverage(StateEstimator):
    def __init__(
        self,
        scorer: Scorer,
        settings: Settings,
        weights: Floats,
        by_experimenter: Mapping[str | None, FixedAccount] | None = None,
        covered: float = 1.0,
    ) -> None:
        """The scorer builds and solves the models."""
        self.scorer = scorer
        self.problem = scorer.problem
        self.data = scorer.data
        self.settings = settings
        self.weights = weights
        self.covered = covered
        self.by_experimenter = by_experimenter or {}
        self._found: dict[int, Floats] = {}

    @property
    def accounts(self) -> Mapping[str | None, str | None]:
        return {who: account.name for who, account in self.by_experimenter.items()}

    def account_of(self, trajectory: int) -> FixedAccount:
        names = self.data.experimenters
        return self.by_experimenter.get(None if names is None else names[trajectory], FixedAccount())

    def parts(self, only: int | None = None, valued: bool = False) -> Iterator[ModelGroup]:
        """Of every trajectory, or of one. If `valued`, with a Q that is exact enough to average."""
        data = self.data
        cache = self.scorer.cache
        groups: dict[Holds, dict[FixedAccount, list[int]]] = {}
        planned = valued or self.scorer.accuracy is not None or self.scorer.beliefs is not None
        for index in range(len(data.trajectories)) if only is None else [only]:
            holds = cache.problem.holds(data.conditions[index]) if planned and data.conditions else ()
            groups.setdefault(holds, {}).setdefault(self.account_of(index), []).append(index)
        for batch in cache.batches(self.settings):
            for holds, by_account in groups.items():
                runs = [[account.run] for account in by_account] + (
                    [[FilterRun("observer")]] if valued else []
                )
                compiled, prepared = self.scorer.prepared(batch, holds, runs)
                for (account, members), own in zip(by_account.items(), prepared, strict=False):
                    given = own._replace(runs=ACTIONS_AS_GIVEN.runs)
                    tracking = own if account.sees_states else given
                    yield ModelGroup(batch, compiled, own, account, np.array(members), tracking)

    def state_probabilities(self, task: int) -> Floats:
        """The smoother's `SmootherState.found` as [row, 2, entry], averaged over the models."""
        if task in self._found:
            return self._found[task]
        total = np.zeros(0)
        for part in self.parts():
            series = Series.of(self.data, part.trajectories)
            weights = self.weights[part.batch.rows]
            found = state_probabilities(
                part.compiled, part.tracking, series, task, weights, self.scorer.cache.threads
            )
            if not total.size:
                total = np.zeros((len(self.data), *found.shape[1:]))
            total[series.rows[series.rows >= 0]] += found[series.rows >= 0]
        return self._found.setdefault(task, np.minimum(total, 1.0))

    def predicted(self) -> Floats:
        return self.state_probabilities(PREDICT)[:, 0, : len(self.problem.state_names)]

    def filtered(self) -> Floats:
        return self.state_probabilities(SMOOTH)[:, 0, : len(self.problem.state_names)]

    def smoothed(self) -> Floats:
        return self.state_probabilities(SMOOTH)[:, 1, : len(self.problem.state_names)]

    def path(self) -> NDArray[np.int8]:
        best = ModelAverage(self.scorer, self.settings[:1], np.ones(1), self.by_experimenter)
        return best.state_probabilities(DECODE)[:, 0, : len(self.problem.state_names)].astype(np.int8)

    def action_forecasts(self) -> dict[str | None, Floats]:
        chances = self.state_probabilities(PREDICT)[:, 1, : len(self.data.action_names)]
        return {who: chances for who, account in self.by_experimenter.items() if account.sees_states}

    def action_chances(self) -> Floats:
        data = self.data
        chances = np.zeros(len(data))
        scored = np.zeros(len(data), bool)
        for part in self.parts():
            if part.account.name in (None, "protocol"):
                continue
            series = Series.of(data, part.trajectories).by_step()
            scores = filter_series(part.compiled, part.experts, series, self.scorer.cache.threads)[0, 1:, 1]
            rows = series.rows[:-1]  # a step's action was taken in the row that the step before it measured
            chances[rows[rows >= 0]] += np.exp(scores[rows >= 0]) @ self.weights[part.batch.rows]
            scored[rows[rows >= 0]] = True
        return np.where(scored, chances, np.nan)

    def outlook(self, trajectory: int) -> Outlook:
        account = self.account_of(trajectory)
        goal = None
        if (expert := self.problem.expert) is not None:  # the experimenter's likeliest, or else the prior's
            unexplained = account.name in (None, "protocol")
            goal = int(np.argmax([goal.prior for goal in expert.goals])) if unexplained else account.run.goal
        ends = []
        for part in self.parts(trajectory, valued=expert is not None):
            series = Series.of(self.data, part.trajectories)
            filters = filtered(part.compiled, part.tracking, series, self.scorer.threads)
            ends.append(FilterEnd.of(filters, part.batch.rows))
        condition = self.data.conditions[trajectory] if self.data.conditions else None
        return ExactOutlook(self.problem, ends, self.weights, goal, condition)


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


def model_average(result: Posterior, chosen: Settings | None, most: int) -> StateEstimator:
    """Over the posterior, or over these candidates weighted by theirs. The best is first."""
    if chosen is None:
        settings, weights = _best_first(result, min(most, affordable_models(result)))
    else:
        settings, weights = _weighed(result.engine.likelihood(result.job, result.threads), chosen)
    groups = _by_timing(result, settings, weights)
    parts = [average_of(result, *group, 1.0 if chosen is None else math.nan) for group in groups]
    return parts[0] if len(parts) == 1 else TimingStates(parts, np.array([group[2] for group in groups]))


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
    if all(account.name in (None, "protocol") for account in accounts.values()):  # so no Q is needed
        scorer = Scorer(result.engine, cache, job.conventional())
    return _possible(ModelAverage(scorer, settings, weights / weights.sum(), accounts, covered))


def _possible(average: ModelAverage) -> ModelAverage:
    """Without the models that an unerring expert rules out: they owe their weight to another account."""
    scorer = average.scorer
    settings = average.settings
    weights = average.weights
    accounts = average.by_experimenter
    if not any(account.sees_states and account.run.confidence == 1 for account in accounts.values()):
        return average
    kept = np.ones(len(weights), bool)
    for part in average.parts():
        series = Series.of(average.data, part.trajectories)
        scores = filter_series(part.compiled, part.tracking, series, scorer.threads)
        kept[part.batch.rows] &= (scores > -np.inf).all((0, 1, 2))
    if not kept.any():  # they are possible only with the actions taken as given
        return ModelAverage(
            scorer, settings, weights, dict.fromkeys(accounts, FixedAccount()), average.covered
        )
    share = float(weights[kept].sum())
    return ModelAverage(scorer, settings[kept], weights[kept] / share, accounts, average.covered * share)


def _weighed(scorer: Likelihood, settings: Settings) -> tuple[Settings, Floats]:
    log_posteriors = scorer.score(settings).log_likelihood + scorer.problem.log_prior(settings)
    if not (log_posteriors > -np.inf).any():
        raise InputError(f"{scorer.job.data.source}: the prior or the data rule out each of these candidates")
    weights = shares(log_posteriors)[0]
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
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
    accounts = {}
    for group, mixed in zip(
        scorer.groups, scorer.mix(scorer.filter(settings, silent, scorer.runs)), strict=True
    ):
        for position, who in enumerate(scorer.names[member] for member in group.members):
            if (name := likeliest.get(who, "expert")) == "protocol":
                accounts[who] = FixedAccount(name)
                continue
            chances = np.ones(group.shape)
            if mixed.shares is not None:
                chances = (mixed.shares[:-1, position, -1] @ weights).reshape(group.shape)
            chances = (chances + 1e-300) * [kind[0] == name for kind in group.kinds]
            accounts[who] = FixedAccount.likeliest(name, group, chances)
    return accounts


# A result's models, ready to be simulated: from a new start, or from the end of a recorded trajectory.

PATIENCE = 8  # how many times the work of an explanation
MOST_ENDS = 4096  # hidden states for each model


def exact_draws(result: Posterior, count: int, rng: Generator, trajectory: int | None) -> list[Draw]:
    if trajectory is not None or result.job.timings is not None:  # each model goes through data again
        count = min(count, PATIENCE * affordable_models(result))
    draws = []
    for job, settings, weights in sampled_models(result, count, rng):
        if trajectory is None:
            pairs = zip(weights.tolist(), settings, strict=True)
            draws += [
                Draw(weight, own, partial(job.problem.environment, own.tolist())) for weight, own in pairs
            ]
        else:
            draws += _from_the_end(average_of(result, job, settings, weights), weights.sum(), trajectory, rng)
    chosen, weights = resample(np.array([draw.weight for draw in draws]), count, rng)
    return [
        draws[index]._replace(weight=weight) for index, weight in zip(chosen, weights.tolist(), strict=True)
    ]


def _from_the_end(average: ModelAverage, share: float, trajectory: int, rng: Generator) -> Iterator[Draw]:
    """The filter lumps states that go on alike, so the last row's own levels come from the smoother."""
    problem = average.problem
    data = average.data
    data = replace(data, actions=np.where(data.followed(), data.actions, NO_ACTION))
    for part in average.parts(only=trajectory):
        series = Series.of(data, part.trajectories)
        filters = filtered(part.compiled, part.tracking, series, average.scorer.threads)
        end = FilterEnd.of(filters, part.batch.rows)
        levels = last_probabilities(filters, series)
        for position, model in enumerate(end.models):
            _, states, lane = end.locate(position)
            kept, chances = resample(end.distribution[states, lane], MOST_ENDS, rng)
            ends = as_states(problem, part.compiled.examples[states][kept])
            own = average.settings[model]
            weight = share * average.weights[model]
            yield Draw(
                weight, own, partial(problem.environment, own.tolist()), ends, chances, levels[:, position]
            )
