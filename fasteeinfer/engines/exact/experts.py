"""Simulated experts who solve their decision problem exactly."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import Policy
from fasteeinfer.core.estimators import Planner
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.cache import (
    BEST_ACTIONS,
    FULL_PRECISION,
    ModelCache,
    Solved,
    action_probabilities,
    block_of,
)
from fasteeinfer.engines.exact.filtering import Filters, actions_as_given
from fasteeinfer.engines.exact.scorer import AVERAGED_Q
from fasteeinfer.kernels.filter import ACTION, STEP
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, silent

KEPT_STATES = 1 << 20  # over all the solved models that are kept


class ExactPlanner(Planner):
    def __init__(self, cache: ModelCache, tick: Tick = silent) -> None:
        self._cache = cache
        self._tick = tick
        self._solved = lru_cache(max(1, min(KEPT_STATES // cache.problem.n_states, 1024)))(self._solve)

    def action_values(self, settings: Settings, condition: str | None = None) -> Floats:
        return self._cache.q_tables(settings, self._cache.problem.holds(condition))

    def _solve(
        self, settings: tuple[int, ...], condition: str | None, averaged: bool, confidence: float | None
    ) -> Solved:
        greedy = self._cache.expert.policy == "epsilon-greedy"
        accuracy = FULL_PRECISION if not greedy else AVERAGED_Q if averaged else BEST_ACTIONS
        batch = next(self._cache.batches(np.array([settings], np.int32)))
        holds = self._cache.problem.holds(condition)
        return self._cache.solved(
            batch, holds, accuracy, index=not averaged, tick=self._tick, confidence=confidence
        )

    def _plan(
        self, settings: Sequence[int], condition: str | None, averaged: bool, confidence: float
    ) -> Solved:
        """Only a logit expert's Q depends on the confidence."""
        logit = self._cache.expert.policy == "logit"
        return self._solved(tuple(settings), condition, averaged, confidence if logit else None)

    def policy(self, settings: Sequence[int], condition: str | None, goal: int, confidence: float) -> Policy:
        (compiled, q) = self._plan(settings, condition, False, confidence)
        expert = self._cache.expert
        assert compiled.state_of is not None
        chances = action_probabilities(
            block_of(compiled, q, 0)[goal, ..., 0], expert, expert.goals[goal], confidence
        )
        return Policy(compiled.state_of[0], np.ascontiguousarray(chances.cumsum(0).T))

    def observer(
        self, settings: Sequence[int], condition: str | None, goal: int, confidence: float
    ) -> Callable[[int | None, Readings], Floats]:
        (compiled, q) = self._plan(settings, condition, True, confidence)
        expert = self._cache.expert
        filters = Filters(compiled, actions_as_given(q), [condition], 1, 1)
        step = np.zeros((1, STEP), np.int32)
        weights = compiled.by_state(filters.tracks.beliefs)[0, :, 0]
        values = block_of(compiled, q, 0)[goal, ..., 0]
        gaps = values - values[0]

        def chances(action: int | None, readings: Readings) -> Floats:
            step[0, ACTION] = len(gaps) if action is None else action
            filters.advance(step, readings)
            mean = np.einsum("as,s->a", gaps, weights) / weights.sum()
            return action_probabilities(mean, expert, expert.goals[goal], confidence)

        return chances
