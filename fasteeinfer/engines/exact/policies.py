"""Acting on Q: simulated experts who solve their problem exactly, and a posterior's controller."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import repeat

import numpy as np
from numpy.random import Generator

from fasteeinfer.core import (
    Actions,
    Controller,
    Planner,
    Policy,
    Posterior,
    Readings,
    Settings,
    Tracker,
    log_policy,
)
from fasteeinfer.core.immutable import immutable
from fasteeinfer.engines.shared.series import Evidence
from fasteeinfer.inference.resampling import NEGLIGIBLE
from fasteeinfer.kernels.filter import ACTION, STEP, Tracks
from fasteeinfer.kernels.lanes import WIDTH, allocate, numbers
from fasteeinfer.utils import Floats, Ints, Tick, log, require_memory, shares, silent

from .cache import AVERAGED_Q, ModelCache, q_accuracy
from .compiler import CompiledBatch
from .filtering import ACTIONS_AS_GIVEN, Filters
from .model_average import MOST_MODELS, sampled_models

KEPT_STATES = 1 << 20  # over all the solved models that are kept


class ExactPlanner(Planner):
    def __init__(self, cache: ModelCache, tick: Tick = silent) -> None:
        self._cache = cache
        self._tick = tick
        self._solved = lru_cache(max(1, min(KEPT_STATES // cache.problem.n_states, 1024)))(self._solve)

    def action_values(self, settings: Settings, condition: str | None = None) -> Floats:
        return self._cache.q_tables(settings, self._cache.problem.holds(condition))

    def _solve(
        self, settings: Ints, condition: str | None, averaged: bool, confidence: float | None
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


# Q averaged over a posterior's models and their filtered states, for many trajectories at once.

MOST_STATES = 1 << 14  # of a network that is worth filtering in every simulated trajectory
TRACKED = 1 << 16  # models x hidden states


def exact_controller(
    posterior: Posterior, goal: int, condition: str | None, rng: Generator
) -> Controller | None:
    problem = posterior.problem
    if problem.by_component and problem.n_states > MOST_STATES:
        return None
    most = int(np.clip(TRACKED // problem.n_states, WIDTH, MOST_MODELS))
    batches = []
    log_weights = []
    for job, settings, weights in sampled_models(posterior, most, rng):
        cache = ModelCache(job.problem, posterior.threads)
        likely = weights > NEGLIGIBLE
        for batch in cache.batches(settings[likely]):
            compiled = cache.built(batch, problem.holds(condition))
            compiled.q = cache.solve(compiled, AVERAGED_Q)
            batches.append(compiled)
            log_weights.append(log(weights[likely][batch.rows]))
    return _ExactController(batches, np.concatenate(log_weights), goal, condition)


@immutable
class _ExactController(Controller):
    """The models' weights follow the new readings, so it goes on learning as it treats."""

    batches: list[CompiledBatch]
    log_weights: Floats
    goal: int
    condition: str | None

    def start(self, count: int) -> Tracker:
        filters = [_ManyFilters(batch, self.goal, self.condition, count) for batch in self.batches]

        def track(actions: Actions | None, readings: Readings) -> Floats:
            scores, values = zip(*(each.advance(actions, readings) for each in filters), strict=True)
            floored = np.maximum(np.hstack(scores), -1e6)  # in case no model is possible
            return np.einsum("tm,tma->ta", shares(floored + self.log_weights, 1)[0], np.hstack(values))

        return track


class _ManyFilters:
    """One batch of models' filters, for each of some trajectories."""

    def __init__(self, compiled: CompiledBatch, goal: int, condition: str | None, count: int) -> None:
        self._compiled = compiled
        self._filters = Filters(compiled, ACTIONS_AS_GIVEN, [condition])
        first = self._filters.tracks
        require_memory(2.0 * count * first.beliefs.nbytes, f"Filtering {count:,} trajectories at once")
        self._beliefs = allocate(count, *first.beliefs.shape)
        self._scores = allocate(count, *first.scores.shape)
        carried = allocate(count, *first.carried.shape)
        self._tracks = list(map(Tracks, self._beliefs, carried, repeat(first.status), self._scores))
        self._removed = np.zeros(1)
        blocks = (
            compiled.block_of(compiled.q, block)[goal] for block in range(len(compiled.dynamics.blocks))
        )
        # [block][lane, state, action], with a last column that sums the weights of the states
        self._q = [np.concatenate([block, np.ones((1, *block.shape[1:]))]).T.copy() for block in blocks]

    def advance(self, actions: Actions | None, readings: Readings) -> tuple[Floats, Floats]:
        """The log-likelihood so far [trajectory, model], and Q [trajectory, model, action]."""
        compiled = self._compiled
        table = np.zeros((len(self._tracks), 1, STEP), np.int32)
        table[:, 0, ACTION] = compiled.dynamics.actions if actions is None else actions
        evidence = compiled.evidence(readings, logs=False)
        updates = np.ascontiguousarray(evidence.table.swapaxes(0, 1))[:, :, None]
        unscaled = np.zeros((1, 1))
        for step, update, tracks in zip(table, updates, self._tracks, strict=True):
            self._filters.tracks = tracks
            self._filters.advance(step, Evidence(update, evidence.by_lane, unscaled, *evidence[3:]))
        self._removed = self._removed + evidence.removed
        beliefs = compiled.by_state(self._beliefs)[:, 0].transpose(2, 0, 1)  # [lane, trajectory, state]
        sums = np.array(
            [beliefs[..., compiled.states_of(block)].copy() @ q for block, q in enumerate(self._q)]
        )
        means = sums[..., :-1] / np.maximum(sums[..., -1:], 1e-300)
        scores = compiled.by_candidate(numbers(self._scores)[:, 0, 0, 0]) + self._removed
        return scores, compiled.by_candidate(means.transpose(2, 3, 0, 1)).swapaxes(1, 2)
