"""Trajectories of models drawn from a posterior, simulated side by side, and a controller fitted to them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.data import Readings
from fasteeinfer.core.designs import schedule, settling
from fasteeinfer.core.environment import NO_POLICY, OPEN, Actions, Draw, States, blank_paths, by_row
from fasteeinfer.core.estimators import Controller, Tracker
from fasteeinfer.core.model import Model
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import require_memory


class Episodes(NamedTuple):
    """Each array is [trajectory, step, ...], with the trajectories in the order of their models."""

    values: Floats  # the readings before each action; the first are blank, as in `simulate`
    scores: Floats  # [..., action]: what the judge, or else the chooser, made of each action
    rewards: Floats
    states: list[States]  # for each model


class EpisodeRunner:
    """The same models and starts, whoever chooses."""

    def __init__(
        self,
        problem: Model,
        draws: Sequence[Draw],
        count: int,
        steps: int,
        goal: int,
        condition: str | None,
        seed: int,
    ) -> None:
        """About `count` trajectories. Each draw has at least two, so that its value can be told from luck."""
        require_memory(64.0 * count * steps * len(problem.components), f"Simulating {count * steps:,} steps")
        self.problem, self.steps, self.goal, self._draws, self._seed = problem, steps, goal, draws, seed
        self.environments = [draw.environment(condition) for draw in draws]
        self.weights = np.array([draw.weight for draw in draws])
        self.sizes = np.maximum(2, (count * self.weights).round().astype(int))
        self.count = int(self.sizes.sum())
        self._schedule, self._settling = schedule(problem, condition, steps), settling(problem, condition)

    def _start(self) -> tuple[list[States], Generator]:
        rng, models = np.random.default_rng(self._seed), zip(self.environments, self.sizes, strict=True)
        firsts = (environment.settled(size, self._settling, rng) for environment, size in models)
        return [blank_paths(first, self.steps + 1) for first in firsts], rng

    def _by_model(self, actions: Actions) -> list[Actions]:
        return np.split(actions, self.sizes.cumsum()[:-1])

    def _rewards(self, paths: list[States], actions: Actions) -> Floats:
        rewards = []
        for draw, environment, *own in zip(
            self._draws, self.environments, paths, self._by_model(actions), strict=True
        ):
            expert = self.problem.expert_of(draw.settings.tolist())
            assert expert is not None
            rewards.append(environment.rewards(expert.goals[self.goal], *own))
        return np.concatenate(rewards)

    def follow(self, plan: Actions) -> Floats:
        """The rewards under actions [trajectory or 1, step] that are settled in advance."""
        (paths, rng), actions = self._start(), np.empty((self.count, self.steps), np.int32)
        actions[:] = np.where(self._schedule == OPEN, plan, self._schedule)
        for environment, path, taken in zip(self.environments, paths, self._by_model(actions), strict=True):
            environment.walk(path, taken, NO_POLICY, rng)
        return self._rewards(paths, actions)

    def run(self, choose: Tracker, judge: Tracker | None = None) -> Episodes:
        """Each action is the first that `choose` scores highest, unless the condition schedules one."""
        problem, (paths, rng), shape = self.problem, self._start(), (self.count, self.steps)
        values, depth = np.full((shape[0], self.steps + 1, len(problem.components)), np.nan), None
        actions, scores = np.empty(shape, np.int32), np.empty((*shape, len(problem.action_names)))
        unmeasured = np.isin(problem.components, problem.data_settings.unmeasured)
        models = list(zip(self.environments, paths, self._by_model(actions), strict=True))
        for step, scheduled in enumerate(self._schedule):
            known = actions[:, step - 1] if step else None, Readings(values[:, step], depth)
            own = choose(*known)
            scores[:, step] = own if judge is None else judge(*known)
            actions[:, step] = own.argmax(1) if scheduled == OPEN else scheduled
            measured = []
            for environment, path, taken in models:
                environment.walk(path[:, step : step + 2], taken[:, step : step + 1], NO_POLICY, rng)
                measured.append(environment.measure_after(taken[:, step], path[:, step + 1], rng))
            values[:, step + 1] = np.where(
                unmeasured, np.nan, np.concatenate([each.values for each in measured])
            )
            if depths := [each.depth for each in measured if each.depth is not None]:
                depth = np.concatenate(depths)
        return Episodes(values[:, :-1], scores, self._rewards(paths, actions), paths)


MEMORY = 0.6  # of a running mean of the readings
PENALTY = 1.0
RANDOM_SHARES = 1.0, 0.1  # of the actions, in each round of fitting


class RegressionController(Controller):
    """A ridge regression of the look-ahead Q, in simulations from the posterior, on what could be seen."""

    def __init__(self, trials: EpisodeRunner, rng: Generator) -> None:
        self._problem, actions = trials.problem, len(trials.problem.action_names)
        size = 3 * len(self._problem.components) + actions + 1
        squares, products = PENALTY * np.eye(size), np.zeros((size, actions))
        self._weights: Floats = np.zeros_like(products)
        self._usual: tuple[Floats, Floats] | None = None
        if trials.problem.description.has_levels:
            seen = self._transformed(
                by_row(trials.run(lambda *_: rng.random((trials.count, actions))).values)
            )
            self._usual = (
                np.ma.masked_invalid(seen).mean(0).filled(0),
                np.ma.masked_invalid(seen).std(0).filled(0) + 1e-12,
            )
        for share in RANDOM_SHARES:
            features, values = self._examples(trials, share, rng)
            squares += features.T @ features
            products += features.T @ (values - values.mean(1, keepdims=True))
            self._weights = np.asarray(np.linalg.solve(squares, products), float)

    def _examples(self, trials: EpisodeRunner, random_share: float, rng: Generator) -> tuple[Floats, Floats]:
        """Features and Q, each [case, ...], under the fit so far."""
        see, seen = self._features(trials.count), []

        def choose(actions: Actions | None, readings: Readings) -> Floats:
            seen.append(see(actions, readings))
            scores = seen[-1] @ self._weights
            return np.where(rng.random((len(scores), 1)) < random_share, rng.random(scores.shape), scores)

        pairs = zip(trials.environments, trials.run(choose).states, strict=True)
        values = [
            environment.action_values(by_row(path[:, :-1]))[trials.goal].T for environment, path in pairs
        ]
        return by_row(np.stack(seen, 1)), np.concatenate(values)

    def _transformed(self, values: Floats) -> Floats:
        return np.log(np.maximum(values, 1e-12)) if self._problem.description.log_scale else values

    def _heights(self, readings: Readings) -> Floats:
        """From -1 to 1. A graded level is high or low beside those that were simulated."""
        if self._usual is None:
            return np.tanh(self._problem.log_odds(readings) / 2)
        mean, sd = self._usual
        return np.tanh((self._transformed(readings.values) - mean) / sd)

    def _features(self, count: int) -> Callable[[Actions | None, Readings], Floats]:
        """The latest readings from -1 to 1, those before them, their running mean, and the last action."""
        recent, actions = np.zeros((3, count, len(self._problem.components))), len(self._problem.action_names)

        def see(last: Actions | None, readings: Readings) -> Floats:
            levels = np.nan_to_num(self._heights(readings))
            recent[:] = levels, recent[0], MEMORY * recent[2] + (1 - MEMORY) * levels
            taken = np.eye(actions + 1)[np.full(count, actions) if last is None else last]
            return np.hstack([*recent, taken])

        return see

    def start(self, count: int) -> Tracker:
        see = self._features(count)
        return lambda actions, readings: see(actions, readings) @ self._weights
