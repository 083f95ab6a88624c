"""Simulated experts who solve their decision problem exactly."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import Policy
from fasteeinfer.core.estimators import Planner
from fasteeinfer.core.expert import log_policy
from fasteeinfer.core.space import Settings
from fasteeinfer.engines.exact.cache import ModelCache, q_accuracy
from fasteeinfer.engines.exact.compiler import CompiledBatch
from fasteeinfer.engines.exact.filtering import ACTIONS_AS_GIVEN, Filters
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
    ) -> CompiledBatch:
        cache = self._cache
        (batch,) = cache.batches(np.array([settings], np.int32))
        compiled = cache.built(batch, cache.problem.holds(condition), index=not averaged)
        compiled.q = cache.solve(compiled, q_accuracy(cache.expert, averaged), self._tick, confidence)
        return compiled

    def _plan(
        self, settings: Sequence[int], condition: str | None, goal: int, confidence: float, averaged: bool
    ) -> tuple[CompiledBatch, Floats, Callable[[Floats], Floats]]:
        """The model, its Q[action, state], and what turns a Q into the actions' chances."""
        expert = self._cache.expert
        is_logit = expert.policy == "logit"  # no other's Q depends on the confidence
        compiled = self._solved(tuple(settings), condition, averaged, confidence if is_logit else None)

        def chances(values: Floats) -> Floats:
            return np.exp(log_policy(values, expert.policy, expert.goals[goal], confidence))

        return compiled, compiled.block_of(compiled.q, 0)[goal, ..., 0], chances

    def policy(self, settings: Sequence[int], condition: str | None, goal: int, confidence: float) -> Policy:
        compiled, q, chances = self._plan(settings, condition, goal, confidence, averaged=False)
        assert compiled.state_of is not None
        return Policy(compiled.state_of[0], np.ascontiguousarray(chances(q).cumsum(0).T))

    def observer(
        self, settings: Sequence[int], condition: str | None, goal: int, confidence: float
    ) -> Callable[[int | None, Readings], Floats]:
        compiled, q, chances = self._plan(settings, condition, goal, confidence, averaged=True)
        filters = Filters(compiled, ACTIONS_AS_GIVEN, [condition])
        step = np.zeros((1, STEP), np.int32)
        weights = compiled.by_state(filters.tracks.beliefs)[0, :, 0]
        gaps = q - q[0]

        def after(action: int | None, readings: Readings) -> Floats:
            step[0, ACTION] = len(gaps) if action is None else action
            filters.advance(step, compiled.evidence(readings, logs=False))
            return chances(np.einsum("as,s->a", gaps, weights) / weights.sum())

        return after
