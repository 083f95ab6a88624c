"""Expected action values given the readings, where no filter over all the hidden states is affordable."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import Actions, by_row
from fasteeinfer.core.estimators import Controller, Tracker
from fasteeinfer.simulation.episodes import EpisodeRunner
from fasteeinfer.utils.logspace import Floats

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
