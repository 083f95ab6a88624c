"""Trajectories of models drawn from a posterior, simulated side by side, and a controller fitted to them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.data import Readings
from fasteeinfer.core.designs import schedule, settling, unmeasured, usual_gap
from fasteeinfer.core.environment import NO_POLICY, OPEN, Actions, States, blank_paths, by_row
from fasteeinfer.core.estimators import Controller, Tracker
from fasteeinfer.core.model import Model
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.resources import require_memory

TRUTHS = 32  # models that are simulated
MEMORY = 0.6  # of a running mean of the readings
RANDOM_SHARES = 1.0, 0.1  # of the actions, in each round of fitting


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
        result: Posterior,
        count: int,
        steps: int,
        goal: int,
        condition: str | None,
        allowed: np.ndarray,
        rng: Generator,
    ) -> None:
        """About `count` trajectories. Each draw has at least two, so that its value can be told from luck."""
        self.problem = problem = result.problem
        require_memory(64.0 * count * steps * len(problem.components), f"Simulating {count * steps:,} steps")
        draws = result.engine.draws(result, TRUTHS, rng)
        self.steps = steps
        self.goal = goal
        self.environments = [draw.environment(condition) for draw in draws]
        self.weights = np.array([draw.weight for draw in draws])
        self._sizes = np.maximum(2, (count * self.weights).round().astype(int))
        self.count = int(self._sizes.sum())
        self._experts: Any = [problem.expert_of(draw.settings.tolist()) for draw in draws]
        self._allowed = allowed
        self._schedule = schedule(problem, condition, steps, gap=usual_gap(result.data))
        self._settling = settling(problem, condition)
        self._seed = rng.integers(2**63)

    def by_model(self, by_trajectory: np.ndarray) -> list[np.ndarray]:
        return np.split(by_trajectory, self._sizes.cumsum()[:-1])

    def run(self, choose: Tracker, judge: Tracker | None = None, plan: Actions | None = None) -> Episodes:
        """Each action is the condition's, or else that of the `plan` [trajectory, step], or else the allowed
        one that `choose` scores highest."""
        problem = self.problem
        actions = np.empty((self.count, self.steps), np.int32)
        scores = np.empty((*actions.shape, len(problem.action_names)))
        values = np.full((self.count, self.steps + 1, len(problem.components)), np.nan)
        depth = None
        rng = np.random.default_rng(self._seed)
        models = [
            (model, blank_paths(model.settled(len(own), self._settling, rng), self.steps + 1), own)
            for model, own in zip(self.environments, self.by_model(actions), strict=True)
        ]
        for step, scheduled in enumerate(self._schedule):
            known = actions[:, step - 1] if step else None, Readings(values[:, step], depth)
            own = choose(*known)
            scores[:, step] = own if judge is None else judge(*known)
            best = np.where(self._allowed, own, -np.inf).argmax(1) if plan is None else plan[:, step]
            actions[:, step] = best if scheduled == OPEN else scheduled
            measured = []
            for model, path, taken in models:
                model.walk(path[:, step : step + 2], taken[:, step : step + 1], NO_POLICY, rng)
                measured.append(model.measure_after(taken[:, step], path[:, step + 1], rng))
            values[:, step + 1], depth, *_ = joined(problem, measured)
        worst = scores.min(2, keepdims=True)
        scores = np.where(self._allowed, scores, worst - np.ptp(scores[..., self._allowed]) - 1)
        pairs = zip(models, self._experts, strict=True)
        rewards = np.concatenate(
            [model.rewards(expert.goals[self.goal], path, taken) for (model, path, taken), expert in pairs]
        )
        return Episodes(values[:, :-1], scores, rewards, [path for _, path, _ in models])


def joined(problem: Model, parts: Sequence[Readings]) -> Readings:
    """End to end, and blank where the problem measures nothing."""
    values = np.concatenate([part.values for part in parts])
    values[:, unmeasured(problem)] = np.nan
    return Readings(values, None if parts[0].depth is None else np.full(len(values), parts[0].depth[0]))


class RegressionController(Controller):
    """A ridge regression of the look-ahead Q, in simulations from the posterior, on what could be seen."""

    def __init__(self, trials: EpisodeRunner, rng: Generator) -> None:
        self._problem = trials.problem
        actions = len(trials.problem.action_names)
        squares = np.eye(3 * len(self._problem.components) + actions + 1)  # the ridge's penalty
        products = np.zeros((len(squares), actions))
        self._weights: np.ndarray = np.zeros_like(products)
        if trials.problem.description.has_levels:
            values = by_row(trials.run(lambda *_: rng.random((trials.count, actions))).values)
            seen = np.ma.masked_invalid(self._transformed(values))
            self._mean = seen.mean(0).filled(0)
            self._sd = seen.std(0).filled(0) + 1e-12
        for share in RANDOM_SHARES:
            features, values = self._examples(trials, share, rng)
            squares += features.T @ features
            products += features.T @ (values - values.mean(1, keepdims=True))
            self._weights = np.linalg.solve(squares, products)

    def _examples(self, trials: EpisodeRunner, random_share: float, rng: Generator) -> tuple[Floats, Floats]:
        """Features and Q, each [case, ...], under the fit so far."""
        see = self._features(trials.count)
        seen = []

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
        if self._problem.description.has_levels:
            return np.tanh((self._transformed(readings.values) - self._mean) / self._sd)
        return np.tanh(self._problem.log_odds(readings) / 2)

    def _features(self, count: int) -> Tracker:
        """The latest readings from -1 to 1, those before them, their running mean, and the last action."""
        recent = np.zeros((3, count, len(self._problem.components)))
        actions = len(self._problem.action_names)

        def see(last: Actions | None, readings: Readings) -> Floats:
            levels = np.nan_to_num(self._heights(readings))
            recent[:] = levels, recent[0], MEMORY * recent[2] + (1 - MEMORY) * levels
            taken = np.eye(actions + 1)[np.full(count, actions) if last is None else last]
            return np.hstack([*recent, taken])

        return see

    def start(self, count: int) -> Tracker:
        see = self._features(count)
        return lambda actions, readings: see(actions, readings) @ self._weights
