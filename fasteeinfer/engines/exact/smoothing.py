"""Passes over the hidden states of a batch of candidates, in calls of bounded length and memory."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fasteeinfer.core.data import Readings
from fasteeinfer.engines.exact.compiler import WORK_PER_CALL, CompiledBatch
from fasteeinfer.engines.exact.filtering import Filters
from fasteeinfer.engines.shared.series import Series
from fasteeinfer.kernels.filter import SAFE_EXPONENT, Experts, Steps
from fasteeinfer.kernels.lanes import LANE_BYTES, WIDTH, LaneArray, allocate, numbers
from fasteeinfer.kernels.smoother import BACKWARD, DECODE, PREDICT, SmootherState, pass_steps
from fasteeinfer.utils.logspace import Floats, Int32s
from fasteeinfer.utils.resources import NUMBERS_AT_ONCE, require_memory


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
        return max(min(NUMBERS_AT_ONCE // each, WORK_PER_CALL // work), math.isqrt(steps), 1)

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
