"""The exact engine's likelihood: it solves each candidate's decision problem, and filters the data."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fasteeinfer.core.conditions import Holds
from fasteeinfer.core.expert import tie
from fasteeinfer.core.job import Job
from fasteeinfer.core.posterior import Rows
from fasteeinfer.core.protocols import Candidates, Engine
from fasteeinfer.core.scores import Scores
from fasteeinfer.engines.exact.beliefs import Beliefs
from fasteeinfer.engines.exact.cache import BEST_ACTIONS, FULL_PRECISION, Batch, ModelCache
from fasteeinfer.engines.exact.compiler import CompiledBatch
from fasteeinfer.engines.exact.filtering import filter_series
from fasteeinfer.engines.exact.planning import POLICIES, solve_batch
from fasteeinfer.engines.exact.run_lanes import RunLanes
from fasteeinfer.engines.exact.series import Series
from fasteeinfer.inference.accounts import FilterRun
from fasteeinfer.inference.mixture import MixtureLikelihood
from fasteeinfer.inference.screening import Screen
from fasteeinfer.kernels.filter import CONVENTIONAL, EXACT, OBSERVER, OWN, PAPER, RUN, Experts
from fasteeinfer.kernels.memory import allocate
from fasteeinfer.kernels.vector_math import WIDTH
from fasteeinfer.utils.logspace import Floats
from fasteeinfer.utils.progress import Tick, part_of, silent
from fasteeinfer.utils.resources import require_memory

AVERAGED_Q = 1e-10  # the accuracy that an observer's ties need: far inside their tolerance
ROUGH_Q = 1e-5  # and that which serves their rough scores
BUILDING, SOLVING = 100, 200  # a candidate's dynamics and its policy cost as much as filtering this many rows
# Up to so few candidates may each get a block, with their runs in its lanes. Such a block lumps more states,
# so costs this share of another; and setting a block up costs as much as filtering so many rows.
FEW, ALONE, SETTING_UP = 64, 0.7, 90
SAMPLED_ROWS = 800  # on which screening first tries the experts, if the data are much longer
MODES = {"conventional": CONVENTIONAL, "exact": EXACT, "paper": PAPER, "observer": OBSERVER}
_NO_BELIEFS = np.zeros((0, 0, 0)), np.zeros(0, np.int32)


class Scorer(MixtureLikelihood):
    """A *regime* is what some trajectories' design holds, which the expert plans around."""

    def __init__(
        self, engine: Engine, cache: ModelCache, job: Job, stages: NDArray[np.integer] | None = None
    ) -> None:
        self.engine, self.cache, self.threads = engine, cache, cache.threads
        self._regimes, self._averaged_q = _by_regime(job), AVERAGED_Q
        self.beliefs: Beliefs | None = None
        if (believed := job.believed) is not None:
            key = "beliefs", believed.settings.tobytes(), tuple(self._regimes)
            self.beliefs = cache.remember(key, lambda: Beliefs.of(cache, believed, list(self._regimes)))
        super().__init__(job, () if self.beliefs is None else self.beliefs.log_prior.tolist(), stages)
        self.batch_size = max(WIDTH, min(cache.compiler.batch_size, self.batch_size // WIDTH * WIDTH))
        self.accuracy = self._accuracy(run for group in self.groups for run in group.experts)

    def _accuracy(self, runs: Iterable[FilterRun]) -> float | None:
        """Of the candidates' own Q, for these runs; None if they need none."""
        modes = {run.mode for run in runs if run.belief is None} - {"conventional"}
        if self.expert is None or not modes:
            return None
        if self.expert.policy != "epsilon-greedy":
            return FULL_PRECISION
        return self._averaged_q if "observer" in modes else BEST_ACTIONS

    @cached_property
    def series(self) -> dict[Holds, list[tuple[int, Series]]]:
        """Each regime's steps, by group."""
        found: dict[Holds, list[tuple[int, Series]]] = {holds: [] for holds in self._regimes}
        for holds, trajectories in self._regimes.items():
            for number, group in enumerate(self.groups):
                own = trajectories
                if len(self.groups) > 1:
                    own = trajectories[np.isin(self._owner[trajectories], group.members)]
                if len(own):
                    found[holds].append(
                        (number, Series.of(self.data, own, self._slot_of, math.prod(self.shape)))
                    )
        return found

    def run_table(self, runs: Sequence[FilterRun]) -> NDArray[np.void]:
        """As the kernels have them."""
        count = 0 if self.beliefs is None else len(self.beliefs.log_prior)
        rows = [
            (MODES[mode], goal, OWN if belief is None else goal * count + belief, confidence, 0.0, 0)
            for mode, goal, belief, confidence in runs
        ]
        return np.array(rows, RUN)

    def prepared(
        self,
        batch: Batch,
        holds: Holds,
        tick: Tick = silent,
        runs: Sequence[Sequence[FilterRun]] | None = None,
    ) -> tuple[CompiledBatch, list[Experts]]:
        """A batch, compiled, and these sets of runs on it: by default, each group's."""
        apart, accuracy = None if self.beliefs is None else self.beliefs.labels[holds], self.accuracy
        if runs is not None:
            accuracy = self._accuracy(run for some in runs for run in some)
            apart = None if all(run.belief is None for some in runs for run in some) else apart
        compiled, q = self.cache.solved(batch, holds, accuracy, apart, tick=tick)
        believed = (
            _NO_BELIEFS
            if self.beliefs is None or apart is None
            else (self.beliefs.q[holds], apart[compiled.examples])
        )
        policy = POLICIES[self.expert.policy] if self.expert else 0
        ties = np.array([tie(goal) for goal in self.expert.goals] if self.expert else [0.0])
        tables = map(self.run_table, [group.runs for group in self.groups] if runs is None else runs)
        return compiled, [
            self._at_confidences(compiled, Experts(table, policy, ties, q, *believed)) for table in tables
        ]

    def _at_confidences(self, compiled: CompiledBatch, experts: Experts) -> Experts:
        """A logit expert needs Q at each run's confidence. Runs' goals then count through them all."""
        runs, expert = experts.runs, self.expert
        if compiled.confidence is not None:
            runs["confidence"] = compiled.confidence
            return experts
        if expert is None or expert.policy != "logit" or not experts.q.size:
            return experts
        planning = (runs["mode"] != CONVENTIONAL) & (runs["belief"] == OWN)
        confidences, position = np.unique(runs["confidence"][planning], return_inverse=True)
        if set(confidences.tolist()) <= {expert.confidence}:
            return experts
        require_memory(len(confidences) * experts.q.nbytes, "A logit expert's Q at each confidence")
        q = allocate(len(confidences), *experts.q.shape)
        for own, confidence in zip(q, confidences.tolist(), strict=True):
            own[:] = solve_batch(compiled, expert, FULL_PRECISION, self.threads, confidence=confidence)
        runs["goal"][planning] += position * len(expert.goals)
        return experts._replace(q=q.reshape(-1, q.shape[2]), ties=np.tile(experts.ties, len(q)))

    def score_batch(
        self, candidates: Candidates, tick: Tick, weigh: Callable[[Floats], Floats] | None
    ) -> Scores:
        if self.job.screened and self.shape[1] == 1 and np.ndim(candidates) == 1:
            screen = Screen(self, np.asarray(candidates, np.int64), tick)
            if screen.possible:
                return screen.scores(weigh)
        return super().score_batch(candidates, tick, weigh)

    def roughly(self) -> "Scorer":
        twin = copy(self)
        twin._averaged_q = ROUGH_Q
        return twin

    def sampled(self) -> "Scorer | None":
        if len(self.data) < 3 * SAMPLED_ROWS or len(self.names) > 1:
            return None
        job = replace(
            self.job, problem=self.problem.with_any_start(), data=self.data.stretches(SAMPLED_ROWS)[0]
        )
        return Scorer(self.engine, ModelCache(job.problem, self.threads), job)

    def filter(
        self, candidates: Candidates, tick: Tick, runs: Sequence[Sequence[FilterRun]] | None = None
    ) -> list[Floats]:
        runs, count = [group.runs for group in self.groups] if runs is None else runs, len(candidates)
        if (
            count <= FEW
            and self.cache.compiler.lanes_are_alike
            and self.expert
            and self.expert.policy != "logit"
        ):
            packed, setting_up = [RunLanes.of(some) for some in runs], SETTING_UP / len(self.data)
            alone = (
                count * (sum(len(lanes.runs) for lanes in packed) + setting_up) * (1 if count == 1 else ALONE)
            )
            if alone < -(-count // WIDTH) * (sum(map(len, runs)) + setting_up):
                found = self._filter(
                    np.repeat(candidates, WIDTH, 0), tick, [lanes.runs for lanes in packed], packed
                )
                return [lanes.unpacked(terms) for lanes, terms in zip(packed, found, strict=True)]
        return self._filter(candidates, tick, runs)

    def _filter(
        self,
        candidates: Candidates,
        tick: Tick,
        runs: Sequence[Sequence[FilterRun]],
        packed: Sequence[RunLanes] = (),
    ) -> list[Floats]:
        count = len(candidates)
        terms = [np.zeros((len(some), math.prod(self.shape), 2, count)) for some in runs]
        for batch in self.cache.batches(candidates) if any(runs) else ():
            rows = slice(None) if len(batch.rows) == count else batch.rows
            share = part_of(tick, batch.rows[0] / len(batch.rows), count / len(batch.rows))
            for index, (holds, parts) in enumerate(self.series.items()):
                solving, filtering = (
                    part_of(share, 2 * index + half, 2 * len(self.series)) for half in (0, 1)
                )
                compiled, experts = self.prepared(batch, holds, solving, runs)
                for group, series in (part for part in parts if runs[part[0]]):
                    if packed:
                        packed[group].write(experts[group].runs)
                    terms[group][..., rows] += filter_series(
                        compiled, experts[group], series, self.threads, filtering
                    )
        return terms

    def cost(self) -> float:
        """Among candidates unlike it."""
        per_row, rows = 1.5e-9 * self.cache.compiler.step_cost, len(self.data)
        if self.expert is None or self.method.likelihood == "conventional":
            return per_row * (rows + BUILDING) + 3e-6
        runs = (5 if self.method.likelihood == "robust" else 2) * (
            20 if self.expert.confidence is None else 1
        )
        return per_row * (runs * rows + BUILDING + SOLVING) + 3e-6

    def believed_values(self, log_weights: Floats) -> Rows:
        return [] if self.beliefs is None else self.beliefs.believed_values(self.problem, log_weights)


def _by_regime(job: Job) -> dict[Holds, NDArray[np.intp]]:
    if job.data.conditions is None or job.method.likelihood == "conventional":
        return {(): np.arange(len(job.data.trajectories))}
    regimes: dict[Holds, list[int]] = {}
    for index, condition in enumerate(job.data.conditions):
        regimes.setdefault(job.problem.holds(condition), []).append(index)
    return {holds: np.array(indices) for holds, indices in regimes.items()}
