"""Algorithm 1's online step for a batch of candidates, and its smoother, in calls of bounded length."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import fasteeinfer._evidence as _evidence
from fasteeinfer.core import Readings
from fasteeinfer.engines.shared.series import WORK_PER_THREAD, Evidence, Series
from fasteeinfer.kernels.filter import (
    CARRIED,
    CONVENTIONAL,
    OWN,
    RUN,
    SAFE_EXPONENT,
    SKIPPED,
    SLOT,
    UNDERFLOWED,
    WANTED,
    Experts,
    Steps,
    Tracks,
    filter_steps,
)
from fasteeinfer.kernels.lanes import LANE_BYTES, WIDTH, LaneArray, allocate, numbers
from fasteeinfer.kernels.smoother import BACKWARD, DECODE, PREDICT, SmootherState, pass_steps
from fasteeinfer.utils import SCRATCH, Floats, Int32s, Tick, log, require_memory, silent

from .compiler import NO_Q, WORK_PER_CALL, CompiledBatch

BELIEF_BYTES = 1 << 28  # runs are taken a batch at a time, within this
EVIDENCE_ENTRIES = 1 << 17  # update vectors are made a stretch at a time, within this
HEADROOM = 2.0**940  # see `Steps`
FLOOR = 1e-280  # far more than underflow can take from a state in one step
AGREEMENT = 1e-12  # of scores, relative to the whole
# One conventional run, which follows the hidden state and scores no choice.
_GIVEN = np.array([(CONVENTIONAL, 0, OWN, 0.0)], RUN)
ACTIONS_AS_GIVEN = Experts(_GIVEN, 0, np.zeros(1), NO_Q, np.zeros((0, 0, 0)), np.zeros(0, np.int32))


class Filters:
    """Each run's filter for each candidate of a batch, and its scores so far."""

    def __init__(
        self,
        compiled: CompiledBatch,
        experts: Experts,
        conditions: Sequence[str | None],
        slots: int = 1,
        threads: int = 1,
        arithmetic: str = "plain",
        headroom: float = 1.0,
        floor: float = 0.0,
    ) -> None:
        runs = len(experts.runs)
        blocks = len(compiled.dynamics.blocks)
        states = compiled.vectors
        needed = runs * (states + (2 * slots + CARRIED) * blocks) * LANE_BYTES
        require_memory(needed, f"Filtering {compiled.count:,} candidates")
        self.compiled = compiled
        self.experts = experts
        self.arithmetic = arithmetic
        self.threads = threads
        self.tracks = Tracks(
            allocate(runs, states, arithmetic=arithmetic),
            allocate(runs, blocks, CARRIED, arithmetic=arithmetic),
            np.zeros((runs, blocks), np.uint8),
            allocate(runs, slots, 2, blocks),
        )
        self._logs = arithmetic != "plain"
        self._step_work = compiled.work("step") * runs * (20 if self._logs else 1)
        self._range = (headroom, floor)
        self._dynamics = compiled.dynamics_in(arithmetic)
        self._version = self._dynamics.version(arithmetic)
        self._scratch = compiled.scratch(threads, arithmetic)
        self._moves = compiled.moves(conditions)
        self._move_table = log(self._moves.table) if self._logs else self._moves.table
        self._removed = np.zeros((slots, 1))
        self._serial: Any = None  # for one step after another

    def _arrays(self, table: Int32s, evidence: Evidence) -> tuple[Any, ...]:
        """The kernel's, for these steps. What scaling took from their evidence is put by for `scores`."""
        if evidence.removed.shape[1] > self._removed.shape[1]:
            self._removed = self._removed.repeat(evidence.removed.shape[1], 1)
        _evidence.add_by_slot(self._removed, table[:, SLOT], evidence.removed)
        bounds = evidence.least + self._moves.least, self._moves.mixing, evidence.by_action, *self._range
        steps = Steps(table, self._move_table, evidence.table, evidence.by_lane, *bounds)
        return self._dynamics, self._scratch, self.experts, steps, self.tracks

    def _threads_for(self, steps: int) -> int:
        return self.threads if self._step_work * steps > WORK_PER_THREAD else 1

    def advance(self, step: Int32s, evidence: Evidence) -> None:
        """Take one step. After the first, the kernel is called with no checks, which would take longer."""
        arrays = self._arrays(step, evidence)
        if self._serial is not None:
            self._serial(arrays)
            return
        threads = self._threads_for(1)
        filter_steps(self._version, threads, *arrays)
        if threads == 1:
            self._serial = filter_steps.serial(self._version)

    def run(self, series: Series, tick: Tick = silent) -> None:
        affordable = max(1, WORK_PER_CALL // self._step_work)
        first = 0
        stretch = 128
        for end, dynamics in self.compiled.stretches(series, self._dynamics):
            self._dynamics = dynamics
            while first < end:
                tick(first / len(series.table))
                last = min(first + min(stretch, affordable), end)
                evidence = self._evidence(series, first, last)
                arrays = self._arrays(series.table[first:last], evidence)
                filter_steps(self._version, self._threads_for(last - first), *arrays)
                stretch = max(1, EVIDENCE_ENTRIES * (last - first) // evidence.table.size)
                first = last

    def _evidence(self, series: Series, first: int, last: int) -> Evidence:
        """Screening filters the same steps many times, so those that serve every candidate are kept."""
        key = self.compiled.evidence_source, self._logs, first, last
        if key in series.kept:
            return series.kept[key]
        evidence = self.compiled.evidence(series.readings(first, last), self._logs)
        if key[0] is not None and len(series.kept) * EVIDENCE_ENTRIES < SCRATCH:
            series.kept[key] = evidence
        return evidence

    def any_underflowed(self) -> bool:
        """Whether the plain arithmetic may have lost a state that mattered."""
        return UNDERFLOWED in self.tracks.status.tobytes() and not self._logs

    def clear_harmless(self, series: Series, tick: Tick = silent) -> None:
        """After `run`: clears the filters whose underflow is shown not to matter, as is usual with inputs.

        These filters lose what underflows, and floored ones overstate it. The truth lies between the two.
        """
        if not self.any_underflowed():
            return
        lower = numbers(self.tracks.scores)
        upper = numbers(self._again(series, tick, floor=FLOOR).tracks.scores)
        with np.errstate(invalid="ignore"):
            agreed = np.abs(upper - lower).sum((1, 2)) < AGREEMENT * (1 + np.abs(upper).sum((1, 2)))
        self.tracks.status[agreed.all(-1)] = WANTED

    def _again(self, series: Series, tick: Tick, **options: Any) -> "Filters":
        """Runs those that underflowed in another way."""
        again = Filters(self.compiled, self.experts, series.conditions, series.slots, self.threads, **options)
        again.tracks.status[self.tracks.status != UNDERFLOWED] = SKIPPED
        again.run(series, tick)
        return again

    def scores(self) -> Floats:
        """[run, slot, transition or expert, candidate]."""
        scores = self.compiled.by_candidate(numbers(self.tracks.scores)).copy()
        scores[:, :, 0] += self._removed
        return scores

    def checked_scores(self, series: Series, tick: Tick) -> Floats:
        """After `run`. Whatever underflowed is run again in logarithms."""
        self.clear_harmless(series, tick)
        if self.any_underflowed():
            in_logs = self._again(series, tick, arithmetic="log")
            is_unsafe = self.tracks.status[:, None, None] == UNDERFLOWED
            np.copyto(self.tracks.scores, in_logs.tracks.scores, where=is_unsafe)
        return self.scores()


class Passes(Filters):
    """One run of `experts` over a batch. `belief` carries over from one call to the next."""

    def __init__(
        self, compiled: CompiledBatch, experts: Experts, conditions: Sequence[str | None], arithmetic: str
    ) -> None:
        super().__init__(compiled, experts, conditions, arithmetic=arithmetic)
        (self.belief,) = self.tracks.beliefs
        self._entries = self._dynamics.components or int(self._dynamics.blocks["states"].max())
        self._width = max(self._entries, self._dynamics.actions)

    def vectors(self, count: int) -> LaneArray:
        """[count, state], all 1."""
        require_memory(
            count * len(self.belief) * LANE_BYTES, f"Smoothing {len(self.belief):,} distinct states"
        )
        vectors = allocate(count, len(self.belief), arithmetic=self.arithmetic)
        numbers(vectors)[:] = not self._logs
        return vectors

    def stretch(self, steps: int) -> int:
        """How many steps to take in one call. The square root balances a stretch against the checkpoints."""
        each = (len(self.belief) + 3 * self._width * len(self._dynamics.blocks)) * WIDTH
        work = self._step_work * (self._dynamics.components + 2)
        return max(min(SCRATCH // each, WORK_PER_CALL // work), math.isqrt(steps), 1)

    def take(
        self,
        task: int,
        table: Int32s,
        readings: Readings,
        ahead: LaneArray,
        horizon: int = 1,
    ) -> tuple[Floats, Floats, Floats]:
        """`found` [step, 2, entry, candidate], `overlap` [step, candidate] and `Evidence.removed`."""
        evidence = self.compiled.evidence(readings, self._logs)
        blocks = len(self._dynamics.blocks)
        steps = Steps(table, self._move_table, evidence.table, evidence.by_lane, 0.0, 0.0, evidence.by_action)
        probe = np.full((2, max(2 * self._entries, evidence.table.shape[2])), 0.0 if self._logs else 1.0)
        found = allocate(len(table), blocks, 2, self._width)
        overlap = allocate(len(table), blocks)
        never = -math.inf if self._logs else 0.0
        smoother = SmootherState(task, horizon, self.belief, ahead, probe, never, found, overlap)
        pass_steps(
            self._version,
            self._dynamics,
            self._scratch,
            self.experts,
            steps,
            smoother,
        )
        by_candidate = self.compiled.by_candidate
        return (
            by_candidate(np.moveaxis(numbers(found), 1, 3)),
            by_candidate(numbers(overlap)),
            evidence.removed,
        )

    def over(self, task: int, series: Series) -> Iterator[tuple[Floats, Floats]]:
        """`found` and `overlap` for each stretch of the series, in order."""
        size = self.stretch(len(series.table))
        firsts = range(0, len(series.table), size)

        def take(task: int, first: int, ahead: LaneArray) -> tuple[Floats, Floats]:
            last = first + size
            return self.take(task, series.table[first:last], series.readings(first, last), ahead)[:2]

        if task == PREDICT:
            yield from (take(task, first, self.vectors(1)) for first in firsts)
            return
        ends = self.vectors(len(firsts) + 1)
        ahead = self.vectors(min(size, len(series.table)) + 1)

        def look_back(index: int) -> None:
            ahead[min(size, len(series.table) - firsts[index])] = ends[index + 1]
            take(BACKWARD, firsts[index], ahead)
            ends[index] = ahead[0]

        for index in reversed(range(1, len(firsts))):
            look_back(index)
        for index, first in enumerate(firsts):
            look_back(index)
            yield take(task, first, ahead)


def filtered(compiled: CompiledBatch, experts: Experts, series: Series, threads: int) -> Filters:
    """The filters at the end of the series, in an arithmetic that lost nothing."""
    for arithmetic in ("plain", "log"):
        filters = Filters(compiled, experts, series.conditions, series.slots, threads, arithmetic)
        filters.run(series)
        filters.clear_harmless(series)
        if not filters.any_underflowed():
            break
    return filters


def state_probabilities(
    compiled: CompiledBatch, experts: Experts, series: Series, task: int, weights: Floats, threads: int
) -> Floats:
    """`SmootherState.found` [step, 2, entry], summed over the candidates with these weights."""
    first = "peak" if task == DECODE else filtered(compiled, experts, series, threads).arithmetic
    for arithmetic in (first, "log"):
        parts = []
        for found, overlap in Passes(compiled, experts, series.conditions, arithmetic).over(task, series):
            if arithmetic == "plain" and not (overlap > SAFE_EXPONENT).all():
                break  # the states that underflowed on the way back may have mattered
            parts.append(np.einsum("svec,c->sve", found, weights))
        else:
            break
    return np.concatenate(parts)
