"""Q averaged over a posterior's models and their filtered states, for many trajectories at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from fasteeinfer.core.data import Readings
from fasteeinfer.core.environment import Actions
from fasteeinfer.core.estimators import Controller, Tracker
from fasteeinfer.core.posterior import Posterior
from fasteeinfer.engines.exact.cache import ModelCache, Solved, block_of
from fasteeinfer.engines.exact.filtering import Filters, actions_as_given
from fasteeinfer.engines.exact.model_average import sampled_models
from fasteeinfer.engines.exact.scorer import AVERAGED_Q
from fasteeinfer.inference.resampling import NEGLIGIBLE
from fasteeinfer.kernels.filter import (
    ACTION,
    STEP,
    Steps,
    Tracks,
    filter_steps,
)
from fasteeinfer.kernels.lanes import allocate, numbers
from fasteeinfer.utils.logspace import Floats, log, shares
from fasteeinfer.utils.resources import require_memory

MOST_STATES = 1 << 14  # of a network that is worth filtering in every simulated trajectory
# The least and the most; and models x hidden states.
MODELS = (8, 256)
TRACKED = 1 << 16


def exact_controller(
    result: Posterior, goal: int, condition: str | None, rng: Generator
) -> Controller | None:
    problem = result.problem
    if problem.by_component and problem.n_states > MOST_STATES:
        return None
    most = int(np.clip(TRACKED // problem.n_states, *MODELS))
    batches = []
    log_weights = []
    for job, settings, weights in sampled_models(result, most, rng):
        cache = ModelCache(job.problem, result.threads)
        likely = weights > NEGLIGIBLE
        for batch in cache.batches(settings[likely]):
            solved = cache.solved(batch, problem.holds(condition), AVERAGED_Q)
            batches.append(_SolvedBatch(solved, goal, condition))
            log_weights.append(log(weights[likely][batch.rows]))
    return _ExactController(batches, np.concatenate(log_weights))


@dataclass(frozen=True, eq=False)
class _ExactController(Controller):
    """The models' weights follow the new readings, so it goes on learning as it treats."""

    batches: list["_SolvedBatch"]
    log_weights: Floats

    def start(self, count: int) -> Tracker:
        filters = [_ManyFilters(batch, count) for batch in self.batches]

        def track(actions: Actions | None, readings: Readings) -> Floats:
            scores, values = (
                np.hstack(part)
                for part in zip(*(each.advance(actions, readings) for each in filters), strict=True)
            )
            weights = shares(np.maximum(scores, -1e6) + self.log_weights, 1)[0]  # even if none is possible
            return np.asarray(np.einsum("tm,tma->ta", weights, values))

        return track


class _SolvedBatch:
    def __init__(self, solved: Solved, goal: int, condition: str | None) -> None:
        self.compiled, q = solved
        self.experts = actions_as_given(q)
        self.filters = Filters(self.compiled, self.experts, [condition], 1, 1)
        self.moves = self.compiled.moves([condition])
        blocks = (
            block_of(self.compiled, q, block)[goal] for block in range(len(self.compiled.dynamics.blocks))
        )
        # [block][lane, state, action], with a last column that sums the weights of the states
        self.q = [np.concatenate([block, np.ones((1, *block.shape[1:]))]).T.copy() for block in blocks]


class _ManyFilters:
    """One batch of models' filters, for each of some trajectories."""

    def __init__(self, batch: _SolvedBatch, count: int) -> None:
        self._batch = batch
        first = batch.filters.tracks
        require_memory(2.0 * count * first.beliefs.nbytes, f"Filtering {count:,} trajectories at once")
        self._beliefs = allocate(count, *first.beliefs.shape)
        self._scores = allocate(count, *first.scores.shape)
        rest = allocate(count, *first.carried.shape), np.zeros((count, *first.status.shape), np.uint8)
        self._tracks = [Tracks(*own) for own in zip(self._beliefs, *rest, self._scores, strict=True)]
        self._scratch = batch.compiled.scratch(1)
        self._removed = np.zeros((count, 1))
        self._call: Any = None

    def advance(self, actions: Actions | None, readings: Readings) -> tuple[Floats, Floats]:
        """The log-likelihood so far [trajectory, model], and Q [trajectory, model, action]."""
        batch = self._batch
        compiled = self._batch.compiled
        table = np.zeros((len(self._tracks), 1, STEP), np.int32)
        table[:, 0, ACTION] = compiled.dynamics.actions if actions is None else actions
        evidence = compiled.evidence(readings, False)
        bounds = evidence.by_lane, evidence.least + batch.moves.least, batch.moves.mixing, evidence.by_action
        updates = np.ascontiguousarray(evidence.table.swapaxes(0, 1))[:, :, None]
        for step, update, tracks in zip(table, updates, self._tracks, strict=True):
            steps = Steps(step, batch.moves.table, update, *bounds)
            arrays = compiled.dynamics, self._scratch, batch.experts, steps, tracks
            if self._call is None:
                filter_steps(compiled.dynamics.version("plain"), 1, *arrays)
                self._call = filter_steps.serial(compiled.dynamics.version("plain"))
            else:
                self._call(arrays)
        self._removed = self._removed + evidence.removed
        blocks = np.split(
            compiled.by_state(self._beliefs)[:, 0], compiled.dynamics.blocks["first_state"][1:], 1
        )
        sums = np.array(
            [np.ascontiguousarray(b.transpose(2, 0, 1)) @ q for b, q in zip(blocks, batch.q, strict=True)]
        )
        values = compiled.by_candidate(
            (sums[..., :-1] / np.maximum(sums[..., -1:], 1e-300)).transpose(2, 3, 0, 1)
        )
        scores = compiled.by_candidate(numbers(self._scores)[:, 0, 0, 0]) + self._removed
        return scores, values.swapaxes(1, 2)
